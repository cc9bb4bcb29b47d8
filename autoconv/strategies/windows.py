"""A Problem in NumPy terms: padded windows of bounded size, and the map that stores results."""

from collections.abc import Iterator

import numpy as np

from ..problem import CIRCULAR, REPLICATE, SYMMETRIC, ZEROS, Problem, ceil_div

BLOCK_ELEMENTS = 1 << 20


def source_positions(positions: np.ndarray, length: int, mode: int) -> np.ndarray:
    """Where positions outside a signal take their values from, as in `numpy.pad`."""
    if mode == REPLICATE or length == 1:
        return positions.clip(0, length - 1)
    if mode == CIRCULAR:
        return positions % length
    if mode == SYMMETRIC:
        folded = positions % (2 * length)
        return np.minimum(folded, 2 * length - 1 - folded)
    folded = positions % (2 * length - 2)
    return np.minimum(folded, 2 * length - 2 - folded)


def padded_window(x: np.ndarray, start: int, stop: int, mode: int) -> np.ndarray:
    """Samples `start` to `stop` of the padded signal; a view if they are all inside it."""
    length = x.shape[-1]
    if start >= 0 and stop <= length:
        return x[..., start:stop]
    low = min(max(start, 0), stop)
    high = max(min(stop, length), low)
    window = np.zeros((*x.shape[:-1], stop - start), x.dtype)
    if high > low:
        window[..., low - start : high - start] = x[..., low:high]
    if mode != ZEROS:
        outside = np.r_[start:low, high:stop]
        window[..., outside - start] = x[..., source_positions(outside, length, mode)]
    return window


def blocks(p: Problem, elements_an_output: int, least: int = 1) -> Iterator[tuple[slice, int, int]]:
    """The items, first output and number of outputs of each block of bounded size."""
    outputs = max(least, BLOCK_ELEMENTS // elements_an_output)
    width = ceil_div(p.outputs, ceil_div(p.outputs, outputs))
    items = max(1, min(outputs // width, BLOCK_ELEMENTS // (p.groups * p.c_in * p.span)))
    items = ceil_div(p.batch, ceil_div(p.batch, items))  # evenly, so that blocks share a plan
    for item in range(0, p.batch, items):
        for start in range(0, p.outputs, width):
            yield slice(item, item + items), start, min(width, p.outputs - start)


def window_of(p: Problem, x: np.ndarray, start: int, count: int) -> np.ndarray:
    """The padded samples that `count` outputs from `start` read."""
    first = start * p.stride - p.pad_left
    return padded_window(x, first, first + (count - 1) * p.stride + p.span, p.mode)


def store(
    p: Problem, y: np.ndarray, start: int, results: np.ndarray, bias: np.ndarray | None = None
) -> None:
    """Put the results for outputs from `start`, with their bias, where the index map says."""
    for phase in range(p.interleave):
        offsets = None if bias is None else bias[phase :: p.interleave, None]
        store_phase(
            y, p.landing(start, phase), p.out_step, results[:, phase :: p.interleave], offsets
        )


def store_phase(
    y: np.ndarray, first: int, hop: int, results: np.ndarray, bias: np.ndarray | None
) -> None:
    """The one way out of a plan in NumPy. It drops what lands outside `y`."""
    dropped = max(0, ceil_div(-first, hop))
    places = y[..., first + dropped * hop :: hop]
    kept = results[..., dropped : dropped + places.shape[-1]]
    if bias is None:
        places[..., : kept.shape[-1]] = kept
    else:
        np.add(kept, bias, out=places[..., : kept.shape[-1]], casting="unsafe")
