"""How far a tuning run is: a bar on a terminal, and a line now and then in a log."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

Report = Callable[[str, float], None]  # what is happening, and the share that is done


@contextmanager
def reporter(shown: bool) -> Iterator[Report]:
    console, shown_at = Console(stderr=True, quiet=not shown, highlight=False), -math.inf
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    live = shown and console.is_interactive
    # A thread that redraws the bar would disturb the timings.
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True)
    task = bar.add_task("", total=1)

    def report(text: str, done: float) -> None:
        nonlocal shown_at
        if time.monotonic() > shown_at + (0.25 if live else 10):
            shown_at = time.monotonic()
            if live:
                bar.update(task, description=text, completed=done, refresh=True)
            else:
                console.print(text)

    with bar if live else nullcontext():
        yield report
