"""The maximum or the mean of each window of a signal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import dispatch
from .arguments import Integer, as_array, integer
from .kernels.pool_job import STAGED_COLUMNS, STAGED_ROWS, PoolJob
from .problem import FLOAT32, FLOAT64, Problem, ceil_div, round_up, top_of
from .runtime import linker
from .runtime.arrays import contiguous, empty, native
from .runtime.launcher import launcher, tasks_wanted
from .runtime.memory import allocator
from .runtime.subnormals import flushing, unflushed
from .runtime.threads import caller
from .specification import Shape, checked_dtype

SHORTEST_SUM_BLOCK = 64  # samples
WHOLE_VECTORS = 16  # elements, on any CPU
CYCLES_A_RESULT, CYCLES_A_SAMPLE = 0.3, 0.15
EXACT_IN_FLOAT64 = 2**53


@dataclass(frozen=True)
class Pool:
    """A pooling's options, once they are checked."""

    kind: str  # "max" or "avg"
    taps: int
    stride: int
    padding: int  # on each side
    dilation: int = 1
    ceil_mode: bool = False
    count_include_pad: bool = False

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def outputs(self, length: Any) -> Any:
        """The result's length, not positive if the input is too short. It may be symbolic."""
        room = length + (2 * self.padding - self.span)
        if not self.ceil_mode:
            return room // self.stride + 1
        # A last window may overhang the padding, but must start before the signal ends.
        return np.minimum(room + (self.stride - 1), length + (self.padding - 1)) // self.stride + 1

    def checked_outputs(self, shape: Shape) -> int:
        """The result's length, if an input of this shape is allowed."""
        if len(shape) not in (2, 3) or 0 in shape[-2:]:
            raise ValueError(
                f"input must have shape (N, C, F) or (C, F), with C and F not 0, but has {shape}"
            )
        outputs = int(self.outputs(shape[-1]))
        if outputs < 1:
            raise ValueError(
                f"input of shape {shape} is too short for kernel_size={self.taps} with "
                f"dilation={self.dilation} and padding={self.padding}: there would be no output"
            )
        return outputs

    def problem(self, batch: int, channels: int, length: int, dtype: np.dtype) -> Problem:
        sizes = batch, channels, 1, 1, length, int(self.outputs(length))
        return Problem(*sizes, self.taps, self.stride, self.dilation, self.padding, dtype=dtype)

    def cycles(self, p: Problem) -> float:
        """About how long one thread takes."""
        return p.results * (CYCLES_A_RESULT + CYCLES_A_SAMPLE * min(self.taps, p.length))

    def launch(self, p: Problem, threads: int) -> Callable[..., int]:
        """A launch on `x` and `y` of any strides.

        Its tasks also take a problem with a smaller batch, length or outputs, and any `pad_left`.
        """
        cycles = self.cycles(p)
        wanted = tasks_wanted(cycles, threads)
        # Items are divided first, then the axis whose neighbours lie further apart.
        items, wanted = ceil_div(p.batch, wanted), ceil_div(wanted, p.batch)
        if p.channels_last_input:
            width, wanted = ceil_div(p.outputs, wanted), ceil_div(wanted, p.outputs)
            channels = round_up(ceil_div(p.groups, wanted), WHOLE_VECTORS)
        else:
            channels, wanted = ceil_div(p.groups, wanted), ceil_div(wanted, p.groups)
            width = round_up(ceil_div(p.outputs, wanted), WHOLE_VECTORS)
        job = PoolJob(
            linker.address("pooling.combiner", p.dtype.itemsize, self.kind),
            items,
            channels,
            width,
            round_up(max(SHORTEST_SUM_BLOCK, isqrt(self.taps)), WHOLE_VECTORS),
            int(self.count_include_pad),
            self.padding,
        )
        tasks = ceil_div(p.batch, items) * ceil_div(p.groups, channels) * ceil_div(p.outputs, width)
        scratch = STAGED_ROWS * STAGED_COLUMNS
        return launcher("pooling.pool_task", p, job, tasks, cycles, threads, scratch)


_pool = lru_cache(dispatch.PLANS_KEPT)(Pool)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _checked(
    kind: str, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any, counts: Any
) -> Pool:
    size, padding = integer("kernel_size", size), integer("padding", padding, 0)
    if padding > size // 2:
        raise ValueError(f"padding={padding} must be at most half of kernel_size={size}")
    unset = stride is None or (isinstance(stride, (tuple, list)) and not stride)
    return _pool(
        kind,
        size,
        size if unset else integer("stride", stride),
        padding,
        integer("dilation", dilation),
        _flag("ceil_mode", ceil_mode),
        _flag("count_include_pad", counts),
    )


_launch_for_range = lru_cache(dispatch.PLANS_KEPT)(Pool.launch)


@lru_cache(dispatch.PLANS_KEPT)
def _call_for(
    pool: Pool, shape: Shape, dtype: np.dtype, channels_last: bool, threads: int
) -> tuple[Callable[[], np.ndarray], Callable[..., int]]:
    """What allocates the result for an input of this shape, and what fills it."""
    *rows, length = shape
    allocate = allocator((*rows, pool.checked_outputs(shape)), dtype)
    batch, channels = (1, *rows)[-2:]
    p = pool.problem(batch, channels, top_of(length), dtype)
    p = p._replace(channels_last_input=int(channels_last))
    return allocate, _launch_for_range(pool, p, threads) if batch else lambda x, y: 0


