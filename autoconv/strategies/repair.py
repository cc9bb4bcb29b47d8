"""The outputs that the guard has marked, done again: directly, or in partitions if that is cheaper.

The choice is made for each item and group from its own marks, so that the rest of a batch never
changes its bits.
"""

import math

import numpy as np

from ..kernels.layouts import CELL
from ..lazy import cached_property
from ..problem import Problem
from ..runtime.arrays import contiguous
from .direct import DirectPlan, marked_cycles
from .partitioned import PARTITIONED, pairs_work, solve_outputs
from .partitions import clusters

HARD_DATA = 1.5  # marked outputs take about this many times the work of ordinary ones in partitions


class Repair:
    def __init__(self, p: Problem, threads: int) -> None:
        self.problem, self.threads = p, threads
        self._direct: dict[bool, DirectPlan] = {}

    def _partition_cycles(self, outputs: int) -> float:
        work = pairs_work(self.problem, outputs)
        return work.call + HARD_DATA * work.cycles

    @cached_property
    def _few_cells(self) -> float:
        """So many marked cells of one line are cheaper by direct sums, wherever they lie."""
        p = self.problem
        if not PARTITIONED.applies(p):
            return math.inf
        one_cell = marked_cycles(np.ones(1, np.uint8), p.c_out, p.dtype.itemsize)
        return self._partition_cycles(1) / (p.terms * one_cell)

    def _long_runs(self, marks: np.ndarray, y: np.ndarray) -> list[tuple[int, int, range]]:
        """The places that are cheaper in partitions. Their marks are taken away."""
        p, itemsize, places = self.problem, self.problem.dtype.itemsize, []
        for item, group in np.argwhere(marks.sum(axis=2) > self._few_cells).tolist():
            line = marks[item, group]
            for first, stop in clusters(line, p.span // p.stride):
                outputs = range(first * CELL, min(stop * CELL, p.outputs_in(y)))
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
        p = self.problem
        places = self._long_runs(marks, y) if np.count_nonzero(marks) > self._few_cells else []
        for place in places:
            solve_outputs(p, x, weight, bias, y, place, self.threads)
        if not places or marks.any():
            if finite not in self._direct:
                self._direct[finite] = DirectPlan(p, self.threads, True, finite)
            self._direct[finite].run(x, (contiguous(weight, p.dtype), bias, marks), y)
