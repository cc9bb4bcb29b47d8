"""The fused pipeline of `time_tiles.py` with vectors along channels.

A position holds the samples of every stride phase and channel side by side. A channels-last array
is read and written where it lies; any other, and a block that meets padding, goes through scratch
memory. `u` holds the transformed input as (product, tile, term), where a term is (piece, phase,
channel); `z` holds the sums for one block of columns as (product, tile, column).
"""

from ..problem import Problem
from .columns import can_write_in_place, place_of, write_columns
from .copy import copy_matrix, covering
from .guard import mark
from .language import as_ints, ceil_div, inline, invoke, kernel, lanes, lesser, step
from .lines import transfer
from .records import ANY_FAINT, SUMMARY, Array, ChannelTilesJob, Operands, Reals, Triple
from .register_tile import CACHE_LINE, multiply_down
from .sizes import magnitude
from .tiling import line_outputs, locate, screen
from .vectors import Int, Pointer, Variable, Vec, either, fold_each, repeat, target

POSITIONS_AT_ONCE = 4


@inline
def find_peaks(peaks: Pointer, x: Pointer, size: list[Int], shares: Pointer, faint: Int) -> None:
    """The peak across channels at each position. `size` is (positions, their step, channels)."""
    (length, position_step, channels), together = size, min(POSITIONS_AT_ONCE, target.lanes)
    for plain in either((channels >= target.lanes) & faint.equals(0)):
        for first in covering(length, together):
            found = [Variable(Vec.constant(0)) for _ in range(together)]
            for c in (
                covering(channels, target.lanes) if plain else repeat(0, channels, target.lanes)
            ):
                for i, peak in enumerate(found):
                    place = x + ((first + i) * position_step + c)
                    if plain:
                        values = place.load()
                    else:
                        some = (channels - c).at_most(target.lanes)
                        values = place.load_first(some) * (shares + c).load_first(some)
                    peak.set(peak.get().peak(abs(values)))
            (peaks + first).store(fold_each([peak.get() for peak in found], Vec.peak))


@inline
def fetch(first: Pointer, rows: list[Int], run: Int) -> None:
    """Ask for `rows` (count, step, 0) of `run` elements, which need not start on a line."""
    line = CACHE_LINE // target.itemsize
    for row in repeat(0, rows[0]):
        for i in repeat(0, run + (line - 1), line):
            (first + (row * rows[1] + i)).prefetch(level=2)


@kernel
def fetch_share(array: Array, item: int, channels: Triple, positions: Triple, turn: Triple) -> None:
    """Ask for a share of what a block will move, so that waiting overlaps with multiplying.

    `channels` is the first, their number, and the samples side by side at each position.
    `positions` is (count, first, hop), and `turn` is (index, number of turns, 0).
    """
    (channel, count, samples), (length, first, hop) = channels, positions
    start, stop = length * turn[0] // turn[1], length * (turn[0] + 1) // turn[1]
    place = array.data + item * step(array, 0) + channel * step(array, 1)
    place += (first + start * hop) * step(array, 2)
    apart = hop * step(array, 2)
    if step(array, 1) == 1 and step(array, 2) == count and samples == hop:
        fetch(place, (1, 0, 0), (stop - start) * apart)
    elif step(array, 1) == 1 and step(array, 2) == count:
        fetch(place, (stop - start, apart, 0), samples * count)
    elif step(array, 2) == 1 and samples >= lanes():
        for i in range(stop - start):
            fetch(place + i * apart, (count, step(array, 1), 0), samples)


