"""Blocks of tiles, and their guard: what the two tile pipelines share."""

from ..problem import Problem
from .exactness import find_covered
from .guard import first_at_risk, mark_part, quiet_below
from .language import Record, Value, as_ints, ceil_div, inline, kernel, lesser
from .records import (
    ANY_TRAITS,
    COVERS,
    ENERGY_TAKEN,
    NORM_TAKEN,
    PEAK_TAKEN,
    TAKEN,
    Operands,
    Reals,
    Tiling,
    Word,
)
from .sizes import infinity, magnitude, peak_of
from .values import Outputs, Spaced
from .vectors import Int


class Block(Value):
    """Some items by some tiles by some dilation residues of one group.

    Each item and residue is a line of tiles.
    """

    group: Word
    item: Word
    items: Word
    tiles: Word
    residues: Word
    first: Word  # output

    @property
    def all_tiles(self) -> Word:
        return self.items * self.tiles * self.residues


@kernel
def locate(p: Problem, t: Tiling, index: int) -> Block:
    """Past the last block, the group is one that the problem does not have."""
    all_residues = lesser(t.split.residues, p.outputs)
    all_tiles = ceil_div(ceil_div(p.outputs, t.split.residues), t.hop)
    index, residue = divmod(index, ceil_div(all_residues, t.residues))
    index, tile = divmod(index, ceil_div(all_tiles, t.tiles))
    group, item = divmod(index, ceil_div(p.batch, t.items))
    item, tile, residue = item * t.items, tile * t.tiles, residue * t.residues
    return Block(
        group=group,
        item=item,
        items=lesser(t.items, p.batch - item),
        tiles=lesser(t.tiles, all_tiles - tile),
        residues=lesser(t.residues, all_residues - residue),
        first=tile * t.hop * t.split.residues + residue,
    )


@inline
def line_of(p: Record, t: Record, block: Block, item: Int, residue: Int) -> Outputs:
    """The outputs of one line, whose item and residue are counted within the block."""
    first = block.first + residue
    count = lesser(block.tiles * t.hop, ceil_div(p.outputs - first, t.split.residues))
    return Outputs(block.item + item, block.group, first, count)


@kernel
def screen(p: Problem, t: Tiling, a: Operands, lines: Reals, block: Block) -> int:
    """Mark the tiles that have an output at risk, and keep each line's traits and peak."""
    split, hop, marked = t.split, t.hop, 0
    for n in range(block.items):
        for r in range(block.residues):
            at = (n * t.residues + r) * t.line_step
            line, own_outputs = lines + t.peaks_at + at, line_of(p, t, block, n, r)
            peak, outputs = peak_of(line, block.tiles * hop + t.halo), own_outputs.count
            taken = as_ints(lines + t.taken_at) + (n * t.residues + r) * TAKEN
            taken[COVERS], taken[PEAK_TAKEN] = 0, peak
            if magnitude(a.survey.data[ANY_TRAITS]):
                noted = Spaced(lines + t.covered_at + at, t.plane)
                taken[NORM_TAKEN] = taken[ENERGY_TAKEN] = infinity()  # of no use to short tiles
                marked |= find_covered(p, split, a, noted, own_outputs, taken)

            # Most lines pass as a whole, against the peak of all their tiles.
            threshold = quiet_below(peak, split.safe_octaves)
            risk = first_at_risk(line, 0, outputs, split.common_taps, threshold)
            if peak >= infinity():
                risk = 0
            while risk < outputs:
                start = risk - risk % hop
                stop = lesser(start + hop, outputs)
                own = peak_of(line + start, hop + t.halo)
                quiet = quiet_below(own, split.safe_octaves)
                if own < infinity():  # the tile alone decides, however blocks are cut
                    risk = first_at_risk(line, risk, stop, split.common_taps, quiet)
                if risk < stop:
                    marked = mark_part(p, split, a, own_outputs, risk, stop)
                risk = stop
                if peak < infinity():
                    risk = first_at_risk(line, stop, outputs, split.common_taps, threshold)
    return marked
