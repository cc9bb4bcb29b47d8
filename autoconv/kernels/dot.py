"""Direct convolution with vectors along the sum, for outputs too short to fill a vector.

Each output's window is packed as one contiguous column, and weights are read where they lie.
"""

from collections.abc import Callable

from ..problem import Problem
from .language import ceil_div, inline, kernel, lesser, real, require, step
from .lines import bias_from, read, write
from .records import DotJob, Operands, Reals
from .values import ONE_ROW, Channels, Product, Rows, Run, Spaced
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
def add_band(w: Spaced, panel: Spaced, size: Product, sums: Pointer) -> None:
    """Add the dot products of one row, or of ROWS rows, with every column to `sums`."""
    terms, columns = size.terms, size.columns
    for many in either(size.rows > 1):
        rows = range(ROWS if many else 1)
        for first in repeat(0, columns, COLUMNS):
            for count in range(COLUMNS, 0, -1):
                with when((columns - first).at_most(COLUMNS).equals(count)):
                    windows = [panel.data + (first + j) * panel.step for j in range(count)]
                    results = [sums + (columns * i + first) for i in rows]
                    _tile([w.data + w.step * i for i in rows], windows, terms, results)


@kernel
def task(p: Problem, job: DotJob, a: Operands, panel: Reals, index: int, previous: int) -> None:
    index, row = divmod(index, ceil_div(p.c_out, job.rows))
    index, start = divmod(index, ceil_div(p.outputs, job.width))
    group, first = divmod(index, ceil_div(p.batch, job.items))
    if group >= p.groups or p.outputs <= 0:
        return
    first, start, row = first * job.items, start * job.width, row * job.rows
    items, width = lesser(job.items, p.batch - first), lesser(job.width, p.outputs - start)
    rows, columns = lesser(job.rows, p.c_out - row), items * width
    channel = group * p.c_out + row

    require(a.w.shape[2] <= p.taps and job.channels * job.taps <= job.column_step)
    sums, bias = panel + job.sums_at, bias_from(a, channel)
    totals = sums + rows * columns
    for i in range(rows):
        for j in range(i * columns, (i + 1) * columns):
            sums[j], totals[j] = real(0), bias.data[i * bias.step]

    chunks, all_taps = 0, a.w.shape[2]  # which may be fewer than were planned for
    for c in range(0, p.c_in, job.channels):
        channels = lesser(job.channels, p.c_in - c)
        for k in range(0, all_taps, job.taps):
            taps = lesser(job.taps, all_taps - k)
            inputs = Channels(channels, taps, group * p.c_in + c)
            windows = Rows(width, job.column_step, p.stride)
            samples = Run(taps, start * p.stride + k * p.dilation, p.dilation)
            for n in range(items):
                to = panel + n * width * job.column_step
                read(p, a.x, first + n, to, inputs, windows, samples)
            w, w_step = a.w.data + c * step(a.w, 1) + k, step(a.w, 0)
            i = 0
            while i < rows:
                size = Product(ROWS if i + ROWS <= rows else 1, channels * taps, columns)
                band = Spaced(w + (channel + i) * w_step, w_step)
                add_band(band, Spaced(panel, job.column_step), size, sums + i * columns)
                i += size.rows
            chunks += 1
            if chunks % CHUNKS_IN_A_SUM == 0 or (c + channels == p.c_in and k + taps == all_taps):
                for j in range(rows * columns):
                    sums[j], totals[j] = real(0), totals[j] + sums[j]

    results = Channels(rows, columns, channel)
    for n in range(items):
        write(p, a.y, first + n, totals + n * width, results, ONE_ROW, Run(width, start))
