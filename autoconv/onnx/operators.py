"""ONNX's operators as NumPy calls that `fuse` can trace.

A function takes a node's inputs by position and its attributes by name. What older opsets gave as
an attribute and newer ones as an input has one name for both. A node with an attribute that its
function does not name stays with ONNX Runtime.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ..importing import formulas
from . import layouts, windows
from .engine import Left
from .layouts import UNBOUNDED, integers, positions
from .schema import DTYPES
from .sizes import larger, smaller

Array = formulas.Array
ALL = 1 << 30  # of a node's inputs
EPSILON = float(np.float32(1e-5))


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    rule: Callable[..., str] = layouts.same
    tensors: int = 1  # how many of the first inputs may vary; the others are its parameters
    broadcasts: bool = False
    takes_sizes: bool = False  # whether its parameters may be computed from shapes


def _elementwise(function: Callable[..., Array]) -> Operator:
    return Operator(function, tensors=ALL, broadcasts=True)


def _unary(function: Callable[[Array], Array]) -> Operator:
    return Operator(lambda x: function(x))


def _binary(function: Callable[[Array, Array], Array]) -> Operator:
    return _elementwise(lambda a, b: function(a, b))


def _variadic(function: Callable[[Array, Array], Array]) -> Operator:
    return _elementwise(lambda *inputs: reduce(function, inputs))


def _power(x: Array, exponent: Array) -> Array:
    if isinstance(exponent, np.ndarray) and exponent.ndim == 0:
        return x ** float(exponent)
    return x**exponent


def _clip(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else np.maximum(x, np.float32(min).reshape(()))
    return x if max is None else np.minimum(x, np.float32(max).reshape(()))


def _cast(x: Array, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return x.astype(DTYPES[to])


def _cast_layout(layout: str, to: int, **_: Any) -> str:
    if DTYPES.get(to) not in (np.float32, np.bool_):
        raise Left("it casts to another type than float32 or bool")
    return layout


def _gelu(x: Array, approximate: str = "none") -> Array:
    return {"none": formulas.gelu, "tanh": formulas.gelu_tanh}[approximate](x)


def _batch_norm(
    x: Array,
    scale: np.ndarray,
    bias: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    *,
    layout: str,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Array:
    _check_channels(x, scale, bias, mean, variance)
    parameters = mean, variance, scale, bias, epsilon
    return layouts.as_standard(lambda x: formulas.batch_norm(x, *parameters), x, layout)


def _batch_norm_layout(layout: str, spatial: int = 1, training_mode: int = 0, **_: Any) -> str:
    if training_mode or not spatial:
        raise Left("it is in training mode, or not by channel")
    return layouts.channels_first(layout)


def _check_channels(x: Array, *parameters: np.ndarray) -> None:
    """NumPy would broadcast a single value, which ONNX does not allow here."""
    if any(values.shape != (x.shape[1],) for values in parameters):
        raise ValueError("a norm needs one parameter for each channel")


def _instance_norm(
    x: Array, scale: np.ndarray, bias: np.ndarray, *, layout: str, epsilon: float = EPSILON
) -> Array:
    _check_channels(x, scale, bias)
    return layouts.as_standard(lambda x: formulas.instance_norm(x, scale, bias, epsilon), x, layout)


def _group_norm(
    x: Array,
    scale: np.ndarray,
    bias: np.ndarray,
    *,
    layout: str,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Array:
    _check_channels(x, scale, bias)
    norm = partial(formulas.group_norm, groups=num_groups, weight=scale, bias=bias, eps=epsilon)
    return layouts.as_standard(norm, x, layout)


def _layer_norm(
    x: Array,
    scale: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Array:
    _require_to_cover(x, scale, bias)
    scaled = formulas.standardized(x, tuple(range(axis % x.ndim, x.ndim)), epsilon) * scale
    return scaled if bias is None else scaled + bias


def _require(x: Array, spare: Any) -> None:
    """Raise ValueError if a size is negative, for ONNX Runtime to judge what NumPy would allow.

    A symbol cannot be compared, but a network checks each width of padding on every call.
    """
    np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, smaller(spare, 0))])


def _require_to_cover(x: Array, *parameters: Any) -> None:
    """These broadcast to `x`. NumPy would broadcast `x` to them as well."""
    for values in parameters:
        for size, own in zip(reversed(np.shape(values)), reversed(x.shape), strict=False):
            _require(x, own - size)


def _reduction(function: Callable[..., Array]) -> Operator:
    def apply(
        x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        reduced = tuple(positions(axes, x.ndim))
        for axis in reduced:
            _require(x, x.shape[axis] - 1)
        return function(x, reduced, keepdims=bool(keepdims))

    return Operator(apply, layouts.reduction)


def _norm_of(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    return np.sqrt(np.sum(x * x, axes, keepdims=keepdims))


def _global_pool(function: Callable[..., Array]) -> Operator:
    return Operator(
        lambda x: function(x, tuple(range(2, x.ndim)), keepdims=True), layouts.global_pool
    )


def _gemm(
    a: Array,
    b: np.ndarray,
    c: np.ndarray | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    product = a @ (b.T if transB else b)
    product = product if alpha == 1 else product * alpha
    return product if c is None or beta == 0 else product + c * beta


def _index(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, item)


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    starts, ends = integers(starts), integers(ends)
    axes = positions(range(len(starts)) if axes is None else axes, x.ndim)
    steps = integers(steps) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if not isinstance(step, int):
            raise Left("its step varies")
        if step < 0:  # where a start before the first element is that element, unlike Python's
            if not all(isinstance(size, int) for size in (x.shape[axis], start, end)):
                raise Left("it reverses time")
            start = max(start, -x.shape[axis])
        end = None if isinstance(end, int) and end in UNBOUNDED else end
        if end is not None or step != 1 or not isinstance(start, int) or start:
            x = x[_index(axis, slice(start, end, step))]
    return x


def _split(x: Array, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[Array]:
    axis %= x.ndim
    if split is None:
        return np.split(x, num_outputs, axis)
    ends = np.cumsum(split).tolist()
    if ends[-1] != x.shape[axis]:
        raise ValueError("the parts do not add up to the channels")
    return np.split(x, ends[:-1], axis)


def _gather(x: Array, indices: np.ndarray, axis: int = 0) -> Array:
    index = indices.astype(np.int64) if indices.ndim else int(indices)
    return x[(*_index(axis % x.ndim, index), ...)]  # the dots keep one element in an array


def _reshape(x: Array, shape: Any, allowzero: int = 0) -> Array:
    sizes = integers(shape)
    copied = [isinstance(size, int) and size == 0 and not allowzero for size in sizes]
    return x.reshape([x.shape[axis] if copied[axis] else size for axis, size in enumerate(sizes)])


def _flatten(x: Array, axis: int = 1, *, layout: str) -> Array:
    return np.squeeze(x, tuple(axis for axis, role in enumerate(layout) if role in "ct1"))


def _squeeze(x: Array, axes: Any = None) -> Array:
    return np.squeeze(x, None if axes is None else tuple(integers(axes)))


def _pad(
    x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Array:
    widths = integers(pads)
    padded = positions(range(x.ndim) if axes is None else axes, x.ndim)
    fill = 0.0 if value is None else np.asarray(value).item()
    lefts, rights = widths[: len(padded)], widths[len(padded) :]
    for axis, left, right in zip(padded, lefts, rights, strict=True):
        if isinstance(left, int) and isinstance(right, int) and left == right == 0:
            continue
        kept = x.shape[axis] + smaller(left, 0) + smaller(right, 0)
        _require(x, kept)
        if mode == "reflect":  # ONNX Runtime reflects only once
            _require(x, kept - 1 - larger(left, 0))
            _require(x, kept - 1 - larger(right, 0))
        x = formulas.pad(x, left, right, mode, fill, axis)
    return x


def _pad_layout(layout: str, pads: Any, axes: Any = None, mode: str = "constant", **_: Any) -> str:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise Left(f"its mode is {mode}")
    widths = [] if pads is layouts.VARIES else integers(pads)
    padded = positions(range(len(layout)) if axes is None else axes, len(layout))
    if widths and len(widths) != 2 * len(padded):
        raise Left("its pads do not fit the rank that was expected")
    for index, width in enumerate(widths):
        if width is not layouts.VARIES and width:
            layout = layouts.along(layout, padded[index % len(padded)])
    return layout


def _resize(
    x: Array, roi: Any = None, scales: Any = None, *, layout: str, **attributes: Any
) -> Array:
    axis = layouts.time_axis(layout)
    factor = int((roi if scales is None else scales)[axis])
    return x if factor == 1 else np.repeat(x, factor, axis)


def _resize_layout(
    layout: str, x: Array, roi: Any = None, scales: Any = None, **options: Any
) -> str:
    """Repetition along time. In opset 10 the scales come second, and there are fewer options."""
    factors = integers(roi if scales is None else scales)
    grid = options.pop("coordinate_transformation_mode", "half_pixel")
    rounding = options.pop("nearest_mode", "round_prefer_floor")
    repeats = scales is None or (grid, rounding) in (
        ("asymmetric", "floor"),
        ("half_pixel", "round_prefer_floor"),
        ("half_pixel", "round_prefer_ceil"),
    )
    if options.get("mode", "nearest") != "nearest" or not repeats or "axes" in options:
        raise Left("it interpolates")
    if len(factors) != len(layout) or "T" not in layout:
        raise Left("it has no constant scale for time")
    factor = factors.pop(layouts.time_axis(layout))
    if set(factors) != {1} or factor < 1 or factor % 1:
        raise Left("it does not repeat each sample a whole number of times")
    return layout


def _full_like(x: Array, value: Any = None) -> Array:
    return np.full_like(x, 0 if value is None else value.item(), np.float32)


def _full_like_layout(layout: str, value: Any = None, **_: Any) -> str:
    if value is not None and getattr(value, "dtype", None) != np.float32:
        raise Left("its value is not a float32")
    return layout


OPERATORS = {
    "Abs": _unary(np.abs),
    "Add": _binary(np.add),
    "And": _binary(np.bitwise_and),
    "AveragePool": Operator(windows.average_pool, windows.average_pool_layout),
    "BatchNormalization": Operator(_batch_norm, _batch_norm_layout),
    "Cast": Operator(_cast, _cast_layout),
    "Celu": Operator(lambda x, alpha=1.0: formulas.celu(x, alpha)),
    "Clip": Operator(_clip),
    "Concat": Operator(lambda *inputs, axis: np.concatenate(inputs, axis), layouts.along, ALL),
    "ConstantOfShape": Operator(_full_like, _full_like_layout),  # of the value that has the shape
    "Cos": _unary(np.cos),
    "Div": _binary(np.divide),
    "Dropout": Operator(lambda x, ratio=None, *, seed=0: x),
    "Elu": Operator(lambda x, alpha=1.0: formulas.elu(x, alpha)),
    "Equal": _binary(np.equal),
    "Erf": _unary(formulas.erf),
    "Exp": _unary(np.exp),
    "Flatten": Operator(_flatten, layouts.flatten),
    "Gather": Operator(_gather, layouts.gather),
    "Gelu": Operator(_gelu),
    "Gemm": Operator(_gemm, layouts.matrix_product),
    "GlobalAveragePool": _global_pool(np.mean),
    "GlobalMaxPool": _global_pool(np.max),
    "Greater": _binary(np.greater),
    "GreaterOrEqual": _binary(np.greater_equal),
    "GroupNormalization": Operator(_group_norm, layouts.channels_first),
    "HardSigmoid": Operator(lambda x, alpha=0.2, beta=0.5: formulas.hard_sigmoid(x, alpha, beta)),
    "HardSwish": _unary(formulas.hard_swish),
    "Identity": _unary(lambda x: x),
    "InstanceNormalization": Operator(_instance_norm, layouts.channels_first),
    "LayerNormalization": Operator(_layer_norm, layouts.layer_norm),
    "LeakyRelu": Operator(lambda x, alpha=0.01: formulas.leaky_relu(x, alpha)),
    "Less": _binary(np.less),
    "LessOrEqual": _binary(np.less_equal),
    "Log": _unary(np.log),
    "MatMul": Operator(lambda a, b: a @ b, layouts.matrix_product),
    "Max": _variadic(np.maximum),
    "MaxPool": Operator(windows.max_pool, windows.pool_layout),
    "Mean": _elementwise(lambda *inputs: reduce(np.add, inputs) / len(inputs)),
    "Min": _variadic(np.minimum),
    "Mish": _unary(formulas.mish),
    "Mul": _binary(np.multiply),
    "Neg": _unary(np.negative),
    "Not": _unary(np.invert),
    "Or": _binary(np.bitwise_or),
    "PRelu": _binary(formulas.leaky_relu),
    "Pad": Operator(_pad, _pad_layout, takes_sizes=True),
    "Pow": _binary(_power),
    "Reciprocal": _unary(np.reciprocal),
    "ReduceL2": _reduction(_norm_of),
    "ReduceMax": _reduction(np.max),
    "ReduceMean": _reduction(np.mean),
    "ReduceMin": _reduction(np.min),
    "ReduceSum": _reduction(np.sum),
    "Relu": _unary(formulas.relu),
    "Reshape": Operator(_reshape, layouts.reshape, takes_sizes=True),
    "Resize": Operator(_resize, _resize_layout),
    "Selu": Operator(
        lambda x, alpha=formulas.SELU_ALPHA, gamma=formulas.SELU_SCALE: formulas.selu(
            x, alpha, gamma
        )
    ),
    "Sigmoid": _unary(formulas.sigmoid),
    "Sin": _unary(np.sin),
    "Slice": Operator(_slice, layouts.sliced, takes_sizes=True),
    "Softplus": _unary(formulas.softplus),
    "Softsign": _unary(formulas.softsign),
    "Split": Operator(_split, layouts.split),
    "Sqrt": _unary(np.sqrt),
    "Squeeze": Operator(_squeeze, layouts.squeeze),
    "Sub": _binary(np.subtract),
    "Sum": _variadic(np.add),
    "Tanh": _unary(np.tanh),
    "Transpose": Operator(lambda x, perm=None: np.transpose(x, perm), layouts.transpose),
    "Unsqueeze": Operator(lambda x, axes: np.expand_dims(x, integers(axes)), layouts.unsqueeze),
    "Where": _elementwise(lambda condition, a, b: np.where(condition, a, b)),
}
