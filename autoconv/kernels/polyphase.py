"""Resample by `up / down`, with no product for an inserted zero or a dropped output.

Outputs a period apart use the same phase of the taps. So the signal is cut into stretches of whole
periods, and each lane of a vector takes one stretch of one channel. Turned that way, an output of
all stretches is one row of the register tile, on consecutive rows of a panel of samples.
"""

from ..problem import ZEROS, Problem
from .copy import copy_matrix
from .filter_records import PolyphaseJob
from .language import ceil_div, invoke, kernel, lesser, require, step
from .lines import WRITE, transfer, zero
from .records import Operands, Reals
from .register_tile import no_bias
from .values import ONCE, Axis, Product, Rows, Run, Spaced


@kernel
def sort_by_phase(p: Problem, job: PolyphaseJob, taps: Reals, rows: Reals) -> None:
    whole, rest = divmod(p.taps, job.up)
    if whole:
        copy_matrix(rows, taps, Axis(job.up, job.phase_taps, 1), Axis(whole, 1, job.up))
    if rest:
        copy_matrix(rows + whole, taps + whole * job.up, Axis(rest, job.phase_taps, 1), ONCE)


@kernel
def add_terms(
    p: Problem,
    job: PolyphaseJob,
    scratch: Reals,
    phase: int,
    first: int,
    outputs: int,
    columns: int,
) -> None:
    """Some terms of each output: so few that the next output finds their samples in level 1."""
    row, longer_phases = job.depth * job.width, (p.taps - 1) % job.up + 1
    lines = scratch + job.panel_at + (job.phase_taps - 1 - first) * row
    samples_on, phases_on = divmod(job.down, job.up)
    for output in range(outputs):
        y = scratch + job.results_at + output * row
        terms = lesser(job.phase_taps - (phase >= longer_phases) - first, job.terms)
        if terms:
            w, size = (
                Spaced(scratch + phase * job.phase_taps + first, 0),
                Product(1, terms, columns),
            )
            invoke(job.band, w, 0, lines, job.offsets, Spaced(y, 0), no_bias(), size, first)
        elif not first:  # there are fewer taps than phases
            copy_matrix(y, zero(), ONCE, Axis(columns, 1, 0))
        lines, phase = lines + samples_on * row, phase + phases_on
        if phase >= job.up:
            lines, phase = lines + row, phase - job.up


@kernel
def task(
    p: Problem, job: PolyphaseJob, a: Operands, scratch: Reals, index: int, previous: int
) -> None:
    if previous < 0:
        sort_by_phase(p, job, a.w.data, scratch)
    outputs, depth, width = a.y.shape[2] // job.depth, job.depth, job.width
    require(depth == 1 or p.mode == ZEROS)
    index, part = divmod(index, ceil_div(job.stretch, job.part))
    index, block = divmod(index, ceil_div(outputs, job.stretch * job.stretches))
    item, channel = divmod(index, ceil_div(p.groups, job.channels))
    first = block * job.stretches * job.stretch + part * job.part
    count = lesser(lesser(job.part, job.stretch - part * job.part), outputs - first)
    if item >= p.batch or count <= 0:
        return
    channel *= job.channels
    channels = lesser(job.channels, p.groups - channel)
    stretches = lesser(job.stretches, ceil_div(outputs - first, job.stretch))

    newest, phase = divmod(job.origin + first * job.down, job.up)
    samples = job.phase_taps + (phase + (count - 1) * job.down) // job.up
    panel, results = scratch + job.panel_at, scratch + job.results_at
    transfer(
        a.x,
        a.x.data + item * step(a.x, 0) + channel * step(a.x, 1),
        p.mode,
        panel,
        Axis(channels, 1, step(a.x, 1)),
        Rows(stretches, channels, job.hop * depth),
        Run(samples * depth, (newest - job.phase_taps + 1) * depth, 1, width),
    )

    for first_term in range(0, job.phase_taps, job.terms):
        add_terms(
            p, job, scratch, phase, first_term, count, (depth - 1) * width + stretches * channels
        )

    transfer(
        a.y,
        a.y.data + item * step(a.y, 0) + channel * step(a.y, 1),
        WRITE,
        results,
        Axis(channels, 1, step(a.y, 1)),
        Rows(stretches, channels, job.stretch * depth),
        Run(count * depth, first * depth, 1, width),
    )
