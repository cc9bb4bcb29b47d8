"""Contiguous copies of rearranged weights, several times faster than NumPy makes them."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..kernels.layouts import CopyJob
from ..problem import FLOAT32, FLOAT64, Problem, ceil_div
from .launcher import launcher
from .memory import allocator
from .threads import pool

WORTH_A_KERNEL = 2048  # elements
SLICE = 32


@lru_cache(256)
def _copier(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype, threads: int
) -> tuple[list[int], Callable[..., int]]:
    """An order of the five axes that puts both sides' contiguous ones last, and its launch."""
    long = [axis for axis in range(5) if shape[axis] > 1]
    innermost, nearest = long[-1], min(long, key=lambda axis: abs(strides[axis]))
    order = sorted(range(5), key=lambda axis: (axis == innermost, axis == nearest, axis in long))
    divided = next((axis for axis in long if shape[axis] >= SLICE), long[0])
    size = math.prod(shape)
    length = SLICE * ceil_div(WORTH_A_KERNEL * shape[divided], size * SLICE)
    job, tasks = CopyJob(order.index(divided), length), ceil_div(shape[divided], length)
    nothing = Problem(0, 0, 0, 0, 0, 0, 0, dtype=dtype)
    return order, launcher("copy.task", nothing, job, tasks, 1.5 * size, threads, scratch=16)


def contiguous(view: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`numpy.ascontiguousarray`, for up to five dimensions."""
    if view.size < WORTH_A_KERNEL or view.flags.c_contiguous:
        return np.ascontiguousarray(view, dtype)
    if view.dtype != dtype or dtype not in (FLOAT32, FLOAT64) or not view.flags.aligned:
        return np.ascontiguousarray(view, dtype)
    result, five = allocator(view.shape, dtype)(), (None,) * (5 - view.ndim)
    source = view[five]
    order, launch = _copier(source.shape, source.strides, dtype, pool.threads)
    launch(source.transpose(order), result[five].transpose(order))
    return result
