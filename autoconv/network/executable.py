"""A trace with its programs, one for each range of sizes, and the calls that run them."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import dispatch
from .arena import Arenas
from .arrays import Allocator, results_allocator
from .call_table import CallTable
from .choices import Chooser
from .graph import BATCH
from .program import Program
from .schedule import Schedule, tops_of
from .sizes import evaluator
from .tracing import Trace

PROGRAMS_KEPT = 64  # for a trace


class Call(NamedTuple):
    """For arguments of one shape."""

    program: Program
    batch: int
    sizes: tuple[int, ...]
    numbers: list[np.ndarray]
    allocate: Allocator
    finish: Callable[[list[np.ndarray]], Any]

    def compute(self, arrays: Sequence[np.ndarray], arenas: Arenas) -> Any:
        program, batch, sizes, numbers, allocate, finish = self
        (results, views), arena = allocate(), arenas.take(program.needs)
        program.run(arena, batch, False, (*arrays, *numbers, *views), sizes)
        arenas.give_back(arena)
        return finish(results)


class Executable:
    def __init__(self, trace: Trace, chooser: Chooser) -> None:
        self.trace, self.chooser, graph = trace, chooser, trace.graph
        numbers = [node for node in graph.nodes if node.operation == "number"]
        self._number_dtypes = [node.dtype for node in numbers]
        self._sizes = evaluator(
            [node.setting for node in numbers]
            + [
                size
                for view, result in zip(graph.outputs, trace.results, strict=True)
                for size in (view.length, *result.sizes)
            ]
        )
        self._program = lru_cache(PROGRAMS_KEPT)(self._make_program)

    def schedule(self, tops: tuple[int, ...], turned: tuple[bool, ...], threads: int) -> Schedule:
        outputs = [result.is_channels_last for result in self.trace.results]
        return Schedule.of_whole(self.trace.graph, tops, threads, self.chooser, turned, outputs)

    def _make_program(
        self, tops: tuple[int, ...], turned: tuple[bool, ...], threads: int, table: object
    ) -> Program:
        """`table` is only part of the key, so that tuning has its effect."""
        schedule = self.schedule(tops, turned, threads)
        return Program(schedule, CallTable(schedule.graph, len(turned)))

    def call(self, symbols: Sequence[int], turned: tuple[bool, ...], threads: int) -> Call:
        """`turned` says which arguments are channels-last."""
        program = self._program(tops_of(symbols), turned, threads, dispatch.predictor())
        sizes, shapes, trace = self._sizes(symbols), [], self.trace
        numbers = list(map(np.array, sizes, self._number_dtypes))
        at = len(numbers)
        for view, result in zip(trace.graph.outputs, trace.results, strict=True):
            whole = symbols[BATCH] if view.node.batched else 1, view.channels, sizes[at]
            shapes.append((sizes[at + 1 : (at := at + 1 + len(result.sizes))], whole))
        allocate = results_allocator(trace, shapes)
        return Call(
            program, symbols[BATCH], program.sizes(symbols), numbers, allocate, trace.finish
        )
