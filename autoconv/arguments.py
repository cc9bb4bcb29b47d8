"""Checks of what users pass, and the description of a layer that comes out of them."""

import operator
import sys
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from . import dispatch
from .problem import INT64, PADDING_MODES, ZEROS, Problem, ceil_div
from .runtime.subnormals import flushing, unflushed

Integer = int | np.integer | tuple[int]
Padding = int | np.integer | str | tuple[int, ...]
Shape = tuple[int, ...]
NAMED_PADDINGS = ("valid", "causal", "full", "same")
LIMIT = 2**31
ORDINARY = False, False  # neither the input nor the output is channels-last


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
    if isinstance(value, (tuple, list)) and len(value) != 1:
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
    open_ends: bool = False  # the padding is not zeros but nothing
    insists: bool = True  # on its strategy: one that does not apply is an error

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

    def check_shape(self, shape: Shape, name: str = "input") -> None:
        if len(shape) not in (2, 3):
            raise ValueError(f"{name} must have shape (N, C_in, F) or (C_in, F), not {shape}")
        if shape[-2] != self.channels[0]:
            raise ValueError(
                f"{name} of shape {shape} has {shape[-2]} channels, but weight of shape "
                f"{self.weight_shape} with groups={self.groups} takes {self.channels[0]}"
            )

    def checked_outputs(self, shape: Shape) -> int:
        """The result's length, if an input of this shape is allowed."""
        self.check_shape(shape)
        outputs = self.outputs(shape[-1])
        if outputs > 0 and shape[-1] > 0:
            return outputs
        widths = self.pad_widths(shape[-1])
        if shape[-1] == 0 and (self.transposed or (self.mode != ZEROS and any(widths))):
            raise ValueError(f"input of shape {shape} has no samples")
        if outputs < 1:
            raise ValueError(
                f"input of shape {shape} is too short for weight of shape {self.weight_shape} "
                f"with dilation={self.dilation} and padding={widths}: there would be no output"
            )
        return outputs

    def problem(
        self, shape: Shape, dtype: np.dtype, channels_last: tuple[bool, bool] = ORDINARY
    ) -> Problem:
        """The problem for an input. If transposed, its `pad_left` is what is cropped."""
        lengths = *shape[-1:], self.checked_outputs(shape)
        pad_left = self.pad_widths(shape[-1])[0]
        return self.problem_of(shape[:-1], lengths, pad_left, dtype, channels_last)

    def problem_of(
        self,
        rows: Shape,
        lengths: Shape,
        pad_left: int,
        dtype: np.dtype,
        channels_last: tuple[bool, bool],
    ) -> Problem:
        """`rows` is a checked input's shape without time. `lengths` are its and the output's."""
        dtype = result_dtype(checked_dtype("input", dtype), *self.dtypes)
        (c_in, c_out), (length, outputs) = self.channels, lengths
        return Problem(
            *(rows[0] if len(rows) == 2 else 1, self.groups),
            *(c_in // self.groups, c_out // self.groups, length, outputs, self.weight_shape[2]),
            *(self.stride, self.dilation, pad_left, self.mode),
            open_ends=int(self.open_ends),
            channels_last_input=int(channels_last[0]),
            channels_last_output=int(channels_last[1]),
            dtype=dtype,
        )


@lru_cache(dispatch.PLANS_KEPT)
def variant(layer: Layer, **changes: Any) -> Layer:
    """A layer with other fields, unchecked: its padding may be negative, for one."""
    return replace(layer, **changes)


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
