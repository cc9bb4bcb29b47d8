"""Complex problems as real ones, with real and imaginary parts as channels or batch items."""

from typing import Any

import numpy as np

from ..lazy import cached_property
from ..problem import Problem
from ..runtime.arrays import contiguous, copy, empty
from ..strategies.base import Weights
from .dtypes import Lowered


def _parts(z: np.ndarray, axis: int) -> np.ndarray:
    """A real view, with a new axis for the two parts."""
    return np.moveaxis(z[..., None].view(z.real.dtype), -1, axis)


def _interleaved(child: Problem) -> Problem:
    return child._replace(interleave=2, out_step=2, out_shift=1)


class _ComplexWeights(Weights):
    """Rows give the real and the imaginary part of each output channel in turn."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray | None, p: Problem) -> None:
        super().__init__(weight, bias)
        self.dtype, self.working = p.dtype, np.finfo(p.dtype).dtype

    def _real(self, rows: np.ndarray) -> Weights:
        bias = None if self.bias is None else self.bias.astype(self.dtype).view(self.working)
        return Weights(rows.reshape(2 * len(rows), -1, self.weight.shape[2]), bias)

    @cached_property
    def for_real_input(self) -> Weights:
        parts = _parts(self.weight.astype(self.dtype, copy=False), 1)
        return self._real(contiguous(parts, self.working))

    @cached_property
    def for_complex_input(self) -> Weights:
        """(re, -im) and (im, re), for a group's real parts followed by its imaginary ones."""
        rows = empty((len(self.weight), 2, 2, *self.weight.shape[1:]), self.working)
        flat = rows.reshape(len(rows), 2, 2, -1)
        copy(flat[:, :, 0], _parts(self.weight.reshape(len(rows), -1), 1))
        copy(flat[:, 1, 1], flat[:, 0, 0])
        np.negative(flat[:, 1, 0], out=flat[:, 0, 1])
        return self._real(rows)

    @cached_property
    def for_either_part(self) -> Weights:
        return Weights(self.weight, None)


class Complex(Lowered):
    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return _ComplexWeights(weight, bias, self.problem)

    def summary(self, x: np.dtype, weight: np.dtype) -> str:
        both = x.kind == weight.kind == "c"
        parts_are = "channels" if both else "batch items" if x.kind == "c" else "output channels"
        return f"real and imaginary parts as {parts_are}"

    def solved_as(self, child: Problem, x: np.dtype, weight: np.dtype) -> Problem:
        if x.kind == "c" and weight.kind != "c":
            return child._replace(
                batch=2 * child.batch, channels_last_input=0, channels_last_output=0
            )
        if x.kind == "c":
            child = child._replace(c_in=2 * child.c_in, channels_last_input=0)
        child = child._replace(c_out=2 * child.c_out)
        return (
            child._replace(channels_last_output=0)
            if child.channels_last_output
            else _interleaved(child)
        )

    def convolve(self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        batch, channels, length = x.shape
        if x.dtype.kind != "c":
            self._into_parts(child, x, packed.for_real_input, y)
        elif packed.weight.dtype.kind == "c":
            grouped = x.reshape(batch, child.groups, child.c_in, length)
            parts = contiguous(_parts(grouped, 2), self.working).reshape(
                batch, 2 * channels, length
            )
            self._into_parts(child, parts, packed.for_complex_input, y)
        else:  # real weights act on each part alone, which halves the work
            parts = contiguous(_parts(x, 1), self.working).reshape(2 * batch, channels, length)
            sums = self.solve(child, parts, packed.for_either_part)
            copy(_parts(y, 1), sums.reshape(batch, 2, *y.shape[1:]))
            if packed.bias is not None:
                y += packed.bias[:, None]

    def _into_parts(self, child: Problem, x: np.ndarray, weights: Weights, y: np.ndarray) -> None:
        if y.strides[2] == y.itemsize:  # the child can interleave the parts as it stores them
            self.solve(_interleaved(child), x, weights, y.view(self.working))
        else:
            copy(_parts(y, 2), self.solve(child, x, weights).reshape(len(y), -1, 2, y.shape[2]))
