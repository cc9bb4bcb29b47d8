"""The accuracy guard: what a transform's kernel marks as at risk is then summed directly."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.layouts import CELL, Phases
from ..lazy import cached_property
from ..problem import Problem, ceil_div, split
from ..runtime.arrays import contiguous, native
from .base import Plan, plain_bias
from .direct import MOST_TERMS, DirectPlan


def transformable(p: Problem) -> bool:
    """Whether a transform has taps to work on, and `direct` can stand behind it."""
    phases = split(p.taps, p.stride, p.dilation)
    indices_fit = phases.step < 1 << 40
    return phases.taps >= 2 and p.terms <= MOST_TERMS and indices_fit


def guarded_phases(p: Problem, safe_octaves: int) -> Phases:
    return Phases(*split(p.taps, p.stride, p.dilation), safe_octaves)


class GuardedPlan(Plan):
    """A transform, then a direct pass over the outputs that it has marked."""

    refuses_non_finite = False  # `transform_weights` gives None for such weights

    def __init__(self, p: Problem, threads: int, launch: Callable[..., int]) -> None:
        self.problem, self.threads, self.launch = p, threads, launch
        self.marks_shape = p.batch, p.groups, ceil_div(p.outputs, CELL)

    def transform_weights(self, weight: np.ndarray) -> tuple[np.ndarray, ...] | None:
        """The kernel's weights and further operands; None if only direct sums can be right."""
        raise NotImplementedError

    @cached_property
    def redo(self) -> DirectPlan:
        return DirectPlan(self.problem, self.threads, True, self.refuses_non_finite)

    @cached_property
    def instead(self) -> Plan:
        """For weights that the transform refuses."""
        return DirectPlan(self.problem, self.threads)

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        dtype = self.problem.dtype
        weight = native(weight, dtype)
        if transformed := self.transform_weights(weight):
            return transformed, (weight, plain_bias(bias, dtype))
        return None, self.instead.pack(weight, bias)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        transformed, plain = packed
        if transformed is None:
            return self.instead.run(x, plain, y)
        weight, bias = plain
        marks = np.zeros(self.marks_shape, np.uint8)
        if self.launch(x, y, transformed[0], bias, marks, *transformed[1:]):
            self.redo.run(x, (contiguous(weight, weight.dtype), bias, marks), y)
