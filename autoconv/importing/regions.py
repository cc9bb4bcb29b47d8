"""Cutting a model's graph into regions for autoconv, and the rest for its host framework.

The two take turns. Each node runs in the first turn of its side that its inputs allow, which makes
the turns as few as can be. A region is a connected group of nodes within one of our turns, so no
path leaves it and comes back, and it can run as one call.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)


@dataclass(frozen=True)
class Part(Generic[Node]):
    """Nodes that run together, in the graph's order: a region, or one turn of the host."""

    nodes: list[Node]
    is_region: bool


def cut(
    producers: Mapping[Node, Collection[Node]],
    supported: Iterable[Node],
    convolutions: Iterable[Node],
    accept: Callable[[list[Node]], bool] = lambda nodes: True,
) -> list[Part[Node]]:
    """Every node of a graph, in parts that can run one after another.

    `producers` has each node, in topological order, with the nodes whose results it reads. Leave
    out constants. A region is made of `supported` nodes and has at least one of the `convolutions`.
    The nodes of a region that `accept` turns down go to the host; it may be asked more than once.
    """
    able = set(supported)
    anchors = able.intersection(convolutions)
    readers: dict[Node, list[Node]] = {node: [] for node in producers}
    for node, read in producers.items():
        for producer in read:
            readers[producer].append(node)

    while True:
        turn = _turns(producers, readers, able, anchors)
        regions = list(_connected(producers, readers, anchors, turn))
        refused = {node for nodes in regions if not accept(nodes) for node in nodes}
        if not refused:
            break
        able -= refused
        anchors -= refused

    hosted = defaultdict(list)
    for node in producers:
        if not _is_ours(turn[node]):
            hosted[turn[node]].append(node)
    parts = [Part(nodes, True) for nodes in regions]
    parts += [Part(nodes, False) for nodes in hosted.values()]
    return sorted(parts, key=lambda part: turn[part.nodes[0]])


def _is_ours(turn: int) -> bool:
    return turn % 2 == 1


def _turns(
    producers: Mapping[Node, Collection[Node]],
    readers: Mapping[Node, list[Node]],
    able: set[Node],
    anchors: set[Node],
) -> dict[Node, int]:
    """When each node runs. Only a convolution starts a turn of ours, and other nodes extend it."""
    turn: dict[Node, int] = {}
    for node, read in producers.items():
        ready = max((turn[producer] for producer in read), default=0)
        changes_side = node not in able if _is_ours(ready) else node in anchors
        turn[node] = ready + changes_side
    for node in reversed(turn):  # what leads up to a region joins it
        if node in able and not _is_ours(turn[node]):
            needed = min((turn[reader] for reader in readers[node]), default=0)
            if _is_ours(needed):
                turn[node] = needed
    return turn


def _connected(
    producers: Mapping[Node, Collection[Node]],
    readers: Mapping[Node, list[Node]],
    anchors: set[Node],
    turn: dict[Node, int],
) -> Iterator[list[Node]]:
    """The groups within our turns. Convolutions that read the same value belong together."""
    position = {node: index for index, node in enumerate(producers)}
    seen = set()
    for first in producers:
        if first in seen or not _is_ours(turn[first]):
            continue
        seen.add(first)
        group = [first]
        for node in group:
            near = [*producers[node], *readers[node]]
            if node in anchors:
                near += [n for source in producers[node] for n in readers[source] if n in anchors]
            for other in near:
                if other not in seen and turn[other] == turn[first]:
                    seen.add(other)
                    group.append(other)
        yield sorted(group, key=position.__getitem__)
