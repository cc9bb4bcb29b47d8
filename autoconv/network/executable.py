"""A trace with its programs, one for each range of sizes, and the calls that run them."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import dispatch
from .arena import Arenas
from .arrays import result_allocator
from .choices import Chooser
from .graph import BATCH
from .program import Program
from .schedule import Schedule
from .sizes import evaluator
from .tracing import Trace

PROGRAMS_KEPT = 64  # for a trace
LENGTH_DIGITS, BATCH_DIGITS = 3, 4  # binary, in the top of a range; 3 makes four ranges an octave


def top(size: int, digits: int) -> int:
    spare = max(0, size.bit_length() - digits)
    return size + -size % (1 << spare)


def tops_of(symbols: Sequence[int]) -> tuple[int, ...]:
    return top(symbols[BATCH], BATCH_DIGITS), *(top(n, LENGTH_DIGITS) for n in symbols[1:])


class Call(NamedTuple):
    """For arguments of one shape."""

    program: Program
    batch: int
    sizes: tuple[int, ...]
    numbers: list[np.ndarray]
    allocators: list[Callable[[], tuple[np.ndarray, np.ndarray]]]
    finish: Callable[[list[np.ndarray]], Any]

    def compute(self, arrays: Sequence[np.ndarray], arenas: Arenas) -> Any:
        program, batch, sizes, numbers, allocators, finish = self
        results, views = [], [*arrays, *numbers]
        for allocate in allocators:
            result, view = allocate()
            results.append(result)
            views.append(view)
        arena = arenas.take(program.needs)
        program.run(arena, batch, False, views, sizes)
        arenas.give_back(arena)
        return finish(results)


class Executable:
    def __init__(self, trace: Trace, chooser: Chooser) -> None:
        self.trace, self.chooser, graph = trace, chooser, trace.graph
        self._numbers = [node for node in graph.nodes if node.operation == "number"]
        self._sizes = evaluator(
            [node.setting for node in self._numbers]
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
        return Program(self.schedule(tops, turned, threads), len(turned))

    def call(self, symbols: Sequence[int], turned: tuple[bool, ...], threads: int) -> Call:
        """`turned` says which arguments are channels-last."""
        program = self._program(tops_of(symbols), turned, threads, dispatch.predictor())
        sizes, allocators = iter(self._sizes(symbols)), []
        numbers = [np.full((), next(sizes), node.dtype) for node in self._numbers]
        for view, result in zip(self.trace.graph.outputs, self.trace.results, strict=True):
            batch = symbols[BATCH] if view.node.batched else 1
            length, shape = next(sizes), tuple([next(sizes) for _ in result.sizes])
            allocators.append(
                result_allocator(result, shape, (batch, view.channels, length), view.node.dtype)
            )
        return Call(
            program, symbols[BATCH], program.sizes(symbols), numbers, allocators, self.trace.finish
        )
