"""Convolutions of tensors, which share their memory with the arrays that autoconv sees."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from ..arguments import Integer, Layer, Padding, check_layer, describe, integer
from ..calls import call_for
from ..problem import PADDING_MODES, ZEROS
from ..runtime.threads import pool
from ..strategies.base import PlainPlan
from ..strategies.blockwise import source_positions
from .operator import INPUT, OUTPUT, as_numpy, convolution
from .snapshot import Snapshot
from .team import on_torch_threads

_PLAIN = Tensor, torch.nn.Parameter
_DTYPES = torch.float32, torch.float64


def is_ours(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Plain float32 or float64 CPU tensors, outside tracers that need PyTorch's own operators."""
    for tensor in (input, weight) if bias is None else (input, weight, bias):
        if type(tensor) not in _PLAIN or not tensor.is_cpu or tensor.dtype is not input.dtype:
            return False
    if input.dtype not in _DTYPES or input.layout is not torch.strided or input.is_nested:
        return False
    return not (
        torch.is_autocast_enabled("cpu")
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (torch.compiler.is_compiling() and torch.compiler.is_exporting())
    )


def _infer(
    layer: Layer,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    snapshot: Snapshot | None,
) -> np.ndarray:
    call = call_for(layer, x.shape, x.dtype, x.flags.aligned, pool.threads)
    if snapshot is None or isinstance(call.plan, PlainPlan):  # which reads weights where they lie
        packed = call.plan.pack(weight, bias)
    else:
        packed = snapshot.of(weight, bias, layer).packed_for(call.plan)
    y = call.allocate()
    call.run(x, packed, y)
    return y


def _padded(x: Tensor, widths: tuple[int, int], mode: int) -> Tensor:
    length = x.shape[-1]
    if max(widths) < length:
        return F.pad(x, widths, PADDING_MODES[mode])
    positions = np.arange(-widths[0], length + widths[1])  # wider than PyTorch allows
    return x[..., torch.from_numpy(source_positions(positions, length, mode))]


def _recorded(layer: Layer, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Through the custom operator, which costs some tens of microseconds more."""
    outputs = layer.checked_outputs(tuple(input.shape))
    x, widths = input if input.ndim == 3 else input[None], layer.pad_widths(input.shape[-1])
    if layer.mode != ZEROS:
        x, widths = _padded(x, widths, layer.mode), (0, 0)
    shape = [len(x), layer.channels[1], outputs]
    options = [layer.stride, widths[0], layer.dilation, layer.groups]
    operands = (INPUT, weight, x) if layer.transposed else (OUTPUT, x, weight)
    y = convolution(*operands, bias, shape, options)
    return y if input.ndim == 3 else y[0]


def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: tuple[Any, ...],
    snapshot: Snapshot | None = None,
) -> Tensor:
    """`options` are those of `arguments.describe`, from the stride to the output padding."""
    learning = (
        input.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    )
    if torch.compiler.is_compiling() or (learning and torch.is_grad_enabled()):
        bias_shape = None if bias is None else tuple(bias.shape)
        return _recorded(
            check_layer(tuple(weight.shape), bias_shape, (), *options), input, weight, bias
        )
    w, b = as_numpy(weight), None if bias is None else as_numpy(bias)
    layer = describe(w, b, *options, prepared=snapshot is not None)  # type: ignore[misc]
    return torch.from_numpy(on_torch_threads(_infer, layer, as_numpy(input), w, b, snapshot))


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
    layer = check_layer(tuple(weight.shape), None, (), *options)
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
    options = (
        stride,
        padding,
        dilation,
        groups,
        "zeros",
        integer("output_padding", output_padding, 0),
    )
    if is_ours(input, weight, bias):
        return convolve(input, weight, bias, options)
    layer = check_layer(tuple(weight.shape), None, (), *options)
    left, right = layer.pad_widths(0)
    both = min(left, right)
    y = F.conv_transpose1d(
        input, weight, bias, layer.stride, both, layer.output_padding, layer.groups, layer.dilation
    )
    return y if left == right else y[..., left - both : y.shape[-1] - (right - both)]
