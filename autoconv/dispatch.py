"""From a Problem to a Plan: lower its type, ask the table, and plan the winner."""

import json
import os
import sys
from collections.abc import Callable, Container
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import machine
from .outline import Outline
from .problem import Problem, ceil_div, range_top
from .reductions import native_integers
from .reductions.complex import Complex
from .reductions.dtypes import Lowered, working_dtype
from .reductions.integers import Integers
from .reductions.open_ends import OpenEnds, ends
from .reductions.turned import Turned
from .strategies import STRATEGIES, available_strategies
from .strategies.any_taps import plan_for_any_taps
from .strategies.base import Plan, Strategy, work_of
from .table.buckets import Bucket
from .table.loading import load_predictor
from .table.prediction import Predictor

RECORD_VARIABLE = "AUTOCONV_RECORD"  # names a file; set by `autoconv tune -- command`
CLEAR_LEAD = 1.15  # two predictions for different problems may be this far off
PLANS_KEPT = 2048
NEAR_TIE = 1.04  # times that differ by less are within the error of their prediction

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ALL = list(STRATEGIES.values())
_caches: list[Any] = []


def remembered(function: _Function) -> _Function:
    """Cache results that rest on the table, until `forget`."""
    _caches.append(lru_cache(PLANS_KEPT)(function))
    return _caches[-1]


def forget() -> None:
    """Read the table again at the next call."""
    for remembering in _caches:
        remembering.cache_clear()


predictor = remembered(load_predictor)


class Settings(NamedTuple):
    """What a plan depends on, beside the problem."""

    threads: int
    prepared: bool  # packing is paid for already
    strategy: str | None = None
    any_taps: bool = False  # the weights may have fewer taps than the problem
    exact: bool = False  # plan for the very length, and not for its range
    sketch: bool = False  # the plan is only to be outlined, so nothing is compiled


