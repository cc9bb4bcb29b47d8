"""`scipy.signal`'s convolve and correlate, along one axis of an array of any rank."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from . import dispatch
from .arguments import as_array, check_layer
from .calls import Call, call_for
from .runtime.subnormals import flushing, unflushed
from .runtime.threads import pool
from .specification import Layer, Shape, checked_dtype, result_dtype, variant

__all__ = ["convolve", "correlate"]

MODES = ("full", "same", "valid")

View = Callable[[np.ndarray], np.ndarray]


class _Recipe(NamedTuple):
    """How arrays with time last become those of a `conv1d` call, and its result an answer.

    An axis that only the signal has is the batch, one that both have is the groups, and one that
    only the taps have is the output channels.
    """

    layer: Layer
    rows: Shape  # the batch and the groups
    as_input: View
    as_weight: View
    as_answer: View


def _extent(mode: str, length: int, taps: int) -> tuple[int, int]:
    """The first sample of the full convolution that a mode keeps, and how many."""
    if mode == "same":
        return (taps - 1) // 2, length
    return (
        (0, length + taps - 1)
        if mode == "full"
        else (min(length, taps) - 1, abs(length - taps) + 1)
    )


def _to_three_axes(
    shape: Shape, rows: Shape, order: list[int], sizes: Shape, backward: bool
) -> View:
    """Broadcasts rows of `shape` to `rows`, sorts their axes, and merges those into `sizes`."""
    time = slice(None, None, -1 if backward else 1)
    if not rows:
        return operator.itemgetter((None, None, time))  # quicker, which shows on short signals
    index, axes = (*(None,) * (len(order) - len(shape)), ..., time), (*order, len(order))

    def view(array: np.ndarray) -> np.ndarray:
        array = array[index]
        if array.shape[:-1] != rows:
            array = np.broadcast_to(array, (*rows, array.shape[-1]))
        return array.transpose(axes).reshape(*sizes, -1)

    return view


def _length(array: np.ndarray) -> int:
    return array.shape[-1]


def _nesting(array: np.ndarray) -> Shape:
    """The axes from the outermost in memory to the innermost, unless they are in C's order."""
    if array.ndim == 1 or array.flags.c_contiguous:
        return ()
    long = [axis for axis in range(-array.ndim, 0) if array.shape[axis] > 1]
    return tuple(sorted(long, key=lambda axis: -abs(array.strides[axis]))) if -1 in long else ()


def _channels_last(allocate: Callable[[], np.ndarray]) -> np.ndarray:
    batch, channels, length = (y := allocate()).shape
    return y.reshape(batch, length, channels).swapaxes(1, 2)


def _from_three_axes(rows: list[int], order: list[int]) -> View:
    if not rows:
        return operator.itemgetter((0, 0))
    sizes, axes = [rows[axis] for axis in order], (*np.argsort(order).tolist(), len(order))
    return lambda y: y.reshape(*sizes, -1).transpose(axes)


@dispatch.remembered
def _recipe(
    shapes: tuple[Shape, Shape],
    dtype: np.dtype,
    taps: int,
    padding: tuple[int, int],
    backward: tuple[bool, bool],
    nesting: Shape,
) -> _Recipe:
    """`shapes` are the rows of the input and the weight, and `backward` says which to reverse.

    Axes that the input's `nesting` has inside time are groups, as in a channels-last array.
    """
    rank = max(map(len, shapes))
    x_rows, tap_rows = ((1,) * (rank - len(s)) + s for s in shapes)
    kinds = [0 if t == 1 else 2 if x == 1 else 1 for x, t in zip(x_rows, tap_rows, strict=True)]
    rows = list(map(max, x_rows, tap_rows))
    depths = {rank + 1 + axis: depth for depth, axis in enumerate(nesting)}
    for axis, depth in depths.items():
        if depth > depths[rank]:
            kinds[axis] = 1
    weight_rows = tuple(size if kind else 1 for size, kind in zip(rows, kinds, strict=True))
    batch, groups, c_out = (
        math.prod(size for size, kind in zip(rows, kinds, strict=True) if kind == wanted)
        for wanted in range(3)
    )
    order = sorted(range(len(rows)), key=lambda axis: (kinds[axis], depths.get(axis, 0)))
    layer = check_layer((groups * c_out, 1, taps), None, (dtype,), 1, 0, 1, groups, "zeros", None)
    return _Recipe(
        variant(layer, padding=padding, open_ends=True),  # "same" may crop swapped arrays
        (batch, groups),
        _to_three_axes(shapes[0], x_rows, order, (batch, groups), backward[0]),
        _to_three_axes(shapes[1], weight_rows, order, (groups * c_out, 1), backward[1]),
        _from_three_axes(rows, order),
    )


