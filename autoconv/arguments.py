"""Checks of what users pass, and the description of a layer that comes out of them."""

import operator
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from . import dispatch
from .problem import PADDING_MODES, ZEROS, Problem, ceil_div
from .reductions.integers import INT64
from .strategies import STRATEGIES, available_strategies

Integer = int | np.integer | tuple[int]
Padding = int | np.integer | str | tuple[int, ...]
Shape = tuple[int, ...]
NAMED_PADDINGS = ("valid", "causal", "full", "same")
LIMIT = 2**31


def as_array(name: str, value: Any) -> np.ndarray:
    if type(value) is np.ndarray:
        return value
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())  # slow to import
    if isinstance(value, masked) or _holds(value, masked):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; use {name}.filled()")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def _holds(value: Any, kind: Any) -> bool:
    """Whether nested lists have an array of `kind` among their rows."""
    if not isinstance(value, list | tuple) or not value or np.isscalar(value[0]):
        return False
    return any(isinstance(row, kind) or _holds(row, kind) for row in value)


def integer(name: str, value: Any, least: int = 1) -> int:
    if type(value) is not int:
        if isinstance(value, tuple | list) and len(value) == 1:
            (value,) = value
        try:
            if isinstance(value, bool | np.bool_):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= value < LIMIT:
        raise ValueError(f"{name} must be from {least} to 2**31 - 1, not {value}")
    return value


def checked_dtype(name: str, dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, but its dtype is {dtype}")
    return dtype


def result_dtype(*dtypes: np.dtype) -> np.dtype:
    return INT64 if all(dtype.kind in "biu" for dtype in dtypes) else np.result_type(*dtypes)


def _padding(value: Any, transposed: bool) -> str | tuple[int, int]:
    if isinstance(value, str):
        if transposed or value not in NAMED_PADDINGS:
            names = "" if transposed else f", or one of {', '.join(NAMED_PADDINGS)}"
            raise ValueError(f"padding must be an integer or (left, right){names}, not {value!r}")
        return str(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, tuple | list) and len(value) != 1:
        if len(value) != 2:
            raise ValueError(f"padding must be an integer or (left, right), not {value!r}")
        return integer("padding", value[0], 0), integer("padding", value[1], 0)
    return (integer("padding", value, 0),) * 2


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class Layer:
    """Everything about a call but its input and the values of its weights."""

    weight_shape: Shape
    dtypes: tuple[np.dtype, ...]  # of the weights, and of the bias if there is one
    stride: int
    padding: str | tuple[int, int]
    dilation: int
    groups: int
    mode: int
    output_padding: int
    transposed: bool
    strategy: str | None
    prepared: bool

    @property
    def channels(self) -> tuple[int, int]:
        """In and out, over all groups."""
        first, second = self.weight_shape[0], self.weight_shape[1] * self.groups
        return (first, second) if self.transposed else (second, first)

    @property
    def span(self) -> int:
        return (self.weight_shape[2] - 1) * self.dilation + 1

    def pad_widths(self, length: int) -> tuple[int, int]:
        if not isinstance(self.padding, str):
            return self.padding
        reach = self.span - 1
        if self.padding == "same":
            total = max(0, (ceil_div(length, self.stride) - 1) * self.stride + self.span - length)
            return total // 2, total - total // 2
        return {"valid": (0, 0), "causal": (reach, 0), "full": (reach, reach)}[self.padding]

    def outputs(self, length: int) -> int:
        """The result's length, which is not positive if the input is too short."""
        padding = sum(self.pad_widths(length))
        if self.transposed:
            return (length - 1) * self.stride + self.span + self.output_padding - padding
        return (length + padding - self.span) // self.stride + 1

    def check_input(self, shape: Shape, dtype: np.dtype, name: str = "input") -> None:
        checked_dtype(name, dtype)
        if len(shape) not in (2, 3):
            raise ValueError(f"{name} must have shape (N, C_in, F) or (C_in, F), not {shape}")
        if shape[-2] != self.channels[0]:
            raise ValueError(
                f"{name} of shape {shape} has {shape[-2]} channels, but weight of shape "
                f"{self.weight_shape} with groups={self.groups} takes {self.channels[0]}"
            )

    def problem(self, shape: Shape, dtype: np.dtype) -> Problem:
        """The problem for an input. If transposed, its `pad_left` is what is cropped."""
        self.check_input(shape, dtype)
        length, outputs = shape[-1], self.outputs(shape[-1])
        widths = self.pad_widths(length)
        if length == 0 and (self.transposed or (self.mode != ZEROS and any(widths))):
            raise ValueError(f"input of shape {shape} has no samples")
        if outputs < 1:
            raise ValueError(
                f"input of shape {shape} is too short for weight of shape {self.weight_shape} "
                f"with dilation={self.dilation} and padding={widths}: there would be no output"
            )
        return Problem(
            shape[0] if len(shape) == 3 else 1,
            self.groups,
            *(channels // self.groups for channels in self.channels),
            *(length, outputs, self.weight_shape[2], self.stride, self.dilation, widths[0]),
            self.mode,
            dtype=result_dtype(dtype, *self.dtypes),
        )


@lru_cache(dispatch.PLANS_KEPT)
def _layer(
    shape: Shape,
    dtype: np.dtype,
    bias: tuple[Shape, np.dtype] | None,
    stride: int,
    padding: Any,
    dilation: int,
    groups: int,
    padding_mode: str,
    output_padding: int | None,
    strategy: str | None,
    prepared: bool,
) -> Layer:
    transposed = output_padding is not None
    expected = "(C_in, C_out/groups, K)" if transposed else "(C_out, C_in/groups, K)"
    if len(shape) != 3 or 0 in shape:
        raise ValueError(f"weight must have shape {expected} with no size 0, not {shape}")
    if padding_mode not in PADDING_MODES:
        raise ValueError(
            f"padding_mode must be one of {', '.join(PADDING_MODES)}, not {padding_mode!r}"
        )
    if strategy is not None and not dispatch.named(strategy):
        names = ", ".join(dict.fromkeys([*available_strategies(), *STRATEGIES]))
        raise ValueError(f"strategy must be one of {names}, not {strategy!r}")
    layer = Layer(
        shape,
        (checked_dtype("weight", dtype), *([checked_dtype("bias", bias[1])] if bias else [])),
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
    if shape[0] % groups:
        raise ValueError(f"groups={groups} must divide the first size of weight, of shape {shape}")
    if bias and bias[0] != layer.channels[1:]:
        raise ValueError(
            f"bias must have shape {layer.channels[1:]} for weight of shape {shape}, not {bias[0]}"
        )
    if layer.output_padding >= max(stride, dilation):
        raise ValueError(
            f"output_padding={output_padding} must be less than stride={stride} or dilation={dilation}"
        )
    return layer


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
    """Check a layer's arguments. It is transposed if `output_padding` is given."""
    # Only exact types may meet the cache, where 1.0 and True would pass for 1.
    if not type(stride) is type(dilation) is type(groups) is int:
        stride, dilation = integer("stride", stride), integer("dilation", dilation)
        groups = integer("groups", groups)
    if type(padding) is not int and type(padding) is not str:
        padding = _padding(padding, output_padding is not None)
    if not isinstance(padding_mode, str):
        raise TypeError(f"padding_mode must be a string, not {padding_mode!r}")
    if strategy is not None and not isinstance(strategy, str):
        raise TypeError(f"strategy must be a string or None, not {strategy!r}")
    return _layer(
        weight.shape,
        weight.dtype,
        None if bias is None else (bias.shape, bias.dtype),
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
