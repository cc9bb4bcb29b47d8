"""Add each sample's products with the taps to the outputs that they land on.

`p.pad_left` is what is cropped, and the outputs are as many as `sums` has.
"""

from ..problem import Problem
from .copy import copy_matrix
from .language import ceil_div, greater, inline, kernel, lesser, step
from .lines import signal_of
from .records import OverlapAddJob, OverlapAddOperands, Reals
from .values import Axis
from .vectors import Int, Pointer, either, repeat, target, when


def _add(to: Pointer, source: Pointer, lanes: int) -> None:
    to.store(to.load(lanes) + source.load(lanes))


@inline
def add_rows(to: Pointer, source: Pointer, rows: Axis, length: Int, to_step: Int) -> None:
    """Rows end in ever narrower vectors: a masked store would stall the next row's load."""
    for contiguous in either(to_step.equals(1)):
        done = length & -target.lanes if contiguous else length
        width, hop = (target.lanes, 1) if contiguous else (1, to_step)
        for row in repeat(0, rows.count):
            for i in repeat(0, done, width):
                _add(to + (row * rows.to + i * hop), source + (row * rows.source + i), width)
        while width := width // 2:
            first = length & -2 * width
            with when(length & width > 0):
                for row in repeat(0, rows.count):
                    _add(to + (row * rows.to + first), source + (row * rows.source + first), width)


@kernel
def task(
    p: Problem, job: OverlapAddJob, a: OverlapAddOperands, scratch: Reals, index: int, previous: int
) -> None:
    first, row = divmod(index, ceil_div(p.c_out, job.rows))
    first, row = first * job.signals, row * job.rows
    products, sums = a.products, a.sums
    rows = Axis(lesser(job.rows, p.c_out - row), to=step(sums, 2), source=step(products, 2))
    outputs, time = sums.shape[3], step(sums, 3)
    for signal in range(first, lesser(first + job.signals, p.batch * p.groups)):
        item, group = divmod(signal, p.groups)
        x = signal_of(products, item, group) + row * rows.source
        y = signal_of(sums, item, group) + row * rows.to
        if not job.accumulate:
            bias = signal_of(a.bias, group, row)
            copy_matrix(y, bias, Axis(rows.count, rows.to, step(a.bias, 1)), Axis(outputs, time, 0))
        for sample in range(p.length):
            origin = sample * p.stride - p.pad_left
            start, stop = 0, p.taps
            if origin < 0 or origin + (p.taps - 1) * p.dilation >= outputs:
                start = greater(ceil_div(-origin, p.dilation), 0)
                stop = lesser(ceil_div(outputs - origin, p.dilation), p.taps)
            if stop > start:
                to = y + (origin + start * p.dilation) * time
                source = x + sample * step(products, 3)
                add_rows(to, source + start, rows, stop - start, p.dilation * time)
