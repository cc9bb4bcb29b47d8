"""The samples that a stream keeps for later outputs to read."""

import math
from collections.abc import Callable
from functools import partial
from operator import setitem
from typing import NamedTuple

import numpy as np

from ..runtime.arrays import copy, empty

ROOM = 1 << 12  # samples, over all rows
MOST_CHUNKS = 16  # that room is made for
SHORT_ROW = 256  # samples
WORTH_THREADS = 1 << 15  # samples of a chunk; each thread then finds its rows in its own cache


class Arrival(NamedTuple):
    """How a chunk enters the buffer, from one state of it."""

    move: Callable[[], None] | None  # takes the samples still needed to the front
    put: Callable[[np.ndarray], None]
    dropped: int
    added: int


class History:
    """Samples `start` to `stop` of a signal, with room to append."""

    def __init__(self, rows: tuple[int, ...], dtype: np.dtype) -> None:
        self.buffer = np.empty((*rows, 0), dtype)
        self.start = self.stop = 0

    def has_room(self, count: int) -> bool:
        return self.stop - self.start + count <= self.buffer.shape[-1]

    def _move(self, count: int, start: int) -> Callable[[], None]:
        """Takes the samples from `start` to the front of a buffer that suits chunks of `count`."""
        kept = self.window(start, self.stop)
        *rows, length = kept.shape
        # Room for many chunks makes moves rare, but a buffer that outgrows the cache costs more.
        spare = min(MOST_CHUNKS * count, ROOM // max(1, math.prod(rows)))
        size = length + max(length // 2 + spare, count)
        least = length + max(count, (size - length) // 2)
        if not least <= self.buffer.shape[-1] <= 4 * size:
            self.buffer = empty((*rows, size), kept.dtype)
        elif self.buffer.shape[-1] <= SHORT_ROW + 2 * length and self.buffer.flags.c_contiguous:
            # NumPy is slow on many short rows, and copies rows that overlap twice.
            flat, dropped = self.buffer.reshape(-1), start - self.start
            return partial(setitem, flat[: flat.size - dropped], ..., flat[dropped:])
        return partial(setitem, self.buffer[..., :length], ..., kept)

    def arrival(self, count: int, needed_from: int | None) -> Arrival:
        """For `count` samples. Those before `needed_from` make way, if it is given."""
        move, start = None, self.start
        if needed_from is not None:
            start = min(max(needed_from, start), self.stop)
            move = self._move(count, start)
        room = self.buffer[..., self.stop - start : self.stop - start + count]
        put = partial(setitem, room, ...) if room.size < WORTH_THREADS else partial(copy, room)
        return Arrival(move, put, start - self.start, count)

    def append(self, arrival: Arrival, chunk: np.ndarray) -> None:
        move, put, dropped, added = arrival
        if move:
            move()
        put(chunk)
        self.start += dropped
        self.stop += added

    def convert(self, dtype: np.dtype) -> None:
        if dtype != self.buffer.dtype:
            self.buffer = self.window(self.start, self.stop).astype(dtype)

    def window(self, start: int, stop: int) -> np.ndarray:
        return self.buffer[..., start - self.start : stop - self.start]
