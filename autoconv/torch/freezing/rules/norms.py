"""Reductions, and the norms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ....importing import formulas
from ..tape import Value
from .base import (
    CHANNELS,
    EITHER,
    TIME,
    Along,
    Array,
    Formula,
    Scope,
    require,
    rule,
    same_dims,
)


def _axes(at: dict[int, Along]) -> tuple[int, ...]:
    return tuple(sorted(along.axis for along in at.values()))


def reduction(
    scope: Scope, function: Callable[..., Array], x: Value, dim: Any, keepdim: Any
) -> Formula:
    require(dim is not None and x.dtype == scope.result.dtype != torch.bool)
    dims, shape = scope.dims(dim, x.ndim), scope.shape(x)
    acts_on = {dim: EITHER for dim in dims if x.shape[dim] > 1}
    require(acts_on)
    kept = [dim for dim in range(x.ndim) if keepdim or dim not in dims]
    return Formula(
        [x],
        [range(x.ndim)],
        kept,
        [1 if dim in dims else shape[dim] for dim in kept],
        lambda arrays, at: function(arrays[0], axis=_axes(at), keepdims=True),
        acts_on,
    )


def _plain(function: Callable[..., Array]) -> Callable[..., Formula]:
    def translate(scope: Scope, input: Value, dim: Any = None, keepdim: Any = False) -> Formula:
        return reduction(scope, function, input, dim, keepdim)

    return translate


def _spread(function: Callable[..., Array]) -> Callable[..., Formula]:
    def translate(
        scope: Scope,
        input: Value,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: Any = None,
    ) -> Formula:
        require(not isinstance(dim, bool))  # which would be `unbiased`
        ddof = int(unbiased) if correction is None else scope.fixed(correction)
        return reduction(scope, partial(function, ddof=ddof), input, dim, keepdim)

    return translate


for _name, _function in {"mean": np.mean, "sum": np.sum, "amax": np.max, "amin": np.min}.items():
    rule(_name)(_plain(_function))  # type: ignore[arg-type]
rule("var")(_spread(np.var))
rule("std")(_spread(np.std))


def _per_channel(
    scope: Scope, x: Value, compute: Callable[[Array], Array], over_time: bool
) -> Formula:
    shape = scope.shape(x)
    scope.equate(shape[1], x.shape[1])
    others = {dim: TIME for dim in range(2, x.ndim) if over_time and x.shape[dim] > 1}
    return same_dims(x, shape, lambda x, at: compute(x), {1: CHANNELS} | others)


@rule("batch_norm", within=[F])
def _batch_norm(
    scope: Scope,
    input: Value,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = None,
    eps: float = 1e-5,
) -> Formula:
    require(not training)
    mean, variance, scale, shift = map(scope.array, (running_mean, running_var, weight, bias))
    norm = partial(
        formulas.batch_norm,
        mean=mean,
        variance=variance,
        weight=scale,
        bias=shift,
        eps=scope.fixed(eps),
    )
    return _per_channel(scope, input, norm, False)


@rule("group_norm", within=[F])
def _group_norm(
    scope: Scope,
    input: Value,
    num_groups: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Formula:
    options = *scope.integers(num_groups), scope.array(weight), scope.array(bias), scope.fixed(eps)
    require(input.ndim > 2)
    require(scope.at_least(scope.shape(input)[-1], 2))  # PyTorch may refuse a single value
    return _per_channel(scope, input, lambda x: formulas.group_norm(x, *options), True)


@rule("instance_norm", within=[F])
def _instance_norm(
    scope: Scope,
    input: Value,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = None,
    eps: float = 1e-5,
) -> Formula:
    if use_input_stats:
        return _group_norm(scope, input, input.shape[1], weight, bias, eps)
    return _batch_norm(scope, input, running_mean, running_var, weight, bias, eps=eps)


def _over_last_dim(
    scope: Scope, x: Value, normalized_shape: Any, weight: Any, bias: Any, norm: Any
) -> Formula:
    (size, *more), shape = scope.integers(normalized_shape), scope.shape(x)
    require(not more)
    scope.equate(shape[-1], size)
    scale, shift = scope.array(weight), scope.array(bias)
    return same_dims(
        x, shape, lambda x, at: formulas.affine(norm(x), scale, shift), {x.ndim - 1: CHANNELS}
    )


@rule("layer_norm", within=[F])
def _layer_norm(
    scope: Scope,
    input: Value,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Formula:
    norm = partial(formulas.standardized, axis=1, eps=scope.fixed(eps))
    return _over_last_dim(scope, input, normalized_shape, weight, bias, norm)


@rule("rms_norm", within=[F])
def _rms_norm(
    scope: Scope, input: Value, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Formula:
    eps = scope.fixed(eps)

    def norm(x: Array) -> Array:
        floor = float(np.finfo(x.dtype).eps) if eps is None else eps
        return x * (1 / np.sqrt(np.mean(np.square(x), axis=1, keepdims=True) + floor))

    return _over_last_dim(scope, input, normalized_shape, weight, None, norm)
