"""Plain sums along any axes of an array, a box at a time, in one pass over memory.

A task reads a box with its margins into scratch memory, padding and converting on the way. Each
filter then runs over the box in place, since an output is stored where its first sample was, and
leaves it smaller by that axis's margins. What remains is converted again as it is written.

    read                   sweep down the rows      sweep along them
    ┌─┬───────┬─┐          ┌─┬───────┬─┐            ┌───────┐
    ├─┼───────┼─┤          │ │       │ │            │       │   written
    │ │       │ │    ->    └─┴───────┴─┘     ->     └───────┘
    ├─┼───────┼─┤
    └─┴───────┴─┘

A box has four sides, of which the last runs along its rows. A place in a row is a *cell* of one or
more numbers: a pixel's colours, a frame's channels, or the two parts of a complex number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from ..problem import ZEROS, Problem
from .copy import copy, copy_matrix, covering
from .depthwise import _add_taps, filter_rows
from .filter_records import (
    DIVISORS,
    FILL,
    LEAST_VALUE,
    MOST_VALUE,
    NUDGE,
    ROW_SIDE,
    SIDES,
    BoxJob,
    BoxOperands,
    Extent,
    Side,
    Sweep,
)
from .language import (
    Record,
    Value,
    as_bytes,
    as_ints,
    ceil_div,
    greater,
    inline,
    invoke,
    kernel,
    lanes,
    lesser,
    recast,
    require,
)
from .lines import padded_position
from .records import Bytes, Ints, Reals, Word
from .register_tile import no_bias
from .sizes import infinity, peak_of
from .values import Axis, Product, Spaced, Span
from .vectors import I32, Int, Pointer, Variable, Vec, either, repeat, target, when, zeros

# Scratch memory opens with the box's first outputs, their numbers, and its present size.
FIRSTS, COUNTS, SIZES = range(0, 3 * SIDES, SIDES)
FILLED = -(2**62)  # in place of a sample's place, beyond the ends in constant mode
VECTORS_AT_ONCE, TAPS_AT_ONCE = (8, 4, 2, 1), (4, 2, 1)  # each for what the one before leaves over
MOST_NUDGE = 0.25


class Cells(Value):
    """Part of a row in a user's array. Steps are in bytes."""

    count: Word
    step: Word
    depth: Word  # numbers in each
    depth_step: Word


def _element(dtype: np.dtype) -> Any:
    floats = {4: ir.FloatType(), 8: ir.DoubleType()}
    return floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)


def _shaped(element: Any, like: Any) -> Any:
    return ir.VectorType(element, like.count) if isinstance(like, ir.VectorType) else element


def _resized(value: Any, source: int, to: int, kind: Any) -> Any:
    if source == to:
        return value
    return (target.builder.fpext if to > source else target.builder.fptrunc)(value, kind)


def _load(place: Pointer, dtype: np.dtype, kind: Any) -> Vec:
    """One number or a vector, as `kind` is, converted from `dtype`."""
    builder = target.builder
    value = builder.load(place.cast(_shaped(_element(dtype), kind)), align=1)
    if dtype.kind == "f":
        return Vec(_resized(value, dtype.itemsize, target.itemsize, kind))
    if dtype.kind == "b":  # any byte but zero is true
        value = builder.icmp_unsigned("!=", value, value.type(None))
    return Vec((builder.sitofp if dtype.kind == "i" else builder.uitofp)(value, kind))


def _store(place: Pointer, dtype: np.dtype, number: Vec) -> None:
    """For integers, the number is whole and in range."""
    builder, like = target.builder, number.value.type
    kind = _shaped(_element(dtype), like)
    if dtype.kind == "f":
        value = _resized(number.value, target.itemsize, dtype.itemsize, kind)
    elif dtype.itemsize < 4:  # CPUs convert to no fewer bits
        value = builder.trunc(builder.fptosi(number.value, _shaped(I32, like)), kind)
    else:
        value = (builder.fptosi if dtype.kind == "i" else builder.fptoui)(number.value, kind)
    builder.store(value, place.cast(kind), align=1)


