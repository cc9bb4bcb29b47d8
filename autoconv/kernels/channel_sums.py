"""Direct convolution with vectors along output channels.

In a channels-last signal without dilation, the samples that an output reads are one run of memory.
Those runs are the rows of a matrix product as they lie. Any other signal is first copied to be so.
"""

from ..problem import Problem
from .columns import SomeColumns, are_side_by_side, write_columns
from .language import ceil_div, kernel, lesser, require, step
from .lines import all_land, is_unpadded, read, result_at, sample_at
from .records import ChannelSumsJob, Operands, Reals
from .register_tile import filled_height, multiply_down
from .values import ONE_ROW, Channels, Product, Rows, Run, Spaced, Span


@kernel
def can_read_in_place(p: Problem, a: Operands, outputs: Span) -> int:
    adjacent = step(a.x, 1) == 1 or p.c_in == 1
    adjacent = adjacent and (p.taps == 1 or p.dilation * step(a.x, 2) == p.c_in)
    last = (outputs.stop - 1) * p.stride + p.span - 1
    return adjacent and is_unpadded(p, outputs.first * p.stride, last)


@kernel
def stage(
    p: Problem, job: ChannelSumsJob, a: Operands, item: int, group: int, outputs: Span, panel: Reals
) -> None:
    """Copy the samples that some outputs read."""
    origin, channels = outputs.first * p.stride, Channels(p.c_in, 1, group * p.c_in)
    if job.overlaps:
        samples = Run((outputs.count - 1) * p.stride + p.taps, origin, step=p.c_in)
        read(p, a.x, item, panel, channels, ONE_ROW, samples)
    else:
        windows = Run(outputs.count, origin, p.stride, job.window_step)
        read(p, a.x, item, panel, channels, Rows(p.taps, p.c_in, p.dilation), windows)


@kernel
def task(
    p: Problem, job: ChannelSumsJob, a: Operands, panel: Reals, index: int, previous: int
) -> None:
    require(job.rows % job.columns.width == 0 and (job.items == 1 or not job.overlaps))
    columns, row_blocks = job.columns, ceil_div(p.c_out, job.rows)
    block, first_column = index // row_blocks, index % row_blocks * job.rows
    rest, start = divmod(block, ceil_div(p.outputs, job.width))
    group, item = divmod(rest, ceil_div(p.batch, job.items))
    if group >= p.groups or p.outputs <= 0:
        return
    item, start = item * job.items, start * job.width
    items, width = lesser(job.items, p.batch - item), lesser(job.width, p.outputs - start)
    height = filled_height(columns, items * width)

    windows = Spaced(panel, job.window_step)
    if items == 1 and can_read_in_place(p, a, Span(start, height)):
        samples = sample_at(p, a.x, item, group * p.c_in, start * p.stride)
        windows = Spaced(samples, p.stride * step(a.x, 2))
    elif previous // row_blocks != block:  # else this thread still holds them
        for n in range(items):
            to = panel + n * width * job.window_step
            stage(p, job, a, item + n, group, Span(start, width), to)
    in_place = items == 1 and height == width and are_side_by_side(p, a.y)
    in_place = in_place and all_land(p, a.y, start, start + width - 1)

    for column in range(first_column, lesser(first_column + job.rows, p.c_out), columns.width):
        some = SomeColumns(group, column, lesser(columns.width, p.c_out - column))
        packed = group * ceil_div(p.c_out, columns.width) + column // columns.width
        y = Spaced(panel + job.staged_at, columns.width)
        if in_place:
            results = result_at(p, a.y, item, group * p.c_out, start)
            y = Spaced(results + column, p.out_step * step(a.y, 2))
        w, bias = a.w.data + packed * step(a.w, 0), a.bias.data + packed * columns.width
        multiply_down(columns, windows, w, y, bias, Product(height, p.terms, some.count))
        for n in range(0 if in_place else items):
            outputs = Run(width, start, step=y.step)
            write_columns(p, a.y, item + n, y.data + n * width * y.step, some, ONE_ROW, outputs)
