"""Output channels as the columns of a matrix product, for kernels with vectors along channels.

Column `phase * channels + channel` of a group is the row of weights `channel * interleave + phase`,
so that the phases of a transposed convolution lie side by side as a channels-last result has them.
Packed weights are (group, block of columns, product, term, column), with zeros in spare columns.
"""

from ..problem import Problem
from .copy import clear, copy, copy_matrix, zero
from .language import Value, ceil_div, greater, kernel, lesser, require, step
from .lines import write
from .records import Array, ColumnWeightsJob, PackingOperands, Reals, Word
from .register_tile import multiply, no_bias
from .values import ONCE, Axis, Channels, Product, Rows, Run, Spaced, Span


class SomeColumns(Value):
    group: Word
    first: Word
    count: Word


@kernel
def are_side_by_side(p: Problem, y: Array) -> int:
    """Whether the columns of an output are so in `y`."""
    channels = p.c_out // p.interleave
    adjacent = step(y, 1) == 1 or channels == 1
    return adjacent and (p.interleave == 1 or p.out_shift * step(y, 2) == channels)


@kernel
def write_columns(
    p: Problem, y: Array, item: int, results: Reals, columns: SomeColumns, rows: Rows, outputs: Run
) -> None:
    """`write`, for columns that lie side by side."""
    column, left, channels = columns.first, columns.count, p.c_out // p.interleave
    require(column + left <= p.c_out)
    while left > 0:
        phase, channel = divmod(column, channels)
        count = lesser(left, channels - channel)
        first = columns.group * p.c_out + channel * p.interleave + phase
        write(p, y, item, results, Channels(count, 1, first, hop=p.interleave), rows, outputs)
        results, column, left = results + count, column + count, left - count


@kernel
def turn_weights(p: Problem, w: Array, turned: Reals, columns: SomeColumns, channels: Span) -> None:
    """Copy weights as [channel, tap, column], with zeros for columns that the group lacks."""
    first, width, count = columns.first, columns.count, channels.count
    each, stop = p.c_out // p.interleave, lesser(first + width, p.c_out)
    if stop < first + width:
        clear(turned, count * p.taps * width)
    outer, inner = Axis(count, p.taps * width, step(w, 1)), Axis(p.taps, width, step(w, 2))
    if step(w, 1) == p.taps * step(w, 2):  # as one axis, even three taps fill vectors
        outer, inner = ONCE, Axis(count * p.taps, width, step(w, 2))
    column = first
    while column < stop:
        phase, channel = divmod(column, each)
        run = Axis(lesser(stop - column, each - channel), 1, p.interleave * step(w, 0))
        row = columns.group * p.c_out + channel * p.interleave + phase
        source = w.data + row * step(w, 0) + channels.first * step(w, 1)
        copy(turned + (column - first), source, outer, inner, run)
        column += run.count


@kernel
def weights_task(
    p: Problem, job: ColumnWeightsJob, a: PackingOperands, turned: Reals, index: int, previous: int
) -> None:
    """Pack weights; for tiles, as a product with the algorithm's matrix."""
    width = job.width
    block, c = divmod(index, ceil_div(p.c_in, job.channels))
    group, first = divmod(block, ceil_div(p.c_out, width))
    c, count = c * job.channels, lesser(job.channels, p.c_in - c * job.channels)
    turn_weights(p, a.w, turned, SomeColumns(group, first * width, width), Span(c, count))
    packed = a.packed.data + block * step(a.packed, 0) + c * width
    if not job.products:  # a term is (tap, channel)
        by_tap, by_channel = Axis(p.taps, p.c_in * width, width), Axis(count, width, p.taps * width)
        copy(packed, turned, by_tap, by_channel, Axis(width, 1, 1))
        return

    for part in range(job.pieces * job.phases):  # a term is (piece, phase, channel)
        piece, phase = divmod(part, job.phases)
        tap = piece * job.piece_taps * job.phases + phase
        taps = lesser(job.piece_taps, greater(ceil_div(p.taps - tap, job.phases), 0))
        for i in range(count):
            to = Spaced(packed + (part * p.c_in + i) * width, step(a.packed, 1))
            if not taps:
                copy_matrix(to.data, zero(), Axis(job.products, to.step, 0), Axis(width, 1, 0))
            multiply(
                job.bands,
                Product(job.products, taps, width),
                w=Spaced(a.matrix.data, job.piece_taps),
                lines=turned + (i * p.taps + tap) * width,
                offsets=job.offsets,
                y=to,
                bias=no_bias(),
            )
