"""Direct convolution with vectors along the sum, for outputs too short to fill a vector.

Each output's window is packed as one contiguous column, and weights are read where they lie.
"""

from collections.abc import Callable

from ..problem import Problem
from .language import ceil_div, inline, kernel, lesser, real, step
from .lines import read, write
from .records import DotJob, Operands, Reals
from .vectors import Int, Pointer, Vec, either, repeat, target, when, zeros

ROWS, COLUMNS = 4, 3
CHUNKS_IN_A_SUM = 512


def _tile(
    weights: list[Pointer], windows: list[Pointer], terms: Int, results: list[Pointer]
) -> None:
    sums = zeros(len(weights), len(windows))

    def add_products(load: Callable[[Pointer], Vec]) -> None:
        samples = [load(window) for window in windows]
        for row, weight in zip(sums, weights, strict=True):
            factor = load(weight)
            for total, sample in zip(row, samples, strict=True):
                total.add(factor * sample)

    whole = terms & -target.lanes
    for term in repeat(0, whole, target.lanes):
        add_products(lambda pointer, term=term: (pointer + term).load())  # type: ignore[misc]
    with when(whole < terms):
        add_products(lambda pointer: (pointer + whole).load_first(terms - whole))
    for row, result in zip(sums, results, strict=True):
        for j, total in enumerate(row):
            result[j] = result[j] + total.get().fold(Vec.__add__)


@inline
def add_band(
    w: Pointer,
    w_step: Int,
    full: Int,
    panel: Pointer,
    column_step: Int,
    size: list[Int],
    sums: Pointer,
) -> None:
    """Add one row's dot products with every column to `sums`, or ROWS rows' if `full`."""
    terms, columns = size
    for many in either(full > 0):
        rows = range(ROWS if many else 1)
        for first in repeat(0, columns, COLUMNS):
            for count in range(COLUMNS, 0, -1):
                with when((columns - first).at_most(COLUMNS).equals(count)):
                    windows = [panel + (first + j) * column_step for j in range(count)]
                    results = [sums + (columns * i + first) for i in rows]
                    _tile([w + w_step * i for i in rows], windows, terms, results)


@kernel
def task(p: Problem, job: DotJob, a: Operands, panel: Reals, index: int, previous: int) -> None:
    index, row = divmod(index, ceil_div(p.c_out, job.rows))
    index, start = divmod(index, ceil_div(p.outputs, job.width))
    group, first = divmod(index, ceil_div(p.batch, job.items))
    if group >= p.groups:
        return
    first, start, row = first * job.items, start * job.width, row * job.rows
    items, width = lesser(job.items, p.batch - first), lesser(job.width, p.outputs - start)
    rows, columns = lesser(job.rows, p.c_out - row), items * width
    channel = group * p.c_out + row

    sums = panel + job.sums_at
    totals = sums + rows * columns
    for i in range(rows):
        for j in range(i * columns, (i + 1) * columns):
            sums[j], totals[j] = real(0), a.bias.data[(channel + i) * step(a.bias, 0)]

    chunks, all_taps = 0, a.w.shape[2]  # which may be fewer than were planned for
    for c in range(0, p.c_in, job.channels):
        channels = lesser(job.channels, p.c_in - c)
        for k in range(0, all_taps, job.taps):
            taps = lesser(job.taps, all_taps - k)
            for n in range(items):
                read(
                    p,
                    a.x,
                    first + n,
                    panel + n * width * job.column_step,
                    (channels, taps, group * p.c_in + c),
                    (width, job.column_step, p.stride),
                    (taps, start * p.stride + k * p.dilation, p.dilation),
                )
            w, w_step = a.w.data + c * step(a.w, 1) + k, step(a.w, 0)
            i = 0
            while i < rows:
                full = i + ROWS <= rows
                size = channels * taps, columns
                add_band(
                    w + (channel + i) * w_step,
                    w_step,
                    full,
                    panel,
                    job.column_step,
                    size,
                    sums + i * columns,
                )
                i += ROWS if full else 1
            chunks += 1
            if chunks % CHUNKS_IN_A_SUM == 0 or (c + channels == p.c_in and k + taps == all_taps):
                for j in range(rows * columns):
                    sums[j], totals[j] = real(0), totals[j] + sums[j]

    for n in range(items):
        results = totals + n * width
        write(p, a.y, first + n, results, (rows, columns, channel), (1, 0, 0), (width, start, 1))
