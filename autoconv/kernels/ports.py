"""Find a stretch of a network's value in memory, and move a local value's history out of the way.

`state` is a thread's scratch memory, which `network_records.py` describes.
"""

from typing import Any

from .interpreter import external
from .language import Value, address_of, as_ints, ceil_div, greater, inline, kernel, lesser, recast
from .launch import INT_MASK
from .launch_records import SHAPE, STRIDES
from .network_records import (
    BASE,
    BUFFER_WORDS,
    CHUNK,
    CONSTANT,
    FIRST_ITEM,
    IS_OUT,
    ITEMS,
    LIMIT,
    LOCAL,
    STAGE_STATES_AT,
    STAGE_WORDS,
    STOP,
    STORE,
    STORED,
    TABLE,
    Buffer,
    Place,
    Port,
    RunJob,
    Stage,
)
from .records import Array, Ints, Word
from .steps import start_view
from .values import Span
from .vectors import Int, Pointer

move_bytes = external("memmove")


def record_in(layout: Any, words: int) -> Any:
    """A function that finds a record by its index in an array of them."""

    def function(records: Pointer, index: Int) -> layout:
        return recast(records + index * words)

    return inline(function)


def _words(layout: Any) -> int:
    return len(layout._fields) + (2 * (len(Place._fields) - 1) if layout is Buffer else 0)


stage_at, port_at, buffer_at = (record_in(kind, _words(kind)) for kind in (Stage, Port, Buffer))


@inline
def as_array(address: Int) -> Array:
    return recast(address)  # type: ignore[return-value]


@inline
def progress_of(state: Pointer, stage: Int) -> Ints:
    return state + (stage * STAGE_WORDS + STAGE_STATES_AT)


@inline
def holding_of(job: Any, state: Pointer, buffer: Int) -> Ints:
    return state + (job.buffer_states_at + buffer * BUFFER_WORDS)


class Whereabouts(Value):
    """In bytes. The address is that of the first item that the thread works on, and of `base`."""

    address: Word
    base: Word
    item_step: Word
    channel_step: Word
    time_step: Word


@kernel
def samples_read(stage: Stage, port: Port, table: Ints, outputs: Span) -> Span:
    """In the port's own positions. They include any that padding is made from."""
    left, length = table[stage.left], greater(table[port.length], 0)
    first = ceil_div(outputs.first * stage.down - left, stage.up)
    stop = ceil_div((outputs.stop - 1) * stage.down - left + stage.reach + 1, stage.up)
    stop = lesser(greater(stop, stage.start_margin), length)
    first = greater(lesser(first, length - stage.end_margin), 0)
    return Span(first, greater(stop - first, 0))


@kernel
def locate(job: RunJob, state: Ints, index: int) -> Whereabouts:
    buffer, holding = buffer_at(job.buffers, index), holding_of(job, state, index)
    if buffer.kind == LOCAL:
        place = buffer.place if holding[IS_OUT] else buffer.home
        steps = place.item_step, place.channel_step, place.time_step
        return Whereabouts(
            address_of(state) + place.at, holding[BASE], steps[0], steps[1], steps[2]
        )
    place = buffer.place
    if buffer.kind == STORED:
        address = state[STORE] + place.at + state[FIRST_ITEM] * place.item_step
        return Whereabouts(address, 0, place.item_step, place.channel_step, place.time_step)

    array = as_array(place.at if buffer.kind == CONSTANT else as_ints(state[TABLE])[place.at])
    last, strides = (array.ndim & INT_MASK) - 1, array.byte_strides
    item_step = strides[0] if buffer.batched and last >= 0 else 0
    channel_step = strides[last - 1] if last > 0 else buffer.itemsize
    time_step = strides[last] if last >= 0 else buffer.itemsize
    address = address_of(array.data) + state[FIRST_ITEM] * item_step
    base = holding[BASE] if buffer.kind == CHUNK else 0
    return Whereabouts(address, base, item_step, channel_step, time_step)


@kernel
def open_view(job: RunJob, state: Ints, port: Port, samples: Span, items: int, view: Ints) -> None:
    buffer = buffer_at(job.buffers, port.buffer)
    found, channel = locate(job, state, buffer.host), buffer.first_channel + port.first
    position = as_ints(state[TABLE])[port.shift] + samples.first * port.moves - found.base
    start_view(view, found.address + channel * found.channel_step + position * found.time_step)
    view[SHAPE], view[SHAPE + 1], view[SHAPE + 2] = items, port.channels, samples.count
    view[STRIDES], view[STRIDES + 1] = found.item_step, port.step * found.channel_step
    view[STRIDES + 2] = port.moves * found.time_step


@kernel
def first_needed(job: RunJob, state: Ints, buffer: Buffer) -> int:
    """The first sample of a local value that may yet be read; or its end, if that is less."""
    needed, table = progress_of(state, buffer.producer)[STOP], as_ints(state[TABLE])
    for reader in range(buffer.reader_count):
        port = port_at(job.ports, buffer.readers[reader])
        progress = progress_of(state, port.stage)
        if job.resumes or progress[STOP] < progress[LIMIT]:
            read = samples_read(
                stage_at(job.stages, port.stage), port, table, Span(progress[STOP], 1)
            )
            needed = lesser(needed, read.first + table[port.shift])
    return needed


@kernel
def relocate(job: RunJob, state: Ints, index: int, out: int, more: int) -> int:
    """Move what is still needed to the start of its place, or of its home.

    Returns 0 if it would not fit there with `more` samples, which would be the planner's fault.
    """
    buffer, holding = buffer_at(job.buffers, index), holding_of(job, state, index)
    source, first = (
        locate(job, state, index),
        greater(first_needed(job, state, buffer), holding[BASE]),
    )
    held = progress_of(state, buffer.producer)[STOP] - first
    if held + more > (buffer.place.samples if out else buffer.home.samples):
        return 0
    holding[BASE], holding[IS_OUT] = first, out
    to, start = locate(job, state, index), source.address + (first - source.base) * source.time_step
    rows = buffer.channels if to.time_step == buffer.itemsize else 1
    for item in range((state[ITEMS] if buffer.batched else 1) if held else 0):
        for row in range(rows):
            move_bytes(
                to.address + item * to.item_step + row * to.channel_step,
                start + item * source.item_step + row * source.channel_step,
                held * to.time_step,
            )
    return 1
