"""Convolutions of tensors, which share their memory with the arrays that autoconv sees."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..arguments import Integer, Layer, Padding, check_layer, describe, integer
from ..problem import PADDING_MODES, ZEROS
from ..strategies.blockwise import source_positions
from .arrays import readable
from .eager import compute
from .eligibility import is_ours, needs_gradient
from .operator import INPUT, OUTPUT, solve
from .snapshot import Snapshot
from .team import on_torch_threads


def _layer(input: Tensor, weight: Tensor, bias: Tensor | None, options: tuple[Any, ...]) -> Layer:
    """The checked layer, for tensors that cannot be seen as arrays."""
    for name, tensor in ("input", input), ("weight", weight), ("bias", bias):
        if not isinstance(tensor, Tensor) and not (name == "bias" and tensor is None):
            raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    bias_shape = None if bias is None else tuple(bias.shape)
    layer = check_layer(tuple(weight.shape), bias_shape, (), *options)
    layer.checked_outputs(tuple(input.shape))
    return layer


def _padded(x: Tensor, widths: tuple[int, int], mode: int) -> Tensor:
    length = x.shape[-1]
    if max(widths) < length:
        return F.pad(x, widths, PADDING_MODES[mode])
    positions = np.arange(-widths[0], length + widths[1])  # wider than PyTorch allows
    return x[..., torch.from_numpy(source_positions(positions, length, mode))]


def _recorded(layer: Layer, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In steps that autograd and `torch.compile` can follow."""
    outputs = layer.checked_outputs(tuple(input.shape))
    x, widths = input if input.ndim == 3 else input[None], layer.pad_widths(input.shape[-1])
    if layer.mode != ZEROS:
        x, widths = _padded(x, widths, layer.mode), (0, 0)
    shape = [x.shape[0], layer.channels[1], outputs]
    options = [layer.stride, widths[0], layer.dilation, layer.groups]
    operands = (INPUT, weight, x) if layer.transposed else (OUTPUT, x, weight)
    y = solve(*operands, bias, shape, options)
    return y if input.ndim == 3 else y[0]


def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: tuple[Any, ...],
    snapshot: Snapshot | None = None,
) -> Tensor:
    """`options` are those of `arguments.describe`, from the stride to the output padding."""
    if torch.compiler.is_compiling():
        return _recorded(_layer(input, weight, bias, options), input, weight, bias)
    w, b = readable(weight), None if bias is None else readable(bias)
    layer = describe(w, b, *options, prepared=snapshot is not None)  # type: ignore[misc]
    if needs_gradient(input, weight, bias):
        return _recorded(layer, input, weight, bias)
    return on_torch_threads(compute, layer, input, w, b, snapshot)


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
    if is_ours(input, weight, bias):
        return convolve(input, weight, bias, options)
    layer = _layer(input, weight, bias, options)
    widths = layer.pad_widths(input.shape[-1])
    if layer.mode != ZEROS:
        input, widths = _padded(input, widths, layer.mode), (0, 0)
    elif widths[0] != widths[1]:
        input, widths = F.pad(input, widths), (0, 0)
    return F.conv1d(input, weight, bias, layer.stride, widths[0], layer.dilation, layer.groups)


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
    options = stride, padding, dilation, groups, "zeros", extra
    if is_ours(input, weight, bias):
        return convolve(input, weight, bias, options)
    layer = _layer(input, weight, bias, options)
    left, right = layer.pad_widths(0)
    both = min(left, right)
    y = F.conv_transpose1d(
        input, weight, bias, layer.stride, both, layer.output_padding, layer.groups, layer.dilation
    )
    return y if left == right else y[..., left - both : y.shape[-1] - (right - both)]
