"""Sums, means, variances and extremes of traced values, over time, channels or both."""

from math import prod
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

from ..problem import FLOAT64
from .arithmetic import astype
from .graph import NotFusable, View
from .reshaping import as_unit_axis
from .sizes import Size
from .values import Value


class _Reduction(NamedTuple):
    """The view has the channels that go into each result side by side."""

    value: Value
    view: View
    axes: tuple[int, ...]
    groups: int
    over_time: bool

    @classmethod
    def of(cls, a: Value, axis: Any) -> "_Reduction":
        axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
        if a.batch_axis in axes and a.example_shape[a.batch_axis] == 1:
            a = as_unit_axis(a, a.batch_axis)
        if a.batch_axis in axes:
            raise NotFusable(f"{a.recording.name} over the batch cannot be fused")
        kept = [each for each in range(a.ndim) if each not in axes]
        groups = prod(a.channels.shape[each] for each in kept)
        return cls(a, a.transposed([*kept, *axes]).flat(), axes, groups, a.time_axis in axes)

    @property
    def terms(self) -> Size:
        return self.view.channels // self.groups * (self.view.length if self.over_time else 1)

    def across_channels(self, operation: str, view: View) -> View:
        if view.channels == self.groups:
            return view
        return self.value.recording.reduce(operation, view, self.groups)

    def combined(self, operation: str) -> View:
        view = self.value.recording.reduce(operation, self.view) if self.over_time else self.view
        return self.across_channels(operation, view)

    def squared_deviations(self) -> View:
        recording, view = self.value.recording, self.view
        if not self.over_time:
            return recording.squared_deviations(view, self.groups)
        within = self.across_channels("sum", recording.squared_deviations(view))
        if view.channels == self.groups:
            return within
        sums = recording.reduce("sum", view)  # each channel's mean, times the length
        between = recording.squared_deviations(recording.divided(sums, view.length), self.groups)
        return recording.elementwise("add", within, recording.times(between, view.length))

    def result(self, view: View, keepdims: bool) -> Value:
        a = self.value
        shape = [1 if axis in self.axes else n for axis, n in enumerate(a.channels.shape)]
        a = a.holding(view, shape, time_axis=None if self.over_time else a.time_axis)
        for axis in () if keepdims else sorted(self.axes, reverse=True):
            a = a.without_axis(axis)
        return a


def _as_numbers(a: Value, dtype: Any) -> Value:
    if dtype is None and not a.is_bool:
        return a
    return astype(a, FLOAT64 if dtype is None else dtype)


def total(a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    if a.is_bool and dtype is None:
        raise NotFusable("sum of booleans gives int64, which a network cannot hold")
    reduction = _Reduction.of(_as_numbers(a, dtype), axis)
    return reduction.result(reduction.combined("sum"), keepdims)


def extreme(operation: str, a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
    reduction = _Reduction.of(a, axis)
    if not a.recording.assumptions.at_least(reduction.terms, 1):
        raise ValueError(f"{operation} of an empty axis has no value")
    return reduction.result(reduction.combined(operation), keepdims)


def mean(a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    reduction = _Reduction.of(_as_numbers(a, dtype), axis)
    return reduction.result(
        a.recording.divided(reduction.combined("sum"), reduction.terms), keepdims
    )


def var(
    a: Value, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Value:
    reduction, recording = _Reduction.of(_as_numbers(a, dtype), axis), a.recording
    freedom = recording.assumptions.greatest(reduction.terms - ddof.__index__(), 0)
    return reduction.result(recording.divided(reduction.squared_deviations(), freedom), keepdims)


def std(
    a: Value, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Value:
    variance = var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    return variance.holding(a.recording.elementwise("sqrt", variance.flat()))
