"""Measuring a queue of buckets before a deadline, in a way that a kill loses little of."""

import math
import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from .. import dispatch, machine
from ..explanation import counted
from ..network.stage_steps import all_kernels
from ..problem import FLOAT32, FLOAT64, Problem
from ..runtime import arrays, linker
from ..strategies import STRATEGIES, partitions
from ..strategies.base import Strategy
from ..strategies.columns import MOST_VECTORS
from ..table import storage
from ..table.buckets import Bucket
from ..table.prediction import Predictor, digest
from ..table.storage import Entry, Table, Timing
from . import ledger
from .progress import Report
from .shapes import array_bytes, check_memory
from .timing import OutOfTime, measure

SAVE_EVERY = 5  # seconds
BLAS_SPIN = 0.12  # seconds for which its threads stay busy after a call
BLAS_SHARE = 0.2  # of the time that the other candidates took, at most
# About the most that `measure` does between two looks at the clock: calls of the best candidate,
# and making and checking the arrays.
CALLS_UNCHECKED, UNCHECKED_NS_A_BYTE = 12, 1


def compile_everything() -> Iterator[None]:
    """Load or compile every kernel, by planning problems that need them, one for each step."""
    for name in (
        "launch.run_together",
        "launch.serve",
        "steps.enter",
        "runs.task",
        "launch.call_in_default_mode",
    ):
        linker.address(name, 4)
        yield
    steps_of_bands = (f"bands.{step}_task" for step in ("transform", "judge", "invert", "add"))
    for name in "integers.task", *steps_of_bands:
        linker.address(name, 8)
        yield
    copies: list[tuple[Any, Any]] = [*arrays.CONVERSIONS, (FLOAT32, FLOAT32), (FLOAT64, FLOAT64)]
    for source, to in copies:
        arrays.copy(np.empty(arrays.WORTH_A_KERNEL, to), np.ones(arrays.WORTH_A_KERNEL, source))
        yield
    for dtype in (FLOAT32, FLOAT64):
        tasks = "overlap_add.task", "guard.ends_task", "boxes.task", "polyphase.task"
        movers = product(["boxes.mover"], ("float32", "float64", "uint8"), (False, True))
        for task, *variant in *zip(tasks), *movers, *all_kernels():
            linker.address(str(task), dtype.itemsize, *variant)
            yield
        lanes = machine.isa().lanes(dtype.itemsize)
        for groups, c_out in (2, 1), *((1, n * lanes) for n in range(1, MOST_VECTORS + 1)):
            STRATEGIES["direct:channels"].plan(
                Problem(1, groups, 1, c_out, 8, 8, 1, dtype=dtype), 1
            )
            yield
        for step in partitions.STEPS:
            linker.address(f"partitions.{step}_task", dtype.itemsize)
            yield
        for strategy in STRATEGIES.values():
            for rows in range(1, machine.isa().tile_rows + 1):
                p = Problem(1, 1, 1, rows, 9 * lanes, lanes, 9, dilation=lanes, dtype=dtype)
                strategy.plan(p, 1).pack(np.resize([-0.5], (rows, 1, 9)), None)
                yield


def untimed(bucket: Bucket, timings: dict[str, Timing], blas: bool) -> list[Strategy]:
    """The bucket's candidates, of those that use BLAS or those that do not, without a time."""
    allowed = dispatch.within_thread_limit(bucket.threads)
    missing = [s for s in allowed if s.uses_blas == blas and s.name not in timings]
    return [strategy for strategy in missing if strategy.applies(bucket.problem())]


