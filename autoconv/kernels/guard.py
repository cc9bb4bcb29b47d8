"""The accuracy guard's parts: find the outputs that a transform would spoil.

A transform spreads the rounding error of its largest sample over all its outputs. An output is at
risk if every sample that it reads is quiet: far below that peak. Sizes are compared as the bits of
absolute values, which order as the values do and put Inf and then NaN above them all.
"""

from ..problem import Problem
from .language import as_bytes, inline, kernel, lesser
from .layouts import CELL, Operands, Reals
from .vectors import Int, Pointer, Variable, Vec, repeat, target, when


def _mantissa_bits() -> int:
    return 23 if target.itemsize == 4 else 52


@inline
def infinity() -> int:
    return 2 ** (8 * target.itemsize - 1) - 2 ** _mantissa_bits()


@inline
def magnitude(number: Vec) -> Int:
    return number.magnitude()


@inline
def quiet_below(peak: Int, octaves: Int) -> Int:
    """The size under which a sample is quiet beside `peak`. Zero always is, unless all are zero."""
    threshold = peak - octaves * 2 ** _mantissa_bits()
    return (threshold > 0).choose(threshold, peak.at_most(1))


@inline
def _peak_of(line: Pointer, count: Int) -> Int:
    lanes = target.lanes
    peaks = [Variable(Vec.constant(0)) for _ in range(4)]
    whole = count & -4 * lanes
    for i in repeat(0, whole, 4 * lanes):
        for j, peak in enumerate(peaks):
            peak.set(peak.get().peak(abs((line + (i + j * lanes)).load())))
    a, b, c, d = peaks
    for i in repeat(whole, count, lanes):
        a.set(a.get().peak(abs((line + i).load_first((count - i).at_most(lanes)))))
    return a.get().peak(b.get()).peak(c.get().peak(d.get())).fold(Vec.peak).magnitude()


@kernel
def peak_of(line: Reals, count: int) -> int:
    return _peak_of(line, count)


@inline
def raise_peaks(
    peaks: Pointer, lines: Pointer, count: Int, step: Int, length: Int, keep: Int
) -> None:
    """Set `peaks` to the largest absolute value across lines, and across itself if `keep`."""
    for i in repeat(0, length, target.lanes):
        peak = Variable(Vec.constant(0))
        with when(keep > 0):
            peak.set((peaks + i).load())
        for line in repeat(0, count):
            peak.set(peak.get().peak(abs((lines + (line * step + i)).load())))
        (peaks + i).store(peak.get())


@kernel
def first_at_risk(peaks: Reals, start: int, stop: int, taps: int, threshold: int) -> int:
    """The first output from `start` that reads only quiet samples, or `stop`.

    Windows are tested from their ends, so ordinary data costs one comparison in `taps` samples.
    """
    while start < stop:
        sample = start + taps - 1
        while magnitude(peaks[sample]) < threshold:
            if sample == start:
                return start
            sample -= 1
        start = sample + 1
    return stop


@kernel
def mark(p: Problem, a: Operands, item: int, group: int, first: int, last: int) -> int:
    """Have outputs `first` to `last` summed directly afterwards. Returns 1, for the launch."""
    marks = as_bytes(a.marks.data) + (item * p.groups + group) * a.marks.shape[2]
    for cell in range(first // CELL, lesser(last, p.outputs - 1) // CELL + 1):
        marks[cell] = 1
    return 1
