"""Allocation of results and buffers."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import machine

RECYCLED_FROM = 1 << 20  # bytes
RECYCLED_IN_ALL = 1 << 28
_spare: deque[np.ndarray] = deque(maxlen=8)


def aligned_empty(count: int, dtype: Any) -> np.ndarray:
    """A flat array that starts on a cache line."""
    size = count * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype)


def _keep(block: np.ndarray) -> None:
    _spare.append(block)
    while sum(spare.size for spare in list(_spare)) > RECYCLED_IN_ALL and _take() is not None:
        pass


def _take() -> np.ndarray | None:
    try:
        return _spare.popleft()
    except IndexError:
        return None


def recycled(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array in the memory of one that has been dropped, if there is one of about its size.

    The system zeroes fresh pages as they are first written, which takes longer than many layers.
    """
    size = math.prod(shape) * dtype.itemsize
    for _ in range(len(_spare)):
        block = _take()
        if block is not None and size <= block.size <= size + size // 2:
            break
        if block is not None:
            _spare.append(block)
    else:
        block = aligned_empty(size + size // 8, np.uint8)  # so that a longer signal fits too
    # Through a memoryview, NumPy's chain of bases ends at `owner`, so it outlives every view.
    owner = np.frombuffer(block[:size].data, dtype)
    weakref.finalize(owner, _keep, block).atexit = False
    return owner.reshape(shape)


def _refuse(shape: tuple[int, ...], size: int) -> np.ndarray:
    raise MemoryError(f"the output, of shape {shape}, needs {size / 2**30:.3g} GiB of memory")


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return aligned_empty(math.prod(shape), dtype).reshape(shape)


def allocator(
    shape: tuple[int, ...], dtype: np.dtype, aligned: bool = False
) -> Callable[[], np.ndarray]:
    """A function that makes uninitialised arrays of one shape; on cache lines, if `aligned`."""
    size = math.prod(shape) * dtype.itemsize
    if RECYCLED_FROM <= size <= RECYCLED_IN_ALL - RECYCLED_IN_ALL // 8:
        return partial(recycled, shape, dtype)
    if size > RECYCLED_IN_ALL and size > machine.usable_memory():
        return partial(_refuse, shape, size)
    return partial(_aligned if aligned else np.empty, shape, dtype)
