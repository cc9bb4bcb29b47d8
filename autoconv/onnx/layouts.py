"""What each axis of a value means, which ONNX does not say and `fuse` must be told.

A layout has a letter for each axis: N for the batch, C for channels, T for time, and 1 for a unit
axis beside those. A small c or t is an axis known to have one element.
So a convolution gives "NCT", or "NC1T" if it was exported as 2-D.

Layouts decide which nodes a region takes and how it passes its arguments, never what it computes.
Each rule here gives a node's layout from that of its first input, or raises `Left`.
Its other parameters are the node's attributes and inputs; an input that varies is `VARIES`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .engine import Left

VARIES: Any = object()
UNBOUNDED = ((1 << 31) - 1, (1 << 63) - 1)  # as a slice's end: all the rest, in either direction
# What a value may turn out to be when it is known only by where it goes.
USUAL = ("NCT", "NTC", "NC1T", "NCT1", "N1TC", "NT1C", "NcT", "NT", "NC")


def integers(values: Any) -> list[Any]:
    """An attribute or an input, as a list of ints, or in a trace of ints and symbols."""
    if values is VARIES:
        raise Left("its parameters vary")
    return [] if values is None else np.asarray(values).ravel().tolist()


def positions(axes: Any, rank: int) -> list[int]:
    listed = integers(axes)
    if not all(-rank <= axis < rank for axis in listed):
        raise Left("its axes do not fit the rank that was expected")
    return [axis % rank for axis in listed]


def _past_the_batch(axes: Any, rank: int) -> list[int]:
    found = positions(axes, rank)
    if not found or 0 in found:
        raise Left("it works along the batch axis")
    return found


def _without(layout: str, axes: Sequence[int]) -> str:
    return "".join(role for axis, role in enumerate(layout) if axis not in axes)


def time_axis(layout: str) -> int:
    return layout.upper().index("T")


def same(layout: str, **_: Any) -> str:
    return layout


def broadcast(layouts: Sequence[str]) -> str:
    """Of an elementwise result."""
    widest = max(layouts, key=lambda layout: (len(layout), sum(map(str.isupper, layout))))
    if any(layout.upper() != widest.upper() for layout in layouts):
        raise Left("its inputs have their axes in different orders")
    return "".join(min(roles) for roles in zip(*layouts, strict=True))  # capitals sort first


def channels_first(layout: str, **_: Any) -> str:
    if layout[1:2] not in ("C", "c"):
        raise Left("its second axis is not the channels")
    return layout


def channels_last(layout: str, **_: Any) -> str:
    if layout[-1] not in "Cc":
        raise Left("its last axis is not the channels")
    return layout[:-1] + "C"


def matrix_product(layout: str, b: Any, transA: int = 0, **_: Any) -> str:
    if b.ndim != 2 or transA:
        raise Left("it is not a product with a constant matrix")
    return channels_last(layout)


def along(layout: str, axis: int = 0, **_: Any) -> str:
    """Of an operator that changes the size of one axis."""
    (axis,) = _past_the_batch(axis, len(layout))
    if layout[axis] not in "CcTt":
        raise Left("it works along neither channels nor time")
    return layout[:axis] + layout[axis].upper() + layout[axis + 1 :]


def split(layout: str, axis: int = 0, **_: Any) -> str:
    if layout[_past_the_batch(axis, len(layout))[0]] != "C":
        raise Left("it splits another axis than the channels")
    return layout


def sliced(
    layout: str, starts: Any, ends: Any, axes: Any = None, steps: Any = None, **_: Any
) -> str:
    """Exporters write ``x[:, a:b]`` as a slice of each axis, and that of the batch takes it all."""
    found = positions(range(len(integers(starts))) if axes is None else axes, len(layout))
    if 0 in found:
        start, end, step = (
            integers(v)[found.index(0)] if v is not None else 1 for v in (starts, ends, steps)
        )
        if start != 0 or end not in UNBOUNDED or step != 1:
            raise Left("it slices the batch")
    return layout


def gather(layout: str, indices: Any, axis: int = 0, **_: Any) -> str:
    if indices.ndim:
        raise Left("it gathers more than one index")
    return _without(layout, _past_the_batch(axis, len(layout)))


def transpose(layout: str, perm: Any = None, **_: Any) -> str:
    if not perm or perm[0] != 0 or sorted(perm) != list(range(len(layout))):
        raise Left("it moves the batch axis")
    return "".join(layout[axis] for axis in perm)


def squeeze(layout: str, axes: Any = None, **_: Any) -> str:
    dropped = _past_the_batch(axes, len(layout))
    if any(layout[axis] == "T" for axis in dropped):
        raise Left("it drops the time axis")
    return _without(layout, dropped)


def unsqueeze(layout: str, axes: Any = None, **_: Any) -> str:
    roles = list(layout)
    for axis in sorted(_past_the_batch(axes, len(layout) + len(integers(axes)))):
        missing = [role for role in "ct" if role not in roles and role.upper() not in roles]
        roles.insert(axis, missing[0] if missing else "1")
    return "".join(roles)


def reduction(layout: str, axes: Any = None, keepdims: int = 1, **_: Any) -> str:
    reduced = _past_the_batch(axes, len(layout))
    if not keepdims:
        return _without(layout, reduced)
    return "".join(role.lower() if axis in reduced else role for axis, role in enumerate(layout))


def global_pool(layout: str, **_: Any) -> str:
    return reduction(channels_first(layout), range(2, len(layout)))


def layer_norm(layout: str, axis: int = -1, **_: Any) -> str:
    _past_the_batch(axis, len(layout))
    return layout


def flatten(layout: str, axis: int = 1, **_: Any) -> str:
    kept = [role for role in layout[1:] if role in "CT"]
    if axis != 1 or len(kept) != 1:
        raise Left("it merges axes")
    return "N" + kept[0]


def reshape(layout: str, shape: Any, **_: Any) -> str:
    """The batch stays first, and channels and time stay in order, as unit axes come and go.

    A size that is copied from a value's shape is given as the letter of that axis.
    """
    first, *sizes = integers(shape) or [VARIES]
    sizes = [layout[1 + i : 2 + i] if size == 0 else size for i, size in enumerate(sizes)]
    units = [1 + i for i, size in enumerate(sizes) if size in (1, "c", "t", "1")]
    others = [size for size in sizes if size not in (1, "c", "t", "1")]
    roles = [role for role in layout[1:] if role in "CT"]
    if len(others) != len(roles) or not all(
        size == role or isinstance(size, int) or (size is VARIES and role != "N")
        for size, role in zip([first, *others], ["N", *roles], strict=True)
    ):
        raise Left("it merges or splits axes")
    kept = "N" + "".join(roles)
    return unsqueeze(kept, units) if units else kept


def to_standard(x: Any, layout: str) -> Any:
    """A view as (N, C, T) of a value of this layout."""
    roles = layout.upper()
    if "1" in roles:
        x = np.squeeze(x, tuple(axis for axis, role in enumerate(roles) if role == "1"))
    if roles.replace("1", "") == "NTC":
        x = np.swapaxes(x, 1, 2)
    for axis in (1, 2):
        if "NCT"[axis] not in roles:
            x = np.expand_dims(x, axis)
    return x


def from_standard(x: Any, layout: str) -> Any:
    """The inverse of `to_standard`."""
    roles = layout.upper()
    if roles.replace("1", "") == "NTC":
        x = np.swapaxes(x, 1, 2)
    for axis in (2, 1):
        if "NCT"[axis] not in roles:
            x = np.squeeze(x, axis)
    for axis, role in enumerate(roles):
        if role == "1":
            x = np.expand_dims(x, axis)
    return x


def as_standard(function: Callable[[Any], Any], x: Any, layout: str) -> Any:
    """Apply a function of (N, C, T) to a value of this layout."""
    return from_standard(function(to_standard(x, layout)), layout)
