"""The fused pipeline for any bilinear tile algorithm: transform, multiply, invert, in cache.

A task takes a block of tiles, from one or more batch items and dilation residues, through all
three stages for some output channels. `u` holds the transformed input as (product, term, tile),
where a term is (piece, phase, channel); `z` holds the sums as (product, row, tile).
"""

from ..problem import Problem
from .across import runs_across
from .copy import copy, copy_matrix
from .exactness import keep_exact, note_traits, reads_an_end
from .guard import mark, raise_peaks, screen_channel
from .language import as_ints, ceil_div, invoke, kernel, lanes, lesser, step, whole
from .lines import read, write, zero
from .records import (
    ANY_TRAITS,
    BY_CHANNEL,
    SUMMARY,
    TAKEN,
    Operands,
    Reals,
    TiledJob,
    TileWeightsJob,
    Triple,
)
from .register_tile import multiply
from .sizes import infinity, magnitude, peak_of
from .tiling import line_outputs, locate, screen


@kernel
def find_tiles(job: TiledJob, scratch: Reals, counts: Triple) -> None:
    """Note where each lane's tile starts in a plane. Spare lanes repeat the last tile."""
    t = job.tiling
    starts, lane = as_ints(scratch + job.lanes_at), 0
    for item in range(counts[0]):
        for residue in range(counts[2]):
            for tile in range(counts[1]):
                starts[lane] = (item * t.residues + residue) * t.line_step + tile * t.hop
                lane += 1
    for spare in range(lane, job.width):
        starts[spare] = starts[lane - 1]


