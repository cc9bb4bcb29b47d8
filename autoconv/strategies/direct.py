"""Register tiles with vectors along time: the plain sum at the speed of a matrix product.

It wins where a transform has too few channels to repay it, and it is the guard's way of redoing
outputs. Weights are read where they lie, so `conv1d` pays nothing to pack them.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from .. import machine
from ..kernels.records import DirectJob
from ..problem import Problem, ceil_div
from ..runtime.launcher import Launcher, Scratch, launcher, tasks_wanted
from . import costs
from .base import PlainPlan, Plan, Work, sum_block, traffic, turning, work_of
from .direct_blocks import Panel, blocks_for, stride_phases
from .register_tile import bands, tile_cycles
from .slices import Sliceable

ROWS_WORTH_A_PANEL = 384  # a copy only waits for memory, so it pays if more rows than this share it
FEW_OFFSETS = 256  # for which NumPy would take longer to get going than Python to finish

# Counts for `Work`, in cycles.
VECTORS_AT_ENDS, IN_PLACE_SHARE = 64, 0.25  # reading in place costs as copying so much would
COPYING, GATHERING, INTERLEAVING = 1.5, 4, 5  # a vector
A_LINE, A_BAND, AN_ITEM = 8, 60.0, 150.0  # to start each
GROUPS_AS_AN_ITEM = 8
OUTPUTS_A_PASS = 256  # over the weights


@lru_cache(256)
def _offsets(channels: int, taps: int, panel: Panel) -> np.ndarray:
    """Where in a panel each term's samples start."""
    lines, line_step, shift = panel
    within = [k % lines * line_step + k // lines * shift for k in range(taps)]
    starts = range(0, channels * panel.size, panel.size)
    if channels * taps <= FEW_OFFSETS:
        return np.array([start + offset for start in starts for offset in within])
    return np.add.outer(starts, within)


def _may_skip_packing(p: Problem) -> bool:
    return p.stride == 1 and p.c_out <= ROWS_WORTH_A_PANEL


def _launcher(p: Problem, threads: int, only_marked: bool, finite: bool) -> Launcher:
    itemsize, cycles = p.dtype.itemsize, work_of(DIRECT, p).cycles
    wanted = tasks_wanted(cycles, threads)
    if only_marked:  # where a task cuts a marked run changes its bits, which the batch must not
        wanted = p.batch * tasks_wanted(work_of(DIRECT, p._replace(batch=1)).cycles, threads)
    blocks, scratch = blocks_for(p, wanted), Scratch()
    scratch.take(blocks.groups * blocks.channels * blocks.panel.size)
    reads_in_place = _may_skip_packing(p) and blocks.taps == p.taps
    job = DirectJob(
        items=blocks.items,
        groups=blocks.groups,
        width=blocks.width,
        rows=blocks.rows,
        bands=bands(p.c_out, itemsize, sum_block(p.terms)),
        channels=blocks.channels,
        taps=blocks.taps,
        phases=blocks.panel.lines,
        line_step=blocks.panel.line_step,
        offsets=_offsets(blocks.channels, blocks.taps, blocks.panel),
        unpacked_at=scratch.take_words(blocks.channels * blocks.taps) if reads_in_place else 0,
        staged_at=scratch.take(blocks.groups * blocks.rows * blocks.staged_step),
        staged_step=blocks.staged_step,
        only_marked=int(only_marked),
        skips_zeros=int(finite),
    )
    return launcher("direct.task", p, job, blocks.tasks, cycles, threads, scratch.size)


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
        phases = stride_phases(p)
        lines = signals * p.c_in * phases
        halo = min(p.span // p.stride / p.outputs, p.taps / phases)
        copied: float = vectors
        if _may_skip_packing(p):
            copied = min(vectors, VECTORS_AT_ENDS + IN_PLACE_SHARE * vectors)
        a_line = copied * (1 + halo) * (COPYING if p.stride == 1 else GATHERING) + A_LINE
        a_row = vectors * (COPYING if p.interleave == 1 else INTERLEAVING)
        band_count = signals * ceil_div(p.c_out, isa.tile_rows)
        weight_bytes = p.groups * p.c_out * p.terms * p.dtype.itemsize
        turning_in, turning_out = turning(p)
        return Work(
            call=costs.PLAIN_CALL,
            arithmetic=signals * p.terms * tile_cycles(p.c_out, vectors),
            reading=lines * a_line + turning_in,
            writing=signals * p.c_out * a_row + turning_out,
            steps=A_BAND * band_count + AN_ITEM * p.batch * (1 + p.groups / GROUPS_AS_AN_ITEM),
            **traffic(p, weight_bytes, p.batch * ceil_div(p.outputs, OUTPUTS_A_PASS)),
        )

    def whole_plan(self, p: Problem, threads: int) -> Plan:
        return DirectPlan(p, threads)


DIRECT = Direct()
