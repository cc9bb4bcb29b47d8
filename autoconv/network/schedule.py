"""Everything that is decided about a network for a range of sizes, before any plan is made."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..lazy import cached_property
from ..problem import FLOAT32, FLOAT64, top_of
from ..runtime.launcher import useful_threads
from ..table.prediction import NANOSECONDS_A_CYCLE
from .arena import LINE, Lifetime, Shape, placed
from .choices import Choice, Chooser, Layouts, Place, places_in, problem_of
from .graph import BATCH, Graph, Node
from .pacing import Pacing, pace_whole
from .sizes import at_most
from .stage_steps import cycles_of
from .stages import Run, Stage, into_runs, with_inputs_turned_once, with_own_outputs

NANOSECONDS_A_LAUNCH = 150
FINE_RANGES = 64  # up to this length, an octave has more than one
USUALLY_SHORT_BY = 4  # a quarter of the top of its range


def _top_of_range(length: int) -> int:
    """Ranges are wide, since planning a network takes as long as many calls of it."""
    if length > FINE_RANGES:
        return 1 << (length - 1).bit_length()
    return top_of(length, 2) if length > FINE_RANGES // 4 else length


def tops_of(symbols: Sequence[int]) -> tuple[int, ...]:
    return top_of(symbols[BATCH]), *map(_top_of_range, symbols[1:])


@dataclass
class Memory:
    """Where the values are, in bytes."""

    places: dict[Node, tuple[int, int, Shape]]  # the offset, the samples and the shape
    homes: dict[Node, tuple[int, int, Shape]]
    size: int
    hosts: dict[Node, tuple[Node, int]] = field(default_factory=dict)


@dataclass
class Schedule:
    graph: Graph
    runs: list[tuple[Run, Pacing]]
    symbols: tuple[int, ...]  # the largest that it serves
    usual: tuple[int, ...]  # those that choices are made for; none in a stream, whose paces say
    chooser: Chooser
    given: Layouts  # of the inputs and outputs

    @classmethod
    def of_whole(
        cls,
        graph: Graph,
        symbols: tuple[int, ...],
        threads: int,
        chooser: Chooser,
        turned_inputs: Sequence[bool],
        turned_outputs: Sequence[bool],
    ) -> "Schedule":
        graph = with_own_outputs(with_inputs_turned_once(graph, turned_inputs))
        runs = [(run, pace_whole(run, symbols, threads)) for run in into_runs(graph, symbols)]
        batch, *lengths = symbols
        usual = batch, *(n - n // USUALLY_SHORT_BY * (n > FINE_RANGES) for n in lengths)
        return cls(
            graph,
            runs,
            symbols,
            usual,
            chooser,
            given_layouts(graph, turned_inputs, turned_outputs),
        )

    @cached_property
    def places(self) -> dict[Stage, Place]:
        found: dict[Stage, Place] = {}
        for run, pacing in self.runs:
            usual = {
                stage: max(0, at_most(stage.length, self.usual)) if self.usual else pace.most
                for stage, pace in pacing.paces.items()
            }
            found |= places_in(run, pacing, usual)
        return found

    @cached_property
    def _of_floats(self) -> dict[Stage, Place]:
        """The stages that the table knows of. Only a layer's stream has others."""
        return {s: place for s, place in self.places.items() if s.last.dtype in (FLOAT32, FLOAT64)}

    @cached_property
    def layouts(self) -> Layouts:
        ordinary = {node: False for stage in self.places for node in stage.writes}
        return ordinary | self.chooser.layouts(self._of_floats, self.given)

    @cached_property
    def choices(self) -> dict[Stage, Choice]:
        return {
            stage: self.chooser.choice(stage, place, self.layouts)
            for stage, place in self._of_floats.items()
            if stage.last.operation == "layer"
        }

    def nanoseconds(self, stage: Stage) -> float:
        """That a call is expected to spend on it."""
        place = self.places[stage]
        if stage in self.choices:
            return place.launches * self.choices[stage].nanoseconds
        cycles = cycles_of(stage, problem_of(stage, place.items, place.usual, self.layouts))
        each = NANOSECONDS_A_CYCLE * cycles / useful_threads(cycles, place.threads)
        return place.launches * (each + NANOSECONDS_A_LAUNCH)

    def _shape(self, node: Node, items: int, samples: int) -> Shape:
        return Shape.of(node, items, samples, self.layouts[node])

    def _hosts(self, run: Run, pacing: Pacing) -> dict[Node, tuple[Node, int]]:
        """The values that are computed straight into the place of another, from some channel on.

        So elementwise work changes a layer's result where it lies, and joining channels is free.
        """
        hosts: dict[Node, tuple[Node, int]] = {}
        for stage in reversed(run.stages):
            node, first = stage.last, 0
            if node not in run.producers or not (node.is_joining or node.is_elementwise):
                continue
            host, offset = hosts.get(node, (node, 0))
            for view in stage.reads:
                guest = view.node
                if (
                    len(run.readers.get(guest, ())) == 1
                    and view.is_whole
                    and not guest.is_elementwise
                    and (guest.batched, self.layouts[guest]) == (host.batched, self.layouts[host])
                    and (run.producers[guest], stage) not in pacing.out_of_step
                ):
                    hosts[guest] = host, offset + first
                    if not node.is_joining:
                        break
                first += view.channels * node.is_joining
        return hosts

    def local_memory(self, run: Run, pacing: Pacing) -> Memory:
        """One thread's. A value that never leaves home has no other place."""
        order, hosts = {s: index for index, s in enumerate(run.stages)}, self._hosts(run, pacing)
        firsts = {node: order[stage] for node, stage in run.producers.items()}
        for guest, (host, _) in hosts.items():
            firsts[host] = min(firsts[host], firsts[guest])
        rooms = {node: room for node, room in pacing.rooms.items() if node not in hosts}
        shapes, lifetimes, homes = {}, [], {}
        for node, room in rooms.items():
            if room.is_shared:
                shapes[node] = self._shape(node, pacing.team.items, room.capacity)
                last = order[run.readers[node][-1][0]]
                lifetimes.append(Lifetime(node, shapes[node].size, firsts[node], last))
        offsets, size = placed(lifetimes)
        for node, room in rooms.items():
            samples = room.history if room.is_shared else room.capacity
            shape = self._shape(node, pacing.team.items, samples)
            homes[node], size = (size, samples, shape), size + shape.size + -shape.size % LINE
        places = {n: (offsets[n], pacing.rooms[n].capacity, shape) for n, shape in shapes.items()}
        return Memory(places, homes, size, hosts)

    @cached_property
    def store(self) -> Memory:
        """For the values that one run leaves to others."""
        spans: dict[Node, list[int]] = {}
        for index, (run, _) in enumerate(self.runs):
            spans |= {
                n: [index, index]
                for s in run.stages
                for n in s.writes
                if n in run.stored and n not in self.given
            }
            for view in (view for stage in run.stages for view in stage.reads):
                if view.node in spans:
                    spans[view.node][1] = index
        samples = {node: at_most(node.length, self.symbols) for node in spans}
        shapes = {node: self._shape(node, self.symbols[0], samples[node]) for node in spans}
        offsets, size = placed(Lifetime(node, shapes[node].size, *spans[node]) for node in spans)
        return Memory(
            {node: (offsets[node], samples[node], shapes[node]) for node in spans}, {}, size
        )


def given_layouts(graph: Graph, inputs: Sequence[bool], outputs: Sequence[bool]) -> Layouts:
    layouts = {node: inputs[node.setting] for node in graph.nodes if node.operation == "input"}
    return layouts | {
        view.node: turned for view, turned in zip(graph.outputs, outputs, strict=True)
    }
