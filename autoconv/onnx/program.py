"""A model as parts that run one after another: ONNX Runtime's sessions, and our regions."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..importing.regions import cut
from ..lazy import cached_property
from ..network.fused import fuse
from ..network.graph import NotFusable
from .engine import Left, declaration_of
from .explanation import Leftover, PartOutline
from .graph import CONVOLUTIONS, Graph, Node, subgraphs
from .region import Refused, RegionFunction
from .schema import declaration, proto
from .selection import Selection
from .windows import Convolution

Values = dict[str, Any]
Declarations = dict[str, "proto.ValueInfoProto"]

# ONNX Runtime does this many products in the 20 us or so that a hand-over takes.
LEAST_WORK = 1_000_000
# What it spends on each sample of a layer besides, in unfolding, the bias and an activation.
PRODUCTS_FOR_A_SAMPLE = 50
MOST_MISSES = 8  # calls that a region which has never run may pass on before it is cut again


class Hosted:
    """Nodes that ONNX Runtime runs."""

    def __init__(
        self, graph: Graph, nodes: list[Node], outputs: Declarations, declared: Declarations
    ) -> None:
        model = graph.extract(nodes, list(outputs.values()), declared)
        self.session = graph.engine.session(model)
        self.inputs = [info.name for info in model.graph.input]
        self.outputs, self.results = list(outputs), self.session.get_outputs()
        self.operators = Counter(node.op for node in nodes)

    def run(self, values: Values, options: Any) -> list[Any]:
        feed = {name: values[name] for name in self.inputs if name in values}
        return self.session.run(self.outputs, feed, options)

    def outline(self, values: Values | None, options: Any) -> list[PartOutline]:
        return [PartOutline("ONNX Runtime", self.operators)]


class Region:
    """Nodes that `fuse` runs. It keeps them as a small model too, without the weights.

    ONNX Runtime checks that model and infers its results' types. It also runs the model when sizes
    do not fit, so that the error, or the result, is its own. If `fuse` refuses a node, which only
    the first arrays can show, the region is cut again around it.
    """

    def __init__(
        self,
        selection: Selection,
        nodes: list[Node],
        outputs: Declarations,
        declared: Declarations,
        strategy: str | None,
    ) -> None:
        graph = selection.graph
        self.engine, self.strategy, self.refused = graph.engine, strategy, selection.refused
        self.outputs = list(outputs)
        self.function = RegionFunction(selection, nodes, self.outputs)
        self.network = fuse(self.function, strategy=strategy)
        self.operators = Counter(node.op for node in nodes)
        self.replacement: Program | None = None
        self.has_run, self.misses = False, 0

        read = {name for node in nodes for name in node.reads if name in graph.constants}
        constants = {name: graph.constant(name) for name in read} | self.function.constants
        weights = graph.weights_as_inputs(constants)
        self.weights = {name: constants[name] for name in weights}
        model = graph.extract(nodes, list(outputs.values()), declared | weights)
        self.model = model.SerializeToString()
        self.inputs = [info.name for info in model.graph.input if info.name not in weights]
        self.layouts = {n: selection.layouts[n] for n in self.inputs if n in selection.layouts}
        self.results = self.engine.session(model, light=True).get_outputs()

    @cached_property
    def session(self) -> Any:
        return self.engine.session(proto.ModelProto.FromString(self.model))

    def run(self, values: Values, options: Any) -> list[Any]:
        if self.replacement is None:
            try:
                views = self.function.views(values)
                if all(view.size for view in views):
                    results, self.has_run = list(self.network(*views)), True
                    return results
            except Refused as refusal:
                if self.has_run or not isinstance(refusal.__cause__, NotFusable | Left):
                    return self._miss(refusal, values, options)
                self._cut_again(refusal.nodes, refusal)
            except NotFusable as reason:
                self._cut_again([call.outputs[0] for call in self.function.calls], reason)
            except ValueError:
                pass
        if self.replacement is None:
            return self.run_hosted(values, options)
        return self.replacement.run(self._feed(values), self.outputs, options)

    def _miss(self, refusal: Refused, values: Values, options: Any) -> list[Any]:
        """These sizes may be to blame rather than the node, unless no others ever fit."""
        results = self.run_hosted(values, options)
        self.misses += 1
        if self.misses >= MOST_MISSES and not self.has_run:
            self._cut_again(refusal.nodes, refusal)
        return results

    def _feed(self, values: Values) -> Values:
        return {name: values[name] for name in self.inputs}

    def run_hosted(self, values: Values, options: Any) -> list[Any]:
        return self.session.run(self.outputs, self._feed(values) | self.weights, options)

    def _cut_again(self, nodes: list[str], reason: Exception) -> None:
        model = proto.ModelProto.FromString(self.model)
        inputs = [info for info in model.graph.input if info.name not in self.weights]
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        refused = {**self.refused, **dict.fromkeys(nodes, str(reason))}
        selection = Selection(Graph(model, self.engine, self.weights), refused, self.layouts)
        self.replacement = Program(selection, self.strategy)

    def outline(self, values: Values | None, options: Any) -> list[PartOutline]:
        if self.replacement is not None:
            return self.replacement.outline(values and self._feed(values), options)
        if values is None:
            return [PartOutline("autoconv", self.operators)]
        with suppress(Refused, ValueError):
            views = self.function.views(values)
            if all(view.size for view in views):
                return [PartOutline("autoconv", self.operators, self.network.explain(*views))]
        return [PartOutline("ONNX Runtime", self.operators)]


class Program:
    """With `lazily`, a graph with no region gets no parts, for ONNX Runtime to load it whole."""

    def __init__(self, selection: Selection, strategy: str | None, lazily: bool = False) -> None:
        graph = selection.graph
        groups = _groups(selection, take_all=strategy is not None)
        self._left = _leftovers(selection, groups)
        self.parts: list[Hosted | Region] = []
        if lazily and not any(is_region for _, is_region in groups):
            return
        graph.engine.limit_threads(sum(not is_region for _, is_region in groups))
        unplaced = [name for name in graph.outputs if _is_unplaced(graph, name)]
        if unplaced:
            groups.append(([], False))
        # Each part's outputs are what it writes of the values that later parts read.
        needs = [set(graph.sources(n for node in nodes for n in node.reads)) for nodes, _ in groups]
        needs[-1].update(graph.sources(unplaced))
        last_read = {name: index for index, names in enumerate(needs) for name in names}

        declared = dict(graph.inputs)
        self.results = {}
        for index, (nodes, is_region) in enumerate(groups):
            written = [name for node in nodes for name in node.outputs] if nodes else unplaced
            handed_on = {name for name in written if last_read.get(name, 0) > index}
            outputs = {
                name: graph.outputs.get(name) or declaration(name)
                for name in written
                if name in handed_on or name in graph.outputs
            }
            part: Hosted | Region
            if is_region:
                part = Region(selection, nodes, outputs, declared, strategy)
            else:
                part = Hosted(graph, nodes, outputs, declared)
            self.parts.append(part)
            for result in part.results:
                if result.name in handed_on:
                    declared[result.name] = declaration_of(result)
                if result.name in graph.outputs:
                    self.results[result.name] = result
        self.results = {name: self.results[name] for name in graph.outputs}
        self.spent: list[list[str]] = [[] for _ in groups]
        for name, index in last_read.items():
            if name not in graph.outputs:
                self.spent[index].append(name)

    def run(self, values: Values, names: Iterable[str], options: Any) -> list[Any]:
        """Uses up `values`, so that each array is freed after the last part that reads it."""
        for part, spent in zip(self.parts, self.spent, strict=True):
            values.update(zip(part.outputs, part.run(values, options), strict=True))
            for name in spent:
                values.pop(name, None)
        return [values[name] for name in names]

    def outline(self, values: Values | None, options: Any) -> list[PartOutline]:
        outlines = []
        for part in self.parts:
            if values is not None:
                values.update(zip(part.outputs, part.run(values, options), strict=True))
            outlines += part.outline(values, options)
        return outlines

    def leftovers(self) -> list[Leftover]:
        regions = [part for part in self.parts if isinstance(part, Region)]
        later = [r.replacement.leftovers() for r in regions if r.replacement is not None]
        return [*self._left, *(leftover for leftovers in later for leftover in leftovers)]


def _is_unplaced(graph: Graph, name: str) -> bool:
    return name in graph.constants or name in graph.sizes or name not in graph.producer


def _groups(selection: Selection, take_all: bool) -> list[tuple[list[Node], bool]]:
    graph, steps = selection.graph, selection.steps
    producers = {
        node: [graph.producer[name] for name in graph.sources(node.reads) if name in graph.producer]
        for node in graph.placed
    }

    def accept(nodes: list[Node]) -> bool:
        reason = None if take_all else _why_no_gain(selection, nodes)
        if reason:
            selection.reasons |= {node: reason for node in nodes if node.op in CONVOLUTIONS}
        return reason is None

    convolutions = [node for node in steps if node.op in CONVOLUTIONS]
    return [(part.nodes, part.is_region) for part in cut(producers, steps, convolutions, accept)]


def _why_no_gain(selection: Selection, nodes: list[Node]) -> str | None:
    graph = selection.graph
    functions = {node: selection.steps[node].function for node in nodes}
    layers = {node: layer for node, layer in functions.items() if isinstance(layer, Convolution)}
    if len(nodes) < len(graph.placed) and all(layer.window.taps == 1 for layer in layers.values()):
        return "its region has only matrix products, on which the hand-over would not pay"
    if not graph.has_fixed_sizes:
        return None
    work = 0
    for node, layer in layers.items():
        # Each weight meets each position of the shorter of the input and the output.
        shape = graph.shapes[node.inputs[0] if layer.transposed else node.outputs[0]]
        if not shape or not all(isinstance(size, int) for size in shape):
            return None
        work += math.prod(shape) * (math.prod(layer.shape[1:]) + PRODUCTS_FOR_A_SAMPLE)
    return "its region is too small for the hand-over to pay" if work < LEAST_WORK else None


def _leftovers(selection: Selection, groups: list[tuple[list[Node], bool]]) -> list[Leftover]:
    """The convolutions that ONNX Runtime runs, and the nodes at which a region had to end."""
    ours = {name for nodes, is_region in groups if is_region for n in nodes for name in n.outputs}
    left = []
    for node in (node for nodes, is_region in groups if not is_region for node in nodes):
        if node in selection.reasons and ("Conv" in node.op or not ours.isdisjoint(node.reads)):
            left.append(Leftover(node.op, node.name, selection.reasons[node]))
        elif "Conv" in node.op:
            left.append(Leftover(node.op, node.name, "it is quantised, or not a standard operator"))
        if node.may_hold_graphs:
            inner = [Node(n) for graph in subgraphs(node.message) for n in graph.node]
            reason = f"it is in the body of {node.op}"
            left += [Leftover(n.op, n.name, reason) for n in inner if "Conv" in n.op]
    return left
