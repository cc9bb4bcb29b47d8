"""Convolutions, products with a matrix, pooling and upsampling."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch.nn.functional as F

from .... import pooling
from ....importing import formulas
from ....network.sizes import Size
from ....prepared import Prepared, prepare, prepare_transpose
from ..arithmetic import Ratio
from ..tape import Value
from .base import BATCH, CHANNELS, ROWS, TIME, Array, Formula, Scope, require, rule, same_dims
from .norms import reduction

# PyTorch finds each upsampled position's source in float32, which is exact up to here.
NEAREST_IS_EXACT = 2**21
# Programs for other sizes, and for a model's other methods, share packed weights.
_layers: WeakValueDictionary[Any, Prepared] = WeakValueDictionary()


def _layer(make: Callable[..., Prepared], weight: Array, bias: Array, **options: Any) -> Any:
    """A formula's `compute`. The layer is made on its first use, which may never come."""
    made: list[Prepared] = []
    parameters = [weight, bias]

    def layer() -> Prepared:
        if not made:
            digests = [
                hashlib.sha256(np.ascontiguousarray(a).data).digest()
                for a in parameters
                if a is not None
            ]
            key = make, parameters[0].shape, *digests, *options.items()
            made.append(_layers.get(key) or _layers.setdefault(key, make(*parameters, **options)))
            parameters.clear()
        return made[0]

    return lambda x, at: layer()(x)


def _of_time(scope: Scope, x: Value, dim: int, length: Size, compute: Any) -> Formula:
    """A formula that changes the length, which is that of `dim`."""
    shape = scope.shape(x)
    shape[dim] = length
    require(scope.at_least(length, 1))
    return same_dims(x, shape, compute, {dim: TIME})


