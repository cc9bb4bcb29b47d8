"""ONNX's convolutions and pools: their attributes, read as those of a 1-D layer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import pooling
from ..importing import formulas
from ..prepared import Prepared, prepare, prepare_transpose
from .engine import Left
from .layouts import as_standard, time_axis
from .sizes import Whole, larger

Array = formulas.Array
SIGNALS = ("NCT", "NC1T", "NCT1")
ATTRIBUTES = {"auto_pad", "dilations", "kernel_shape", "pads", "strides"}


@dataclass(frozen=True)
class Window:
    taps: int
    stride: int
    dilation: int
    pads: tuple[int, int]
    output_padding: int
    same: str | None  # SAME_UPPER or SAME_LOWER

    @classmethod
    def of(cls, layout: str, attributes: dict[str, Any]) -> "Window":
        """Along time. The attributes must do nothing along a unit axis."""
        if layout.upper() not in SIGNALS:
            raise Left("it is not along time")
        rank, time = len(layout) - 2, time_axis(layout) - 2

        def read(name: str, idle: int, ends: int = 1) -> list[int]:
            values = attributes.get(name) or [idle] * rank * ends
            if len(values) != rank * ends or min(values) < idle:
                raise Left(f"its {name} are not valid")
            unit = [value for index, value in enumerate(values) if index % rank != time]
            if name in ("kernel_shape", "pads", "output_padding") and set(unit) - {idle}:
                raise Left("it is 2-D")
            return values[time::rank]

        auto_pad = attributes.get("auto_pad", "NOTSET")
        if auto_pad != "NOTSET" and "pads" in attributes:
            raise Left("it has both auto_pad and pads")
        left, right = read("pads", 0, ends=2)
        window = cls(
            taps=read("kernel_shape", 1)[0],
            stride=read("strides", 1)[0],
            dilation=read("dilations", 1)[0],
            pads=(left, right),
            output_padding=read("output_padding", 0)[0],
            same=None if auto_pad in ("NOTSET", "VALID") else auto_pad,
        )
        unusual = window.dilation > 1 or window.taps < window.stride or window.output_padding
        if window.same and unusual:  # releases of ONNX Runtime differ on these
            raise Left("it has auto_pad with a dilation, an output padding or gaps between windows")
        if window.output_padding >= window.stride:
            raise Left("its output padding is not below its stride")
        return window

    def halves(self, total: Whole) -> tuple[Whole, Whole]:
        less = total // 2
        return (less, total - less) if self.same == "SAME_UPPER" else (total - less, less)

    def padding(self, length: Whole) -> tuple[Whole, Whole]:
        """SAME pads so that there is an output for each stride begun."""
        if not self.same:
            return self.pads
        past_last_start = 0 if self.stride == 1 else (length - 1) % self.stride
        return self.halves(larger(self.taps - 1 - past_last_start, 0))


def _refuse_others(attributes: dict[str, Any], known: set[str]) -> None:
    if others := attributes.keys() - known:
        raise Left(f"it has the attribute {min(others)}")


class Convolution:
    """A Conv or ConvTranspose node. It makes its layer once it is sure to be run."""

    def __init__(self, transposed: bool, layout: str, shape: tuple[int, ...], **attributes: Any):
        self.transposed, self.layout, self.shape = transposed, layout, shape
        self.groups = attributes.pop("group", 1)
        if attributes.setdefault("kernel_shape", list(shape[2:])) != list(shape[2:]):
            raise Left("its kernel_shape is not that of its weights")
        _refuse_others(attributes, ATTRIBUTES | {"output_padding"})
        self.window = Window.of(layout, attributes)

    def prepare(self, weight: np.ndarray, bias: np.ndarray | None) -> Prepared:
        window = self.window
        arrays = weight.reshape(*weight.shape[:2], window.taps), bias
        options: dict[str, Any] = {"dilation": window.dilation, "groups": self.groups}
        if self.transposed:
            crop = window.halves(window.taps - window.stride) if window.same else window.pads
            options |= {"padding": crop, "output_padding": window.output_padding}
        elif not window.same:
            options["padding"] = window.pads
        make: Any = prepare_transpose if self.transposed else prepare
        self.layer: Prepared = make(*arrays, window.stride, **options)
        return self.layer

    def __call__(self, x: Array) -> Array:
        return as_standard(self._apply, x, self.layout)

    def _apply(self, x: Array) -> Array:
        if self.window.same and not self.transposed:
            x = formulas.pad(x, *self.window.padding(x.shape[-1]))
        return self.layer(x)


def pool_layout(
    layout: str, x: Array, ceil_mode: int = 0, storage_order: int = 0, **attributes: Any
) -> str:
    _refuse_others(attributes, ATTRIBUTES)
    window = Window.of(layout, attributes)
    if max(window.pads) >= window.taps:
        raise Left("its padding is as wide as its window")
    if ceil_mode and (window.same or not _is_pytorchs(window)):
        raise Left("it rounds its length up, with uneven or wide padding")
    return layout


def average_pool_layout(layout: str, count_include_pad: int = 0, **attributes: Any) -> str:
    window = Window.of(layout, attributes)
    if window.dilation > 1 or not (count_include_pad or _is_pytorchs(window)):
        raise Left("it is dilated, or leaves uneven padding out of its count")
    return pool_layout(layout, **attributes)


def _is_pytorchs(window: Window) -> bool:
    """Whether our pools, which take PyTorch's arguments, can do the padding themselves."""
    left, right = window.pads
    return not window.same and left == right <= window.taps // 2


def _pool(
    pool: Callable[..., Array], x: Array, layout: str, window: Window, fill: float, **options: Any
) -> Array:
    def apply(signal: Array) -> Array:
        if _is_pytorchs(window):
            return pool(signal, window.taps, window.stride, window.pads[0], **options)
        padded = formulas.pad(signal, *window.padding(signal.shape[-1]), value=fill)
        return pool(padded, window.taps, window.stride, **options)

    return as_standard(apply, x, layout)


def max_pool(x: Array, *, layout: str, ceil_mode: int = 0, **attributes: Any) -> Array:
    window = Window.of(layout, attributes)
    options = {"dilation": window.dilation, "ceil_mode": bool(ceil_mode)}
    return _pool(pooling.max_pool1d, x, layout, window, -np.inf, **options)


def average_pool(
    x: Array, *, layout: str, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Array:
    options = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
    return _pool(pooling.avg_pool1d, x, layout, Window.of(layout, attributes), 0.0, **options)
