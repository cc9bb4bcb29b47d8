"""The two transforms of `time_tiles.py` at a wide dilation, where a vector runs across residues.

Neighbouring residues are neighbouring samples, so their tiles need no transposing. A plane then
holds (item, position, residue), and the lanes of `u` and `z` are (item, tile, residue).
"""

from ..problem import Problem
from .copy import copy, copy_matrix
from .guard import mark, raise_peaks
from .language import invoke, kernel, lanes, lesser, step
from .lines import read, write
from .records import ANY_TRAITS, BY_CHANNEL, Operands, Reals, TiledJob, Triple
from .sizes import magnitude


@kernel
def runs_across(job: TiledJob, a: Operands, residues: int) -> int:
    """The rest of the guard needs each residue as a line."""
    plain = not magnitude(a.survey.data[ANY_TRAITS]) and not magnitude(a.survey.data[BY_CHANNEL])
    return plain and job.across.transform != 0 and residues % lanes() == 0


@kernel
def transform_across(
    p: Problem, job: TiledJob, a: Operands, lines: Reals, group: int, firsts: Triple, counts: Triple
) -> None:
    """For a stride of 1."""
    t, (items, tiles, residues) = job.tiling, counts
    width, length = items * tiles * residues, tiles * t.hop + t.pieces * t.piece_taps - 1
    origin, item_step = firsts[2] + firsts[1] * t.hop * p.dilation, length * residues
    peaks = lines + t.covered_at  # which is idle
    for c in range(0, p.c_in, job.channels):
        count, channel = lesser(job.channels, p.c_in - c), group * p.c_in + c
        for n in range(items):
            channels, positions = (count, t.plane, channel), (length, residues, p.dilation)
            to = lines + n * item_step
            read(p, a.x, firsts[0] + n, to, channels, positions, (residues, origin, 1))
        raise_peaks(a, peaks, lines, (count, t.plane, items * item_step), c, channel, 1)
        for piece in range(t.pieces):
            for i in range(count * items):
                line, n = divmod(i, items)
                invoke(
                    job.across.forward,
                    lines + line * t.plane + n * item_step + piece * t.piece_taps * residues,
                    (tiles, t.hop, residues),
                    lines + job.u_at + (piece * p.c_in + c + line) * width + n * tiles * residues,
                    (residues, residues, job.u_step),
                )
    by_item = items, t.residues * t.line_step, item_step
    copy(lines + t.peaks_at, peaks, by_item, (residues, t.line_step, 1), (length, 1, residues))


@kernel
def store_across(
    p: Problem,
    job: TiledJob,
    a: Operands,
    lines: Reals,
    rows: Triple,
    firsts: Triple,
    counts: Triple,
) -> int:
    """Invert and store `rows` (first in `z`, count, first channel). Returns 1 if any was marked."""
    t, (row, count, channel), (items, tiles, residues) = job.tiling, rows, counts
    first, outputs = firsts[1] * t.hop * p.dilation + firsts[2], tiles * t.hop
    bias, marked = lines + t.covered_at, 0
    for n in range(items):
        for o in range(count):
            own = a.bias.data + (channel + o) * step(a.bias, 0)
            copy_matrix(bias, own, (1, 0, 0), (residues, 1, 0))
            z = lines + job.z_at + ((row + o) * items + n) * tiles * residues
            sizes, steps = (tiles, t.hop, residues), (residues, residues, job.z_step)
            if invoke(job.across.inverse, lines + o * t.plane, sizes, z, steps, bias):
                for position in range(first, first + outputs * p.dilation, p.dilation):
                    last = position + residues - 1
                    marked = mark(p, a, firsts[0] + n, channel // p.c_out, position, last)
        channels, positions = (count, t.plane, channel), (outputs, residues, p.dilation)
        write(p, a.y, firsts[0] + n, lines, channels, positions, (residues, first, 1))
    return marked
