"""The outputs that the guard has marked, done again: directly, in float64 or in partitions.

The cheapest is chosen for each item and group from its own marks, so that the rest of a batch never
changes its bits.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..kernels.layouts import CELL
from ..lazy import cached_property
from ..problem import Problem
from ..runtime.arrays import contiguous
from .direct import DirectPlan, marked_cycles
from .nonfinite import all_finite
from .partitioned import PARTITIONED, pairs_work, solve_outputs
from .partitions import clusters
from .widened import (
    START_CYCLES,
    can_widen,
    cheapest_widening,
    solve_widened,
    widened_weights,
    window_for,
)

HARD_DATA = 1.5  # marked outputs take about this many times the work of ordinary ones in partitions


class Repair:
    def __init__(self, p: Problem, threads: int) -> None:
        self.problem, self.threads = p, threads
        self._direct: dict[bool, DirectPlan] = {}

    def _partition_cycles(self, outputs: int) -> float:
        if not PARTITIONED.applies(self.problem):
            return math.inf
        work = pairs_work(self.problem, outputs)
        return work.call + HARD_DATA * work.cycles

    @cached_property
    def _few_cells(self) -> float:
        """So many marked cells of one line are cheaper by direct sums, wherever they lie."""
        p = self.problem
        one_cell = marked_cycles(np.ones(1, np.uint8), p.c_out, p.dtype.itemsize)
        least = min(self._partition_cycles(1), START_CYCLES if can_widen(p) else math.inf)
        return least / (p.terms * one_cell)

    def _runs_to_widen(self, line: np.ndarray, x: np.ndarray) -> Iterator[range]:
        """The runs of one item and group that are cheapest in float64. They lose their marks."""
        p = self.problem
        for first, stop in clusters(line, p.span // p.stride):
            direct = p.terms * marked_cycles(line[first:stop], p.c_out, p.dtype.itemsize)
            if direct <= START_CYCLES:
                continue
            outputs = range(first * CELL, min(stop * CELL, p.outputs))
            widened = cheapest_widening(p._replace(batch=1), len(outputs)).cycles
            cheapest = widened < min(direct, self._partition_cycles(len(outputs)))
            if cheapest and all_finite(window_for(p, x, outputs)[0]):  # or it would mark them again
                line[first:stop] = 0
                yield outputs

    def _widen(
        self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, marks: np.ndarray, y: np.ndarray
    ) -> None:
        p, many = self.problem, marks.sum(axis=2) > self._few_cells
        for group in np.flatnonzero(many.any(axis=0)).tolist():
            inputs, rows, channels = (
                slice(group * each, (group + 1) * each)
                for each in (p.c_in, p.c_out, p.c_out // p.interleave)
            )
            if not all_finite(weight[rows]):
                continue
            weights = None  # packed once for all items
            for item in np.flatnonzero(many[:, group]).tolist():
                samples, results = x[item, None, inputs], y[item, None, channels]
                for outputs in self._runs_to_widen(marks[item, group], samples):
                    weights = weights or widened_weights(weight[rows], bias[rows])
                    solve_widened(p, samples, weights, results, outputs, self.threads)

    def _long_runs(self, marks: np.ndarray) -> list[tuple[int, int, range]]:
        """The places that are cheaper in partitions. Their marks are taken away."""
        p, itemsize, places = self.problem, self.problem.dtype.itemsize, []
        for item, group in np.argwhere(marks.sum(axis=2) > self._few_cells).tolist():
            line = marks[item, group]
            for first, stop in clusters(line, p.span // p.stride):
                outputs = range(first * CELL, min(stop * CELL, p.outputs))
                direct = p.terms * marked_cycles(line[first:stop], p.c_out, itemsize)
                if direct > self._partition_cycles(len(outputs)):
                    places.append((item, group, outputs))
                    line[first:stop] = 0
        return places

    def run(
        self,
        x: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray,
        finite: bool,
        marks: np.ndarray,
        y: np.ndarray,
    ) -> None:
        """`finite` says that all weights are known to be."""
        if can_widen(self.problem) and np.count_nonzero(marks) > self._few_cells:
            self._widen(x, weight, bias, marks, y)
        p = self.problem
        places = self._long_runs(marks) if np.count_nonzero(marks) > self._few_cells else []
        for place in places:
            solve_outputs(p, x, weight, bias, y, place, self.threads)
        if marks.any():
            if finite not in self._direct:
                self._direct[finite] = DirectPlan(p, self.threads, True, finite)
            self._direct[finite].run(x, (contiguous(weight, p.dtype), bias, marks), y)
