"""A table as people and programs read it: for `autoconv show`."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table as Grid

from ..explanation import duration, plain
from ..runtime import code_cache
from ..strategies import STRATEGIES
from ..strategies.base import family_of
from ..table import storage
from ..table.buckets import Bucket
from ..table.storage import Entry, Table, TableError

NEAREST = 8  # rows that `--shape` shows
SAMPLE = 6  # rows under the summary


def _ranked(entry: Entry, prepared: bool) -> dict[str, int]:
    """Nanoseconds, fastest first. Ties go by the registry's order, as they do in the dispatcher."""
    names = [name for name in STRATEGIES if name in entry.timings]
    names += sorted(entry.timings.keys() - STRATEGIES.keys())
    times = [(name, int(entry.timings[name][not prepared])) for name in names]
    return dict(sorted(times, key=lambda pair: pair[1]))


class Row(NamedTuple):
    """One bucket's outcome, for `conv1d` or for prepared weights."""

    bucket: Bucket
    own: bool
    winner: str
    seconds: float
    runner_up: str | None  # the best of the other strategies
    margin: float | None
    estimated: bool  # the runner-up's time is scaled from a smaller problem

    @property
    def family(self) -> str:
        return family_of(self.winner)

    @classmethod
    def of(cls, bucket: Bucket, entry: Entry, prepared: bool) -> "Row":
        times = _ranked(entry, prepared)
        winner, *others = times
        row = cls(bucket, entry.own, winner, times[winner] / 1e9, None, None, False)
        for name in others:
            if family_of(name) != row.family:
                margin, estimated = times[name] / times[winner], bool(entry.timings[name].estimated)
                return row._replace(runner_up=name, margin=margin, estimated=estimated)
        return row


class Shown(NamedTuple):
    """The table to show, and what a user should know about it."""

    table: Table
    path: Path
    status: str
    warnings: list[str]


def _status(table: Table, path: Path) -> str:
    if path.resolve() == storage.reference_path().resolve():
        return "reference table; `autoconv tune` measures this machine"
    reason = table.outdated()
    if reason is None and storage.is_local(path):
        return "measured on this machine, and in use"
    return f"{reason or 'a copy'}; not in use"


def find(path: Path | None = None) -> Shown:
    """The table at `path`; or this machine's, else a stale one, else the reference."""
    warnings = [] if path else code_cache.warnings()
    for candidate in [path] if path else [*storage.stored_paths(), storage.reference_path()]:
        try:
            table = storage.load(candidate)
        except TableError as error:
            warnings.append(f"Cannot use {candidate}: {error}.")
            continue
        if table.is_foreign() and candidate not in (path, storage.reference_path()):
            warnings.append(f"Not using {candidate}: {table.outdated()}.")
            continue
        names = {name for entry in table.entries.values() for name in entry.timings}
        if unknown := sorted(names - STRATEGIES.keys()):
            warnings.append(f"Unknown strategies are never chosen: {', '.join(unknown)}.")
        if table.outdated() and not table.is_foreign():
            warnings.append(f"Not using {candidate}: {table.outdated()}. Run `autoconv tune`.")
        return Shown(table, candidate, _status(table, candidate), warnings)
    raise TableError(" ".join(warnings))


def select(
    table: Table,
    prepared: bool,
    shape: Sequence[int] | None,
    dtype: str | None,
    strategy: str | None,
) -> list[Row]:
    """The rows that pass the filters; with a shape, the nearest to it."""
    rows = [Row.of(bucket, entry, prepared) for bucket, entry in table.entries.items()]
    rows = [
        row
        for row in rows
        if dtype in (None, row.bucket.dtype) and strategy in (None, row.winner, row.family)
    ]
    if shape is None:
        return sorted(rows, key=lambda row: not row.own)

    def distance(row: Row) -> float:
        pairs = zip(row.bucket[:5], shape, strict=True)
        ratios = [max(a, 1) / b for a, b in pairs]
        if set(ratios) != {1}:  # options make it another problem, unless the sizes are the same
            ratios += row.bucket.options().values()
        return sum(math.log(ratio) ** 2 for ratio in ratios)

    return sorted(rows, key=distance)[:NEAREST]


def as_json(shown: Shown, rows: list[Row], prepared: bool) -> dict[str, Any]:
    def entry(row: Row) -> dict[str, Any]:
        times = _ranked(shown.table.entries[row.bucket], prepared)
        seconds = {name: nanoseconds / 1e9 for name, nanoseconds in times.items()}
        return row._asdict() | {"bucket": row.bucket._asdict(), "candidates": seconds}

    return {
        "path": str(shown.path),
        "status": shown.status,
        "warnings": shown.warnings,
        "machine": shown.table.machine._asdict(),
        "prepared": prepared,
        "buckets": [entry(row) for row in rows],
    }


def timed(prepared: bool) -> str:
    return "prepared weights" if prepared else "conv1d, packing included"


def _grid(*columns: str) -> Grid:
    """A column whose title ends in a space is set flush right."""
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for title in columns:
        grid.add_column(title.strip(), overflow="fold")
        if title.endswith(" "):
            grid.columns[-1].justify = "right"
    return grid


def _summary(rows: list[Row]) -> Grid:
    families = defaultdict(list)
    for row in rows:
        families[row.family].append(row)
    grid = _grid("strategy", "wins ", "median margin ", "median C_in,C_out,F,K")
    for family, won in sorted(families.items(), key=lambda item: -len(item[1])):
        margin = median(row.margin or 1 for row in won)
        sizes = (str(int(median(row.bucket.numbers()[i] for row in won))) for i in range(1, 5))
        grid.add_row(plain(family), str(len(won)), f"{margin:.2f}x", ",".join(sizes))
    return grid


def _listing(rows: list[Row]) -> Grid:
    grid = _grid("N,C_in,C_out,F,K", "type/threads", "winner", "time ", "runner-up", "margin ")
    for row in rows:
        bucket = row.bucket
        options = [f"{name[0]}{n}" for name, n in bucket.options().items()]
        options += [f"last:{bucket.channels_last}"] * (bucket.channels_last != "none")
        grid.add_row(
            " ".join([",".join(map(str, bucket[:5])), *options, *["*"] * row.own]),
            f"{bucket.dtype}/{bucket.threads}",
            plain(row.winner),
            duration(row.seconds),
            plain(row.runner_up or "-"),
            f"{'~' * row.estimated}{row.margin:.2f}x" if row.margin else "-",
        )
    return grid


def print_table(
    console: Console, shown: Shown, rows: list[Row], prepared: bool, summary: bool, everything: bool
) -> None:
    machine = shown.table.machine
    isa = machine.isa + " (forced)" * machine.forced_isa
    for line in (
        f"Table:   {shown.path}",
        f"Status:  {shown.status}",
        f"Machine: {machine.cpu}, {isa}, {machine.l2_bytes >> 10} KiB of level 2 cache",
        f"Buckets: {len(rows)} of {len(shown.table.entries)}; times are for {timed(prepared)}",
    ):
        console.print(plain(line), soft_wrap=True)
    if summary and rows:
        console.print("", _summary(rows))
    listed = rows[:SAMPLE] if summary and not everything else rows
    if listed:
        console.print("", _listing(listed))
        console.print("s stride, d dilation, g groups, i transposed phases, * yours, ~ estimate")
    if len(listed) < len(rows):
        others = len(rows) - len(listed)
        console.print(f"--all lists the other {others}; --shape, --dtype and --strategy filter.")
