"""Operators that move values: views, slices, padding and concatenation."""

import math
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from ....importing import formulas
from ....network.sizes import Size
from ..tape import Value
from .base import (
    CHANNELS,
    EITHER,
    TIME,
    Along,
    Array,
    Dims,
    Formula,
    Scope,
    require,
    rule,
    same_dims,
)

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _rearranged(scope: Scope, x: Value, dims: Dims) -> Formula:
    """The array stays as it is: only the roles of the tensor's dimensions differ."""
    shape = scope.shape(x)
    sizes = [1 if dim is None else shape[dim] for dim in dims]
    return Formula([x], [range(x.ndim)], dims, sizes, lambda arrays, at: arrays[0])


@rule("contiguous clone detach data")
def _copy(scope: Scope, input: Value, memory_format: Any = None) -> Formula:
    return _rearranged(scope, input, range(input.ndim))


@rule("dropout dropout1d dropout2d alpha_dropout feature_alpha_dropout", within=[F])
def _dropout(
    scope: Scope, input: Value, p: float, training: bool, inplace: bool = False
) -> Formula:
    require(not training or not p)
    return _copy(scope, input)


@rule("permute")
def _permute(scope: Scope, input: Value, *each: Any, dims: Any = None) -> Formula:
    return _rearranged(scope, input, scope.dims(dims or _listed(each), input.ndim))


@rule("transpose swapaxes swapdims mT")
def _transpose(scope: Scope, input: Value, dim0: Any = -2, dim1: Any = -1) -> Formula:
    first, second = scope.dims([dim0, dim1], input.ndim)
    swapped = {first: second, second: first}
    return _rearranged(scope, input, [swapped.get(dim, dim) for dim in range(input.ndim)])


@rule("t T")
def _reverse(scope: Scope, input: Value) -> Formula:
    return _rearranged(scope, input, range(input.ndim)[::-1])


@rule("movedim moveaxis")
def _movedim(scope: Scope, input: Value, source: Any, destination: Any) -> Formula:
    dims = np.moveaxis(
        np.empty(range(input.ndim)), scope.integers(source), scope.integers(destination)
    )
    return _rearranged(scope, input, dims.shape)


def _listed(arguments: tuple[Any, ...]) -> Any:
    is_one_list = len(arguments) == 1 and isinstance(arguments[0], tuple | list)
    return arguments[0] if is_one_list else arguments


@rule("unsqueeze flatten")
def _with_other_unit_dims(scope: Scope, input: Value, *options: Any, **named: Any) -> Formula:
    scope.fixed([*options, *named.values()])
    wide = [dim for dim, size in enumerate(input.shape) if size != 1]
    require(
        [input.shape[dim] for dim in wide] == [size for size in scope.result.shape if size != 1]
    )
    return _rearranged(
        scope, input, [None if size == 1 else wide.pop(0) for size in scope.result.shape]
    )


@rule("squeeze")
def _squeeze(scope: Scope, input: Value, dim: Any = None) -> Formula:
    shape = scope.shape(input)
    for tried in range(input.ndim) if dim is None else scope.dims(dim, input.ndim):
        scope.at_least(shape[tried], 2)
    return _with_other_unit_dims(scope, input)


@rule("view reshape")
def _reshape(scope: Scope, input: Value, *sizes: Any, shape: Any = None) -> Formula:
    formula = _with_other_unit_dims(scope, input)
    for asked, size in zip(map(scope.size, shape or _listed(sizes)), formula.shape, strict=True):
        if asked != -1:
            scope.equate(asked, size)
    return formula


def _position(scope: Scope, bound: Any, default: Size, length: Size) -> Size:
    """Where a slice starts or stops."""
    if bound is None:
        return default
    size = scope.size(bound)
    if not scope.at_least(size, 0):
        return size + length if scope.at_least(size + length, 0) else 0
    return size if size == 0 or scope.at_least(length, size) else length


