"""Direct convolution with vectors along time: multiply a panel of input, packed if need be."""

from ..problem import ZEROS, Problem
from .language import as_bytes, as_ints, ceil_div, greater, kernel, lanes, lesser, require, step
from .lines import all_land, bias_from, is_unpadded, read, result_at, sample_at, write
from .records import CELL, DirectJob, Operands, Reals
from .register_tile import multiply
from .sizes import peak_of
from .values import ONE_ROW, Channels, Lines, Product, Rows, Run, Spaced, Span

# Channels this far apart share cache sets, and every band would fetch them anew.
CLASHING_STEP = 256
ROWS_DESPITE_CLASH = 64


@kernel
def all_zero(lines: Lines) -> int:
    line = 0
    while line < lines.count and not peak_of(lines.data + line * lines.step, lines.length):
        line += 1
    return line == lines.count


@kernel
def can_read_in_place(p: Problem, job: DirectJob, a: Operands) -> int:
    clashes = step(a.x, 1) % CLASHING_STEP == 0 and p.c_out > ROWS_DESPITE_CLASH
    return job.unpacked_at if step(a.x, 2) == 1 and not clashes else 0


@kernel
def block(
    p: Problem,
    job: DirectJob,
    a: Operands,
    panel: Reals,
    item: int,
    groups: Span,
    rows: Span,
    outputs: Span,
) -> None:
    """Compute some outputs of the same `rows` in each of some groups."""
    start, width = outputs.first, outputs.count
    require(groups.count <= job.groups and rows.count <= job.rows and 0 < width <= job.width)
    channel, first_input = groups.first * p.c_out + rows.first, groups.first * p.c_in
    in_place = p.interleave == 1 and p.out_step == 1 and step(a.y, 2) == 1
    in_place = in_place and all_land(p, a.y, start, outputs.stop - 1)
    require(in_place or job.staged_step > 0)
    y, y_step = panel + job.staged_at, job.staged_step
    if in_place:
        y, y_step = result_at(p, a.y, item, channel, start), step(a.y, 1)
    lines, offsets, channel_step = panel, job.offsets, job.phases * job.line_step
    last = start + ceil_div(width, lanes()) * lanes() - 1 + p.span - 1
    unpacked = can_read_in_place(p, job, a) and is_unpadded(p, start, last)
    if unpacked:
        offsets, channel_step = as_ints(panel + job.unpacked_at), step(a.x, 1)

    first_tap, end_tap = 0, p.taps
    if job.skips_zeros and job.channels == 1 and p.mode == ZEROS:  # taps that meet only padding
        before = ceil_div(p.pad_left - (start + width - 1) * p.stride, p.dilation)
        first_tap = lesser(greater(before, 0), p.taps - 1) // job.phases * job.phases
        end_tap = ceil_div(p.length + p.pad_left - start * p.stride, p.dilation)
        end_tap = lesser(greater(end_tap, first_tap + 1), p.taps)

    for c in range(0, p.c_in, job.channels):
        channels = lesser(job.channels, p.c_in - c)
        for k in range(first_tap, end_tap, job.taps):
            taps, begun = lesser(job.taps, end_tap - k), c or k > first_tap
            halo = (taps - 1) // job.phases * job.phases * p.dilation // p.stride
            if unpacked:
                lines = sample_at(p, a.x, item, first_input + c, start)
            else:
                inputs = Channels(groups.count * channels, channel_step, first_input + c)
                phases = Rows(lesser(job.phases, taps), job.line_step, p.dilation)
                samples = Run(width + halo, start * p.stride + k * p.dilation, p.stride)
                read(p, a.x, item, panel, inputs, phases, samples)
            packed = Lines(panel, channels * job.phases, job.line_step, width + halo)
            if job.skips_zeros and k > first_tap and all_zero(packed):
                continue
            for g in range(groups.count):
                o = channel + g * p.c_out
                multiply(
                    job.bands,
                    Product(rows.count, channels * taps, width),
                    w=Spaced(a.w.data + o * p.terms + c * p.taps + k, p.terms),
                    lines=lines + g * channels * channel_step,
                    offsets=offsets,
                    y=Spaced(y + g * rows.count * y_step, y_step),
                    bias=bias_from(a, o),
                    accumulate=begun,
                    w_next=channels * taps,
                )
    if not in_place:
        results = Channels(groups.count * rows.count, y_step, channel)
        write(p, a.y, item, y, results, ONE_ROW, Run(width, start))


@kernel
def task(p: Problem, job: DirectJob, a: Operands, panel: Reals, index: int, previous: int) -> None:
    """A task has several groups only when it has all of their rows and packs them whole."""
    if p.outputs <= 0:
        return
    row_blocks, time_blocks = ceil_div(p.c_out, job.rows), ceil_div(p.outputs, job.width)
    index, part = divmod(index, row_blocks * time_blocks)
    # Neighbouring tasks go to one thread, and should share the larger of weights and input.
    if p.c_out * p.taps > p.outputs * p.stride:
        row, start = divmod(part, time_blocks)
    else:
        start, row = divmod(part, row_blocks)
    first, group = divmod(index, ceil_div(p.groups, job.groups))
    first, group = first * job.items, group * job.groups
    start, row = start * job.width, row * job.rows
    stop, rows = lesser(start + job.width, p.outputs), Span(row, lesser(job.rows, p.c_out - row))
    groups = Span(group, lesser(job.groups, p.groups - group))

    if previous < 0 and can_read_in_place(p, job, a):
        offsets = as_ints(panel + job.unpacked_at)
        for c in range(job.channels):
            for k in range(p.taps):
                offsets[c * p.taps + k] = c * step(a.x, 1) + k * p.dilation

    for item in range(first, lesser(first + job.items, p.batch)):
        if not job.only_marked:
            block(p, job, a, panel, item, groups, rows, Span(start, stop - start))
            continue
        for g in range(group, groups.stop):
            marks = as_bytes(a.marks.data) + (item * p.groups + g) * a.marks.shape[2]
            t = start
            while t < stop:
                begin = t
                while t < stop and marks[t // CELL]:
                    t = lesser(t - t % CELL + CELL, stop)
                if t > begin:
                    block(p, job, a, panel, item, Span(g, 1), rows, Span(begin, t - begin))
                t += CELL - t % CELL
