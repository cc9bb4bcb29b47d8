"""The fused pipeline of `time_tiles.py` with vectors along channels.

A position holds the samples of every stride phase and channel side by side. A channels-last array
is read and written where it lies; any other, and the tiles that meet padding, go through scratch
memory. `u` holds the transformed input as (product, tile, term), where a term is (piece, phase,
channel); `z` holds the sums for one block of columns as (tile, product, column).
"""

from ..problem import Problem
from .channel_transforms import Products, TileLine
from .columns import SomeColumns, are_side_by_side, write_columns
from .copy import copy_matrix, covering
from .guard import mark_part
from .language import Value, ceil_div, greater, inline, invoke, kernel, lanes, lesser, require, step
from .lines import landing, read, result_at, sample_at, signal_of
from .records import ANY_FAINT, SUMMARY, Array, ChannelTilesJob, ChannelTilesOperands, Reals, Word
from .register_tile import CACHE_LINE, filled_height, multiply_down
from .sizes import magnitude
from .tiling import Block, line_of, locate, screen
from .values import ONE_ROW, Axis, Channels, Lines, Product, Rows, Run, Spaced, Span
from .vectors import Int, Pointer, Variable, Vec, either, fold_each, repeat, target

SPARSEST_FETCHED = 16  # samples for each that is read; a longer stride would fetch mostly others
POSITIONS_AT_ONCE = 4
BEFORE, INNER, AFTER = range(3)  # the parts of a block


@inline
def find_peaks(peaks: Pointer, x: Lines, shares: Pointer, faint: Int) -> None:
    """The peak across channels at each position, which is one of the lines."""
    channels, together = x.length, min(POSITIONS_AT_ONCE, target.lanes)
    for plain in either((channels >= target.lanes) & faint.equals(0)):
        for first in covering(x.count, together):
            found = [Variable(Vec.constant(0)) for _ in range(together)]
            for c in (
                covering(channels, target.lanes) if plain else repeat(0, channels, target.lanes)
            ):
                for i, peak in enumerate(found):
                    place = x.data + ((first + i) * x.step + c)
                    if plain:
                        values = place.load()
                    else:
                        some = (channels - c).at_most(target.lanes)
                        values = place.load_first(some) * (shares + c).load_first(some)
                    peak.set(peak.get().peak(abs(values)))
            (peaks + first).store(fold_each([peak.get() for peak in found], Vec.peak))


class Region(Value):
    """What a block will move."""

    item: Word
    channels: Span
    positions: Run
    samples: Word  # side by side at each position


@inline
def fetch(lines: Lines) -> None:
    """The lines need not start where those of the cache do."""
    line = CACHE_LINE // target.itemsize
    for row in repeat(0, lines.count):
        for i in repeat(0, lines.length + (line - 1), line):
            (lines.data + (row * lines.step + i)).prefetch(level=2)


@kernel
def fetch_share(array: Array, region: Region, turn: int, turns: int) -> None:
    """Ask for a share of a region, so that waiting overlaps with multiplying."""
    count, samples, positions = region.channels.count, region.samples, region.positions
    start, stop = positions.count * turn // turns, positions.count * (turn + 1) // turns
    place = signal_of(array, region.item, region.channels.first)
    place += (positions.first + start * positions.hop) * step(array, 2)
    apart = positions.hop * step(array, 2)
    if step(array, 1) == 1 and step(array, 2) == count:
        fetch(Lines(place, stop - start, apart, samples * count))
    elif step(array, 2) == 1 and samples >= lanes():
        for i in range(stop - start):
            fetch(Lines(place + i * apart, count, step(array, 1), samples))


@inline
def tiles_between(block: Block, apart: Int, room_before: Int, room_after: Int) -> Span:
    """The tiles that stay inside an array, if the first one has so much room on either side."""
    first = lesser(greater(ceil_div(room_before * -1, apart), Int.constant(0)), block.tiles)
    stop = lesser(ceil_div(room_after + 1, apart), block.tiles)
    return Span(first, greater(stop, first) - first)


@inline
def part_of(block: Block, inner: Span, part: Int) -> Span:
    """The tiles before the inner ones, those themselves, or the rest."""
    first = part.equals(BEFORE).choose(0, part.equals(INNER).choose(inner.first, inner.stop))
    stop = part.equals(BEFORE).choose(
        inner.first, part.equals(INNER).choose(inner.stop, block.tiles)
    )
    return Span(first, stop - first)


@kernel
def lies_in_place(p: Problem, job: ChannelTilesJob, a: ChannelTilesOperands) -> int:
    """Whether each position's samples are side by side in the input, and fill a vector."""
    phases = job.tiling.split.phases
    adjacent = step(a.x, 1) == 1 or p.c_in == 1
    adjacent = adjacent and (phases == 1 or p.dilation * step(a.x, 2) == p.c_in)
    return adjacent and phases * p.c_in >= lanes()


