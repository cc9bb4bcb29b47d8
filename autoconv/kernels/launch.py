"""Run a launch's tasks: on the calling thread, on our pool, or on an OpenMP runtime's threads.

Each thread starts on its own share of the tasks, which keeps neighbours in one cache, and then
helps with the others'. A launch's result is the largest of its tasks' results.
"""

from llvmlite import ir
from numba.core import cgutils

from .. import machine
from ..problem import Problem
from .interpreter import (
    answer,
    change,
    exchange,
    fetch_add,
    has_failed,
    no_failure,
    peek,
    raise_to,
    release_gil,
    sleep_on,
    take_gil,
    wake,
    watch_signals,
    words_on_stack,
    yield_cpu,
)
from .language import address_of, as_ints, ceil_div, greater, inline, invoke, kernel, lesser, recast
from .launch_records import (
    ASLEEP,
    BUSY,
    CYCLES_UNWATCHED,
    FAILURE,
    IDLE,
    INVITED,
    JOINED,
    LAUNCH,
    OPENMP,
    OPENMP_THREADS,
    OPERANDS,
    POOL,
    PROBLEM,
    PROBLEM_WORDS,
    RANK,
    RESULT,
    SINCE_WATCHED,
    SLOT,
    STATE,
    TEAM,
    WAKE_LOCK,
    WORKERS,
    WORKING,
    Launch,
)
from .records import Ints, Operands, symbol_of
from .vectors import I8, I32, I64, Int, Pointer, call, target

BYTES_CONTENT = bytes.__basicsize__ - 1
PROBLEM_AT = 8 * len(Launch._fields)
JOB_AT = PROBLEM_AT + 8 * PROBLEM_WORDS
LENGTH, OUTPUTS, OUT_FIRST, OUT_STEP = map(
    Problem._fields.index, ("length", "outputs", "out_first", "out_step")
)
SIGNAL_RANK = 3
INT_MASK = 2**32 - 1  # NumPy's `ndim` is a C int, and the rest of its word is padding
SPINS_BETWEEN_YIELDS = 64
DEFAULT_FLOAT_MODE = 0x1F80

room_for_problem = words_on_stack(PROBLEM_WORDS)


@inline
def spins_before_sleep() -> int:
    return machine.profile().spins_before_sleep


@inline
def pause() -> None:
    if target.isa.architecture == "x86_64":
        call("llvm.x86.sse2.pause", ir.VoidType())
    else:
        call("llvm.aarch64.hint", ir.VoidType(), I32(1))


