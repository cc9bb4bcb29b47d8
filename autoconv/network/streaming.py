"""A graph made ready for streams: one run, which goes as far as the samples so far allow.

Its signals' lengths are multiples of one symbol, the clock. What each stage can have finished by a
time on that clock is a size like any other, and the bounds of those sizes give the room it needs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from math import ceil, floor
from typing import Any

import numpy as np

from .. import machine
from ..lazy import cached_property
from ..problem import ZEROS, round_up
from .arena import Arenas
from .call_table import CallTable
from .choices import Chooser
from .executable import Executable
from .graph import BATCH, POINTWISE, SOURCES, Graph, Node, View
from .pacing import Pace, Pacing, room_for, wanted_outputs
from .partitions import in_parts
from .program import Program
from .recording import Recording
from .schedule import Schedule, given_layouts
from .sizes import Assumptions, Size, bounds, evaluator, greatest, least, period, symbol
from .stages import Run, Stage, staged, with_own_outputs
from .teams import Team, cycles_an_output, cycles_if_shared
from .tracing import ORDINARY_ORDER, Argument, Result, Trace, trace

CLOCK = 1  # the symbol
LONG_TIME = 2**12 * 3**3 * 5**2 * 7**2  # is traced, and divides by the strides of any usual network
LONGEST_PERIOD = 1 << 16
PROGRAMS_KEPT = 16
LONE_LAYER = 2  # stages, with the copy of its chunk; its plan knows when threads repay


def _following(graph: Graph) -> set[Node]:
    """The nodes that go on as the signals do, or come from one that does."""
    found: set[Node] = set()
    for node in graph.nodes:
        varies = node.setting if node.operation == "number" else node.length
        if not isinstance(varies, int) or any(view.node in found for view in node.reads):
            found.add(node)
    return found


def _refuse(name: str, reason: str = "it needs the whole signal") -> None:
    raise ValueError(f"the network cannot be streamed because of {name}: {reason}")


def check_is_local(traced: Trace) -> None:
    following = _following(traced.graph)
    slices = "a slice of time", "where it starts or ends depends on the signal's length"
    for node in (node for node in traced.graph.nodes if node in following):
        if node.operation == "number":
            continue
        for view in (view for view in node.reads if view.node in following):
            if not node.window.is_local:
                _refuse(node.name + " with circular padding" * (node.window.mode != ZEROS))
            if view.node.operation == "number":
                _refuse(node.name, "it uses the signal's length")
            if not (view.moves and isinstance(view.shift, int)) or isinstance(view.length, int):
                _refuse(*slices)
            if not node.reads_locally(view):
                _refuse(node.name)
    for view, result in zip(traced.graph.outputs, traced.results, strict=True):
        if not isinstance(view.shift, int) or (
            view.node in following and isinstance(view.length, int)
        ):
            _refuse(*slices)
        if result.time_axis is None or isinstance(view.length, int):
            _refuse("a result", "it has no axis of time")


def _rate(size: Size) -> Fraction:
    return bounds(size).slopes.get(CLOCK, Fraction(0))


def _check_keeps_pace(run: Run) -> None:
    """Otherwise history would pile up, or outputs would be given that a later sample takes back."""
    for stage in run.stages:
        for view in (view for view in stage.reads if view.node in run.producers):
            if not _rate(view.node.length) == _rate(view.length) == stage.rate * stage.window.pace:
                _refuse(stage.last.name, "its lengths do not grow in proportion to the signal's")
    lengths = list({size for s in run.stages for size in (s.length, *(v.length for v in s.reads))})
    at = evaluator(lengths)
    times = range(LONG_TIME, LONG_TIME + min(period(lengths), LONGEST_PERIOD) + 1)
    if (np.diff([at((1, time)) for time in times], axis=0) < 0).any():
        _refuse("a slice of time", "a longer signal can make it shorter")


class Progress:
    """How many samples of each stage and view are settled at a time on the clock."""

    def __init__(self, run: Run, outputs_from: Callable[[Stage, Size], Size]) -> None:
        self._run, self._of_stages = run, dict[Stage, Size]()
        for stage in run.stages:
            done = stage.length
            for view in stage.reads:
                if view.node in run.producers:
                    done = least(done, outputs_from(stage, self(view)))
            lead = stage.last.lead
            self._of_stages[stage] = done // lead * lead

    def __call__(self, of: Stage | View) -> Size:
        if isinstance(of, Stage):
            return self._of_stages[of]
        if of.node not in self._run.producers:
            return of.length
        return least(of.length, self(self._run.producers[of.node]) - of.shift)


def _exactly(stage: Stage, samples: Size) -> Size:
    """There is no output until the samples that the left padding is made from have come."""
    window = stage.window
    outputs, needed = window.outputs_from(samples), window.margins[0]
    if not window.wait:
        return outputs
    at_once = ceil(bounds(window.outputs_from(needed)).high)  # when the last of them comes
    gate = (samples - needed + 1) * max(1, at_once)
    # It stays above the bound that room is made for, also where it is negative.
    return least(outputs, greatest(gate, _at_least(stage, samples)))


def _at_least(stage: Stage, samples: Size) -> Size:
    return stage.window.outputs_from(samples - stage.window.wait)


def _at_most(stage: Stage, samples: Size) -> Size:
    return stage.window.outputs_from(samples)


class Streaming:
    """For a trace that is local in time. It is shared by all streams of the same arguments."""

    def __init__(
        self,
        traced: Trace,
        inputs: int,
        chooser: Chooser,
        cuts_kernels: bool = True,
        time: int = LONG_TIME,
    ) -> None:
        self.trace, self.chooser, self.inputs, self._time = traced, chooser, inputs, time
        graph = self._with_held_inputs(traced.graph)
        self.graph = with_own_outputs(_with_history(in_parts(graph) if cuts_kernels else graph))
        rates = {n: _rate(n.length) for n in self.graph.nodes if n.operation not in SOURCES}
        self.run = Run(
            staged(rates, self.graph.readers()), {view.node for view in self.graph.outputs}
        )
        _check_keeps_pace(self.run)
        self.outputs = [
            next(s for s in self.run.stages if s.last is v.node) for v in self.graph.outputs
        ]
        lengths = {n.setting: n.length for n in self.graph.nodes if n.operation == "input"}
        self.rates = [int(_rate(lengths.get(position, 0))) for position in range(inputs)]
        self.longest_step = lru_cache(PROGRAMS_KEPT)(self._longest_step)
        self.program = lru_cache(PROGRAMS_KEPT)(self._make_program)

    def _with_held_inputs(self, graph: Graph) -> Graph:
        """What does not follow the signals is computed once, and then given as further inputs."""
        following = _following(graph)
        reads = (view.node for node in graph.nodes if node in following for view in node.reads)
        held = list(
            dict.fromkeys(n for n in reads if n not in following and n.operation not in SOURCES)
        )
        self._held = Graph.leading_to([node.whole for node in held], graph.nodes)

        def rule(old: Node, _: Node) -> View | None:
            if old not in held:
                return None
            sizes = old.batched, old.channels, old.length, old.dtype
            return Node("input", (), *sizes, setting=self.inputs + held.index(old)).whole

        return graph.rewritten(rule)

    @cached_property
    def _held_executable(self) -> Executable:
        results = [
            Result(ORDINARY_ORDER, [_batch_of(v), v.channels, v.length], None, False)
            for v in self._held.outputs
        ]
        return Executable(Trace(self._held, results, list, []), self.chooser)

    def held_values(
        self, arrays: Sequence[np.ndarray], batch: int, threads: int
    ) -> list[np.ndarray]:
        if not self._held.outputs:
            return []
        call = self._held_executable.call((batch, 0), (False,) * len(arrays), threads)
        return call.compute(arrays, Arenas())

    def serves_batch(self, batch: int) -> bool:
        return self.trace.serves((batch, self._time))

    def could_be_held(self, position: int) -> bool:
        """Whether repeating one sample of an argument is the same as holding it."""
        alone: set[Node] = set()
        for node in self.trace.graph.nodes:
            sources = [view.node for view in node.reads if view.node.operation != "constant"]
            if (node.operation == "input" and node.setting == position) or (
                sources and alone.issuperset(sources)
            ):
                alone.add(node)
        return all(node.window == POINTWISE for node in alone)

    def _longest_step(self, batch: int, threads: int) -> int:
        """On the clock. A longer chunk is taken in pieces, so that the state stays small."""
        wanted, stages = wanted_outputs(self.run), self.run.stages
        widest = max(s.rate * s.last.channels * s.last.dtype.itemsize for s in stages) * max(
            batch, 1
        )
        efficient = max(threads * wanted[stage] / stage.rate for stage in stages)
        return max(1, int(min(efficient, machine.profile().last_level / widest)))

    @cached_property
    def _progress(self) -> Progress:
        return Progress(self.run, _exactly)

    @cached_property
    def _out_of_step(self) -> set[tuple[Stage, Stage]]:
        run, progress = self.run, self._progress
        pairs = ((run.producers[n], reader) for n in run.producers for reader, _ in run.readers[n])
        return {(stage, reader) for stage, reader in pairs if progress(stage) != progress(reader)}

    @cached_property
    def _histories(self) -> dict[Node, tuple[int, int]]:
        """What each local value may hold between two chunks, and when the signal has ended."""
        soonest, latest, found = Progress(self.run, _at_most), Progress(self.run, _at_least), {}

        def least_done(stage: Stage) -> int:
            return min(0, floor(bounds(latest(stage)).low))

        for node, stage in self.run.producers.items():
            needed = least_done(stage)
            for reader, view in self.run.readers[node]:
                first = reader.window.first_read(least_done(reader)) + view.shift - 1
                needed = min(needed, first - reader.window.margins[1])
            ends = bounds(soonest(stage)).high, bounds(stage.length).high
            found[node] = max(0, ceil(ends[0]) - needed), max(0, ceil(max(ends)) - needed)
        return found

    def _make_program(self, batch: int, longest: int, threads: int, table: object) -> Program:
        """For chunks of up to `longest` on the clock. `table` is only part of the key."""
        fresh = {stage: max(1, ceil(stage.rate * longest)) for stage in self.run.stages}
        paces = {stage: Pace(round_up(most, stage.last.lead)) for stage, most in fresh.items()}
        each = [batch * cycles_an_output(stage) * outputs for stage, outputs in fresh.items()]
        if len(each) > LONE_LAYER and cycles_if_shared(each, threads) >= sum(each):
            threads = 1
        rooms = {}
        for node, (history, at_end) in self._histories.items():
            room = room_for(history + fresh[self.run.producers[node]], history)
            rooms[node] = room._replace(capacity=room.capacity + at_end - history)
        inputs = self.inputs + len(self._held.outputs)
        turned = [result.is_channels_last for result in self.trace.results]
        layouts = given_layouts(self.graph, [False] * inputs, turned)
        pacing = Pacing(paces, rooms, Team(max(batch, 1), threads), out_of_step=self._out_of_step)
        schedule = Schedule(
            self.graph,
            [(self.run, pacing)],
            (batch, longest),
            (),
            self.chooser,
            layouts,
        )
        ends = [(stage.length, self._progress(stage)) for stage in self.outputs]
        totals = [(greatest(length, 0), greatest(so_far, 0)) for length, so_far in ends]
        return Program(schedule, CallTable(self.graph, inputs, self._progress, totals))


def _batch_of(view: View) -> Size:
    return symbol(BATCH) if view.node.batched else 1


def _with_history(graph: Graph) -> Graph:
    """Each signal is first copied to a local value, since its chunk is gone by the next call."""

    def rule(_: Node, node: Node) -> View | None:
        if node.operation != "input" or isinstance(node.length, int):
            return None
        return replace(node, operation="gather", reads=(node.whole,), name="a chunk").whole

    return graph.rewritten(rule)


def _time_that_fits(recording: Recording) -> int | None:
    """A later one at which the lengths that failed to meet do, and all that was assumed holds."""
    (batch, time), lengths = recording.assumptions.example, recording.meeting
    gaps = [length - lengths[0] for length in lengths[1:]]
    if not any(map(recording.assumptions.value, gaps)):
        return None
    margins = [*gaps, *(-gap for gap in gaps), *recording.assumptions.not_negative]
    at, later = evaluator(margins), range(time + 1, time + min(period(margins), LONGEST_PERIOD))
    return next((each for each in later if min(at((batch, each))) >= 0), None)


def streaming_of(
    function: Callable[..., Any], arguments: Sequence[Argument], batch: int, chooser: Chooser
) -> Streaming:
    """Where two paths meet only at some lengths, as in a U-Net, one of those is found."""
    time = LONG_TIME
    while True:
        recording = Recording(Assumptions((batch, time)))
        try:
            traced = trace(function, arguments, recording)
            break
        except ValueError:
            if (better := _time_that_fits(recording)) is None:
                raise
            time = better
    check_is_local(traced)
    return Streaming(traced, len(arguments), chooser, time=time)
