"""Take two lines apart before they are convolved: their zeros, and their values by size."""

import numpy as np

from ..problem import ceil_div

LEAST_GAP = 16  # octaves without a value, between large and small ones
SPARSE_ROWS = 256  # the most terms that an output adds up one after another


def _support(line: np.ndarray) -> tuple[int, int]:
    """Where a line starts and stops, without the zeros at its ends."""
    if not len(line) or (line[0] and line[-1]):
        return 0, len(line)
    present = line != 0
    first = int(present.argmax())
    return (first, len(line) - int(present[::-1].argmax())) if present[first] else (0, 0)


def trimmed(
    signal: np.ndarray, kernel: np.ndarray, start: int, count: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The parts of both lines that some outputs read, and where those outputs then start."""
    for _ in range(2):
        first = max(0, start - len(kernel) + 1)
        read = signal[first : max(first, start + count)]
        low, high = _support(read)
        signal, kernel, start = kernel, read[low:high], start - first - low
    return signal, kernel, start


def sparse_sums(signal: np.ndarray, kernel: np.ndarray, start: int, count: int) -> np.ndarray:
    """`count` outputs, from every product of two values that are not zero."""
    sides = [(np.flatnonzero(line != 0), line) for line in (signal, kernel)]
    (few, one), (many, other) = sorted(sides, key=lambda side: len(side[0]))
    sums, values = np.zeros(count + 2), other[many]  # the two ends collect what falls outside
    for first in range(0, len(few), rows := min(SPARSE_ROWS, ceil_div(count, len(many)))):
        some = few[first : first + rows, None]
        places = np.clip(some + (many + 1 - start), 0, count + 1)
        sums += np.bincount(places.ravel(), (one[some] * values).ravel(), count + 2)
    return sums[1:-1]


def _widest_gap(line: np.ndarray) -> tuple[int, float]:
    """The longest step from one exponent in a float64 line to the next, and a size within it."""
    exponents = line.view(np.int64) >> 52
    exponents &= 0x7FF
    found = np.flatnonzero(np.bincount(exponents)[1:])
    if len(found) < 2:
        return 0, 0.0
    steps = found[1:] - found[:-1]
    return int(steps.max()), 2.0 ** (int(found[steps.argmax() + 1]) - 1022)


def split_at_gap(signal: np.ndarray, kernel: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Two pairs of lines whose convolutions add up, if one line has values of two distant sizes."""
    gaps = _widest_gap(signal), _widest_gap(kernel)
    (octaves, size), in_kernel = max(gaps), gaps[1] > gaps[0]
    if octaves <= LEAST_GAP:
        return []
    line = kernel if in_kernel else signal
    small = np.where(abs(line) < size, line, 0)
    return [(signal, part) if in_kernel else (part, kernel) for part in (small, line - small)]