@inline
def swap_float_mode(mode: Int) -> Int:
    """Set x86's rounding and flushing mode, so that every thread computes the same bits."""
    if target.isa.architecture != "x86_64":
        return mode
    builder = target.builder
    slot = cgutils.alloca_once(builder, I32)
    call("llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(slot, I8.as_pointer()))
    old = builder.load(slot)
    new = builder.trunc(mode.value, I32)
    controls_differ = builder.icmp_unsigned(">", builder.xor(old, new), I32(0x3F))
    with builder.if_then(controls_differ):
        builder.store(new, slot)
        call("llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(slot, I8.as_pointer()))
    return Int(builder.zext(old, I64))


@kernel
def call_in_default_mode(caller: int, function: int, arguments: int) -> int:
    """Call a Python function, through the C function at `caller`."""
    mode = swap_float_mode(DEFAULT_FLOAT_MODE)
    result = invoke(caller, function, arguments)
    swap_float_mode(mode)
    return result


@inline
def as_launch(address: Int) -> Launch:
    return recast(address)  # type: ignore[return-value]


@kernel
def size_problem(launch: Launch, a: Operands, sized: Ints) -> None:
    """`Problem.sized`, if the first two arrays have the rank of signals. Otherwise a plain copy."""
    planned = as_ints(address_of(launch) + PROBLEM_AT)
    for word in range(PROBLEM_WORDS):
        sized[word] = planned[word]
    if a.x.ndim & INT_MASK == SIGNAL_RANK and a.y.ndim & INT_MASK == SIGNAL_RANK:
        outputs = ceil_div(a.y.shape[2] - planned[OUT_FIRST], planned[OUT_STEP])
        sized[LENGTH], sized[OUTPUTS] = a.x.shape[2], lesser(outputs, planned[OUTPUTS])


@kernel
def run_launch(launch: Launch, problem: Ints, operands: Operands, team: Ints, failure: Ints) -> int:
    """Run all tasks, unless there is a failure. `team` is the start of the workspace."""
    result, job = 0, address_of(launch) + JOB_AT
    scratch = address_of(team) + launch.scratch_start
    for first in range(0, launch.tasks, launch.at_once):
        if team[SINCE_WATCHED] > CYCLES_UNWATCHED:
            watch_signals(failure)
            team[SINCE_WATCHED] = 0
        if has_failed(failure):
            break
        team[SINCE_WATCHED] += launch.cycles
        team[FAILURE], stop = address_of(failure), lesser(first + launch.at_once, launch.tasks)
        if launch.threads > 1:
            team[LAUNCH], team[OPERANDS] = address_of(launch), address_of(operands)
            team[PROBLEM] = address_of(problem)
            result = greater(result, invoke(launch.runner, team, first, stop))
            continue
        previous = -1
        for index in range(first, stop):
            done = invoke(launch.task, problem, job, operands, scratch, index, previous)
            result, previous = greater(result, done), index
    return result


@kernel
def enter(description: int, operands: Operands, count: int) -> int:
    """A METH_FASTCALL method of the bytes object that holds a Launch."""
    launch, team = as_launch(description + BYTES_CONTENT), as_ints(operands.workspace.data)
    problem, failure = room_for_problem(), no_failure()
    state = release_gil() if launch.release_gil else 0
    mode = swap_float_mode(DEFAULT_FLOAT_MODE)
    size_problem(launch, operands, problem)
    team[SINCE_WATCHED] = 0
    result = run_launch(launch, problem, operands, team, failure)
    swap_float_mode(mode)
    if state:
        take_gil(state)
    return answer(result, failure)


@kernel
def work(team: Ints, rank: int) -> None:
    """Claim and run tasks until none are left."""
    launch, operands, problem = as_launch(team[LAUNCH]), team[OPERANDS], team[PROBLEM]
    scratch = address_of(team) + launch.scratch_start + rank * launch.scratch_bytes
    mode, job = swap_float_mode(DEFAULT_FLOAT_MODE), address_of(launch) + JOB_AT
    result, previous = 0, -1
    for turn in range(launch.threads):
        share = team + SLOT * (1 + (rank + turn) % launch.threads)
        while peek(share) < share[1]:
            index = fetch_add(share, 1)
            if index < share[1]:
                done = invoke(launch.task, problem, job, operands, scratch, index, previous)
                result, previous = greater(result, done), index
    swap_float_mode(mode)
    if result:
        raise_to(team + RESULT, result)


@kernel
def join_openmp(team: Ints) -> None:
    rank = fetch_add(team + JOINED, 1)
    if rank < as_launch(team[LAUNCH]).threads:
        work(team, rank)


@inline
def join_openmp_address() -> Int:
    kind = ir.FunctionType(I64, [I64.as_pointer()])
    symbol = symbol_of("launch.join_openmp", target.itemsize)
    return address_of(Pointer(cgutils.get_or_insert_function(target.builder.module, kind, symbol)))


@kernel
def run_together(team: Ints, first: int, stop: int) -> int:
    launch, tasks = as_launch(team[LAUNCH]), stop - first
    team[JOINED] = team[RESULT] = 0
    for rank in range(launch.threads):
        share = team + SLOT * (1 + rank)
        share[0] = first + tasks * rank // launch.threads
        share[1] = first + tasks * (rank + 1) // launch.threads

    pool = as_ints(team[POOL])
    if team[OPENMP]:
        invoke(team[OPENMP], join_openmp_address(), team, team[OPENMP_THREADS], 0)
    elif change(pool + BUSY, 0, 1):
        helpers = lesser(launch.threads - 1, peek(pool + WORKERS))
        for rank in range(1, helpers + 1):
            slot = pool + SLOT * rank
            slot[TEAM], slot[RANK] = address_of(team), rank
            if exchange(slot + STATE, INVITED) == ASLEEP:
                wake(slot[WAKE_LOCK])
        work(team, 0)
        for rank in range(1, helpers + 1):
            state = pool + SLOT * rank + STATE
            # A worker that has not started is uninvited rather than waited for.
            if not change(state, INVITED, IDLE):
                spins = 0
                while peek(state) == WORKING:
                    pause()
                    spins += 1
                    if spins % SPINS_BETWEEN_YIELDS == 0:
                        yield_cpu()
        exchange(pool + BUSY, 0)
    else:  # another caller has the pool
        work(team, 0)
    return team[RESULT]


@kernel
def serve(slot: Ints) -> None:
    """The life of a worker: spin briefly for the next launch, then sleep."""
    spins = 0
    while spins >= 0:
        state = peek(slot + STATE)
        if state == INVITED and change(slot + STATE, INVITED, WORKING):
            work(as_ints(slot[TEAM]), slot[RANK])
            exchange(slot + STATE, IDLE)
            spins = 0
        elif spins > spins_before_sleep() and change(slot + STATE, IDLE, ASLEEP):
            sleep_on(slot[WAKE_LOCK], 1)
            spins = 0
        else:
            pause()
            spins += 1
            if spins % SPINS_BETWEEN_YIELDS == 0:
                yield_cpu()
