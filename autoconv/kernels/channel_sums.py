"""Direct convolution with vectors along output channels.

In a channels-last signal without dilation, the samples that an output reads are one run of memory.
Those runs are the rows of a matrix product as they lie. Any other signal is first copied to be so.
"""

from ..problem import Problem
from .columns import can_write_in_place, place_of, write_columns
from .language import ceil_div, kernel, lesser, step
from .lines import transfer
from .records import ChannelSumsJob, Operands, Reals, Triple
from .register_tile import multiply_down


@kernel
def can_read_in_place(p: Problem, a: Operands, first: int, count: int) -> int:
    adjacent = step(a.x, 1) == 1 or p.c_in == 1
    adjacent = adjacent and (p.taps == 1 or p.dilation * step(a.x, 2) == p.c_in)
    end = (first + count - 1) * p.stride + (p.taps - 1) * p.dilation - p.pad_left
    return adjacent and first * p.stride >= p.pad_left and end < p.length


@kernel
def stage(
    p: Problem, job: ChannelSumsJob, a: Operands, signal: Reals, panel: Reals, outputs: Triple
) -> None:
    """Copy the samples that `outputs` (first, count, 0) read."""
    origin, channels = outputs[0] * p.stride - p.pad_left, (p.c_in, 1, step(a.x, 1))
    if job.overlaps:
        samples = (outputs[1] - 1) * p.stride + p.taps, origin, 1
        transfer(a.x, signal, p.mode, panel, channels, (1, 0, 0), samples, p.c_in)
    else:
        taps, windows = (p.taps, p.c_in, p.dilation), (outputs[1], origin, p.stride)
        transfer(a.x, signal, p.mode, panel, channels, taps, windows, job.window_step)


@kernel
def task(
    p: Problem, job: ChannelSumsJob, a: Operands, panel: Reals, index: int, previous: int
) -> None:
    columns, row_blocks, terms = job.columns, ceil_div(p.c_out, job.rows), p.c_in * p.taps
    block, first_column = index // row_blocks, index % row_blocks * job.rows
    rest, start = divmod(block, ceil_div(p.outputs, job.width))
    group, item = divmod(rest, ceil_div(p.batch, job.items))
    if group >= p.groups:
        return
    item, start = item * job.items, start * job.width
    items, width = lesser(job.items, p.batch - item), lesser(job.width, p.outputs - start)
    height = ceil_div(items * width, columns.height) * columns.height

    signal = a.x.data + item * step(a.x, 0) + group * p.c_in * step(a.x, 1)
    windows, window_step = panel, job.window_step
    if items == 1 and can_read_in_place(p, a, start, height):
        windows = signal + (start * p.stride - p.pad_left) * step(a.x, 2)
        window_step = p.stride * step(a.x, 2)
    elif previous // row_blocks != block:  # else this thread still holds them
        for n in range(items):
            to = panel + n * width * job.window_step
            stage(p, job, a, signal + n * step(a.x, 0), to, (start, width, 0))
    in_place = items == 1 and height == width
    in_place = in_place and can_write_in_place(p, a.y, start, start + width - 1)

    for column in range(first_column, lesser(first_column + job.rows, p.c_out), columns.width):
        count = lesser(columns.width, p.c_out - column)
        packed = group * ceil_div(p.c_out, columns.width) + column // columns.width
        y, y_step = panel + job.staged_at, columns.width
        if in_place:
            y = a.y.data + place_of(p, a.y, item, group, start) + column
            y_step = p.out_step * step(a.y, 2)
        w, bias = a.w.data + packed * step(a.w, 0), a.bias.data + packed * columns.width
        multiply_down(columns, windows, window_step, w, y, y_step, bias, (height, terms, count))
        for n in range(0 if in_place else items):
            results, outputs = y + n * width * y_step, (width, start, 1)
            write_columns(
                p, a.y, item + n, results, (group, column, count), (1, 0, 0), outputs, y_step
            )
