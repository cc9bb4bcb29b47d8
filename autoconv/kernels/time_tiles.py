"""The fused pipeline for any bilinear tile algorithm: transform, multiply, invert, in cache.

A task takes a block of tiles, from one or more batch items and dilation residues, through all
three stages for some output channels. `u` holds the transformed input as (product, term, tile),
where a term is (piece, phase, channel); `z` holds the sums as (product, row, tile).
"""

from ..problem import Problem
from .across import runs_across
from .copy import clear, copy, copy_matrix
from .exactness import keep_exact, note_traits, reads_an_end
from .guard import mark_part, raise_peaks, screen_channel
from .language import as_ints, ceil_div, invoke, kernel, lanes, lesser, require, step, whole
from .lines import bias_from, read, write
from .records import (
    ANY_TRAITS,
    BY_CHANNEL,
    SUMMARY,
    TAKEN,
    Operands,
    PackingOperands,
    Reals,
    TiledJob,
    TileWeightsJob,
)
from .register_tile import multiply, no_bias
from .sizes import infinity, magnitude, peak_of
from .tiling import Block, line_of, locate, screen
from .values import Axis, Channels, Lines, Product, Rows, Run, Spaced, Span


@kernel
def find_tiles(job: TiledJob, scratch: Reals, block: Block) -> None:
    """Note where each lane's tile starts in a plane. Spare lanes repeat the last tile."""
    t = job.tiling
    starts, lane = as_ints(scratch + job.lanes_at), 0
    for item in range(block.items):
        for residue in range(block.residues):
            for tile in range(block.tiles):
                starts[lane] = (item * t.residues + residue) * t.line_step + tile * t.hop
                lane += 1
    for spare in range(lane, job.width):
        starts[spare] = starts[lane - 1]