@dispatch.remembered
def _call(
    x: Shape,
    taps: Shape,
    dtypes: tuple[np.dtype, np.dtype],
    aligned: tuple[bool, bool],
    nesting: Shape,
    mode: str,
    correlating: bool,
    threads: int,
) -> tuple[Call, bool, View, View, View]:
    """With whether the taps are the longer and so serve as the input, and the recipe's views."""
    checked_dtype("x", dtypes[0])
    checked_dtype("taps", dtypes[1])
    swapped = taps[-1] > x[-1]
    start, count = _extent(mode, x[-1], taps[-1])
    signal, kernel = (taps, x) if swapped else (x, taps)
    padding = kernel[-1] - 1 - start, start + count - signal[-1]
    backward = (correlating, True) if swapped else (False, not correlating)
    shapes = signal[:-1], kernel[:-1]
    layer, rows, *views = _recipe(
        shapes, dtypes[not swapped], kernel[-1], padding, backward, nesting
    )
    shape, time_inside = (*rows, signal[-1]), nesting[-1:] in ((), (-1,))
    layouts = not time_inside, not time_inside
    call = call_for(layer, shape, dtypes[swapped], aligned[swapped], threads, layouts)
    if not time_inside:  # the answer lies as the signal does
        call = replace(call, allocate=partial(_channels_last, call.allocate))
    return call, swapped, views[0], views[1], views[2]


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


def _empty_answer(x: np.ndarray, taps: np.ndarray, mode: str) -> np.ndarray:
    dtype = result_dtype(checked_dtype("x", x.dtype), checked_dtype("taps", taps.dtype))
    length, size = x.shape[-1], taps.shape[-1]
    if not length or not size:
        raise ValueError(f"{'taps' if length else 'x'} has no samples along the axis")
    rows = np.broadcast_shapes(x.shape[:-1], taps.shape[:-1])
    return np.empty((*rows, _extent(mode, length, size)[1]), dtype)


def _filter(signal: Any, kernel: Any, mode: str, axis: int, correlating: bool) -> np.ndarray:
    if flushing():
        return unflushed(_filter, signal, kernel, mode, axis, correlating)
    x = signal if type(signal) is np.ndarray else as_array("x", signal)
    taps = kernel if type(kernel) is np.ndarray else as_array("taps", kernel)
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    if taps.ndim != 1 or not x.ndim or type(axis) is not int or axis != -1:
        x, taps, axis = _time_last(x, taps, axis)
    if correlating and taps.dtype.kind == "c":
        taps = taps.conj()
    if x.size and taps.size:
        aligned = x.flags.aligned, taps.flags.aligned
        nesting = () if x.ndim == 1 == taps.ndim else _nesting(max(x, taps, key=_length))
        call, swapped, as_input, as_weight, as_answer = _call(
            x.shape,
            taps.shape,
            (x.dtype, taps.dtype),
            aligned,
            nesting,
            mode,
            correlating,
            pool.threads,
        )
        if swapped:
            x, taps = taps, x
        y = as_answer(call.compute(as_input(x), as_weight(taps), None))
    else:
        y = _empty_answer(x, taps, mode)
    return y if axis == -1 else np.moveaxis(y, -1, axis)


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
