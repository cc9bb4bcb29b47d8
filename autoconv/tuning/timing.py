"""Check and time the candidates of one bucket."""

import math
import random
import time
from collections.abc import Callable, Iterable
from functools import cache
from statistics import median_low

import numpy as np

from .. import dispatch
from ..problem import Problem, ceil_div
from ..strategies.base import Strategy
from ..system.scheduling import preemptions
from ..table.buckets import Bucket
from ..table.storage import Timing

HOPELESS = 4  # times the expected best
AFFORDABLE_NS = 400_000  # a hopeless candidate is timed on a problem shrunk to this
KEPT_WITHIN = 3.0, 1.5, 1.5, 1.25, 1.25, 1.15, 1.15  # of the best, to go on after each round
ROUNDS_NS = 50_000_000  # after which three rounds are enough
SAMPLE_NS = 60_000


class OutOfTime(Exception):
    """The budget ran out in the middle of a bucket."""


@cache
def _noise(dtype: np.dtype, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(1_000_003 - 20 * seed, dtype)


def _draw(dtype: np.dtype, seed: int, *shape: int) -> np.ndarray:
    return np.resize(_noise(dtype, seed)[: math.prod(shape)], shape)


def _channels_last(array: np.ndarray) -> np.ndarray:
    """Its memory in the other layout, and so with other values."""
    batch, channels, length = array.shape
    return array.reshape(batch, length, channels).swapaxes(1, 2)


class Data:
    """Arrays for a problem, and the plain sum at a few of its outputs."""

    def __init__(self, p: Problem) -> None:
        channels = p.groups * p.c_out
        x = _draw(p.dtype, 0, p.batch, p.groups * p.c_in, p.length)
        self.x = _channels_last(x) if p.channels_last_input else x
        self.weight = _draw(p.dtype, 1, channels, p.c_in, p.taps)
        self.bias = _draw(p.dtype, 1, channels)
        y = np.empty((p.batch, channels // p.interleave, p.outputs * p.interleave), p.dtype)
        self.y = _channels_last(y) if p.channels_last_output else y

        limits = np.array([p.batch, channels, p.outputs])
        picks = np.random.default_rng(0).integers(limits, size=(min(30, 50_000 // p.terms), 3))
        n, o, t = np.vstack([picks, 0 * limits, limits - 1]).T
        positions = t[:, None, None] * p.stride + np.arange(p.taps) * p.dilation - p.pad_left
        inside = (positions >= 0) & (positions < p.length)
        rows = (o // p.c_out * p.c_in)[:, None, None] + np.arange(p.c_in)[:, None]
        read = self.x[n[:, None, None], rows, positions * inside] * inside if p.length else 0
        self.expected = (read * self.weight[o].astype(float)).sum(axis=(1, 2)) + self.bias[o]
        self.where = n, o // p.interleave, t * p.interleave + o % p.interleave
        self.tolerance = 400 * np.finfo(p.dtype).eps * np.sqrt(p.terms + 1)

    def result_is_right(self) -> bool:
        close = np.abs(self.y[self.where] - self.expected).max() <= self.tolerance
        return bool(close and np.isfinite(self.y.max()))


def _sample(call: Callable[[], object], about_ns: float) -> float:
    """Nanoseconds a call, taken again if another process had one of our CPUs meanwhile."""
    repeats, fastest = 1 + int(SAMPLE_NS / about_ns), float("inf")
    for _ in range(3 if about_ns < 1e6 else 1 + (about_ns < 2e7)):
        before, start = preemptions(), time.perf_counter_ns()
        for _ in range(repeats):
            call()
        fastest = min(fastest, (time.perf_counter_ns() - start) / repeats)
        if preemptions() == before:
            break
    return fastest


class Contestant:
    """One candidate's plan, and its samples with packed weights and without."""

    def __init__(self, strategy: Strategy, p: Problem, threads: int, data: Data) -> None:
        plan = strategy.plan(p, threads)
        packed = plan.pack(data.weight, data.bias)
        self.calls = (
            lambda: plan.run(data.x, packed, data.y),
            lambda: plan.run(data.x, plan.pack(data.weight, data.bias), data.y),
        )
        self.packs = strategy.work(p).packing > 0
        self.samples: tuple[list[float], list[float]] = [], []
        data.y.fill(np.nan)
        start = time.perf_counter_ns()
        self.calls[0]()
        self.first_ns = time.perf_counter_ns() - start
        self.right = data.result_is_right()
        if self.packs:  # the first packing into new memory pays for page faults, and no later one
            plan.pack(data.weight, data.bias)

    def fastest(self, mode: int) -> float:
        return min(self.samples[mode], default=self.first_ns)

    def run(self, modes: Iterable[int]) -> None:
        for mode in modes:
            if mode and not self.packs and self.fastest(0) > SAMPLE_NS and self.samples[0]:
                self.samples[1][:] = self.samples[0]
                continue
            if self.fastest(mode) < 500_000:
                self.calls[mode]()  # the last contestant has had the caches
            self.samples[mode].append(_sample(self.calls[mode], self.fastest(mode)))

    def timing(self, scale: tuple[float, float] | None = None) -> Timing:
        prepared, one_shot = (
            median_low(samples) * factor
            for samples, factor in zip(self.samples, scale or (1, 1), strict=True)
        )
        return Timing(round(prepared), round(max(prepared, one_shot)), estimated=scale is not None)


def _expected(strategy: Strategy, bucket: Bucket) -> tuple[float, float]:
    predict, p = dispatch.predictor().modelled, bucket.problem()
    return predict(strategy, p, bucket.threads, True), predict(strategy, p, bucket.threads, False)


def _shrunk(strategy: Strategy, bucket: Bucket) -> Bucket:
    """A bucket like this one that the strategy gets through quickly."""

    def smaller(b: Bucket, factor: int) -> Bucket:
        c_in, c_out = b.c_in // b.groups, b.c_out // b.groups // b.interleave
        if b.n > 1:
            return b._replace(n=ceil_div(b.n, factor))
        if b.groups > 1:
            groups = ceil_div(b.groups, factor)
            return b._replace(
                groups=groups, c_in=c_in * groups, c_out=c_out * b.interleave * groups
            )
        if b.outputs > 256 or (b.outputs > 1 and c_in == c_out == 1):
            outputs = max(ceil_div(b.outputs, factor), 256 if b.outputs > 256 else 1)
            return b._replace(
                outputs=outputs, length=max(1, b.length - (b.outputs - outputs) * b.stride)
            )
        if c_out > c_in:
            return b._replace(c_out=ceil_div(c_out, min(factor, 4)) * b.interleave)
        return b._replace(c_in=ceil_div(c_in, min(factor, 4)))

    while (excess := _expected(strategy, bucket)[1] / AFFORDABLE_NS) > 1.5:
        if (candidate := smaller(bucket, int(excess) + 1)) == bucket:
            break
        bucket = candidate
    return bucket


def _estimate(strategy: Strategy, bucket: Bucket) -> Timing | None:
    small = _shrunk(strategy, bucket)
    contestant = Contestant(strategy, small.problem(), bucket.threads, Data(small.problem()))
    contestant.run((0, 1))
    whole, part = _expected(strategy, bucket), _expected(strategy, small)
    return contestant.timing((whole[0] / part[0], whole[1] / part[1])) if contestant.right else None


def measure(
    bucket: Bucket, strategies: list[Strategy], deadline: float, best_ns: float = float("inf")
) -> dict[str, Timing]:
    """Times for those of `strategies` that give the right answer, beside a known `best_ns`."""
    p, timings = bucket.problem(), {}
    expected = {strategy: _expected(strategy, bucket) for strategy in strategies}
    best = [best_ns, best_ns]
    data, field, shared = None, {}, {}

    def check_clock() -> None:
        if time.monotonic() > deadline:
            raise OutOfTime

    for strategy in sorted(strategies, key=expected.__getitem__):
        check_clock()
        if expected[strategy][0] > max(HOPELESS * best[1], 2 * AFFORDABLE_NS):
            estimate = _estimate(strategy, bucket)
            if estimate is None:
                continue
            if estimate.prepared_ns > 2 * best[1]:
                timings[strategy.name] = estimate
                continue
        # Variants that come to the same plan here share their samples.
        twin = strategy.family, strategy.work(p)
        if twin not in shared:
            data = data or Data(p)
            shared[twin] = contestant = Contestant(strategy, p, bucket.threads, data)
            if contestant.right:
                contestant.run((0, 1))
                best = [min(best[mode], contestant.fastest(mode)) for mode in (0, 1)]
        if shared[twin].right:
            field[strategy.name] = shared[twin]

    start, racing = time.perf_counter_ns(), list(dict.fromkeys(field.values()))
    for done, margin in enumerate(KEPT_WITHIN, 1):
        if done >= 3 and time.perf_counter_ns() - start > ROUNDS_NS:
            break
        best = [min([best[mode], *(c.fastest(mode) for c in racing)]) for mode in (0, 1)]
        close = {c: [m for m in (0, 1) if c.fastest(m) <= margin * best[m]] for c in racing}
        for contestant in random.sample(racing, len(racing)):
            check_clock()
            contestant.run(close[contestant])
    return timings | {name: contestant.timing() for name, contestant in field.items()}
