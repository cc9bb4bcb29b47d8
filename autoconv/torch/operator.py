"""The custom operator that autograd and `torch.compile` see.

A convolution ties together an input, a weight and an output. The operator computes any one of the
three from the other two, and each one's gradients are the other two again, to any order.
"""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from ..arguments import check_layer
from ..dispatch import PLANS_KEPT
from ..gradients import weight_gradient
from ..specification import Layer, Shape, variant
from . import native, profiling
from .arrays import readable
from .eager import compute
from .eligibility import PLAIN, is_ours, may_be_replayed, needs_gradient

INPUT, WEIGHT, OUTPUT = range(3)
_EVENTS = profiling.OF_INPUT, profiling.OF_WEIGHT, profiling.OF_OUTPUT


@lru_cache(PLANS_KEPT)
def _layer(
    shape: Shape,
    dtype: np.dtype,
    stride: int,
    padding: tuple[int, int],
    dilation: int,
    groups: int,
    transposed: bool,
    strategy: str | None,
) -> Layer:
    extra = 0 if transposed else None
    layer = check_layer(shape, None, (dtype,), stride, 0, dilation, groups, "zeros", extra)
    return variant(layer, padding=padding, strategy=strategy)  # the padding may be negative


def _compute(
    threads: int,
    wanted: int,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    shape: list[int],
    options: list[int],
    strategy: str | None,
) -> Tensor:
    shapes: list[Any] = [a.shape, b.shape]
    shapes.insert(wanted, shape)
    (_, _, length), weight_shape, (_, _, outputs) = shapes
    signal, other = (b, a) if wanted == INPUT else (a, b)
    kernel = readable("grad_output" if wanted == WEIGHT else "weight", other)
    stride, left, dilation, groups = options
    right = native.right_padding(length, weight_shape[2], outputs, options)
    settings = stride, (left, right), dilation, groups
    layer = _layer(tuple(weight_shape), kernel.dtype, *settings, wanted == INPUT, strategy)
    if wanted == WEIGHT:
        x = readable("input", signal)
        problem = layer.problem(x.shape, x.dtype)
        gradient = weight_gradient(problem, kernel, x, threads=threads, strategy=strategy)
        return torch.from_numpy(gradient)
    return compute(threads, layer, signal, kernel, None if bias is None else readable("bias", bias))


def _run(wanted: int, a: Tensor, b: Tensor, *others: Any) -> Tensor:
    operands = (b, a) if wanted == INPUT else (a, b)
    return profiling.run_as_event(_EVENTS[wanted], operands, _compute, wanted, a, b, *others)


@torch.library.custom_op("autoconv::convolution", mutates_args=(), device_types="cpu")
def convolution(
    wanted: int,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    shape: list[int],
    options: list[int],
    strategy: str | None,
) -> Tensor:
    """The `wanted` one of input, weight and output, which has `shape`, from the others in order.

    `options` is the stride, the zeros padded on the left, the dilation and the groups.
    """
    return _run(wanted, a, b, bias, shape, options, strategy)


@cache
def _register_flops() -> None:
    """Left until something is compiled, since the counter's module imports Triton."""
    from torch.utils.flop_counter import register_flop_formula

    @register_flop_formula(torch.ops.autoconv.convolution)
    def _(wanted: int, a: Shape, b: Shape, *others: Any, out_shape: Shape) -> int:
        shapes = [a, b]
        shapes.insert(wanted, out_shape)
        return 2 * shapes[OUTPUT][0] * shapes[OUTPUT][2] * math.prod(shapes[WEIGHT])


@convolution.register_fake
def _(
    wanted: int, a: Tensor, b: Tensor, bias: Tensor | None, shape: list[int], *others: Any
) -> Tensor:
    _register_flops()
    return a.new_empty(shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    ctx.wanted, a, b, _, _, ctx.options, ctx.strategy = inputs
    ctx.save_for_backward(*((b, a) if ctx.wanted == INPUT else (a, b)))  # in PyTorch's order


def _gradients_by_us(ctx: Any, three: list[Tensor], needed: list[bool]) -> list[Tensor | None]:
    def gradient(role: int) -> Tensor:
        a, b = three[:role] + three[role + 1 :]
        return solve(role, a, b, None, list(three[role].shape), ctx.options, ctx.strategy)

    return [gradient(role) if needed[role] else None for role in (INPUT, WEIGHT, OUTPUT)]


def _gradients_by_torch(ctx: Any, three: list[Tensor], needed: list[bool]) -> list[Tensor | None]:
    grads: list[Tensor | None] = [None] * 3
    for role in INPUT, OUTPUT:
        mask = needed[role], needed[WEIGHT]
        if role != ctx.wanted and any(mask):
            grads[role], grads[WEIGHT] = native.gradients(three, ctx.options, role == OUTPUT, mask)
    return grads


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted, saved = ctx.wanted, ctx.saved_tensors
    *needed, bias_needed = ctx.needs_input_grad[1:4]
    three = list(saved[::-1] if wanted == INPUT else saved)
    three.insert(wanted, grad)
    needed.insert(wanted, False)
    # Whatever watches this pass need not have watched the forward one.
    ours = (is_ours(*three) and not may_be_replayed()) or is_fake(saved[0])
    grads = (_gradients_by_us if ours else _gradients_by_torch)(ctx, three, needed)
    del grads[wanted]
    return None, *grads, grad.sum((0, 2)) if bias_needed else None, None, None, None


convolution.register_autograd(_backward, setup_context=_remember)


class _Convolution(torch.autograd.Function):
    """The operator without PyTorch's dispatcher, which takes longer than a small layer."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _remember(ctx, inputs)
        return _run(*inputs)

    backward = staticmethod(_backward)


def solve(wanted: int, a: Tensor, b: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """`convolution` by the shortest way, for tensors that are ours or stand in for such."""
    inputs: tuple[Any, ...] = (wanted, a, b, bias, *settings)
    if torch.compiler.is_compiling() or type(a) not in PLAIN or type(b) not in PLAIN:
        return convolution(*inputs)
    return _Convolution.apply(*inputs) if needs_gradient(a, b, bias) else _run(*inputs)
