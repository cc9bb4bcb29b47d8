"""The records of `boxes.py` and `polyphase.py`, which run one filter on all lines of an array."""

from typing import NamedTuple

from .records import Array, Bands, Function, Ints, Reals

SIDES = 4  # of a box
ROW_SIDE = SIDES - 1  # the innermost
FILL, NUDGE, LEAST_VALUE, MOST_VALUE, DIVISORS = range(5)  # in `BoxJob.numbers`; one divisor a side


class Side(NamedTuple):
    """How boxes are cut and filtered along one axis."""

    block: int  # outputs of one box
    pitch: int  # between neighbours in scratch memory
    places_at: int  # room for a word for each sample
    taps: int = 1
    first_tap: int = 0
    before: int = 0
    mode: int = 0
    strip: int = 0  # of a row: what a pass takes at a time, to stay in the first-level cache
    divides: int = 0
    narrows: int = 0  # whether its sums are rounded to float32 for the next pass


class Extent(NamedTuple):
    """One axis of the arrays at hand. Steps are in bytes."""

    length: int
    outputs: int
    x_step: int
    y_step: int


class BoxJob(NamedTuple):
    sides: Ints  # a `Side` for each
    passes: int
    order: Ints  # the side of each pass
    band: Function
    read: Function
    write: Function
    read_taps: Function
    backward: int
    checks_taps: int
    truncates: int
    numbers: Reals
    offsets: Ints  # in the box, for each tap
    taps_at: int
    box_at: int


class BoxOperands(NamedTuple):
    workspace: Array
    x: Array
    y: Array
    w: Array
    extents: Array  # an `Extent` for each side, and then one for the numbers of a cell


class PolyphaseJob(NamedTuple):
    bands: Bands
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
    offsets: Ints  # in the panel, for each tap of a phase
    panel_at: int
    results_at: int