@kernel
def transform_tiles(
    p: Problem,
    job: ChannelTilesJob,
    a: ChannelTilesOperands,
    scratch: Reals,
    block: Block,
    tiles: Span,
    in_place: int,
) -> None:
    """Note the peaks of some tiles of every line, and transform them into `u`."""
    t, split, residues = job.tiling, job.tiling.split, block.residues
    length = tiles.count * t.hop + t.halo
    origin = block.first * p.stride + tiles.first * t.hop * split.step
    channels, width = Channels(p.c_in, 1, block.group * p.c_in), split.phases * p.c_in
    faint = magnitude(a.survey.data[ANY_FAINT])
    # All residues together are one stretch of the signal, which is turned far sooner whole.
    is_stretch = p.stride == 1 and residues == split.residues

    for n in range(block.items):
        item = block.item + n
        x, position_step, residue_step = scratch, job.position_step, t.line_step * job.position_step
        if in_place:
            x = sample_at(p, a.x, item, channels.first, origin)
            position_step, residue_step = split.step * step(a.x, 2), p.stride * step(a.x, 2)
        elif is_stretch:
            position_step, residue_step = residues * job.position_step, job.position_step
            stretch = Run(length * residues, origin, step=residue_step)
            read(p, a.x, item, x, channels, ONE_ROW, stretch)
        else:  # one read separates either all residues or all phases
            rows, reads = Rows(residues, residue_step, p.stride), 1
            if split.phases > 1:
                rows, reads = Rows(split.phases, p.c_in, p.dilation), residues
            for r in range(reads):
                samples = Run(length, origin + r * p.stride, split.step, position_step)
                read(p, a.x, item, x + r * residue_step, channels, rows, samples)

        for r in range(residues):
            positions = Lines(x + r * residue_step, length, position_step, width)
            peaks = scratch + t.peaks_at + (n * t.residues + r) * t.line_step + tiles.first * t.hop
            find_peaks(peaks, positions, scratch + job.shares_at, faint)
            u = (
                scratch
                + job.u_at
                + ((n * residues + r) * block.tiles + tiles.first) * job.term_step
            )
            for piece in range(t.pieces):
                first = positions.data + piece * t.piece_taps * position_step
                line = TileLine(Spaced(first, position_step), tiles.count, t.hop, width)
                invoke(job.forward, line, Products(u + piece * width, job.term_step, job.u_step))


@kernel
def transform_input(
    p: Problem, job: ChannelTilesJob, a: ChannelTilesOperands, scratch: Reals, block: Block
) -> None:
    t, split = job.tiling, job.tiling.split
    shares = a.survey.data + SUMMARY + block.group * p.c_in
    copy_matrix(scratch + job.shares_at, shares, Axis(split.phases, p.c_in, 0), Axis(p.c_in, 1, 1))
    inner = Span(0, 0)
    if lies_in_place(p, job, a):
        first = block.first * p.stride - p.pad_left
        last = first + (block.residues - 1) * p.stride + (split.phases - 1) * p.dilation
        last += (t.hop + t.halo - 1) * split.step
        inner = tiles_between(block, t.hop * split.step, first, p.length - 1 - last)
    for part in range(AFTER + 1):
        tiles = part_of(block, inner, part)
        if tiles.count:
            transform_tiles(p, job, a, scratch, block, tiles, in_place=part == INNER)


@kernel
def store_tiles(
    p: Problem,
    job: ChannelTilesJob,
    a: ChannelTilesOperands,
    scratch: Reals,
    block: Block,
    columns: SomeColumns,
    tiles: Span,
    in_place: int,
) -> int:
    """Invert and store some tiles of every line. Returns 1 if any output was marked."""
    t, residues, width, marked = job.tiling, block.residues, job.columns.width, 0
    apart, length = t.split.residues, tiles.count * t.hop
    first = block.first + tiles.first * t.hop * apart
    bias = a.column_bias.data + block.group * step(a.column_bias, 0) + columns.first

    for n in range(block.items):
        item = block.item + n
        y, position_step, residue_step = scratch + job.staged_at, residues * width, width
        if in_place:
            y = result_at(p, a.y, item, block.group * p.c_out, first) + columns.first
            residue_step = p.out_step * step(a.y, 2)
            position_step = apart * residue_step
        for r in range(residues):
            z = scratch + job.z_at + ((n * residues + r) * block.tiles + tiles.first) * job.z_step
            positions = Spaced(y + r * residue_step, position_step)
            line = TileLine(positions, tiles.count, t.hop, columns.count)
            # Overflow spoils results, as does a sample or a weight that is not finite.
            if invoke(job.inverse, line, Products(z, job.z_step, width), bias):
                outputs = line_of(p, t, block, n, r)
                for i in range(tiles.count):  # each by itself, however blocks are cut
                    own = Spaced(positions.data + i * t.hop * position_step, position_step)
                    sums = Products(z + i * job.z_step, job.z_step, width)
                    if invoke(job.inverse, TileLine(own, 1, t.hop, columns.count), sums, bias):
                        start = (tiles.first + i) * t.hop
                        marked = mark_part(p, t.split, a, outputs, start, start + t.hop)
        if not in_place and residues == apart:
            stretch = Run(length * apart, first, step=width)
            write_columns(p, a.y, item, y, columns, ONE_ROW, stretch)
        elif not in_place:
            rows = Rows(length, position_step, apart)
            write_columns(p, a.y, item, y, columns, rows, Run(residues, first, step=width))
    return marked


