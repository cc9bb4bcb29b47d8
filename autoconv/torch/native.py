"""PyTorch's own operators, for the calls that we may not compute."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..problem import PADDING_MODES, ZEROS
from ..specification import Layer
from ..strategies.windows import source_positions

# Not looked up at each call, since a program may replace PyTorch's names with ours.
_conv1d, _conv_transpose1d = torch.conv1d, torch.conv_transpose1d


def padded(layer: Layer, x: Tensor) -> tuple[Tensor, int]:
    """`x` padded as a plain module pads it, and the zeros still to come on each side."""
    length, mode = x.shape[-1], PADDING_MODES[layer.mode]
    left, right = layer.pad_widths(length)
    if layer.mode == ZEROS:
        both = min(left, right)
        return x if left == right else F.pad(x, (left - both, right - both)), both
    if mode == "replicate" or max(left, right) < length + (mode == "circular"):
        return F.pad(x, (left, right), mode), 0
    positions = np.arange(-left, length + right)  # wider than PyTorch allows
    return x[..., torch.from_numpy(source_positions(positions, length, layer.mode))], 0


def convolve(layer: Layer, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    stride, dilation, groups = layer.stride, layer.dilation, layer.groups
    if not layer.transposed:
        x, zeros = padded(layer, input)
        return _conv1d(x, weight, bias, stride, zeros, dilation, groups)
    left, right = layer.pad_widths(0)
    both = min(left, right)
    y = _conv_transpose1d(input, weight, bias, stride, both, layer.output_padding, groups, dilation)
    return y if left == right else y[..., left - both : y.shape[-1] - (right - both)]


def right_padding(length: int, taps: int, outputs: int, options: list[int]) -> int:
    """The zeros read beyond the input's end; negative where samples are left unread."""
    stride, left, dilation, _ = options
    return (outputs - 1) * stride + (taps - 1) * dilation + 1 - length - left


def gradients(
    three: list[Tensor], options: list[int], transposed: bool, needed: tuple[bool, bool]
) -> tuple[Tensor | None, Tensor | None]:
    """The signal's and the weight's, by the one operator that a plain module's backward calls.

    `three` and `options` are as for `operator.convolution`. The gradient that arrives is the
    output; or, if `transposed`, the input.
    """
    (x, weight, y), (stride, left, dilation, groups) = three, options
    length = x.shape[2]
    right = right_padding(length, weight.shape[2], y.shape[2], options)
    zeros, unread = left, left - right
    uneven = not 0 <= unread < (max(stride, dilation) if transposed else stride)
    if uneven:
        x, zeros, unread = F.pad(x, (left, max(right, 0))).narrow(2, 0, left + length + right), 0, 0
    grad, signal = (x, y) if transposed else (y, x)
    settings = [stride], [zeros], [dilation], transposed, [unread if transposed else 0], groups
    of_signal, of_weight, _ = torch.ops.aten.convolution_backward(
        grad, signal, weight, None, *settings, [*needed, False]
    )
    if uneven and needed[0] and not transposed:
        of_signal = F.pad(of_signal, (0, max(-right, 0))).narrow(2, left, length)
    return of_signal if needed[0] else None, of_weight if needed[1] else None
