"""Work as data: steps that one native loop runs, with no Python between them.

A step is a tuple: a launch's description, then its operands after `x` and `y`. The loop itself
supplies the guard's marks. A step may instead call Python, as a redo does.
"""

import ctypes
from array import array
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..kernels import launch_records as records
from ..problem import Problem
from .launcher import Description, Launcher, with_workspace

Step = tuple[Any, ...]
Steps = tuple[Step, ...]
MARKS = None  # holds their place among a step's operands
BYTE = np.dtype(np.uint8)


def _words_at(address: int, count: int) -> list[int]:
    return (ctypes.c_int64 * count).from_address(address)[:]


class Frame:
    """What a step in Python is given. Nothing that it returns may outlive the step."""

    def __init__(self, address: int) -> None:
        self._words = _words_at(address, records.PROBLEM_FROM + records.PROBLEM_WORDS)

    def problem(self, dtype: np.dtype) -> Problem:
        return Problem._make((*self._words[records.PROBLEM_FROM :], dtype))

    def _array(self, which: int, dtype: np.dtype, later: int = 0) -> np.ndarray:
        view = _words_at(self._words[which] + 8 * records.VIEW_WORDS * later, records.SHAPE)
        shape, strides = (_words_at(view[at], 3) for at in (records.SHAPE_AT, records.STRIDES_AT))
        layout = {"shape": tuple(shape), "strides": tuple(strides), "typestr": dtype.str}
        layout["data"] = view[records.DATA], False
        return np.asarray(SimpleNamespace(__array_interface__=layout))

    def x(self, dtype: np.dtype, later: int = 0) -> np.ndarray:
        """In a network, further inputs lie one view `later` each."""
        return self._array(records.X_AT, dtype, later)

    def y(self, dtype: np.dtype) -> np.ndarray:
        return self._array(records.Y_AT, dtype)

    def marks(self) -> np.ndarray:
        """A copy, since the loop frees them, and a traceback may keep what a step held."""
        return self._array(records.MARKS_AT, BYTE).copy()


def describe_call(p: Problem, **fields: int) -> Description:
    """The description of a step in Python. `fields` are those of a `Launch`."""
    return Description(records.Launch(0, **fields), array("q", p[:-1]).tobytes(), [])


def _with_frame(function: Callable[..., object], arguments: tuple[Any, ...], address: int) -> None:
    function(Frame(address), *arguments)


def call_step(description: Description, function: Callable[..., object], *arguments: Any) -> Step:
    """A step that calls `function` with a `Frame`, and then `arguments`."""
    return description, partial(_with_frame, function, arguments)


def needs_of(descriptions: Iterable[Description]) -> Description:
    """A description that asks for as much as the most demanding of these."""
    heads = [described.head for described in descriptions] + [records.Launch(0)]
    threads = max(head.threads for head in heads)
    head = records.Launch(
        task=0,
        threads=threads,
        scratch_start=max(head.scratch_start for head in heads),
        scratch_bytes=max(-(-head.scratch_bytes * head.threads // threads) for head in heads) + 8,
        release_gil=max(head.release_gil for head in heads),
    )
    return Description(head, b"", [])


def step_runner(descriptions: Iterable[Description]) -> Launcher:
    """A function of `x`, `y` and any steps that have these descriptions."""
    return with_workspace(needs_of(descriptions), "steps.enter")
