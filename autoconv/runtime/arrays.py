"""Copies between layouts and dtypes, several times faster than NumPy makes them."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from .. import machine
from ..kernels.records import ConvertJob, CopyJob
from ..problem import FLOAT32, FLOAT64, INT64, Problem, ceil_div, top_of
from .launcher import launcher
from .memory import allocator
from .threads import caller

WORTH_A_KERNEL = 2048  # elements
SLICE = 32
CONVERTED_AT_ONCE = 1 << 14  # elements
SHORTEST_ROW = 16  # a vector, on any CPU
FLOAT16, INT16 = np.dtype(np.float16), np.dtype(np.int16)
CONVERSIONS = {
    (FLOAT16, FLOAT32),
    (FLOAT32, FLOAT16),
    (FLOAT32, FLOAT64),
    (INT16, FLOAT32),
    (INT16, FLOAT64),
    (FLOAT64, INT64),
}


def _launcher(
    task: str,
    dtype: np.dtype,
    job: tuple[int, ...],
    tasks: int,
    cycles: float,
    threads: int,
    *variant: str,
) -> Callable[..., int]:
    nothing = Problem(0, 0, 0, 0, 0, 0, 0, dtype=dtype)
    return launcher(task, nothing, job, tasks, cycles, threads, 16, variant)


@lru_cache(256)
def _copy_launcher(
    size: int, axis: int, count: int, dtype: np.dtype, threads: int
) -> Callable[..., int]:
    """For up to `size` elements, divided along an `axis` of up to `count`."""
    # Longer slices read longer runs, as long as each thread still gets several.
    wanted = min(8, count // (4 * threads * SLICE))
    length = SLICE * max(wanted, ceil_div(WORTH_A_KERNEL * count, size * SLICE))
    job, tasks = CopyJob(axis=axis, length=length), ceil_div(count, length)
    return _launcher("copy.task", dtype, job, tasks, 1.5 * size, threads)


@lru_cache(256)
def _copier(
    shape: tuple[int, ...],
    strides: tuple[tuple[int, ...], tuple[int, ...]],
    dtype: np.dtype,
    threads: int,
) -> tuple[list[int], Callable[..., int]]:
    """An order of the five axes that puts both sides' contiguous ones last, and its launch."""
    long = [axis for axis in range(5) if shape[axis] > 1]
    innermost, nearest = (min(long, key=lambda axis: abs(side[axis])) for side in strides)
    order = sorted(range(5), key=lambda axis: (axis == innermost, axis == nearest, axis in long))
    divided = next((axis for axis in long if shape[axis] >= SLICE), long[0])
    size, count = top_of(math.prod(shape)), top_of(shape[divided])
    return order, _copy_launcher(size, order.index(divided), count, dtype, threads)


@lru_cache(256)
def _converter(
    shape: tuple[int, ...], source: np.dtype, to: np.dtype, threads: int
) -> Callable[..., int]:
    width = min(shape[2], CONVERTED_AT_ONCE)
    job = ConvertJob(rows=CONVERTED_AT_ONCE // width, width=width)
    tasks = ceil_div(shape[0] * shape[1], job.rows) * ceil_div(shape[2], width)
    working = FLOAT64 if FLOAT64 in (source, to) else FLOAT32
    cycles = 0.4 * math.prod(shape)
    return _launcher("convert.task", working, job, tasks, cycles, threads, source.name, to.name)


def _has_conversion(source: np.dtype, to: np.dtype) -> bool:
    halves = FLOAT16 in (source, to)
    return (source, to) in CONVERSIONS and (not halves or machine.isa().name != "sse2")


def copy(to: np.ndarray, source: np.ndarray) -> None:
    """`to[...] = source`, for equal shapes of up to five axes. Floats round to integers."""
    if to.size >= WORTH_A_KERNEL and source.flags.aligned and to.flags.aligned:
        if to.dtype == source.dtype and to.dtype in (FLOAT32, FLOAT64):
            five = (None,) * (5 - to.ndim)
            to, source = to[five], source[five]
            strides = to.strides, source.strides
            order, launch = _copier(to.shape, strides, to.dtype, caller.threads())
            launch(source.transpose(order), to.transpose(order))
            return
        if to.flags.c_contiguous and source.flags.c_contiguous:
            to, source = to.reshape(1, 1, -1), source.reshape(1, 1, -1)
        rows = to.ndim == 3 and to.shape[2] >= SHORTEST_ROW
        rows = rows and (to.strides[2], source.strides[2]) == (to.itemsize, source.itemsize)
        if rows and _has_conversion(source.dtype, to.dtype):
            shape = *to.shape[:2], top_of(to.shape[2])
            _converter(shape, source.dtype, to.dtype, caller.threads())(source, to)
            return
    to[...] = np.rint(source) if to.dtype.kind == "i" and source.dtype.kind == "f" else source


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return allocator(shape, dtype)()


def contiguous(view: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`numpy.ascontiguousarray`, for up to five axes."""
    if view.size < WORTH_A_KERNEL or (view.flags.c_contiguous and view.dtype == dtype):
        return np.ascontiguousarray(view, dtype)
    result = empty(view.shape, dtype)
    copy(result, view)
    return result


def native(view: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The array itself if kernels can read it as `dtype`, in whatever layout; or else a copy."""
    if view.dtype == dtype and view.flags.aligned:
        return view
    if view.size < WORTH_A_KERNEL or view.strides[-1] != view.itemsize or view.dtype == dtype:
        return view.astype(dtype)
    return contiguous(view, dtype)
