"""The register tile: the one matrix product that `direct` and the tile transforms share.

One operand is broadcast, a number for each row of the tile, and the other fills its vectors.

    vectors along   a row is               broadcast   in vectors   tiles follow one another
    time            an output channel      weights     samples      sideways, in a `band`
    channels        a position or a tile   samples     weights      downwards, in a `stack`
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import machine
from .copy import zero
from .language import Record, ceil_div, inline, invoke, kernel, lesser, require
from .records import Bands, Columns, Ints, Reals
from .values import Product, Spaced
from .vectors import Int, Pointer, Variable, either, repeat, spaced, target, when

CACHE_LINE = 64  # bytes
UNROLL = 4
ROWS_THAT_FETCH = 8  # a higher tile has no address register to spare


def _add_term(sums: list[list[Variable]], rows: list[Pointer], term: Int, line: Pointer) -> None:
    """The shorter side of the tile is held in registers while the longer one streams past."""
    places = [line + j * target.lanes for j in range(len(sums[0]))]
    if len(places) <= len(sums):
        vectors = [place.load() for place in places]
        for totals, row in zip(sums, rows, strict=True):
            factor = (row + term).broadcast()
            for total, vector in zip(totals, vectors, strict=True):
                total.add(factor * vector)
    else:
        factors = [(row + term).broadcast() for row in rows]
        for j, place in enumerate(places):
            vector = place.load()
            for totals, factor in zip(sums, factors, strict=True):
                totals[j].add(factor * vector)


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

    def add_term(self, sums: list[list[Variable]], t: Int, term: Int) -> None:
        _add_term(sums, self.weights, term, self.lines + t + self.offsets[term])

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
        sums = [[Variable(bias.broadcast()) for _ in range(columns)] for bias in self.biases]
        for result in self.results:
            for j in range(0, columns * lanes, line):
                (result + t + (j + machine.profile().write_ahead // target.itemsize)).prefetch()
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


def band(rows: int) -> Callable[..., Any]:
    """A kernel that sweeps tiles of `rows` output channels along `width` outputs."""

    def each_row(first: Pointer, step: Int) -> list[Pointer]:
        return [first + step * i for i in range(rows)]

    @inline
    def sweep(
        w: Spaced,
        w_next: Int,
        lines: Pointer,
        offsets: Pointer,
        y: Spaced,
        bias: Spaced,
        size: Product,
        accumulate: Int,
    ) -> None:
        _Band(
            weights=each_row(w.data, w.step),
            next_weights=each_row(w.data + w_next, w.step),
            lines=lines,
            offsets=offsets,
            terms=size.terms,
            results=each_row(y.data, y.step),
            biases=each_row(bias.data, bias.step),
            accumulate=accumulate,
        ).sweep(size.columns)

    def kernel_of_band(
        w: Spaced,
        w_next: int,
        lines: Reals,
        offsets: Ints,
        y: Spaced,
        bias: Spaced,
        size: Product,
        accumulate: int,
    ) -> None:
        require(size.rows == rows)
        sweep(w, w_next, lines, offsets, y, bias, size, accumulate)

    return kernel_of_band


def _store_rows(sums: list[list[Variable]], y: Pointer, step: Int, count: Int, onto: Int) -> None:
    """Store the first `count` columns of a tile, added to what is there if `onto`."""
    lanes = target.lanes
    for full in either(count.equals(len(sums[0]) * lanes)):  # a masked store is slow on some CPUs
        for adds in either(onto > 0):
            for totals, row in zip(sums, spaced(y, step, len(sums)), strict=True):
                for j, total in enumerate(totals):
                    place, some = row + j * lanes, (count - j * lanes).at_most(lanes)
                    if adds:
                        total.add(place.load() if full else place.load_first(some))
                    if full:
                        place.store(total.get())
                    else:
                        place.store_first(total.get(), some)


def stack(rows: int, columns: int) -> Callable[..., Any]:
    """A kernel that takes tiles of `rows` by `columns` vectors down a matrix product."""

    @inline
    def descend(x: Spaced, w: Pointer, y: Spaced, bias: Pointer, size: Product, onto: Int) -> None:
        height, terms = size.rows, size.terms
        width, line = columns * target.lanes, CACHE_LINE // target.itemsize
        fetched = Int.constant(rows * width) // height
        for top in repeat(0, height, rows):
            starts = [(bias + j).load() for j in range(0, width, target.lanes)]
            sums = [[Variable(start) for start in starts] for _ in range(rows)]
            for below in spaced(y.data + (top + rows) * y.step, y.step, rows):
                for j in range(0, width, line):
                    (below + j).prefetch()
            samples = [row.opaque() for row in spaced(x.data + top * x.step, x.step, rows)]
            following = w + (terms * width + top * terms * width // height)
            for term in repeat(0, terms):  # unrolled, LLVM would load ahead and spill the sums
                if rows <= ROWS_THAT_FETCH:  # all tiles together fetch the weights that come next
                    (following + term * fetched).prefetch(level=2)
                _add_term(sums, samples, term, w + term * width)
            _store_rows(sums, y.data + top * y.step, y.step, size.columns, onto)

    def kernel_of_stack(
        x: Spaced, w: Reals, y: Spaced, bias: Reals, size: Product, onto: int
    ) -> None:
        require(size.rows > 0 and size.rows % rows == 0)
        descend(x, w, y, bias, size, onto)

    return kernel_of_stack


@inline
def filled_height(columns: Record, rows: Int) -> Int:
    """The rows that `multiply_down` must take for so many."""
    half = columns.height >> 1
    return ceil_div(rows, half) * half


@kernel
def multiply_down(
    columns: Columns, x: Spaced, w: Reals, y: Spaced, bias: Reals, size: Product
) -> None:
    """y[i, j] = bias[j] + sum over r of x[i, r] * w[r, j].

    The rows are a `filled_height`, and `w` and `bias` a whole block of columns. Every tile passes
    over the weights of one running sum while those are in cache.
    """
    require(0 < size.columns <= columns.width)
    left = size.rows % columns.height
    top = size.rows - left
    for term in range(0, size.terms, columns.sum_block):
        terms, start = lesser(columns.sum_block, size.terms - term), columns.zeros if term else bias
        weights = w + term * columns.width
        if top:
            samples, part = Spaced(x.data + term, x.step), Product(top, terms, size.columns)
            invoke(columns.stack, samples, weights, y, start, part, term)
        if left:
            samples = Spaced(x.data + top * x.step + term, x.step)
            sums, part = Spaced(y.data + top * y.step, y.step), Product(left, terms, size.columns)
            invoke(columns.half_stack, samples, weights, sums, start, part, term)


@inline
def tile_rows() -> int:
    return target.isa.tile_rows


@inline
def no_bias() -> Spaced:
    return Spaced(zero(), 0)


@kernel
def multiply(
    bands: Bands,
    size: Product,
    w: Spaced,
    lines: Reals,
    offsets: Ints,
    y: Spaced,
    bias: Spaced,
    accumulate: int = 0,
    w_next: int = 0,
) -> None:
    """y[i, t] = bias[i] + sum over r of w[i, r] * lines[offsets[r] + t].

    With `accumulate`, `y` itself takes the place of the bias. The caller's next product has its
    weights `w_next` further on. Lines are read up to the end of their last vector.
    """
    require(size.rows > 0 and size.terms >= 0 and size.columns > 0)
    for row in range(0, size.rows, tile_rows()):
        rows = lesser(tile_rows(), size.rows - row)
        following = (row + rows) * w.step if row + rows < size.rows else w_next
        for term in range(0, size.terms, bands.sum_block):
            terms = lesser(bands.sum_block, size.terms - term)
            onto_y, here = accumulate or term, row * w.step + term
            invoke(
                bands.full if rows == tile_rows() else bands.last,
                Spaced(w.data + here, w.step),
                terms if term + terms < size.terms else following - here,
                lines,
                offsets + term,
                Spaced(y.data + row * y.step, y.step),
                no_bias() if onto_y else Spaced(bias.data + row * bias.step, bias.step),
                Product(rows, terms, size.columns),
                onto_y,
            )
