"""A tuning run: which buckets, in what order, for how long, and what came of it."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .. import dispatch
from ..explanation import counted, plain
from ..runtime import code_cache
from ..runtime.threads import get_num_threads
from ..table import storage
from ..table.buckets import Bucket
from . import ledger
from .grid import standard_buckets
from .progress import reporter
from .run import Run
from .shapes import buckets_of, recorded_buckets
from .timing import OutOfTime

FULL_BUCKETS, FULL_SECONDS = 1824, 230
QUICK_BUCKETS, QUICK_SECONDS = 228, 38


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
        lines = [
            *self.notes,
            f"Measured {counted(self.measured, 'bucket')} in {self.seconds:.1f} s.",
        ]
        if self.measured:
            lines.append(
                f"Tuning gained {self.gain - 1:.1%} over the reference table's choices "
                f"(geometric mean; at most {self.largest_gain:.2f}x)."
            )
        if self.remaining:
            advice = "the same command goes on from there" if self.measured else "allow more time"
            lines.append(f"The budget was too short for {self.remaining} more; {advice}.")
        elif not self.measured and not self.notes:
            lines.append("All were measured before; `--again` measures them afresh.")
        if self.path.exists():
            lines.append(f"Table: {self.path}")
        return "\n".join(map(plain, lines))


def _queue(run: Run, asked: list[Bucket], standard: int, again: bool) -> dict[Bucket, bool]:
    """The buckets to measure, most useful first, and whether each is the user's own."""
    queue = dict.fromkeys(asked or [b for b, entry in run.stored.items() if entry.own], True)
    queue |= {b: True for b in ledger.outdated_own_buckets() if not run.has(b, own=True)}
    for bucket in islice(standard_buckets(get_num_threads()), standard):
        queue.setdefault(bucket, False)
    if again:  # the table has the oldest entries first, so a run that was cut short goes on
        age = {bucket: place for place, bucket in enumerate(run.stored)}
        return dict(sorted(queue.items(), key=lambda item: age.get(item[0], -1)))
    return {bucket: own for bucket, own in queue.items() if not run.has(bucket, own)}


def tune(
    shapes: Iterable[Sequence[int]] = (),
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
        Measure only the first eighth of the standard buckets.
    budget : float, optional
        Stop after this many seconds, not counting `command`'s. The next run goes on from there.
    again : bool
        Measure buckets even if the table has them already, the oldest first.
    progress : bool
        Show progress on standard error.
    **options
        For `shapes`: ``stride``, ``padding``, ``dilation``, ``groups``, ``dtype``, ``transposed``,
        ``output_padding`` and ``channels_last``.

    Returns
    -------
    TuneResult
        It prints as the command's report.
    """
    if budget is not None and not (isinstance(budget, Real) and float(budget) > 0):
        raise ValueError(f"budget must be a positive number of seconds, not {budget!r}")
    if isinstance(command, str):
        raise TypeError(f"command must be a list of words, not the string {command!r}")
    if not isinstance(shapes, Iterable):
        raise TypeError(f"shapes must be a list of (N, C_in, C_out, F, K), not {shapes!r}")
    notes: list[str] = []
    start = time.monotonic()
    asked = [b for shape in shapes for b in buckets_of(shape, get_num_threads(), **options)]
    if options and not asked:
        raise ValueError(f"{', '.join(options)} can only be given with shapes")
    if command:
        ledger.start(notes)  # or a folder that cannot be written would waste the program's run
        spent = time.monotonic() - start
        asked += recorded_buckets(command, notes)
        start = time.monotonic() - spent

    standard, seconds = (QUICK_BUCKETS, QUICK_SECONDS) if quick else (FULL_BUCKETS, FULL_SECONDS)
    run = Run(start + float(budget or (math.inf if asked else seconds)), notes)
    queue = _queue(run, asked, 0 if asked else standard, again)
    try:
        with suppress(OutOfTime), reporter(progress) as report:
            if not asked:
                run.compile(report)
            run.work_through(queue, report)
    finally:
        run.save()
        dispatch.forget()
    dispatch.predictor()  # stores the table's digest, which a read-only copy could not
    gains = run.gains()
    return TuneResult(
        path=storage.local_path(),
        measured=len(run.measured),
        remaining=len(queue.keys() - run.measured.keys() - run.refused),
        seconds=time.monotonic() - start,
        gain=geometric_mean(gains),
        largest_gain=max(gains),
        notes=(*notes, *code_cache.warnings()),
    )
