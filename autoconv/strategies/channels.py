"""`direct` with vectors along channels: along the groups of a depthwise layer, or else along the
output channels. It suits channels-last arrays, and outputs too few to fill a vector along time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import machine
from ..kernels.records import ChannelSumsJob, ColumnWeightsJob, DepthwiseJob
from ..lazy import cached_property
from ..problem import Problem, ceil_div, round_up, split
from ..runtime.arrays import native
from ..runtime.launcher import Scratch, launcher, odd_lines, tasks_wanted
from . import costs
from .base import (
    SCATTERED,
    PlainPlan,
    Plan,
    Work,
    evenly,
    sum_block,
    traffic,
    turning,
    work_of,
)
from .columns import column_bias, column_shape, columns_job, weight_packer
from .slices import Sliceable

LONGEST_RUNNING_SUM = 512  # taps, of a depthwise layer
USUAL_OUTPUTS = 96  # of a task; more would push its results out of cache
USUAL_TERMS = 64  # fewer make a task too short for that many
FEW_TERMS, FEW_OUTPUTS = 16, 24
ROWS_A_TILE = 12  # of the depthwise kernel
SEVERAL = 4  # tiles or kernel lengths, beside which what a task does once costs little

# Counts for `Work`, in cycles: of the depthwise kernel, and then of the other.
A_TAP, A_TAP_ALONE = 0.6, 1.2  # for a vector of one output, in a whole tile and outside one
A_PHASE = 2  # to load and store that vector's sum
TURNING_A_TAP = 0.3
A_DEPTHWISE_TASK, A_PASS = 200.0, 150  # a pass is one phase of one output channel
A_STAGED_TAP = 2  # to start copying its channels
A_REGISTER_TILE, A_PRODUCT = 60.0, 200  # to start each
PACKING_A_WEIGHT, PACKING_CALL = 0.5, 12_000


def _is_depthwise(p: Problem) -> bool:
    return p.c_in == 1 and p.groups > 1 and p.taps <= LONGEST_RUNNING_SUM


def _depthwise_block(p: Problem) -> tuple[int, int]:
    """The groups and the outputs of a task."""
    itemsize, (_, residues, _, taps, _) = p.dtype.itemsize, split(p.taps, p.stride, p.dilation)
    lanes = machine.isa().lanes(itemsize)
    width = evenly(ceil_div(p.outputs, residues), SEVERAL * max(taps, ROWS_A_TILE), ROWS_A_TILE)
    width = min(width, ceil_div(p.outputs, residues))
    if p.channels_last_input and p.channels_last_output:  # whole rows make one run of memory
        room = min(
            machine.profile().widest_groups,
            machine.profile().level_2 // 4 // (width + taps + p.taps),
        )
    else:
        room = machine.profile().depthwise_rows // (2 * width + taps + p.taps)
    return evenly(p.groups, room // itemsize, lanes), width


def _depthwise_work(p: Problem) -> Work:
    itemsize, (phases, residues, _, taps, _) = p.dtype.itemsize, split(p.taps, p.stride, p.dilation)
    vectors = ceil_div(p.groups, machine.isa().lanes(itemsize))
    groups, width = _depthwise_block(p)
    blocks = p.batch * min(residues, p.outputs) * ceil_div(p.outputs, residues * width)
    a_tap = A_TAP if width >= ROWS_A_TILE else A_TAP_ALONE
    scattered = SCATTERED if residues > 1 else 1
    reading, writing = (cycles * scattered for cycles in turning(p, along_channels=True))
    weights_turned = p.groups * p.c_out * p.taps * (blocks if p.c_out > 1 else 1)
    return Work(
        call=costs.PLAIN_CALL,
        arithmetic=p.batch * p.c_out * p.outputs * vectors * (a_tap * p.taps + A_PHASE * phases),
        reading=blocks * phases * (width + taps) * vectors + reading * (1 + taps / width),
        writing=writing + TURNING_A_TAP * weights_turned,
        steps=blocks * ceil_div(p.groups, groups) * (A_DEPTHWISE_TASK + A_PASS * p.c_out * phases),
        **traffic(p, p.groups * p.c_out * p.taps * itemsize, 1),
    )


def _depthwise_plan(p: Problem, threads: int, cycles: float) -> Plan:
    phases, residues, step, taps, _ = split(p.taps, p.stride, p.dilation)
    groups, width = _depthwise_block(p)
    blocks = p.batch * min(residues, p.outputs) * ceil_div(p.outputs, residues * width)
    lacking = ceil_div(tasks_wanted(cycles, threads), blocks)
    lanes = machine.isa().lanes(p.dtype.itemsize)
    groups = min(groups, evenly(p.groups, ceil_div(p.groups, lacking), lanes))
    row, scratch = odd_lines(groups, p.dtype.itemsize), Scratch()
    scratch.take((width + taps) * row)
    job = DepthwiseJob(
        phases=phases,
        residues=residues,
        step=step,
        groups=groups,
        width=width,
        row_step=row,
        weights_at=scratch.take((p.taps + 1) * row),
        results_at=scratch.take(width * row),
    )
    tasks = blocks * ceil_div(p.groups, groups)
    launch = launcher("depthwise.task", p, job, tasks, cycles, threads, scratch.size)
    return PlainPlan(p.dtype, launch)


def _overlaps(p: Problem) -> bool:
    """Whether the windows of a task's outputs are staged as one stretch of the signal."""
    height = column_shape(p.c_out, p.dtype.itemsize).height
    return (
        p.dilation == 1 and p.stride <= p.taps and (p.batch == 1 or p.outputs >= SEVERAL * height)
    )


