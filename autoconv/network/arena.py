"""A network's memory: places for its values, and the blocks that hold them between calls."""

from bisect import insort
from collections.abc import Iterable
from typing import NamedTuple

from ..kernels.launch_records import SLOT
from ..problem import INT64, round_up
from ..runtime.launcher import odd_lines
from ..runtime.memory import aligned_empty
from .graph import Node

KEPT_BYTES = 1 << 28  # by one network between calls, over all the threads that call it
LINE = 64  # bytes
PAGE = 4096
STAGGER = 5 * LINE  # between places, so that equal positions in two are in different cache sets


class Shape(NamedTuple):
    """How a value lies in its place, in bytes."""

    item_step: int
    channel_step: int
    time_step: int
    size: int

    @classmethod
    def of(cls, node: Node, items: int, samples: int, channels_last: bool) -> "Shape":
        itemsize, channels = node.dtype.itemsize, node.channels
        if channels_last:
            steps = round_up(samples * channels * itemsize, LINE), itemsize, channels * itemsize
        else:
            row = itemsize * (odd_lines(samples, min(itemsize, LINE)) if samples > 1 else 1)
            steps = channels * row, row, itemsize
        return cls(steps[0] * node.batched, *steps[1:], steps[0] * (items if node.batched else 1))


class Lifetime(NamedTuple):
    key: object
    size: int
    first: int  # the steps that use it
    last: int


def placed(lifetimes: Iterable[Lifetime]) -> tuple[dict[object, int], int]:
    """The offset of each, and the bytes of all. Those that are in use together do not overlap.

    Each takes the lowest gap that it fits, so the same few places are used, and stay in cache.
    """
    offsets, total = {}, 0
    taken: list[tuple[int, int, int]] = []  # start, end and last step
    for key, size, first, last in sorted(lifetimes, key=lambda lifetime: lifetime.first):
        taken = [place for place in taken if place[2] >= first]
        offset, size = 0, round_up(size, PAGE if size > PAGE else LINE) + STAGGER * (size > PAGE)
        for start, end, _ in taken:
            if start - offset >= size:
                break
            offset = end
        insort(taken, (offset, offset + size, last))
        offsets[key], total = offset, max(total, offset + size)
    return offsets, total


class Needs(NamedTuple):
    """In words."""

    table: int
    workspace: int
    store: int


class Arena:
    """The memory of one call at a time.

    The table has the call's sizes and arrays. The workspace has each thread's local values, and
    the store has the values that are kept whole.
    """

    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self.table, self.workspace, self.store = (aligned_empty(max(n, SLOT), INT64) for n in needs)
        self.table_bytes, self.bytes = self.table.data, INT64.itemsize * sum(needs)


class Arenas:
    """Those that no call is using. Taking and giving back are each one atomic step of a list."""

    def __init__(self) -> None:
        self._spare: list[Arena] = []

    def take(self, needs: Needs) -> Arena:
        try:
            arena = self._spare.pop()
        except IndexError:
            return Arena(needs)
        have = arena.needs
        if have[0] >= needs[0] and have[1] >= needs[1] and have[2] >= needs[2]:
            return arena
        del arena
        return Arena(Needs(*map(max, have, needs)))

    def give_back(self, arena: Arena) -> None:
        spare = self._spare
        if arena.bytes + (sum(other.bytes for other in spare[:]) if spare else 0) <= KEPT_BYTES:
            spare.append(arena)
