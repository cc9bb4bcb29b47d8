"""Copy a block between any two strided layouts, with vectors wherever the layouts allow."""

from collections.abc import Iterator

from ..problem import Problem
from .language import as_ints, inline, kernel, lanes, lesser, require, step
from .records import CopyJob, CopyOperands, Reals
from .values import ONCE, Axis
from .vectors import (
    Int,
    Pointer,
    Variable,
    Vec,
    either,
    join,
    load_columns,
    repeat,
    store_columns,
    target,
)


def covering(length: Int, size: Int | int) -> Iterator[Int]:
    """Starts of pieces that cover `length`; the last overlaps rather than overruns."""
    for start in repeat(0, length, size):
        yield start.at_most(length - size)


@inline
def copy_rows(to: Pointer, source: Pointer, rows: Axis, length: Int) -> None:
    for row in repeat(0, rows.count):
        line, origin = to + row * rows.to, source + row * rows.source
        for i in repeat(0, length - target.lanes, target.lanes):
            (line + i).store((origin + i).load())
        (line + (length - target.lanes)).store((origin + (length - target.lanes)).load())


@inline
def reverse_rows(to: Pointer, source: Pointer, rows: Axis, length: Int) -> None:
    last = target.lanes - 1
    for row in repeat(0, rows.count):
        for i in covering(length, target.lanes):
            backwards = (source + (row * rows.source - i - last)).load()
            (to + row * rows.to + i).store(backwards.pick(range(last, -1, -1)))


@inline
def fill_rows(to: Pointer, source: Pointer, rows: Axis, length: Int) -> None:
    for row in repeat(0, rows.count):
        value = (source + row * rows.source).broadcast()
        for i in covering(length, target.lanes):
            (to + row * rows.to + i).store(value)


@inline
def gather_columns(to: Pointer, source: Pointer, rows: Axis, columns: Axis) -> None:
    """Transpose at least a quad of rows by a vector of columns.

    The side whose lines are further apart is the user's, and is swept along its lines.
    """
    band = (rows.to > columns.source).choose(rows.count.at_most(target.lanes), rows.count)
    for top in covering(rows.count, band):
        for column in covering(columns.count, target.lanes):
            for row in (top + below for below in covering(band, target.quad)):
                origins = [
                    source + ((column + i) * columns.source + row) for i in range(target.lanes)
                ]
                for i, vector in enumerate(load_columns(origins)):
                    (to + ((row + i) * rows.to + column)).store(vector)


@inline
def scatter_columns(to: Pointer, source: Pointer, rows: Axis, columns: Axis) -> None:
    """Transpose at least a vector of rows by a quad of columns."""
    for row in covering(rows.count, target.lanes):
        for column in covering(columns.count, target.quad):
            vectors = [
                (source + ((column + i) * columns.source + row)).load() for i in range(target.quad)
            ]
            store_columns(
                [to + ((row + i) * rows.to + column) for i in range(target.lanes)], vectors
            )


@inline
def unzip(to: Pointer, source: Pointer, rows: Axis, length: Int) -> None:
    """Separate two or three interleaved rows."""
    for two in either(rows.count.equals(2)):
        ways, size = 2 if two else 3, target.lanes
        for i in covering(length, size):
            mixed = join([(source + (i * ways + j * size)).load() for j in range(ways)])
            for j in range(ways):
                (to + (rows.to * j + i)).store(mixed.pick(range(j, ways * size, ways)))


@inline
def zip_up(to: Pointer, source: Pointer, columns: Axis, length: Int) -> None:
    """Interleave two or three rows of the source."""
    for two in either(columns.count.equals(2)):
        ways, size = 2 if two else 3, target.lanes
        for i in covering(length, size):
            joined = join([(source + (columns.source * j + i)).load() for j in range(ways)])
            order = [j * size + lane for lane in range(size) for j in range(ways)]
            (to + i * ways).store(joined.pick(order))