def _of_floats(pool: Pool, x: np.ndarray) -> np.ndarray:
    """For an array that kernels can read."""
    channels_last = x.ndim > 1 and abs(x.strides[-1]) > abs(x.strides[-2])
    allocate, launch = _call_for(pool, x.shape, x.dtype, channels_last, caller.threads())
    y = allocate()
    if x.ndim == 3:
        launch(x, y)
    else:
        launch(x[None], y[None])
    return y


def _integer_maxima(pool: Pool, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A window that misses the signal, as a dilated one can, gives the dtype's least value."""
    least = 0 if dtype.kind == "b" else np.iinfo(dtype).min
    if dtype.itemsize == 8 and x.size and max(int(x.max()), -int(x.min())) > EXACT_IN_FLOAT64:
        values, ranks = np.unique(np.append(x, dtype.type(least)), return_inverse=True)
        found = _of_floats(pool, ranks[:-1].reshape(x.shape).astype(FLOAT64))
        return values[np.maximum(found, 0).astype(np.intp)]
    found = _of_floats(pool, native(x, np.promote_types(dtype, FLOAT32)))
    return np.maximum(found, least, out=found).astype(dtype)


def _of_other_dtype(pool: Pool, x: np.ndarray) -> np.ndarray:
    dtype = checked_dtype("input", x.dtype).newbyteorder("=")
    shape = *x.shape[:-1], pool.checked_outputs(x.shape)
    if dtype.kind in "biu":
        exact = pool.kind == "max"
        return _integer_maxima(pool, x, dtype) if exact else _of_floats(pool, native(x, FLOAT64))
    if np.finfo(dtype).bits > 64:
        raise TypeError(f"input has dtype {dtype}, but pooling is in float64 at most")
    if dtype.kind == "f":
        return contiguous(_of_floats(pool, native(x, np.promote_types(dtype, FLOAT32))), dtype)
    if pool.kind == "max":
        raise TypeError(f"input has dtype {dtype}, but complex numbers have no maximum")
    y = empty(shape, dtype)
    y.real, y.imag = pooled(pool, x.real), pooled(pool, x.imag)
    return y


def pooled(pool: Pool, input: Any) -> Any:
    """A pooling of a user's `input`, or of what stands in for it while a network is traced."""
    if hasattr(input, "through_layer"):
        return input.through_layer(pool)
    if flushing():
        return unflushed(pooled, pool, input)
    x = as_array("input", input)
    is_native = x.dtype in (FLOAT32, FLOAT64) and x.flags.aligned
    return _of_floats(pool, x) if is_native else _of_other_dtype(pool, x)


def max_pool1d(
    input: ArrayLike,
    kernel_size: Integer,
    stride: Integer | None = None,
    padding: Integer = 0,
    dilation: Integer = 1,
    ceil_mode: bool = False,
) -> np.ndarray:
    """The largest sample in each window, as PyTorch's ``max_pool1d``.

    Parameters
    ----------
    input : array_like, (N, C, F) or (C, F)
        Real numbers, in any layout.
    kernel_size, dilation : int
    stride : int, optional
        The default is `kernel_size`.
    padding : int
        On each side, and at most half of `kernel_size`. It is smaller than any sample.
    ceil_mode : bool
        Whether to keep a last window that runs past the end.

    Returns
    -------
    ndarray, (N, C, F_out) or (C, F_out)
        Of the input's dtype. A window that holds NaN gives NaN.

    Examples
    --------
    >>> max_pool1d([[1.0, 5.0, 2.0, 4.0, 3.0]], 2)
    array([[5., 4.]])
    >>> max_pool1d([[1, 5, 2, 4, 3]], 2, ceil_mode=True)
    array([[5, 4, 3]])
    """
    return pooled(_checked("max", kernel_size, stride, padding, dilation, ceil_mode, False), input)


def avg_pool1d(
    input: ArrayLike,
    kernel_size: Integer,
    stride: Integer | None = None,
    padding: Integer = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> np.ndarray:
    """The mean of each window, as PyTorch's ``avg_pool1d``.

    Parameters
    ----------
    input : array_like, (N, C, F) or (C, F)
    count_include_pad : bool
        Whether the padding counts as zeros, or is left out of the mean.

    The other parameters are as for `max_pool1d`.

    Returns
    -------
    ndarray, (N, C, F_out) or (C, F_out)
        Of the input's dtype. Integers and booleans give float64, as in ``numpy.mean``.

    Examples
    --------
    >>> avg_pool1d([[2.0, 4.0, 6.0, 8.0]], 2, padding=1)
    array([[1., 5., 4.]])
    >>> avg_pool1d([[2.0, 4.0, 6.0, 8.0]], 2, padding=1, count_include_pad=False)
    array([[2., 5., 8.]])
    """
    pool = _checked("avg", kernel_size, stride, padding, 1, ceil_mode, count_include_pad)
    return pooled(pool, input)
