"""A traced array: a view in the graph, and which of its axes are batch, channels and time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from ..problem import FLOAT32, FLOAT64
from .graph import BATCH, NotFusable, View
from .recording import Recording
from .sizes import Size, symbol
from .symbols import Symbol

BOOL = np.dtype(bool)


@dataclass(frozen=True, eq=False)
class Value:
    """`channels` has an axis for each of the array's, and holds numbers of the view's channels.

    So NumPy itself works out what any reshaping or slicing of channels means. The batch's axis has
    one entry there, and so has time's, unless a reshape has set several channels end to end.
    A value whose batch or length is 1 on every call has no such axis.
    """

    recording: Recording
    view: View
    channels: np.ndarray
    batch_axis: int | None
    time_axis: int | None
    is_bool: bool = False
    is_python_number: bool = False  # and so takes the dtype of the arrays that it meets

    @property
    def dtype(self) -> np.dtype:
        return BOOL if self.is_bool else self.view.node.dtype

    @property
    def ndim(self) -> int:
        return self.channels.ndim

    @property
    def sizes(self) -> list[Size]:
        sizes: list[Size] = list(self.channels.shape)
        if self.batch_axis is not None:
            sizes[self.batch_axis] = symbol(BATCH)
        if self.time_axis is not None:
            sizes[self.time_axis] = self.view.length * self.channels.shape[self.time_axis]
        return sizes

    @property
    def example_shape(self) -> tuple[int, ...]:
        return tuple(map(self.recording.assumptions.value, self.sizes))

    def flat(self) -> View:
        """A view of its channels in the order of its axes."""
        if not self.channels.size:
            raise NotFusable(f"{self.recording.name} of an array with no channels cannot be fused")
        return self.recording.take(self.view, self.channels.ravel().tolist())

    def holding(self, view: View, shape: Sequence[int] | None = None, **changes: Any) -> "Value":
        """A value with the same axes, whose channels are those of `view` in order."""
        channels = np.arange(view.channels).reshape(self.channels.shape if shape is None else shape)
        changes = {"is_python_number": False} | changes
        return replace(self, view=view, channels=channels, **changes).settled()

    def settled(self) -> "Value":
        return replace(self, time_axis=None) if self.view.length == 1 else self

    def transposed(self, order: Sequence[int]) -> "Value":
        channels = self.channels.transpose(order)
        order = [axis % self.ndim for axis in order]
        batch, time = (None if a is None else order.index(a) for a in self._special_axes)
        return replace(self, channels=channels, batch_axis=batch, time_axis=time)

    @property
    def _special_axes(self) -> tuple[int | None, int | None]:
        return self.batch_axis, self.time_axis

    def with_unit_axis(self, axis: int) -> "Value":
        batch, time = (a if a is None or a < axis else a + 1 for a in self._special_axes)
        channels = np.expand_dims(self.channels, axis)
        return replace(self, channels=channels, batch_axis=batch, time_axis=time)

    def without_axis(self, axis: int) -> "Value":
        """For one of size 1 that is neither the batch's nor time's."""
        batch, time = (a if a is None or a < axis else a - 1 for a in self._special_axes)
        return replace(self, channels=self.channels.squeeze(axis), batch_axis=batch, time_axis=time)

    def with_rank(self, rank: int) -> "Value":
        return self if self.ndim >= rank else self.with_unit_axis(0).with_rank(rank)

    def check_movable(self, axis: int) -> None:
        """For an axis that is to be cut or lengthened."""
        name = self.recording.name
        if axis == self.batch_axis:
            raise NotFusable(f"{name} along the batch cannot be fused")
        if axis == self.time_axis and self.channels.shape[axis] > 1:
            raise NotFusable(f"{name} along an axis that merges channels with time cannot be fused")

    def stored_as(self, dtype: np.dtype) -> "Value":
        return replace(self, view=self.recording.cast(self.view, dtype))


def float_for(dtype: np.dtype, name: str) -> np.dtype:
    if dtype not in (FLOAT32, FLOAT64):
        raise NotFusable(
            f"{name} gives {dtype}, but a network holds only float32, float64 and bool; "
            "use astype first, or ~mask for 1 - mask"
        )
    return dtype


def _axis_shared(values: Sequence[Value], which: str, what: str) -> int | None:
    axes = {getattr(value, which) for value in values} - {None}
    if len(axes) > 1:
        raise NotFusable(f"{values[0].recording.name} of arrays whose {what} is on different axes")
    return axes.pop() if axes else None


def _constant(
    recording: Recording, values: np.ndarray, batch_axis: int | None, time_axis: int | None
) -> Value:
    """With these axes as the batch and time, where it has more than one entry along them."""
    batch, time = (
        a if a is not None and values.shape[a] != 1 else None for a in (batch_axis, time_axis)
    )
    shape = [1 if axis in (batch, time) else size for axis, size in enumerate(values.shape)]
    items, length = (1 if axis is None else values.shape[axis] for axis in (batch, time))
    order = sorted(range(values.ndim), key=lambda axis: (axis != batch, axis == time))
    view = recording.constant(values.transpose(order).reshape(items, prod(shape), length))
    if batch is not None and not recording.assumptions.equal(symbol(BATCH), items):
        if recording.assumptions.example[BATCH] == 1:
            raise NotFusable(f"{recording.name} with a constant that has a larger batch")
        raise ValueError(f"{recording.name}: a constant of shape {values.shape} has another batch")
    return Value(recording, view, np.arange(prod(shape)).reshape(shape), batch, time)


def aligned(operands: Sequence[Any], dtype: np.dtype) -> list[Value]:
    """Values of one rank and dtype, from values, constants and symbols. One must be a value."""
    operands = [o if isinstance(o, Value | Symbol) else np.asarray(o) for o in operands]
    rank = max(getattr(operand, "ndim", 0) for operand in operands)
    operands = [o.with_rank(rank) if isinstance(o, Value) else o for o in operands]
    traced = [operand for operand in operands if isinstance(operand, Value)]
    recording = traced[0].recording
    recording.meeting = [value.view.length for value in traced if value.time_axis is not None]
    if any(value.recording is not recording for value in traced):
        raise NotFusable("an array from another call was kept: a network has no state")
    axes = _axis_shared(traced, "batch_axis", "batch"), _axis_shared(traced, "time_axis", "time")

    def as_value(operand: Any) -> Value:
        if isinstance(operand, Value):
            return operand.stored_as(dtype)
        if isinstance(operand, Symbol):
            number = recording.number(operand.size, dtype)
            return Value(recording, number, np.zeros((1,) * rank, int), None, None)
        values = operand.reshape((1,) * (rank - operand.ndim) + operand.shape)
        with np.errstate(over="ignore"):
            return _constant(recording, values.astype(dtype), *axes)

    return list(map(as_value, operands))


def shared_axes(values: Sequence[Value]) -> tuple[int | None, int | None]:
    """The batch's and time's, in aligned values. No value may have channels along them."""
    batch_axis = _axis_shared(values, "batch_axis", "batch")
    time_axis = _axis_shared(values, "time_axis", "time")
    if batch_axis is not None and batch_axis == time_axis:
        raise NotFusable(f"{values[0].recording.name} sets the batch against time")
    return batch_axis, time_axis


def broadcast(values: Sequence[Value]) -> tuple[Value, list[View]]:
    """A value with the axes of the result, and a view of that size for each aligned operand."""
    recording = values[0].recording
    assumptions, shapes = recording.assumptions, [value.example_shape for value in values]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(
            f"{recording.name}: shapes {listed} cannot be broadcast together"
        ) from None
    batch_axis, time_axis = shared_axes(values)
    timed = [value for value in values if value.time_axis is not None]
    # A symbol before a number, so that the result's length follows the arguments'.
    lengths = sorted((value.view.length for value in timed), key=lambda n: isinstance(n, int))
    length = next((n for n in lengths if assumptions.value(n) != 1), lengths[0] if timed else 1)
    for axis in (axis for axis in (batch_axis, time_axis) if axis is not None):
        merged = {v.channels.shape[axis] for v in values if axis in (v.batch_axis, v.time_axis)}
        others = {v.channels.shape[axis] for v in values if axis not in (v.batch_axis, v.time_axis)}
        if len(merged) > 1 or others - {1}:
            raise NotFusable(
                f"{recording.name} sets channels against the batch or time; "
                "arguments must have shape (N, C, T), (C, T) or (T,)"
            )

    views, indices = [], np.broadcast_arrays(*(value.channels for value in values))
    for value, channels in zip(values, indices, strict=True):
        view = replace(value, channels=channels).flat()
        moves = view.moves and assumptions.equal(view.length, length)
        if not moves:
            assumptions.equal(view.length, 1)
        views.append(view._replace(length=length, moves=moves))
    return Value(recording, views[0], indices[0], batch_axis, time_axis), views
