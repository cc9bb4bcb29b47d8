"""NumPy's ways to index, reshape, lengthen and join, on traced values."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..problem import CIRCULAR, REFLECT, REPLICATE, ZEROS
from .arithmetic import result_type, storage_for
from .graph import BATCH, NotFusable, Window
from .recording import spread
from .sizes import Assumptions, Size, symbol
from .symbols import Symbol, shown, size_of
from .values import BOOL, Value, aligned, shared_axes

PAD_MODES = {"constant": ZEROS, "reflect": REFLECT, "edge": REPLICATE, "wrap": CIRCULAR}


def transpose(a: Value, axes: Any = None) -> Value:
    return a.transposed(range(a.ndim)[::-1] if axes is None else axes)


def _order_after(function: Any, a: Value, *arguments: Any, **options: Any) -> Value:
    """For a function of NumPy's that only reorders axes, which it is asked to do to a model."""
    model = np.broadcast_to(0, range(a.ndim))
    return a.transposed(function(model, *arguments, **options).shape)


def swapaxes(a: Value, axis1: int, axis2: int) -> Value:
    return _order_after(np.swapaxes, a, axis1, axis2)


def moveaxis(a: Value, source: Any, destination: Any) -> Value:
    return _order_after(np.moveaxis, a, source, destination)


def expand_dims(a: Value, axis: Any) -> Value:
    for each in sorted(normalize_axis_tuple(axis, a.ndim + np.size(axis))):
        a = a.with_unit_axis(each)
    return a


def as_unit_axis(a: Value, axis: int) -> Value:
    """An axis that is 1 long in this call is taken to be so in all that the trace serves."""
    if not a.recording.assumptions.equal(a.sizes[axis], 1):
        raise ValueError(f"cannot squeeze axis {axis} of an array of shape {a.example_shape}")
    if axis == a.time_axis:
        return replace(a, view=a.view._replace(length=1), time_axis=None)
    return replace(a, batch_axis=None) if axis == a.batch_axis else a


def squeeze(a: Value, axis: Any = None) -> Value:
    if axis is None:
        at_least, equal = a.recording.assumptions.at_least, a.recording.assumptions.equal
        axis = [i for i, n in enumerate(a.sizes) if not at_least(n, 2) and equal(n, 1)]
    for each in sorted(normalize_axis_tuple(axis, a.ndim), reverse=True):
        a = as_unit_axis(a, each).without_axis(each)
    return a


def _place(index: Any, length: Size, assumptions: Assumptions) -> Size:
    """Where one end of a slice falls."""
    place = size_of(index)
    if assumptions.at_least(place, 0):
        return assumptions.least(place, length)
    return assumptions.greatest(length + place, 0)


