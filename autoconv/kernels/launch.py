"""Run a launch's tasks: on the calling thread, on our pool, or on an OpenMP runtime's threads.

Each thread starts on its own share of the tasks, which keeps neighbours in one cache, and then
helps with the others'. A launch's result is the largest of its tasks' results.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .. import machine
from ..problem import Problem
from .language import address_of, as_ints, ceil_div, greater, inline, invoke, kernel, lesser, recast
from .records import (
    ASLEEP,
    BUSY,
    IDLE,
    INVITED,
    JOINED,
    LAUNCH,
    OPENMP,
    OPENMP_THREADS,
    OPERANDS,
    POOL,
    PROBLEM_ROOM,
    RANK,
    RESULT,
    SLOT,
    STATE,
    TEAM,
    WAKE_LOCK,
    WORKERS,
    WORKING,
    Ints,
    Launch,
    Operands,
    symbol_of,
)
from .vectors import I8, I32, I64, Int, Pointer, call, target

BYTES_CONTENT = bytes.__basicsize__ - 1
PROBLEM_AT = 8 * len(Launch._fields)
PROBLEM_WORDS = len(Problem._fields) - 1
JOB_AT = PROBLEM_AT + 8 * PROBLEM_WORDS
LENGTH, OUTPUTS, OUT_FIRST, OUT_STEP = map(
    Problem._fields.index, ("length", "outputs", "out_first", "out_step")
)
SIGNAL_RANK = 3
INT_MASK = 2**32 - 1  # NumPy's `ndim` is a C int, and the rest of its word is padding
SPINS_BETWEEN_YIELDS = 64
DEFAULT_FLOAT_MODE = 0x1F80


def _external(symbol: str) -> Any:
    def function(*arguments: Int) -> Int:
        return Int(call(symbol, I64, *(argument.value for argument in arguments)))

    return inline(function)


def _atomic(operation: str) -> Any:
    def function(word: Pointer, operand: Int) -> Int:
        return Int(target.builder.atomic_rmw(operation, word.value, operand.value, "seq_cst"))

    return inline(function)


release_gil, take_gil = _external("PyEval_SaveThread"), _external("PyEval_RestoreThread")
sleep_on, wake = _external("PyThread_acquire_lock"), _external("PyThread_release_lock")
python_int, yield_cpu = _external("PyLong_FromLongLong"), _external("sched_yield")
fetch_add, exchange, raise_to = _atomic("add"), _atomic("xchg"), _atomic("max")


@inline
def peek(word: Pointer) -> Int:
    return Int(target.builder.load_atomic(word.value, "acquire", 8))


@inline
def change(word: Pointer, old: Int, new: Int) -> Int:
    """Set `word` to `new` if it is `old`, and say whether it was."""
    outcome = target.builder.cmpxchg(word.value, old.value, new.value, "seq_cst")
    return Int(target.builder.zext(target.builder.extract_value(outcome, 1), I64))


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
def size_problem(planned: Ints, a: Operands, sized: Ints) -> None:
    """`Problem.sized`, if the first two arrays have the rank of signals. Otherwise a plain copy."""
    for word in range(PROBLEM_WORDS):
        sized[word] = planned[word]
    if a.x.ndim & INT_MASK == SIGNAL_RANK and a.y.ndim & INT_MASK == SIGNAL_RANK:
        outputs = ceil_div(a.y.shape[2] - planned[OUT_FIRST], planned[OUT_STEP])
        sized[LENGTH], sized[OUTPUTS] = a.x.shape[2], lesser(outputs, planned[OUTPUTS])


@kernel
def enter(description: int, operands: Operands, count: int) -> int:
    """A METH_FASTCALL method of the bytes object that holds a Launch."""
    launch = as_launch(description + BYTES_CONTENT)
    state = release_gil() if launch.release_gil else 0
    mode = swap_float_mode(DEFAULT_FLOAT_MODE)
    result, at = 0, address_of(launch)
    scratch = address_of(operands.workspace.data) + launch.scratch_start
    problem = scratch - PROBLEM_ROOM
    size_problem(as_ints(at + PROBLEM_AT), operands, as_ints(problem))
    if launch.threads > 1:
        result = invoke(launch.runner, launch, operands)
    else:
        previous = -1
        for index in range(launch.first, launch.stop):
            done = invoke(launch.task, problem, at + JOB_AT, operands, scratch, index, previous)
            result, previous = greater(result, done), index
    swap_float_mode(mode)
    if state:
        take_gil(state)
    return python_int(result)


@kernel
def work(team: Ints, rank: int) -> None:
    """Claim and run tasks until none are left."""
    at = team[LAUNCH]
    launch, operands = as_launch(at), team[OPERANDS]
    problem = address_of(team) + launch.scratch_start - PROBLEM_ROOM
    scratch = address_of(team) + launch.scratch_start + rank * launch.scratch_bytes
    mode = swap_float_mode(DEFAULT_FLOAT_MODE)
    result, previous = 0, -1
    for turn in range(launch.threads):
        share = team + SLOT * (1 + (rank + turn) % launch.threads)
        while peek(share) < share[1]:
            index = fetch_add(share, 1)
            if index < share[1]:
                done = invoke(launch.task, problem, at + JOB_AT, operands, scratch, index, previous)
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
def run_together(launch: Launch, operands: Operands) -> int:
    team = as_ints(operands.workspace.data)
    team[LAUNCH], team[OPERANDS] = address_of(launch), address_of(operands)
    team[JOINED] = team[RESULT] = 0
    tasks = launch.stop - launch.first
    for rank in range(launch.threads):
        share = team + SLOT * (1 + rank)
        share[0] = launch.first + tasks * rank // launch.threads
        share[1] = launch.first + tasks * (rank + 1) // launch.threads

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
