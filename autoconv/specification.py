"""A layer's options once they are checked, and the sizes and dtypes that follow from them."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from . import dispatch
from .problem import INT64, ZEROS, Problem, ceil_div

Shape = tuple[int, ...]
ORDINARY = False, False  # neither the input nor the output is channels-last


def checked_dtype(name: str, dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, but its dtype is {dtype}")
    return dtype


def result_dtype(*dtypes: np.dtype) -> np.dtype:
    return INT64 if all(dtype.kind in "biu" for dtype in dtypes) else np.result_type(*dtypes)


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

    def outputs(self, length: Any, widths: tuple[int, int] | None = None) -> Any:
        """The result's length, not positive if the input is too short. Given the widths of the
        padding, it takes a symbolic length too."""
        padding = sum(widths or self.pad_widths(length))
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
