"""The one job that every filtering function is reduced to, and the layouts that it runs on."""

import math
from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..problem import CIRCULAR, REFLECT, REPLICATE, SYMMETRIC, ZEROS
from ..specification import Shape

# Boundaries have `upfirdn`'s names. Beyond "open" ends there is nothing, rather than zeros.
INDEX_MAPS = {
    "open": ZEROS,
    "constant": ZEROS,
    "edge": REPLICATE,
    "wrap": CIRCULAR,
    "reflect": REFLECT,
    "symmetric": SYMMETRIC,
}
EXTRAPOLATIONS = ("antisymmetric", "antireflect", "smooth", "line")

Run = Callable[[np.ndarray, np.ndarray, np.ndarray], object]  # takes x, y and the taps


class Fir(NamedTuple):
    """A filter along one axis::

        y[j] = sum over k of w[k] * spread[j * down + k - before] / divisor

    `spread` is the signal, continued past its ends as `boundary` says, with `up - 1` gaps after
    each sample. `w` is the taps, reversed if `backward`. Only a mean has a divisor, and its taps
    are all ones.
    """

    axis: int  # never negative
    taps: int
    before: int
    outputs: int
    backward: bool = False
    boundary: str = "constant"
    cval: complex = 0
    up: int = 1
    down: int = 1
    divisor: int = 1

    @property
    def is_index_map(self) -> bool:
        """Whether the dispatcher can pad by itself."""
        return self.boundary in INDEX_MAPS and not self.cval

    def result_shape(self, shape: Shape) -> Shape:
        return (*shape[: self.axis], self.outputs, *shape[self.axis + 1 :])


class Form(NamedTuple):
    """All of an array that a plan depends on."""

    shape: Shape
    strides: Shape
    dtype: np.dtype

    @staticmethod
    def of(array: np.ndarray) -> "Form":
        return Form(array.shape, array.strides, array.dtype)

    @staticmethod
    def in_c_order(shape: Shape, dtype: np.dtype) -> "Form":
        strides = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Form(shape, tuple(strides), dtype)

    def outermost_first(self, axes: Iterable[int]) -> list[int]:
        return sorted(axes, key=lambda axis: -abs(self.strides[axis]))

    def count(self, axes: Iterable[int]) -> int:
        return math.prod([self.shape[axis] for axis in axes])

    def merges(self, *axes: int) -> bool:
        """Whether a view can have these axes, outermost first, as one."""
        long = [axis for axis in axes if self.shape[axis] > 1]
        return all(self.strides[a] == self.strides[b] * self.shape[b] for a, b in pairwise(long))

    def lines_inside(self, axis: int) -> int:
        """How many lines along `axis` are interleaved in memory, as channels are in a recording."""
        step = abs(self.strides[axis])
        return self.count(a for a, stride in enumerate(self.strides) if 0 < abs(stride) < step)


def merged_axes(
    x: Form, y: Form, axes: Iterable[int], kind: Callable[[int], Hashable]
) -> list[list[int]]:
    """Runs of axes of one kind that both arrays can view as one axis; outermost in `y` first."""
    runs: list[list[int]] = []
    for axis in y.outermost_first(axes):
        last = runs[-1][-1] if runs else axis
        if runs and kind(last) == kind(axis) and x.merges(last, axis) and y.merges(last, axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def real_type(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def along(axis: int, part: slice) -> tuple[slice, ...]:
    """An index that takes `part` of one axis."""
    return (*[slice(None)] * axis, part)


def is_axis(axis: object, rank: int) -> bool:
    return isinstance(axis, (int, np.integer)) and bool(-rank <= axis < rank)