@kernel
def transform_line(
    p: Problem,
    job: ChannelTilesJob,
    a: Operands,
    scratch: Reals,
    x: Reals,
    position_step: int,
    line: Triple,
) -> None:
    """Note a line's peaks and transform it. `line` is its place, its first tile, and its tiles."""
    t, channels = job.tiling, job.tiling.split.phases * p.c_in
    size = line[2] * t.hop + t.pieces * t.piece_taps - 1, position_step, channels
    peaks, faint = scratch + t.peaks_at + line[0] * t.line_step, a.survey.data[ANY_FAINT]
    find_peaks(peaks, x, size, scratch + job.shares_at, magnitude(faint))
    for piece in range(t.pieces):
        invoke(
            job.forward,
            x + piece * t.piece_taps * position_step,
            (line[2], t.hop, channels),
            scratch + job.u_at + line[1] * job.term_step + piece * channels,
            (position_step, job.term_step, job.u_step),
        )


@kernel
def lies_in_place(p: Problem, job: ChannelTilesJob, a: Operands) -> int:
    """Whether each position's samples are side by side in the input, and fill a vector."""
    phases = job.tiling.split.phases
    adjacent = step(a.x, 1) == 1 or p.c_in == 1
    adjacent = adjacent and (phases == 1 or p.dilation * step(a.x, 2) == p.c_in)
    return adjacent and phases * p.c_in >= lanes()


@kernel
def transform_input(
    p: Problem,
    job: ChannelTilesJob,
    a: Operands,
    scratch: Reals,
    group: int,
    firsts: Triple,
    counts: Triple,
) -> None:
    t, split, (items, tiles, residues) = job.tiling, job.tiling.split, counts
    length = tiles * t.hop + t.pieces * t.piece_taps - 1
    origin = firsts[2] * p.stride + firsts[1] * t.hop * split.step - p.pad_left
    last = (residues - 1) * p.stride + (length - 1) * split.step + (split.phases - 1) * p.dilation
    in_place = lies_in_place(p, job, a) and origin >= 0 and origin + last < p.length
    shares = a.survey.data + SUMMARY + group * p.c_in
    copy_matrix(scratch + job.shares_at, shares, (split.phases, p.c_in, 0), (p.c_in, 1, 1))

    # All residues together are one stretch of the signal, which is turned far sooner whole.
    is_stretch = p.stride == 1 and residues == split.residues
    channels = p.c_in, 1, step(a.x, 1)

    for n in range(items):
        signal = a.x.data + (firsts[0] + n) * step(a.x, 0) + group * p.c_in * step(a.x, 1)
        x, position_step, residue_step = scratch, job.position_step, t.line_step * job.position_step
        if in_place:
            x, position_step = signal + origin * step(a.x, 2), split.step * step(a.x, 2)
            residue_step = p.stride * step(a.x, 2)
        elif is_stretch:
            position_step, residue_step = residues * job.position_step, job.position_step
            along = length * residues, origin, 1
            transfer(a.x, signal, p.mode, x, channels, (1, 0, 0), along, residue_step)
        else:  # one read separates either all residues or all phases
            rows, reads = (residues, residue_step, p.stride), 1
            if split.phases > 1:
                rows, reads = (split.phases, p.c_in, p.dilation), residues
            for r in range(reads):
                to, along = x + r * residue_step, (length, origin + r * p.stride, split.step)
                transfer(a.x, signal, p.mode, to, channels, rows, along, position_step)
        for r in range(residues):
            line = n * t.residues + r, (n * residues + r) * tiles, tiles
            transform_line(p, job, a, scratch, x + r * residue_step, position_step, line)


