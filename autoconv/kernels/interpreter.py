"""What native code asks of Python and of the system: the GIL, locks, calls and exceptions.

A failure is an exception that is kept in a few words, whichever thread met it, until the launch
returns to Python and raises it.
"""

from typing import Any

from numba.core import cgutils

from .language import address_of, inline, kernel
from .records import Ints
from .vectors import I64, Int, Pointer, Variable, call, either, target

FAILURE_WORDS = 3  # an exception's type, value and traceback
C_INT_MASK = 2**32 - 1


def external(symbol: str) -> Any:
    def function(*arguments: Int) -> Int:
        return Int(call(symbol, I64, *(argument.value for argument in arguments)))

    return inline(function)


def _atomic(operation: str) -> Any:
    def function(word: Pointer, operand: Int) -> Int:
        return Int(target.builder.atomic_rmw(operation, word.value, operand.value, "seq_cst"))

    return inline(function)


def words_on_stack(count: int) -> Any:
    """A function that gives a kernel so many words of its own."""

    def function() -> Ints:
        return Pointer(cgutils.alloca_once(target.builder, I64, count))

    return inline(function)


release_gil, take_gil = external("PyEval_SaveThread"), external("PyEval_RestoreThread")
enter_python, leave_python = external("PyGILState_Ensure"), external("PyGILState_Release")
sleep_on, wake = external("PyThread_acquire_lock"), external("PyThread_release_lock")
python_int, drop = external("PyLong_FromLongLong"), external("Py_DecRef")
call_with, run_signal_handlers = external("PyObject_CallOneArg"), external("PyErr_CheckSignals")
take_error, set_error = external("PyErr_Fetch"), external("PyErr_Restore")
clear_error, set_memory_error = external("PyErr_Clear"), external("PyErr_NoMemory")
yield_cpu = external("sched_yield")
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
def no_failure() -> Ints:
    failure = words_on_stack(FAILURE_WORDS)()
    failure[0] = 0
    return failure


@inline
def has_failed(failure: Pointer) -> Int:
    return peek(failure)


@inline
def answer(result: Int, failure: Pointer) -> Int:
    """What a built-in returns: a Python integer, or NULL with the failure as its exception."""
    returned = Variable(Int.constant(0))
    for fine in either(failure[0].equals(0)):
        if fine:
            returned.set(python_int(result))
        else:
            set_error(*(failure[word] for word in range(FAILURE_WORDS)))
    return returned.get()


@kernel
def keep_failure(failure: Ints) -> None:
    """Take this thread's exception. The first one is kept, and the GIL says which that is."""
    if has_failed(failure):
        clear_error()
    else:
        take_error(address_of(failure), address_of(failure + 1), address_of(failure + 2))


@kernel
def fail_for_memory(failure: Ints) -> None:
    state = enter_python()
    set_memory_error()
    keep_failure(failure)
    leave_python(state)


@kernel
def watch_signals(failure: Ints) -> None:
    state = enter_python()
    if run_signal_handlers() & C_INT_MASK:
        keep_failure(failure)
    leave_python(state)


@kernel
def call_python(function: int, number: int, failure: Ints) -> None:
    state = enter_python()
    argument = python_int(number)
    result = call_with(function, argument) if argument else 0
    if not result:
        keep_failure(failure)
    drop(argument)
    drop(result)
    leave_python(state)
