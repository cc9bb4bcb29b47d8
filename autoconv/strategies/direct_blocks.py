"""How `direct:time` divides a problem into tasks, and a task's sum into panels.

A task computes some rows (output channels) by some outputs. It copies a panel of the input into
scratch memory, and every band of rows sweeps it. A long sum takes several panels in turn:

                |<----- width ----->|<- halo ->|
    channel 0   [ line of phase 0              ]   tap k starts (k // phases) * shift along
                [ line of phase 1              ]   the line of phase k % phases
    channel 1   [ ...                          ]

Where a dilation puts taps further apart than the width, each tap has a line of its own instead.
"""

from typing import NamedTuple

from .. import machine
from ..kernels.records import MOST_TAPS
from ..problem import Problem, ceil_div, round_up, split
from ..runtime.launcher import TASKS_A_THREAD, odd_lines
from .base import evenly

FEW_BANDS = 2  # more sweeps than this repay a panel that lies in level 2
PANEL_SHARE, STAGED_SHARE = 3 / 8, 1 / 4  # of level 2, which also holds the weights in use
NARROWEST_ROW = 768  # bytes; with many bands, a narrower one would not repay fetching weights
WIDEST_FOR_HALO = 1024  # outputs; up to here, a task is at least as wide as its halo
FEW_TURNED = 4  # channels, whose samples are near enough to be turned in long rows
STAGED_BANDS = 4  # that are stored together
BANDS_FOR_A_PANEL = 8  # fewer do not repay copying it for another task
LONGEST_HALO = 4  # panels; a line that long is still swept only a width at a time
FEWEST_OWN_LINES = 16  # taps at a time, where each has its own, or storing sums would dominate
MOST_TERMS = 4 * MOST_TAPS  # in a panel, each of which has a word for its offset
TURNED_GROUPS = 64  # the least of a task, on channels-last arrays


class Panel(NamedTuple):
    """The lines of one channel."""

    lines: int
    line_step: int
    shift: int

    @property
    def size(self) -> int:
        return self.lines * self.line_step


class Blocks(NamedTuple):
    items: int  # of a task, as are the next three
    groups: int
    rows: int
    width: int
    channels: int  # of a panel
    taps: int
    panel: Panel
    staged_step: int  # between rows of results in scratch memory; 0 if they are stored in place
    tasks: int


def stride_phases(p: Problem) -> int:
    return split(p.taps, p.stride, p.dilation).phases


def _shift(p: Problem) -> int:
    """How far apart in a line the taps that share it start."""
    return stride_phases(p) * p.dilation // p.stride


def _is_turned(p: Problem) -> bool:
    """Channels-last arrays are taken many channels at a time."""
    return bool(p.channels_last_input or p.channels_last_output)


def _stages_results(p: Problem) -> bool:
    return _is_turned(p) or not p.stores_plainly


def _has_many_bands(p: Problem) -> bool:
    return p.c_out > FEW_BANDS * machine.isa().tile_rows


def _room(p: Problem) -> int:
    """The elements of a panel."""
    profile, in_level_2 = machine.profile(), _is_turned(p) or _has_many_bands(p)
    return (int(PANEL_SHARE * profile.level_2) if in_level_2 else profile.panel) // p.dtype.itemsize


