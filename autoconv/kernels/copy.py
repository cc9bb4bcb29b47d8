"""Copy a block between any two strided layouts, with vectors wherever the layouts allow.

An axis of a block is a triple: its length, its step in the destination, its step in the source.
"""

from collections.abc import Iterator

from ..problem import Problem
from .language import as_ints, inline, kernel, lanes, lesser, step
from .records import CopyJob, Operands, Reals, Triple
from .vectors import Int, Pointer, either, join, load_columns, repeat, store_columns, target

Axis = list[Int]


def covering(length: Int, size: Int | int) -> Iterator[Int]:
    """Starts of pieces that cover `length`; the last overlaps rather than overruns."""
    for start in repeat(0, length, size):
        yield start.at_most(length - size)


@inline
def copy_rows(to: Pointer, source: Pointer, rows: Axis, length: Int) -> None:
    for row in repeat(0, rows[0]):
        line, origin = to + row * rows[1], source + row * rows[2]
        for i in repeat(0, length - target.lanes, target.lanes):
            (line + i).store((origin + i).load())
        (line + (length - target.lanes)).store((origin + (length - target.lanes)).load())


@inline
def reverse_rows(to: Pointer, source: Pointer, rows: Axis, length: Int) -> None:
    last = target.lanes - 1
    for row in repeat(0, rows[0]):
        for i in covering(length, target.lanes):
            backwards = (source + (row * rows[2] - i - last)).load()
            (to + row * rows[1] + i).store(backwards.pick(range(last, -1, -1)))


@inline
def fill_rows(to: Pointer, source: Pointer, rows: Axis, length: Int) -> None:
    for row in repeat(0, rows[0]):
        value = (source + row * rows[2]).broadcast()
        for i in covering(length, target.lanes):
            (to + row * rows[1] + i).store(value)


@inline
def gather_columns(to: Pointer, source: Pointer, rows: Axis, columns: Axis) -> None:
    """Transpose at least a quad of rows by a vector of columns.

    The side whose lines are further apart is the user's, and is swept along its lines.
    """
    band = (rows[1] > columns[2]).choose(rows[0].at_most(target.lanes), rows[0])
    for top in covering(rows[0], band):
        for column in covering(columns[0], target.lanes):
            for row in (top + below for below in covering(band, target.quad)):
                origins = [source + ((column + i) * columns[2] + row) for i in range(target.lanes)]
                for i, vector in enumerate(load_columns(origins)):
                    (to + ((row + i) * rows[1] + column)).store(vector)


@inline
def scatter_columns(to: Pointer, source: Pointer, rows: Axis, columns: Axis) -> None:
    """Transpose at least a vector of rows by a quad of columns."""
    for row in covering(rows[0], target.lanes):
        for column in covering(columns[0], target.quad):
            vectors = [
                (source + ((column + i) * columns[2] + row)).load() for i in range(target.quad)
            ]
            store_columns(
                [to + ((row + i) * rows[1] + column) for i in range(target.lanes)], vectors
            )


@inline
def unzip(to: Pointer, source: Pointer, rows: Axis, length: Int) -> None:
    """Separate two or three interleaved rows."""
    for two in either(rows[0].equals(2)):
        ways, size = 2 if two else 3, target.lanes
        for i in covering(length, size):
            mixed = join([(source + (i * ways + j * size)).load() for j in range(ways)])
            for j in range(ways):
                (to + (rows[1] * j + i)).store(mixed.pick(range(j, ways * size, ways)))


@inline
def zip_up(to: Pointer, source: Pointer, columns: Axis, length: Int) -> None:
    """Interleave two or three rows of the source."""
    for two in either(columns[0].equals(2)):
        ways, size = 2 if two else 3, target.lanes
        for i in covering(length, size):
            joined = join([(source + (columns[2] * j + i)).load() for j in range(ways)])
            order = [j * size + lane for lane in range(size) for j in range(ways)]
            (to + i * ways).store(joined.pick(order))


@inline
def copy_singly(to: Pointer, source: Pointer, outer: Axis, inner: Axis) -> None:
    for i in repeat(0, outer[0]):
        for j in repeat(0, inner[0]):
            to[i * outer[1] + j * inner[1]] = source[i * outer[2] + j * inner[2]]


@inline
def quad() -> int:
    return target.quad


@kernel
def copy_matrix(to: Reals, source: Reals, rows: Triple, columns: Triple) -> None:
    if rows[1] == 1 and columns[1] != 1:
        rows, columns = columns, rows
    if rows[1] == columns[0] * columns[1] and rows[2] == columns[0] * columns[2]:  # one long row
        rows, columns = (1, 0, 0), (rows[0] * columns[0], columns[1], columns[2])
    height, to_row, source_row = rows
    length, to_column, source_column = columns
    transposed = to_column == 1 and source_row == 1
    if to_column == 1 and source_column == 1 and length >= lanes():
        copy_rows(to, source, rows, length)
    elif to_column * source_column == -1 and length >= lanes():
        back = length - 1 if to_column < 0 else 0
        reverse_rows(to + -back, source + back, rows, length)
    elif to_column == 1 and source_column == 0 and length >= lanes():
        fill_rows(to, source, rows, length)
    elif transposed and height >= quad() and length >= lanes():
        gather_columns(to, source, rows, columns)
    elif transposed and height >= lanes() and length >= quad():
        scatter_columns(to, source, rows, columns)
    elif transposed and 2 <= height == source_column <= 3 and length >= lanes():
        unzip(to, source, rows, length)
    elif transposed and 2 <= length == to_row <= 3 and height >= lanes():
        zip_up(to, source, columns, height)
    elif height > length:
        copy_singly(to, source, columns, rows)
    else:
        copy_singly(to, source, rows, columns)


@inline
def merit(axis: Axis, other: Axis) -> Int:
    """How well an axis suits the inner loops beside `other`: contiguity first, then length."""
    wanted = axis[0] * other[0] >= 2 * target.lanes
    score = axis[0]
    for side in (1, 2):
        completes = axis[side].equals(1).choose(other[side].equals(1).choose(0, 1 << 40), 0)
        score = score + (wanted & (axis[0] > 1)).choose(completes, 0)
    return score


@kernel
def copy(to: Reals, source: Reals, a: Triple, b: Triple, c: Triple) -> None:
    """Copy along three axes. The two that suit vectors best go inside, the last if it can."""
    if c[0] == 1:
        b, c = c, b
    if c[1] != 1 and c[2] != 1 and a[0] > 1 and (a[1] == 1 or a[2] == 1):
        a, c = c, a
    if merit(a, c) > merit(b, c):
        a, b = b, a
    for i in range(a[0]):
        copy_matrix(to + i * a[1], source + i * a[2], b, c)


@kernel
def task(p: Problem, job: CopyJob, a: Operands, scratch: Reals, index: int, previous: int) -> None:
    """Copy a slice of the five-dimensional array `x` to `y`."""
    x, y, sizes, first = a.x, a.y, as_ints(scratch), index * job.length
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
                (sizes[2], step(y, 2), step(x, 2)),
                (sizes[3], step(y, 3), step(x, 3)),
                (sizes[4], step(y, 4), step(x, 4)),
            )
