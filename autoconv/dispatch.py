"""From a Problem to a Plan: lower its type, ask the table, and plan the winner."""

import json
import os
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from . import machine
from .problem import Problem
from .reductions import native_integers
from .reductions.complex import Complex
from .reductions.dtypes import Lowered, working_dtype
from .reductions.integers import Integers
from .reductions.open_ends import OpenEnds, ends
from .reductions.turned import Turned
from .strategies import STRATEGIES, available_strategies
from .strategies.base import Plan, Strategy
from .table.buckets import Bucket
from .table.loading import load_predictor
from .table.prediction import Predictor

RECORD_VARIABLE = "AUTOCONV_RECORD"  # names a file; set by `autoconv tune -- command`
PLANS_KEPT = 2048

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
    """What a choice depends on, beside the problem."""

    threads: int
    prepared: bool  # packing is paid for already
    strategy: str | None = None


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


def _contenders(p: Problem, settings: Settings, by: Predictor | None = None) -> dict[str, float]:
    """Nanoseconds for the likely winners: of those asked for, if any of them applies."""
    threads, prepared, strategy = settings
    predict, possible = (
        partial((by or predictor()).nanoseconds, p, threads, prepared),
        _for_dtype(p),
    )
    times = predict([s for s in named(strategy) if s in possible], True) if strategy else {}
    if not times:
        allowed = within_thread_limit(threads) if possible is _ALL else possible
        times = predict(allowed, False) or predict(allowed, True)
    return times


def choose(p: Problem, settings: Settings, by: Predictor | None = None) -> Strategy:
    times = _contenders(p, settings, by)
    return STRATEGIES[min(times, key=times.__getitem__)]


def turns(p: Problem, settings: Settings) -> bool:
    """Whether turning channels-last arrays first is expected to beat every candidate on them."""
    channels_last = p.channels_last_input or p.channels_last_output
    if not channels_last or settings.strategy or not p.stores_plainly:
        return False

    def fastest(problem: Problem) -> float:
        return min(_contenders(problem, settings).values())

    return Turned.nanoseconds(p, settings.threads, fastest) < fastest(p)


def _record(p: Problem, threads: int) -> None:
    if (path := os.environ.get(RECORD_VARIABLE)) and p.dtype.char in "fd":
        with open(path, "a") as file:
            file.write(json.dumps(Bucket.of(p, threads)) + "\n")


@remembered
def _plan_strategy(settings: Settings, p: Problem) -> Plan:
    _record(p, settings.threads)
    if turns(p, settings):
        return Turned(p, partial(_plan_strategy, settings))
    return choose(p, settings).plan(p, settings.threads)


def _plan_floats(settings: Settings, p: Problem) -> Plan:
    if not p.open_ends:
        return _plan_strategy(settings, p)
    if not ends(p):
        return _plan_strategy(settings, p._replace(open_ends=0))
    once = partial(_plan_strategy, settings._replace(prepared=False))
    return OpenEnds(p, _plan_strategy(settings, p), once, settings.threads)


def plan(p: Problem, settings: Settings, input_is_native: bool = True) -> Plan:
    """`input_is_native` says that the input is aligned and has exactly the problem's dtype."""
    if input_is_native and p.dtype == working_dtype(p.dtype):
        return _plan_floats(settings, p)
    planner = partial(_plan_floats, settings)
    if p.dtype.kind == "i" and settings.strategy is None and native_integers.is_worthwhile(p):
        return native_integers.NativeIntegers(p, planner, settings.threads)
    lowering = {"c": Complex, "i": Integers}.get(p.dtype.kind, Lowered)
    return lowering(p, planner)
