"""How large a box is, and what it costs. See `kernels/boxes.py`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from .. import dispatch, machine
from ..kernels.filter_records import ROW_SIDE
from ..problem import ceil_div
from ..runtime.launcher import tasks_wanted
from ..specification import Shape
from ..strategies.base import evenly

CYCLES_A_ROW = 30  # for each kernel that it goes through
CYCLES_A_FAR_ROW = 500  # that does not follow the last one in memory, so that fetching starts anew
CYCLES_A_NEAR_VECTOR, CYCLES_A_FAR_VECTOR = 1, 3  # to sweep it in level 1, and in level 2
CYCLES_A_TERM, CYCLES_A_SLIDING_TERM = 1.0, 0.5  # a load each, or only the multiplication
TERMS_OF_A_SWEEP = 6  # what one more costs
NARROWEST_MEAN = 8  # vectors; its later sweeps go a row at a time, and so need a whole tile
RADICES, MOST_LEVELS = range(3, 33), 4


def digits_of(taps: int, radix: int, levels: int) -> list[int]:
    """How many runs of 1, `radix`, `radix**2`... samples make up a window."""
    return [taps // radix**level % radix for level in range(levels)] + [taps // radix**levels]


@lru_cache(256)
def terms_of(taps: int, is_mean: bool) -> tuple[int, ...]:
    """For each of a filter's sweeps.

    A long mean first sums short runs of samples, then runs of those sums, and last takes some of
    each length. Unlike a running sum, that carries neither rounding nor a NaN out of the window.
    """
    ways = [(taps,)] + [
        (*[radix] * levels, sum(digits_of(taps, radix, levels)))
        for radix, levels in product(RADICES if is_mean else (), range(1, MOST_LEVELS + 1))
        if radix**levels < taps
    ]
    return min(ways, key=lambda terms: sum(terms) + TERMS_OF_A_SWEEP * len(terms))


class Filter(NamedTuple):
    """A `Fir` on a side of the box, without its length."""

    side: int
    taps: int
    before: int
    mode: int
    divisor: int

    @property
    def terms(self) -> tuple[int, ...]:
        return terms_of(self.taps, self.divisor == self.taps)


class Boxes(NamedTuple):
    """A job that is to be cut into boxes. A `block` is the outputs of one, along each side."""

    outputs: Shape
    depth: int
    filters: tuple[Filter, ...]
    itemsize: int

    @property
    def copies(self) -> int:
        """A mean's sums of runs are kept beside its samples."""
        return max(len(one.terms) for one in self.filters)

    def slides(self, one: Filter) -> bool:
        """Whether neighbouring sums of a filter's first sweep share enough loads to gain by it."""
        period, rest = divmod(machine.isa().lanes(self.itemsize), self.depth)
        return one.side != ROW_SIDE or (not rest and 2 * one.terms[0] >= 3 * period)

    def sizes(self, block: Sequence[int]) -> list[int]:
        """With the margins."""
        sizes = list(block)
        for one in self.filters:
            sizes[one.side] += one.taps - 1
        return sizes

    def bytes(self, block: Sequence[int]) -> int:
        return math.prod(self.sizes(block)) * self.depth * self.itemsize * self.copies

    def count(self, block: Sequence[int]) -> int:
        return math.prod(map(ceil_div, self.outputs, block))

    def cycles(self, block: Sequence[int], is_near: bool = True) -> float:
        """For all boxes. `is_near` says that one stays in the first-level cache."""
        sizes, lanes = self.sizes(block), machine.isa().lanes(self.itemsize)

        def sweep(each_row: float, each_vector: float) -> float:
            vectors = ceil_div(sizes[ROW_SIDE] * self.depth, lanes)
            each_vector += CYCLES_A_NEAR_VECTOR if is_near else CYCLES_A_FAR_VECTOR
            return math.prod(sizes[:ROW_SIDE]) * (each_row + vectors * each_vector)

        moving = CYCLES_A_FAR_ROW if block[ROW_SIDE] < self.outputs[ROW_SIDE] else CYCLES_A_ROW
        cycles = sweep(moving, 1)
        for one in self.filters:
            *runs, last = one.terms
            a_row = CYCLES_A_ROW if one.side == ROW_SIDE else 0
            a_term = CYCLES_A_SLIDING_TERM if self.slides(one) else CYCLES_A_TERM
            for run in runs:
                cycles += sweep(a_row, run * a_term)
                a_row, a_term = CYCLES_A_ROW, CYCLES_A_TERM
            sizes[one.side] -= one.taps - 1
            cycles += sweep(a_row, last * a_term)
        return self.count(block) * (cycles + sweep(moving, 1))

    def halved(self, block: Shape) -> Shape | None:
        """Along the side where that costs least for the room that it frees.

        None if margins would be most of any smaller box.
        """
        vectors = NARROWEST_MEAN if self.copies > 1 else 1
        unit, choices = max(1, vectors * machine.isa().lanes(self.itemsize) // self.depth), []
        for side, (outputs, size) in enumerate(zip(block, self.sizes(block), strict=True)):
            half = evenly(self.outputs[side], ceil_div(outputs, 2), unit if side == ROW_SIDE else 1)
            if (size - outputs) // 2 <= half < outputs:
                choices.append((*block[:side], half, *block[side + 1 :]))
        cycles, room = self.cycles(block), self.bytes(block)

        def price(new: Shape) -> float:
            return math.log(self.cycles(new) / cycles) / math.log(room / self.bytes(new))

        return min(choices, key=price, default=None)


@lru_cache(dispatch.PLANS_KEPT)
def best_block(boxes: Boxes, threads: int) -> tuple[Shape, float]:
    """With the cycles for all boxes."""
    profile, block = machine.profile(), boxes.outputs
    wanted = tasks_wanted(boxes.cycles(block), threads)
    found: list[tuple[float, Shape]] = []
    for room, is_near in (profile.level_2 * 3 // 4, False), (profile.depthwise_rows, True):
        while boxes.bytes(block) > room or boxes.count(block) < wanted:
            if (smaller := boxes.halved(block)) is None:
                break
            block = smaller
        found.append((boxes.cycles(block, is_near and boxes.bytes(block) <= room), block))
    cycles, block = min(found)
    return block, cycles
