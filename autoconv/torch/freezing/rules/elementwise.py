"""Arithmetic and activations."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import erf
from torch import Tensor

from ....importing import formulas
from ....network.sizes import Size
from ..tape import Value
from .base import DTYPES, Array, Formula, Scope, require, rule

Function = Callable[..., Array]


def broadcast(scope: Scope, tensors: list[Value], ndim: int) -> list[Size]:
    shape: list[Size] = [1] * ndim
    for tensor in tensors:
        for dim, size in enumerate(scope.shape(tensor), ndim - tensor.ndim):
            if shape[dim] == 1:
                shape[dim] = size
            elif size != 1:
                scope.equate(size, shape[dim])
    return shape


def elementwise(scope: Scope, function: Function, arguments: dict[str, Any]) -> Formula:
    """`function` gets an array for each tensor. All but a `condition` have the result's dtype."""
    tensors = {k: a for k, a in arguments.items() if type(a) is Value and a.is_tensor}
    options = {k: scope.fixed(a, may_pin=False) for k, a in arguments.items() if k not in tensors}
    operands, ndim, dtype = list(tensors.values()), scope.result.ndim, scope.result.dtype
    if dtype == torch.bool:  # a comparison, or logic
        dtype = operands[0].dtype
        require(all(operand.dtype == dtype for operand in operands))
        require((dtype == torch.bool) == (function in _LOGIC.values()))
    require(dtype in DTYPES)

    wanted, final = DTYPES[dtype], DTYPES[scope.result.dtype]

    def compute(arrays: list[Array], at: Any) -> Array:
        cast = {
            key: array if array.dtype == wanted or key == "condition" else array.astype(wanted)
            for key, array in zip(tensors, arrays, strict=True)
        }
        y = function(**cast, **options)
        return y if y.dtype == final else y.astype(final)  # as after `gt_`, or `where` of numbers

    lined_up: Any = [range(ndim - operand.ndim, ndim) for operand in operands]
    return Formula(operands, lined_up, range(ndim), broadcast(scope, operands, ndim), compute)


def _register(names: str, function: Function, within: Any = (torch, Tensor, F)) -> None:
    signature = inspect.signature(function)

    @rule(names, within)
    def translate(scope: Scope, *args: Any, **kwargs: Any) -> Formula:
        kwargs.pop("inplace", None)
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError:
            arguments = {}
        require(arguments)
        return elementwise(scope, function, dict(arguments))


def _unary(function: Function) -> Function:
    return lambda input: function(input)


def _binary(function: Function) -> Function:
    return lambda input, other: function(input, other)


def _times(x: Array, factor: float) -> Array:
    return x if factor == 1 else x * factor


def _clamp(input: Array, min: Any = None, max: Any = None) -> Array:
    raised = input if min is None else np.maximum(input, min)
    return raised if max is None else np.minimum(raised, max)


def _softplus(input: Array, beta: float = 1, threshold: float = 20) -> Array:
    scaled = _times(input, beta)
    return np.where(scaled > threshold, input, _times(formulas.softplus(scaled), 1 / beta))


def _gelu(input: Array, approximate: str = "none") -> Array:
    return formulas.gelu(input) if approximate == "none" else formulas.gelu_tanh(input)


def _where(condition: Array, input: Any, other: Any) -> Array:
    return np.where(condition, input, other)


_UNARY: dict[str, Function] = {
    "abs absolute": np.abs,
    "neg negative": np.negative,
    "square": np.square,
    "reciprocal": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": erf,
    "sigmoid": formulas.sigmoid,
    "relu": formulas.relu,
    "relu6": lambda x: np.clip(x, 0, 6),
    "selu": formulas.selu,
    "silu": formulas.silu,
    "mish": formulas.mish,
    "softsign": formulas.softsign,
    "hardsigmoid": formulas.hard_sigmoid,
    "hardswish": formulas.hard_swish,
    "logsigmoid": lambda x: -formulas.softplus(-x),
    "zeros_like": np.zeros_like,
    "ones_like": np.ones_like,
}
_BINARY: dict[str, Function] = {
    "mul multiply": operator.mul,
    "div divide truediv true_divide": operator.truediv,
    "rdiv rtruediv": lambda x, y: y / x,
    "rsub": lambda x, y: y - x,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "expand_as": lambda x, y: x * np.ones_like(y),
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_LOGIC: dict[str, Function] = {
    "and logical_and": _binary(operator.and_),
    "or logical_or": _binary(operator.or_),
    "invert logical_not": _unary(operator.invert),
}
_OTHERS: dict[str, Function] = {
    "add": lambda input, other, *, alpha=1: input + _times(other, alpha),
    "sub subtract": lambda input, other, *, alpha=1: input - _times(other, alpha),
    "pow": lambda input, exponent: input**exponent,
    "clamp clip": _clamp,
    "clamp_min": lambda input, min: _clamp(input, min),
    "clamp_max": lambda input, max: _clamp(input, None, max),
    "hardtanh": lambda input, min_val=-1.0, max_val=1.0: _clamp(input, min_val, max_val),
    "leaky_relu": lambda input, negative_slope=0.01: formulas.leaky_relu(input, negative_slope),
    "elu": lambda input, alpha=1.0: formulas.elu(input, alpha),
    "celu": lambda input, alpha=1.0: formulas.celu(input, alpha),
    "softplus": _softplus,
    "gelu": _gelu,
    "masked_fill": lambda input, condition, value: np.where(condition, value, input),
}

for _names, _function in _UNARY.items():
    _register(_names, _unary(_function))
for _names, _function in _BINARY.items():
    _register(_names, _binary(_function))
for _names, _function in (_LOGIC | _OTHERS).items():
    _register(_names, _function)
_register("where", _where, within=[torch])


@rule("to float double", within=[Tensor])
def _cast(scope: Scope, input: Value, *args: Any, **kwargs: Any) -> Formula:
    require(scope.result.dtype != torch.bool)
    return elementwise(scope, _unary(lambda x: x), {"input": input})


@rule("prelu")
def _prelu(scope: Scope, input: Value, weight: Value) -> Formula:
    require(input.ndim > 1)
    dims = range(input.ndim)
    return Formula(
        [input, weight],
        [dims, [1] * weight.ndim],
        dims,
        scope.shape(input),
        lambda arrays, at: formulas.leaky_relu(*arrays),
    )
