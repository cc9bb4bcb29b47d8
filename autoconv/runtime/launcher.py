"""Make a kernel's tasks callable from Python, at the cost of a built-in function."""

import ctypes
import sys
from array import array
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from .. import machine
from ..kernels.launch_records import CYCLES_UNWATCHED, SLOT, Launch
from ..problem import INT64, Problem, ceil_div, round_up
from . import linker
from .memory import aligned_empty
from .threads import caller, pool

TASKS_A_THREAD = 4  # so that one that finishes early can help the others
CYCLES_A_TASK = 3e7  # at most, where the work can be divided that finely
METH_FASTCALL = 0x80
# Launches that keep the GIL cannot overlap, so they share a workspace and need no wrapper.
_SHARED_WORDS = 1 << 16 if getattr(sys, "_is_gil_enabled", lambda: True)() else 0
_shared_workspace = aligned_empty(_SHARED_WORDS, INT64)

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _entry(kernel: str) -> int:
    """The address of a PyMethodDef for a kernel."""
    name = linker.immortal(ctypes.create_string_buffer(b"launch"))
    words = ctypes.addressof(name), linker.address(kernel, 4), METH_FASTCALL, 0
    return ctypes.addressof(linker.immortal((ctypes.c_void_p * 4)(*words)))


def useful_threads(cycles: float, threads: int) -> int:
    return max(1, min(threads, int(cycles / machine.profile().cycles_a_thread)))


def tasks_wanted(cycles: float, threads: int) -> int:
    """Enough tasks to balance the threads, and to keep each task short."""
    threads = useful_threads(cycles, threads)
    balancing = useful_threads(cycles, TASKS_A_THREAD * threads) if threads > 1 else 1
    return max(balancing, int(cycles / CYCLES_A_TASK))


def words_of(job: Iterable[Any], kept: list[np.ndarray]) -> list[int]:
    """A record's fields. The arrays whose addresses are among them are added to `kept`."""
    words: list[int] = []
    for field in job:
        if type(field) is int:
            words.append(field)
        elif isinstance(field, np.ndarray):
            kept.append(field)
            words.append(field.ctypes.data)
        else:
            words += words_of(field, kept)
    return words


class Description(bytes):
    """A launch as native code reads it: its head, then its problem and its job."""

    head: Launch
    kept: list[np.ndarray]  # that the job points into

    def __new__(cls, head: Launch, rest: bytes, kept: list[np.ndarray]) -> "Description":
        described = super().__new__(cls, array("q", head).tobytes() + rest)
        described.head, described.kept = head, kept
        return described

    def changed(self, **fields: int) -> "Description":
        return Description(self.head._replace(**fields), self[8 * len(self.head) :], self.kept)

    @property
    def workspace_words(self) -> int:
        head = self.head
        return (head.scratch_start + head.threads * head.scratch_bytes) // 8

    def as_builtin(self, kernel: str) -> Callable[..., int]:
        """`kernel` as a method of this description, which takes a workspace first."""
        return _new_builtin(_entry(kernel), self, None)


class Launcher(Protocol):
    description: Description

    def __call__(self, *arrays: Any) -> int: ...


def describe_launch(
    task: str,
    problem: Problem,
    job: tuple[Any, ...],
    tasks: int,
    cycles: float,
    threads: int,
    scratch: int = 0,
    variant: tuple[Any, ...] = (),
) -> Description:
    """`tasks` of the kernel `task`, on the arrays of `records.Operands`.

    `cycles` is about how long they take in all, and `scratch` the elements that each thread needs.

    If the first two arrays have three axes, the tasks get `problem.sized(x, y)`. Their number stays
    the same, so one whose index is past the end of a shorter problem must return at once. In a
    network the batch may be smaller too, and `pad_left` and `out_first` any number.
    """
    itemsize = problem.dtype.itemsize
    threads = min(useful_threads(cycles, threads), tasks)
    parts = 1 + int(cycles / threads / CYCLES_UNWATCHED)
    head = Launch(
        task=linker.address(task, itemsize, *variant),
        runner=linker.address("launch.run_together", 4) if threads > 1 else 0,
        tasks=tasks,
        at_once=round_up(ceil_div(tasks, parts), threads),
        cycles=CYCLES_UNWATCHED + 1 if parts > 1 else int(cycles / threads),
        threads=threads,
        scratch_start=8 * SLOT * (1 + threads),
        # Prefetchers run to the end of a page, so threads must not share one.
        scratch_bytes=round_up(scratch * itemsize + 64, 4096),
        release_gil=int(cycles > machine.profile().cycles_a_thread),
    )
    kept: list[np.ndarray] = []
    return Description(head, array("q", (*problem[:-1], *words_of(job, kept))).tobytes(), kept)


def with_workspace(description: Description, kernel: str) -> Launcher:
    """The built-in of a description, given the workspace and the workers that it needs."""
    enter, words = description.as_builtin(kernel), description.workspace_words
    workers = description.head.threads - 1

    def in_own_workspace(*arrays: Any) -> int:
        workspace = caller.workspace
        if len(workspace) < words:
            workspace = caller.enlarged(words)
        if pool.workers < workers and not caller.openmp:
            pool.grow(workers)
        return enter(workspace, *arrays)

    is_short = not description.head.release_gil and words <= _SHARED_WORDS
    launch: Any = partial(enter, _shared_workspace) if is_short else in_own_workspace
    launch.description = description
    return launch


def launcher(
    task: str,
    problem: Problem,
    job: tuple[Any, ...],
    tasks: int,
    cycles: float,
    threads: int,
    scratch: int = 0,
    variant: tuple[Any, ...] = (),
) -> Launcher:
    """Runs what `describe_launch` describes, and returns its tasks' largest result."""
    description = describe_launch(task, problem, job, tasks, cycles, threads, scratch, variant)
    return with_workspace(description, "launch.enter")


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