class Run:
    """Measures buckets, and stores them every few seconds."""

    def __init__(self, deadline: float, notes: list[str]) -> None:
        start = time.monotonic()
        self.notes = notes
        self.stored = ledger.start(notes).entries
        self.reference = storage.reference()
        self.untuned = Predictor(digest(Table(), self.reference))
        self.measured: dict[Bucket, Entry] = {}
        self.refused: set[Bucket] = set()
        # The last run may have been stopped before it came to BLAS.
        self.unsaved = {b: e for b, e in self.stored.items() if untimed(b, e.timings, blas=True)}
        self.saved_at = time.monotonic()
        # Finishing reads and digests the tables too, and saves one.
        self.deadline = deadline - (self.saved_at - start)
        self.saving_takes = self.saved_at - start

    def has(self, bucket: Bucket, own: bool) -> bool:
        """Whether an earlier run measured this bucket, with all of today's candidates."""
        entry = self.stored.get(bucket)
        return entry is not None and entry.own >= own and not untimed(bucket, entry.timings, False)

    def time_left(self) -> float:
        return self.deadline - self.saving_takes - time.monotonic()

    def compile(self, report: Report) -> None:
        report("Compiling kernels", 0)
        longest, last = 0.0, time.monotonic()
        for _ in compile_everything():
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
            if self.time_left() < longest:  # a step cannot be cut short
                raise OutOfTime

    def work_through(self, queue: dict[Bucket, bool], report: Report) -> None:
        """`queue` says of each bucket whether it is the user's own."""
        start = self.saved_at = time.monotonic()
        if queue:
            report(f"Measuring {counted(len(queue), 'bucket')}", 0)
        for done, (bucket, own) in enumerate(queue.items(), 1):
            self._add(bucket, own)
            unsaved_for = time.monotonic() - self.saved_at
            if unsaved_for > min(SAVE_EVERY, self.time_left() / BLAS_SHARE):
                self._time_blas()
                self.save()
                time.sleep(max(0, BLAS_SPIN - self.saving_takes))
            needed = (time.monotonic() - start) / done * (len(queue) - done)
            left = max(0, min(needed, self.time_left()))
            measured = f"Measured {len(self.measured)} of {len(queue)} buckets"
            report(f"{measured}, {left:.0f} s left", done / len(queue))
        self._time_blas()

    def _add(self, bucket: Bucket, own: bool) -> None:
        if timings := self._measure(bucket, {}, blas=False):
            self.measured[bucket] = self.unsaved[bucket] = Entry(timings, own)

    def _time_blas(self) -> None:
        """Apart from the others, since its spinning threads would slow whatever came next."""
        for bucket, (timings, _) in self.unsaved.items():
            timings |= self._measure(bucket, timings, blas=True)

    def _measure(self, bucket: Bucket, known: dict[str, Timing], blas: bool) -> dict[str, Timing]:
        best_ns = min((timing.one_shot_ns for timing in known.values()), default=math.inf)
        try:
            check_memory(bucket)
            p, strategies = bucket.problem(), untimed(bucket, known, blas)
            if not strategies:
                return {}
            expected = self.untuned.nanoseconds(p, bucket.threads, False, strategies, True)
            calls_ns = CALLS_UNCHECKED * min([best_ns, *expected.values()])
            unchecked = (calls_ns + UNCHECKED_NS_A_BYTE * array_bytes(bucket)) * 1e-9
            if 0 < self.time_left() < unchecked:  # a smaller one may still fit
                return {}
            deadline = self.deadline - self.saving_takes - unchecked
            timings = measure(bucket, strategies, deadline, best_ns)
        except MemoryError as error:
            self.notes.append(f"Left out: {error}.")
            self.refused.add(bucket)
            return {}
        for name in sorted({strategy.name for strategy in strategies} - set(timings)):
            self.notes.append(f"{name} gave a wrong result for {bucket}, and was left out.")
        return timings

    def save(self) -> None:
        start = time.monotonic()
        if self.unsaved:
            ledger.add(self.unsaved, self.reference, self.notes)
            self.saving_takes = time.monotonic() - start
        self.unsaved, self.saved_at = {}, time.monotonic()

    def gains(self) -> list[float]:
        """The time of the reference table's choice over the best, with and without packing."""
        gains = []
        for bucket, (timings, _) in self.measured.items():
            for mode, prepared in enumerate((True, False)):
                settings = dispatch.Settings(bucket.threads, prepared)
                choice = dispatch.choose(bucket.problem(), settings, self.untuned).name
                if choice in timings:
                    gains.append(timings[choice][mode] / min(t[mode] for t in timings.values()))
        return gains or [1.0]