def _move(line: Pointer, place: Pointer, dtype: np.dtype, kind: Any, writes: bool) -> None:
    if writes:
        _store(place, dtype, line.load() if kind == target.vector else line[0])
    else:
        line.store(_load(place, dtype, kind))


def _move_numbers(
    line: Pointer, place: Pointer, count: Int, step: Int, dtype: np.dtype, writes: bool
) -> None:
    for in_vectors in either(step.equals(dtype.itemsize) & (count >= target.lanes)):
        if in_vectors:
            for i in covering(count, target.lanes):
                _move(line + i, place + i * dtype.itemsize, dtype, target.vector, writes)
        else:
            for i in repeat(0, count):
                _move(line + i, place + i * step, dtype, target.real, writes)


def mover(dtype_name: str, writes: bool) -> Callable[..., Any]:
    """A kernel that reads cells of a dtype into a line, or writes them from it.

    If it is given `places`, those say where each cell is, in place of `cells.step`.
    """
    dtype = np.dtype(dtype_name)

    @inline
    def move(line: Pointer, row: Pointer, cells: Cells, places: Pointer, listed: Int) -> None:
        depth, count = cells.depth, cells.count
        is_one_run = listed.equals(0) & cells.step.equals(depth * cells.depth_step)
        runs, length = is_one_run.choose(1, count), is_one_run.choose(count * depth, depth)
        for single in either(length.equals(1) & (listed > 0)):
            for i in repeat(0, runs):
                if single:
                    _move(line + i, row + places[i], dtype, target.real, writes)
                else:
                    start = (listed > 0).choose(places[i * listed], i * cells.step)
                    _move_numbers(
                        line + i * length, row + start, length, cells.depth_step, dtype, writes
                    )

    def move_cells(line: Reals, row: Bytes, cells: Cells, places: Ints, listed: int) -> None:
        move(line, row, cells, places, listed)

    return move_cells


def _entry(table: Pointer, index: Int, layout: Any) -> Any:
    return Record(recast(table + index * len(layout._fields)).value, layout)


@inline
def side_of(job: Record, index: Int) -> Side:
    return _entry(job.sides, index, Side)


@inline
def sweep_of(job: Record, index: Int) -> Sweep:
    return _entry(job.sweeps, index, Sweep)


@inline
def extent_of(a: Record, index: Int) -> Extent:
    return _entry(as_ints(a.extents.data), index, Extent)


def _whole(value: Vec, job: Record) -> Vec:
    """Without its fraction, and in the result's range. NaN becomes zero.

    A sum that is a rounding error short of a whole number, as in a flat region, counts as whole.
    """
    nudge, least, most = ((job.numbers + at).broadcast() for at in (NUDGE, LEAST_VALUE, MOST_VALUE))
    zero = Vec.constant(0)
    size = zero.less(abs(value)).choose(abs(value), zero)
    size = size + (size * nudge).trough(Vec.constant(MOST_NUDGE))
    nearest = size.rounded()
    size = size.less(nearest).choose(nearest - Vec.constant(1), nearest)
    value = value.less(zero).choose(-size, size)
    return value.less(least).choose(least, value.trough(most))


def _single(value: Vec) -> Vec:
    narrow = _resized(value.value, target.itemsize, 4, _shaped(ir.FloatType(), target.vector))
    return Vec(_resized(narrow, 4, target.itemsize, target.vector))


@inline
def settle(line: Pointer, count: Int, job: Record, sweep: Record) -> None:
    """Divide a sweep's sums, and make them what an array of the result's dtype would hold."""
    divisor = (job.numbers + (sweep.side + DIVISORS)).broadcast()
    for wanted, change in (
        (sweep.divides, lambda sums: Vec(target.builder.fdiv(sums.value, divisor.value))),
        (sweep.narrows, _single),
        (sweep.truncates, lambda sums: _whole(sums, job)),
    ):
        with when(wanted > 0):
            for i in repeat(0, count, target.lanes):
                (line + i).store(change((line + i).load()))


