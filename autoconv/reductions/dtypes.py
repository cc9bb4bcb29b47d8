"""Other number types as float32 or float64 problems, converted a bounded block at a time."""

from functools import cached_property
from typing import Any

import numpy as np

from ..problem import FLOAT32, FLOAT64, ZEROS, Problem
from ..strategies.base import Plan, Weights
from ..strategies.blockwise import blocks, store, window_of
from . import Planner


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The real float type that sums of `dtype` are made in."""
    return np.promote_types(np.finfo(dtype).dtype, FLOAT32) if dtype.kind in "fc" else FLOAT64


class Lowered(Plan):
    """Converts the input, and the result if need be: float16, narrower types, other byte orders."""

    def __init__(self, p: Problem, planner: Planner) -> None:
        self.problem, self.planner, self.working = p, planner, working_dtype(p.dtype)
        self.packing = "lowered", p.dtype.char

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return Weights(weight, bias)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p = self.problem
        plain = p._replace(interleave=1, out_first=0, out_step=1, out_shift=0, dtype=self.working)
        in_place = p == plain._replace(out_shift=p.out_shift)
        with np.errstate(all="ignore"):
            for items, start, count in blocks(p, p.groups * (p.c_in * p.stride + p.c_out)):
                if (count - 1) * p.stride + p.span < p.length:
                    window, padding = window_of(p, x[items], start, count), (0, ZEROS)
                else:  # the whole signal is the smaller, and the child can pad it
                    window, padding = x[items], (p.pad_left - start * p.stride, p.mode)
                child = plain._replace(outputs=count, pad_left=padding[0], mode=padding[1])
                if in_place:
                    self.solve(child, window, packed, y[items, :, start : start + count])
                else:
                    store(p, y[items], start, self.convolve(child, window, packed))

    def solve(
        self, child: Problem, x: np.ndarray, weights: Weights, y: np.ndarray | None = None
    ) -> np.ndarray:
        """Run `child`, with the sizes of the arrays given."""
        c_out, c_in = len(weights.weight) // child.groups, x.shape[1] // child.groups
        child = child._replace(batch=len(x), c_in=c_in, c_out=c_out, length=x.shape[2])
        if y is None:
            y = np.empty((len(x), len(weights.weight), child.outputs), self.working)
        plan = self.planner(child)
        plan.run(np.require(x, self.working, "A"), weights.packed_for(plan), y)
        return y

    def convolve(self, child: Problem, x: np.ndarray, packed: Any) -> np.ndarray:
        return self.solve(child, x, packed)


def _parts(z: np.ndarray, axis: int) -> np.ndarray:
    """Real and imaginary parts, alternating along an axis."""
    both = np.stack([z.real, z.imag], axis + 1)
    return both.reshape(*z.shape[:axis], 2 * z.shape[axis], *z.shape[axis + 1 :])


class _ComplexWeights(Weights):
    @cached_property
    def for_real_input(self) -> Weights:
        return Weights(_parts(self.weight, 0), None)

    @cached_property
    def for_complex_input(self) -> Weights:
        if self.weight.dtype.kind != "c":
            return Weights(self.weight, None)
        rows = _parts(self.weight.conj(), 1), _parts(self.weight, 1)
        swapped = rows[1].reshape(len(rows[1]), -1, 2, rows[1].shape[2])[:, :, ::-1]
        matrix = np.stack([rows[0], swapped.reshape(rows[0].shape)], 1)
        return Weights(matrix.reshape(-1, *rows[0].shape[1:]), None)


class Complex(Lowered):
    """Real and imaginary parts as channels; or, under real weights, as batch items."""

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return _ComplexWeights(weight, bias)

    def convolve(self, child: Problem, x: np.ndarray, packed: Any) -> np.ndarray:
        if x.dtype.kind != "c":
            parts = self.solve(child, x, packed.for_real_input)
            real, imaginary = parts[:, ::2], parts[:, 1::2]
        elif packed.weight.dtype.kind == "c":
            parts = self.solve(child, _parts(x, 1), packed.for_complex_input)
            real, imaginary = parts[:, ::2], parts[:, 1::2]
        else:
            parts = self.solve(child, _parts(x, 0), packed.for_complex_input)
            real, imaginary = parts[::2], parts[1::2]
        results = np.empty(real.shape, self.problem.dtype)
        results.real, results.imag = real, imaginary
        if packed.bias is not None:
            results += packed.bias[:, None]
        return results
