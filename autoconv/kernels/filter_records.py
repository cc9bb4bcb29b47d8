"""The records of `boxes.py` and `polyphase.py`, which run one filter on all lines of an array."""

from typing import NamedTuple

from .records import Array, Function, Ints, Reals

SIDES = 4  # of a box
ROW_SIDE = SIDES - 1  # the innermost
FILL, NUDGE, LEAST_VALUE, MOST_VALUE, DIVISORS = range(5)  # in `BoxJob.numbers`; a divisor a side


class Side(NamedTuple):
    """How boxes are cut and padded along one axis."""

    block: int  # outputs of one box
    pitch: int  # between neighbours in scratch memory
    places_at: int  # room for a word for each sample
    margin: int = 0  # samples beyond the outputs' number
    before: int = 0  # of those, on the left
    mode: int = 0


class Sweep(NamedTuple):
    """One weighted sum at every place in a box. A filter is one sweep, and a long mean more."""

    side: int
    terms: int
    first_term: int  # among the job's taps and offsets
    reach: int  # how many fewer sums than samples there are along the side
    slides: int  # whether its terms are consecutive samples, whose loads neighbouring sums share
    fills: int  # whether the side's margins are first set to the fill value
    to: int = 0  # from a sample to its sum. If not 0, the sums are only for later sweeps
    divides: int = 0
    narrows: int = 0  # whether its sums are rounded to float32 for the next filter
    truncates: int = 0


class Extent(NamedTuple):
    """One axis of the arrays at hand. Steps are in bytes."""

    length: int
    outputs: int
    x_step: int
    y_step: int


class BoxJob(NamedTuple):
    sides: Ints  # a `Side` for each
    sweeps: Ints  # each a `Sweep`
    sweep_count: int
    band: Function
    read: Function
    write: Function
    read_taps: Function
    backward: int
    checks_taps: int  # whether a task returns 1 if one is not finite
    checks_sums: int  # or if one is infinite
    numbers: Reals
    offsets: Ints  # in the box, for each tap
    taps_at: int
    spread_at: int  # room for each tap as a whole vector; 0 if no sweep slides
    box_at: int


class BoxOperands(NamedTuple):
    workspace: Array
    x: Array
    y: Array
    w: Array
    extents: Array  # an `Extent` for each side, and then one for the numbers of a cell


class PolyphaseJob(NamedTuple):
    band: Function
    terms: int  # of each output that are added at a time
    up: int
    down: int
    origin: int  # the position, among the spread samples, that output 0 multiplies by tap 0
    phase_taps: int  # of the longest phase
    depth: int  # lines that are interleaved in each row of the arrays
    stretch: int  # outputs: a whole number of periods
    hop: int  # the samples from one stretch to the next
    part: int  # outputs of each stretch in one task
    stretches: int  # of a task
    channels: int  # of a task
    width: int  # their product, rounded up to whole vectors
    offsets: Ints  # in the panel, for each of those terms
    panel_at: int
    results_at: int
