"""The custom operator that autograd and `torch.compile` see.

A convolution ties together an input, a weight and an output. The operator computes any one of the
three from the other two, and each one's gradients are the other two again, to any order.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import describe, variant
from ..gradients import weight_gradient
from .arrays import readable
from .eager import compute
from .team import on_torch_threads

INPUT, WEIGHT, OUTPUT = range(3)


def _solve(
    threads: int,
    wanted: int,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    shape: list[int],
    options: list[int],
) -> Tensor:
    three = [readable(a), readable(b)]
    three.insert(wanted, np.broadcast_to(np.zeros((), three[0].dtype), shape))
    x, weight, y = three
    offsets = None if bias is None else readable(bias)
    stride, left, dilation, groups = options
    extra = 0 if wanted == INPUT else None
    layer = describe(weight, offsets, stride, 0, dilation, groups, output_padding=extra)
    right = (y.shape[2] - 1) * stride + layer.span - x.shape[2] - left
    layer = variant(layer, padding=(left, right))
    if wanted == WEIGHT:
        return torch.from_numpy(weight_gradient(layer.problem(x.shape, x.dtype), y, x))
    return compute(threads, layer, a if wanted == OUTPUT else b, weight, offsets)


@torch.library.custom_op("autoconv::convolution", mutates_args=(), device_types="cpu")
def convolution(
    wanted: int, a: Tensor, b: Tensor, bias: Tensor | None, shape: list[int], options: list[int]
) -> Tensor:
    """The `wanted` one of input, weight and output, which has `shape`, from the others in order.

    `options` is the stride, the zeros padded on the left, the dilation and the groups.
    """
    return on_torch_threads(_solve, wanted, a, b, bias, shape, options)


@convolution.register_fake
def _(
    wanted: int, a: Tensor, b: Tensor, bias: Tensor | None, shape: list[int], options: list[int]
) -> Tensor:
    return a.new_empty(shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.wanted, a, b, _, _, ctx.options = inputs
    ctx.save_for_backward(a, b)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    three = list(ctx.saved_tensors)
    three.insert(ctx.wanted, grad)

    def gradient(role: int) -> Tensor:
        a, b = three[:role] + three[role + 1 :]
        return convolution(role, a, b, None, list(three[role].shape), ctx.options)

    roles = [role for role in (INPUT, WEIGHT, OUTPUT) if role != ctx.wanted]
    needed = ctx.needs_input_grad
    grads = [gradient(role) if needed[1 + i] else None for i, role in enumerate(roles)]
    return None, *grads, grad.sum((0, 2)) if needed[3] else None, None, None


convolution.register_autograd(_backward, setup_context=_remember)
