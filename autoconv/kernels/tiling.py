"""Blocks of tiles, and their guard: what the two tile pipelines share.

A block is some items by some tiles by some dilation residues of one group. Triples of `firsts` and
of `counts` are in that order.
"""

from ..problem import Problem
from .exactness import find_covered
from .guard import first_at_risk, mark, quiet_below
from .language import as_ints, ceil_div, kernel, lesser
from .records import (
    ANY_TRAITS,
    COVERS,
    ENERGY_TAKEN,
    NORM_TAKEN,
    PEAK_TAKEN,
    TAKEN,
    Ints,
    Operands,
    Reals,
    Tiling,
    Triple,
)
from .sizes import infinity, magnitude, peak_of


@kernel
def locate(p: Problem, t: Tiling, block: int, place: Ints) -> int:
    """Set `place` to a block's firsts and then its counts, and return its group."""
    all_residues = lesser(t.split.residues, p.outputs)
    all_tiles = ceil_div(ceil_div(p.outputs, t.split.residues), t.hop)
    block, residue = divmod(block, ceil_div(all_residues, t.residues))
    block, tile = divmod(block, ceil_div(all_tiles, t.tiles))
    group, item = divmod(block, ceil_div(p.batch, t.items))
    place[0], place[1], place[2] = item * t.items, tile * t.tiles, residue * t.residues
    place[3], place[4] = lesser(t.items, p.batch - place[0]), lesser(t.tiles, all_tiles - place[1])
    place[5] = lesser(t.residues, all_residues - place[2])
    return group


@kernel
def line_outputs(p: Problem, t: Tiling, first: int, tiles: int) -> int:
    """How many outputs a line of tiles has, from output `first`."""
    return lesser(tiles * t.hop, ceil_div(p.outputs - first, t.split.residues))


@kernel
def screen(
    p: Problem, t: Tiling, a: Operands, lines: Reals, group: int, firsts: Triple, counts: Triple
) -> int:
    """Mark the tiles that have an output at risk, and keep each line's traits and peak."""
    split, hop, marked = t.split, t.hop, 0
    halo = t.pieces * t.piece_taps - 1
    for n in range(counts[0]):
        for r in range(counts[2]):
            at = (n * t.residues + r) * t.line_step
            line = lines + t.peaks_at + at
            first = firsts[1] * hop * split.residues + firsts[2] + r
            outputs = line_outputs(p, t, first, counts[1])
            peak = peak_of(line, counts[1] * hop + halo)
            taken = as_ints(lines + t.taken_at) + (n * t.residues + r) * TAKEN
            taken[COVERS], taken[PEAK_TAKEN] = 0, peak
            if magnitude(a.survey.data[ANY_TRAITS]):
                noted, place = lines + t.covered_at + at, (firsts[0] + n, group, first)
                taken[NORM_TAKEN] = taken[ENERGY_TAKEN] = infinity()  # of no use to short tiles
                marked |= find_covered(p, split, a, noted, t.plane, place, outputs, taken)

            # Most lines pass as a whole, against the peak of all their tiles.
            threshold = quiet_below(peak, split.safe_octaves)
            risk = first_at_risk(line, 0, outputs, split.common_taps, threshold)
            if peak >= infinity():
                risk = 0
            while risk < outputs:
                start = risk - risk % hop
                stop = lesser(start + hop, outputs)
                own = peak_of(line + start, hop + halo)
                quiet = quiet_below(own, split.safe_octaves)
                if (
                    own >= infinity()
                    or first_at_risk(line, risk, stop, split.common_taps, quiet) < stop
                ):
                    ends = first + risk * split.residues, first + (stop - 1) * split.residues
                    marked = mark(p, a, firsts[0] + n, group, ends[0], ends[1])
                risk = stop
                if peak < infinity():
                    risk = first_at_risk(line, stop, outputs, split.common_taps, threshold)
    return marked
