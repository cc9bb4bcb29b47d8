"""Take a run of a network's stages through a span of time, a stretch at a time.

A task takes some items of the batch through one span. A stream is a task that starts where the
last one stopped, and goes as far as its input allows. `network/pacing.py` explains the clock.
"""

from ..problem import Problem
from .interpreter import fail_for_memory, has_failed, words_on_stack
from .language import address_of, as_ints, ceil_div, greater, kernel, lesser
from .launch_records import FAILURE, INHERITED, SINCE_WATCHED, VIEW_WORDS
from .network_records import (
    BASE,
    BATCH_SLOT,
    CHUNK,
    CLOSING_SLOT,
    FAILURE_AT,
    FIRST_ITEM,
    IS_OUT,
    ITEMS,
    LIMIT,
    LOCAL,
    STOP,
    STORE,
    TABLE,
    RunJob,
    RunOperands,
)
from .ports import (
    buffer_at,
    holding_of,
    open_view,
    port_at,
    progress_of,
    relocate,
    samples_read,
    stage_at,
)
from .records import Ints
from .steps import FIRST_OWN, as_operands, run_steps
from .values import Span

NEVER = 1 << 60
TEAM_WORDS = len(INHERITED)
room_for_arrays, room_for_firsts = words_on_stack(FIRST_OWN), words_on_stack(2)


@kernel
def begin(job: RunJob, state: Ints, span: int) -> None:
    """Each stored value gets its share of time, and each local one what its readers need."""
    table = as_ints(state[TABLE])
    for index in range(job.stage_count):
        stage, progress = stage_at(job.stages, index), progress_of(state, index)
        progress[STOP], progress[LIMIT] = NEVER, 0
        if stage.is_stored:
            progress[STOP] = table[stage.length] * span // job.spans
            progress[LIMIT] = table[stage.length] * (span + 1) // job.spans

    for index in range(job.stage_count - 1, -1, -1):
        stage, progress = stage_at(job.stages, index), progress_of(state, index)
        progress[STOP] = lesser(progress[STOP], progress[LIMIT])
        outputs = Span(progress[STOP], progress[LIMIT] - progress[STOP])
        for i in range(stage.reads + stage.writes):
            port = port_at(job.ports, stage.first_port + i)
            buffer, holding = (
                buffer_at(job.buffers, port.buffer),
                holding_of(job, state, port.buffer),
            )
            if i >= stage.reads:
                holding[BASE], holding[IS_OUT] = outputs.first, 0
            elif buffer.kind == LOCAL and outputs.count:
                read, source = (
                    samples_read(stage, port, table, outputs),
                    progress_of(state, buffer.producer),
                )
                if read.count:
                    source[STOP] = lesser(source[STOP], read.first + table[port.shift])
                    source[LIMIT] = greater(source[LIMIT], read.stop + table[port.shift])


@kernel
def resume(job: RunJob, state: Ints) -> None:
    """A chunk starts with the next sample that its stage takes or gives."""
    for index in range(job.stage_count):
        stage, progress = stage_at(job.stages, index), progress_of(state, index)
        progress[LIMIT] = greater(as_ints(state[TABLE])[stage.length], progress[STOP])
        for i in range(stage.reads + stage.writes):
            buffer = port_at(job.ports, stage.first_port + i).buffer
            if buffer_at(job.buffers, buffer).kind == CHUNK:
                holding_of(job, state, buffer)[BASE] = progress[STOP]


@kernel
def make_room(job: RunJob, state: Ints, index: int, stop: int) -> int:
    """For a stage's outputs up to `stop`. Returns 0 if there is none."""
    stage, fits = stage_at(job.stages, index), 1
    more = stop - progress_of(state, index)[STOP]
    for i in range(stage.writes):
        port = port_at(job.ports, stage.first_port + stage.reads + i)
        number = buffer_at(job.buffers, port.buffer).host
        buffer = buffer_at(job.buffers, number)
        is_full = stop - holding_of(job, state, number)[BASE] > buffer.home.samples
        if buffer.kind == LOCAL and (buffer.is_shared or is_full):
            fits &= relocate(job, state, number, buffer.is_shared, more)
    return fits