@inline
def row_at(job: Record, scratch: Pointer, i: Int, j: Int, k: Int) -> Reals:
    sides = [side_of(job, Int.constant(index)) for index in range(ROW_SIDE)]
    return scratch + (job.box_at + i * sides[0].pitch + j * sides[1].pitch + k * sides[2].pitch)


@kernel
def inside_of(job: BoxJob, a: BoxOperands, scratch: Reals, index: int) -> Span:
    """The part of the box, along one side, that is not beyond the array's ends."""
    state = as_ints(scratch)
    first, size = state[FIRSTS + index] - side_of(job, index).before, state[SIZES + index]
    left = lesser(greater(-first, 0), size)
    return Span(left, greater(lesser(extent_of(a, index).length - first, size) - left, 0))


@kernel
def find_places(places: Ints, samples: Span, side: Side, extent: Extent) -> None:
    """Where some samples of the padded axis lie, in bytes."""
    for i in range(samples.count):
        position = samples.first + i
        if 0 <= position < extent.length:
            places[i] = position * extent.x_step
        elif side.mode == ZEROS:
            places[i] = FILLED
        else:
            places[i] = padded_position(position, extent.length, side.mode) * extent.x_step


@kernel
def read_box(job: BoxJob, a: BoxOperands, scratch: Reals) -> None:
    """All but the margins that are to be filled."""
    state = as_ints(scratch)
    for index in range(ROW_SIDE):
        side = side_of(job, index)
        samples = Span(state[FIRSTS + index] - side.before, state[SIZES + index])
        find_places(as_ints(scratch + side.places_at), samples, side, extent_of(a, index))

    # A row is a left margin, a run inside the array, and a right margin.
    side, row, cell = side_of(job, ROW_SIDE), extent_of(a, ROW_SIDE), extent_of(a, SIDES)
    first, inside = state[FIRSTS + ROW_SIDE] - side.before, inside_of(job, a, scratch, ROW_SIDE)
    left, right = inside.first, state[SIZES + ROW_SIDE] - inside.stop
    margins, depth = as_ints(scratch + side.places_at), cell.length
    if side.mode == ZEROS:
        left = right = 0
    find_places(margins, Span(first, left), side, row)
    find_places(margins + left, Span(first + inside.stop, right), side, row)

    for i in range(state[SIZES]):
        outer = as_ints(scratch + side_of(job, 0).places_at)[i]
        for j in range(state[SIZES + 1]):
            middle = as_ints(scratch + side_of(job, 1).places_at)[j]
            for k in range(state[SIZES + 2]):
                inner = as_ints(scratch + side_of(job, 2).places_at)[k]
                if outer == FILLED or middle == FILLED or inner == FILLED:
                    continue
                line = row_at(job, scratch, i, j, k)
                source = as_bytes(a.x.data) + outer + middle + inner
                run = Cells(inside.count, row.x_step, depth, cell.x_step)
                start = source + (first + inside.first) * row.x_step
                invoke(job.read, line + inside.first * depth, start, run, margins, 0)
                if left:
                    invoke(job.read, line, source, Cells(left, 0, depth, cell.x_step), margins, 1)
                if right:
                    run = Cells(right, 0, depth, cell.x_step)
                    invoke(job.read, line + inside.stop * depth, source, run, margins + left, 1)


@kernel
def fill_margin(job: BoxJob, scratch: Reals, index: int, margin: Span, depth: int) -> None:
    """Set a slab of the box, across one side, to the fill value."""
    sizes = as_ints(scratch) + SIZES
    size, sizes[index] = sizes[index], margin.count
    planes = Axis(sizes[1], side_of(job, 1).pitch, 0)
    rows = Axis(sizes[2], side_of(job, 2).pitch, 0)
    for i in range(sizes[0] if margin.count else 0):
        slab = row_at(job, scratch, i, 0, 0) + margin.first * side_of(job, index).pitch
        copy(slab, job.numbers + FILL, planes, rows, Axis(sizes[ROW_SIDE] * depth, 1, 0))
    sizes[index] = size


