"""Sums, squared deviations and extremes of lines of numbers, in one pass over memory.

A few rows are summarised while they are in cache. Summaries are merged in pairs, and those in pairs
again, so that rounding grows only with the logarithm of the length. A summary is two rows of
`MOST_LINES`: the sums or extremes, and then the sums of squared deviations from the mean.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from ..problem import Problem
from .copy import copy_matrix
from .elementwise import share_of
from .interpreter import words_on_stack
from .language import Value, ceil_div, greater, inline, invoke, kernel, lanes, lesser, real, step
from .network_records import LEVELS, MOST_LINES, ROWS_AT_ONCE, ReductionJob
from .records import Operands, Reals, Word
from .values import Axis
from .vectors import Int, Pointer, Variable, Vec, either, repeat, target

SUMMARY_SIZE = 2 * MOST_LINES
room_for_counts = words_on_stack(LEVELS)


class Lines(Value):
    data: Reals
    count: Word
    across: Word  # the step between lines
    length: Word
    along: Word


def _combiner(kind: str) -> Callable[[Vec, Vec], Vec]:
    def extreme(a: Vec, b: Vec) -> Vec:
        is_nan = Int(target.builder.fcmp_unordered("uno", b.value, b.value))
        return is_nan.choose(b, (a.less(b) if kind == "max" else b.less(a)).choose(b, a))

    return extreme if kind in ("max", "min") else Vec.__add__


def _summary(
    kind: str, vectors: Callable[[Vec], Iterator[Vec]], length: Int, fold: Callable[..., Vec]
) -> list[Vec]:
    """`vectors` loops over the numbers, with its argument in any lanes that are past their end."""
    combine = _combiner(kind)
    neutral = Vec.constant({"max": float("-inf"), "min": float("inf")}.get(kind, 0))
    total = Variable(neutral)
    for values in vectors(neutral):
        total.set(combine(total.get(), values))
    first = fold(total.get(), combine)
    if kind != "moments":
        return [first]
    mean, squares = _divided(first, real(length).spread()), Variable(neutral)
    for values in vectors(mean):
        squares.add((values - mean) * (values - mean))
    return [first, fold(squares.get(), combine)]


def _divided(a: Vec, b: Vec) -> Vec:
    return Vec(target.builder.fdiv(a.value, b.value))


def _side_by_side(kind: str, to: Pointer, lines: Lines) -> None:
    for first in repeat(0, lines.count, target.lanes):

        def vectors(_: Vec, first: Int = first) -> Iterator[Vec]:
            some = (lines.count - first).at_most(target.lanes)
            for i in repeat(0, lines.length):
                yield (lines.data + (first + i * lines.along)).load_first(some)

        for row, found in enumerate(_summary(kind, vectors, lines.length, lambda each, _: each)):
            (to + (first + row * MOST_LINES)).store(found)


def _one_by_one(kind: str, to: Pointer, lines: Lines) -> None:
    lane = Vec(ir.Constant(target.vector, list(map(float, range(target.lanes)))))
    for line in repeat(0, lines.count):

        def vectors(filler: Vec, line: Int = line) -> Iterator[Vec]:
            start, whole = lines.data + line * lines.across, lines.length & -target.lanes
            for i in repeat(0, whole, target.lanes):
                yield (start + i).load()
            some = lines.length - whole
            yield lane.less(real(some).spread()).choose((start + whole).load_first(some), filler)

        found = _summary(kind, vectors, lines.length, lambda each, by: each.fold(by).spread())
        for row, each in enumerate(found):
            (to + (line + row * MOST_LINES)).store(each.pick([0]))


def summariser(kind: str) -> Callable[..., Any]:
    """A kernel for lines that are contiguous, or else lie side by side."""

    @inline
    def summarise(to: Pointer, lines: Lines) -> None:
        for contiguous in either(lines.along.equals(1)):
            (_one_by_one if contiguous else _side_by_side)(kind, to, lines)

    def kernel_of_kind(to: Reals, lines: Lines) -> None:
        summarise(to, lines)

    return kernel_of_kind


def merger(kind: str) -> Callable[..., Any]:
    """A kernel that merges the summary after `to` into it, given the numbers in each."""

    @inline
    def merge(to: Pointer, lines: Int, first: Int, second: Int) -> None:
        counts = [real(count).spread() for count in (first, second)]
        for i in repeat(0, lines, target.lanes):
            a, b = (to + i).load(), (to + (i + SUMMARY_SIZE)).load()
            (to + i).store(_combiner(kind)(a, b))
            if kind == "moments":
                squares, apart = (
                    to + (i + MOST_LINES),
                    _divided(a, counts[0]) - _divided(b, counts[1]),
                )
                between = apart * apart * _divided(counts[0] * counts[1], counts[0] + counts[1])
                squares.store(squares.load() + (squares + SUMMARY_SIZE).load() + between)

    def kernel_of_kind(to: Reals, lines: int, first: int, second: int) -> None:
        merge(to, lines, first, second)

    return kernel_of_kind


@kernel
def reduce_lines(job: ReductionJob, stack: Reals, lines: Lines) -> None:
    """Leave their summary at the bottom of the stack."""
    at_once = ROWS_AT_ONCE * lanes() if lines.along == 1 else ROWS_AT_ONCE
    counts, staged, height = room_for_counts(), stack + LEVELS * SUMMARY_SIZE, 0
    for first in range(0, greater(lines.length, 1), at_once):
        length, data = lesser(at_once, lines.length - first), lines.data + first * lines.along
        part = Lines(data, lines.count, lines.across, length, lines.along)
        if lines.along != 1 and lines.across != 1 and lines.count > 1:
            rows = Axis(length, MOST_LINES, lines.along)
            copy_matrix(staged, data, rows, Axis(lines.count, 1, lines.across))
            part = Lines(staged, lines.count, 1, length, MOST_LINES)
        invoke(job.summarise, stack + height * SUMMARY_SIZE, part)
        counts[height], is_last = length, first + at_once >= lines.length
        while height and (is_last or counts[height - 1] == counts[height]):
            height -= 1
            invoke(
                job.merge,
                stack + height * SUMMARY_SIZE,
                lines.count,
                counts[height],
                counts[height + 1],
            )
            counts[height] += counts[height + 1]
        height += 1


@kernel
def task(
    p: Problem, job: ReductionJob, a: Operands, stack: Reals, index: int, previous: int
) -> None:
    """Over time each channel is a line, and over channels each position of each group is."""
    x, y, groups = a.x, a.y, greater(job.groups, 1)
    kept = 2 if job.groups else 1
    length, blocks = x.shape[3 - kept] // groups, ceil_div(x.shape[kept], job.width)
    share = share_of(p.batch * groups * blocks, index, job.tasks)
    for number in range(share.first, share.stop):
        rest, block = divmod(number, blocks)
        item, group = divmod(rest, groups)
        first = block * job.width
        count = lesser(job.width, x.shape[kept] - first)
        data = x.data + item * step(x, 0) + group * length * step(x, 1) + first * step(x, kept)
        reduce_lines(job, stack, Lines(data, count, step(x, kept), length, step(x, 3 - kept)))
        to = y.data + item * step(y, 0) + group * step(y, 1) + first * step(y, kept)
        rows = Axis(job.results, y.shape[1] // job.results * step(y, 1), MOST_LINES)
        copy_matrix(to, stack, rows, Axis(count, step(y, kept), 1))
