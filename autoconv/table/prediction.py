"""Times for problems that were never measured.

A candidate's time is its operation counts times fitted coefficients, corrected by how far off that
model was at the nearest measured buckets.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from math import exp, sqrt
from operator import mul
from typing import NamedTuple

import numpy as np

from ..problem import Problem
from ..runtime.launcher import useful_threads
from ..strategies import STRATEGIES
from ..strategies.base import Strategy, Work, work_of
from .buckets import DIMENSIONS, DTYPES, Bucket
from .storage import Table

NANOSECONDS_A_CYCLE = 0.33
RUN_COUNTS = Work._fields.index("packing")
NEIGHBOURS = 12
CONTENDING = 1.2  # a candidate is considered if it came this near the winner
CONTENDING_SHARE = 0.1  # at this much of the neighbours' weight
REFERENCE_WEIGHT = 0.25  # of a shipped measurement, beside one made here
TRUST_IN_MODEL = 0.005  # the weight of "no correction" beside the neighbours' weights
FAINT = 0.02  # neighbours that weigh less in all than this rule nothing out
NEVER_RULED_OUT = "direct:time"  # its time grows with the taps, so distant neighbours mislead
_COLUMNS = {name: column for column, name in enumerate(STRATEGIES)}


def counts(strategy: Strategy, p: Problem, threads: int) -> tuple[float, ...]:
    """`Work`, with each count divided among the threads that will share it."""
    call, arithmetic, reading, writing, steps, weights, memory, *packing = work_of(strategy, p)
    runners, packers = (min(threads, most) for most in strategy.most_threads(p))
    team = useful_threads(arithmetic + reading + writing + steps + weights + memory, runners)
    packers = useful_threads(packing[0] + packing[1], packers)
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


def digest(local: Table, reference: Table) -> np.ndarray:
    """All that a Predictor needs of two tables, as one array. `local` overrides `reference`."""
    model = [coefficients((local, reference), dtype, name) for dtype in DTYPES for name in _COLUMNS]
    entries, missing = reference.entries | local.entries, (np.nan, np.nan, 0, 0, 0)
    rows = [entry.timings.get(name, missing) for entry in entries.values() for name in _COLUMNS]
    timings = np.fromiter(chain.from_iterable(rows), float).reshape(-1, len(_COLUMNS), 5)
    times = timings[..., :2]
    contended = times <= CONTENDING * np.fmin.reduce(times, axis=1, keepdims=True)
    facts = np.stack([timings[..., 2:4], times > 0, contended, times], axis=1)
    return np.concatenate(
        [
            [len(entries)],
            np.ravel(model),
            [bucket in local.entries for bucket in entries],
            np.ravel([bucket.numbers() for bucket in entries]),
            np.ravel([bucket.coordinates() for bucket in entries]),
            np.moveaxis(facts, -1, 0).ravel(),
        ]
    )


class Predictor:
    def __init__(self, digested: np.ndarray) -> None:
        count, columns, numbers = int(digested[0]), len(_COLUMNS), len(Bucket._fields)
        sizes = (
            1,
            len(DTYPES) * columns * len(Work._fields),
            count,
            count * numbers,
            count * DIMENSIONS,
        )
        _, model, here, buckets, points, facts = np.split(digested, np.cumsum(sizes))
        self.model = model.reshape(len(DTYPES), columns, -1).tolist()
        self.here, self.buckets = here > 0, buckets.reshape(count, numbers)
        self.weights = np.where(self.here | (not self.here.any()), 1, REFERENCE_WEIGHT)
        # One product with (point, 1, |point|**2) gives 1 + the squared distance to every entry.
        points = points.reshape(count, DIMENSIONS)
        squares = (points**2).sum(axis=1)
        self.points = np.vstack([-2 * points.T, 1 + squares, np.ones(count)]).astype(
            np.float32, order="C"
        )
        # [with packing, entry]: each candidate's error, whether it was timed, whether it contended.
        facts = facts.reshape(2, count, 4 * columns)
        self.facts, self.times = (
            np.ascontiguousarray(facts[..., : 3 * columns]),
            facts[..., 3 * columns :],
        )

        local = np.flatnonzero(self.here)
        self.exact = dict(
            zip(map(tuple, self.buckets[local].tolist()), local.tolist(), strict=True)
        )
        self.measured_lengths = {Bucket(*numbers).length for numbers in self.exact}
        self._outlook = lru_cache(4096)(self._look_around)

    def _nearest(self, bucket: Bucket) -> tuple[np.ndarray, np.ndarray]:
        """The nearest entries, and their weights."""
        if not len(self.buckets):
            return np.zeros(0, int), np.zeros(0)
        point = bucket.coordinates()
        distances = np.array([*point, 1, sum(map(mul, point, point))], np.float32).dot(self.points)
        nearest = distances.argpartition(min(NEIGHBOURS, len(distances) - 1))[:NEIGHBOURS]
        distances = distances.take(nearest)
        return nearest, self.weights.take(nearest) / (distances * distances)

    def _look_around(self, bucket: Bucket, mode: int) -> list[float]:
        nearest, weights = self._nearest(bucket)
        return weights.dot(self.facts[mode].take(nearest, axis=0)).tolist()

    def has_measured(self, p: Problem, threads: int) -> bool:
        """Whether this very problem was timed on this machine."""
        return Bucket.of(p, threads).numbers() in self.exact

    def evidence(self, p: Problem, threads: int) -> list[Evidence]:
        bucket = Bucket.of(p, threads)
        if self.has_measured(p, threads):
            return [Evidence(bucket, True, 1.0)]
        nearest, weights = self._nearest(bucket.rounded())
        return [
            Evidence(Bucket.from_numbers(self.buckets[i]), bool(self.here[i]), float(share))
            for share, i in sorted(zip(weights / weights.sum(), nearest, strict=True), reverse=True)
        ]

    def modelled(self, strategy: Strategy, p: Problem, threads: int, prepared: bool) -> float:
        """Nanoseconds by operation counts alone."""
        model = self.model[p.dtype.itemsize > 4][_COLUMNS[strategy.name]]
        return sum(
            map(mul, counts(strategy, p, threads)[: RUN_COUNTS if prepared else None], model)
        )

    def nanoseconds(
        self, p: Problem, threads: int, prepared: bool, among: Sequence[Strategy], every: bool
    ) -> dict[str, float]:
        """Expected times of those `among` that apply: `every` one, or only the likely winners."""
        bucket, mode, columns = Bucket.of(p, threads), int(not prepared), len(_COLUMNS)
        times = {}
        if (exact := self.exact.get(bucket.numbers())) is not None:
            measured = dict(zip(_COLUMNS, self.times[mode, exact].tolist(), strict=True))
            times = {
                s.name: measured[s.name] for s in among if measured[s.name] > 0 and s.applies(p)
            }
            if times and not every:  # any other failed its check there
                return times
        facts = self._outlook(bucket.rounded(), mode)
        for strategy in among:
            column = _COLUMNS[strategy.name]
            timed = facts[column + columns]
            # Far from all entries, or where none of the nearest had it, the counts must decide.
            contends = facts[column + 2 * columns] > CONTENDING_SHARE * timed
            contends = contends or strategy.name == NEVER_RULED_OUT
            likely = every or contends or (timed < FAINT and strategy.compiled)
            if likely and strategy.name not in times and strategy.applies(p):
                correction = exp(facts[column] / (timed + TRUST_IN_MODEL))
                times[strategy.name] = self.modelled(strategy, p, threads, prepared) * correction
        return times
