"""The convolution of two lines of any length, within all the accuracy rules for either as kernel.

Both lines are cut into blocks, each transformed once. A block of the result is a sum of products
of their spectra, so its rounding error comes only from the blocks that it reads, and pairs too
small to matter are left out. `kernels/verdicts.py` says whether that error is small enough.

Outputs that fail go down a level: first from float32 to float64, then to ever shorter blocks, and
at last to direct sums. Each level sees only the samples that its outputs read. Shorter blocks are
no help where small outputs lie among large ones, so `_Levels._retry` looks for the usual causes.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import permutations

import numpy as np

from .. import machine
from ..kernels.layouts import (
    ACTION,
    BINS_AT_ONCE,
    CELL,
    CLEAR,
    FACTS,
    LEAVE,
    MODULUS,
    ROUND_ROUGHLY,
    VERDICT,
    PartitionJob,
)
from ..problem import FLOAT64, Problem, ceil_div
from ..runtime.arrays import contiguous, empty, native
from ..runtime.launcher import launcher, odd_lines
from .base import MOST_TERMS, plain_bias
from .direct import DirectPlan, marked_cycles
from .fourier import fourier, least_size, transform_cycles
from .nonfinite import all_finite, finite_part, with_non_finite

STEPS = "measure", "judge", "transform", "multiply", "finish"  # the launches of a level
FEWEST_PIECES = 4  # so that each block of outputs reads several blocks of both lines whole
MOST_PIECES = 32  # past this, products take longer than transforms that outgrow the cache
FINER = 8  # each level's blocks are this much shorter
LEVEL_CYCLES = 150_000  # Python's share of one level
PAIR_CYCLES = 7  # for a product of two vectors of bins
MEASURE_CYCLES = 12  # for each vector of a block
JUDGE_CYCLES = 40  # for each pair
SAMPLES_A_TASK = 1 << 14
LONGEST_STRETCH = 1 << 18  # outputs, whose spectra stay in cache
KERNELS_A_STRETCH = 8  # if that is more
TERMS_A_SAMPLE = 24  # that NumPy adds in the time that counting them by convolution takes
TERMS_A_CALL = 4000  # the same, in the time that it takes to start
WIDE_GAP = 1 << 15  # unmarked outputs that repay taking their two sides apart
WORTH_A_LOOK = 4  # levels; direct sums that cost less are not worth avoiding by other means
MOST_SPLITS = 3  # of the lines into large and small values, each of which doubles the work
LEAST_GAP = 16  # octaves without a value, between large and small ones
SPARSE_CYCLES = 30  # for a product of two values that are not zero
SPARSE_ROWS = 256  # the most terms that an output adds up one after another
UNMARKED = np.zeros(1, np.uint8)


def first_block(shorter: int, itemsize: int) -> int:
    """The length of the longest blocks. A transform has six of them in memory."""
    in_cache = machine.profile().level_2 // (8 * itemsize)
    wanted = max(min(shorter // FEWEST_PIECES, in_cache), shorter // (MOST_PIECES // 2), 1)
    return max(1 << wanted.bit_length() - 1, least_size(itemsize))


def level_cycles(samples: int, shorter: int, outputs: int, itemsize: int) -> tuple[float, float]:
    """The first level's transforms and its products. `samples` is both lines' lengths together."""
    block = first_block(shorter, itemsize)
    vectors = block / machine.isa().lanes(itemsize)
    transforms = (
        (samples + outputs)
        / block
        * (transform_cycles(2 * block, itemsize) + MEASURE_CYCLES * vectors)
    )
    return transforms, PAIR_CYCLES * vectors * min(outputs, samples - shorter) * shorter / block**2


def stretch(kernel: int) -> int:
    """The most outputs to compute together, which bounds the memory for spectra."""
    return max(LONGEST_STRETCH, KERNELS_A_STRETCH * kernel)


def clusters(marks: np.ndarray, kernel: int) -> Iterator[tuple[int, int]]:
    """The first and the end of each run of marked cells, where narrow gaps do not count."""
    bordered = np.concatenate([UNMARKED, marks, UNMARKED])
    edges = (bordered[1:] != bordered[:-1]).nonzero()[0]
    starts, stops = edges[::2], edges[1::2]
    wide = np.flatnonzero(starts[1:] - stops[:-1] > max(WIDE_GAP, kernel // 2) // CELL).tolist()
    if len(edges):
        for first, last in zip([0, *(i + 1 for i in wide)], [*wide, -1], strict=True):
            yield int(starts[first]), int(stops[last])


def _support(line: np.ndarray) -> tuple[int, int]:
    """Where a line starts and stops, without the zeros at its ends."""
    if not len(line) or (line[0] and line[-1]):
        return 0, len(line)
    present = line != 0
    first = int(present.argmax())
    return (first, len(line) - int(present[::-1].argmax())) if present[first] else (0, 0)


def _trimmed(
    signal: np.ndarray, kernel: np.ndarray, start: int, count: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The parts of both lines that some outputs read, and where those outputs then start."""
    for _ in range(2):
        first = max(0, start - len(kernel) + 1)
        read = signal[first : max(first, start + count)]
        low, high = _support(read)
        signal, kernel, start = kernel, read[low:high], start - first - low
    return signal, kernel, start