def _cut(x: Array, axis: int, part: Any) -> Array:
    return x[(*[slice(None)] * axis, part)]


def _sliced(
    scope: Scope, x: Value, parts: dict[int, tuple[Size, Size, int]], dims: Dims
) -> Formula:
    """`parts` has a start, a stop and a step for some of the dimensions."""
    shape, bounds, steps = scope.shape(x), {}, {}
    for dim, (start, stop, step) in parts.items():
        length, shape[dim] = shape[dim], (stop - start + step - 1) // step
        require(scope.at_least(shape[dim], 1))
        if shape[dim] != length:
            # Counted from the end, a bound is often a plain number, which a stream needs.
            ends = (
                b - length if isinstance(b - length, int) and b != 0 else b for b in (start, stop)
            )
            bounds[dim], steps[dim] = tuple(ends), step

    def compute(arrays: list[Array], at: dict[int, Along]) -> Array:
        (y,) = arrays
        for dim, (axis, (start, stop)) in at.items():
            if shape[dim] == 1:
                y = np.expand_dims(_cut(y, axis, start), axis)
            else:
                y = _cut(y, axis, slice(start, None if bounds[dim][1] == 0 else stop, steps[dim]))
        return y

    sizes = [1 if dim is None else shape[dim] for dim in dims]
    return Formula(
        [x], [range(x.ndim)], dims, sizes, compute, dict.fromkeys(bounds, EITHER), bounds
    )


@rule("getitem")
def _index(scope: Scope, input: Value, index: Any) -> Formula:
    items = list(index) if isinstance(index, tuple) else [index]
    require(not any(isinstance(item, bool | list | tuple | np.ndarray) for item in items))
    unnamed = input.ndim - sum(item is not None and item is not ... for item in items)
    gap = items.index(...) if ... in items else len(items)
    items[gap : gap + 1] = [slice(None)] * unnamed
    lengths, dim = scope.shape(input), 0
    parts: dict[int, tuple[Size, Size, int]] = {}
    dims: list[int | None] = []
    for item in items:
        if item is None:
            dims.append(None)
            continue
        length = lengths[dim]
        if isinstance(item, slice):
            start, stop = (
                _position(scope, item.start, 0, length),
                _position(scope, item.stop, length, length),
            )
            parts[dim] = start, stop, scope.integers(item.step or 1, may_pin=False)[0]
            dims.append(dim)
        else:
            at = scope.size(item)
            at = at if scope.at_least(at, 0) else at + length
            require(scope.at_least(at, 0) and scope.at_least(length, at + 1))
            parts[dim] = at, at + 1, 1
        dim += 1
    return _sliced(scope, input, parts, dims)


@rule("select")
def _select(scope: Scope, input: Value, dim: Any, index: Any) -> Formula:
    return _index(scope, input, (*[slice(None)] * scope.dim(dim, input.ndim), index))


def _pieces(scope: Scope, x: Value, dim: int, edges: list[Size]) -> list[Formula]:
    require(scope.at_least(edges[0], 0) and scope.at_least(scope.shape(x)[dim], edges[-1]))
    return [_sliced(scope, x, {dim: (*ends, 1)}, range(x.ndim)) for ends in pairwise(edges)]


@rule("narrow")
def _narrow(scope: Scope, input: Value, dim: Any, start: Any, length: Any) -> list[Formula]:
    first = scope.size(start)
    return _pieces(scope, input, scope.dim(dim, input.ndim), [first, first + scope.size(length)])


def _equal_pieces(scope: Scope, x: Value, dim: int, size: int) -> list[Formula]:
    """Only of channels, since the number of pieces would change with the length."""
    total = scope.sizes.pinned(scope.shape(x)[dim])
    pieces = _pieces(scope, x, dim, [*range(0, total, size), total])
    for piece in pieces:
        piece.acts_on = {dim: CHANNELS}
    return pieces


