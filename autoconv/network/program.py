"""A schedule with its plans made, ready to run in an arena: one step for each of its runs."""

from collections.abc import Callable, Sequence
from struct import Struct

import numpy as np

from ..kernels.launch_records import INHERITED
from ..problem import ceil_div
from ..runtime.steps import needs_of
from ..runtime.threads import caller, pool
from .arena import Arena, Needs
from .call_table import CallTable
from .run_launch import WORD, RunLaunch
from .schedule import Schedule
from .sizes import evaluator

TEAM = slice(len(INHERITED))


class Program:
    """Kernels hold addresses in its schedule and its launches, so it keeps both."""

    def __init__(self, schedule: Schedule, table: CallTable) -> None:
        self.schedule = schedule
        self.launches = [RunLaunch(*run, schedule, table) for run in schedule.runs]
        self._steps = tuple((launch.description,) for launch in self.launches)
        self._workers = max((launch.threads for launch in self.launches), default=1) - 1
        most = needs_of(launch.description for launch in self.launches)
        self._enter = most.as_builtin("steps.enter")
        self._write_table: Callable[..., None] = Struct(f"{table.words}q").pack_into
        self.needs = Needs(table.words, most.workspace_words, ceil_div(schedule.store.size, WORD))
        self.sizes = evaluator([at_the_end for at_the_end, _ in table.sizes])
        if table.progress:
            self.sizes_so_far = evaluator([before for _, before in table.sizes])

    def run(
        self,
        arena: Arena,
        batch: int,
        closing: bool,
        arrays: Sequence[np.ndarray],
        sizes: Sequence[int],
    ) -> None:
        """The arrays and the sizes are in the order of the `CallTable`."""
        self._write_table(arena.table_bytes, 0, batch, closing, *map(id, arrays), *sizes)
        if self._workers:
            arena.workspace[TEAM] = caller.workspace[TEAM]
            if pool.workers < self._workers and not caller.openmp:
                pool.grow(self._workers)
        self._enter(arena.workspace, arena.table, arena.store, self._steps)
