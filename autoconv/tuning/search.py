"""A tuning run: which buckets, in what order, for how long, and what came of it."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from .. import dispatch, machine
from ..problem import FLOAT32, FLOAT64, Problem
from ..runtime import linker
from ..runtime.threads import get_num_threads
from ..strategies import STRATEGIES
from ..table import storage
from ..table.buckets import Bucket
from ..table.prediction import Predictor, digest
from ..table.storage import Entry, Table
from . import ledger
from .grid import standard_buckets
from .shapes import buckets_of, recorded_buckets
from .timing import OutOfTime, measure

FULL_BUCKETS, FULL_SECONDS = 1360, 230
QUICK_BUCKETS, QUICK_SECONDS = 272, 38
SAVE_EVERY = 5  # seconds
BLAS_SPIN = 0.12  # seconds for which its threads stay busy after a call
COMPILE_ALL_FROM = 25  # seconds of budget; a shorter run compiles only what it measures


@dataclass(frozen=True)
class TuneResult:
    """What a run of `tune` did."""

    path: Path  #: of the table
    measured: int  #: buckets, in this run
    remaining: int  #: buckets that the budget left for the next run
    seconds: float
    gain: float  #: geometric mean speed-up over the reference table's choices, on those measured
    largest_gain: float
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [*self.notes, f"Measured {self.measured} buckets in {self.seconds:.0f} s."]
        if self.measured:
            lines.append(
                f"On them, tuning gained {self.gain - 1:.1%} over the reference table's choices "
                f"(geometric mean; at most {self.largest_gain:.2f}x)."
            )
        if self.remaining:
            lines.append(f"{self.remaining} are left; the next run goes on with them.")
        elif not self.measured:
            lines.append("All were measured before; `--again` measures them afresh.")
        return "\n".join([*lines, f"Table: {self.path}"])


def compile_everything() -> Iterator[None]:
    """Load or compile every kernel, by planning problems that need them, one for each step."""
    for name in ("launch.run_together", "launch.serve"):
        linker.address(name, 4)
    for dtype in (FLOAT32, FLOAT64):
        linker.address("copy.task", dtype.itemsize)
        for strategy in STRATEGIES.values():
            for rows in range(1, machine.isa().tile_rows + 1):
                p = Problem(1, 1, 1, rows, 16, 8, 9, dtype=dtype)
                strategy.plan(p, 1).pack(np.ones((rows, 1, 9), dtype), None)
                yield


def _gains(entries: dict[Bucket, Entry]) -> list[float]:
    untuned, gains = Predictor(digest(Table(), storage.reference())), []
    for bucket, (timings, _) in entries.items():
        for mode, prepared in enumerate((True, False)):
            choice = dispatch.choose(
                bucket.problem(), dispatch.Settings(bucket.threads, prepared), untuned
            )
            if choice.name in timings:
                gains.append(timings[choice.name][mode] / min(t[mode] for t in timings.values()))
    return gains or [1.0]


class Run:
    """Measures buckets, and stores them every few seconds so that a kill loses little."""

    def __init__(self, deadline: float, notes: list[str]) -> None:
        self.deadline, self.notes = deadline, notes
        self.entries: dict[Bucket, Entry] = {}
        self.unsaved: dict[Bucket, Entry] = {}
        self.saved_at, self.saving_takes = time.monotonic(), 0.2

    def _measure(self, bucket: Bucket, blas: bool, best_ns: float = math.inf) -> dict[str, Any]:
        strategies = [
            strategy
            for strategy in dispatch.applicable(bucket.problem())
            if strategy.uses_blas == blas
            and strategy in dispatch.within_thread_limit(bucket.threads)
        ]
        timings = measure(bucket, strategies, self.deadline - self.saving_takes, best_ns)
        for name in {strategy.name for strategy in strategies} - set(timings):
            self.notes.append(f"{name} gave a wrong result for {bucket}, and was left out.")
        return timings

    def add(self, bucket: Bucket, own: bool) -> None:
        self.entries[bucket] = self.unsaved[bucket] = Entry(self._measure(bucket, False), own)
        if time.monotonic() > self.saved_at + SAVE_EVERY:
            self.time_blas()
            self.save()
            time.sleep(max(0, BLAS_SPIN - self.saving_takes))

    def time_blas(self) -> None:
        """Apart from the others, since its spinning threads would slow whatever came next."""
        for bucket, (timings, _) in self.unsaved.items():
            timings |= self._measure(bucket, True, min(t.one_shot_ns for t in timings.values()))

    def save(self) -> None:
        start = time.monotonic()
        if self.unsaved:
            ledger.add(self.unsaved, self.notes)
        self.unsaved, self.saved_at = {}, time.monotonic()
        self.saving_takes = self.saved_at - start


def tune(
    shapes: Sequence[Sequence[int]] = (),
    *,
    command: Sequence[str] = (),
    quick: bool = False,
    budget: float | None = None,
    again: bool = False,
    progress: bool = True,
    **options: Any,
) -> TuneResult:
    """Time every strategy on this machine, and add the results to its table.

    Parameters
    ----------
    shapes : sequence of (N, C_in, C_out, F, K)
        Tune these problems rather than the standard buckets.
    command : sequence of str
        Run this program, and tune the problems that it calls.
    quick : bool
        Measure only the first fifth of the standard buckets.
    budget : float, optional
        Stop after this many seconds. The next run goes on from there.
    again : bool
        Measure standard buckets that the table has already.
    progress : bool
        Show progress on standard error.
    **options
        For `shapes`: ``stride``, ``padding``, ``dilation``, ``groups``, ``dtype``, ``transposed``.
    """
    if budget is not None and not (isinstance(budget, int | float | np.number) and budget > 0):
        raise ValueError(f"budget must be a positive number of seconds, not {budget!r}")
    if options and not len(shapes):
        raise ValueError(f"{', '.join(options)} can only be given with shapes")
    if isinstance(command, str):
        raise TypeError(f"command must be a list of words, not the string {command!r}")
    threads, notes = get_num_threads(), list[str]()
    own = [bucket for shape in shapes for bucket in buckets_of(shape, threads, **options)]
    own += recorded_buckets(command, notes) if command else []

    start = time.monotonic()
    stored = ledger.add({}, notes).entries  # fails now, not minutes later, if it cannot write
    standard = (
        []
        if own
        else list(islice(standard_buckets(threads), QUICK_BUCKETS if quick else FULL_BUCKETS))
    )
    if budget is None:
        budget = math.inf if own else QUICK_SECONDS if quick else FULL_SECONDS
    earlier = [
        bucket for bucket, entry in stored.items() if entry.own
    ] + ledger.outdated_own_buckets()
    own += [bucket for bucket in earlier if again or bucket not in stored]
    queue = dict.fromkeys(own, True)
    queue |= {b: False for b in standard if b not in queue and (again or b not in stored)}

    run = Run(start + budget, notes)
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    try:
        with Progress(
            *columns, console=Console(stderr=True), disable=not progress, auto_refresh=False
        ) as bar:
            _work_through(
                queue, run, bar, compile_all=bool(standard) and budget >= COMPILE_ALL_FROM
            )
    except OutOfTime:
        pass
    finally:
        run.save()
        dispatch.forget()
    gains, measured = _gains(run.entries), len(run.entries)
    return TuneResult(
        *(storage.local_path(), measured, len(queue) - measured, time.monotonic() - start),
        *(geometric_mean(gains), max(gains), tuple(notes)),
    )


def _work_through(queue: dict[Bucket, bool], run: Run, bar: Progress, compile_all: bool) -> None:
    task, shown_at = bar.add_task("Compiling kernels", total=len(queue)), -math.inf
    for _ in compile_everything() if compile_all else ():
        if time.monotonic() > run.deadline:
            raise OutOfTime
    start = time.monotonic()
    for done, (bucket, own) in enumerate(queue.items(), 1):
        run.add(bucket, own)
        now = time.monotonic()
        left = max(0, min((now - start) / done * (len(queue) - done), run.deadline - now))
        text = f"Measured {done} of {len(queue)} buckets, {left:.0f} s left"
        bar.update(task, completed=done, description=text)
        if bar.console.is_terminal and now > shown_at + 0.25:
            shown_at = now
            bar.refresh()
        elif not bar.console.is_terminal and not bar.disable and now > shown_at + 10:
            shown_at = now
            bar.console.print(text)  # a log gets a line now and then
    run.time_blas()