@kernel
def store_columns(
    p: Problem,
    job: ChannelTilesJob,
    a: Operands,
    scratch: Reals,
    columns: Triple,
    firsts: Triple,
    counts: Triple,
) -> int:
    """Invert and store `columns` (group, first, count). Returns 1 if any output was marked."""
    t, (group, column, count), (items, tiles, residues) = job.tiling, columns, counts
    apart, width, marked = t.split.residues, job.columns.width, 0
    first = firsts[1] * t.hop * apart + firsts[2]
    last = first + (tiles * t.hop - 1) * apart + residues - 1
    in_place = count % lanes() == 0 and can_write_in_place(p, a.y, first, last)
    bias = a.limits.data + (group * ceil_div(p.c_out, width) * width + column)

    for n in range(items):
        y, position_step, residue_step = scratch + job.staged_at, residues * width, width
        if in_place:
            y = a.y.data + place_of(p, a.y, firsts[0] + n, group, first) + column
            residue_step = p.out_step * step(a.y, 2)
            position_step = apart * residue_step
        for r in range(residues):
            z = scratch + job.z_at + (n * residues + r) * tiles * width
            sizes, steps = (tiles, t.hop, count), (position_step, width, job.z_step)
            # Overflow spoils results, as does a sample or a weight that is not finite.
            if invoke(job.inverse, y + r * residue_step, sizes, z, steps, bias):
                end = first + r + (line_outputs(p, t, first + r, tiles) - 1) * apart
                marked = mark(p, a, firsts[0] + n, group, first + r, end)
        if not in_place and residues == apart:
            stretch = tiles * t.hop * apart, first, 1
            write_columns(p, a.y, firsts[0] + n, y, columns, (1, 0, 0), stretch, width)
        elif not in_place:
            positions, runs = (tiles * t.hop, position_step, apart), (residues, first, 1)
            write_columns(p, a.y, firsts[0] + n, y, columns, positions, runs, width)
    return marked


@kernel
def task(
    p: Problem, job: ChannelTilesJob, a: Operands, scratch: Reals, index: int, previous: int
) -> int:
    """The operand `limits` holds the bias, in the order of the columns."""
    t, columns, row_blocks = job.tiling, job.columns, ceil_div(p.c_out, job.tiling.rows)
    block, first_column = index // row_blocks, index % row_blocks * t.rows
    place = as_ints(scratch + t.place_at)
    group = locate(p, t, block, place)
    if group >= p.groups:
        return 0
    firsts, counts = (place[0], place[1], place[2]), (place[3], place[4], place[5])
    height = ceil_div(counts[0] * counts[1] * counts[2], columns.height) * columns.height

    marked = 0
    if previous // row_blocks != block:  # else this thread still holds the transformed block
        transform_input(p, job, a, scratch, group, firsts, counts)
        marked = screen(p, t, a, scratch, group, firsts, counts)

    next_group = locate(p, t, block + 1, place)  # past the last block, it is fetched in vain
    samples = next_group * p.c_in, p.c_in, place[5] * p.stride
    origin = place[2] * p.stride + place[1] * t.hop * t.split.step - p.pad_left
    positions = place[4] * t.hop + t.pieces * t.piece_taps - 1, origin, t.split.step
    stop = lesser(first_column + t.rows, p.c_out)
    turn, turns = 0, t.products * ceil_div(stop - first_column, columns.width)
    outputs = counts[1] * t.hop, firsts[1] * t.hop * t.split.residues + firsts[2], t.split.residues

    terms = t.pieces * t.split.phases * p.c_in
    for column in range(first_column, stop, columns.width):
        count = lesser(columns.width, p.c_out - column)
        packed = group * ceil_div(p.c_out, columns.width) + column // columns.width
        for product in range(t.products):
            if not first_column:
                fetch_share(a.x, place[0], samples, positions, (turn, turns, 0))
            if step(a.y, 2) == 1 and p.out_step == 1:  # rows too many for the hardware to follow
                results = group * p.c_out + column, count, counts[2]
                fetch_share(a.y, firsts[0], results, outputs, (product, t.products, 0))
            turn += 1
            summed = terms if product < t.products - 1 else t.last_terms
            u, z = (
                scratch + job.u_at + product * job.u_step,
                scratch + job.z_at + product * job.z_step,
            )
            w, size = (
                a.w.data + packed * step(a.w, 0) + product * step(a.w, 1),
                (height, summed, columns.width),
            )
            multiply_down(columns, u, job.term_step, w, z, columns.width, columns.zeros, size)
        marked |= store_columns(p, job, a, scratch, (group, column, count), firsts, counts)
    return marked
