"""The arrays that a traced function gets. NumPy hands every call on them back to this class."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, partialmethod
from math import prod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..specification import Layer
from ..strategies.base import Weights
from . import arithmetic, layers, reshaping, statistics
from .graph import NotFusable
from .symbols import shown
from .values import Value

COMPUTING: dict[Any, Callable[..., Any]] = {
    np.where: arithmetic.where,
    np.clip: arithmetic.clip,
    np.dot: layers.dot,
    np.stack: reshaping.stack,
    np.copy: lambda a: a,
    np.full_like: arithmetic.full_like,
    np.zeros_like: lambda a, dtype=None: arithmetic.full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: arithmetic.full_like(a, 1, dtype),
    np.pad: reshaping.pad,
    np.repeat: reshaping.repeat,
    np.concatenate: reshaping.concatenate,
    np.take: reshaping.take,
    np.sum: statistics.total,
    np.mean: statistics.mean,
    np.var: statistics.var,
    np.std: statistics.std,
    **dict.fromkeys((np.max, np.amax), partial(statistics.extreme, "max")),
    **dict.fromkeys((np.min, np.amin), partial(statistics.extreme, "min")),
}
VIEWING: dict[Any, Callable[..., Any]] = {
    np.reshape: reshaping.reshape,
    np.transpose: reshaping.transpose,
    np.swapaxes: reshaping.swapaxes,
    np.moveaxis: reshaping.moveaxis,
    np.expand_dims: reshaping.expand_dims,
    np.squeeze: reshaping.squeeze,
    np.broadcast_to: reshaping.broadcast_to,
    np.flip: reshaping.flip,
    np.split: reshaping.split,
}
METHODS = "clip dot repeat take sum mean var std max min swapaxes squeeze"


@dataclass
class _Memory:
    """What arrays that NumPy would make views of one another share."""

    is_argument: bool = False
    writes: int = 0


def _values(given: Any) -> Any:
    """With each stand-in replaced by its value, in sequences too."""
    if isinstance(given, StandIn):
        return given.value
    if isinstance(given, np.ma.MaskedArray):
        raise TypeError("a masked array cannot be fused, since its mask would be lost")
    return type(given)(map(_values, given)) if type(given) in (list, tuple) else given


class StandIn(NDArrayOperatorsMixin):
    def __init__(self, value: Value, memory: _Memory | None = None) -> None:
        self._value, self._memory = value, memory or _Memory()
        self._writes_seen = self._memory.writes

    @classmethod
    def argument(cls, value: Value) -> "StandIn":
        return cls(value, _Memory(is_argument=True))

    @property
    def value(self) -> Value:
        if self._writes_seen != self._memory.writes:
            raise NotFusable(
                "an array is read after a view of it was changed in place, as by +=, which "
                "cannot be fused; write h = h + x"
            )
        return self._value

    def _named(self, name: str) -> Value:
        self._value.recording.name = name
        return self.value

    def _overwrite(self, result: Value) -> "StandIn":
        """Other arrays on the same memory would now differ, so they may not be read again."""
        old = self.value
        if self._memory.is_argument:
            raise NotFusable("writing to an argument cannot be fused; write x = x + y")
        if old.example_shape != result.example_shape:
            shapes = f"{result.example_shape} does not fit in place into {old.example_shape}"
            raise ValueError(f"a result of shape {shapes}")
        if not np.can_cast(result.dtype, old.dtype, "same_kind"):
            raise TypeError(f"a result of {result.dtype} cannot be written to {old.dtype}")
        for size, own in zip(result.sizes, old.sizes, strict=True):
            old.recording.assumptions.equal(size, own)
        self._value = arithmetic.astype(result, old.dtype)
        self._memory.writes = self._writes_seen = self._writes_seen + 1
        return self

    @staticmethod
    def _result(value: Value, out: Any) -> "StandIn":
        if out is None:
            return StandIn(value)
        if not isinstance(out, StandIn):
            raise NotFusable("writing to an array that does not come from the arguments")
        return out._overwrite(value) if out.ndim else StandIn(value)  # a scalar never changes

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name, (out, *_) = ufunc.__name__, options.pop("out", (None,))
        self._named(name)
        if method != "__call__" or options:
            what = (
                f"{name} with {', '.join(options)}=" if method == "__call__" else f"{name}.{method}"
            )
            raise NotFusable(f"{what} cannot be fused")
        if ufunc is np.matmul:
            return self._result(layers.matmul(*_values(inputs)), out)
        return self._result(arithmetic.apply_ufunc(ufunc, _values(inputs)), out)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name, options = function.__name__, dict(options)
        if function in (np.shape, np.ndim):
            return getattr(self, name)
        if function is np.astype:
            return self.astype(*arguments[1:], **options)
        self._named(name)
        if (traced := COMPUTING.get(function) or VIEWING.get(function)) is None:
            raise NotFusable(f"{function.__module__}.{name} cannot be fused")
        out = options.pop("out", None)
        options = {key: _values(given) for key, given in options.items() if given is not None}
        try:
            bound = inspect.signature(traced).bind(*_values(tuple(arguments)), **options)
        except TypeError as error:
            raise NotFusable(f"{name} cannot be fused with these arguments: {error}") from None
        result = traced(*bound.args, **bound.kwargs)
        if function in COMPUTING:
            return self._result(result, out)
        if isinstance(result, list):
            return [StandIn(part, self._memory) for part in result]
        return StandIn(result, self._memory)

    def through_layer(self, layer: Any, weights: Weights | None = None, out: Any = None) -> Any:
        """What a convolution or a pooling calls when it is given a stand-in."""
        if weights is None:
            return StandIn(layers.pool(self._named(f"{layer.kind}_pool1d"), layer))
        assert isinstance(layer, Layer)
        name = "conv_transpose1d" if layer.transposed else "conv1d"
        return self._result(layers.convolve(self._named(name), layer, weights), out)

    def __getitem__(self, index: Any) -> "StandIn":
        parts = index if isinstance(index, tuple) else [index]
        copies = any(isinstance(part, list | np.ndarray) for part in parts)
        picked = reshaping.getitem(self._named("indexing"), _values(index))
        return StandIn(picked, None if copies else self._memory)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(shown(size, self._value.recording.assumptions) for size in self._value.sizes)

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> Any:
        return prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def T(self) -> Any:
        return np.transpose(self)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        if not copy and self.dtype == dtype:
            return self
        return StandIn(arithmetic.astype(self._named("astype"), dtype))

    def copy(self, order: str = "C") -> "StandIn":
        return StandIn(self.value)

    def __len__(self) -> int:
        return self.shape[0].__index__()

    def __iter__(self) -> Iterator["StandIn"]:
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name in METHODS.split():
            return partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise NotFusable(f"ndarray.{name} cannot be fused")

    def _refuse(self, what: str, *arguments: Any, **options: Any) -> NoReturn:
        raise NotFusable(f"{what} cannot be fused")

    __bool__ = partialmethod(_refuse, "branching on a value, where numpy.where would do,")
    __float__ = __int__ = __index__ = partialmethod(_refuse, "turning an array into a number")
    __setitem__ = partialmethod(_refuse, "assigning to part of an array")
    __array__ = partialmethod(
        _refuse, "a function that needs the array's values at once, as numpy.asarray does,"
    )

    def __repr__(self) -> str:
        return f"<{self.dtype} array in a trace, here of shape {self._value.example_shape}>"
