"""A network's arguments and results as NumPy arrays: what a trace needs of them, and kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arguments import as_array
from ..problem import FLOAT32, FLOAT64
from ..runtime.arrays import native
from ..runtime.memory import allocator
from .graph import BATCH
from .tracing import ORDINARY_ORDER, Argument, Result, Trace
from .values import BOOL

Shape = tuple[int, ...]
Allocator = Callable[[], tuple[list[np.ndarray], list[np.ndarray]]]  # results, and their views
PYTHON_NUMBERS = int, float
DTYPES = {dtype.char: dtype for dtype in (FLOAT32, FLOAT64, BOOL)}  # in either byte order


def checked(position: int, given: Any) -> np.ndarray:
    x = given
    if type(given) in PYTHON_NUMBERS:
        x = np.array(given, FLOAT64)
    elif type(given) is not np.ndarray:
        x = as_array(f"argument {position + 1}", given)
    if x.dtype.char not in DTYPES:
        raise TypeError(
            f"argument {position + 1} has dtype {x.dtype}, "
            "but a network takes float32, float64 or bool"
        )
    if x.ndim > 3 or (x.ndim > 1 and not x.shape[-2]):
        raise ValueError(
            f"argument {position + 1} must have shape (N, C, T), (C, T) or (T,) with C > 0, "
            f"not {x.shape}"
        )
    return x


def readable(x: np.ndarray) -> np.ndarray:
    """As kernels take it: the array itself, unless it is of booleans or lies oddly."""
    return native(x, FLOAT64 if x.itemsize == FLOAT64.itemsize else FLOAT32)


def length_of(x: np.ndarray) -> int:
    return x.shape[-1] if x.ndim else 1


def batch_of(arrays: Sequence[np.ndarray]) -> int:
    batch = 1
    for x in arrays:
        if x.ndim == 3 and len(x) != 1:
            if batch not in (1, len(x)):
                shapes = [each.shape for each in arrays]
                raise ValueError(f"the arguments have different batch sizes: {shapes}")
            batch = len(x)
    return batch


def argument_for(given: Any, x: np.ndarray, batch: int, symbol: int, rate: int) -> Argument:
    batched, channels = x.ndim == 3 and len(x) == batch, x.shape[-2] if x.ndim > 1 else 1
    is_number = type(given) in PYTHON_NUMBERS
    return Argument(x.ndim, batched, channels, symbol, rate, DTYPES[x.dtype.char], is_number)


def described(
    given: Sequence[Any], arrays: Sequence[np.ndarray]
) -> tuple[tuple[Argument, ...], list[int]]:
    """With the symbols' values. Equal lengths share a symbol, and a 1 beside others is a number."""
    symbols, arguments = [batch_of(arrays)], []
    has_signal = len(arrays) > 1 and any(length_of(x) != 1 for x in arrays)
    for value, x in zip(given, arrays, strict=True):
        if not x.ndim or (has_signal and x.shape[-1] == 1):
            arguments.append(argument_for(value, x, symbols[BATCH], 0, 0))
            continue
        if x.shape[-1] not in symbols[1:]:
            symbols.append(x.shape[-1])
        arguments.append(argument_for(value, x, symbols[BATCH], symbols.index(x.shape[-1], 1), 1))
    return tuple(arguments), symbols


def is_channels_last(x: np.ndarray) -> bool:
    return x.ndim > 1 and x.shape[-1] > 1 and abs(x.strides[-1]) > x.itemsize


def for_kernels(returned: np.ndarray, result: Result, sizes: Shape) -> np.ndarray:
    """As (batch, channels, time), of these sizes. It is a view, if `returned` is contiguous."""
    in_memory = returned.reshape([sizes[axis] for axis in result.order])
    return in_memory.transpose([result.order.index(axis) for axis in ORDINARY_ORDER])


def _is_plain(result: Result, shape: Shape, sizes: Shape) -> bool:
    """Whether kernels can take the result as it is returned."""
    missing = len(sizes) - len(shape)
    return result.order == ORDINARY_ORDER and missing >= 0 and (1,) * missing + shape == sizes


def results_allocator(trace: Trace, shapes: Sequence[tuple[Shape, Shape]]) -> Allocator:
    """Each result has its shape as it is returned, and as kernels take it."""
    makers, all_plain = [], True
    for result, view, (shape, sizes) in zip(
        trace.results, trace.graph.outputs, shapes, strict=True
    ):
        makers.append(allocator(shape, view.node.dtype))
        all_plain = all_plain and _is_plain(result, shape, sizes)

    def allocate() -> tuple[list[np.ndarray], list[np.ndarray]]:
        arrays = [makers[0]()] if len(makers) == 1 else [make() for make in makers]
        if all_plain:
            return arrays, arrays
        return arrays, list(map(for_kernels, arrays, trace.results, (sizes for _, sizes in shapes)))

    return allocate
