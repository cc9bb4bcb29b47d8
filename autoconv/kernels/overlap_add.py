"""Add each sample's products with the taps to the outputs that they land on.

`x` holds products as (item, group, channel, sample, tap), with contiguous taps. `y` is
(item, group, channel, output), and `w` the bias, as (group, channel).
`p.pad_left` is what is cropped, and the outputs are as many as `y` has.
"""

from ..problem import Problem
from .copy import Axis, copy_matrix
from .language import ceil_div, greater, inline, kernel, lesser, step
from .records import Operands, OverlapAddJob, Reals
from .vectors import Int, Pointer, either, repeat, target, when


def _add(to: Pointer, source: Pointer, lanes: int) -> None:
    to.store(to.load(lanes) + source.load(lanes))


@inline
def add_rows(to: Pointer, source: Pointer, rows: Axis, length: Int, to_step: Int) -> None:
    """Rows end in ever narrower vectors: a masked store would stall the next row's load."""
    for contiguous in either(to_step.equals(1)):
        done = length & -target.lanes if contiguous else length
        width, hop = (target.lanes, 1) if contiguous else (1, to_step)
        for row in repeat(0, rows[0]):
            for i in repeat(0, done, width):
                _add(to + (row * rows[1] + i * hop), source + (row * rows[2] + i), width)
        while width := width // 2:
            first = length & -2 * width
            with when(length & width > 0):
                for row in repeat(0, rows[0]):
                    _add(to + (row * rows[1] + first), source + (row * rows[2] + first), width)


@kernel
def task(
    p: Problem, job: OverlapAddJob, a: Operands, scratch: Reals, index: int, previous: int
) -> None:
    first, row = divmod(index, ceil_div(p.c_out, job.rows))
    first, row = first * job.signals, row * job.rows
    rows, time = (lesser(job.rows, p.c_out - row), step(a.y, 2), step(a.x, 2)), step(a.y, 3)
    outputs = a.y.shape[3]
    for signal in range(first, lesser(first + job.signals, p.batch * p.groups)):
        item, group = divmod(signal, p.groups)
        x = a.x.data + item * step(a.x, 0) + group * step(a.x, 1) + row * step(a.x, 2)
        y = a.y.data + item * step(a.y, 0) + group * step(a.y, 1) + row * step(a.y, 2)
        if not job.accumulate:
            bias = a.w.data + group * step(a.w, 0) + row * step(a.w, 1)
            copy_matrix(y, bias, (rows[0], rows[1], step(a.w, 1)), (outputs, time, 0))
        for sample in range(p.length):
            origin = sample * p.stride - p.pad_left
            start, stop = 0, p.taps
            if origin < 0 or origin + (p.taps - 1) * p.dilation >= outputs:
                start = greater(ceil_div(-origin, p.dilation), 0)
                stop = lesser(ceil_div(outputs - origin, p.dilation), p.taps)
            if stop > start:
                to, source = y + (origin + start * p.dilation) * time, x + sample * step(a.x, 3)
                add_rows(to, source + start, rows, stop - start, p.dilation * time)
