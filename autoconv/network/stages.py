"""Divide a graph into runs, which go a stretch of time at a time, and those into stages.

A value is either local to a run, which holds only a stretch of it, or is stored whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from .. import machine
from ..lazy import cached_property
from .graph import BATCH, SOURCES, Graph, Node, View, Window
from .sizes import Size, at_most, bounds

Readers = dict[Node, list[tuple[Node | None, View]]]


@dataclass(eq=False)
class Stage:
    """What one plan computes: a node, or several elementwise ones of one size."""

    nodes: list[Node]
    writes: list[Node]  # those that others read
    rate: Fraction  # of its outputs, beside those of the run's other stages

    @property
    def last(self) -> Node:
        return self.nodes[-1]

    @property
    def window(self) -> Window:
        return self.last.window

    @property
    def length(self) -> Size:
        return self.last.length

    @cached_property
    def reads(self) -> list[View]:
        """Elementwise work carries its scalars with it."""
        if not self.last.is_elementwise:
            return list(self.last.reads)
        views = dict.fromkeys(view for node in self.nodes for view in node.reads)
        return [v for v in views if v.node not in self.nodes and not v.node.is_scalar]


@dataclass(eq=False)
class Run:
    stages: list[Stage]
    stored: set[Node] = field(default_factory=set)  # of what it writes

    @cached_property
    def producers(self) -> dict[Node, Stage]:
        """Of its local values."""
        return {n: stage for stage in self.stages for n in stage.writes if n not in self.stored}

    @cached_property
    def readers(self) -> dict[Node, list[tuple[Stage, View]]]:
        """Of its local values, in order."""
        found: dict[Node, list[tuple[Stage, View]]] = {node: [] for node in self.producers}
        for stage in self.stages:
            for view in stage.reads:
                if view.node in found:
                    found[view.node].append((stage, view))
        return found


def copy_of(view: View, name: str) -> Node:
    node = view.node
    operation = "copy" if node.is_elementwise and view.is_whole else "gather"
    return Node(operation, (view,), node.batched, view.channels, view.length, node.dtype, name=name)


def with_own_outputs(graph: Graph) -> Graph:
    """Each output becomes a whole value that is computed for it alone, and so in its place."""
    readers, nodes, outputs = graph.readers(), list(graph.nodes), []
    for view in graph.outputs:
        if view.node.operation in SOURCES or len(readers[view.node]) > 1 or not view.is_whole:
            nodes.append(copy_of(view, "a result"))
            view = nodes[-1].whole
        outputs.append(view)
    return Graph(nodes, outputs)


def with_inputs_turned_once(graph: Graph, channels_last: Sequence[bool]) -> Graph:
    """An ordinary input that a residual reads too is copied, so that it is turned only once."""
    readers = graph.readers()

    def rule(old: Node, node: Node) -> View | None:
        if node.operation != "input" or channels_last[node.setting] or isinstance(node.length, int):
            return None
        own = {reader for reader, _ in readers[old]}
        sums = [reader for reader in own if reader and reader.operation in ("add", "subtract")]
        if len(own) < 2 or not sums or node.channels < machine.isa().lanes(node.dtype.itemsize):
            return None
        return replace(node, operation="copy", reads=(node.whole,), setting=None).whole

    return graph.rewritten(rule)


def _size_of(node: Node) -> tuple[object, ...]:
    return node.batched, node.channels, node.length, node.dtype


def staged(rates: dict[Node, Fraction], readers: Readers) -> list[Stage]:
    """For nodes in order. An elementwise one joins the first stage that reads it, if it can."""
    backwards: list[Stage] = []
    places: dict[Node | None, int] = {}
    for node in reversed(rates):
        first = max((places.get(reader, -1) for reader, _ in readers[node]), default=-1)
        near = [view for reader, view in readers[node] if places.get(reader, -1) == first]
        stage = backwards[first] if first >= 0 and node.is_elementwise else None
        if (
            stage
            and stage.last.is_elementwise
            and _size_of(stage.last) == _size_of(node)
            and all(view.is_whole for view in near)
        ):
            stage.nodes.insert(0, node)
            stage.writes[:0] = [node] * (len(near) < len(readers[node]))
            places[node] = first
        else:
            places[node] = len(backwards)
            backwards.append(Stage([node], [node], rates[node]))
    return backwards[::-1]


def is_short(node: Node, tops: tuple[int, ...]) -> bool:
    """Whether the whole value stays in the last cache."""
    items = tops[BATCH] if node.batched else 1
    size = items * node.channels * at_most(node.length, tops) * node.dtype.itemsize
    return size <= machine.profile().last_level // 2


def into_runs(graph: Graph, tops: tuple[int, ...]) -> list[Run]:
    """For a graph with its own outputs, and symbols up to `tops`.

    A node joins its readers' run if they all read it locally and at one rate. But where the rate
    changes a short value is stored, since each side then wants its own stretches and threads.
    """
    readers = graph.readers()
    places: dict[Node, tuple[object, Fraction]] = {}  # a key for its run, and its rate
    stored = set[Node]()
    for node in reversed(graph.nodes):
        if node.operation in SOURCES:
            continue
        wishes: set[tuple[object, Fraction] | None] = set()
        for reader, view in readers[node]:
            if (
                reader is None
                or not reader.reads_locally(view)
                or (reader.window.pace != 1 and is_short(node, tops))
            ):
                wishes.add(None)
            else:
                wishes.add((places[reader][0], places[reader][1] * reader.window.pace))
        if len(wishes) == 1 and (wish := wishes.pop()):
            places[node] = wish
            continue
        stored.add(node)
        places[node], slopes = (node, Fraction(1)), bounds(node.length).slopes
        if readers[node][0][0] is None and len(slopes) == 1 and max(slopes.values()) > 0:
            # Outputs that keep step share a run, so that what leads to them all can be local.
            ((symbol, slope),) = slopes.items()
            places[node] = (symbol, node.batched), slope

    rates: dict[object, dict[Node, Fraction]] = {}
    for node in graph.nodes:
        if node in places:
            key, rate = places[node]
            rates[key] = rates.pop(key, {})  # a run comes where its last node does
            rates[key][node] = rate
    return [Run(staged(own, readers), stored & own.keys()) for own in rates.values()]
