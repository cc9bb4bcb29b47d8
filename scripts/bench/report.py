"""Plain tables that fit a log of 120 columns."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

T = TypeVar("T")
console = Console(width=120, highlight=False, markup=False, emoji=False)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "us")
    )
    return f"{seconds * scale:.3g} {unit}"


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x" if ratio < 100 else f"{ratio:.0f}x"


def show(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A column whose heading starts with ">" is aligned right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for column in columns:
        justify = "right" if column.startswith(">") else "left"
        table.add_column(column.removeprefix(">"), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*("-" if cell is None else str(cell) for cell in row))
    console.print(f"\n{title}", style="bold")
    console.print(table)


def summarise(title: str, ratios: Iterable[tuple[str, object, float]]) -> None:
    """Print the geometric mean and the minimum of (group, case, ratio), by group and overall."""
    groups: dict[str, list[tuple[float, str]]] = {}
    for group, case, ratio in ratios:
        groups.setdefault(group, []).append((ratio, str(case)))
    if len(groups) > 1:
        groups["all"] = [entry for entries in groups.values() for entry in entries]
    rows = []
    for group, entries in groups.items():
        mean, (lowest, case) = geometric_mean(ratio for ratio, _ in entries), min(entries)
        rows.append((group, len(entries), times(mean), times(lowest), case))
    if rows:
        show(title, ["", ">cases", ">geometric mean", ">minimum", "at"], rows)


def versus(seconds: Mapping[str, float], ours: str, peer: str | None) -> tuple[str, str, str]:
    """Three cells: our time, how many times faster than the peer that is, and the peer."""
    ratio = seconds[peer] / seconds[ours] if peer else None
    return duration(seconds[ours]), times(ratio), peer or "-"


def progress(items: Sequence[T]) -> Iterable[T]:
    """A bar on a terminal, redrawn only between items so that it disturbs no timing."""
    errors = Console(stderr=True)
    with Progress(
        console=errors,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not errors.is_terminal,
    ) as bar:
        task = bar.add_task("Timing", total=len(items))
        for done, item in enumerate(items):
            bar.update(task, completed=done, refresh=True)
            yield item
