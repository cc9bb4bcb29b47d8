"""A network's arguments and results as NumPy arrays: what a trace needs of them, and kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..arguments import as_array
from ..problem import FLOAT32, FLOAT64
from ..runtime.arrays import native
from ..runtime.memory import allocator
from .sizes import Size, symbol
from .tracing import ORDINARY_ORDER, Argument, Result
from .values import BOOL

Shape = tuple[int, ...]
PYTHON_NUMBERS = int, float


def checked(position: int, given: Any) -> np.ndarray:
    name = f"argument {position + 1}"
    x = np.array(given, FLOAT64) if type(given) in PYTHON_NUMBERS else as_array(name, given)
    if x.dtype.newbyteorder("=") not in (FLOAT32, FLOAT64, BOOL):
        raise TypeError(f"{name} has dtype {x.dtype}, but a network takes float32, float64 or bool")
    if x.ndim > 3 or 0 in x.shape[-2:-1]:
        raise ValueError(
            f"{name} must have shape (N, C, T), (C, T) or (T,) with C > 0, not {x.shape}"
        )
    return x


def readable(x: np.ndarray) -> np.ndarray:
    """As kernels take it: the array itself, unless it is of booleans or lies oddly."""
    dtype = FLOAT64 if x.itemsize == FLOAT64.itemsize else FLOAT32
    return native(x, dtype)


def length_of(x: np.ndarray) -> int:
    return x.shape[-1] if x.ndim else 1


def batch_of(arrays: Sequence[np.ndarray]) -> int:
    batches = {len(x) for x in arrays if x.ndim == 3} - {1}
    if len(batches) > 1:
        raise ValueError(f"the arguments have different batch sizes: {[x.shape for x in arrays]}")
    return batches.pop() if batches else 1


def argument_for(given: Any, x: np.ndarray, batch: int, length: Size) -> Argument:
    batched, channels = x.ndim == 3 and len(x) == batch, x.shape[-2] if x.ndim > 1 else 1
    dtype = x.dtype.newbyteorder("=")
    return Argument(x.ndim, batched, channels, length, dtype, type(given) in PYTHON_NUMBERS)


def described(
    given: Sequence[Any], arrays: Sequence[np.ndarray]
) -> tuple[tuple[Argument, ...], list[int]]:
    """With the symbols' values. Equal lengths share a symbol, and a 1 beside others is a number."""
    symbols, lengths = (
        [batch_of(arrays)],
        list(dict.fromkeys(length_of(x) for x in arrays if x.ndim)),
    )
    symbols += [n for n in lengths if n != 1] or lengths
    arguments = []
    for value, x in zip(given, arrays, strict=True):
        is_signal = x.ndim and length_of(x) in symbols[1:]
        length = symbol(symbols.index(length_of(x), 1)) if is_signal else 1
        arguments.append(argument_for(value, x, symbols[0], length))
    return tuple(arguments), symbols


def is_channels_last(x: np.ndarray) -> bool:
    return x.ndim > 1 and x.shape[-1] > 1 and abs(x.strides[-1]) > x.itemsize


def for_kernels(returned: np.ndarray, result: Result, sizes: Shape) -> np.ndarray:
    """As (batch, channels, time), of these sizes. It is a view, if `returned` is contiguous."""
    in_memory = returned.reshape([sizes[axis] for axis in result.order])
    return in_memory.transpose([result.order.index(axis) for axis in ORDINARY_ORDER])


def _turned(
    allocate: Callable[[], np.ndarray], result: Result, sizes: Shape
) -> tuple[np.ndarray, np.ndarray]:
    returned = allocate()
    return returned, for_kernels(returned, result, sizes)


def _plain(allocate: Callable[[], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    returned = allocate()
    return returned, returned


def is_plain(result: Result, shape: Shape, sizes: Shape) -> bool:
    """Whether kernels can take the result as it is returned."""
    return (
        result.order == ORDINARY_ORDER
        and shape == sizes[3 - len(shape) :]
        and prod(shape) == prod(sizes)
    )


def result_allocator(
    result: Result, shape: Shape, sizes: Shape, dtype: np.dtype
) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    """A function that makes a result of `shape`, and returns it with the view that kernels fill."""
    allocate = allocator(shape, dtype)
    if is_plain(result, shape, sizes):
        return partial(_plain, allocate)
    return partial(_turned, allocate, result, sizes)