@inline
def copy_singly(to: Pointer, source: Pointer, outer: Axis, inner: Axis) -> None:
    for i in repeat(0, outer.count):
        for j in repeat(0, inner.count):
            to[i * outer.to + j * inner.to] = source[i * outer.source + j * inner.source]


@inline
def quad() -> int:
    return target.quad


@kernel
def copy_matrix(to: Reals, source: Reals, rows: Axis, columns: Axis) -> None:
    require(rows.count >= 0 and columns.count >= 0)
    if rows.to == 1 and columns.to != 1:
        rows, columns = columns, rows
    if rows.to == columns.count * columns.to and rows.source == columns.count * columns.source:
        rows, columns = ONCE, Axis(rows.count * columns.count, columns.to, columns.source)
    height, length = rows.count, columns.count
    transposed = columns.to == 1 and rows.source == 1
    if columns.to == 1 and columns.source == 1 and length >= lanes():
        copy_rows(to, source, rows, length)
    elif columns.to * columns.source == -1 and length >= lanes():
        back = length - 1 if columns.to < 0 else 0
        reverse_rows(to + -back, source + back, rows, length)
    elif columns.to == 1 and columns.source == 0 and length >= lanes():
        fill_rows(to, source, rows, length)
    elif transposed and height >= quad() and length >= lanes():
        gather_columns(to, source, rows, columns)
    elif transposed and height >= lanes() and length >= quad():
        scatter_columns(to, source, rows, columns)
    elif transposed and 2 <= height == columns.source <= 3 and length >= lanes():
        unzip(to, source, rows, length)
    elif transposed and 2 <= length == rows.to <= 3 and height >= lanes():
        zip_up(to, source, columns, height)
    elif height > length:
        copy_singly(to, source, columns, rows)
    else:
        copy_singly(to, source, rows, columns)


@inline
def merit(axis: Axis, other: Axis) -> Int:
    """How well an axis suits the inner loops beside `other`: contiguity first, then length."""
    wanted = axis.count * other.count >= 2 * target.lanes
    score = axis.count
    for own, others in (axis.to, other.to), (axis.source, other.source):
        completes = own.equals(1).choose(others.equals(1).choose(0, 1 << 40), 0)
        score = score + (wanted & (axis.count > 1)).choose(completes, 0)
    return score


@kernel
def copy(to: Reals, source: Reals, a: Axis, b: Axis, c: Axis) -> None:
    """Copy along three axes. The two that suit vectors best go inside, the last if it can."""
    if c.count == 1:
        b, c = c, b
    if c.to != 1 and c.source != 1 and a.count > 1 and (a.to == 1 or a.source == 1):
        a, c = c, a
    if merit(a, c) > merit(b, c):
        a, b = b, a
    for i in range(a.count):
        copy_matrix(to + i * a.to, source + i * a.source, b, c)


@inline
def zero() -> Reals:
    return Pointer(Variable(Vec(target.real(0))).slot)


@kernel
def clear(line: Reals, count: int) -> None:
    copy_matrix(line, zero(), ONCE, Axis(count, 1, 0))


@kernel
def task(
    p: Problem, job: CopyJob, a: CopyOperands, scratch: Reals, index: int, previous: int
) -> None:
    """Copy a slice of an array of five axes."""
    x, y, sizes, first = a.source, a.to, as_ints(scratch), index * job.length
    for axis in range(5):
        sizes[axis] = x.shape[axis]
    sizes[job.axis] = lesser(job.length, sizes[job.axis] - first)
    if sizes[job.axis] <= 0:
        return
    to, source = y.data + first * step(y, job.axis), x.data + first * step(x, job.axis)
    for i in range(sizes[0]):
        for j in range(sizes[1]):
            copy(
                to + i * step(y, 0) + j * step(y, 1),
                source + i * step(x, 0) + j * step(x, 1),
                Axis(sizes[2], step(y, 2), step(x, 2)),
                Axis(sizes[3], step(y, 3), step(x, 3)),
                Axis(sizes[4], step(y, 4), step(x, 4)),
            )
