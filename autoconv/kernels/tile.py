"""The register tile: the one matrix product that `direct` and the tile transforms share."""

from collections.abc import Callable
from typing import Any

from .language import inline, invoke, kernel, lesser
from .layouts import Ints, Reals, Triple
from .lines import zero
from .vectors import Int, Pointer, Variable, either, repeat, target, when


def _tile(
    columns: int,
    weights: list[Pointer],
    lines: Pointer,
    offsets: Pointer,
    terms: Int,
    results: list[Pointer],
    biases: list[Pointer],
    accumulate: Int,
    width: Int,
) -> None:
    """results[i][t] = biases[i] + sum over r of weights[i][r] * lines[offsets[r] + t]."""
    lanes = target.lanes
    sums = [[Variable(bias.broadcast()) for _ in range(columns)] for bias in biases]
    for term in repeat(0, terms):
        line = lines + offsets[term]
        # The shorter side of the tile is held in registers while the longer one streams past.
        if columns <= len(weights):
            samples = [(line + j * lanes).load() for j in range(columns)]
            for row, weight in zip(sums, weights, strict=True):
                factor = (weight + term).broadcast()
                for total, sample in zip(row, samples, strict=True):
                    total.add(factor * sample)
        else:
            factors = [(weight + term).broadcast() for weight in weights]
            for j in range(columns):
                sample = (line + j * lanes).load()
                for row, factor in zip(sums, factors, strict=True):
                    row[j].add(factor * sample)

    def finish(column: int, count: Int | None) -> None:
        places = [result + column * lanes for result in results]
        with when(accumulate > 0):
            for row, place in zip(sums, places, strict=True):
                row[column].add(place.load() if count is None else place.load_first(count))
        for row, place in zip(sums, places, strict=True):
            if count is None:
                place.store(row[column].get())
            else:
                place.store_first(row[column].get(), count)

    for column in range(columns - 1):
        finish(column, None)
    for whole in either(width >= columns * lanes):
        finish(columns - 1, None if whole else width - (columns - 1) * lanes)


def band(rows: int) -> Callable[..., Any]:
    """A kernel that sweeps tiles of `rows` output channels along `width` outputs."""

    @inline
    def sweep(
        w: Pointer,
        w_step: Int,
        lines: Pointer,
        offsets: Pointer,
        terms: Int,
        y: Pointer,
        y_step: Int,
        width: Int,
        bias: Pointer,
        bias_step: Int,
        accumulate: Int,
    ) -> None:
        lanes, widest = target.lanes, target.isa.tile_columns(rows)
        weights = [w + w_step * i for i in range(rows)]
        biases = [bias + bias_step * i for i in range(rows)]
        for t in repeat(0, width, widest * lanes):
            results = [y + (y_step * i + t) for i in range(rows)]
            vectors = (width - t + (lanes - 1) >> lanes.bit_length() - 1).at_most(widest)
            for n in range(widest, 0, -1):
                with when(vectors.equals(n)):
                    _tile(
                        n,
                        weights,
                        lines + t,
                        offsets,
                        terms,
                        results,
                        biases,
                        accumulate,
                        width - t,
                    )

    def kernel_of_band(
        w: Reals,
        w_step: int,
        lines: Reals,
        offsets: Ints,
        terms: int,
        y: Reals,
        y_step: int,
        width: int,
        bias: Reals,
        bias_step: int,
        accumulate: int,
    ) -> None:
        sweep(w, w_step, lines, offsets, terms, y, y_step, width, bias, bias_step, accumulate)

    return kernel_of_band


@inline
def tile_rows() -> int:
    return target.isa.tile_rows


@kernel
def multiply(
    bands: Triple,
    size: Triple,
    w: Reals,
    w_step: int,
    lines: Reals,
    offsets: Ints,
    y: Reals,
    y_step: int,
    bias: Reals,
    bias_step: int,
    accumulate: int,
) -> None:
    """A product of (rows, terms, width), onto the bias or, with `accumulate`, onto `y`.

    `bands` is the kernel for full bands, the one for the rows left over, and the number of terms
    that may go into one running sum. Lines are read up to the end of their last vector.
    """
    full, last, sum_block = bands
    rows, terms, width = size
    for row in range(0, rows, tile_rows()):
        for term in range(0, terms, sum_block):
            onto_y = accumulate or term
            invoke(
                full if row + tile_rows() <= rows else last,
                w + row * w_step + term,
                w_step,
                lines,
                offsets + term,
                lesser(sum_block, terms - term),
                y + row * y_step,
                y_step,
                width,
                zero() if onto_y else bias + row * bias_step,
                0 if onto_y else bias_step,
                onto_y,
            )
