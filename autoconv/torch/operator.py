"""The custom operator that autograd and `torch.compile` see.

A convolution ties together an input, a weight and an output. The operator computes any one of the
three from the other two, and each one's gradients are the other two again, to any order.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import Layer, Shape, check_layer, variant
from ..dispatch import PLANS_KEPT
from ..gradients import weight_gradient
from .arrays import readable
from .eager import compute
from .eligibility import is_ours, needs_gradient
from .team import on_torch_threads

INPUT, WEIGHT, OUTPUT = range(3)


@lru_cache(PLANS_KEPT)
def _layer(
    shape: Shape,
    dtype: np.dtype,
    stride: int,
    padding: tuple[int, int],
    dilation: int,
    groups: int,
    transposed: bool,
) -> Layer:
    extra = 0 if transposed else None
    layer = check_layer(shape, None, (dtype,), stride, 0, dilation, groups, "zeros", extra)
    return variant(layer, padding=padding)  # negative where a stride leaves samples unread


def _compute(
    threads: int,
    wanted: int,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    shape: list[int],
    options: list[int],
) -> Tensor:
    shapes: list[Any] = [a.shape, b.shape]
    shapes.insert(wanted, shape)
    (_, _, length), weight_shape, (_, _, outputs) = shapes
    first, second = readable(a), readable(b)
    stride, left, dilation, groups = options
    right = (outputs - 1) * stride + (weight_shape[2] - 1) * dilation + 1 - length - left
    settings = stride, (left, right), dilation, groups
    layer = _layer(tuple(weight_shape), first.dtype, *settings, wanted == INPUT)
    if wanted == WEIGHT:
        problem = layer.problem(first.shape, first.dtype)
        return torch.from_numpy(weight_gradient(problem, second, first))
    signal, weight = (a, second) if wanted == OUTPUT else (b, first)
    return compute(threads, layer, signal, weight, None if bias is None else readable(bias))


@torch.library.custom_op("autoconv::convolution", mutates_args=(), device_types="cpu")
def convolution(
    wanted: int, a: Tensor, b: Tensor, bias: Tensor | None, shape: list[int], options: list[int]
) -> Tensor:
    """The `wanted` one of input, weight and output, which has `shape`, from the others in order.

    `options` is the stride, the zeros padded on the left, the dilation and the groups.
    """
    return on_torch_threads(_compute, wanted, a, b, bias, shape, options)


@convolution.register_fake
def _(
    wanted: int, a: Tensor, b: Tensor, bias: Tensor | None, shape: list[int], options: list[int]
) -> Tensor:
    return a.new_empty(shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    ctx.wanted, a, b, _, _, ctx.options = inputs
    ctx.save_for_backward(a, b)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    three = list(ctx.saved_tensors)
    three.insert(ctx.wanted, grad)

    def gradient(role: int) -> Tensor:
        a, b = three[:role] + three[role + 1 :]
        return solve(role, a, b, None, list(three[role].shape), ctx.options)

    roles = [role for role in (INPUT, WEIGHT, OUTPUT) if role != ctx.wanted]
    needed = ctx.needs_input_grad
    grads = [gradient(role) if needed[1 + i] else None for i, role in enumerate(roles)]
    return None, *grads, grad.sum((0, 2)) if needed[3] else None, None, None


convolution.register_autograd(_backward, setup_context=_remember)


class _Convolution(torch.autograd.Function):
    """The operator without PyTorch's dispatcher, which takes longer than a small layer."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs)
        return on_torch_threads(_compute, *inputs)

    backward = staticmethod(_backward)


def solve(
    wanted: int, a: Tensor, b: Tensor, bias: Tensor | None, shape: list[int], options: list[int]
) -> Tensor:
    """`convolution`, by the shortest way that everything watching the call allows."""
    inputs = wanted, a, b, bias, shape, options
    if torch.compiler.is_compiling() or not is_ours(a, b, bias):
        return convolution(*inputs)
    if needs_gradient(a, b, bias):
        return _Convolution.apply(*inputs)
    return on_torch_threads(_compute, *inputs)
