"""Maxima and means of windows. A vector holds neighbouring outputs, in time or across channels."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ..problem import Problem
from .copy import copy_matrix, covering
from .lanewise import Floats
from .language import Value, ceil_div, greater, inline, invoke, kernel, lanes, lesser, real, step
from .pool_job import STAGED_COLUMNS, STAGED_ROWS, PoolJob
from .records import Operands, Reals, Word
from .values import Axis
from .vectors import Int, Pointer, Variable, Vec, either, join, load_columns, repeat, spaced, target

SHUFFLED_HOPS = 3  # windows at most this far apart are picked from whole vectors
SIDE_BY_SIDE = 4  # vectors, which share the work of a loop and hide each other's delays
LONG_WINDOW = 4  # vectors; from here on, a window repays combining the lanes of a vector

Load = Callable[[Pointer], Vec]


class Taps(Value):
    """Those of a window that lie inside the signal."""

    count: Word
    step: Word
    divisor: Word  # of their sum, for a mean


class Reduction(NamedTuple):
    combine: Callable[[Vec, Vec], Vec]
    identity: float
    divides: bool


def _maximum(a: Vec, b: Vec) -> Vec:
    return Floats.of(a).maximum(Floats.of(b)).vectors()[0]


REDUCTIONS = {"max": Reduction(_maximum, -math.inf, False), "avg": Reduction(Vec.__add__, 0, True)}


def _shuffled(hop: int) -> Load:
    """Loads lanes that are `hop` apart. It reads nothing past the last of them."""
    size = target.lanes
    starts = [min(part * size, (hop - 1) * (size - 1)) for part in range(hop)]
    parts = [lane * hop // size for lane in range(size)]
    order = [part * size + lane * hop - starts[part] for lane, part in enumerate(parts)]
    return lambda first: join([(first + start).load() for start in starts]).pick(order)


def _gathered(offsets: list[Int]) -> Load:
    return lambda first: join([(first + offset).load(1) for offset in offsets])


def _turned(offsets: list[Int]) -> Callable[[Pointer], list[Vec]]:
    """Loads `quad` adjacent taps for each lane."""
    return lambda first: load_columns([first + offset for offset in offsets])


class Window(NamedTuple):
    """How to combine the samples of a window, in each lane of a vector."""

    reduction: Reduction
    taps: Int
    tap_step: Int
    sum_block: Int

    def combined(self, firsts: list[Pointer], load: Load, load_quad: Any = None) -> list[Vec]:
        """A vector for each of `firsts`. `load` reads one tap, and `load_quad` several."""
        combine, identity, _ = self.reduction
        in_quads = self.taps - self.taps % target.quad

        def fresh() -> list[Variable]:
            return [Variable(Vec.constant(identity)) for _ in firsts]

        def quad_from(first: Pointer) -> Vec:
            places = spaced(first, self.tap_step, target.quad)
            vectors = load_quad(first) if load_quad else list(map(load, places))
            while len(vectors) > 1:
                vectors = list(map(combine, vectors[::2], vectors[1::2]))
            return vectors[0]

        def take_in(totals: list[Variable], vectors: Iterable[Vec]) -> None:
            for total, vector in zip(totals, vectors, strict=True):
                total.set(combine(vector, total.get()))

        totals = fresh()
        for start in repeat(0, in_quads, self.sum_block):
            blocks = fresh()
            for tap in repeat(start, (start + self.sum_block).at_most(in_quads), target.quad):
                take_in(blocks, (quad_from(first + tap * self.tap_step) for first in firsts))
            take_in(totals, (block.get() for block in blocks))
        for tap in repeat(in_quads, self.taps):
            take_in(totals, (load(first + tap * self.tap_step) for first in firsts))
        return [total.get() for total in totals]

    def combined_alone(self, first: Pointer) -> Vec:
        """One number, for one window of adjacent samples that fill a vector at least."""
        combine, identity, _ = self.reduction
        size, left = target.lanes, self.taps % target.lanes
        by_vectors = self._replace(taps=self.taps // size, tap_step=Int.constant(size))
        # The last vector overlaps the others, and only its new lanes count.
        back_from_end = Vec(target.vector([float(lane) for lane in reversed(range(size))]))
        is_new = back_from_end.less(real(left).spread())
        last = is_new.choose((first + (self.taps - size)).load(), Vec.constant(identity))
        return combine(by_vectors.combined([first], Pointer.load)[0], last).fold(combine)


def _first_of(conditions: dict[Any, Int], otherwise: Any) -> Iterator[Any]:
    """Branches at run time, each traced with its key. The first whose condition holds is taken."""
    (key, condition), *later = conditions.items()
    for holds in either(condition):
        if holds or not later:
            yield key if holds else otherwise
        else:
            yield from _first_of(dict(later), otherwise)


def _groups(count: Int) -> Iterator[list[Int]]:
    """Starts of vectors that cover `count`, several at once while they last."""
    size, group = target.lanes, SIDE_BY_SIDE * target.lanes
    in_groups = count - count % group
    for start in repeat(0, in_groups, group):
        yield [start + offset for offset in range(0, group, size)]
    for start in repeat(in_groups, count, size):
        yield [start.at_most(count - size)]


def _combine_rows(
    window: Window, to: Pointer, x: Pointer, rows: Axis, count: Int, hop: Int, divisor: Int
) -> None:
    size, adjacent_taps = target.lanes, window.tap_step.equals(1)

    def finished(total: Vec, by: Vec) -> Vec:
        return (
            Vec(target.builder.fdiv(total.value, by.value)) if window.reduction.divides else total
        )

    def each_row() -> Iterator[tuple[Pointer, Pointer]]:
        return ((to + row * rows.to, x + row * rows.source) for row in repeat(0, rows.count))

    by = real(divisor)
    ways: dict[Any, Int] = {1: hop.equals(1) & (count >= size)}
    ways["alone"] = adjacent_taps & (window.taps >= LONG_WINDOW * size)
    ways |= {n: hop.equals(n) & (count >= size) for n in range(2, SHUFFLED_HOPS + 1)}
    ways |= {"masked": hop.equals(1), "turned": adjacent_taps}
    for way in _first_of(ways, "gathered"):
        if way == "alone":
            for line, first in each_row():
                for i in repeat(0, count):
                    line[i] = finished(window.combined_alone(first + i * hop), by)
        elif isinstance(way, int):
            for line, first in each_row():
                for places in _groups(count):
                    totals = window.combined([first + i * way for i in places], _shuffled(way))
                    for i, total in zip(places, totals, strict=True):
                        (line + i).store(finished(total, by.spread()))
        else:
            # Lanes that have no window of their own repeat the last one.
            filled = count.at_most(size)
            offsets = [(filled - 1).at_most(lane) * hop for lane in range(size)]
            load = (
                partial(Pointer.load_first, count=filled) if way == "masked" else _gathered(offsets)
            )
            load_quad = _turned(offsets) if way == "turned" else None
            for line, first in each_row():
                for i in covering(count, filled):
                    (total,) = window.combined([first + i * hop], load, load_quad)
                    (line + i).store_first(finished(total, by.spread()), filled)


def combiner(kind: str) -> Callable[..., Any]:
    """A kernel that pools rows of `count` windows, which are `hop` apart, into adjacent results."""

    @inline
    def combine_rows(
        to: Pointer, x: Pointer, rows: Axis, count: Int, hop: Int, taps: Taps, block: Int
    ) -> None:
        window = Window(REDUCTIONS[kind], taps.count, taps.step, block)
        _combine_rows(window, to, x, rows, count, hop, taps.divisor)

    def combine(
        to: Reals, x: Reals, rows: Axis, count: int, hop: int, taps: Taps, block: int
    ) -> None:
        combine_rows(to, x, rows, count, hop, taps, block)

    return combine


@kernel
def merit(axis: Axis) -> int:
    """How well an axis suits the lanes of a vector: by its loads first, and then by its stores."""
    count, hop = axis.count, axis.source
    speed = 8 if hop == 1 else 4 if 1 < hop <= SHUFFLED_HOPS and count >= lanes() else 2
    return lesser(count, lanes()) * speed + (1 if axis.to == 1 else 0)


@kernel
def pool_block(
    job: PoolJob, to: Reals, x: Reals, staged: Reals, rows: Axis, columns: Axis, taps: Taps
) -> None:
    """Pool along two axes, which are as for `copy`. All windows have the same taps."""
    if merit(rows) > merit(columns):
        rows, columns = columns, rows
    hop = columns.source
    if columns.to == 1:
        invoke(job.combine, to, x, rows, columns.count, hop, taps, job.sum_block)
        return
    for column in range(0, columns.count, STAGED_COLUMNS):
        count = lesser(columns.count - column, STAGED_COLUMNS)
        for row in range(0, rows.count, STAGED_ROWS):
            some = Axis(lesser(rows.count - row, STAGED_ROWS), to=count, source=rows.source)
            first = x + row * rows.source + column * hop
            invoke(job.combine, staged, first, some, count, hop, taps, job.sum_block)
            corner = to + row * rows.to + column * columns.to
            copy_matrix(
                corner, staged, Axis(some.count, rows.to, count), Axis(count, columns.to, 1)
            )


@kernel
def pool_task(
    p: Problem, job: PoolJob, a: Operands, scratch: Reals, index: int, previous: int
) -> None:
    if p.outputs <= 0:
        return
    row_block, time_block = divmod(index, ceil_div(p.outputs, job.width))
    item_block, channel_block = divmod(row_block, ceil_div(p.groups, job.channels))
    first_item, channel = item_block * job.items, channel_block * job.channels
    channels = Axis(lesser(job.channels, p.groups - channel), step(a.y, 1), step(a.x, 1))
    x_time, y_time = step(a.x, 2), step(a.y, 2)
    stop = lesser((time_block + 1) * job.width, p.outputs)
    # Windows before this one end inside the signal.
    inside_stop = lesser(
        ceil_div(p.length + p.pad_left - (p.taps - 1) * p.dilation, p.stride), stop
    )

    for item in range(first_item, lesser(first_item + job.items, p.batch)):
        x = a.x.data + item * step(a.x, 0) + channel * step(a.x, 1)
        y = a.y.data + item * step(a.y, 0) + channel * step(a.y, 1)
        t = time_block * job.width
        while t < stop:
            first = t * p.stride - p.pad_left
            count, taps, divisor = inside_stop - t, p.taps, p.taps
            if first < 0 or count <= 0:  # a window that reads padding goes by itself
                skipped = greater(ceil_div(-first, p.dilation), 0)
                taps = greater(lesser(ceil_div(p.length - first, p.dilation), p.taps) - skipped, 0)
                padded = lesser(p.length + job.right_padding - first, p.taps)
                count, divisor = 1, padded if job.counts_padding else taps
                first += skipped * p.dilation
            times = Axis(count, y_time, p.stride * x_time)
            window = Taps(taps, p.dilation * x_time, divisor)
            pool_block(job, y + t * y_time, x + first * x_time, scratch, channels, times, window)
            t += count
