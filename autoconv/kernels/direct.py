"""Direct convolution with vectors along time: multiply a panel of input, packed if need be."""

from ..problem import ZEROS, Problem
from .language import as_bytes, as_ints, ceil_div, greater, kernel, lanes, lesser, step
from .lines import read, write
from .records import CELL, DirectJob, Operands, Reals, Triple
from .register_tile import multiply
from .sizes import peak_of

# Channels this far apart share cache sets, and every band would fetch them anew.
CLASHING_STEP = 256
ROWS_DESPITE_CLASH = 64


@kernel
def all_zero(lines: Reals, sizes: Triple) -> int:
    count, line_step, length = sizes
    line = 0
    while line < count and not peak_of(lines + line * line_step, length):
        line += 1
    return line == count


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
    groups: Triple,
    outputs: Triple,
) -> None:
    """Compute `groups` (first, count, first row in each) for `outputs` (first, count, rows)."""
    group, group_count, row = groups
    start, width, rows = outputs
    channel = group * p.c_out + row
    in_place = p.interleave == 1 and p.out_step == 1 and p.out_first == 0 and step(a.y, 2) == 1
    y, y_step = panel + job.staged_at, job.staged_step
    if in_place:
        y, y_step = a.y.data + item * step(a.y, 0) + channel * step(a.y, 1) + start, step(a.y, 1)
    terms, channel_step = p.c_in * p.taps, job.phases * job.line_step
    lines, offsets, origin = panel, job.offsets, start - p.pad_left
    reach = origin + ceil_div(width, lanes()) * lanes() + (p.taps - 1) * p.dilation
    unpacked = can_read_in_place(p, job, a) and origin >= 0 and reach <= p.length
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
                lines = a.x.data + item * step(a.x, 0) + origin
                lines += (group * p.c_in + c) * channel_step
            else:
                read(
                    p,
                    a.x,
                    item,
                    panel,
                    (group_count * channels, channel_step, group * p.c_in + c),
                    (lesser(job.phases, taps), job.line_step, p.dilation),
                    (width + halo, start * p.stride + k * p.dilation, p.stride),
                )
            packed = channels * job.phases, job.line_step, width + halo
            if job.skips_zeros and k > first_tap and all_zero(panel, packed):
                continue
            for g in range(group_count):
                o = channel + g * p.c_out
                multiply(
                    (job.band, job.last_band, job.sum_block),
                    (rows, channels * taps, width),
                    a.w.data + o * terms + c * p.taps + k,
                    terms,
                    channels * taps,
                    lines + g * channels * channel_step,
                    offsets,
                    y + g * rows * y_step,
                    y_step,
                    a.bias.data + o * step(a.bias, 0),
                    step(a.bias, 0),
                    begun,
                )
    if not in_place:
        write(p, a.y, item, y, (group_count * rows, y_step, channel), (1, 0, 0), (width, start, 1))


@kernel
def task(p: Problem, job: DirectJob, a: Operands, panel: Reals, index: int, previous: int) -> None:
    """A task has several groups only when it has all of their rows and packs them whole."""
    row_blocks, time_blocks = ceil_div(p.c_out, job.rows), ceil_div(p.outputs, job.width)
    index, part = divmod(index, row_blocks * time_blocks)
    # Neighbouring tasks go to one thread, and should share the larger of weights and input.
    if p.c_out * p.taps > p.outputs * p.stride:
        row, start = divmod(part, time_blocks)
    else:
        start, row = divmod(part, row_blocks)
    first, group = divmod(index, ceil_div(p.groups, job.groups))
    first, group, start, row = (
        first * job.items,
        group * job.groups,
        start * job.width,
        row * job.rows,
    )
    stop, rows = lesser(start + job.width, p.outputs), lesser(job.rows, p.c_out - row)
    groups = lesser(job.groups, p.groups - group)

    if previous < 0 and can_read_in_place(p, job, a):
        offsets = as_ints(panel + job.unpacked_at)
        for c in range(job.channels):
            for k in range(p.taps):
                offsets[c * p.taps + k] = c * step(a.x, 1) + k * p.dilation

    for item in range(first, lesser(first + job.items, p.batch)):
        if not job.only_marked:
            block(p, job, a, panel, item, (group, groups, row), (start, stop - start, rows))
            continue
        for g in range(group, group + groups):
            marks = as_bytes(a.marks.data) + (item * p.groups + g) * a.marks.shape[2]
            t = start
            while t < stop:
                begin = t
                while t < stop and marks[t // CELL]:
                    t = lesser(t - t % CELL + CELL, stop)
                if t > begin:
                    block(p, job, a, panel, item, (g, 1, row), (begin, t - begin, rows))
                t += CELL - t % CELL
