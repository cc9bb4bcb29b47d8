"""A network as `network/program.py` describes it to its kernels. Steps and places are in bytes.

A slot is an index into the call's table, which holds its sizes and the addresses of its arrays.
"""

from typing import NamedTuple

from .launch_records import SLOT
from .records import Array, Function, Ints, Reals

BATCH_SLOT, CLOSING_SLOT, FIRST_ARRAY_SLOT = range(3)  # closing: a stream's signal has ended

# Where a value is: in a thread's scratch memory, in the store, in a constant array, in one of the
# call's arrays, or in one of those that has only a stream's next samples.
LOCAL, STORED, CONSTANT, GIVEN, CHUNK = range(5)


class Place(NamedTuple):
    at: int  # an offset; but a constant's address, and the slot of a call's array
    samples: int = 0
    item_step: int = 0
    channel_step: int = 0
    time_step: int = 0


class Buffer(NamedTuple):
    """One value. Between passes, a local one's history is at home, and its place may be in use."""

    kind: int
    batched: int
    channels: int
    itemsize: int
    place: Place
    home: Place = Place(0)
    producer: int = 0
    is_shared: int = 0  # or else it never leaves home
    readers: Ints = 0  # ports
    reader_count: int = 0
    host: int = 0  # the buffer in whose place it lies, which is usually itself
    first_channel: int = 0  # there


class Port(NamedTuple):
    """A `network.graph.View` that a stage reads or writes."""

    stage: int
    buffer: int
    first: int
    step: int
    channels: int
    shift: int  # a slot
    length: int  # a slot
    moves: int
    is_last: int  # of its buffer's readers


class Stage(NamedTuple):
    """See `network.graph.Window` and `network.pacing.Pace`."""

    steps: int  # the address of their tuple
    first_port: int
    reads: int
    writes: int
    batched: int
    is_stored: int
    length: int  # a slot; in a stream, it has the outputs that are complete
    left: int  # a slot
    reach: int
    down: int
    up: int
    start_margin: int
    end_margin: int
    most: int
    per_unit: int
    ahead: int
    period: int


class RunJob(NamedTuple):
    stages: Ints
    stage_count: int
    ports: Ints
    buffers: Ints
    batched: int
    groups: int
    spans: int
    stretch: int
    resumes: int  # from the state that the last call left, as a stream does
    buffer_states_at: int  # in words, as are the next two
    views_at: int
    team_at: int


class RunOperands(NamedTuple):
    workspace: Array
    table: Array
    stored: Array


# A thread's scratch memory opens with these words. Then come each stage's, and each buffer's.
TABLE, STORE, FAILURE_AT, FIRST_ITEM, ITEMS = range(5)
STAGE_STATES_AT = SLOT
STOP, LIMIT = range(STAGE_WORDS := 2)  # the outputs that are done, and those that are to be
BASE, IS_OUT = range(BUFFER_WORDS := 2)  # the first sample held; whether it has left home


class Instruction(NamedTuple):
    """Its operands are counted over a stage's ports, then its scalars, then its registers."""

    function: Function
    to: int
    a: int
    b: int
    c: int


class ElementwiseJob(NamedTuple):
    tasks: int
    instructions: Ints
    instruction_count: int
    reads: int
    ports: int
    scalars: Reals  # a vector each
    scalar_count: int
    operands: int
    along_channels: int
    widest: int  # elements of a block along that axis
    block: int  # elements
    blocks_at: int  # after OPERAND_WORDS for each operand


PLACE, MOVING, STAGED_FROM, STAGED_SHAPE = range(OPERAND_WORDS := 4)


class GatherJob(NamedTuple):
    tasks: int
    reads: int
    width: int  # samples that are copied at a time


MOST_LINES = 256  # that are reduced together
ROWS_AT_ONCE = 64  # added in one running sum
LEVELS = 48  # of pairs of pairs of such sums, which no array exhausts


class ReductionJob(NamedTuple):
    tasks: int
    summarise: Function
    merge: Function
    results: int  # for each line
    groups: int  # 0 over time
    width: int  # lines that are reduced together