class ChannelSumsPlan(PlainPlan):
    def __init__(self, p: Problem, threads: int, work: Work) -> None:
        itemsize, block = p.dtype.itemsize, sum_block(p.terms)
        columns, overlaps = columns_job(p, block), _overlaps(p)
        window_step = p.stride * p.c_in if overlaps else odd_lines(p.terms, itemsize)
        # With few terms, storing takes the time, and is quickest if a row's blocks follow closely.
        stores_rows = p.terms <= FEW_TERMS and p.c_out > columns.width and p.channels_last_output
        outputs = FEW_OUTPUTS if stores_rows else USUAL_OUTPUTS * max(1, USUAL_TERMS // p.terms)
        outputs = min(outputs, machine.profile().level_2 // 2 // (window_step * itemsize))
        outputs = round_up(max(outputs, 1), columns.height)
        width = min(p.outputs, evenly(p.outputs, outputs, columns.height))
        items = 1 if overlaps else evenly(p.batch, outputs // width)
        blocks = p.groups * ceil_div(p.batch, items) * ceil_div(p.outputs, width)
        lacking = ceil_div(tasks_wanted(work.cycles, threads), blocks)
        rows = evenly(p.c_out, ceil_div(p.c_out, lacking), columns.width)

        height, scratch = round_up(items * width, columns.height), Scratch()
        scratch.take(height * window_step + p.terms)
        job = ChannelSumsJob(
            columns=columns,
            items=items,
            width=width,
            rows=rows,
            window_step=window_step,
            overlaps=int(overlaps),
            staged_at=scratch.take(height * columns.width),
        )
        tasks = blocks * ceil_div(p.c_out, rows)
        self.launch = launcher(
            "channel_sums.task", p, job, tasks, work.cycles, threads, scratch.size
        )
        self.problem, self.threads, self.work = p, threads, work
        self.width, self.packing = columns.width, ("columns", itemsize)

    @cached_property
    def _packer(self) -> Callable[..., np.ndarray]:
        cycles, job = self.work.packing + self.work.packing_memory, ColumnWeightsJob(self.width)
        return weight_packer(self.problem, job, self.problem.terms, cycles, self.threads)

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return self._packer(native(weight, self.problem.dtype)), column_bias(self.problem, bias)


class Channels(Sliceable):
    name = "direct:channels"

    def footprint(self, p: Problem) -> tuple[int, int]:
        if _is_depthwise(p):
            return 0, 0
        width = column_shape(p.c_out, p.dtype.itemsize).width
        row_bytes = p.terms * p.dtype.itemsize
        return p.groups * round_up(p.c_out, width) * row_bytes, width * row_bytes

    def whole_work(self, p: Problem) -> Work:
        if _is_depthwise(p):
            return _depthwise_work(p)
        itemsize, overlaps = p.dtype.itemsize, _overlaps(p)
        lanes, (width, height, a_term) = (
            machine.isa().lanes(itemsize),
            column_shape(p.c_out, itemsize),
        )
        rows = round_up(p.batch * p.outputs, height)
        if overlaps:  # items do not share a tile
            rows = p.batch * round_up(p.outputs, height)
        blocks, weight_bytes = ceil_div(rows, USUAL_OUTPUTS), self.footprint(p)[0]
        reading, writing = turning(p, along_channels=True)
        copies = 0 if overlaps else p.groups * rows * p.taps * (A_STAGED_TAP + p.c_in / lanes)
        steps = A_REGISTER_TILE * rows / height + A_PRODUCT * blocks
        return Work(
            call=costs.PLAIN_CALL,
            arithmetic=p.groups * rows * p.terms * a_term,
            reading=copies + reading * (1 if overlaps else p.taps / p.stride),
            writing=writing + p.groups * rows * ceil_div(p.c_out, lanes),
            steps=p.groups * ceil_div(p.c_out, width) * steps,
            **traffic(p, weight_bytes, blocks),
            packing=PACKING_A_WEIGHT * weight_bytes / itemsize,
            packing_memory=costs.packing_memory(weight_bytes),
            packing_call=PACKING_CALL,
        )

    def whole_plan(self, p: Problem, threads: int) -> Plan:
        work = work_of(self, p)
        if _is_depthwise(p):
            return _depthwise_plan(p, threads, work.cycles)
        return ChannelSumsPlan(p, threads, work)
