"""Contiguous copies of rearranged weights, several times faster than NumPy makes them."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..kernels.layouts import CopyJob
from ..problem import FLOAT32, FLOAT64, Problem, ceil_div
from .launcher import launcher
from .memory import allocator
from .threads import pool

WORTH_A_KERNEL = 8192  # elements


@lru_cache(256)
def _copier(parts: int, size: int, dtype: np.dtype, threads: int) -> Callable[..., int]:
    each = ceil_div(parts, 4 * threads)
    nothing = Problem(0, 0, 0, 0, 0, 0, 0, dtype=dtype)
    return launcher("copy.task", nothing, CopyJob(each), ceil_div(parts, each), 2 * size, threads)


def contiguous(view: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`numpy.ascontiguousarray`, for up to five dimensions."""
    if view.size < WORTH_A_KERNEL or view.flags.c_contiguous:
        return np.ascontiguousarray(view, dtype)
    if view.dtype != dtype or dtype not in (FLOAT32, FLOAT64) or not view.flags.aligned:
        return np.ascontiguousarray(view, dtype)
    result = allocator(view.shape, dtype)()
    # The kernel shares out the first two of five axes, so the first long axis goes there.
    source, target = view.squeeze(), result.squeeze()
    added = ((), (2,), (0, 2), (0, 2, 3), (0, 1, 2, 3))[5 - source.ndim]
    source, target = np.expand_dims(source, added), np.expand_dims(target, added)
    _copier(source.shape[0] * source.shape[1], view.size, dtype, pool.threads)(source, target)
    return result