@kernel
def compute(job: RunJob, state: Ints, index: int, outputs: Span) -> None:
    """Run a stage's steps on views of its ports, which lie side by side."""
    stage, table, views = stage_at(job.stages, index), as_ints(state[TABLE]), state + job.views_at
    arrays, firsts, items = (
        room_for_arrays(),
        room_for_firsts(),
        state[ITEMS] if stage.batched else 1,
    )
    x_first = 0
    for i in range(stage.reads + stage.writes):
        port = port_at(job.ports, stage.first_port + i)
        samples = samples_read(stage, port, table, outputs) if i < stage.reads else outputs
        open_view(job, state, port, samples, items, views + i * VIEW_WORDS)
        x_first = x_first if i else samples.first
    arrays[0], arrays[1], arrays[2] = (
        0,
        address_of(views),
        address_of(views + stage.reads * VIEW_WORDS),
    )
    # Plans have no padding on the left. It is counted in whichever signal has the higher rate.
    left = table[stage.left]
    firsts[0] = x_first + left if stage.up == 1 else x_first
    firsts[1] = outputs.first if stage.up == 1 else outputs.first - left
    failure = as_ints(state[FAILURE_AT])
    run_steps(as_ints(stage.steps), as_operands(arrays), firsts, state + job.team_at, failure)


@kernel
def send_home(job: RunJob, state: Ints, index: int) -> int:
    """Clear the places that a stage was the last to read. Returns 0 if a home is too small."""
    stage, fits = stage_at(job.stages, index), 1
    for i in range(stage.reads):
        port = port_at(job.ports, stage.first_port + i)
        if port.is_last and holding_of(job, state, port.buffer)[IS_OUT]:
            fits &= relocate(job, state, port.buffer, 0, 0)
    return fits


@kernel
def first_time(job: RunJob, state: Ints, time: int) -> int:
    """The latest time on the clock, up to `time`, at which no stage has anything to do yet."""
    for index in range(job.stage_count):
        stage, progress = stage_at(job.stages, index), progress_of(state, index)
        if progress[STOP] < progress[LIMIT]:
            time = lesser(time, -ceil_div(stage.ahead - progress[STOP], stage.per_unit))
    return time


@kernel
def take_pass(job: RunJob, state: Ints, origin: int, number: int) -> int:
    """Returns 1 if there is more to do."""
    failure, unfinished = as_ints(state[FAILURE_AT]), 0
    keeps_history = not as_ints(state[TABLE])[CLOSING_SLOT]
    for index in range(job.stage_count):
        stage, progress = stage_at(job.stages, index), progress_of(state, index)
        stop, fits = progress[LIMIT], 1
        if job.stretch:
            time = origin + (number & -stage.period) * job.stretch
            stop = lesser(stop, stage.per_unit * time + stage.ahead)
        if stop > progress[STOP]:
            fits = make_room(job, state, index, stop)
        while fits and progress[STOP] < stop and not has_failed(failure):
            outputs = Span(progress[STOP], lesser(stop - progress[STOP], stage.most))
            compute(job, state, index, outputs)
            progress[STOP] = outputs.stop
        if has_failed(failure):
            return 0
        if not fits or (keeps_history and not send_home(job, state, index)):
            fail_for_memory(failure)
        unfinished |= progress[STOP] < progress[LIMIT]
    return unfinished


@kernel
def task(p: Problem, job: RunJob, a: RunOperands, state: Ints, index: int, previous: int) -> None:
    outer, team, table = as_ints(a.workspace.data), state + job.team_at, as_ints(a.table.data)
    for word in range(TEAM_WORDS):
        team[word] = outer[word]
    team[SINCE_WATCHED] = 0
    state[TABLE], state[STORE] = address_of(table), address_of(a.stored.data)
    state[FAILURE_AT] = outer[FAILURE]

    group, span = divmod(index, job.spans)
    batch = table[BATCH_SLOT] if job.batched else 1
    state[FIRST_ITEM] = batch * group // job.groups
    state[ITEMS] = batch * (group + 1) // job.groups - state[FIRST_ITEM]
    if not state[ITEMS]:
        return
    if job.resumes:
        resume(job, state)
    else:
        begin(job, state, span)
    origin, number = first_time(job, state, NEVER) if job.stretch else 0, 1
    while origin < NEVER and take_pass(job, state, origin, number):
        number += 1