@inline
def zero_rows() -> Spaced:
    return Spaced(Pointer(Pointer(Variable(Vec.constant(0)).slot).cast(target.real)), 0)


@kernel
def slide_down(taps: Reals, rows: Spaced, to: int, size: Product) -> None:
    """Sums down the rows, a vector of columns at a time, whose samples stay in level 1."""
    nothing = zero_rows()
    for column in range(0, size.columns, lanes()):
        x, y = Spaced(rows.data + column, rows.step), Spaced(rows.data + column + to, rows.step)
        filter_rows(Spaced(taps, lanes()), x, y, nothing, Product(size.rows, size.terms, lanes()))


def _add_residues(
    sums: list[Variable], w: Spaced, x: Spaced, residues: Span, count: Int, period: Int
) -> None:
    """`count` taps of each residue, which are `period` apart. The steps are from tap to tap."""
    added = Int.constant(0)
    for at_once in TAPS_AT_ONCE:
        end = count - (count - added) % at_once
        for k in repeat(added, end, at_once):
            for residue in repeat(residues.first, residues.stop):
                tap = k * period + residue
                weights = Spaced(w.data + tap * w.step, period * w.step)
                _add_taps(sums, weights, Spaced(x.data + tap * x.step, target.lanes), at_once)
        added = end


@inline
def _slide_along(taps: Pointer, line: Pointer, to: Int, size: Product, depth: Int) -> None:
    width, period = target.lanes, Int.constant(target.lanes) // depth
    each, longer = size.terms // period, size.terms % period
    vectors, done = (size.columns + (width - 1)) // width, Int.constant(0)
    for together in VECTORS_AT_ONCE:
        stop = vectors - (vectors - done) % together
        for first in repeat(done * width, stop * width, together * width):
            sums, w, x = zeros(1, together)[0], Spaced(taps, width), Spaced(line + first, depth)
            _add_residues(sums, w, x, Span(0, longer), each + 1, period)
            _add_residues(sums, w, x, Span(longer, period - longer), each, period)
            for i, total in enumerate(sums):
                (line + (to + first + i * width)).store(total.get())
        done = stop


@kernel
def slide_along(taps: Reals, line: Reals, to: int, size: Product, depth: int) -> None:
    """Sums along a row. Taps that lie a whole vector apart share their loads of samples."""
    require(lanes() % depth == 0)
    _slide_along(taps, line, to, size, depth)


@kernel
def sweep_box(job: BoxJob, a: BoxOperands, scratch: Reals, sweep: Sweep) -> None:
    index, sizes, depth = sweep.side, as_ints(scratch) + SIZES, extent_of(a, SIDES).length
    require(sizes[index] > sweep.reach)
    if sweep.fills:  # only now, since earlier filters must not change the fill value
        inside = inside_of(job, a, scratch, index)
        fill_margin(job, scratch, index, Span(0, inside.first), depth)
        fill_margin(job, scratch, index, Span(inside.stop, sizes[index] - inside.stop), depth)
    sizes[index] -= sweep.reach
    inner = lesser(index, ROW_SIDE - 1)  # rows follow one another along the filtered side
    outer, middle = (inner + 1) % ROW_SIDE, (inner + 2) % ROW_SIDE
    taps = Spaced(scratch + job.taps_at + sweep.first_term, 0)
    offsets, pitch = job.offsets + sweep.first_term, side_of(job, inner).pitch
    spread = scratch + job.spread_at + sweep.first_term * lanes()
    a_row = Product(1, sweep.terms, sizes[ROW_SIDE] * depth)
    for i in range(sizes[outer]):
        for j in range(sizes[middle]):
            line = scratch + job.box_at + i * side_of(job, outer).pitch
            line += j * side_of(job, middle).pitch
            if sweep.slides and index != ROW_SIDE:
                size = Product(sizes[inner], sweep.terms, a_row.columns)
                slide_down(spread, Spaced(line, pitch), sweep.to, size)
            for _ in range(sizes[inner]):
                sums = line + sweep.to
                if not sweep.slides:
                    invoke(job.band, taps, 0, line, offsets, Spaced(sums, 0), no_bias(), a_row, 0)
                elif index == ROW_SIDE:
                    slide_along(spread, line, sweep.to, a_row, depth)
                settle(sums, a_row.columns, job, sweep)
                line += pitch
    if sweep.to:
        sizes[index] += sweep.reach


