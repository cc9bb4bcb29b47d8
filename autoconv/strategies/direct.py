"""Register tiles with vectors along time: the plain sum at the speed of a matrix product.

It wins where a transform has too few channels to repay it, and it is the guard's way of redoing
outputs. Weights are read where they lie, so `conv1d` pays nothing to pack them.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from .. import machine
from ..kernels.records import MOST_TAPS, DirectJob
from ..problem import Problem, ceil_div, round_up, split
from ..runtime.launcher import Launcher, Scratch, launcher, odd_lines, tasks_wanted
from .base import PlainPlan, Plan, Work, evenly, sum_block, traffic, turning, work_of
from .register_tile import bands, tile_cycles
from .slices import Sliceable

TURNED_GROUPS = 64  # the least of a task, on channels-last arrays


@lru_cache(256)
def _offsets(channels: int, taps: int, phases: int, line_step: int, shift: int) -> np.ndarray:
    """Where in a panel each term's samples start."""
    within = [k % phases * line_step + k // phases * shift for k in range(taps)]
    starts = range(0, channels * phases * line_step, phases * line_step)
    if channels * taps <= 256:  # NumPy would take longer to get going
        return np.array([start + offset for start in starts for offset in within])
    return np.add.outer(starts, within)


def _phases(p: Problem) -> int:
    return split(p.taps, p.stride, p.dilation).phases


def _may_skip_packing(p: Problem) -> bool:
    """A copy waits for memory and does nothing meanwhile, so it pays only if many rows share it."""
    return p.stride == 1 and p.c_out <= 384


def _block(p: Problem, room: int, wanted: int, turned: bool) -> tuple[int, int]:
    """The output channels and the outputs of one task, if there are to be `wanted` tasks."""
    isa, itemsize = machine.isa(), p.dtype.itemsize
    lanes, band = isa.lanes(itemsize), isa.tile_rows
    tile = isa.tile_columns(min(p.c_out, band)) * lanes
    narrowest = max(tile, 768 // itemsize if p.c_out > 2 * band else min(p.span // p.stride, 1024))
    many_turned = turned and p.groups * max(p.c_in, p.c_out) > 4
    widest = (
        machine.profile().widest_turned_row if many_turned else machine.profile().widest_row
    ) // itemsize
    width = evenly(p.outputs, max(narrowest, min(room // (p.c_in * _phases(p)), widest)), tile)

    rows, signals = p.c_out, p.batch * p.groups
    if turned or not p.stores_plainly:  # results are staged
        rows = evenly(p.c_out, machine.profile().level_2 // 4 // (width * itemsize), 4 * band)
    lacking = ceil_div(wanted, signals * ceil_div(p.outputs, width))
    if lacking > 1:  # splitting rows repeats the packing, and splitting time rereads the weights
        rows = min(rows, evenly(p.c_out, max(ceil_div(p.c_out, lacking), 8 * band), band))
        lacking = ceil_div(wanted, signals * ceil_div(p.c_out, rows))
        width = min(width, evenly(p.outputs, ceil_div(p.outputs, lacking), tile))
        lacking = ceil_div(wanted, signals * ceil_div(p.outputs, width))
        rows = min(rows, evenly(p.c_out, ceil_div(p.c_out, lacking), band))
    return min(rows, p.c_out), min(width, round_up(p.outputs, lanes))


def _shift(p: Problem) -> int:
    """How far apart in a line the taps that share it start."""
    return _phases(p) * p.dilation // p.stride


def _shares_lines(p: Problem, room: int, width: int, taps: int) -> bool:
    """Whether the taps of a stride phase read one line. If not, each tap has its own."""
    return _shift(p) <= width and _phases(p) <= min(taps, 2 * room // width)


def _taps_at_once(p: Problem, room: int, width: int) -> int:
    taps = min(p.taps, MOST_TAPS, max(1, 4 * room // min(width, max(1, _shift(p)))))
    if not _shares_lines(p, room, width, taps):
        return evenly(p.taps, min(taps, max(16, room // width)))
    return taps - taps % _phases(p) if taps < p.taps else taps


def _lines(p: Problem, room: int, width: int, taps: int) -> tuple[int, int, int]:
    """The lines that one channel needs for so many taps, their step, and the shift within one."""
    whole_phases = taps == p.taps or taps % _phases(p) == 0
    lines = _phases(p) if whole_phases and _shares_lines(p, room, width, taps) else taps
    length = width + (taps - 1) // lines * _shift(p)
    return lines, odd_lines(length, p.dtype.itemsize), _shift(p)


def _launcher(p: Problem, threads: int, only_marked: bool, finite: bool) -> Launcher:
    itemsize, cycles = p.dtype.itemsize, work_of(DIRECT, p).cycles
    wanted = tasks_wanted(cycles, threads)
    if only_marked:  # where a task cuts a marked run changes its bits, which the batch must not
        wanted = p.batch * tasks_wanted(work_of(DIRECT, p._replace(batch=1)).cycles, threads)
    # Channels-last arrays are taken many channels at a time.
    turned = bool(p.channels_last_input or p.channels_last_output)
    # A panel that many bands sweep may fill part of level 2; otherwise it should stay in level 1.
    large = turned or p.c_out > 2 * machine.isa().tile_rows
    room = (machine.profile().level_2 * 3 // 8 if large else machine.profile().panel) // itemsize
    rows, width = _block(p, room, wanted, turned)
    # What is packed at a time sets the order of the sum, so that must not depend on the batch.
    widest = _block(p, room, 1, turned)[1] if wanted > 1 else width
    taps = _taps_at_once(p, room, widest)
    phases, line_step, shift = _lines(p, room, width, taps)
    per_channel, staged_step = phases * line_step, odd_lines(width, itemsize)
    staged = rows * staged_step if turned or not p.stores_plainly else 0

    channels = groups = 1
    blocks = ceil_div(p.outputs, width) * ceil_div(p.c_out, rows)
    if taps == p.taps:
        largest = math.prod(_lines(p, room, widest, taps)[:2])
        channels = evenly(p.c_in, min(room // largest, 4 * MOST_TAPS // taps))
        if channels == p.c_in and rows == p.c_out:
            fitting = room // max(p.c_in * per_channel, staged)
            sharing = max(p.batch * p.groups * blocks // wanted, TURNED_GROUPS * turned)
            groups = min(p.groups, evenly(p.groups, min(fitting, sharing)))
    tasks = ceil_div(p.groups, groups) * blocks
    items = max(1, min(p.batch, p.batch * tasks // (4 * wanted)))

    scratch = Scratch()
    scratch.take(groups * channels * per_channel)
    reads_in_place = _may_skip_packing(p) and taps == p.taps
    job = DirectJob(
        items=items,
        groups=groups,
        width=width,
        rows=rows,
        bands=bands(p.c_out, itemsize, sum_block(p.terms)),
        channels=channels,
        taps=taps,
        phases=phases,
        line_step=line_step,
        offsets=_offsets(channels, taps, phases, line_step, shift),
        unpacked_at=scratch.take_words(channels * taps) if reads_in_place else 0,
        staged_at=scratch.take(groups * staged),
        staged_step=staged_step if staged else 0,
        only_marked=int(only_marked),
        skips_zeros=int(finite),
    )
    tasks *= ceil_div(p.batch, items)
    return launcher("direct.task", p, job, tasks, cycles, threads, scratch.size)


class DirectPlan(PlainPlan):
    def __init__(
        self, p: Problem, threads: int, only_marked: bool = False, finite: bool = False
    ) -> None:
        """`finite` is a promise about the weights, which lets sums skip stretches of zeros."""
        super().__init__(p.dtype, _launcher(p, threads, only_marked, finite))
        self.out_step = None if p.channels_last_output else p.dtype.itemsize

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        assert self.out_step in (y.strides[2], None), "there is no room to stage such an output"
        self.launch(x, y, *packed)


class Direct(Sliceable):
    name = "direct:time"

    def whole_work(self, p: Problem) -> Work:
        isa = machine.isa()
        vectors, signals = ceil_div(p.outputs, isa.lanes(p.dtype.itemsize)), p.batch * p.groups
        phases = _phases(p)
        lines = signals * p.c_in * phases
        halo = min(p.span // p.stride / p.outputs, p.taps / phases)
        packed = min(vectors, 64 + vectors / 4) if _may_skip_packing(p) else vectors
        band_count = signals * ceil_div(p.c_out, isa.tile_rows)
        weight_bytes = p.groups * p.c_out * p.terms * p.dtype.itemsize
        reading, writing = turning(p)
        return Work(
            call=3000,
            arithmetic=signals * p.terms * tile_cycles(p.c_out, vectors),
            reading=lines * (packed * (1 + halo) * (1.5 if p.stride == 1 else 4) + 8) + reading,
            writing=signals * p.c_out * vectors * (1.5 if p.interleave == 1 else 5) + writing,
            steps=60.0 * band_count + 150.0 * p.batch * (1 + p.groups / 8),
            **traffic(p, weight_bytes, p.batch * ceil_div(p.outputs, 256)),
        )

    def whole_plan(self, p: Problem, threads: int) -> Plan:
        return DirectPlan(p, threads)


DIRECT = Direct()