@lru_cache(64)
def _direct_plan(p: Problem, threads: int) -> DirectPlan:
    return DirectPlan(p, threads, only_marked=True, finite=True)


def _sum_directly(
    signal: np.ndarray,
    kernel: np.ndarray,
    start: int,
    marks: np.ndarray,
    y: np.ndarray,
    threads: int,
) -> None:
    if len(kernel) > len(signal):
        signal, kernel = kernel, signal
    p = Problem(1, 1, 1, 1, len(signal), len(y), len(kernel), dtype=y.dtype)
    weight = contiguous(kernel[None, None, ::-1], y.dtype)
    packed = weight, plain_bias(None, y.dtype), marks[None, None]
    plan = _direct_plan(p._replace(pad_left=len(kernel) - 1 - start), threads)
    plan.run(signal[None, None], packed, y[None, None])


@lru_cache(64)
def _launches(
    sizes: tuple[int, ...], dtype: np.dtype, result: np.dtype, threads: int
) -> tuple[PartitionJob, list[Callable[..., int]]]:
    block, start, length, taps, blocks = sizes
    pieces, itemsize, info = ceil_div(taps, block), dtype.itemsize, np.finfo(result)
    lead = min(pieces - 1, ceil_div(start, block))
    windows = max(0, min(blocks - 1, ceil_div(length - start, block)) + lead + 1)
    at_once = ceil_div(SAMPLES_A_TASK, block)
    job = PartitionJob(
        fourier=fourier(2 * block, dtype),
        start=start,
        windows=windows,
        pieces=pieces,
        lead=lead,
        spectrum_step=odd_lines(2 * block, itemsize),
        at_once=at_once,
        result_bits=int(info.nmant),
        result_least=int(info.minexp),
    )
    lines, vectors = windows + pieces, block / machine.isa().lanes(itemsize)
    transform, pairs = transform_cycles(2 * block, itemsize), blocks * min(windows, pieces)
    slices = ceil_div(2 * block * itemsize, BINS_AT_ONCE)
    tasks_and_cycles = (
        (ceil_div(lines, at_once), MEASURE_CYCLES * vectors * lines),
        (ceil_div(blocks, at_once), JUDGE_CYCLES * pairs),
        (ceil_div(lines, at_once), transform * lines),
        (slices, PAIR_CYCLES * vectors * pairs),
        (ceil_div(blocks, at_once), transform * blocks),
    )
    nothing = Problem(0, 0, 0, 0, 0, 0, 0, dtype=dtype)
    return job, [
        launcher(f"partitions.{step}_task", nothing, job, tasks, cycles, threads, 2 * block)
        for step, (tasks, cycles) in zip(STEPS, tasks_and_cycles, strict=True)
    ]


def _residues(values: np.ndarray) -> np.ndarray:
    """Whole numbers of at most half the modulus, which differ from `values` by multiples of it."""
    multiples = np.multiply(values, 1 / MODULUS, out=empty(values.shape, FLOAT64))
    np.rint(multiples, out=multiples)
    multiples *= -MODULUS
    multiples += values
    return np.rint(multiples, out=multiples)


def _sparse_sums(signal: np.ndarray, kernel: np.ndarray, start: int, count: int) -> np.ndarray:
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


