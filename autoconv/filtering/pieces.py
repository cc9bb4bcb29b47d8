"""Cut a filter's job into pieces of bounded size, for what needs a copy of its samples.

That is a conversion, or a boundary that is no index map. The second copies only the signal's ends.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from ..problem import REFLECT, SYMMETRIC, ceil_div
from ..strategies.windows import source_positions
from .fir import INDEX_MAPS, Fir, Form

PIECE = 1 << 19  # elements
KERNELS_A_PIECE = 8  # at least, since each piece reads a kernel's length again
WORTH_CUTTING = 1 << 14  # elements; fewer are copied sooner than two more pieces are run

Index = tuple[slice, ...]


class Piece(NamedTuple):
    lines: Index  # all of the filtered axis, and some of the others
    outputs: Index  # its place in the result
    samples: range  # that it reads, some of which may be beyond the ends
    fir: Fir  # on a window of those samples


def _past_the_end(x: np.ndarray, positions: np.ndarray, boundary: str, dtype: np.dtype) -> Any:
    """The values at positions after the last sample. Time is the last axis."""
    length = x.shape[-1]

    def at(places: Any) -> np.ndarray:
        return x[..., places].astype(dtype, copy=False)

    if boundary in INDEX_MAPS:
        return x[..., source_positions(positions, length, INDEX_MAPS[boundary])]
    if boundary == "antisymmetric":
        mirrored = at(source_positions(positions, length, SYMMETRIC))
        return np.where(positions // length % 2, -mirrored, mirrored)
    last = at(slice(-1, None))
    if length == 1:
        return last
    if boundary == "smooth":
        return last + (positions - (length - 1)) * (last - at(slice(-2, -1)))
    if boundary == "line":
        return last + (positions / (length - 1) - 1) * (last - at(slice(1)))
    if positions[-1] <= 2 * (length - 1):  # "antireflect", with one turn about the last sample
        return 2 * last - at(2 * (length - 1) - positions)
    mirrored = at(source_positions(positions, length, REFLECT))
    double_turns, turned = np.divmod((positions - 1) // (length - 1), 2)
    trend = np.where(double_turns, 2 * double_turns * (last - at(slice(1))), 0)
    return np.where(turned, 2 * last - mirrored, mirrored) + trend


def window(x: np.ndarray, samples: range, fir: Fir, dtype: np.dtype) -> np.ndarray:
    """Some samples of the continued signal: a view if they are all inside, or else in `dtype`.

    A copy lies as `x` does. `fir.cval` may be an array with a value for each line.
    """
    x, start, stop = x.swapaxes(fir.axis, -1), samples.start, samples.stop
    length = x.shape[-1]
    if start >= 0 and stop <= length:
        return x[..., start:stop].swapaxes(fir.axis, -1)
    low = min(max(start, 0), stop)
    high = max(min(stop, length), low)
    copy = np.empty_like(x, dtype, shape=(*x.shape[:-1], len(samples)))
    if fir.boundary == "constant":
        copy.swapaxes(fir.axis, -1)[...] = fir.cval
    else:
        if low > start:  # the start is the end of the reversed signal
            positions = np.arange(length - low, length - start)
            head = _past_the_end(x[..., ::-1], positions, fir.boundary, dtype)
            copy[..., : low - start] = head[..., ::-1]
        if stop > high:
            copy[..., high - start :] = _past_the_end(x, np.arange(high, stop), fir.boundary, dtype)
    if high > low:
        copy[..., low - start : high - start] = x[..., low:high]
    return copy.swapaxes(fir.axis, -1)


def line_blocks(x: Form, axis: int, most: int) -> Iterator[Index]:
    """Blocks of up to `most` lines, which keep neighbours in memory together."""
    cuts = [[slice(None)] for _ in x.shape]
    for other in reversed(x.outermost_first(range(len(x.shape)))):
        if other != axis:
            size, step = x.shape[other], max(most, 1)
            cuts[other] = [slice(first, first + step) for first in range(0, size, step)]
            most //= size
    return product(*cuts)


def _cuts(x: Form, fir: Fir, copies_all: bool) -> list[int]:
    """The outputs at which pieces start, and then their number."""
    length, axes = x.shape[fir.axis], range(len(x.shape))
    if copies_all:
        samples = max(PIECE // x.lines_inside(fir.axis), KERNELS_A_PIECE * fir.taps // fir.up)
        periods = max(1, samples // max(fir.up, fir.down))  # so that all pieces share one plan
        return [*range(0, fir.outputs, periods * fir.up), fir.outputs]
    head = min(max(ceil_div(fir.before, fir.down), 0), fir.outputs)
    tail = min(ceil_div(length * fir.up + fir.before - fir.taps + 1, fir.down), fir.outputs)
    if tail <= head or x.count(axes) < WORTH_CUTTING:
        return [0, fir.outputs]
    return sorted({0, head, tail, fir.outputs})


def pieces(x: Form, fir: Fir, copies_all: bool) -> list[Piece]:
    """Unless it `copies_all`, the outputs that read no further than the ends are one piece."""
    found, axis = [], fir.axis
    for start, stop in pairwise(_cuts(x, fir, copies_all)):
        origin = start * fir.down - fir.before
        reach = origin + (stop - start - 1) * fir.down + fir.taps
        low = ceil_div(origin, fir.up)
        samples = range(low, max(ceil_div(reach, fir.up), low + 1))
        before = low * fir.up - origin
        inner = fir._replace(before=before, outputs=stop - start, boundary="constant", cval=0)
        is_copied = copies_all or low < 0 or samples.stop > x.shape[axis]
        most = (
            PIECE // max(len(samples), stop - start) if is_copied else x.count(range(len(x.shape)))
        )
        for lines in line_blocks(x, axis, most):
            outputs = (*lines[:axis], slice(start, stop), *lines[axis + 1 :])
            found.append(Piece(lines, outputs, samples, inner))
    return found
