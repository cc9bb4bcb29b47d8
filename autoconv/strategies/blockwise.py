"""Strategies in NumPy or SciPy alone, which convolve one padded window at a time."""

from typing import Any

import numpy as np

from ..problem import Problem
from .base import LARGEST_SCRATCH, Plan, Strategy, Work
from .windows import BLOCK_ELEMENTS, blocks, store, window_of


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
                store(p, y[items], start, results, bias)


def tap_view(p: Problem, window: np.ndarray) -> np.ndarray:
    """The samples that each output reads, as a view with axes (..., output, tap)."""
    spans = np.lib.stride_tricks.sliding_window_view(window, p.span, axis=-1)
    return spans[..., :: p.stride, :: p.dilation]
