"""The accuracy guard: survey the weights, run a transform, and repair what it marks as at risk."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..kernels.records import (
    CELL,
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
from ..runtime.launcher import launcher
from .base import Plan, plain_bias
from .repair import Repair
from .slices import Sliceable

CYCLES_A_ROW = 60  # to dismiss a trained one
CYCLES_A_LINE = 20  # to mark its ends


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

    def __init__(self, p: Problem, threads: int, launch: Callable[..., int]) -> None:
        self.problem, self.threads, self.launch = p, threads, launch

    @cached_property
    def repair(self) -> Repair:
        return Repair(self.problem, self.threads)

    def transform_weights(self, weight: np.ndarray, bias: np.ndarray) -> Transformed:
        raise NotImplementedError

    @cached_property
    def _survey(self) -> Callable[..., int]:
        p = self.problem
        cycles = CYCLES_A_ROW * p.groups * p.c_out + p.terms
        return launcher("survey.task", p, (), 1, cycles, 1, SURVEYED_AT_ONCE + FACTS)

    @cached_property
    def _mark_ends(self) -> Callable[..., int]:
        p = self.problem
        return launcher("guard.ends_task", p, (), 1, CYCLES_A_LINE * p.batch * p.groups, 1)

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

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        plain, (weight, bias, operands, refused, finite), surveyed = packed
        p = self.problem
        marks = np.zeros((p.batch, p.groups, -(-p.outputs_in(y) // CELL)), np.uint8)
        marked = 0
        if refused is None or not refused.all():
            marked = self.launch(x, y, weight, bias, marks, surveyed, *operands)
        if p.open_ends:
            marked |= self._mark_ends(x, y, weight, bias, marks, surveyed)
        if refused is not None:
            marks[:, refused], marked = 1, marked or refused.any()
        if marked:
            self.repair.run(x, plain, bias, finite, marks, y)