@rule("split")
def _split(scope: Scope, input: Value, sizes: Any, dim: Any = 0) -> list[Formula]:
    dim = scope.dim(dim, input.ndim)
    if not isinstance(sizes, tuple | list):
        return _equal_pieces(scope, input, dim, *scope.integers(sizes))
    edges = list(accumulate(map(scope.size, sizes), initial=0))
    scope.equate(edges[-1], scope.shape(input)[dim])
    return _pieces(scope, input, dim, edges)


@rule("chunk")
def _chunk(scope: Scope, input: Value, chunks: Any, dim: Any = 0) -> list[Formula]:
    dim, (chunks,) = scope.dim(dim, input.ndim), scope.integers(chunks)
    return _equal_pieces(scope, input, dim, math.ceil(input.shape[dim] / chunks))


@rule("glu")
def _glu(scope: Scope, input: Value, dim: Any = -1) -> Formula:
    dim, shape = scope.dim(dim, input.ndim), scope.shape(input)
    shape[dim] = scope.sizes.pinned(shape[dim]) // 2
    return same_dims(input, shape, lambda x, at: formulas.glu(x), {dim: CHANNELS})


@rule("flip")
def _flip(scope: Scope, input: Value, *each: Any, dims: Any = None) -> Formula:
    flipped = dict.fromkeys(scope.dims(dims or _listed(each), input.ndim), CHANNELS)
    require(len(flipped) == 1)
    return same_dims(input, scope.shape(input), lambda x, at: np.flip(x, 1), flipped)


@rule("cat concat concatenate", within=[torch])
def _cat(scope: Scope, tensors: Any, dim: Any = 0) -> Formula:
    result = scope.result
    require(all((t.ndim, t.dtype) == (result.ndim, result.dtype) for t in tensors))
    dim, shapes = scope.dim(dim, result.ndim), [scope.shape(tensor) for tensor in tensors]
    shape = list(shapes[0])
    shape[dim] = sum(sizes[dim] for sizes in shapes)
    for sizes in shapes:
        for other in set(range(result.ndim)) - {dim}:
            scope.equate(sizes[other], shape[other])
    dims = range(result.ndim)
    return Formula(
        list(tensors),
        [dims] * len(tensors),
        dims,
        shape,
        lambda arrays, at: np.concatenate(arrays, at[dim].axis),
        {dim: EITHER},
    )


@rule("pad", within=[F])
def _pad(
    scope: Scope, input: Value, pad: Any, mode: str = "constant", value: Any = None
) -> Formula:
    """PyTorch pads by the positive widths, and crops the result by the negative ones."""
    shape, widths, fill = (
        scope.shape(input),
        list(map(scope.size, pad)),
        float(scope.fixed(value, may_pin=False) or 0),
    )
    bounds = {}
    for dim, left, right in zip(range(input.ndim)[::-1], widths[::2], widths[1::2], strict=False):
        if left == right == 0:
            continue
        added = [width if scope.at_least(width, 0) else 0 for width in (left, right)]
        bounds[dim] = *added, added[0] - left, right - added[1]
        require(scope.at_least(shape[dim] - bounds[dim][2] + bounds[dim][3], 1))
        if mode in ("reflect", "circular"):  # as PyTorch demands
            require(
                all(scope.at_least(shape[dim], width + int(mode == "reflect")) for width in added)
            )
            require(mode == "reflect" or added == [left, right])
        shape[dim] += left + right

    def compute(x: Array, at: dict[int, Along]) -> Array:
        for dim, (axis, (left, right, start, stop)) in at.items():
            x = formulas.extend(x, left, right, _PAD_MODES[mode], fill, axis)
            if bounds[dim][2:] != (0, 0):
                x = _cut(x, axis, slice(start, None if bounds[dim][3] == 0 else stop))
        return x

    require(input.dtype != torch.bool)
    acts_on = dict.fromkeys(bounds, EITHER if mode == "constant" else TIME)
    return same_dims(input, shape, compute, acts_on, bounds=bounds)
