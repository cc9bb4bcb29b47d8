"""The accuracy guard: survey the weights, run a transform, and repair what it marks as at risk."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..kernels.layouts import (
    CELL,
    FACTS,
    FIRST_TAPS,
    INNER_TAPS,
    ROW,
    SUMMARY,
    SURVEYED_AT_ONCE,
    Phases,
)
from ..problem import Problem, ceil_div, split
from ..runtime.arrays import native
from ..runtime.launcher import launcher
from .base import Plan, plain_bias
from .repair import Repair
from .slices import Sliceable

CYCLES_A_ROW = 60  # to dismiss a trained one


class Transform(Sliceable):
    """A strategy whose plans are guarded."""

    def applies(self, p: Problem) -> bool:
        phases = split(p.taps, p.stride, p.dilation)
        indices_fit = phases.step < 1 << 40
        return phases.taps >= 2 and indices_fit


def guarded_phases(p: Problem, safe_octaves: int, error_octaves: int) -> Phases:
    return Phases(*split(p.taps, p.stride, p.dilation), safe_octaves, error_octaves)


class Transformed(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    operands: tuple[np.ndarray, ...] = ()  # that follow the survey
    refused: np.ndarray | None = None  # for each group, whether its transform is of no use
    finite: bool = False  # all weights are known to be


@lru_cache(256)
def _surveyor(weights: Problem) -> Callable[..., int]:
    cycles = CYCLES_A_ROW * weights.groups * weights.c_out + weights.terms
    return launcher("survey.task", weights, (), 1, cycles, 1, SURVEYED_AT_ONCE + FACTS)


def survey(p: Problem, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """What `kernels/survey.py` finds."""
    found = np.empty(SUMMARY + p.groups * (p.c_in + ROW * p.c_out), p.dtype)
    sizes = 0, p.groups, p.c_in, p.c_out, 0, 0, p.taps
    _surveyor(Problem(*sizes, open_ends=p.open_ends, dtype=p.dtype))(weight, bias, found)
    return found


def mark_open_ends(p: Problem, surveyed: np.ndarray, marks: np.ndarray) -> bool:
    """Mark the outputs that read only a part of the weights unlike the whole, if there are any."""
    first_taps, last_taps, inner_taps = map(int, surveyed[FIRST_TAPS : INNER_TAPS + 1].tolist())
    left, right = 0, p.outputs
    if last_taps:
        left = ceil_div(p.pad_left - (p.taps - last_taps - 1) * p.dilation, p.stride)
    if first_taps:
        right = ceil_div(p.length + p.pad_left - first_taps * p.dilation, p.stride)
    if p.length < p.span and p.length // p.dilation <= inner_taps:
        left = p.outputs
    if left > 0:
        marks[..., : ceil_div(left, CELL)] = 1
    if right < p.outputs:
        marks[..., max(right, 0) // CELL :] = 1
    return left > 0 or right < p.outputs


class GuardedPlan(Plan):
    """A transform, then a repair of the outputs that it has marked."""

    def __init__(self, p: Problem, threads: int, launch: Callable[..., int]) -> None:
        self.problem, self.threads, self.launch = p, threads, launch
        self.marks_shape = p.batch, p.groups, ceil_div(p.outputs, CELL)
        self.repair = Repair(p, threads)

    def transform_weights(self, weight: np.ndarray, bias: np.ndarray) -> Transformed:
        raise NotImplementedError

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        p = self.problem
        weight, bias = native(weight, p.dtype), plain_bias(bias, p.dtype)
        return weight, self.transform_weights(weight, bias), survey(p, weight, bias)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        plain, (weight, bias, operands, refused, finite), surveyed = packed
        marks = np.zeros(self.marks_shape, np.uint8)
        marked = 0
        if refused is None or not refused.all():
            marked = self.launch(x, y, weight, bias, marks, surveyed, *operands)
        if self.problem.open_ends:
            marked |= mark_open_ends(self.problem, surveyed, marks)
        if refused is not None:
            marks[:, refused], marked = 1, marked or refused.any()
        if marked:
            self.repair.run(x, plain, bias, finite, marks, y)
