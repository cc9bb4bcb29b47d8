"""Depthwise convolution with a group in each lane, for many groups with few outputs."""

from ..problem import Problem
from .copy import copy_matrix
from .language import ceil_div, inline, kernel, lesser, step
from .layouts import ChannelsJob, Operands, Reals
from .lines import WRITE, read, transfer
from .vectors import Int, Pointer, Variable, repeat, target


@inline
def add_taps(w: Pointer, x: Pointer, y: Pointer, size: list[Int], steps: list[Int]) -> None:
    """Every array has a row for each position. The row after the taps holds the bias."""
    (outputs, taps, groups), (row, stride, dilation) = size, steps
    for t in repeat(0, outputs):
        for g in repeat(0, groups, 2 * target.lanes):
            pair = g, g + target.lanes
            sums = [Variable((w + (taps * row + i)).load()) for i in pair]
            for k in repeat(0, taps):
                factors, samples = w + k * row, x + (t * stride + k * dilation) * row
                for total, i in zip(sums, pair, strict=True):
                    total.add((factors + i).load() * (samples + i).load())
            for total, i in zip(sums, pair, strict=True):
                (y + (t * row + i)).store(total.get())


@kernel
def task(p: Problem, job: ChannelsJob, a: Operands, x: Reals, index: int, previous: int) -> None:
    index, start = divmod(index, ceil_div(p.outputs, job.width))
    item, group = divmod(index, ceil_div(p.groups, job.groups))
    if item >= p.batch:
        return
    start, group, row = start * job.width, group * job.groups, job.row_step
    width, groups = lesser(job.width, p.outputs - start), lesser(job.groups, p.groups - group)
    w, y, bias_step = x + job.weights_at, x + job.results_at, step(a.bias, 0)

    positions = (width - 1) * p.stride + (p.taps - 1) * p.dilation + 1
    read(p, a.x, item, x, (groups, 1, group), (positions, row, 1), (1, start * p.stride, 1))
    for o in range(p.c_out):
        channel = group * p.c_out + o
        copy_matrix(w, a.w.data + channel * p.taps, (p.taps, row, 1), (groups, 1, p.c_out * p.taps))
        bias = a.bias.data + channel * bias_step
        copy_matrix(w + p.taps * row, bias, (1, 0, 0), (groups, 1, p.c_out * bias_step))
        add_taps(w, x, y, (width, p.taps, groups), (row, p.stride, p.dilation))
        to, phase = divmod(channel, p.interleave)
        transfer(
            a.y,
            a.y.data + item * step(a.y, 0) + to * step(a.y, 1),
            WRITE,
            y,
            (groups, 1, p.c_out // p.interleave * step(a.y, 1)),
            (width, row, p.out_step),
            (1, p.out_first + start * p.out_step + phase * p.out_shift, 1),
        )
