"""Checks of what users pass."""

import operator
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from . import dispatch
from .problem import PADDING_MODES
from .runtime.subnormals import flushing, unflushed
from .specification import Layer, Shape, checked_dtype

Integer = int | np.integer | tuple[int]
Padding = int | np.integer | str | tuple[int, ...]
NAMED_PADDINGS = ("valid", "causal", "full", "same")
LIMIT = 2**31


def as_array(name: str, value: Any) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())  # slow to import
    if isinstance(value, masked) or _holds(value, masked):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; use {name}.filled()")
    try:
        return unflushed(np.asarray, value) if flushing() else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def layouts(x: np.ndarray, out: Any) -> tuple[bool, bool]:
    """Whether each is channels-last, as `Problem.for_arrays` sees it. Neither is checked yet."""
    turned_out = isinstance(out, np.ndarray) and out.strides[-1:] != (out.itemsize,)
    return x.ndim > 0 and abs(x.strides[-1]) > x.itemsize, turned_out


def _holds(value: Any, kind: Any) -> bool:
    """Whether nested lists have an array of `kind` among their rows."""
    if not isinstance(value, list | tuple) or not value or np.isscalar(value[0]):
        return False
    return any(isinstance(row, kind) or _holds(row, kind) for row in value)


def integer(name: str, value: Any, least: int = 1) -> int:
    # Tuples of types here and in `_padding`, since torch.compile cannot trace unions in 2.7.
    if type(value) is not int and isinstance(value, (tuple, list)) and len(value) == 1:
        (value,) = value
    if type(value) is not int:
        try:
            if isinstance(value, (bool, np.bool_)):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= value < LIMIT:
        raise ValueError(f"{name} must be from {least} to 2**31 - 1, not {value}")
    return value


def _padding(value: Any, transposed: bool) -> str | tuple[int, int]:
    if isinstance(value, str):
        if transposed or value not in NAMED_PADDINGS:
            names = "" if transposed else f", or one of {', '.join(NAMED_PADDINGS)}"
            raise ValueError(f"padding must be an integer or (left, right){names}, not {value!r}")
        return str(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, (tuple, list)) and len(value) != 1:
        if len(value) != 2:
            raise ValueError(f"padding must be an integer or (left, right), not {value!r}")
        return integer("padding", value[0], 0), integer("padding", value[1], 0)
    return (integer("padding", value, 0),) * 2


def check_layer(
    shape: Shape,
    bias_shape: Shape | None,
    dtypes: tuple[np.dtype, ...],
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    padding_mode: Any,
    output_padding: int | None,
    strategy: Any = None,
    prepared: bool = False,
) -> Layer:
    """The layer for weights of `shape`. It is transposed if `output_padding` is given."""
    transposed = output_padding is not None
    expected = "(C_in, C_out/groups, K)" if transposed else "(C_out, C_in/groups, K)"
    if len(shape) != 3 or 0 in shape:
        raise ValueError(f"weight must have shape {expected} with no size 0, not {shape}")
    if not isinstance(padding_mode, str) or padding_mode not in PADDING_MODES:
        modes = ", ".join(PADDING_MODES)
        raise ValueError(f"padding_mode must be one of {modes}, not {padding_mode!r}")
    if strategy is not None:
        dispatch.check_name(strategy)
    layer = Layer(
        shape,
        tuple(map(checked_dtype, ("weight", "bias"), dtypes)),
        integer("stride", stride),
        _padding(padding, transposed),
        integer("dilation", dilation),
        integer("groups", groups),
        PADDING_MODES.index(padding_mode),
        output_padding or 0,
        transposed,
        strategy,
        prepared,
    )
    if shape[0] % layer.groups:
        raise ValueError(f"groups={groups} must divide the first size of weight, of shape {shape}")
    if bias_shape is not None and bias_shape != layer.channels[1:]:
        wanted = layer.channels[1:]
        raise ValueError(f"bias must have shape {wanted} for weight {shape}, not {bias_shape}")
    if layer.output_padding >= max(layer.stride, layer.dilation):
        raise ValueError(
            f"output_padding={output_padding} must be less than stride={layer.stride} "
            f"or dilation={layer.dilation}"
        )
    return layer


_checked = lru_cache(dispatch.PLANS_KEPT)(check_layer)


def describe(
    weight: np.ndarray,
    bias: np.ndarray | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    padding_mode: Any = "zeros",
    output_padding: int | None = None,
    strategy: Any = None,
    prepared: bool = False,
) -> Layer:
    """`check_layer` for arrays, remembered."""
    # Only exact types may meet the cache, where 1.0 and True would pass for 1.
    if not type(stride) is type(dilation) is type(groups) is int:
        stride, dilation = integer("stride", stride), integer("dilation", dilation)
        groups = integer("groups", groups)
    if type(padding) is not int and type(padding) is not str:
        padding = _padding(padding, output_padding is not None)
    hashable = type(padding_mode) is str and (strategy is None or type(strategy) is str)
    return (_checked if hashable else check_layer)(
        weight.shape,
        None if bias is None else bias.shape,
        (weight.dtype,) if bias is None else (weight.dtype, bias.dtype),
        stride,
        padding,
        dilation,
        groups,
        padding_mode,
        output_padding,
        strategy,
        prepared,
    )


def arrays(weight: Any, bias: Any) -> tuple[np.ndarray, np.ndarray | None]:
    return as_array("weight", weight), None if bias is None else as_array("bias", bias)


def describe_transposed(
    weight: np.ndarray,
    bias: np.ndarray | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: Any,
    dilation: Any,
    strategy: Any = None,
    prepared: bool = False,
) -> Layer:
    extra = integer("output_padding", output_padding, 0)
    return describe(
        weight, bias, stride, padding, dilation, groups, "zeros", extra, strategy, prepared
    )
