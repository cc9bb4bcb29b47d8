"""Output channels as the columns of a matrix product, for kernels with vectors along channels.

Column `phase * channels + channel` of a group is the row of weights `channel * interleave + phase`,
so that the phases of a transposed convolution lie side by side as a channels-last result has them.
Packed weights are (group, block of columns, product, term, column), with zeros in spare columns.
"""

from ..problem import Problem
from .copy import copy, copy_matrix
from .language import ceil_div, greater, kernel, lesser, step
from .lines import WRITE, transfer, zero
from .records import Array, ColumnWeightsJob, Operands, Reals, Triple
from .register_tile import multiply


@kernel
def can_write_in_place(p: Problem, y: Array, first: int, last: int) -> int:
    """Whether all columns of outputs `first` to `last` are in `y`, and side by side."""
    channels = p.c_out // p.interleave
    adjacent = step(y, 1) == 1 or channels == 1
    adjacent = adjacent and (p.interleave == 1 or p.out_shift * step(y, 2) == channels)
    end = p.out_first + last * p.out_step + (p.interleave - 1) * p.out_shift
    return adjacent and p.out_first + first * p.out_step >= 0 and end < y.shape[2]


@kernel
def place_of(p: Problem, y: Array, item: int, group: int, output: int) -> int:
    """Where in `y` an output's first column is."""
    channel, time = group * (p.c_out // p.interleave), p.out_first + output * p.out_step
    return item * step(y, 0) + channel * step(y, 1) + time * step(y, 2)


@kernel
def write_columns(
    p: Problem,
    y: Array,
    item: int,
    results: Reals,
    columns: Triple,
    runs: Triple,
    outputs: Triple,
    spacing: int,
) -> None:
    """Store runs of results, whose outputs are `spacing` apart.

    `columns` is (group, first, count). `runs` is their number, their step in `results`, and the
    outputs from one to the next. `outputs` is the first run's (count, first, hop).
    """
    (group, column, left), channels = columns, p.c_out // p.interleave
    rows = runs[0], runs[1], runs[2] * p.out_step
    while left > 0:
        phase, channel = divmod(column, channels)
        count = lesser(left, channels - channel)
        signal = y.data + item * step(y, 0) + (group * channels + channel) * step(y, 1)
        first = p.out_first + outputs[1] * p.out_step + phase * p.out_shift
        along = outputs[0], first, outputs[2] * p.out_step
        transfer(y, signal, WRITE, results, (count, 1, step(y, 1)), rows, along, spacing)
        results, column, left = results + count, column + count, left - count


@kernel
def turn_weights(p: Problem, w: Array, turned: Reals, columns: Triple, channels: Triple) -> None:
    """Copy `columns` (group, first, width) by `channels` (first, count, 0) as [c, tap, column]."""
    (group, first, width), (c, count, _) = columns, channels
    each, stop = p.c_out // p.interleave, lesser(first + width, p.c_out)
    if stop < first + width:
        copy_matrix(turned, zero(), (1, 0, 0), (count * p.taps * width, 1, 0))
    outer, inner = (count, p.taps * width, step(w, 1)), (p.taps, width, step(w, 2))
    if step(w, 1) == p.taps * step(w, 2):  # as one axis, even three taps fill vectors
        outer, inner = (1, 0, 0), (count * p.taps, width, step(w, 2))
    column = first
    while column < stop:
        phase, channel = divmod(column, each)
        run = lesser(stop - column, each - channel), 1, p.interleave * step(w, 0)
        row = group * p.c_out + channel * p.interleave + phase
        source = w.data + row * step(w, 0) + c * step(w, 1)
        copy(turned + (column - first), source, outer, inner, run)
        column += run[0]


@kernel
def weights_task(
    p: Problem, job: ColumnWeightsJob, a: Operands, turned: Reals, index: int, previous: int
) -> None:
    """Pack weights `x` into `y`, for tiles as a product with the algorithm's matrix `w`."""
    width = job.width
    block, c = divmod(index, ceil_div(p.c_in, job.channels))
    group, first = divmod(block, ceil_div(p.c_out, width))
    c, count = c * job.channels, lesser(job.channels, p.c_in - c * job.channels)
    turn_weights(p, a.x, turned, (group, first * width, width), (c, count, 0))
    packed = a.y.data + block * step(a.y, 0) + c * width
    if not job.products:  # a term is (tap, channel)
        by_tap, by_channel = (p.taps, p.c_in * width, width), (count, width, p.taps * width)
        copy(packed, turned, by_tap, by_channel, (width, 1, 1))
        return

    for part in range(job.pieces * job.phases):  # a term is (piece, phase, channel)
        piece, phase = divmod(part, job.phases)
        tap = piece * job.piece_taps * job.phases + phase
        taps = lesser(job.piece_taps, greater(ceil_div(p.taps - tap, job.phases), 0))
        for i in range(count):
            to = packed + (part * p.c_in + i) * width
            if not taps:
                copy_matrix(to, zero(), (job.products, step(a.y, 1), 0), (width, 1, 0))
            multiply(
                (job.band, job.last_band, job.piece_taps),
                (job.products, taps, width),
                a.w.data,
                job.piece_taps,
                0,
                turned + (i * p.taps + tap) * width,
                job.offsets,
                to,
                step(a.y, 1),
                zero(),
                0,
                0,
            )
