"""Depthwise convolution with a group in each lane.

A task takes outputs of one dilation residue, so that in each stride phase neighbouring taps read
neighbouring rows of samples. A row, once loaded, then serves several taps.
"""

from ..problem import Problem
from .copy import copy_matrix
from .language import ceil_div, inline, kernel, lanes, lesser, require, step
from .lines import all_land, bias_from, is_unpadded, read, result_at, sample_at, write
from .records import DepthwiseJob, Operands, Reals
from .values import ONCE, ONE_ROW, Axis, Channels, Product, Run, Spaced
from .vectors import Int, Variable, repeat, target

OUTPUTS_AT_ONCE = 12, 4, 1  # each for what the one before leaves over
TAPS_AT_ONCE = 4, 1
FEW_TAPS = 8  # rows of a user's array may share cache sets, so more are read from a copy


def _add_taps(sums: list[Variable], w: Spaced, x: Spaced, taps: int) -> None:
    factors, place = [(w.data + w.step * k).load() for k in range(taps)], x.data
    for row in range(len(sums) + taps - 1):
        sample = place.load()
        place = place + x.step
        for k, factor in enumerate(factors):
            if 0 <= row - k < len(sums):
                sums[row - k].add(factor * sample)


@inline
def filter_rows(w: Spaced, x: Spaced, y: Spaced, start: Spaced, size: Product) -> None:
    """y[t] = start[t] + sum over k of w[k] * x[t + k], for rows of whole vectors of groups."""
    outputs, taps, groups = size.rows, size.terms, size.columns
    done = Int.constant(0)
    for together in OUTPUTS_AT_ONCE:
        stop = outputs - (outputs - done) % together
        for t in repeat(done, stop, together):
            for g in repeat(0, groups, target.lanes):
                rows = [t + i for i in range(together)]
                sums = [Variable((start.data + (row * start.step + g)).load()) for row in rows]
                added = Int.constant(0)
                for count in TAPS_AT_ONCE:
                    end = taps - (taps - added) % count
                    for k in repeat(added, end, count):
                        weights = Spaced(w.data + (k * w.step + g), w.step)
                        samples = Spaced(x.data + ((t + k) * x.step + g), x.step)
                        _add_taps(sums, weights, samples, count)
                    added = end
                for row, total in zip(rows, sums, strict=True):
                    (y.data + (row * y.step + g)).store(total.get())
        done = stop


@kernel
def task(
    p: Problem, job: DepthwiseJob, a: Operands, rows: Reals, index: int, previous: int
) -> None:
    """Neighbouring tasks have the same groups, so a thread seldom has to turn their weights."""
    residues, apart = lesser(job.residues, p.outputs), job.row_step
    time_blocks = ceil_div(p.outputs, job.residues * job.width)
    require(p.c_in == 1 and job.groups <= apart)
    group, rest = divmod(index, p.batch * time_blocks * residues)
    if group * job.groups >= p.groups or p.outputs <= 0:
        return
    has_weights = p.c_out == 1 and previous // (p.batch * time_blocks * residues) == group
    rest, residue = divmod(rest, residues)
    item, block = divmod(rest, time_blocks)
    group, first = group * job.groups, block * job.width * job.residues + residue
    width = lesser(job.width, ceil_div(p.outputs - first, job.residues))
    groups, w = lesser(job.groups, p.groups - group), rows + job.weights_at

    origin, last = first * p.stride, first + (width - 1) * job.residues
    whole_vectors = groups % lanes() == 0
    reads_in_place = whole_vectors and step(a.x, 1) == 1 and p.taps <= FEW_TAPS
    reads_in_place = reads_in_place and is_unpadded(p, origin, last * p.stride + p.span - 1)
    writes_in_place = whole_vectors and step(a.y, 1) == 1 and p.c_out == 1
    writes_in_place = writes_in_place and all_land(p, a.y, first, last)

    for o in range(p.c_out):
        channel = group * p.c_out + o
        if not has_weights:  # a row for each tap, and then one for the bias
            taps, bias = a.w.data + channel * p.taps, bias_from(a, channel)
            copy_matrix(w, taps, Axis(p.taps, apart, 1), Axis(groups, 1, p.c_out * p.taps))
            copy_matrix(w + p.taps * apart, bias.data, ONCE, Axis(groups, 1, p.c_out * bias.step))
        y = Spaced(rows + job.results_at, apart)
        if writes_in_place:
            y_step = job.residues * p.out_step * step(a.y, 2)
            y = Spaced(result_at(p, a.y, item, channel, first), y_step)

        for phase in range(job.phases if width else 0):
            count, start = ceil_div(p.taps - phase, job.phases), origin + phase * p.dilation
            x = Spaced(rows, apart)
            if reads_in_place:
                x = Spaced(sample_at(p, a.x, item, group, start), job.step * step(a.x, 2))
            elif job.phases > 1 or not o:
                samples = Run(width + count - 1, start, job.step, apart)
                read(p, a.x, item, rows, Channels(groups, 1, group), ONE_ROW, samples)
            weights = Spaced(w + phase * apart, job.phases * apart)
            so_far = y if phase else Spaced(w + p.taps * apart, 0)
            filter_rows(weights, x, y, so_far, Product(width, count, groups))

        if not writes_in_place:
            results = Channels(groups, 1, channel, hop=p.c_out)
            write(p, a.y, item, y.data, results, ONE_ROW, Run(width, first, job.residues, apart))
