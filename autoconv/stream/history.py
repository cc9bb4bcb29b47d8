"""The samples that a stream keeps for later outputs to read."""

import math

import numpy as np

from ..runtime.arrays import empty

ROOM = 1 << 15  # samples, over all rows


class History:
    """Samples `start` to `stop` of a signal, with room to append."""

    def __init__(self, like: np.ndarray, dtype: np.dtype) -> None:
        self.buffer = np.empty((*like.shape[:-1], 0), dtype)
        self.start = self.stop = 0

    def make_room(self, count: int, needed_from: int, dtype: np.dtype) -> None:
        """Drop the samples before `needed_from`, so that `count` more fit."""
        needed_from = min(max(needed_from, self.start), self.stop)
        kept = self.buffer[..., needed_from - self.start : self.stop - self.start]
        # Room for many chunks makes moves rare, but a buffer that outgrows the cache costs more.
        spare = min(16 * count, ROOM // max(1, math.prod(kept.shape[:-1])))
        size = kept.shape[-1] + max(kept.shape[-1] // 2 + spare, count)
        least = kept.shape[-1] + max(count, (size - kept.shape[-1]) // 2)
        if dtype != kept.dtype or not least <= self.buffer.shape[-1] <= 4 * size:
            self.buffer = empty((*kept.shape[:-1], size), dtype)
        self.buffer[..., : kept.shape[-1]] = kept
        self.start = needed_from

    def window(self, start: int, stop: int) -> np.ndarray:
        return self.buffer[..., start - self.start : stop - self.start]