def _split_at_gap(signal: np.ndarray, kernel: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Two pairs of lines whose convolutions add up, if one line has values of two distant sizes."""
    gaps = _widest_gap(signal), _widest_gap(kernel)
    (octaves, size), in_kernel = max(gaps), gaps[1] > gaps[0]
    if octaves <= LEAST_GAP:
        return []
    line = kernel if in_kernel else signal
    small = np.where(abs(line) < size, line, 0)
    return [(signal, part) if in_kernel else (part, kernel) for part in (small, line - small)]


def _set_marked(y: np.ndarray, marks: np.ndarray, values: np.ndarray | float) -> None:
    np.copyto(y, values, where=marks.view(bool).repeat(CELL)[: len(y)])


def _costs(
    signal: np.ndarray, kernel: np.ndarray, marks: np.ndarray, y: np.ndarray
) -> tuple[float, float]:
    """The cycles for a level of the longest blocks, and for direct sums."""
    samples, shorter = len(signal) + len(kernel), min(len(signal), len(kernel))
    level = LEVEL_CYCLES + sum(level_cycles(samples, shorter, len(y), y.itemsize))
    return level, shorter * marked_cycles(marks, 1, y.itemsize)


class _Levels:
    """Works down the levels for results of one dtype."""

    def __init__(
        self, result: np.dtype, threads: int, splits: int = MOST_SPLITS, flagged: bool = False
    ) -> None:
        """If `flagged`, marked cells hold 1 for outputs that have no term but zeros, or else 0."""
        self.result, self.threads, self.splits, self.flagged = result, threads, splits, flagged

    def solve(self, signal: np.ndarray, kernel: np.ndarray, start: int, y: np.ndarray) -> None:
        marks = np.ones(ceil_div(len(y), CELL), np.uint8)
        self.refine(signal, kernel, start, marks, y, len(y) + len(kernel))

    def refine(
        self,
        signal: np.ndarray,
        kernel: np.ndarray,
        start: int,
        marks: np.ndarray,
        y: np.ndarray,
        longest: int,
    ) -> None:
        """Compute the marked cells of `y`, with blocks of at most `longest`."""
        signal, kernel, start = _trimmed(signal, kernel, start, len(y))
        if not (shorter := min(len(signal), len(kernel))):
            return _set_marked(y, marks, 0)
        block = min(longest, first_block(shorter, y.itemsize))
        level, direct = _costs(signal, kernel, marks, y)
        if block < least_size(y.itemsize) // 2 or (direct < 2 * level and shorter <= MOST_TERMS):
            return _sum_directly(signal, kernel, start, marks, y, self.threads)

        self._level(signal, kernel, start, marks, y, block)
        for first, stop in clusters(marks, shorter):
            cells, outputs = marks[first:stop], y[first * CELL : stop * CELL]
            *lines, begin = _trimmed(signal, kernel, start + first * CELL, len(outputs))
            if y.dtype == FLOAT64:
                self._retry(lines[0], lines[1], begin, cells, outputs, block)
            else:
                wide = [native(line[None, None], FLOAT64)[0, 0] for line in (*lines, outputs)]
                self.refine(wide[0], wide[1], begin, cells, wide[2], block)
                outputs[:] = wide[2]

    def _retry(
        self,
        signal: np.ndarray,
        kernel: np.ndarray,
        start: int,
        marks: np.ndarray,
        y: np.ndarray,
        block: int,
    ) -> None:
        """Compute the marked cells that have failed in float64, with blocks of `block`."""
        if not (shorter := min(len(signal), len(kernel))):
            return _set_marked(y, marks, 0)
        levels, longest = self, block // FINER
        level, direct = _costs(signal, kernel, marks, y)
        coarsest = first_block(shorter, y.itemsize)
        if block < coarsest and direct > WORTH_A_LOOK * level:  # not yet, as slopes seldom need it
            masks = signal != 0, kernel != 0
            samples, taps = (int(np.count_nonzero(mask)) for mask in masks)
            finer = level * coarsest / block
            if SPARSE_CYCLES * samples * taps < min(direct, WORTH_A_LOOK * finer):
                return _set_marked(y, marks, _sparse_sums(signal, kernel, start, len(y)))
            if self.splits and (pairs := _split_at_gap(signal, kernel)):
                sums = empty((2, len(y)), FLOAT64)
                for pair, part in zip(pairs, sums, strict=True):
                    _Levels(self.result, self.threads, self.splits - 1).solve(*pair, start, part)
                return _set_marked(y, marks, sums[0] + sums[1])
            if not self.flagged and samples < len(signal) and taps < len(kernel):
                terms, ones = empty(y.shape, FLOAT64), [mask.astype(FLOAT64) for mask in masks]
                levels = _Levels(self.result, self.threads, self.splits, flagged=True)
                convolve_finite(ones[0], ones[1], start, terms, self.threads)
                _set_marked(y, marks, terms == 0)
                longest = longest if terms.all() else coarsest
        levels.refine(signal, kernel, start, marks, y, longest)

    def _level(
        self,
        signal: np.ndarray,
        kernel: np.ndarray,
        start: int,
        marks: np.ndarray,
        y: np.ndarray,
        block: int,
    ) -> None:
        blocks = ceil_div(len(y), block)
        sizes = block, start, len(signal), len(kernel), blocks
        job, (measure, judge, transform, multiply, finish) = _launches(
            sizes, y.dtype, self.result, self.threads
        )
        lines, verdicts = job.windows + job.pieces, np.empty((blocks, VERDICT), np.int64)
        arrays = [signal[None, None], kernel[None, None], y[None, None], marks]
        arrays += np.empty((lines, FACTS), y.dtype), verdicts, np.zeros(lines, np.uint8)
        measure(*arrays)
        highest = judge(*arrays)
        if highest > CLEAR:
            arrays.append(empty((lines + blocks, job.spectrum_step), y.dtype))
            transform(*arrays)
            multiply(*arrays)
        if highest > LEAVE:
            marks <<= self.flagged
            finish(*arrays)
            marks >>= self.flagged
        if highest == ROUND_ROUGHLY:
            del arrays  # the correction needs as much memory again
            self._correct(signal, kernel, start, verdicts[:, ACTION] == ROUND_ROUGHLY, y, block)

    def _correct(
        self,
        signal: np.ndarray,
        kernel: np.ndarray,
        start: int,
        rough: np.ndarray,
        y: np.ndarray,
        block: int,
    ) -> None:
        """Sums of residues are small enough to be exact, and give `rough` blocks' last bits."""
        first, last = np.flatnonzero(rough)[[0, -1]].tolist()
        outputs = y[first * block : (last + 1) * block]
        *lines, start = _trimmed(signal, kernel, start + first * block, len(outputs))
        exact = empty(outputs.shape, FLOAT64)
        convolve_finite(_residues(lines[0]), _residues(lines[1]), start, exact, self.threads)
        for index in np.flatnonzero(rough[first:]).tolist():  # a block at a time stays in cache
            part = slice(index * block, (index + 1) * block)
            outputs[part] += _residues(exact[part] - _residues(outputs[part]))


@np.errstate(all="ignore")
def convolve_finite(
    signal: np.ndarray, kernel: np.ndarray, start: int, y: np.ndarray, threads: int
) -> None:
    """Set y[t] to the sum of signal[i] * kernel[start + t - i]. All have one dtype."""
    _Levels(y.dtype, threads).solve(signal, kernel, start, y)


def _non_finite_terms(
    signal: np.ndarray, kernel: np.ndarray, start: int, count: int
) -> np.ndarray | None:
    """The sums of only the terms that are not finite, if those are few enough to add one by one."""
    sides = [(a, np.flatnonzero(~np.isfinite(a)), b) for a, b in permutations((signal, kernel))]
    terms = sum(len(places) * (min(len(b), count) + TERMS_A_CALL) for _, places, b in sides)
    if terms > TERMS_A_SAMPLE * (len(signal) + len(kernel)):
        return None
    sums = np.zeros(count, signal.dtype)
    for a, places, b in sides:
        for place in places.tolist():
            first = max(0, start - place)
            met = b[first : max(first, start - place + count)]
            sums[place + first - start :][: len(met)] += a[place] * met
    return sums


def convolve_lines(
    signal: np.ndarray, kernel: np.ndarray, start: int, count: int, threads: int
) -> np.ndarray:
    """`count` outputs of the full convolution, from `start`. Beyond its ends a line has nothing."""

    def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        y = empty((count,), a.dtype)
        convolve_finite(a, b, start, y, threads)
        return y

    if all_finite(signal) and all_finite(kernel):
        return solve(signal, kernel)
    y = _non_finite_terms(signal, kernel, start, count)
    if y is None:
        return with_non_finite(solve, signal, kernel)
    if (spared := y == 0).any():
        np.copyto(y, solve(finite_part(signal), finite_part(kernel)), where=spared)
    return y
