"""Convolutions of tensors, which share their memory with the arrays that autoconv sees."""

from typing import Any

import torch
from torch import Tensor

from ..arguments import Integer, Padding, check_layer, describe, integer
from ..problem import ZEROS
from ..specification import Layer
from . import native, profiling
from .arrays import readable
from .eager import compute
from .eligibility import is_ours, may_be_replayed, needs_gradient
from .operator import INPUT, OUTPUT, solve
from .snapshot import Snapshot


def checked_layer(
    input: Tensor, weight: Tensor, bias: Tensor | None, options: tuple[Any, ...]
) -> Layer:
    """The checked layer, for tensors that cannot be seen as arrays."""
    for name, tensor in ("input", input), ("weight", weight), ("bias", bias):
        if not isinstance(tensor, Tensor) and not (name == "bias" and tensor is None):
            raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    bias_shape = None if bias is None else tuple(bias.shape)
    layer = check_layer(tuple(weight.shape), bias_shape, (), *options)
    layer.checked_outputs(tuple(input.shape))
    return layer


def _recorded(
    layer: Layer, input: Tensor, weight: Tensor, bias: Tensor | None, strategy: str | None
) -> Tensor:
    """In steps that autograd and `torch.compile` can follow."""
    outputs = layer.checked_outputs(tuple(input.shape))
    x, left = input, layer.pad_widths(input.shape[-1])[0]
    if layer.mode != ZEROS or (not layer.transposed and may_be_replayed()):
        x, left = native.padded(layer, x)
    x = x if input.ndim == 3 else x[None]
    shape = [x.shape[0], layer.channels[1], outputs]
    options = [layer.stride, left, layer.dilation, layer.groups]
    operands = (INPUT, weight, x) if layer.transposed else (OUTPUT, x, weight)
    y = solve(*operands, bias, shape, options, strategy)
    return y if input.ndim == 3 else y[0]


def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: tuple[Any, ...],
    strategy: str | None = None,
    snapshot: Snapshot | None = None,
) -> Tensor:
    """`options` are those of `arguments.describe`, from the stride to the output padding."""
    if torch.compiler.is_compiling():
        layer = checked_layer(input, weight, bias, options)
        return _recorded(layer, input, weight, bias, strategy)
    w, b = readable("weight", weight), None if bias is None else readable("bias", bias)
    layer = describe(w, b, *options, strategy, snapshot is not None)  # type: ignore[call-arg]
    if needs_gradient(input, weight, bias):
        return _recorded(layer, input, weight, bias, strategy)
    name = profiling.OF_INPUT if layer.transposed else profiling.OF_OUTPUT
    return profiling.run_as_event(name, (input, weight), compute, layer, input, w, b, snapshot)


def _by_us_or_torch(
    input: Tensor, weight: Tensor, bias: Tensor | None, options: tuple[Any, ...]
) -> Tensor:
    if is_ours(input, weight, bias):
        return convolve(input, weight, bias, options)
    return native.convolve(checked_layer(input, weight, bias, options), input, weight, bias)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integer = 1,
    padding: Padding = 0,
    dilation: Integer = 1,
    groups: Integer = 1,
    *,
    padding_mode: str = "zeros",
) -> Tensor:
    """`autoconv.conv1d` for tensors, under autograd and ``torch.compile``.

    Other devices, and dtypes other than float32 and float64, are passed on to PyTorch.
    """
    options = stride, padding, dilation, groups, padding_mode, None
    return _by_us_or_torch(input, weight, bias, options)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integer = 1,
    padding: Padding = 0,
    output_padding: Integer = 0,
    groups: Integer = 1,
    dilation: Integer = 1,
) -> Tensor:
    """`autoconv.conv_transpose1d` for tensors, as `conv1d` is."""
    extra = integer("output_padding", output_padding, 0)
    return _by_us_or_torch(input, weight, bias, (stride, padding, dilation, groups, "zeros", extra))
