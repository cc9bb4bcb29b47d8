"""The convolution of two arrays that are treated alike: the longer is the signal."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy import convolve as numpy_convolve
from numpy import correlate as numpy_correlate

from .. import dispatch
from ..problem import FLOAT32
from ..runtime.memory import allocator
from ..runtime.subnormals import keeps_subnormals
from ..runtime.threads import pool
from ..specification import Shape, result_dtype
from . import dispatched, routes
from .fir import Fir, Form, along
from .routes import Compute

MODES = ("full", "same", "valid")
LONGER = "longer"  # NumPy's "same", which has the length of the longer array
# Complex taps take a while to set up, in which NumPy's plain sum makes this many products.
COMPLEX_SETUP = 45_000
PRODUCTS_AN_OUTPUT = 50  # what NumPy spends on each output, beside its products


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick
class Job:
    """What is asked of two arrays of one rank, whose other axes broadcast."""

    mode: str
    correlates: bool
    axis: int = 0
    dtype: np.dtype | None = None  # of the result, if not what the arrays give
    max_lag: int | None = None
    strategy: str | None = None
    in_c_order: bool = True  # or else the result lies as the signal does


job_of = lru_cache(dispatch.PLANS_KEPT)(Job)


class _Window(NamedTuple):
    """Part of the full convolution."""

    start: int
    outputs: int


def window_of(job: Job, first: int, second: int) -> _Window:
    """What a job keeps, for arrays of these lengths."""
    shorter, longer = sorted((first, second))
    if job.mode == "same":
        start, count = (second - 1) // 2, first
    elif job.mode == LONGER:  # NumPy exchanges the arrays, and reverses a correlation afterwards
        start, count = (shorter - (not job.correlates or first >= second)) // 2, longer
    elif job.mode == "valid":
        start, count = shorter - 1, longer - shorter + 1
    else:
        start, count = 0, first + second - 1
    if job.max_lag is None:
        return _Window(start, count)
    no_lag = second - 1
    low, high = max(start, no_lag - job.max_lag), min(start + count, no_lag + job.max_lag + 1)
    return _Window(low, max(high - low, 0))


def dtype_of(first: np.dtype, second: np.dtype) -> np.dtype:
    return first if first.kind == second.kind == "b" else result_dtype(first, second)


def _lying_as(signal: Form, shape: Shape, dtype: np.dtype) -> tuple[Form, Shape, Shape]:
    """A result's form, with the shape to allocate and the transposition that gives it."""
    long = [axis for axis, size in enumerate(signal.shape) if size > 1 and signal.strides[axis]]
    moved = dict(zip(long, signal.outermost_first(long), strict=True))
    order = [moved.get(axis, axis) for axis in range(len(shape))]
    stored = Form.in_c_order(tuple(shape[axis] for axis in order), dtype)
    back = tuple(map(order.index, range(len(order))))
    return Form(shape, tuple(stored.strides[i] for i in back), dtype), stored.shape, back


def _by_numpy(first: Form, second: Form, job: Job) -> Compute | None:
    """For complex taps on a line so short that nothing else starts as soon as NumPy ends."""
    is_real = "c" not in (first.dtype.kind, second.dtype.kind)
    if is_real or len(first.shape) > 1 or job.dtype or job.max_lag is not None:
        return None
    w, x = sorted((second, first), key=lambda form: form.shape)
    products = window_of(job, *x.shape, *w.shape).outputs * (w.shape[0] + PRODUCTS_AN_OUTPUT)
    if w.dtype.kind != "c" or products > COMPLEX_SETUP or (job.mode == "same" and x is not first):
        return None
    function: Any = numpy_correlate if job.correlates else numpy_convolve
    return keeps_subnormals(partial(function, mode="same" if job.mode == LONGER else job.mode))