def _sliced(a: Value, axis: int, part: slice) -> Value:
    assumptions, size = a.recording.assumptions, a.sizes[axis]
    step = 1 if part.step is None else part.step.__index__()
    is_symbolic = isinstance(part.start, Symbol) or isinstance(part.stop, Symbol)
    if axis not in (a.batch_axis, a.time_axis) and not is_symbolic:
        return replace(a, channels=a.channels[(*[slice(None)] * axis, part)])
    if step < 1:
        raise NotFusable("reversing time or the batch cannot be fused")
    start = 0 if part.start is None else _place(part.start, size, assumptions)
    stop = size if part.stop is None else _place(part.stop, size, assumptions)
    if (start, stop, step) == (0, size, 1):
        return a
    a.check_movable(axis)
    if axis != a.time_axis:
        first, end = (shown(size, assumptions).__index__() for size in (start, stop))
        return _sliced(a, axis, slice(first, end, step))
    length = assumptions.greatest(stop - start, 0)
    a = replace(a, view=a.view._replace(shift=a.view.shift + start, length=length))
    if step > 1:
        return a.holding(a.recording.gather([a.flat()], -(-length // step), Window(down=step)))
    return a.settled()


def _picked(a: Value, axis: int, index: Any) -> Value:
    assumptions, size, place = a.recording.assumptions, a.sizes[axis], size_of(index)
    if axis == a.batch_axis and assumptions.value(size) == 1:
        a, size = as_unit_axis(a, axis), 1
    a.check_movable(axis)
    if not assumptions.at_least(place, 0):
        place += size
    if not (assumptions.at_least(place, 0) and assumptions.at_least(size, place + 1)):
        raise IndexError(f"index {index} is out of bounds for axis {axis} of {a.example_shape}")
    if axis == a.time_axis:
        a = replace(a, view=a.view._replace(shift=a.view.shift + place, length=1), time_axis=None)
    else:
        a = replace(a, channels=a.channels.take([shown(place, assumptions).__index__()], axis))
    return a.without_axis(axis)


def take(a: Value, indices: Any, axis: int) -> Value:
    axis = normalize_axis_index(axis, a.ndim)
    if isinstance(indices, Value) or axis in (a.batch_axis, a.time_axis) or np.ndim(indices) != 1:
        raise NotFusable("indexing with an array cannot be fused, except to pick channels")
    return replace(a, channels=a.channels[(*[slice(None)] * axis, indices)])


def getitem(a: Value, index: Any) -> Value:
    parts = list(index) if isinstance(index, tuple) else [index]
    used = sum(part is not None and part is not ... for part in parts)
    if used > a.ndim:
        raise IndexError(f"too many indices for an array of shape {a.example_shape}")
    picks = [part for part in parts if not isinstance(part, slice | None | type(...))]
    axis, rest = 0, a.ndim - used
    for part in parts:
        if type(part) is not bool and isinstance(part, int | np.integer | Symbol):
            a = _picked(a, axis, part)
            continue
        if part is None:
            a = a.with_unit_axis(axis)
        elif isinstance(part, slice):
            a = _sliced(a, axis, part)
        elif part is not ...:
            if len(picks) > 1:
                raise NotFusable("indexing with an array and another index cannot be fused")
            a = take(a, part, axis)
        axis += rest if part is ... else 1
    return a


def flip(m: Value, axis: Any = None) -> Value:
    for each in normalize_axis_tuple(range(m.ndim) if axis is None else axis, m.ndim):
        m = _sliced(m, each, slice(None, None, -1))
    return m


def split(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    axis, assumptions = normalize_axis_index(axis, ary.ndim), ary.recording.assumptions
    cuts = indices_or_sections
    if isinstance(cuts, int | np.integer):
        size, count = ary.sizes[axis], int(cuts)
        if not assumptions.equal(size % count, 0):
            raise ValueError(f"axis {axis} of {ary.example_shape} has no {count} equal parts")
        cuts = [shown(size // count * i, assumptions) for i in range(1, count)]
    return [_sliced(ary, axis, slice(*ends)) for ends in pairwise([None, *cuts, None])]


def reshape(a: Value, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Value:
    """The batch stays first and alone. Time stays whole, though channels may lie end to end."""
    shape = newshape if shape is None else shape
    sizes = [size_of(n) for n in (shape if np.iterable(shape) else [shape])]
    assumptions, length = a.recording.assumptions, a.view.length
    example = np.broadcast_to(0, a.example_shape).reshape([*map(assumptions.value, sizes)]).shape
    refusal = NotFusable(
        f"reshaping {a.example_shape} to {example} cannot be fused: a network can regroup "
        "channels, or set them end to end along time, but not divide time or move the batch"
    )
    if order != "C":
        raise refusal
    if a.batch_axis is not None and not sizes:
        a = as_unit_axis(a, a.batch_axis)
    if a.batch_axis is not None and (a.batch_axis or example[0] != a.example_shape[0]):
        if a.example_shape[a.batch_axis] != 1:
            raise refusal
        a = as_unit_axis(a, a.batch_axis)

    counts, wanted = list(example), list[Size](example)
    if a.batch_axis is not None:
        counts[0], wanted[0] = 1, symbol(BATCH)
    time_axis = None
    if a.time_axis is not None:
        after = prod(a.channels.shape[a.time_axis + 1 :])
        fitting = [
            axis
            for axis in range(a.batch_axis is not None, len(counts))
            if prod(counts[axis + 1 :]) == after
            and prod(counts[:axis])
            and a.channels.size % (prod(counts[:axis]) * after) == 0
        ]
        if not fitting:
            raise refusal
        # Where the length is 1 several axes fit, and it is the one that is not a plain number.
        time_axis = max(
            fitting, key=lambda axis: (sizes[axis] != example[axis], example[axis] != 1)
        )
        counts[time_axis] = a.channels.size // (prod(counts[:time_axis]) * after)
        wanted[time_axis] = counts[time_axis] * length
    for size, needed in zip(sizes, wanted, strict=True):
        if size != -1 and not assumptions.equal(size, needed):
            raise refusal
    return replace(a, channels=a.channels.reshape(counts), time_axis=time_axis)


def along_time(a: Value, axis: int) -> Value | None:
    """The value with `axis` as its time, if that is so or it is a last axis of one sample."""
    a.check_movable(axis)
    is_held = a.time_axis is None and axis == a.ndim - 1 and a.channels.shape[axis] == 1
    return replace(a, time_axis=axis) if axis == a.time_axis or is_held else None


def repeat(a: Value, repeats: Any, axis: int | None = None) -> Value:
    if axis is None:
        raise NotFusable("repeat without an axis cannot be fused")
    axis, recording = normalize_axis_index(axis, a.ndim), a.recording
    if isinstance(repeats, Symbol) and a.example_shape[axis] == 1 and axis != a.batch_axis:
        a = as_unit_axis(a, axis)
        if a.time_axis is None:  # a held value, on whichever axis it is spread over time
            a = replace(a, time_axis=axis)
    if (signal := along_time(a, axis)) is None:
        return replace(a, channels=a.channels.repeat(repeats, axis))
    if not isinstance(repeats, Symbol) and np.size(repeats) != 1:
        raise NotFusable("repeat with a count for each sample cannot be fused")
    times = repeats.size if isinstance(repeats, Symbol) else size_of(np.ravel(repeats)[0])
    if not recording.assumptions.at_least(times, 0):
        raise ValueError("repeats must not be negative")
    view = signal.flat()
    if view.length == 1 or times == 0:
        return signal.holding(recording.elementwise("copy", spread(view, view.channels, times)))
    times = shown(times, recording.assumptions).__index__()
    window = Window(times - 1, times - 1, up=times)
    return signal.holding(recording.gather([view], view.length * times, window))


def broadcast_to(array: Value, shape: Any) -> Value:
    assumptions, array = array.recording.assumptions, array.with_rank(len(shape))
    np.broadcast_to(
        np.broadcast_to(0, array.example_shape), [assumptions.value(size_of(n)) for n in shape]
    )
    for axis, size in enumerate(shape):
        if array.sizes[axis] == size_of(size):
            continue
        if size_of(size) == symbol(BATCH):
            view, recording = as_unit_axis(array, axis).flat(), array.recording
            copied = recording.add("copy", [view], view.channels, view.length, batched=True)
            array = array.holding(copied, batch_axis=axis)
        elif array.sizes[axis] == 1 or not assumptions.equal(array.sizes[axis], size_of(size)):
            array = repeat(as_unit_axis(array, axis), size, axis)
    return array


def stack(arrays: Sequence[Any], axis: int = 0) -> Value:
    return concatenate(
        [expand_dims(a, axis) if isinstance(a, Value) else np.expand_dims(a, axis) for a in arrays],
        axis,
    )


def _join_channels(values: Sequence[Value], axis: int) -> Value:
    views = [value.flat() for value in values]
    joined, firsts = values[0].recording.gather(views, views[0].length), [0]
    for view in views:
        firsts.append(firsts[-1] + view.channels)
    numbers = [
        np.arange(*ends).reshape(value.channels.shape)
        for ends, value in zip(pairwise(firsts), values, strict=True)
    ]
    return replace(values[0], view=joined, channels=np.concatenate(numbers, axis))


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Value:
    if axis is None:
        raise NotFusable("concatenate without an axis cannot be fused")
    dtype, shapes = (
        result_type(arrays),
        [getattr(a, "example_shape", None) or np.shape(a) for a in arrays],
    )
    axis = normalize_axis_index(axis, len(shapes[0]))
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"shapes {shapes} cannot be concatenated along axis {axis}")
    values = aligned(arrays, storage_for(dtype, arrays, "concatenate"))
    recording, (batch_axis, time_axis) = values[0].recording, shared_axes(values)
    for value in values:
        value.check_movable(axis)
        for other, (size, first) in enumerate(zip(value.sizes, values[0].sizes, strict=True)):
            if other != axis:
                recording.assumptions.equal(size, first)
    axes = {"batch_axis": batch_axis, "time_axis": time_axis, "is_bool": dtype == BOOL}
    values = [replace(value, **axes) for value in values if value.channels.size]  # type: ignore[arg-type]
    if axis != time_axis:
        return _join_channels(values, axis).settled()
    if any(value.channels.shape[axis] != 1 for value in values):
        raise NotFusable("concatenate sets channels against time")
    joined, *others = (value.flat() for value in values)
    for view in others:
        joined = recording.inlay(joined, 0, recording.pad(view, joined.length, 0))
    return values[0].holding(joined)


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    return np.broadcast_to(np.array(given, object), (rank, 2)).tolist()


def _pad_time(a: Value, widths: list[Size], mode: int, fillings: list[Any]) -> Value:
    recording, view = a.recording, a.flat()
    if mode != ZEROS and not recording.assumptions.at_least(view.length, 1):
        raise ValueError("an empty axis can only be padded with a constant")
    if all(filling == 0 for filling in fillings):
        return a.holding(recording.pad(view, *widths, mode))  # type: ignore[call-arg, arg-type]
    for width, filling, is_left in zip(widths, fillings, (True, False), strict=True):
        if width != 0:
            outer = recording.filled_like(view._replace(length=view.length + width), filling)
            view = recording.inlay(view, width if is_left else 0, outer)
    return a.holding(view)


def _pad_channels(a: Value, axis: int, widths: Any, mode: str, fillings: list[Any]) -> Value:
    pairs = [widths if each == axis else (0, 0) for each in range(a.ndim)]
    if mode != "constant":
        return replace(a, channels=np.pad(a.channels, pairs, mode))  # type: ignore[call-overload]
    view = a.view._replace(channels=1)
    before, after = (
        replace(a, view=a.recording.filled_like(view, filling), channels=np.zeros(shape, int))
        for width, filling in zip(widths, fillings, strict=True)
        for shape in [(*a.channels.shape[:axis], width, *a.channels.shape[axis + 1 :])]
    )
    return _join_channels([part for part in (before, a, after) if part.channels.size], axis)


def pad(array: Value, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Value:
    if mode not in PAD_MODES:
        raise NotFusable(f"pad with mode {mode!r} cannot be fused")
    assumptions = array.recording.assumptions
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, array.ndim): n for axis, n in pad_width.items()}
        pad_width = [_pairs(by_axis.get(axis, 0), 1)[0] for axis in range(array.ndim)]
    fillings = np.array(_pairs(constant_values, array.ndim), array.dtype).tolist()
    for axis, pair in enumerate(_pairs(pad_width, array.ndim)):
        widths = list(map(size_of, pair))
        if not all(assumptions.at_least(width, 0) for width in widths):
            raise ValueError("pad_width must not be negative")
        if widths == [0, 0]:
            continue
        if signal := along_time(array, axis):
            array = _pad_time(signal, widths, PAD_MODES[mode], fillings[axis])
        else:
            array = _pad_channels(array, axis, [n.__index__() for n in pair], mode, fillings[axis])
    return array
