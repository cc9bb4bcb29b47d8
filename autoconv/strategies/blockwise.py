"""A Problem in NumPy terms: padded windows of bounded size, and the map that stores results."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..problem import CIRCULAR, REPLICATE, ZEROS, Problem, ceil_div
from .base import LARGEST_SCRATCH, Plan, Strategy, Work

BLOCK_ELEMENTS = 1 << 20


def source_positions(positions: np.ndarray, length: int, mode: int) -> np.ndarray:
    """Where positions outside a signal take their values from, as in `numpy.pad`."""
    if mode == REPLICATE or length == 1:
        return positions.clip(0, length - 1)
    if mode == CIRCULAR:
        return positions % length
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
    for item in range(0, p.batch, items):
        for start in range(0, p.outputs, width):
            yield slice(item, item + items), start, min(width, p.outputs - start)


def window_of(p: Problem, x: np.ndarray, start: int, count: int) -> np.ndarray:
    """The padded samples that `count` outputs from `start` read."""
    first = start * p.stride - p.pad_left
    return padded_window(x, first, first + (count - 1) * p.stride + p.span, p.mode)


def store(p: Problem, y: np.ndarray, start: int, results: np.ndarray) -> None:
    """Put the results for outputs from `start` where the problem's index map says."""
    for phase in range(p.interleave):
        first = p.out_first + start * p.out_step + phase * p.out_shift
        dropped = max(0, ceil_div(-first, p.out_step))
        places = y[..., first + dropped * p.out_step :: p.out_step]
        kept = results[:, phase :: p.interleave, dropped : dropped + places.shape[-1]]
        places[..., : kept.shape[-1]] = kept


class BlockwiseStrategy(Strategy):
    """A strategy in NumPy or SciPy alone, which says how to convolve one window."""

    compiled = False

    def applies(self, p: Problem) -> bool:
        """A window is padded whole, however few of its samples a dilated kernel reads."""
        padding = p.groups * p.c_in * (p.span - p.length - p.taps) * p.dtype.itemsize
        return p.dtype.char in "fd" and padding <= LARGEST_SCRATCH

    def convolve(
        self, p: Problem, window: np.ndarray, weight: np.ndarray, count: int
    ) -> np.ndarray:
        """From (N, groups, c_in, F) and (groups, c_out, c_in, K) to (N, groups, c_out, count)."""
        raise NotImplementedError

    def elements_an_output(self, p: Problem) -> int:
        """The size of the temporary arrays, for each output position."""
        return p.groups * (p.c_in * p.stride + p.c_out)

    def copying(self, p: Problem, calls: float) -> Work:
        """The work that all these strategies have, beside `calls` into NumPy a block."""
        count = 1 + p.batch * p.outputs * self.elements_an_output(p) // BLOCK_ELEMENTS
        samples = p.batch * p.groups * p.c_in * (p.outputs * p.stride + p.span)
        return Work(50_000, 0, float(samples), 3.0 * p.results, count * (50_000 + 3000.0 * calls))

    def plan(self, p: Problem, threads: int) -> Plan:
        return BlockwisePlan(self, p)


class BlockwisePlan(Plan):
    def __init__(self, strategy: BlockwiseStrategy, p: Problem) -> None:
        self.strategy, self.problem, self.packing = strategy, p, ("blockwise", p.dtype.char)

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        p = self.problem
        return np.ascontiguousarray(weight, p.dtype).reshape(
            p.groups, p.c_out, p.c_in, p.taps
        ), bias

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p, (weight, bias) = self.problem.sized(x, y), packed
        with np.errstate(all="ignore"):
            for items, start, count in blocks(p, self.strategy.elements_an_output(p)):
                window = window_of(p, x[items], start, count).astype(p.dtype, copy=False)
                grouped = window.reshape(len(window), p.groups, p.c_in, -1)
                results = self.strategy.convolve(p, grouped, weight, count)
                results = results.reshape(len(window), -1, count)
                store(p, y[items], start, results if bias is None else results + bias[:, None])


def tap_view(p: Problem, window: np.ndarray) -> np.ndarray:
    """The samples that each output reads, as a view with axes (..., output, tap)."""
    spans = np.lib.stride_tricks.sliding_window_view(window, p.span, axis=-1)
    return spans[..., :: p.stride, :: p.dilation]