def _convolution(
    scope: Scope,
    transposed: bool,
    input: Value,
    weight: Any,
    bias: Any,
    groups: Any,
    **options: Any,
) -> Formula:
    kernel, spatial = scope.array(weight), weight.ndim - 2
    (groups,), padding = scope.integers(groups), options.pop("padding")
    widths = [0] * spatial if isinstance(padding, str) else scope.integers(padding, spatial)
    settings = {name: scope.integers(option, spatial) for name, option in options.items()}
    channels = input.ndim - spatial - 1
    roles = {channels: CHANNELS} | ({0: BATCH} if channels else {})
    along = 0
    if spatial == 2:
        is_idle = [
            (kernel.shape[2 + d], settings["stride"][d], widths[d]) == (1, 1, 0)
            and not (transposed and settings["output_padding"][d])
            for d in range(2)
        ]
        require(any(is_idle))
        along = int(is_idle[0] and not (is_idle[1] and input.shape[-1] == 1))
        kernel = kernel.squeeze(3 - along)
        if all(is_idle) and 1 not in input.shape[-2:]:  # an image, unless its neighbours say not
            along = -1
        else:
            roles[channels + 2 - along] = ROWS
    chosen: dict[str, Any] = {name: numbers[along] for name, numbers in settings.items()}
    reach, stride = chosen["dilation"] * (kernel.shape[2] - 1), chosen["stride"]
    left, right = (reach // 2, reach - reach // 2) if padding == "same" else (widths[along],) * 2

    shape = scope.shape(input)
    scope.equate(shape[channels], input.shape[channels])
    shape[channels] = scope.result.shape[channels]
    if along >= 0:
        time = channels + 1 + along
        roles[time] = TIME
        if transposed:
            shape[time] = (
                (shape[time] - 1) * stride + reach + 1 + chosen["output_padding"] - left - right
            )
        else:
            shape[time] = (shape[time] + left + right - reach - 1) // stride + 1
        require(scope.at_least(shape[time], 1))
    make = prepare_transpose if transposed else prepare
    layer = _layer(make, kernel, scope.array(bias), padding=(left, right), groups=groups, **chosen)
    return same_dims(input, shape, layer, roles, is_convolution=along >= 0)


@rule("conv1d conv2d")
def _conv(
    scope: Scope,
    input: Value,
    weight: Value,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Formula:
    return _convolution(
        scope, False, input, weight, bias, groups, stride=stride, padding=padding, dilation=dilation
    )


@rule("conv_transpose1d conv_transpose2d")
def _conv_transpose(
    scope: Scope,
    input: Value,
    weight: Value,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Formula:
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    return _convolution(
        scope, True, input, weight, bias, groups, output_padding=output_padding, **options
    )


@rule("linear")
def _linear(scope: Scope, input: Value, weight: Value, bias: Any = None) -> Formula:
    require(weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]))
    layer = _layer(prepare, scope.array(weight)[:, :, None], scope.array(bias))
    *others, features = scope.shape(input)
    scope.equate(features, input.shape[-1])
    return same_dims(input, [*others, weight.shape[0]], layer, {input.ndim - 1: CHANNELS})


def _pool(
    scope: Scope,
    function: Any,
    x: Value,
    size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    **more: Any,
) -> Formula:
    length = scope.shape(x)[-1]
    if padding in (0, (0,)) and more.get("dilation", 1) == 1 and scope.known(size) == Ratio(length):
        return reduction(scope, np.max if function is pooling.max_pool1d else np.mean, x, -1, True)
    (size,), (padding,) = scope.integers(size, may_pin=False), scope.integers(padding)
    (stride,) = scope.integers(stride or size, may_pin=False)
    span = more.get("dilation", 1) * (size - 1) + 1
    spare = 2 * padding - span
    if ceil_mode:  # but no window starts in the padding on the right
        spare = min(spare + stride - 1, padding - 1)
    pool = partial(
        function, kernel_size=size, stride=stride, padding=padding, ceil_mode=ceil_mode, **more
    )
    return _of_time(scope, x, x.ndim - 1, (length + spare) // stride + 1, lambda x, at: pool(x))


@rule("max_pool1d")
def _max_pool(
    scope: Scope,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Formula:
    require(not return_indices)
    (dilation,) = scope.integers(dilation)
    return _pool(
        scope, pooling.max_pool1d, input, kernel_size, stride, padding, ceil_mode, dilation=dilation
    )


@rule("avg_pool1d")
def _avg_pool(
    scope: Scope,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Formula:
    options = kernel_size, stride, padding, ceil_mode
    return _pool(scope, pooling.avg_pool1d, input, *options, count_include_pad=count_include_pad)


@rule("adaptive_avg_pool1d")
def _adaptive_avg_pool(scope: Scope, input: Value, output_size: Any) -> Formula:
    require(output_size in (1, (1,), [1]))
    return reduction(scope, np.mean, input, -1, True)


@rule("adaptive_max_pool1d", within=[F])
def _adaptive_max_pool(
    scope: Scope, input: Value, output_size: Any, return_indices: bool = False
) -> Formula:
    require(output_size in (1, (1,), [1]) and not return_indices)
    return reduction(scope, np.max, input, -1, True)


def _repeated(scope: Scope, x: Value, dim: int, factor: int) -> Formula:
    length = scope.shape(x)[dim] * factor
    return _of_time(scope, x, dim, length, lambda x, at: formulas.upsample_nearest(x, factor))


@rule("interpolate")
def _interpolate(
    scope: Scope,
    input: Value,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    **unused: Any,
) -> Formula:
    require(input.ndim == 3 and mode == "nearest")
    factor, left_over = divmod(scope.result.shape[2], input.shape[2])
    require(not left_over)
    length = scope.shape(input)[2] * factor
    if size is None:
        require(scope.fixed(scale_factor) in (factor, [factor]))
    else:
        scope.equate(scope.size(size[0] if isinstance(size, tuple | list) else size), length)
    if factor.bit_count() > 1:
        require(
            float(np.float32(1 / factor)) >= 1 / factor
            and scope.sizes.is_exact(length, NEAREST_IS_EXACT)
        )
    return _repeated(scope, input, 2, factor)


@rule("repeat_interleave")
def _repeat_interleave(scope: Scope, input: Value, repeats: Any, dim: Any = None) -> Formula:
    require(dim is not None and isinstance(repeats, int))
    return _repeated(scope, input, scope.dim(dim, input.ndim), repeats)
