"""Make a kernel's tasks callable from Python, at the cost of a built-in function."""

import ctypes
import sys
from array import array
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from .. import machine
from ..kernels import records
from ..problem import INT64, Problem, ceil_div, round_up
from . import linker
from .memory import aligned_empty
from .threads import caller, pool

TASKS_A_THREAD = 4  # so that one that finishes early can help the others
CYCLES_A_TASK = 3e7  # at most, where the work can be divided that finely
CYCLES_A_LAUNCH = 2e8  # a thread; between launches Python can answer Ctrl-C
METH_FASTCALL = 0x80
# Launches that keep the GIL cannot overlap, so they share a workspace and need no wrapper.
_SHARED_WORDS = 1 << 16 if getattr(sys, "_is_gil_enabled", lambda: True)() else 0
_shared_workspace = aligned_empty(_SHARED_WORDS, INT64)

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _entry() -> int:
    """The address of a PyMethodDef for `launch.enter`."""
    name = linker.immortal(ctypes.create_string_buffer(b"launch"))
    words = ctypes.addressof(name), linker.address("launch.enter", 4), METH_FASTCALL, 0
    return ctypes.addressof(linker.immortal((ctypes.c_void_p * 4)(*words)))


def useful_threads(cycles: float, threads: int) -> int:
    return max(1, min(threads, int(cycles / machine.profile().cycles_a_thread)))


def tasks_wanted(cycles: float, threads: int) -> int:
    """Enough tasks to balance the threads, and to keep each task short."""
    threads = useful_threads(cycles, threads)
    balancing = useful_threads(cycles, TASKS_A_THREAD * threads) if threads > 1 else 1
    return max(balancing, int(cycles / CYCLES_A_TASK))


def _words(job: Iterable[Any], kept: list[np.ndarray]) -> list[int]:
    words: list[int] = []
    for field in job:
        if type(field) is int:
            words.append(field)
        elif isinstance(field, np.ndarray):
            kept.append(field)
            words.append(field.ctypes.data)
        else:
            words += _words(field, kept)
    return words


def launcher(
    task: str,
    problem: Problem,
    job: tuple[Any, ...],
    tasks: int,
    cycles: float,
    threads: int,
    scratch: int = 0,
    variant: tuple[Any, ...] = (),
) -> Callable[..., int]:
    """A function that runs `tasks` of the kernel `task` on the arrays of `records.Operands`.

    `cycles` is about how long they take in all, and `scratch` the elements that each thread needs.

    If the first two arrays have three axes, the tasks get `problem.sized(x, y)`. Their number stays
    the same, so one whose index is past the end of a shorter problem must return at once.
    """
    itemsize = problem.dtype.itemsize
    threads = min(useful_threads(cycles, threads), tasks)
    runner = linker.address("launch.run_together", 4) if threads > 1 else 0
    address = linker.address(task, itemsize, *variant)
    # Prefetchers run to the end of a page, so threads must not share one.
    each = round_up(scratch * itemsize + 64, 4096)
    start = 8 * records.SLOT * (1 + threads) + records.PROBLEM_ROOM
    words = (start + threads * each) // 8
    kept: list[np.ndarray] = []
    description = [*problem[:-1], *_words(job, kept)]
    at_once = max(threads, ceil_div(tasks, 1 + int(cycles / threads / CYCLES_A_LAUNCH)))
    release_gil = int(cycles > machine.profile().cycles_a_thread)

    def part(first: int) -> Any:
        stop = min(first + at_once, tasks)
        head = records.Launch(runner, address, first, stop, threads, start, each, release_gil)
        # A built-in holds on to its last argument, which keeps the job's arrays alive.
        return _new_builtin(_entry(), array("q", (*head, *description)).tobytes(), kept)

    def in_parts(*arrays: np.ndarray) -> int:
        return max(part(first)(*arrays) for first in range(0, tasks, at_once))

    enter = part(0) if at_once >= tasks else in_parts
    if not release_gil and words <= _SHARED_WORDS:
        return partial(enter, _shared_workspace)

    def launch(*arrays: np.ndarray) -> int:
        workspace = caller.workspace
        if len(workspace) < words:
            workspace = caller.enlarged(words)
        if pool.workers < threads - 1 and not caller.openmp:
            pool.grow(threads - 1)
        return enter(workspace, *arrays)

    return launch


class Scratch:
    """Hands out places in a thread's scratch memory, each on its own cache lines."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, elements: int) -> int:
        place, self.size = self.size, self.size + round_up(elements, 16) + 16
        return place

    def take_words(self, words: int) -> int:
        """Room for 64-bit integers, whatever the elements are."""
        return self.take(2 * words)


def odd_lines(elements: int, itemsize: int) -> int:
    """`elements` rounded up to an odd number of cache lines: rows that far apart share no sets."""
    line = 64 // itemsize
    return (ceil_div(elements, line) | 1) * line
