"""`direct` with vectors along the sum instead of time.

It wins where outputs are too short to fill a vector, as in streaming and in weight gradients.
"""

from typing import Any

import numpy as np

from .. import machine
from ..kernels.records import DotJob
from ..problem import Problem, ceil_div
from ..runtime.launcher import Scratch, launcher, odd_lines, tasks_wanted
from . import costs
from .base import (
    TURNING_CYCLES,
    PlainPlan,
    Plan,
    Strategy,
    Work,
    evenly,
    plain_bias,
    traffic,
    work_of,
)

ROWS, COLUMNS = 4, 3  # the kernel's tile


class RowsPlan(PlainPlan):
    """Takes one channel at a time, so the weights need only be contiguous along their taps."""

    def __init__(self, dtype: np.dtype, launch: Any) -> None:
        super().__init__(dtype, launch)
        self.packing = "rows", dtype.char  # which other plans could not read

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        usable = weight.dtype == self.dtype and weight.strides[2] == weight.itemsize
        if usable and weight.flags.aligned and not weight.flags.c_contiguous:
            return weight, plain_bias(bias, self.dtype)
        return super().pack(weight, bias)


def _column_tasks(p: Problem, columns: int) -> tuple[int, int, int]:
    """The items and outputs of a task with about so many columns, and the number of such tasks."""
    columns = max(columns, COLUMNS)
    width = min(p.outputs, evenly(p.outputs, columns, COLUMNS))
    items = evenly(p.batch, columns // width)
    return items, width, p.groups * ceil_div(p.batch, items) * ceil_div(p.outputs, width)


class Dot(Strategy):
    name = "direct:dot"
    takes_fewer_taps = True

    def work(self, p: Problem) -> Work:
        itemsize = p.dtype.itemsize
        lanes, columns = machine.isa().lanes(itemsize), p.batch * p.outputs
        vectors, chunks = (
            ceil_div(p.terms, lanes),
            ceil_div(p.terms * itemsize, machine.profile().dot_chunk),
        )
        per_product = 0.6 if min(p.c_out, columns + 1) >= ROWS else 1.2
        packing = 1.5 / lanes if p.taps >= lanes and p.dilation == 1 else 1.5
        if p.channels_last_input:
            packing = max(packing, TURNING_CYCLES / lanes)
        return Work(
            call=costs.PLAIN_CALL,
            arithmetic=p.results * vectors * per_product,
            reading=p.groups * columns * p.terms * packing * (1 + p.c_out / 256),
            writing=p.results * (4.0 * chunks + 4),
            steps=150.0 * p.groups * p.batch * (chunks + 1),
            **traffic(p, p.groups * p.c_out * p.terms * itemsize, ceil_div(columns, 48)),
        )

    def plan(self, p: Problem, threads: int) -> Plan:
        itemsize, cycles = p.dtype.itemsize, work_of(self, p).cycles
        chunk, wanted = machine.profile().dot_chunk // itemsize, tasks_wanted(cycles, threads)
        taps = min(p.taps, evenly(p.taps, chunk, 16))
        channels = min(p.c_in, evenly(p.c_in, chunk // taps, 1 if taps >= 64 else 16))
        column_step = odd_lines(channels * taps, itemsize)
        room = (
            machine.profile().level_2 * 3 // 8 if p.c_out > ROWS else machine.profile().dot_columns
        )
        items, width, tasks = _column_tasks(p, min(96, room // (column_step * itemsize)))

        # Every task packs its columns afresh, so rows are split only as far as threads need.
        parts = ceil_div(wanted if p.c_out >= 64 * wanted else ceil_div(wanted, 4), tasks)
        parts = max(parts, min(threads, wanted) // tasks)
        rows = min(p.c_out, evenly(p.c_out, min(512, ceil_div(p.c_out, parts)), ROWS))
        row_tasks = ceil_div(p.c_out, rows)
        if tasks * row_tasks < wanted and items * width > COLUMNS * ROWS:
            items, width, tasks = _column_tasks(p, items * width * tasks * row_tasks // wanted)

        scratch = Scratch()
        scratch.take(items * width * column_step)
        job = DotJob(
            items=items,
            width=width,
            rows=rows,
            channels=channels,
            taps=taps,
            column_step=column_step,
            sums_at=scratch.take(2 * rows * items * width),
        )
        launch = launcher("dot.task", p, job, tasks * row_tasks, cycles, threads, scratch.size)
        return (RowsPlan if channels == 1 else PlainPlan)(p.dtype, launch)
