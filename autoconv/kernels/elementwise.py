"""A small interpreter, which takes a block in the first-level cache through a stage's operations.

The stage's ports are views that lie side by side from `x`. A block is some rows along the axis that
its results lie along. An operand whose block is one run of memory is used where it lies.
"""

from ..problem import Problem
from .copy import copy_matrix
from .language import (
    Value,
    address_of,
    as_ints,
    ceil_div,
    inline,
    invoke,
    kernel,
    lanes,
    lesser,
    recast,
    step,
)
from .launch_records import VIEW_WORDS
from .network_records import (
    MOVING,
    OPERAND_WORDS,
    PLACE,
    STAGED_FROM,
    STAGED_SHAPE,
    ElementwiseJob,
    Instruction,
)
from .ports import record_in
from .records import Array, Ints, Operands, Reals, Word
from .register_tile import CACHE_LINE
from .values import Axis, Span
from .vectors import Int, Pointer, repeat, target

LINES_AHEAD = 6
instruction_at = record_in(Instruction, len(Instruction._fields))


class Block(Value):
    item: Word
    row: Word
    rows: Word
    column: Word
    columns: Word


class Strided(Value):
    data: Reals
    row_step: Word
    column_step: Word


@inline
def port_view(first: Pointer, index: Int) -> Array:
    return recast(as_ints(first) + index * VIEW_WORDS)  # type: ignore[return-value]


@inline
def share_of(total: Int, index: Int, tasks: Int) -> Span:
    """A task's share of so many pieces of work."""
    first = total * index // tasks
    return Span(first, total * (index + 1) // tasks - first)


@inline
def spread_first(to: Pointer, source: Pointer) -> None:
    to.store(source.broadcast())


@inline
def fetch_ahead(place: Strided, block: Block) -> None:
    """A turned block takes a little from each of more lines than the hardware can follow."""
    line = CACHE_LINE // target.itemsize
    for row in repeat(LINES_AHEAD * line, block.rows + LINES_AHEAD * line, line):
        for column in repeat(0, block.columns):
            (place.data + (column * place.column_step + row)).prefetch(level=2)


@kernel
def block_in(job: ElementwiseJob, array: Array, block: Block) -> Strided:
    row_step, column_step = step(array, 1 + job.along_channels), step(array, 2 - job.along_channels)
    data = (
        array.data + block.item * step(array, 0) + block.row * row_step + block.column * column_step
    )
    if block.columns == 1:
        column_step = row_step if block.rows > 1 else 1
    return Strided(data, row_step if block.rows > 1 else block.columns * column_step, column_step)


@kernel
def bind(
    job: ElementwiseJob, operand: Ints, source: Strided, block: Block, room: Reals, reads: int
) -> None:
    """Point an operand at a block: where it lies, or else at its room, copied if it is read."""
    shape = block.rows * job.block + block.columns
    operand[PLACE], operand[MOVING] = address_of(room), 1
    if source.column_step == 1 and source.row_step == block.columns:
        operand[PLACE] = address_of(source.data)
    elif reads and source.column_step == source.row_step == 0:
        spread_first(room, source.data)
        operand[MOVING] = operand[STAGED_FROM] = 0
    elif reads and (
        operand[STAGED_FROM] != address_of(source.data) or operand[STAGED_SHAPE] != shape
    ):
        rows = Axis(block.rows, block.columns, source.row_step)
        copy_matrix(room, source.data, rows, Axis(block.columns, 1, source.column_step))
        operand[STAGED_FROM], operand[STAGED_SHAPE] = address_of(source.data), shape


@kernel
def interpret(job: ElementwiseJob, a: Operands, scratch: Reals, block: Block) -> None:
    operands, rooms = as_ints(scratch), scratch + job.blocks_at
    for port in range(job.ports):
        source, room = block_in(job, port_view(a.x, port), block), rooms + port * job.block
        if source.row_step == 1 and source.column_step > job.block:
            fetch_ahead(source, block)
        bind(job, operands + port * OPERAND_WORDS, source, block, room, port < job.reads)

    for index in range(job.instruction_count):
        now = instruction_at(job.instructions, index)
        first, second = operands + now.a * OPERAND_WORDS, operands + now.b * OPERAND_WORDS
        third, to = operands + now.c * OPERAND_WORDS, operands + now.to * OPERAND_WORDS
        moving, count = (
            first[MOVING] | second[MOVING] << 1 | third[MOVING] << 2,
            block.rows * block.columns,
        )
        invoke(now.function, to[PLACE], first[PLACE], second[PLACE], third[PLACE], moving, count)

    for port in range(job.reads, job.ports):
        room = rooms + port * job.block
        if operands[port * OPERAND_WORDS + PLACE] == address_of(room):
            result = block_in(job, port_view(a.x, port), block)
            rows = Axis(block.rows, result.row_step, block.columns)
            copy_matrix(result.data, room, rows, Axis(block.columns, result.column_step, 1))


@kernel
def task(
    p: Problem, job: ElementwiseJob, a: Operands, scratch: Reals, index: int, previous: int
) -> None:
    for number in range(job.operands):
        operand, scalar = as_ints(scratch) + number * OPERAND_WORDS, number - job.ports
        is_scalar = 0 <= scalar < job.scalar_count
        room = scratch + job.blocks_at + (number - job.scalar_count) * job.block
        operand[PLACE] = address_of(job.scalars + scalar * lanes() if is_scalar else room)
        operand[MOVING], operand[STAGED_FROM] = not is_scalar, 0

    height, width = a.y.shape[1 + job.along_channels], a.y.shape[2 - job.along_channels]
    columns = lesser(width, job.widest)
    rows, across = job.block // columns, ceil_div(width, columns)
    down = ceil_div(height, rows)
    share = share_of(a.y.shape[0] * down * across, index, job.tasks)
    for number in range(share.first, share.stop):
        rest, column = divmod(number, across)
        item, row = divmod(rest, down)
        row, column = row * rows, column * columns
        block = Block(
            item, row, lesser(rows, height - row), column, lesser(columns, width - column)
        )
        interpret(job, a, scratch, block)