class Sketch(Plan):
    """Stands in for a strategy's plan."""

    def __init__(self, strategy: Strategy, p: Problem, threads: int) -> None:
        self.strategy, self.problem, self.threads = strategy, p, threads

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        raise NotImplementedError("a sketch cannot pack")

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        raise NotImplementedError("a sketch cannot run")

    def outline(self, x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> Outline:
        p, name = self.problem, self.strategy.name
        text = f"{name}, planned for {Bucket.of(p, self.threads)}"
        return Outline(text, self.strategy.stages(p), (p, name))


def named(strategy: str) -> list[Strategy]:
    """The candidates that a `strategy=` argument stands for."""
    return [found for found in _ALL if strategy in (found.name, found.family)]


def check_name(strategy: object) -> None:
    if not isinstance(strategy, str):
        raise TypeError(f"strategy must be a string or None, not {strategy!r}")
    if not named(strategy):
        names = ", ".join(dict.fromkeys([*available_strategies(), *STRATEGIES]))
        raise ValueError(f"strategy must be one of {names}, not {strategy!r}")


def applicable(p: Problem) -> list[Strategy]:
    return [strategy for strategy in _for_dtype(p) if strategy.applies(p)]


def _for_dtype(p: Problem) -> list[Strategy]:
    return _ALL if p.dtype.char in "fd" else named("broadcast")


@cache
def within_thread_limit(threads: int) -> list[Strategy]:
    """The candidates that may be chosen unasked."""
    return [s for s in _ALL if not s.uses_blas or threads >= machine.usable_cpus()]


def expected_times(p: Problem, settings: Settings) -> dict[str, float]:
    """Nanoseconds for every candidate that applies to a problem of real floats."""
    return predictor().nanoseconds(p, settings.threads, settings.prepared, _for_dtype(p), True)


def _near_tie_winner(p: Problem, threads: int, times: dict[str, float], by: Predictor) -> str:
    """Of the candidates about as fast as the best, the fastest at the next power of four.

    Each packs weights in its own way, so nearby lengths should not take turns among them.
    """
    best = min(times, key=times.__getitem__)
    tied = [STRATEGIES[name] for name in times if times[name] <= NEAR_TIE * times[best]]
    if len(tied) == 1 or not work_of(STRATEGIES[best], p).packing or by.has_measured(p, threads):
        return best
    outputs = 4 ** ceil_div((p.outputs - 1).bit_length(), 2)
    longer = p._replace(length=p.length + (outputs - p.outputs) * p.stride, outputs=outputs)
    times = by.nanoseconds(longer, threads, True, tied, True)
    return min(times, key=times.__getitem__, default=best)


def _contenders(p: Problem, settings: Settings, by: Predictor) -> dict[str, float]:
    """Nanoseconds for the likely winners: of those asked for, if any of them applies."""
    threads, strategy, possible = settings.threads, settings.strategy, _for_dtype(p)
    predict = partial(by.nanoseconds, p, threads, settings.prepared)
    times = predict([s for s in named(strategy) if s in possible], True) if strategy else {}
    if not times and strategy in STRATEGIES and possible is _ALL:
        # For a phase that the candidate does not apply to. A choice would depend on the batch.
        plain = "direct:channels" if strategy.endswith(":channels") else "direct:time"
        times = predict([STRATEGIES[plain]], True)
    if not times:
        allowed = within_thread_limit(threads) if possible is _ALL else possible
        times = predict(allowed, False) or predict(allowed, True)
    return times


def choose(p: Problem, settings: Settings, by: Predictor | None = None) -> Strategy:
    by = by or predictor()
    times = _contenders(p, settings, by)
    if settings.prepared:
        return STRATEGIES[_near_tie_winner(p, settings.threads, times, by)]
    return STRATEGIES[min(times, key=times.__getitem__)]


@remembered
def compiled_times(p: Problem, settings: Settings) -> dict[str, float]:
    """Nanoseconds for the likely winners; without those that work in NumPy, unless asked for."""
    times = _contenders(p, settings, predictor())
    if settings.strategy and not times.keys().isdisjoint(s.name for s in named(settings.strategy)):
        return times
    compiled = [strategy for strategy in _ALL if strategy.compiled]
    times = {name: time for name, time in times.items() if STRATEGIES[name].compiled}
    return times or predictor().nanoseconds(p, settings.threads, True, compiled, True)


def _turns(p: Problem, settings: Settings) -> bool:
    """Whether turning channels-last arrays first is expected to beat every candidate on them."""
    channels_last = p.channels_last_input or p.channels_last_output
    if not channels_last or settings.strategy or settings.any_taps or not p.stores_plainly:
        return False

    def fastest(problem: Problem) -> float:
        return min(_contenders(problem, settings, predictor()).values())

    return CLEAR_LEAD * Turned.nanoseconds(p, settings.threads, fastest) < fastest(p)


@remembered
def exact_lengths(strategy: str | None) -> Container[int]:
    """The input lengths that get plans of their own: those that are, or will be, in the table.

    A forced candidate has none, since a table entry for one batch size must not change its bits.
    """
    if os.environ.get(RECORD_VARIABLE):
        return range(sys.maxsize)
    return () if strategy in STRATEGIES else predictor().measured_lengths


def covering(p: Problem, settings: Settings) -> Problem:
    """The problem whose plan serves `p`."""
    if settings.exact or p.length in exact_lengths(settings.strategy):
        return p
    length, outputs = range_top(p.length, p.outputs, p.stride, False)
    return p._replace(length=length, outputs=outputs)


def _record(p: Problem, threads: int) -> None:
    if (path := os.environ.get(RECORD_VARIABLE)) and p.dtype.char in "fd":
        with open(path, "a") as file:
            file.write(json.dumps(Bucket.of(p, threads)) + "\n")


@remembered
def _plan_strategy(settings: Settings, p: Problem) -> Plan:
    if _turns(p, settings):
        return Turned(p, partial(plan, settings=settings))
    strategy, threads = choose(p, settings), settings.threads
    if settings.sketch:
        return Sketch(strategy, p, threads)
    _record(p, threads)
    return (
        plan_for_any_taps(strategy, p, threads) if settings.any_taps else strategy.plan(p, threads)
    )


@remembered
def _plan_floats(settings: Settings, p: Problem) -> Plan:
    if not p.open_ends:
        return _plan_strategy(settings, p)
    if not ends(p):
        return _plan_strategy(settings, p._replace(open_ends=0))
    once = partial(_plan_strategy, settings._replace(prepared=False))
    return OpenEnds(p, _plan_strategy(settings, p), once, settings.threads)


@remembered
def _plan_range(settings: Settings, p: Problem) -> Plan:
    """For the blocks of a reduction, whose lengths are known only as it runs."""
    return _plan_floats(settings, covering(p, settings))


def plan(p: Problem, settings: Settings, input_is_native: bool = True) -> Plan:
    """`input_is_native` says that the input is aligned and has exactly the problem's dtype."""
    if input_is_native and p.dtype == working_dtype(p.dtype):
        return _plan_floats(settings, p)
    planner = partial(_plan_range, settings)
    if p.dtype.kind == "i" and settings.strategy is None and native_integers.is_worthwhile(p):
        return native_integers.NativeIntegers(p, planner, settings.threads)
    lowering = {"c": Complex, "i": Integers}.get(p.dtype.kind, Lowered)
    return lowering(p, planner)