def _usual_width(p: Problem, tile: int) -> int:
    """As many outputs as let all channels fit one panel, within limits."""
    profile, itemsize = machine.profile(), p.dtype.itemsize
    narrowest = min(p.span // p.stride, WIDEST_FOR_HALO)
    if _has_many_bands(p):
        narrowest = NARROWEST_ROW // itemsize
    many_turned = _is_turned(p) and p.groups * max(p.c_in, p.c_out) > FEW_TURNED
    widest = (profile.widest_turned_row if many_turned else profile.widest_row) // itemsize
    fitting = _room(p) // (p.c_in * stride_phases(p))
    return evenly(p.outputs, max(tile, narrowest, min(fitting, widest)), tile)


def _rows_and_width(p: Problem, wanted: int) -> tuple[int, int]:
    """Those of one task, if there are to be `wanted` tasks."""
    isa, itemsize = machine.isa(), p.dtype.itemsize
    lanes, band = isa.lanes(itemsize), isa.tile_rows
    tile = isa.tile_columns(min(p.c_out, band)) * lanes
    rows, width = p.c_out, _usual_width(p, tile)
    if _stages_results(p):
        fitting = int(STAGED_SHARE * machine.profile().level_2) // (width * itemsize)
        rows = evenly(p.c_out, fitting, STAGED_BANDS * band)

    def share(total: int, other_parts: int) -> int:
        """How much of one axis a task takes, if the other is cut into so many parts."""
        return ceil_div(total, ceil_div(wanted, p.batch * p.groups * other_parts))

    # Splitting rows repeats the copying, and splitting time rereads the weights. So rows are split
    # while that is cheap, then time, and then rows again.
    if p.batch * p.groups * ceil_div(p.outputs, width) < wanted:
        cheaply = max(share(p.c_out, ceil_div(p.outputs, width)), BANDS_FOR_A_PANEL * band)
        rows = min(rows, evenly(p.c_out, cheaply, band))
        width = min(width, evenly(p.outputs, share(p.outputs, ceil_div(p.c_out, rows)), tile))
        rows = min(rows, evenly(p.c_out, share(p.c_out, ceil_div(p.outputs, width)), band))
    return min(rows, p.c_out), min(width, round_up(p.outputs, lanes))


def _shares_lines(p: Problem, width: int, taps: int) -> bool:
    """Whether the taps of a stride phase read one line. Those lines may fill two panels."""
    return _shift(p) <= width and stride_phases(p) <= min(taps, 2 * _room(p) // width)


def _taps_at_once(p: Problem, width: int) -> int:
    a_tap = min(width, max(1, _shift(p)))  # the samples that one more adds
    taps = min(p.taps, MOST_TAPS, max(1, LONGEST_HALO * _room(p) // a_tap))
    if not _shares_lines(p, width, taps):
        return evenly(p.taps, min(taps, max(FEWEST_OWN_LINES, _room(p) // width)))
    return taps - taps % stride_phases(p) if taps < p.taps else taps


def _panel(p: Problem, width: int, taps: int) -> Panel:
    whole_phases = taps == p.taps or taps % stride_phases(p) == 0
    lines = stride_phases(p) if whole_phases and _shares_lines(p, width, taps) else taps
    halo = (taps - 1) // lines * _shift(p)
    return Panel(lines, odd_lines(width + halo, p.dtype.itemsize), _shift(p))


def blocks_for(p: Problem, wanted: int) -> Blocks:
    """For at least `wanted` tasks, if the problem can be divided that finely."""
    rows, width = _rows_and_width(p, wanted)
    # What a panel holds sets the order of the sum, so that must not depend on the batch.
    widest = _rows_and_width(p, 1)[1] if wanted > 1 else width
    taps = _taps_at_once(p, widest)
    channels = 1
    if taps == p.taps:
        channels = evenly(p.c_in, min(_room(p) // _panel(p, widest, taps).size, MOST_TERMS // taps))

    panel, parts = _panel(p, width, taps), ceil_div(p.outputs, width) * ceil_div(p.c_out, rows)
    staged_step = odd_lines(width, p.dtype.itemsize) if _stages_results(p) else 0
    groups = 1
    if (rows, channels, taps) == (p.c_out, p.c_in, p.taps):  # then several groups may share a panel
        fitting = _room(p) // max(p.c_in * panel.size, rows * staged_step)
        sharing = max(p.batch * p.groups * parts // wanted, TURNED_GROUPS * _is_turned(p))
        groups = min(p.groups, evenly(p.groups, min(fitting, sharing)))

    an_item = ceil_div(p.groups, groups) * parts  # tasks
    items = max(1, min(p.batch, p.batch * an_item // (TASKS_A_THREAD * wanted)))
    tasks = an_item * ceil_div(p.batch, items)
    return Blocks(items, groups, rows, width, channels, taps, panel, staged_step, tasks)
