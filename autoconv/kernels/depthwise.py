"""Depthwise convolution with a group in each lane.

A task takes outputs of one dilation residue, so that in each stride phase neighbouring taps read
neighbouring rows of samples. A row, once loaded, then serves several taps.
"""

from ..problem import Problem
from .copy import copy_matrix
from .language import ceil_div, inline, kernel, lanes, lesser, step
from .lines import WRITE, transfer
from .records import DepthwiseJob, Operands, Reals
from .vectors import Int, Pointer, Variable, repeat, target

OUTPUTS_AT_ONCE = 12, 4, 1  # each for what the one before leaves over
TAPS_AT_ONCE = 4, 1
FEW_TAPS = 8  # rows of a user's array may share cache sets, so more are read from a copy


def _add_taps(sums: list[Variable], w: Pointer, x: Pointer, steps: list[Int], taps: int) -> None:
    w_step, x_step, _ = steps
    factors = [(w + w_step * k).load() for k in range(taps)]
    for row in range(len(sums) + taps - 1):
        sample = x.load()
        x = x + x_step
        for k, factor in enumerate(factors):
            if 0 <= row - k < len(sums):
                sums[row - k].add(factor * sample)


@inline
def filter_rows(
    w: Pointer,
    x: Pointer,
    y: Pointer,
    start: Pointer,
    start_step: Int,
    size: list[Int],
    steps: list[Int],
) -> None:
    """y[t] = start[t] + sum over k of w[k] * x[t + k], for rows of whole vectors."""
    (outputs, taps, groups), (w_step, x_step, y_step) = size, steps
    done = Int.constant(0)
    for together in OUTPUTS_AT_ONCE:
        stop = outputs - (outputs - done) % together
        for t in repeat(done, stop, together):
            for g in repeat(0, groups, target.lanes):
                rows = [t + i for i in range(together)]
                sums = [Variable((start + (row * start_step + g)).load()) for row in rows]
                added = Int.constant(0)
                for count in TAPS_AT_ONCE:
                    end = taps - (taps - added) % count
                    for k in repeat(added, end, count):
                        samples = x + ((t + k) * x_step + g)
                        _add_taps(sums, w + (k * w_step + g), samples, steps, count)
                    added = end
                for row, total in zip(rows, sums, strict=True):
                    (y + (row * y_step + g)).store(total.get())
        done = stop


@kernel
def task(
    p: Problem, job: DepthwiseJob, a: Operands, rows: Reals, index: int, previous: int
) -> None:
    """Neighbouring tasks have the same groups, so a thread seldom has to turn their weights."""
    residues, time_blocks = (
        lesser(job.residues, p.outputs),
        ceil_div(p.outputs, job.residues * job.width),
    )
    group, rest = divmod(index, p.batch * time_blocks * residues)
    if group * job.groups >= p.groups:
        return
    has_weights = p.c_out == 1 and previous // (p.batch * time_blocks * residues) == group
    rest, residue = divmod(rest, residues)
    item, block = divmod(rest, time_blocks)
    group, first, apart = (
        group * job.groups,
        block * job.width * job.residues + residue,
        job.row_step,
    )
    width = lesser(job.width, ceil_div(p.outputs - first, job.residues))
    groups, w = lesser(job.groups, p.groups - group), rows + job.weights_at

    signal = a.x.data + item * step(a.x, 0) + group * step(a.x, 1)
    origin, whole_vectors = first * p.stride - p.pad_left, groups % lanes() == 0
    inside = origin >= 0 and origin + (width - 1) * job.step + (p.taps - 1) * p.dilation < p.length
    reads_in_place = whole_vectors and inside and step(a.x, 1) == 1 and p.taps <= FEW_TAPS
    plain_store = p.interleave == 1 and p.out_step == 1 and p.out_first == 0
    writes_in_place = whole_vectors and plain_store and p.c_out == 1 and step(a.y, 1) == 1

    for o in range(p.c_out):
        channel, bias_step = group * p.c_out + o, step(a.bias, 0)
        if not has_weights:  # a row for each tap, and then one for the bias
            taps = a.w.data + channel * p.taps
            copy_matrix(w, taps, (p.taps, apart, 1), (groups, 1, p.c_out * p.taps))
            bias = a.bias.data + channel * bias_step
            copy_matrix(w + p.taps * apart, bias, (1, 0, 0), (groups, 1, p.c_out * bias_step))
        to, out_phase = divmod(channel, p.interleave)
        results = a.y.data + item * step(a.y, 0) + to * step(a.y, 1)
        y, y_step = rows + job.results_at, apart
        if writes_in_place:
            y, y_step = results + first * step(a.y, 2), job.residues * step(a.y, 2)

        for phase in range(job.phases if width else 0):
            count, start = ceil_div(p.taps - phase, job.phases), origin + phase * p.dilation
            x, x_step = rows, apart
            if reads_in_place:
                x, x_step = signal + start * step(a.x, 2), job.step * step(a.x, 2)
            elif job.phases > 1 or not o:
                along = width + count - 1, start, job.step
                transfer(a.x, signal, p.mode, x, (groups, 1, step(a.x, 1)), (1, 0, 0), along, apart)
            so_far, so_far_step = (y, y_step) if phase else (w + p.taps * apart, 0)
            size, steps = (width, count, groups), (job.phases * apart, x_step, y_step)
            filter_rows(w + phase * apart, x, y, so_far, so_far_step, size, steps)

        if not writes_in_place:
            across = groups, 1, p.c_out // p.interleave * step(a.y, 1)
            place = p.out_first + first * p.out_step + out_phase * p.out_shift
            along = width, place, job.residues * p.out_step
            transfer(a.y, results, WRITE, y, across, (1, 0, 0), along, apart)
