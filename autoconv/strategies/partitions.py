"""The convolution of two lines of any length, within all the accuracy rules for either as kernel.

Both lines are cut into blocks, each transformed once. A block of the result is a sum of products
of their spectra, so its rounding error comes only from the blocks that it reads, and pairs too
small to matter are left out. `kernels/verdicts.py` says whether that error is small enough.

Outputs that fail go down a level: first from float32 to float64, then to ever shorter blocks, and
at last to direct sums. Each level sees only the samples that its outputs read. Shorter blocks are
no help where small outputs lie among large ones, so `_Levels._retry` looks for the usual causes,
and otherwise turns to `bands`.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from .. import machine
from ..kernels.records import (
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
from .bands import PAIR_CYCLES, bands_for, solve_in_bands
from .base import MOST_TERMS, plain_bias
from .direct import DirectPlan
from .fourier import fourier, least_size, transform_cycles
from .nonfinite import all_finite, few_enough, finite_part, with_non_finite
from .register_tile import marked_cycles
from .separation import sparse_sums, split_at_gap, trimmed
from .stretches import runs_of

STEPS = "measure", "judge", "transform", "multiply", "finish"  # the launches of a level
FEWEST_PIECES = 8  # so that each block of outputs reads several blocks of both lines whole
MOST_PIECES = 32  # past this, products take longer than transforms that outgrow the cache
FINER = 8  # each level's blocks are this much shorter
LEVEL_CYCLES = 150_000  # Python's share of one level
MEASURE_CYCLES = 12  # for each vector of a block
JUDGE_CYCLES = 40  # for each pair
SAMPLES_A_TASK = 1 << 14
KERNELS_A_STRETCH = 8  # at least, even if they outgrow the cache
WIDE_GAP = 1 << 15  # unmarked outputs that repay taking their two sides apart
WORTH_A_LOOK = 4  # levels; direct sums that cost less are not worth avoiding by other means
MOST_SPLITS = 3  # of the lines into large and small values, each of which doubles the work
SPARSE_CYCLES = 30  # for a product of two values that are not zero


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
    in_cache = machine.profile().partitioned_stretch // FLOAT64.itemsize
    return max(in_cache, KERNELS_A_STRETCH * kernel)


def clusters(marks: np.ndarray, kernel: int) -> Iterator[tuple[int, int]]:
    """The first and the end of each run of marked cells, where narrow gaps do not count."""
    starts, stops = runs_of(marks).T
    wide = np.flatnonzero(starts[1:] - stops[:-1] > max(WIDE_GAP, kernel // 2) // CELL).tolist()
    if len(starts):
        for first, last in zip([0, *(i + 1 for i in wide)], [*wide, -1], strict=True):
            yield int(starts[first]), int(stops[last])


class _Sums(NamedTuple):
    """Outputs to compute: in the marked cells, y[t] = sum of signal[i] * kernel[start + t - i]."""

    signal: np.ndarray
    kernel: np.ndarray
    start: int
    marks: np.ndarray
    y: np.ndarray

    @property
    def shorter(self) -> int:
        return min(len(self.signal), len(self.kernel))

    def trimmed(self) -> "_Sums":
        """With only the parts of the lines that the outputs read."""
        return _Sums(
            *trimmed(self.signal, self.kernel, self.start, len(self.y)), self.marks, self.y
        )

    def still_marked(self) -> Iterator["_Sums"]:
        for first, stop in clusters(self.marks, self.shorter):
            marks, y = self.marks[first:stop], self.y[first * CELL : stop * CELL]
            yield self._replace(start=self.start + first * CELL, marks=marks, y=y).trimmed()

    def widened(self) -> "_Sums":
        """With copies in float64, and the same marks."""
        lines = self.signal, self.kernel, self.y
        signal, kernel, y = (native(line[None, None], FLOAT64)[0, 0] for line in lines)
        return self._replace(signal=signal, kernel=kernel, y=y)

    def set_marked(self, values: np.ndarray | float) -> None:
        np.copyto(self.y, values, where=self.marks.view(bool).repeat(CELL)[: len(self.y)])

    def cycles_of_a_level(self) -> float:
        """With the longest blocks."""
        samples = len(self.signal) + len(self.kernel)
        return LEVEL_CYCLES + sum(level_cycles(samples, self.shorter, len(self.y), self.y.itemsize))

    def direct_cycles(self) -> float:
        return self.shorter * marked_cycles(self.marks, 1, self.y.itemsize)

    def has_level(self, block: int) -> bool:
        return 2 * block >= least_size(self.y.itemsize)


@lru_cache(64)
def _direct_plan(p: Problem, threads: int) -> DirectPlan:
    return DirectPlan(p, threads, only_marked=True, finite=True)


def _sum_directly(sums: _Sums, threads: int) -> None:
    signal, kernel, start, marks, y = sums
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


class _Levels:
    """Works down the levels for results of one dtype."""

    def __init__(
        self, result: np.dtype, threads: int, splits: int = MOST_SPLITS, flagged: bool = False
    ) -> None:
        """If `flagged`, marked cells hold 1 for outputs that have no term but zeros, or else 0."""
        self.result, self.threads, self.splits, self.flagged = result, threads, splits, flagged

    def solve(self, signal: np.ndarray, kernel: np.ndarray, start: int, y: np.ndarray) -> None:
        marks = np.ones(ceil_div(len(y), CELL), np.uint8)
        self.refine(_Sums(signal, kernel, start, marks, y), len(y) + len(kernel))

    def refine(self, sums: _Sums, longest: int) -> None:
        """Compute them with blocks of at most `longest`."""
        sums = sums.trimmed()
        if not sums.shorter:
            return sums.set_marked(0)
        block = min(longest, first_block(sums.shorter, sums.y.itemsize))
        are_few = sums.direct_cycles() < 2 * sums.cycles_of_a_level() and sums.shorter <= MOST_TERMS
        if are_few or not sums.has_level(block):
            return _sum_directly(sums, self.threads)

        self._level(sums, block)
        for rest in sums.still_marked():
            if rest.y.dtype == FLOAT64:
                self._retry(rest, block)
            else:
                wide = rest.widened()
                self.refine(wide, block)
                rest.y[:] = wide.y

    def _retry(self, sums: _Sums, block: int) -> None:
        """Compute those that have failed in float64, with blocks of `block`."""
        if not sums.shorter:
            return sums.set_marked(0)
        signal, kernel, start, _, y = sums
        levels, longest = self, block // FINER
        level, direct = sums.cycles_of_a_level(), sums.direct_cycles()
        coarsest = first_block(sums.shorter, y.itemsize)
        if block < coarsest and direct > WORTH_A_LOOK * level:  # not yet, as slopes seldom need it
            masks = signal != 0, kernel != 0
            samples, taps = (int(np.count_nonzero(mask)) for mask in masks)
            finer = level * coarsest / block
            if SPARSE_CYCLES * samples * taps < min(direct, WORTH_A_LOOK * finer):
                return sums.set_marked(sparse_sums(signal, kernel, start, len(y)))
            if self.splits and (pairs := split_at_gap(signal, kernel)):
                parts = empty((2, len(y)), FLOAT64)
                for pair, part in zip(pairs, parts, strict=True):
                    _Levels(self.result, self.threads, self.splits - 1).solve(*pair, start, part)
                return sums.set_marked(parts[0] + parts[1])
            if not self.flagged and samples < len(signal) and taps < len(kernel):
                terms, ones = empty(y.shape, FLOAT64), [mask.astype(FLOAT64) for mask in masks]
                levels = _Levels(self.result, self.threads, self.splits, flagged=True)
                convolve_finite(ones[0], ones[1], start, terms, self.threads)
                sums.set_marked(terms == 0)
                if not terms.all():
                    return levels.refine(sums, coarsest)
            # Finer levels come first while they are cheap, since they are all that a slope needs.
            finer += JUDGE_CYCLES * len(y) * sums.shorter / longest**2
            budget = min(direct, WORTH_A_LOOK * finer) if sums.has_level(longest) else direct
            if levels._try_bands(sums, budget):
                return None
        levels.refine(sums, longest)

    def _try_bands(self, sums: _Sums, budget: float, halvings: int = 0) -> bool:
        """Compute them by bands of magnitude, if that takes under `budget` cycles."""
        bands = bands_for(sums.signal, sums.kernel, sums.start, len(sums.y), self.result, halvings)
        if bands is None or bands.cycles > budget:
            return False
        solve_in_bands(*sums, bands, self.result, self.threads)
        for rest in sums.still_marked():
            if 2 * len(rest.y) <= len(sums.y):  # as at the ends, whose outputs have few terms
                self.refine(rest, len(sums.y))
            elif not self._try_bands(rest, rest.direct_cycles(), halvings + 1):
                self.refine(rest, 0)
        return True

    def _level(self, sums: _Sums, block: int) -> None:
        signal, kernel, start, marks, y = sums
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
            self._correct(sums, verdicts[:, ACTION] == ROUND_ROUGHLY, block)

    def _correct(self, sums: _Sums, rough: np.ndarray, block: int) -> None:
        """Sums of residues are small enough to be exact, and give `rough` blocks' last bits."""
        first, last = np.flatnonzero(rough)[[0, -1]].tolist()
        outputs = sums.y[first * block : (last + 1) * block]
        *lines, start = trimmed(sums.signal, sums.kernel, sums.start + first * block, len(outputs))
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
    values = sum(len(places) for _, places, _ in sides)
    terms = sum(len(places) * min(len(b), count) for _, places, b in sides)
    if not few_enough(values, terms, len(signal) + len(kernel)):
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
