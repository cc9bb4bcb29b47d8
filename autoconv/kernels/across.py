"""The two transforms of `time_tiles.py` at a wide dilation, where a vector runs across residues.

Neighbouring residues are neighbouring samples, so their tiles need no transposing. A plane then
holds (item, position, residue), and the lanes of `u` and `z` are (item, tile, residue).
"""

from ..problem import Problem
from .channel_transforms import Products, TileLine
from .copy import copy, copy_matrix
from .guard import mark, raise_peaks
from .language import invoke, kernel, lanes, lesser, require
from .lines import bias_from, read, write
from .records import ANY_TRAITS, BY_CHANNEL, Operands, Reals, TiledJob
from .sizes import magnitude
from .tiling import Block
from .values import ONCE, Axis, Channels, Lines, Rows, Run, Spaced


@kernel
def runs_across(job: TiledJob, a: Operands, residues: int) -> int:
    """The rest of the guard needs each residue as a line."""
    plain = not magnitude(a.survey.data[ANY_TRAITS]) and not magnitude(a.survey.data[BY_CHANNEL])
    return plain and job.across.transform != 0 and residues % lanes() == 0


@kernel
def transform_across(p: Problem, job: TiledJob, a: Operands, lines: Reals, block: Block) -> None:
    require(p.stride == 1)
    t, items, tiles, residues = job.tiling, block.items, block.tiles, block.residues
    positions = Rows(tiles * t.hop + t.halo, residues, p.dilation)
    item_step, peaks = positions.count * residues, lines + t.covered_at  # which is idle
    for c in range(0, p.c_in, job.channels):
        channels = Channels(lesser(job.channels, p.c_in - c), t.plane, block.group * p.c_in + c)
        for n in range(items):
            to = lines + n * item_step
            read(p, a.x, block.item + n, to, channels, positions, Run(residues, block.first))
        staged = Lines(lines, channels.count, t.plane, items * item_step)
        raise_peaks(a, peaks, staged, keep=c, channel=channels.first, step=1)
        for piece in range(t.pieces):
            for i in range(channels.count * items):
                line, n = divmod(i, items)
                x = lines + line * t.plane + n * item_step + piece * t.piece_taps * residues
                u = lines + job.u_at + ((piece * p.c_in + c) * items + i) * tiles * residues
                own = TileLine(Spaced(x, residues), tiles, t.hop, channels=residues)
                invoke(job.across.forward, own, Products(u, residues, job.u_step))
    by_item = Axis(items, t.residues * t.line_step, item_step)
    by_residue, by_position = Axis(residues, t.line_step, 1), Axis(positions.count, 1, residues)
    copy(lines + t.peaks_at, peaks, by_item, by_residue, by_position)


@kernel
def finish_across(
    p: Problem,
    job: TiledJob,
    a: Operands,
    lines: Reals,
    block: Block,
    channels: Channels,
    z: Spaced,
) -> int:
    """Invert and store the channels whose sums start at `z`. Returns 1 if any was marked."""
    t, tiles, residues = job.tiling, block.tiles, block.residues
    positions, bias, marked = Rows(tiles * t.hop, residues, p.dilation), lines + t.covered_at, 0
    for n in range(block.items):
        for o in range(channels.count):
            copy_matrix(bias, bias_from(a, channels.first + o).data, ONCE, Axis(residues, 1, 0))
            sums = Products(z.data + (o * block.items + n) * tiles * residues, residues, z.step)
            own = TileLine(Spaced(lines + o * t.plane, residues), tiles, t.hop, channels=residues)
            if invoke(job.across.inverse, own, sums, bias):
                for position in range(positions.count):
                    first = block.first + position * p.dilation
                    marked = mark(p, a, block.item + n, block.group, first, first + residues - 1)
        write(p, a.y, block.item + n, lines, channels, positions, Run(residues, block.first))
    return marked
