"""Times for problems that were never measured.

A candidate's time is its operation counts times fitted coefficients, corrected by how far off that
model was at the nearest measured buckets.
"""

from collections.abc import Iterable, Sequence
from math import exp, sqrt
from operator import mul
from typing import NamedTuple

import numpy as np

from ..problem import Problem
from ..runtime.launcher import useful_threads
from ..strategies import STRATEGIES
from ..strategies.base import Strategy, Work
from .buckets import Bucket
from .storage import Table

NANOSECONDS_A_CYCLE = 0.33
RUN_COUNTS = Work._fields.index("packing")
NEIGHBOURS = 12
CONTENDING = 1.5  # a candidate is considered if it came this near the winner at some neighbour
REFERENCE_WEIGHT = 0.25  # of a shipped measurement, beside one made here
TRUST_IN_MODEL = 0.002  # the weight of "no correction" beside the neighbours' weights
_COLUMNS = {name: column for column, name in enumerate(STRATEGIES)}


def counts(strategy: Strategy, p: Problem, threads: int) -> tuple[float, ...]:
    """`Work`, with each count divided among the threads that will share it."""
    call, arithmetic, reading, writing, steps, weights, memory, *packing = strategy.work(p)
    if not strategy.compiled:
        threads = 1
    team = useful_threads(arithmetic + reading + writing + steps + weights + memory, threads)
    packers = useful_threads(packing[0] + packing[1], threads)
    return (
        call + 3000 * (team > 1),
        arithmetic / team,
        reading / team,
        writing / team,
        steps / team,
        weights / team,
        memory / sqrt(team),  # cores share the way to memory
        packing[0] / packers,
        packing[1] / sqrt(packers),
        packing[2],
    )


def coefficients(tables: Iterable[Table], dtype: str, name: str) -> list[float]:
    """From the first table that has them."""
    for table in tables:
        fitted = table.model.get(dtype, {}).get(name, [])
        if len(fitted) == len(Work._fields):
            return fitted
    return [NANOSECONDS_A_CYCLE] * len(Work._fields)


class Evidence(NamedTuple):
    """An entry that a prediction rests on."""

    bucket: Bucket
    measured_here: bool
    share: float


class Predictor:
    """`local` was measured on this machine and overrides `reference`."""

    def __init__(self, local: Table, reference: Table) -> None:
        self.local = local
        self.model = {
            (dtype, name): coefficients((local, reference), dtype, name)
            for dtype in ("float32", "float64")
            for name in STRATEGIES
        }
        entries = reference.entries | local.entries
        self.buckets = list(entries)
        self.here = np.array([bucket in local.entries for bucket in entries], bool)
        self.weights = np.where(self.here | (not local.entries), 1, REFERENCE_WEIGHT)
        points = np.array([bucket.coordinates() for bucket in entries], np.float32)
        self.points = np.ascontiguousarray(points.T)

        missing = np.nan, np.nan, 0, 0, 0
        rows = [entry.timings.get(name, missing) for entry in entries.values() for name in _COLUMNS]
        timings = np.array([value for row in rows for value in row], float).reshape(
            -1, len(_COLUMNS), 5
        )
        times = timings[..., :2]
        # [with packing][entry]: each candidate's error, whether it was timed, whether it contended.
        contended = times <= CONTENDING * np.fmin.reduce(times, axis=1, keepdims=True)
        facts = np.stack([timings[..., 2:4], times > 0, contended], axis=1)
        self.facts = np.ascontiguousarray(
            np.moveaxis(facts, -1, 0).reshape(2, len(entries), 3 * len(_COLUMNS))
        )

    def _nearest(self, bucket: Bucket) -> tuple[np.ndarray, np.ndarray]:
        """The nearest entries, and their weights."""
        if not self.buckets:
            return np.zeros(0, int), np.zeros(0)
        apart = self.points - np.array(bucket.coordinates(), np.float32)[:, None]
        distances = np.einsum("ij,ij->j", apart, apart)
        nearest = distances.argpartition(min(NEIGHBOURS, len(distances) - 1))[:NEIGHBOURS]
        return nearest, self.weights[nearest] / (1 + distances[nearest]) ** 2

    def evidence(self, p: Problem, threads: int) -> list[Evidence]:
        bucket = Bucket.of(p, threads)
        if bucket in self.local.entries:
            return [Evidence(bucket, True, 1.0)]
        nearest, weights = self._nearest(bucket)
        found = [
            Evidence(self.buckets[i], bool(self.here[i]), float(weight / weights.sum()))
            for i, weight in zip(nearest, weights, strict=True)
        ]
        return sorted(found, key=lambda evidence: -evidence.share)

    def modelled(self, strategy: Strategy, p: Problem, threads: int, prepared: bool) -> float:
        """Nanoseconds by operation counts alone."""
        model = self.model["float32" if p.dtype.itemsize == 4 else "float64", strategy.name]
        return sum(
            map(mul, counts(strategy, p, threads)[: RUN_COUNTS if prepared else None], model)
        )

    def nanoseconds(
        self, p: Problem, threads: int, prepared: bool, among: Sequence[Strategy], all_of_them: bool
    ) -> dict[str, float]:
        """Expected times of those `among` that apply; unless `all_of_them`, of the likely winners."""
        bucket, columns = Bucket.of(p, threads), len(_COLUMNS)
        nearest, weights = self._nearest(bucket)
        facts = np.einsum("i,ij->j", weights, self.facts[int(not prepared)][nearest]).tolist()
        exact = self.local.entries.get(bucket)
        times = {}
        for strategy in among:
            name, column = strategy.name, _COLUMNS[strategy.name]
            error, timed, contended = facts[column::columns]
            likely = contended or not timed or name == "direct:time"
            if not (all_of_them or likely) or not strategy.applies(p):
                continue
            if exact and name in exact.timings:
                times[name] = float(exact.timings[name][not prepared])
            elif all_of_them or not exact:  # else it failed its check there
                correction = exp(error / (timed + TRUST_IN_MODEL))
                times[name] = self.modelled(strategy, p, threads, prepared) * correction
        return times
