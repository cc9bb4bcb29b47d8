"""Other number types as float32 or float64 problems, converted a bounded block at a time."""

from typing import Any

import numpy as np

from ..problem import FLOAT32, FLOAT64, ZEROS, Problem, ceil_div
from ..runtime.arrays import copy, empty, native
from ..strategies.base import Plan, Weights
from ..strategies.blockwise import blocks, store, window_of
from . import Planner


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The real float type that sums of `dtype` are made in."""
    return np.promote_types(np.finfo(dtype).dtype, FLOAT32) if dtype.kind in "fc" else FLOAT64


def _window(p: Problem, x: np.ndarray, start: int, count: int) -> tuple[np.ndarray, int, int]:
    """The samples that a block reads, and the left padding and mode that its child must add."""
    first, reach = start * p.stride - p.pad_left, (count - 1) * p.stride + p.span
    if reach >= p.length:
        return x, -first, p.mode
    if p.mode == ZEROS and (p.open_ends or -reach < first < p.length):
        return x[..., max(first, 0) : max(first + reach, 0)], max(-first, 0), ZEROS
    return window_of(p, x, start, count), 0, ZEROS


class Lowered(Plan):
    """Converts the input, and the result if need be: float16, narrower types, other byte orders."""

    def __init__(self, p: Problem, planner: Planner) -> None:
        self.problem, self.planner, self.working = p, planner, working_dtype(p.dtype)
        self.packing = "lowered", p.dtype.char

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return Weights(weight, bias)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p = self.problem.sized(x, y)
        plain = p._replace(interleave=1, out_first=0, out_step=1, out_shift=0, dtype=self.working)
        elements = p.groups * (p.c_in * p.stride + p.c_out)
        least = ceil_div(2 * p.taps, p.stride)  # each block converts a kernel's length again
        with np.errstate(all="ignore"):
            for items, start, count in blocks(p, elements, least):
                window, pad_left, mode = _window(p, x[items], start, count)
                child = plain._replace(outputs=count, pad_left=pad_left, mode=mode)
                if p.stores_plainly:
                    self.convolve(child, window, packed, y[items, :, start : start + count])
                else:
                    self.convolve_and_store(child, window, packed, y[items], start)

    def empty_results(self, child: Problem, x: np.ndarray) -> np.ndarray:
        return empty((len(x), child.groups * child.c_out, child.outputs), self.problem.dtype)

    def convolve_and_store(
        self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray, start: int
    ) -> None:
        """Put the block of outputs from `start` where the problem's index map says."""
        results = self.empty_results(child, x)
        self.convolve(child, x, packed, results)
        store(self.problem, y, start, results)

    def solve(
        self, child: Problem, x: np.ndarray, weights: Weights, y: np.ndarray | None = None
    ) -> np.ndarray:
        """Run `child`, with the sizes of the arrays given."""
        c_out, c_in = len(weights.weight) // child.groups, x.shape[1] // child.groups
        child = child._replace(batch=len(x), c_in=c_in, c_out=c_out, length=x.shape[2])
        if y is None:
            y = empty((len(x), len(weights.weight), child.outputs), self.working)
        x = native(x, self.working)
        plan = self.planner(child.for_arrays(x, y))
        plan.run(x, weights.packed_for(plan), y)
        return y

    def convolve(self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        """Fill one block of the result."""
        if y.dtype == self.working:
            self.solve(child, x, packed, y)
        else:
            copy(y, self.solve(child, x, packed))