@inline
def has_infinity(line: Pointer, count: Int) -> Int:
    def note(values: Vec) -> None:
        found.add(largest.less(abs(values)).bits())

    largest = Vec.constant(float(np.finfo(f"f{target.itemsize}").max))
    found, whole = Variable(Int.constant(0)), count & -target.lanes
    for i in repeat(0, whole, target.lanes):
        note((line + i).load())
    note((line + whole).load_first(count - whole))
    return found.get()


@kernel
def write_box(job: BoxJob, a: BoxOperands, scratch: Reals) -> int:
    """Returns 1 if the job checks its sums and one is infinite."""
    state, corner, overflowed = as_ints(scratch), as_bytes(a.y.data), 0
    for index in range(SIDES):
        corner += state[FIRSTS + index] * extent_of(a, index).y_step
    row, cell = extent_of(a, ROW_SIDE), extent_of(a, SIDES)
    run = Cells(state[COUNTS + ROW_SIDE], row.y_step, cell.length, cell.y_step)
    for i in range(state[COUNTS]):
        for j in range(state[COUNTS + 1]):
            line = row_at(job, scratch, i, j, 0)
            place = corner + i * extent_of(a, 0).y_step + j * extent_of(a, 1).y_step
            for _ in range(state[COUNTS + 2]):
                invoke(job.write, line, place, run, state, 0)
                if job.checks_sums and has_infinity(line, run.count * run.depth):
                    overflowed = 1
                line, place = line + side_of(job, 2).pitch, place + extent_of(a, 2).y_step
    return overflowed


@kernel
def task(p: Problem, job: BoxJob, a: BoxOperands, scratch: Reals, index: int, previous: int) -> int:
    """Returns 1 if one of the job's checks fails."""
    state, spoilt = as_ints(scratch), 0
    if previous < 0:
        count, hop, source = a.w.shape[0], a.w.byte_strides[0], as_bytes(a.w.data)
        if job.backward:
            source, hop = source + (count - 1) * hop, -hop
        invoke(job.read_taps, scratch + job.taps_at, source, Cells(count, hop, 1, hop), state, 0)
        if job.checks_taps and peak_of(scratch + job.taps_at, count) >= infinity():
            spoilt = 1
        if job.spread_at:
            each, across = Axis(count, lanes(), 1), Axis(lanes(), 1, 0)
            copy_matrix(scratch + job.spread_at, scratch + job.taps_at, each, across)
    for turn in range(SIDES):
        axis = ROW_SIDE - turn
        side, outputs, block = side_of(job, axis), extent_of(a, axis).outputs, 0
        if outputs > side.block:
            index, block = divmod(index, ceil_div(outputs, side.block))
        count = lesser(side.block, outputs - block * side.block)
        state[FIRSTS + axis], state[COUNTS + axis] = block * side.block, count
        state[SIZES + axis] = count + side.margin
    if index == 0:  # or else these arrays have fewer boxes than the largest that the plan serves
        read_box(job, a, scratch)
        for turn in range(job.sweep_count):
            sweep_box(job, a, scratch, sweep_of(job, turn))
        spoilt = greater(write_box(job, a, scratch), spoilt)
    return spoilt
