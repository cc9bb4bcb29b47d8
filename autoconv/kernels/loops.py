"""The plain sum, one output at a time."""

from ..problem import ZEROS, Problem
from .language import kernel, lesser, real, require, step
from .lines import bias_from, landing, padded_position
from .records import LoopsJob, Operands, Reals


@kernel
def task(p: Problem, job: LoopsJob, a: Operands, scratch: Reals, index: int, previous: int) -> None:
    require(p.length == a.x.shape[2] and p.batch <= a.y.shape[0])
    row_block, time_block = divmod(index, job.time_blocks)
    start = time_block * job.width
    stop = lesser(start + job.width, p.outputs)
    channels = p.groups * p.c_out
    first_row = row_block * job.rows
    item, channel = divmod(first_row, channels)
    group, o = divmod(channel, p.c_out)
    to, phase = divmod(channel, p.interleave)
    x_item, x_channel, x_time = step(a.x, 0), step(a.x, 1), step(a.x, 2)
    y_item, y_channel, y_time = step(a.y, 0), step(a.y, 1), step(a.y, 2)
    bias, y_length = bias_from(a, 0), a.y.shape[2]
    # Outputs from here on read padding, or have terms enough to be summed in blocks.
    plain_stop = p.length - (p.taps - 1) * p.dilation if p.c_in * p.taps <= job.sum_block else 0

    for _ in range(lesser(job.rows, p.batch * channels - first_row)):
        x = a.x.data + item * x_item + group * p.c_in * x_channel
        w = a.w.data + channel * p.c_in * p.taps
        y = a.y.data + item * y_item + to * y_channel
        for t in range(start, stop):
            place = landing(p, t, phase)
            if not 0 <= place < y_length:
                continue
            first = t * p.stride - p.pad_left
            total, block = bias.data[channel * bias.step], real(0)
            if 0 <= first < plain_stop:
                for c in range(p.c_in):
                    for k in range(p.taps):
                        sample = x[c * x_channel + (first + k * p.dilation) * x_time]
                        block += w[c * p.taps + k] * sample
            else:
                room = job.sum_block
                for c in range(p.c_in):
                    for k in range(p.taps):
                        position, sample = first + k * p.dilation, real(0)
                        if 0 <= position < p.length:
                            sample = x[c * x_channel + position * x_time]
                        elif p.mode != ZEROS:
                            position = padded_position(position, p.length, p.mode)
                            sample = x[c * x_channel + position * x_time]
                        block += w[c * p.taps + k] * sample
                        room -= 1
                        if room == 0:
                            total, block, room = total + block, real(0), job.sum_block
            y[place * y_time] = total + block

        # Counting on is much cheaper than dividing again for each row.
        channel, o, phase = channel + 1, o + 1, phase + 1
        if phase == p.interleave:
            to, phase = to + 1, 0
        if o == p.c_out:
            group, o = group + 1, 0
        if channel == channels:
            item, channel, group, to = item + 1, 0, 0, 0
