"""The one way that calls are timed."""

import os
import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from threadpoolctl import threadpool_limits

import autoconv

Call = Callable[[], Any]

ALL_THREADS = autoconv.get_num_threads()
_TASKS = Path("/proc/self/task")


def use_threads(count: int) -> None:
    """Set autoconv's and BLAS's threads; the other peers copy autoconv's count when built."""
    autoconv.set_num_threads(count)
    threadpool_limits(count, user_api="blas")


def elapsed(call: Call, repeats: int = 1) -> float:
    """Mean seconds of some calls in a row."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def race(calls: Mapping[str, Call], rounds: int = 5, turn: float = 0.02) -> dict[str, float]:
    """Seconds a call for each contestant: the median of its best turn.

    Rounds are interleaved and shuffled so that a noisy spell hits everyone. Noise only adds time,
    and so does compiling in a first call, hence the best turn.
    """
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name in random.sample(list(calls), len(calls)):
            settle()
            best[name] = min(best[name], _turn(calls[name], turn))
    return best


def quickest(calls: Sequence[Call]) -> Call:
    """The fastest of several ways to do one thing."""
    if len(calls) == 1:
        return calls[0]
    seconds = race({str(i): call for i, call in enumerate(calls)}, rounds=2, turn=0.01)
    return calls[int(min(seconds, key=seconds.__getitem__))]


def _turn(call: Call, seconds: float) -> float:
    samples, repeats = [], 1
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        samples.append(elapsed(call, repeats))
        repeats = int(5e-5 / max(samples[-1], 1e-7)) + 1  # keeps the clock's own cost out
    return median(samples)


def settle() -> None:
    """Wait until the last contestant's threads stop spinning, or they would slow the next."""
    if not _TASKS.is_dir():
        time.sleep(0.05)
        return
    deadline = time.perf_counter() + 0.3
    while _others_running() and time.perf_counter() < deadline:
        time.sleep(0.001)


def _others_running() -> bool:
    for task in set(os.listdir(_TASKS)) - {str(threading.get_native_id())}:
        with suppress(OSError):  # the thread may have ended
            if (_TASKS / task / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                return True
    return False