@kernel
def watch(
    p: Problem, job: TiledJob, a: Operands, lines: Reals, block: Block, channels: Span
) -> int:
    """Show the guard the staged channels of the block's group. Returns 1 if it marked any."""
    t, split, c = job.tiling, job.tiling.split, channels.first
    channel, planes = block.group * p.c_in + c, channels.count * split.phases
    shares = a.survey.data + SUMMARY + channel
    for phase in range(split.phases):
        staged = Lines(lines + phase * t.plane, channels.count, split.phases * t.plane, t.plane)
        raise_peaks(a, lines + t.peaks_at, staged, keep=c + phase, channel=channel, step=1)

    if magnitude(a.survey.data[ANY_TRAITS]):
        at_end = reads_an_end(p, block.first, block.first + block.tiles * t.hop * split.residues)
        noted = Spaced(lines + t.covered_at, t.plane)
        note_traits(a, noted, Lines(lines, planes, t.plane, t.plane), keep=c, at_end=at_end)
    marked = 0
    for plane in range(planes * whole(a.survey.data[BY_CHANNEL])):
        for n in range(block.items if magnitude(shares[plane // split.phases]) else 0):
            for r in range(block.residues):
                line = lines + plane * t.plane + (n * t.residues + r) * t.line_step
                marked |= screen_channel(p, split, a, line, line_of(p, t, block, n, r))
    return marked


@kernel
def transform_input(p: Problem, job: TiledJob, a: Operands, lines: Reals, block: Block) -> int:
    t, split, marked = job.tiling, job.tiling.split, 0
    width = ceil_div(block.all_tiles, lanes()) * lanes()
    length, channel_step = block.tiles * t.hop + t.halo, split.phases * t.plane
    require(length <= t.line_step)
    # One read separates either all residues or all phases.
    rows, reads = Rows(block.residues, t.line_step, p.stride), 1
    if split.phases > 1:
        rows, reads = Rows(split.phases, t.plane, p.dilation), block.residues

    for c in range(0, p.c_in, job.channels):
        count = lesser(job.channels, p.c_in - c)
        channels = Channels(count, channel_step, block.group * p.c_in + c)
        for n in range(block.items):
            for r in range(reads):
                to = lines + (n * t.residues + r) * t.line_step
                samples = Run(length, (block.first + r) * p.stride, split.step)
                read(p, a.x, block.item + n, to, channels, rows, samples)
        marked |= watch(p, job, a, lines, block, Span(c, count))
        for part in range(t.pieces * split.phases):
            piece, phase = divmod(part, split.phases)
            skipped = piece * t.piece_taps
            x = Lines(lines + phase * t.plane + skipped, count, channel_step, t.plane - skipped)
            u = Spaced(lines + job.u_at + (part * p.c_in + c) * width, job.u_step)
            invoke(job.forward, x, lines + job.lanes_at, width, u)
    return marked


@kernel
def check_results(
    p: Problem,
    job: TiledJob,
    a: Operands,
    scratch: Reals,
    block: Block,
    n: int,
    channels: Channels,
    spoilt: int,
) -> int:
    """Round or mark the staged results of the block's item `n`. Returns 1 if any was marked.

    `spoilt` says that some result of some item is not finite.
    """
    t, marked = job.tiling, 0
    for r in range(block.residues):
        at, outputs = (n * t.residues + r) * t.line_step, line_of(p, t, block, n, r)
        taken = as_ints(scratch + t.taken_at) + (n * t.residues + r) * TAKEN
        covered = Spaced(scratch + t.covered_at + at, t.plane)
        for o in range(channels.count):
            line = scratch + o * channels.step + at
            if spoilt and peak_of(line, outputs.count) >= infinity():
                marked = mark_part(p, t.split, a, outputs, 0, outputs.count)
                break
            marked |= keep_exact(p, t.split, a, line, covered, outputs, channels.first + o, taken)
    return marked


@kernel
def task(p: Problem, job: TiledJob, a: Operands, scratch: Reals, index: int, previous: int) -> int:
    t, split, row_blocks = job.tiling, job.tiling.split, ceil_div(p.c_out, job.tiling.rows)
    block, row = locate(p, t, index // row_blocks), index % row_blocks * t.rows
    if block.group >= p.groups or p.outputs <= 0:
        return 0
    rows, first_channel = lesser(t.rows, p.c_out - row), block.group * p.c_out + row
    width = ceil_div(block.all_tiles, lanes()) * lanes()
    terms, offsets = t.pieces * split.phases * p.c_in, as_ints(scratch + job.offsets_at)
    require(width <= job.width and terms * width <= job.u_step and rows * width <= job.z_step)

    across, marked = runs_across(job, a, block.residues), 0
    if previous // row_blocks != index // row_blocks:  # else this thread still holds the block
        for term in range(terms):
            offsets[term] = term * width
        if across:
            invoke(job.across.transform, p, job, a, scratch, block)
        else:
            find_tiles(job, scratch, block)
            marked = transform_input(p, job, a, scratch, block)
        marked |= screen(p, t, a, scratch, block)

    for product in range(t.products):
        multiply(
            job.bands,
            Product(rows, terms if product < t.products - 1 else t.last_terms, width),
            w=Spaced(a.w.data + product * step(a.w, 0) + first_channel * terms, terms),
            lines=scratch + job.u_at + product * job.u_step,
            offsets=offsets,
            y=Spaced(scratch + job.z_at + product * job.z_step, width),
            bias=no_bias(),
            w_next=step(a.w, 0),
        )

    residues = Rows(block.residues, t.line_step, 1)
    outputs = Run(block.tiles * t.hop, block.first, split.residues)
    for done in range(0, rows, job.rows_staged):
        channels = Channels(lesser(job.rows_staged, rows - done), t.plane, first_channel + done)
        z = Spaced(scratch + job.z_at + done * width, job.z_step)
        if across:
            marked |= invoke(job.across.finish, p, job, a, scratch, block, channels, z)
            continue
        lines, bias = Lines(scratch, channels.count, t.plane, t.plane), bias_from(a, channels.first)
        spoilt = invoke(job.inverse, lines, scratch + job.lanes_at, width, z, t.hop, bias)
        for n in range(block.items):
            # Overflow spoils results, as does a sample or a weight that is not finite.
            if spoilt or magnitude(a.survey.data[ANY_TRAITS]):
                marked |= check_results(p, job, a, scratch, block, n, channels, spoilt)
            results = scratch + n * t.residues * t.line_step
            write(p, a.y, block.item + n, results, channels, residues, outputs)
    return marked


@kernel
def weights_task(
    p: Problem, job: TileWeightsJob, a: PackingOperands, lines: Reals, index: int, previous: int
) -> None:
    """Transform weights, as a product with the algorithm's matrix.

    Line j holds tap j of every term, for several output channels.
    """
    piece_terms, channels = job.phases * p.c_in, p.groups * p.c_out
    terms, first, tap_step = job.pieces * piece_terms, index * job.rows, step(a.w, 2)
    rows = lesser(job.rows, channels - first)
    if previous < 0:  # the taps that fill up the last piece stay zero
        clear(lines, job.piece_taps * job.line_step)
    for row in range(rows):
        for piece in range(job.pieces):
            tap = piece * job.piece_taps * job.phases
            full, rest = divmod(lesser(p.taps - tap, job.piece_taps * job.phases), job.phases)
            to = lines + row * terms + piece * piece_terms
            source = a.w.data + (first + row) * step(a.w, 0) + tap * tap_step
            across = Axis(p.c_in, 1, step(a.w, 1))
            along = Axis(full, job.line_step, job.phases * tap_step)
            copy(to, source, along, Axis(job.phases, p.c_in, tap_step), across)
            if rest:
                to, source = to + full * along.to, source + full * along.source
                copy_matrix(to, source, Axis(rest, p.c_in, tap_step), across)
    multiply(
        job.bands,
        Product(job.products, job.piece_taps, rows * terms),
        w=Spaced(a.matrix.data, job.piece_taps),
        lines=lines,
        offsets=job.offsets,
        y=Spaced(a.packed.data + first * terms, step(a.packed, 0)),
        bias=no_bias(),
    )
