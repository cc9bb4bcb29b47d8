"""`scipy.signal`'s convolve and correlate, along one axis of an array of any rank."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from . import dispatch
from .arguments import Shape, as_array, check_layer, checked_dtype, result_dtype, variant
from .calls import Call, call_for
from .runtime.arrays import contiguous
from .runtime.subnormals import flushing, unflushed
from .runtime.threads import pool

__all__ = ["convolve", "correlate"]

MODES = ("full", "same", "valid")


class _Recipe(NamedTuple):
    """How arrays with time last become those of a `conv1d` call, and its result an answer.

    An axis that only the signal has is the batch, one that both have is the groups, and one that
    only the taps have is the output channels.
    """

    call: Call
    input_shape: Shape
    weight_shape: Shape
    order: tuple[int, ...] | None  # that sorts the axes into those kinds, unless they are already
    result_shape: Shape


def _extent(mode: str, length: int, taps: int) -> tuple[int, int]:
    """The first sample of the full convolution that a mode keeps, and how many."""
    if mode == "same":
        return (taps - 1) // 2, length
    return (
        (0, length + taps - 1)
        if mode == "full"
        else (min(length, taps) - 1, abs(length - taps) + 1)
    )


@dispatch.remembered
def _recipe(
    shapes: tuple[Shape, Shape],
    dtypes: tuple[np.dtype, np.dtype],
    mode: str,
    swapped: bool,
    aligned: bool,
    threads: int,
) -> _Recipe:
    """`shapes` and `dtypes` are those of the arrays that serve as the input and the weight."""
    rank = max(map(len, shapes))
    (*x_rows, length), (*tap_rows, taps) = ((1,) * (rank - len(s)) + s for s in shapes)
    start, count = _extent(mode, taps, length) if swapped else _extent(mode, length, taps)
    kinds = [0 if t == 1 else 2 if x == 1 else 1 for x, t in zip(x_rows, tap_rows, strict=True)]
    rows = [t if kind else x for x, t, kind in zip(x_rows, tap_rows, kinds, strict=True)]
    batch, groups, c_out = (
        math.prod(size for size, kind in zip(rows, kinds, strict=True) if kind == wanted)
        for wanted in range(3)
    )
    order = sorted(range(len(rows)), key=kinds.__getitem__)
    weight_shape, padding = (groups * c_out, 1, taps), (taps - 1 - start, start + count - length)
    layer = check_layer(weight_shape, None, dtypes[1:], 1, 0, 1, groups, "zeros", None)
    layer = variant(layer, padding=padding, open_ends=True)  # "same" may crop swapped arrays
    return _Recipe(
        call_for(layer, (batch, groups, length), dtypes[0], aligned, threads),
        (batch, groups, length),
        weight_shape,
        None if order == sorted(order) else (*order, len(rows)),
        (*(rows[axis] for axis in order), count),
    )


@dispatch.remembered
def _one_row(
    length: int, size: int, x: np.dtype, taps: np.dtype, mode: str, aligned: bool, threads: int
) -> Call | None:
    """The call for two 1-D arrays, if they need no check or rearrangement beyond this."""
    if not 0 < size <= length or mode not in MODES or not {x.kind, taps.kind} <= set("biuf"):
        return None
    return _recipe(((length,), (size,)), (x, taps), mode, False, aligned, threads).call


def _time_last(x: np.ndarray, taps: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Both arrays with time last, and where it was, counted from the end."""

    def refuse(reason: str) -> ValueError:
        return ValueError(f"x of shape {x.shape} and taps of shape {taps.shape} {reason}")

    if not x.ndim or not taps.ndim:
        raise refuse("must both have at least one dimension")
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise TypeError(f"axis must be an integer, not {axis!r}")
    axis = normalize_axis_index(operator.index(axis), x.ndim) - x.ndim
    if 1 < taps.ndim < -axis:
        raise refuse("do not both have the axis to filter along")
    moved = [a if axis == -1 or a.ndim == 1 else np.moveaxis(a, axis, -1) for a in (x, taps)]
    pairs = zip(*(a.shape[-2::-1] for a in moved), strict=False)
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise refuse("do not broadcast together, apart from the axis to filter along")
    return moved[0], moved[1], axis