@kernel
def store_columns(
    p: Problem,
    job: ChannelTilesJob,
    a: ChannelTilesOperands,
    scratch: Reals,
    block: Block,
    columns: SomeColumns,
) -> int:
    t, apart, inner, marked = job.tiling, job.tiling.split.residues, Span(0, 0), 0
    if columns.count % lanes() == 0 and are_side_by_side(p, a.y):
        last = block.first + (t.hop - 1) * apart + block.residues - 1
        room_after = a.y.shape[2] - 1 - landing(p, last, p.interleave - 1)
        room_before = landing(p, block.first, 0)
        inner = tiles_between(block, t.hop * apart * p.out_step, room_before, room_after)
    for part in range(AFTER + 1):
        tiles = part_of(block, inner, part)
        if tiles.count:
            marked |= store_tiles(p, job, a, scratch, block, columns, tiles, part == INNER)
    return marked


@kernel
def task(
    p: Problem,
    job: ChannelTilesJob,
    a: ChannelTilesOperands,
    scratch: Reals,
    index: int,
    previous: int,
) -> int:
    t, columns, row_blocks = job.tiling, job.columns, ceil_div(p.c_out, job.tiling.rows)
    block, first_column = locate(p, t, index // row_blocks), index % row_blocks * t.rows
    if block.group >= p.groups or p.outputs <= 0:
        return 0
    height = filled_height(columns, block.all_tiles)
    require(height * job.term_step <= job.u_step and t.products * columns.width <= job.z_step)

    marked = 0
    if previous // row_blocks != index // row_blocks:  # else this thread still holds the block
        transform_input(p, job, a, scratch, block)
        marked = screen(p, t, a, scratch, block)

    following = locate(p, t, index // row_blocks + 1)  # past the last, it is fetched in vain
    origin = following.first * p.stride - p.pad_left
    inputs = Region(
        item=following.item,
        channels=Span(following.group * p.c_in, p.c_in),
        positions=Run(following.tiles * t.hop + t.halo, origin, t.split.step),
        samples=following.residues * p.stride,
    )
    outputs = Run(block.tiles * t.hop, block.first, t.split.residues)
    # The hardware fetches one run of memory by itself.
    fetches = not first_column and (step(a.x, 1) != 1 or inputs.samples != t.split.step)
    fetches = fetches and p.stride <= SPARSEST_FETCHED * t.split.phases
    stop = lesser(first_column + t.rows, p.c_out)
    turn, turns = 0, t.products * ceil_div(stop - first_column, columns.width)

    terms = t.pieces * t.split.phases * p.c_in
    for column in range(first_column, stop, columns.width):
        some = SomeColumns(block.group, column, lesser(columns.width, p.c_out - column))
        packed = block.group * ceil_div(p.c_out, columns.width) + column // columns.width
        for product in range(t.products):
            if fetches:
                fetch_share(a.x, inputs, turn, turns)
            if step(a.y, 2) == 1 and p.out_step == 1:  # rows too many for the hardware to follow
                channels = Span(block.group * p.c_out + column, some.count)
                results = Region(block.item, channels, outputs, block.residues)
                fetch_share(a.y, results, product, t.products)
            turn += 1
            summed = terms if product < t.products - 1 else t.last_terms
            multiply_down(
                columns,
                x=Spaced(scratch + job.u_at + product * job.u_step, job.term_step),
                w=a.w.data + packed * step(a.w, 0) + product * step(a.w, 1),
                y=Spaced(scratch + job.z_at + product * columns.width, job.z_step),
                bias=columns.zeros,
                size=Product(height, summed, columns.width),
            )
        marked |= store_columns(p, job, a, scratch, block, some)
    return marked
