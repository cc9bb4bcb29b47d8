"""The register tile: the one matrix product that `direct` and the tile transforms share.

Its names are those of vectors along time, where a row is an output channel and weights are
broadcast. With vectors along channels the operands swap: a row is a position or a tile, samples
are broadcast, and the lines hold weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .language import inline, invoke, kernel, lesser
from .layouts import Ints, Reals, Triple
from .lines import zero
from .vectors import Int, Pointer, Variable, Vec, either, repeat, target, when

CACHE_LINE = 64  # bytes
WRITE_AHEAD = 256  # bytes
UNROLL = 4


@dataclass
class _Band:
    """y[i, t] = bias[i] + sum over r of w[i, r] * lines[offsets[r] + t], for a few rows i."""

    weights: list[Pointer]
    next_weights: list[Pointer]  # fetched meanwhile, since rows are too short for the hardware to
    lines: Pointer
    offsets: Pointer
    terms: Int
    results: list[Pointer]
    biases: list[Pointer]
    accumulate: Int
    bias_a_column: bool  # rather than a row

    def start(self, bias: Pointer, t: Int) -> Variable:
        if not self.bias_a_column:
            return Variable(bias.broadcast())
        total = Variable(Vec.constant(0))
        with when(self.accumulate.equals(0)):
            total.set((self.biases[0] + t).load())
        return total

    def add_term(self, sums: list[list[Variable]], t: Int, term: Int) -> None:
        """The shorter side of the tile is held in registers while the longer one streams past."""
        line = self.lines + t + self.offsets[term]
        places = [line + j * target.lanes for j in range(len(sums[0]))]
        if len(places) <= len(sums):
            samples = [place.load() for place in places]
            for row, weight in zip(sums, self.weights, strict=True):
                factor = (weight + term).broadcast()
                for total, sample in zip(row, samples, strict=True):
                    total.add(factor * sample)
        else:
            factors = [(weight + term).broadcast() for weight in self.weights]
            for j, place in enumerate(places):
                sample = place.load()
                for row, factor in zip(sums, factors, strict=True):
                    row[j].add(factor * sample)

    def store(self, sums: list[Variable], t: Int, count: Int | None) -> None:
        """One column of a tile; only `count` lanes of it, if given."""
        places = [result + t for result in self.results]
        with when(self.accumulate > 0):
            for total, place in zip(sums, places, strict=True):
                total.add(place.load() if count is None else place.load_first(count))
        for total, place in zip(sums, places, strict=True):
            if count is None:
                place.store(total.get())
            else:
                place.store_first(total.get(), count)

    def tile(self, t: Int, columns: int, last_count: Int | None = None) -> None:
        lanes, line = target.lanes, CACHE_LINE // target.itemsize
        sums = [[self.start(bias, t + j * lanes) for j in range(columns)] for bias in self.biases]
        for result in self.results:
            for j in range(0, columns * lanes, line):
                (result + t + (j + WRITE_AHEAD // target.itemsize)).prefetch()
        unrolled = self.terms & -UNROLL if last_count is None else 0
        for first in repeat(0, unrolled, UNROLL) if last_count is None else ():
            with when(((first & line - 1) + t).equals(0)):
                for weight in self.next_weights:
                    (weight + first).prefetch()
            for i in range(UNROLL):
                self.add_term(sums, t, first + i)
        for term in repeat(unrolled, self.terms):
            self.add_term(sums, t, term)
        *whole, last = ([row[j] for row in sums] for j in range(columns))
        for j, column in enumerate(whole):
            self.store(column, t + j * lanes, None)
        if last_count is None:
            return self.store(last, t + len(whole) * lanes, None)
        for full in either(last_count.equals(lanes)):  # a masked store is slow on some CPUs
            self.store(last, t + len(whole) * lanes, None if full else last_count)

    def sweep(self, width: Int) -> None:
        lanes, widest = target.lanes, target.isa.tile_columns(len(self.weights))
        rest = width % (widest * lanes)
        for t in repeat(0, width - rest, widest * lanes):
            self.tile(t, widest)
        for columns in range(1, widest + 1):
            last_count = rest - (columns - 1) * lanes
            with when((last_count > 0) & (last_count < lanes + 1)):
                self.tile(width - rest, columns, last_count)


def band(rows: int, bias_of: str = "row") -> Callable[..., Any]:
    """A kernel that sweeps tiles of `rows` along `width`, with a bias for each row or "column"."""

    @inline
    def sweep(
        w: Pointer,
        lines: Pointer,
        offsets: Pointer,
        y: Pointer,
        bias: Pointer,
        steps: list[Int],
        size: list[Int],
        w_next: Int,
    ) -> None:
        (w_step, y_step, bias_step), (terms, width, accumulate) = steps, size
        weights, next_weights, results, biases = (
            [start + step * i for i in range(rows)]
            for start, step in ((w, w_step), (w + w_next, w_step), (y, y_step), (bias, bias_step))
        )
        operands = weights, next_weights, lines, offsets, terms, results, biases
        _Band(*operands, accumulate, bias_of == "column").sweep(width)

    def kernel_of_band(
        w: Reals,
        lines: Reals,
        offsets: Ints,
        y: Reals,
        bias: Reals,
        steps: Triple,
        size: Triple,
        w_next: int,
    ) -> None:
        sweep(w, lines, offsets, y, bias, steps, size, w_next)

    return kernel_of_band


@inline
def tile_rows() -> int:
    return target.isa.tile_rows


@kernel
def multiply(
    height: int,
    bands: Triple,
    size: Triple,
    w: Reals,
    w_step: int,
    w_next: int,
    lines: Reals,
    offsets: Ints,
    y: Reals,
    y_step: int,
    bias: Reals,
    bias_step: int,
    accumulate: int,
) -> None:
    """A product of (rows, terms, width), onto the bias or, with `accumulate`, onto `y`.

    `bands` is the kernel for bands of `height`, the one for the rows left over, and the number of
    terms that may go into one running sum. The caller's next product has its weights at
    `w + w_next`. Lines are read up to the end of their last vector.
    """
    full, last, sum_block = bands
    rows, terms, width = size
    for row in range(0, rows, height):
        below = row + height
        for term in range(0, terms, sum_block):
            onto_y, here = accumulate or term, row * w_step + term
            following = below * w_step if below < rows else w_next
            invoke(
                full if below <= rows else last,
                w + here,
                lines,
                offsets + term,
                y + row * y_step,
                zero() if onto_y else bias + row * bias_step,
                (w_step, y_step, 0 if onto_y else bias_step),
                (lesser(sum_block, terms - term), width, onto_y),
                sum_block if term + sum_block < terms else following - here,
            )
