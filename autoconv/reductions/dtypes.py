"""Other number types as float32 or float64 problems, converted a bounded block at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..outline import Outline, stand_ins
from ..problem import FLOAT32, FLOAT64, ZEROS, Problem, ceil_div
from ..runtime.arrays import copy, empty, native
from ..strategies.base import Plan, Weights
from ..strategies.windows import blocks, padded_window, store
from . import Planner


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The real float type that sums of `dtype` are made in."""
    return np.promote_types(np.finfo(dtype).dtype, FLOAT32) if dtype.kind in "fc" else FLOAT64


def _window(p: Problem, start: int, count: int) -> tuple[int, int, int, int]:
    """The ends of the samples that a block reads, and the left padding and mode of its child."""
    first, reach = start * p.stride - p.pad_left, (count - 1) * p.stride + p.span
    if reach >= p.length:
        return 0, p.length, -first, p.mode
    if p.mode == ZEROS and (p.open_ends or -reach < first < p.length):
        low, high = (min(max(end, 0), p.length) for end in (first, first + reach))
        return low, high, max(-first, 0), ZEROS
    return first, first + reach, 0, ZEROS


class Lowered(Plan):
    """Converts the input, and the result if need be: float16, narrower types, other byte orders."""

    kernels_a_block = 2  # at least, since each block converts a kernel's length again

    @classmethod
    def blocks(cls, p: Problem) -> Iterator[tuple[slice, int, int]]:
        elements = p.groups * (p.c_in * p.stride + p.c_out)
        return blocks(p, elements, least=ceil_div(cls.kernels_a_block * p.taps, p.stride))

    def __init__(self, p: Problem, planner: Planner) -> None:
        self.problem, self.planner, self.working = p, planner, working_dtype(p.dtype)
        self.packing = "lowered", p.dtype.char

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return Weights(weight, bias)

    def _blocks(self, p: Problem) -> Iterator[tuple[slice, int, range, Problem]]:
        """Each block's items, first output, samples of the padded input, and problem."""
        plain = p.unmapped()._replace(dtype=self.working)
        for items, start, count in self.blocks(p):
            low, high, pad_left, mode = _window(p, start, count)
            child = plain._replace(outputs=count, pad_left=pad_left, mode=mode)
            yield items, start, range(low, high), child

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p = self.problem.sized(x, y)
        with np.errstate(all="ignore"):
            for items, start, samples, child in self._blocks(p):
                window = padded_window(x[items], samples.start, samples.stop, p.mode)
                if p.stores_plainly:
                    self.convolve(child, window, packed, y[items, :, start : start + child.outputs])
                else:
                    self.convolve_and_store(child, window, packed, y[items], start)

    def summary(self, x: np.dtype, weight: np.dtype) -> str:
        return f"{x} input and {weight} weights as {self.working}"

    def solved_as(self, child: Problem, x: np.dtype, weight: np.dtype) -> Problem:
        """The problem that `convolve` makes of a block's."""
        return (
            child if self.problem.dtype == self.working else child._replace(channels_last_output=0)
        )

    def outline(self, x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> Outline:
        p, dtypes, children = self.problem.sized(x, y), (x.dtype, weight.dtype), []
        for items, _, samples, child in self._blocks(p):
            is_view = samples.start >= 0 and samples.stop <= p.length
            child = child._replace(
                batch=len(x[items]),
                length=len(samples),
                channels_last_input=p.channels_last_input * is_view,
                channels_last_output=p.channels_last_output * p.stores_plainly,
            )
            children.append(self.solved_as(child, *dtypes))
        real = self.working, self.working
        parts = (self.planner(c).outline(*stand_ins(c, *real)) for c in dict.fromkeys(children))
        return Outline(f"{self.summary(*dtypes)}, in blocks", tuple(dict.fromkeys(parts)))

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
