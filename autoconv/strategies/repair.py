"""The outputs that the guard has marked, done again: directly, in float64 or in partitions.

The cheapest is chosen for each item and group from its own marks, so that the rest of a batch never
changes its bits.
"""

import math

import numpy as np

from ..kernels.records import CELL
from ..lazy import cached_property
from ..problem import Problem
from ..runtime.arrays import contiguous
from .base import Weights
from .direct import DirectPlan
from .infinities import settle_infinities
from .nonfinite import all_finite
from .partitioned import PARTITIONED, pairs_work, solve_outputs
from .partitions import clusters
from .register_tile import marked_cycles
from .widened import START_CYCLES, can_widen, solve_widened, widened_cycles, widened_weights

HARD_DATA = 3.0  # marked outputs take about this many times the work of ordinary ones in partitions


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
        least = min(self._partition_cycles(1), START_CYCLES)
        return least / (p.terms * one_cell)

    def _direct_cycles(self, cells: np.ndarray) -> float:
        p = self.problem
        return p.terms * marked_cycles(cells, p.c_out, p.dtype.itemsize)

    def _runs(self, line: np.ndarray, y: np.ndarray) -> list[tuple[np.ndarray, range]]:
        """The cells and the outputs of each run of one line's marks."""
        p = self.problem
        return [
            (line[first:stop], range(first * CELL, min(stop * CELL, p.outputs_in(y))))
            for first, stop in clusters(line, p.span // p.stride)
        ]

    def _is_cheapest_widened(
        self, x: np.ndarray, weight: np.ndarray, cells: np.ndarray, outputs: range
    ) -> bool:
        if not can_widen(self.problem):
            return False
        others = min(self._direct_cycles(cells), self._partition_cycles(len(outputs)))
        return widened_cycles(self.problem, x, weight, outputs) < others

    def _take_shortcuts(
        self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, marks: np.ndarray, y: np.ndarray
    ) -> None:
        """Settle what reads an Inf, and widen where that is cheapest. Both take marks away."""
        p, many = self.problem, marks.sum(axis=2) > self._few_cells
        for group in np.flatnonzero(many.any(axis=0)).tolist():
            inputs, rows, channels = (
                slice(group * each, (group + 1) * each)
                for each in (p.c_in, p.c_out, p.c_out // p.interleave)
            )
            own = weight[rows], bias[rows]
            if not all_finite(own[0]):
                continue
            wide: Weights | None = None  # packed once for all items
            for item in np.flatnonzero(many[:, group]).tolist():
                samples, results = x[item, None, inputs], y[item, None, channels]
                for cells, outputs in self._runs(marks[item, group], y):
                    if self._direct_cycles(cells) <= START_CYCLES:
                        continue
                    settled = settle_infinities(p, samples, *own, cells, results, outputs)
                    if settled and self._is_cheapest_widened(samples, own[0], cells, outputs):
                        wide = wide or widened_weights(*own)
                        solve_widened(p, samples, wide, results, outputs, self.threads)
                        cells[:] = 0

    def _long_runs(self, marks: np.ndarray, y: np.ndarray) -> list[tuple[int, int, range]]:
        """The places that are cheaper in partitions. Their marks are taken away."""
        places = []
        for item, group in np.argwhere(marks.sum(axis=2) > self._few_cells).tolist():
            for cells, outputs in self._runs(marks[item, group], y):
                if self._direct_cycles(cells) > self._partition_cycles(len(outputs)):
                    places.append((item, group, outputs))
                    cells[:] = 0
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
        if np.count_nonzero(marks) > self._few_cells:
            self._take_shortcuts(x, weight, bias, marks, y)
        p = self.problem
        places = self._long_runs(marks, y) if np.count_nonzero(marks) > self._few_cells else []
        for place in places:
            solve_outputs(p, x, weight, bias, y, place, self.threads)
        if marks.any():
            if finite not in self._direct:
                self._direct[finite] = DirectPlan(p, self.threads, True, finite)
            self._direct[finite].run(x, (contiguous(weight, p.dtype), bias, marks), y)