@kernel
def watch(
    p: Problem,
    job: TiledJob,
    a: Operands,
    lines: Reals,
    channels: Triple,
    firsts: Triple,
    counts: Triple,
) -> int:
    """Show the guard the staged `channels` (group, first, count). Returns 1 if it marked any."""
    t, split, (group, c, count) = job.tiling, job.tiling.split, channels
    channel = group * p.c_in + c
    shares = a.survey.data + SUMMARY + channel
    for phase in range(split.phases):
        size, keep = (count, split.phases * t.plane, t.plane), c + phase
        raise_peaks(a, lines + t.peaks_at, lines + phase * t.plane, size, keep, channel, 1)

    first = firsts[1] * t.hop * split.residues + firsts[2]
    if magnitude(a.survey.data[ANY_TRAITS]):
        at_end = reads_an_end(p, first, first + counts[1] * t.hop * split.residues)
        size = count * split.phases, t.plane, t.plane
        note_traits(a, lines + t.covered_at, t.plane, lines, size, c, at_end)
    marked = 0
    for plane in range(count * split.phases * whole(a.survey.data[BY_CHANNEL])):
        for n in range(counts[0] if magnitude(shares[plane // split.phases]) else 0):
            for r in range(counts[2]):
                line = lines + plane * t.plane + (n * t.residues + r) * t.line_step
                outputs = line_outputs(p, t, first + r, counts[1])
                place = firsts[0] + n, group, first + r
                marked |= screen_channel(p, split, a, line, place, outputs)
    return marked


@kernel
def transform_input(
    p: Problem, job: TiledJob, a: Operands, lines: Reals, group: int, firsts: Triple, counts: Triple
) -> int:
    t, split, marked = job.tiling, job.tiling.split, 0
    items, tiles, residues = counts
    width = ceil_div(items * tiles * residues, lanes()) * lanes()
    length = tiles * t.hop + t.pieces * t.piece_taps - 1
    origin = firsts[2] * p.stride + firsts[1] * t.hop * split.step
    channel_step = split.phases * t.plane

    for c in range(0, p.c_in, job.channels):
        count = lesser(job.channels, p.c_in - c)
        channels = count, channel_step, group * p.c_in + c
        for n in range(items):
            # One read separates either all residues or all phases.
            rows, reads = (residues, t.line_step, p.stride), 1
            if split.phases > 1:
                rows, reads = (split.phases, t.plane, p.dilation), residues
            for r in range(reads):
                to = lines + (n * t.residues + r) * t.line_step
                read(
                    p,
                    a.x,
                    firsts[0] + n,
                    to,
                    channels,
                    rows,
                    (length, origin + r * p.stride, split.step),
                )
        marked |= watch(p, job, a, lines, (group, c, count), firsts, counts)
        for part in range(t.pieces * split.phases):
            piece, phase = divmod(part, split.phases)
            invoke(
                job.forward,
                lines + phase * t.plane + piece * t.piece_taps,
                (count, channel_step, job.u_step),
                lines + job.lanes_at,
                width,
                lines + job.u_at + (part * p.c_in + c) * width,
            )
    return marked


@kernel
def check_results(
    p: Problem,
    job: TiledJob,
    a: Operands,
    scratch: Reals,
    n: int,
    channels: Triple,
    outputs: Triple,
    residues: int,
) -> int:
    """Round or mark the staged results of the block's item `n`. Returns 1 if any was marked.

    `channels` is the first, their number, and whether any result of any item is not finite.
    `outputs` is the item in the batch, the first output and the number of tiles.
    """
    t = job.tiling
    (channel, count, spoilt), (item, first, tiles), marked = channels, outputs, 0
    for r in range(residues):
        at = (n * t.residues + r) * t.line_step
        taken = as_ints(scratch + t.taken_at) + (n * t.residues + r) * TAKEN
        size = line_outputs(p, t, first + r, tiles)
        for o in range(count):
            line = scratch + o * t.plane + at
            if spoilt and peak_of(line, size) >= infinity():
                last = first + r + (size - 1) * t.split.residues
                marked = mark(p, a, item, channel // p.c_out, first + r, last)
                break
            covered, place = scratch + t.covered_at + at, (item, first + r, size)
            marked |= keep_exact(p, t.split, a, line, covered, t.plane, place, channel + o, taken)
    return marked


@kernel
def task(p: Problem, job: TiledJob, a: Operands, scratch: Reals, index: int, previous: int) -> int:
    t, split, row_blocks = job.tiling, job.tiling.split, ceil_div(p.c_out, job.tiling.rows)
    block, row = index // row_blocks, index % row_blocks * t.rows
    place, rows = as_ints(scratch + t.place_at), lesser(t.rows, p.c_out - row)
    group = locate(p, t, block, place)
    if group >= p.groups:
        return 0
    firsts, counts = (place[0], place[1], place[2]), (place[3], place[4], place[5])
    (item, tile, residue), (items, tiles, residues) = firsts, counts
    width = ceil_div(items * tiles * residues, lanes()) * lanes()

    terms, offsets = t.pieces * split.phases * p.c_in, as_ints(scratch + job.offsets_at)
    across, marked = runs_across(job, a, residues), 0
    if previous // row_blocks != block:  # else this thread still holds the transformed block
        for term in range(terms):
            offsets[term] = term * width
        if across:
            invoke(job.across.transform, p, job, a, scratch, group, firsts, counts)
        else:
            find_tiles(job, scratch, counts)
            marked = transform_input(p, job, a, scratch, group, firsts, counts)
        marked |= screen(p, t, a, scratch, group, firsts, counts)

    z = scratch + job.z_at
    for product in range(t.products):
        multiply(
            (job.band, job.last_band, job.sum_block),
            (rows, terms if product < t.products - 1 else t.last_terms, width),
            a.w.data + product * step(a.w, 0) + (group * p.c_out + row) * terms,
            terms,
            step(a.w, 0),
            scratch + job.u_at + product * job.u_step,
            offsets,
            z + product * job.z_step,
            width,
            zero(),
            0,
            0,
        )

    first = tile * t.hop * split.residues + residue
    for done in range(0, rows, job.rows_staged):
        count, channel = lesser(job.rows_staged, rows - done), group * p.c_out + row + done
        if across:
            marked |= invoke(
                job.across.store, p, job, a, scratch, (done, count, channel), firsts, counts
            )
            continue
        bias, bias_step = a.bias.data + channel * step(a.bias, 0), step(a.bias, 0)
        steps, starts = (count, t.plane, job.z_step), scratch + job.lanes_at
        spoilt = invoke(
            job.inverse, scratch, steps, starts, width, z + done * width, t.hop, bias, bias_step
        )
        for n in range(items):
            # Overflow spoils results, as does a sample or a weight that is not finite.
            if spoilt or magnitude(a.survey.data[ANY_TRAITS]):
                channels, outputs = (channel, count, spoilt), (item + n, first, tiles)
                marked |= check_results(p, job, a, scratch, n, channels, outputs, residues)
            lines = scratch + n * t.residues * t.line_step
            columns = tiles * t.hop, first, split.residues
            write(
                p,
                a.y,
                item + n,
                lines,
                (count, t.plane, channel),
                (residues, t.line_step, 1),
                columns,
            )
    return marked


@kernel
def weights_task(
    p: Problem, job: TileWeightsJob, a: Operands, lines: Reals, index: int, previous: int
) -> None:
    """Transform weights `x` into `y`, as a product with the algorithm's matrix `w`.

    Line j holds tap j of every term, for several output channels.
    """
    piece_terms, channels = job.phases * p.c_in, p.groups * p.c_out
    terms, first, tap_step = job.pieces * piece_terms, index * job.rows, step(a.x, 2)
    rows = lesser(job.rows, channels - first)
    if previous < 0:  # the taps that fill up the last piece stay zero
        copy_matrix(lines, zero(), (1, 0, 0), (job.piece_taps * job.line_step, 1, 0))
    for row in range(rows):
        for piece in range(job.pieces):
            tap = piece * job.piece_taps * job.phases
            full, rest = divmod(lesser(p.taps - tap, job.piece_taps * job.phases), job.phases)
            to, source = (
                lines + row * terms + piece * piece_terms,
                a.x.data + (first + row) * step(a.x, 0) + tap * tap_step,
            )
            across = p.c_in, 1, step(a.x, 1)
            along = full, job.line_step, job.phases * tap_step
            copy(to, source, along, (job.phases, p.c_in, tap_step), across)
            if rest:
                to, source = to + full * along[1], source + full * along[2]
                copy_matrix(to, source, (rest, p.c_in, tap_step), across)
    multiply(
        (job.band, job.last_band, job.piece_taps),
        (job.products, job.piece_taps, rows * terms),
        a.w.data,
        job.piece_taps,
        0,
        lines,
        job.offsets,
        a.y.data + first * terms,
        step(a.y, 0),
        zero(),
        0,
        0,
    )
