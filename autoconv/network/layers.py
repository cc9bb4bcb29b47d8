"""Convolutions, pooling and products with a constant matrix, on traced values."""

from typing import Any

import numpy as np

from ..arguments import describe
from ..problem import ZEROS
from ..specification import Layer, checked_dtype, result_dtype
from ..strategies.base import Weights
from .graph import NotFusable, Window
from .reshaping import along_time, moveaxis
from .symbols import shown, size_of
from .values import Value, float_for


def _signal(a: Value) -> Value:
    """For a value whose shape a layer has passed."""
    signal = along_time(a, a.ndim - 1) if a.batch_axis in (None, a.ndim - 3) else None
    if signal is None or (a.ndim == 3 and a.channels.shape[0] != 1):
        raise NotFusable(
            f"{a.recording.name} needs the batch, the channels and time on its input's axes, in "
            "that order; a network's arguments must have shape (N, C, T), (C, T) or (T,)"
        )
    return signal


def convolve(a: Value, layer: Layer, weights: Weights) -> Value:
    recording = a.recording
    layer.checked_outputs(a.example_shape)
    a, dtype = _signal(a), float_for(result_dtype(a.dtype, *layer.dtypes), recording.name)
    view = recording.layer(a.stored_as(dtype).flat(), layer, weights, dtype)
    recording.assumptions.at_least(view.length, 1)
    if layer.transposed or layer.mode != ZEROS:
        recording.assumptions.at_least(a.view.length, 1)
    return a.holding(view, (*a.channels.shape[:-2], view.channels, 1), is_bool=False)


def pool(a: Value, options: Any) -> Value:
    recording, assumptions = a.recording, a.recording.assumptions
    options.checked_outputs(a.example_shape)
    if options.kind != "max":
        float_for(a.dtype, recording.name)
    a = _signal(a)
    outputs = size_of(options.outputs(shown(a.view.length, assumptions)))
    for length in (a.view.length, outputs):
        assumptions.at_least(length, 1)
    view, window = a.flat(), Window(options.padding, options.span - 1, options.stride)
    return a.holding(recording.add("pool", [view], view.channels, outputs, window, options))


def dot(a: Any, b: Any) -> Value:
    if isinstance(b, Value) and b.ndim > 2:
        raise NotFusable("dot of a constant and a batch cannot be fused; use @")
    return matmul(a, b)


def matmul(first: Any, second: Any) -> Value:
    """A layer of one tap. If the value has further axes of channels, they are its groups."""
    on_right = isinstance(first, Value)
    a, matrix = (first, second) if on_right else (second, first)
    if isinstance(matrix, Value) or np.ndim(matrix) not in (1, 2) or not a.ndim:
        raise NotFusable("matmul can be fused only with a constant matrix or vector")
    matrix, recording = np.asarray(matrix), a.recording
    rows = np.atleast_2d(matrix.T if on_right else matrix)
    axis = a.ndim - 1 if on_right or a.ndim == 1 else a.ndim - 2
    if a.example_shape[axis] != rows.shape[1]:
        raise ValueError(f"matmul: shapes {a.example_shape} and {matrix.shape} do not match")
    if axis in (a.batch_axis, a.time_axis):
        raise NotFusable("matmul can be fused only over channels, not over time or the batch")

    dtype = float_for(np.result_type(a.dtype, checked_dtype("matrix", matrix.dtype)), "matmul")
    a = moveaxis(a.stored_as(dtype), axis, -1)
    groups = a.channels.size // rows.shape[1]
    weight = np.tile(rows.astype(dtype), (groups, 1))[:, :, None]
    layer = describe(weight, None, 1, 0, 1, groups, prepared=True)
    view = recording.layer(a.flat(), layer, Weights(weight, None), dtype)
    a = moveaxis(a.holding(view, (*a.channels.shape[:-1], len(rows)), is_bool=False), -1, axis)
    return a.without_axis(axis) if matrix.ndim == 1 else a