def _filter_any(
    x: np.ndarray, taps: np.ndarray, mode: str, axis: int, correlating: bool
) -> np.ndarray:
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    if taps.ndim != 1 or not x.ndim or type(axis) is not int or axis != -1:
        x, taps, axis = _time_last(x, taps, axis)
    if x.dtype.kind != "f" or taps.dtype.kind != "f":
        checked_dtype("x", x.dtype)
        if checked_dtype("taps", taps.dtype).kind == "c" and correlating:
            taps = taps.conj()
    length, size = x.shape[-1], taps.shape[-1]
    if not x.size or not taps.size:
        if not length or not size:
            raise ValueError(f"{'taps' if length else 'x'} has no samples along the axis")
        shape = *np.broadcast_shapes(x.shape[:-1], taps.shape[:-1]), _extent(mode, length, size)[1]
        return np.moveaxis(np.empty(shape, result_dtype(x.dtype, taps.dtype)), -1, axis)

    weight = taps if correlating else taps[..., ::-1]
    swapped = size > length
    if swapped:
        x, weight = weight[..., ::-1], x[..., ::-1]
    call, input_shape, weight_shape, order, result_shape = _recipe(
        (x.shape, weight.shape),
        (x.dtype, weight.dtype),
        mode,
        swapped,
        x.flags.aligned,
        pool.threads,
    )
    if order:
        x, weight = (a[(None,) * (len(order) - a.ndim)].transpose(order) for a in (x, weight))
    x = x.reshape(input_shape)
    if x.strides[2] > 16 and x.size > input_shape[2]:
        x = contiguous(x, x.dtype)  # or each row would read every cache line
    y = call.allocate()
    call.run(x, call.plan.pack(weight.reshape(weight_shape), None), y)
    y = y.reshape(result_shape)
    if order:
        y = y.transpose(np.argsort(order))
    return y if axis == -1 else np.moveaxis(y, -1, axis)


def _filter(signal: Any, kernel: Any, mode: str, axis: int, correlating: bool) -> np.ndarray:
    if flushing():
        return unflushed(_filter, signal, kernel, mode, axis, correlating)
    x = signal if type(signal) is np.ndarray else as_array("x", signal)
    taps = kernel if type(kernel) is np.ndarray else as_array("taps", kernel)
    # On a short signal, the steps of the general case take longer than the sum itself.
    if x.ndim == 1 == taps.ndim and type(mode) is str and type(axis) is int and axis == -1:
        call = _one_row(len(x), len(taps), x.dtype, taps.dtype, mode, x.flags.aligned, pool.threads)
        if call is not None:
            weight = taps[None, None] if correlating else taps[None, None, ::-1]
            y = call.allocate()
            call.run(x[None, None], call.plan.pack(weight, None), y)
            return y[0, 0]
    return _filter_any(x, taps, mode, axis, correlating)


def convolve(x: ArrayLike, taps: ArrayLike, mode: str = "full", axis: int = -1) -> np.ndarray:
    """Convolve along one axis. On 1-D arrays this is ``scipy.signal.convolve``.

    Parameters
    ----------
    x : array_like
    taps : array_like
        1-D for one filter. Otherwise it has the filters along the same axis as `x`, and its other
        axes broadcast against those of `x`.
    mode : "full", "same" or "valid"
        "same" has the length of `x`, also when `taps` is longer.
    axis : int
        Of `x`.

    Examples
    --------
    >>> convolve([1, 2, 3], [1, 10])
    array([ 1, 12, 23, 30])
    >>> convolve([[1, 2, 3], [1, 2, 3]], [[1, 1], [1, -1]], mode="valid")
    array([[3, 5],
           [1, 1]])
    """
    return _filter(x, taps, mode, axis, False)


def correlate(x: ArrayLike, taps: ArrayLike, mode: str = "full", axis: int = -1) -> np.ndarray:
    """As `convolve`, with `taps` reversed and conjugated, like ``scipy.signal.correlate``.

    Examples
    --------
    >>> correlate([1, 2, 3], [1, 10])
    array([10, 21, 32,  3])
    """
    return _filter(x, taps, mode, axis, True)
