"""Two non-negative lines whose small outputs lie among large ones, convolved by magnitude.

Each line is cut into bands, of values within a few octaves. Bands `i` and `j`, counted from the
largest, have rank `i + j`, and all products of one rank are of about one size. So a rank is summed
in one transform, whose error is below its least product: an output that it does not reach is
cleared, and takes no error from it. Ranks are added until the rest cannot matter to any output.

The time is that of a transform, times a factor that depends on the range of magnitudes alone.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from .. import machine
from ..kernels.records import (
    BINS_AT_ONCE,
    CELL,
    FACTS,
    OUTPUTS_A_TASK,
    VERDICT,
    BandJob,
    PartitionJob,
)
from ..problem import FLOAT64, Problem, ceil_div
from ..runtime.arrays import empty
from ..runtime.launcher import launcher, odd_lines
from .base import LARGEST_PACKING
from .fourier import fourier, size_for, transform_cycles

PAIR_CYCLES = 7  # for a product of two vectors of bins
PASS_CYCLES = 20  # for each vector of a band or a rank, beside its transform
START_CYCLES = 2_000_000  # Python's share
CLEAN_OCTAVES = 47  # from a rank's largest possible sum down to its error
SPREAD_OCTAVES = 7  # by which an output usually has fewer terms of a rank than the most
RULE_1_EPS = 512  # rule 1 allows twice this; the rest is for sums over channels
RANKS_AT_ONCE = 16
FEWEST_HELD, MOST_HELD = 8, 256  # bands of a line; summing more pairs would add to the error
CHUNKS = 32  # of the shorter line, by which what an output reads is judged


class Bands(NamedTuple):
    """How to cut two lines."""

    octaves: int  # of each band
    tops: tuple[int, ...]  # for each line, the exponent of a power of two above all its values
    counts: tuple[int, ...]  # of each line's bands
    size: int  # of the transform

    @property
    def held(self) -> int:
        """The bands of each line whose spectra are in memory together."""
        fitting = (LARGEST_PACKING // (self.size * FLOAT64.itemsize) - RANKS_AT_ONCE) // 2
        return min(max(fitting, FEWEST_HELD), MOST_HELD)

    @property
    def cycles(self) -> float:
        """If half the pairs prove to matter."""
        (one, other), held = self.counts, self.held
        lines = one * ceil_div(other, held) + other * ceil_div(one, held)
        transforms = 1.5 * lines * _line_cycles(self.size)
        return START_CYCLES + transforms + one * other / 2 * _pair_cycles(self.size)


def _line_cycles(size: int) -> float:
    vectors = size / machine.isa().lanes(FLOAT64.itemsize)
    return transform_cycles(size, FLOAT64.itemsize) + PASS_CYCLES * vectors


def _pair_cycles(size: int) -> float:
    return PAIR_CYCLES * size / 2 / machine.isa().lanes(FLOAT64.itemsize)


def bands_for(
    signal: np.ndarray, kernel: np.ndarray, start: int, count: int, result: np.dtype, halvings: int
) -> Bands | None:
    """None unless both lines are non-negative, and bands can be halved in width so often."""
    lines = signal, kernel
    terms = min(map(len, lines)).bit_length()  # octaves
    # A product spans two bands' widths. The least must clear twice the error, to be told from zero,
    # and a usual output must clear it by what rule 5 asks.
    needed = max(terms + 1, SPREAD_OCTAVES + int(np.finfo(result).nmant) // 2)
    octaves = (CLEAN_OCTAVES - needed) // 2 >> halvings
    if octaves < 1 or any(not len(line) or line.min() < 0 for line in lines):
        return None
    tops = [math.frexp(line.max())[1] for line in lines]
    ends = [math.frexp(line.min(initial=line.max(), where=line > 0))[1] for line in lines]
    counts = [(top - end) // octaves + 1 for top, end in zip(tops, ends, strict=True)]
    unwrapped = max(start + count, len(signal) + len(kernel) - 1 - max(start, 0), *map(len, lines))
    return Bands(octaves, tuple(tops), tuple(counts), size_for(unwrapped, FLOAT64.itemsize))


def _read_whole(line: np.ndarray, other: int, firsts: np.ndarray, chunk: int) -> list[np.ndarray]:
    """The peak, the sum and the largest fraction in the chunks of a line that outputs read whole.

    The outputs are a chunk from each of `firsts`, and `other` is the other line's length.
    """
    edges = np.arange(0, len(line), chunk)
    low = np.clip(-((other - firsts - chunk) // chunk), 0, len(edges))
    high = np.where(firsts >= len(line) - 1, len(edges), (firsts + 1) // chunk).clip(0)
    runs, found = np.stack([low, high], axis=1).ravel(), []
    for combine, values in (np.maximum, line), (np.add, line), (np.maximum, line - np.floor(line)):
        chunks = np.append(combine.reduceat(values, edges), 0)
        found.append(np.where(low < high, combine.reduceat(chunks, runs)[::2], 0))
    return found


def _rule_1_errors(
    signal: np.ndarray, kernel: np.ndarray, start: int, count: int, result: np.dtype
) -> np.ndarray:
    """The least that rule 1 allows each output, with either line as kernel; or 0 under rule 6."""
    eps, chunk = float(np.finfo(result).eps), ceil_div(min(len(signal), len(kernel)), CHUNKS)
    firsts = start + np.arange(0, count, chunk)
    peak, norm, fraction = _read_whole(signal, len(kernel), firsts, chunk)
    its_peak, its_norm, its_fraction = _read_whole(kernel, len(signal), firsts, chunk)
    reach = np.nan_to_num(np.minimum(peak * its_norm, its_peak * norm))
    exact = (fraction + its_fraction == 0) & (reach <= 2 / eps)
    return np.where(exact, 0, RULE_1_EPS * eps * reach).repeat(chunk)[:count]


class _Ranks:
    """The sums of the ranks so far, and the bounds on their errors."""

    def __init__(
        self,
        signal: np.ndarray,
        kernel: np.ndarray,
        start: int,
        count: int,
        bands: Bands,
        threads: int,
    ) -> None:
        self.lines, self.bands, self.threads = (signal, kernel), bands, threads
        self.sums, self.errors = totals = np.zeros((2, count))
        self.start, end = max(start, 0), len(signal) + len(kernel) - 1  # of outputs that have terms
        self.totals = totals[None, :, self.start - start : end - start]
        self.step = odd_lines(bands.size, FLOAT64.itemsize)
        rows = sum(min(count, bands.held) for count in bands.counts) + RANKS_AT_ONCE
        self.spectra = empty((rows, self.step), FLOAT64)

    def most_from(self, rank: int) -> float:
        """A bound on what this rank and all later ones add to an output."""
        exponent = sum(self.bands.tops) - rank * self.bands.octaves
        return float(np.ldexp(float(min(map(len, self.lines))), exponent))

    def take(self, firsts: tuple[int, ...]) -> int:
        """Turn to the bands of each line from these on. Returns how many ranks they have."""
        bands = self.bands
        self.numbers = [
            np.arange(min(bands.held, count - first))
            for first, count in zip(firsts, bands.counts, strict=True)
        ]
        tops = [
            top - (first + numbers) * bands.octaves
            for top, first, numbers in zip(bands.tops, firsts, self.numbers, strict=True)
        ]
        self.bounds = np.ldexp(1.0, np.concatenate(tops)[:, None] - [bands.octaves, 0])
        self.facts = np.zeros((len(self.bounds), FACTS))
        return len(self.bounds) - 1

    def add(self, first: int) -> None:
        """Add `RANKS_AT_ONCE` ranks of the bands taken, which must come in order."""
        size, numbers = self.bands.size, np.concatenate(self.numbers)
        windows, pieces = map(len, self.numbers)
        parts = PartitionJob(
            fourier=fourier(size, FLOAT64),
            start=self.start,
            windows=windows,
            pieces=pieces,
            lead=first,
            spectrum_step=self.step,
            at_once=1,
            result_bits=0,
            result_least=0,
        )
        job, nothing = (
            BandJob(parts=parts, bounds=self.bounds),
            Problem(0, 0, 0, 0, 0, 0, 0, dtype=FLOAT64),
        )
        inputs = [line[None, None] for line in self.lines]
        verdicts, unused = np.empty((RANKS_AT_ONCE, VERDICT), np.int64), np.empty(0, np.uint8)
        used = numbers < first + RANKS_AT_ONCE
        fresh, lines = used & (numbers >= first), RANKS_AT_ONCE * _line_cycles(size)
        products = RANKS_AT_ONCE * min(windows, pieces) * _pair_cycles(size)
        slices = ceil_div(size * FLOAT64.itemsize, BINS_AT_ONCE)
        stretches = ceil_div(self.totals.shape[2], OUTPUTS_A_TASK)
        for task, its_job, tasks, cycles, needed in (
            ("bands.transform_task", job, len(numbers), 2 * lines, fresh),
            ("bands.judge_task", job, RANKS_AT_ONCE, 0, used),
            ("partitions.multiply_task", parts, slices, products, used),
            ("bands.invert_task", job, RANKS_AT_ONCE, lines, used),
            ("bands.add_task", job, stretches, lines, used),
        ):
            launch = launcher(task, nothing, its_job, tasks, cycles, self.threads, size)
            launch(*inputs, self.totals, unused, self.facts, verdicts, needed, self.spectra)


def solve_in_bands(
    signal: np.ndarray,
    kernel: np.ndarray,
    start: int,
    marks: np.ndarray,
    y: np.ndarray,
    bands: Bands,
    result: np.dtype,
    threads: int,
) -> None:
    """Store the marked cells of `y` that prove right for `result`, and take their marks away."""
    info, ranks = np.finfo(result), _Ranks(signal, kernel, start, len(y), bands, threads)
    by_rule_1 = _rule_1_errors(signal, kernel, start, len(y), result)
    underflow, root_of_eps = float(info.smallest_subnormal), math.sqrt(info.eps)
    marked = marks.view(bool).repeat(CELL)[: len(y)]
    hopeful = marked & (by_rule_1 > 0)

    def allowed() -> np.ndarray:
        return np.maximum(np.minimum(root_of_eps / 2 * ranks.sums, by_rule_1), underflow)

    left_out, negligible = 0.0, underflow
    for firsts in sorted(product(*(range(0, n, bands.held) for n in bands.counts)), key=sum):
        for rank in range(0, ranks.take(firsts), RANKS_AT_ONCE):
            if (rest := ranks.most_from(sum(firsts) + rank)) <= negligible:
                left_out = max(left_out, rest)
                break
            ranks.add(rank)
            negligible = float(allowed().min(initial=info.max, where=hopeful)) / 2

    wrong = ~(ranks.errors + left_out <= allowed())
    marks &= np.logical_or.reduceat(wrong, np.arange(0, len(y), CELL))
    np.copyto(y, ranks.sums, where=marked & ~marks.view(bool).repeat(CELL)[: len(y)])
