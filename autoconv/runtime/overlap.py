"""Whether arrays share bytes: at one address, or through two maps of one file or shared memory."""

import os
import sys
import weakref
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..system.maps import files_between, page_is_private

SEARCH_STEPS = 1000  # for an element that two interleaved arrays share; then they count as sharing
WORTH_ASKING = 1 << 16  # bytes; fewer are copied sooner than the system says what is mapped


class _Map(NamedTuple):
    """Part of a file or of shared memory."""

    file: Hashable  # None if it could be any
    origin: int  # the address that the file's first byte would have


_maps_of_holders: dict[int, list[_Map]] = {}


def _outline(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int, at: int) -> Any:
    """An array for comparing addresses, which must never be read."""
    layout = {"shape": shape, "strides": strides, "typestr": f"V{itemsize}", "data": (at, True)}
    return np.asarray(SimpleNamespace(__array_interface__=layout))


@lru_cache(256)
def overlaps_itself(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Exactly: axes may interleave in any way that gives each element its own bytes."""
    anywhere = sys.maxsize // 2
    for axis in range(len(shape) if all(shape) else 0):
        # Two elements that meet, and differ first on this axis, still meet if moved to its start.
        rest = _outline(shape[axis:], strides[axis:], itemsize, anywhere)
        if np.shares_memory(rest[:1], rest[1:]):
            return True
    return False


def _holder(array: np.ndarray) -> np.ndarray | None:
    """The array that `array` is a view of, unless NumPy allocated it, and so it is mapped once."""
    link: Any = array
    while link is not None:
        if isinstance(link, np.ndarray):
            array, link = link, link.base
        else:
            link = link.obj if type(link) is memoryview else getattr(link, "base", None)
    return None if array.flags.owndata else array


def _is_private(array: np.ndarray) -> bool:
    """A quick way to tell other libraries' ordinary memory from a map. False if in doubt."""
    array.item(0)  # brings its page in
    return page_is_private(array.ctypes.data)


def _maps_by_python(holder: np.ndarray) -> list[_Map]:
    """For systems that do not list a process's maps."""
    import mmap

    if isinstance(holder, np.memmap) and holder.filename:
        with suppress(OSError):
            status = os.stat(holder.filename)
            return [_Map((status.st_dev, status.st_ino), holder.ctypes.data - holder.offset)]
    owner = getattr(holder.base, "obj", holder.base)
    return [_Map(None, 0)] if isinstance(owner, mmap.mmap) else []


def _maps(holder: np.ndarray) -> list[_Map]:
    """Remembered for as long as the array lives, since it keeps its memory in place."""
    maps = _maps_of_holders.get(id(holder))
    if maps is None:
        try:
            maps = [_Map(*found) for found in files_between(*byte_bounds(holder))]
        except OSError:
            maps = _maps_by_python(holder)
        weakref.finalize(holder, _maps_of_holders.pop, id(holder), None).atexit = False
        _maps_of_holders[id(holder)] = maps
    return maps


def _meet_in_file(written: np.ndarray, its_map: _Map, read: np.ndarray, read_map: _Map) -> bool:
    if its_map.file is None or read_map.file is None:
        return True
    if its_map.file != read_map.file:
        return False
    moved_to = read.ctypes.data - read_map.origin + its_map.origin
    moved = _outline(read.shape, read.strides, read.itemsize, moved_to)
    return np.may_share_memory(written, moved, SEARCH_STEPS)  # type: ignore[arg-type]


def may_change(written: np.ndarray, *arrays: np.ndarray | None) -> bool:
    """Whether writing to one array could change any of the others."""
    holder = _holder(written)
    for read in arrays:
        if read is None:
            continue
        if np.may_share_memory(written, read, SEARCH_STEPS):  # type: ignore[arg-type]
            return True
        if holder is None or (read_holder := _holder(read)) is None:
            continue
        if written.nbytes < WORTH_ASKING:
            return True
        if id(holder) not in _maps_of_holders and _is_private(written):
            holder = None
        elif any(
            _meet_in_file(written, its_map, read, read_map)
            for its_map in _maps(holder)
            for read_map in _maps(read_holder)
        ):
            return True
    return False