@lru_cache(dispatch.PLANS_KEPT)
def _filtering(
    x: Form, w: Form, job: Job, window: _Window, backward: bool, threads: int
) -> Compute:
    """`x` is at least as long as `w`."""
    axis, rank, dtype = job.axis, len(x.shape), job.dtype or result_dtype(x.dtype, w.dtype)
    taps = w.shape[axis]
    fir = Fir(axis, taps, taps - 1 - window.start, window.outputs, backward, "open")
    if rank == 1 and window.outputs:
        y = Form((window.outputs,), (dtype.itemsize,), dtype)
        return routes.allocating(routes.plan(x, y, w, fir, dtype, threads, job.strategy), y)

    shape = fir.result_shape(tuple(map(max, x.shape, w.shape)))
    if not window.outputs:
        return lambda *arrays: np.empty(shape, dtype)
    like = Form.in_c_order(shape, dtype) if job.in_c_order else x
    y, stored, back = _lying_as(like, shape, dtype)
    allocate = allocator(stored, dtype)
    line: tuple[slice | int, ...] = ()
    if w.count(range(rank)) == taps:  # one filter for all lines
        line = tuple(slice(None) if other == axis else 0 for other in range(rank))
        one = Form((taps,), (w.strides[axis],), w.dtype)
        run = routes.plan(x, y, one, fir, dtype, threads, job.strategy)
    else:
        run = keeps_subnormals(partial(dispatched.run, fir, job.strategy))

    def compute(signal: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        result = allocate().transpose(back)
        run(signal, result, kernel[line])
        return result

    return compute


def _convolving(first: Form, second: Form, job: Job, window: _Window, threads: int) -> Compute:
    if first.shape[job.axis] >= second.shape[job.axis]:
        return _filtering(first, second, job, window, True, threads)
    compute = _filtering(second, first, job, window, True, threads)
    return lambda a, b: compute(b, a)


def _plan_numbers(first: Form, second: Form, job: Job, threads: int) -> Compute:
    axis = job.axis
    window = window_of(job, first.shape[axis], second.shape[axis])
    if not job.correlates:
        return _convolving(first, second, job, window, threads)
    reverse = along(axis, slice(None, None, -1))
    if second.dtype.kind == "c":

        def with_conjugate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            b = b[reverse].conj()
            return _convolving(first, Form.of(b), job, window, threads)(a, b)

        return with_conjugate
    if first.shape[axis] >= second.shape[axis]:
        return _filtering(first, second, job, window, False, threads)
    strides = tuple(-step if other == axis else step for other, step in enumerate(second.strides))
    compute = _filtering(second._replace(strides=strides), first, job, window, True, threads)
    return lambda a, b: compute(b[reverse], a)


def plan(first: Form, second: Form, job: Job, threads: int) -> Compute:
    """For arrays of numbers that are not empty."""
    if (job.dtype or dtype_of(first.dtype, second.dtype)).kind == "b":
        count = _plan_numbers(first, second, replace(job, dtype=FLOAT32), threads)
        return lambda a, b: count(a, b).astype(bool)  # sums of zeros are exactly zero
    return _by_numpy(first, second, job) or _plan_numbers(first, second, job, threads)


def is_ordinary(array: Form) -> bool:
    """Whether it has samples, of a type that kernels take."""
    return array.dtype.kind in "biufc" and array.dtype.char not in "gG" and 0 not in array.shape


@lru_cache(dispatch.PLANS_KEPT)
def for_lines(
    first_shape: Shape,
    first_strides: Shape,
    first_dtype: np.dtype,
    second_shape: Shape,
    second_strides: Shape,
    second_dtype: np.dtype,
    job: Job,
    threads: int,
) -> Compute | None:
    """The plan for two ordinary 1-D arrays, or None. Its key is flat, which shows on short ones."""
    first = Form(first_shape, first_strides, first_dtype)
    second = Form(second_shape, second_strides, second_dtype)
    if len(first_shape) == len(second_shape) == 1 and is_ordinary(first) and is_ordinary(second):
        return plan(first, second, job, threads)
    return None


_remembered = lru_cache(dispatch.PLANS_KEPT)(plan)


def compute(first: np.ndarray, second: np.ndarray, job: Job) -> np.ndarray:
    return _remembered(Form.of(first), Form.of(second), job, pool.threads)(first, second)
