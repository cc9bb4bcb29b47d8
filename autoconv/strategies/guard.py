"""The accuracy guard: survey the weights, run a transform, and repair what it marks as at risk."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..kernels.records import (
    FACTS,
    ROW,
    SUMMARY,
    SURVEYED_AT_ONCE,
    Phases,
)
from ..lazy import cached_property
from ..outline import Outline
from ..problem import Problem, split
from ..runtime.arrays import native
from ..runtime.launcher import Description, Launcher, describe_launch, launcher
from ..runtime.steps import MARKS, Frame, Steps, call_step, describe_call, step_runner
from .base import Plan, plain_bias
from .repair import Repair
from .slices import Sliceable

CYCLES_A_ROW = 60  # to dismiss a trained one
CYCLES_A_LINE = 20  # to mark its ends
REPAIRS_KEPT = 512


class Transform(Sliceable):
    """A strategy whose plans are guarded."""

    def applies(self, p: Problem) -> bool:
        phases = split(p.taps, p.stride, p.dilation)
        indices_fit = phases.step < 1 << 40
        return phases.taps >= 2 and indices_fit

    def stages(self, p: Problem) -> tuple[Outline, ...]:
        return (
            *super().stages(p),
            Outline("transform, and mark the outputs at risk"),
            Outline("if any is marked: do those again"),
        )


def guarded_phases(p: Problem, safe_octaves: int, error_octaves: int) -> Phases:
    return Phases(*split(p.taps, p.stride, p.dilation), safe_octaves, error_octaves)


class Transformed(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    operands: tuple[np.ndarray, ...] = ()  # that follow the survey
    refused: np.ndarray | None = None  # for each group, whether its transform is of no use
    finite: bool = False  # all weights are known to be


class GuardedPlan(Plan):
    """A transform, then a repair of the outputs that it has marked."""

    def __init__(self, p: Problem, threads: int, launch: Launcher) -> None:
        self.problem, self.threads = p, threads
        self._transform = launch.description.changed(new_marks=1)
        self._redo = describe_call(p, only_if_marked=1)
        self._run = step_runner([self._transform])

    def transform_weights(self, weight: np.ndarray, bias: np.ndarray) -> Transformed:
        raise NotImplementedError

    @cached_property
    def _survey(self) -> Callable[..., int]:
        p = self.problem
        cycles = CYCLES_A_ROW * p.groups * p.c_out + p.terms
        return launcher("survey.task", p, (), 1, cycles, 1, SURVEYED_AT_ONCE + FACTS)

    @cached_property
    def _mark_ends(self) -> Description:
        p = self.problem
        return describe_launch("guard.ends_task", p, (), 1, CYCLES_A_LINE * p.batch * p.groups, 1)

    def survey(self, weight: np.ndarray, bias: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Both as kernels take them, and what `kernels/survey.py` finds."""
        p = self.problem
        weight, bias = native(weight, p.dtype), plain_bias(bias, p.dtype)
        surveyed = np.empty(SUMMARY + p.groups * (p.c_in + ROW * p.c_out), p.dtype)
        self._survey(weight, bias, surveyed)
        return weight, bias, surveyed

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        weight, bias, surveyed = self.survey(weight, bias)
        return weight, self.transform_weights(weight, bias), surveyed

    def steps(self, packed: Any) -> Steps | None:
        plain, transformed, surveyed = packed
        operands = transformed.weight, transformed.bias, MARKS, surveyed, *transformed.operands
        redo, steps = self._redo, [(self._transform, *operands)]
        if self.problem.open_ends:
            steps.append((self._mark_ends, *operands))
        if transformed.refused is not None and transformed.refused.all():
            redo, steps = redo.changed(only_if_marked=0, new_marks=1), []
        elif transformed.refused is not None and transformed.refused.any():
            redo = redo.changed(only_if_marked=0)
        return *steps, call_step(redo, _redo, self.problem, self.threads, plain, transformed)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        self._run(x, y, self.steps(packed))


_repair_for = lru_cache(REPAIRS_KEPT)(Repair)


def _redo(frame: Frame, p: Problem, threads: int, plain: np.ndarray, own: Transformed) -> None:
    now, marks = frame.problem(p.dtype), frame.marks()
    if own.refused is not None:
        marks[:, own.refused] = 1
    repair = _repair_for(now._replace(length=p.length, outputs=p.outputs), threads)
    repair.run(frame.x(p.dtype), plain, own.bias, own.finite, marks, frame.y(p.dtype))
