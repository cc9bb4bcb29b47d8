"""The usual stream step, with chunks of one shape, worked out once rather than for each chunk."""

import math
from itertools import cycle

import numpy as np

from ..calls import call_for
from ..runtime.arrays import copy
from ..runtime.threads import pool
from .history import History
from .parts import Part

CHEAP_TO_MOVE = 1 << 13  # samples, over all rows
SHORT_ROW = 64
WORTH_THREADS = 1 << 15  # samples


def is_worthwhile(shape: tuple[int, ...], kept: int) -> bool:
    """Each step moves the kept samples, which must not cost much more than the chunk."""
    return kept <= 4 * shape[-1] or kept * math.prod(shape[:-1]) <= CHEAP_TO_MOVE


class Steady:
    """Two buffers take turns to hold the `kept` last samples followed by a chunk."""

    def __init__(
        self, history: History, part: Part, chunk: np.ndarray, kept: int, position: int
    ) -> None:
        count, layer, dtype = chunk.shape[-1], part.layer, history.buffer.dtype
        self.history, self.count, self.outputs = history, count, count // layer.stride
        self.conditions = chunk.shape, chunk.dtype, pool.threads
        first = part.first_read(position) - (history.stop - kept)
        read = slice(first, first + (self.outputs - 1) * layer.stride + part.span)
        buffers = np.zeros((2, *chunk.shape[:-1], kept + count), dtype)
        buffers[0, ..., count:] = history.window(history.stop - kept, history.stop)
        history.buffer, history.start = buffers[0], history.stop - kept - count

        turns = []
        for new, old in (buffers[::-1], buffers):
            moved = new[..., :kept], old[..., count:]
            if kept + count <= SHORT_ROW:  # NumPy is slow on many short rows
                moved = new.reshape(-1)[:-count], old.reshape(-1)[count:]
            turns.append((new, *moved, new[..., kept:], new[..., read]))
        self.turns, self.is_large = cycle(turns), chunk.size >= WORTH_THREADS
        self.call = call_for(layer, turns[0][-1].shape, dtype, True, pool.threads)
        self.packed = part.weights.packed_for(self.call.plan)

    def step(self, chunk: np.ndarray) -> np.ndarray:
        history, call = self.history, self.call
        y = call.allocate()
        history.buffer, head, tail, body, window = next(self.turns)
        if self.is_large:  # each thread then finds its rows in its own cache
            copy(head, tail)
            copy(body, chunk)
        else:
            head[...] = tail
            body[...] = chunk
        history.start += self.count
        history.stop += self.count
        call.run(window, self.packed, y)
        return y
