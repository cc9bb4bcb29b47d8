"""A model's graph: what reads what, which values are constant, and any part of it as a model."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from ..lazy import cached_property
from .engine import Engine, Left
from .schema import CODES, attribute_value, declaration, proto, to_array, to_tensor
from .sizes import SIZE_OPERATORS

STANDARD_DOMAINS = ("", "ai.onnx")
RANDOM = {"Bernoulli", "Dropout", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
CONVOLUTIONS = ("Conv", "ConvTranspose")
CONTROL_FLOW = {"If", "Loop", "Scan", "SequenceMap"}
# From this version on, a caller may override an initializer that is also listed as an input.
IR_WITH_DEFAULTS = 4
# Larger constants are weights, whose values inference of shapes does not need.
MOST_PARAMETERS = 64


def subgraphs(node: "proto.NodeProto") -> Iterator["proto.GraphProto"]:
    """At every depth."""
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield graph
            for inner in graph.node:
                yield from subgraphs(inner)


class Node:
    __slots__ = ("inputs", "message", "op", "outputs", "reads")

    def __init__(self, message: "proto.NodeProto") -> None:
        self.message = message
        self.op, domain = message.op_type, message.domain
        if domain not in STANDARD_DOMAINS:
            self.op = f"{domain}.{self.op}"
        self.inputs, self.outputs = message.input[:], message.output[:]
        self.reads = [name for name in self.inputs if name]  # with what its subgraphs read

    @property
    def attributes(self) -> dict[str, Any]:
        return {attribute.name: attribute_value(attribute) for attribute in self.message.attribute}

    @property
    def name(self) -> str:
        return self.message.name or self.outputs[0]

    @property
    def may_hold_graphs(self) -> bool:
        return self.op in CONTROL_FLOW or "." in self.op


class Graph:
    """The nodes that the outputs need, in topological order.

    Constants and `sizes`, which are arithmetic on shapes, belong to no part: each part that reads
    one computes it anew. The other nodes are `placed`. `arrays` are constants beside the model's.
    """

    def __init__(
        self, model: "proto.ModelProto", engine: Engine, arrays: Mapping[str, np.ndarray] = {}
    ) -> None:
        graph = model.graph
        if graph.sparse_initializer:
            raise Left("it has sparse initializers")
        if len({info.name for info in graph.output}) < len(graph.output):
            raise Left("it lists an output twice")
        self.model, self.engine, self.arrays = model, engine, dict(arrays)
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = {info.name: info for info in graph.input}
        self.outputs = {info.name: info for info in graph.output}
        self.overridable = self.inputs.keys() & self.initializers.keys()
        if model.ir_version < IR_WITH_DEFAULTS:
            self.inputs = {n: info for n, info in self.inputs.items() if n not in self.overridable}
            self.overridable = set()

        nodes = [Node(message) for message in graph.node]
        self.producer = {name: node for node in nodes for name in node.outputs if name}
        self.nodes = self._needed(nodes)
        self.position = {node: index for index, node in enumerate(self.nodes)}

        self.constants = (self.initializers.keys() - self.overridable) | self.arrays.keys()
        self.quantised: set[str] = set()  # constants that ONNX Runtime may never expand
        self.sizes: dict[str, frozenset[str]] = {}  # each with the values whose shapes it reads
        self._counts: set[str] = set()  # sizes that come from how many elements other sizes have
        self.placed = [node for node in self.nodes if not self._floats(node)]

    def _needed(self, nodes: list[Node]) -> list[Node]:
        given = self.inputs.keys() | self.initializers.keys() | self.arrays.keys()
        written = sum(bool(name) for node in nodes for name in node.outputs)
        if written != len(self.producer) or not given.isdisjoint(self.producer):
            raise Left("two of its values have one name")
        known, in_order = set(given), True
        for node in nodes:
            if node.may_hold_graphs:
                node.reads += _outer_names(node.message, given | self.producer.keys())
            in_order = in_order and known.issuperset(node.reads)
            known.update(node.outputs)
        if not in_order:
            before = {n: [self.producer[r] for r in n.reads if r not in given] for n in nodes}
            nodes = list(TopologicalSorter(before).static_order())
        wanted, needed = set(self.outputs), []
        for node in reversed(nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.reads)
                needed.append(node)
        return needed[::-1]

    def _floats(self, node: Node) -> bool:
        """Record a node's results as constants or sizes, if they are."""
        varying = [name for name in node.reads if name not in self.constants]
        if not varying and node.op not in RANDOM and not node.may_hold_graphs:
            self.constants.update(node.outputs)
            if node.op == "DequantizeLinear" or not self.quantised.isdisjoint(node.reads):
                self.quantised.update(node.outputs)
        elif node.op == "Shape" or self._is_arithmetic(node, varying):
            self.sizes[node.outputs[0]] = frozenset(self.sources(varying))
            if (self.sizes.keys() if node.op == "Shape" else self._counts) >= set(varying):
                self._counts.add(node.outputs[0])
        else:
            return False
        return True

    def _is_arithmetic(self, node: Node, varying: list[str]) -> bool:
        # PyTorch fills up a list of pads with zeros by its count. Zeros by a length are a mask.
        operands = self._counts if node.op == "ConstantOfShape" else self.sizes
        return node.op in SIZE_OPERATORS and all(name in operands for name in varying)

    def sources(self, names: Iterable[str]) -> Iterator[str]:
        """The inputs and results of placed nodes that it takes to have these values."""
        for name in names:
            if name in self.sizes:
                yield from sorted(self.sizes[name])
            elif name not in self.constants:
                yield name

    def constant(self, name: str) -> np.ndarray:
        """ONNX Runtime computes those that are not plainly stored, and reads external data."""
        if name not in self.arrays:
            tensor = self._stored(name)
            array = None if tensor is None else to_array(tensor)
            if array is None:
                model = self.extract([], [declaration(name)], {})
                (array,) = self.engine.session(model, light=True).run(None, {})
                if not isinstance(array, np.ndarray) or array.dtype == object:
                    raise Left("it reads a constant that is not numbers")
            self.arrays[name] = array
        return self.arrays[name]

    def constant_shape(self, name: str) -> tuple[int, ...]:
        tensor = self._stored(name)
        return self.constant(name).shape if tensor is None else tuple(tensor.dims)

    def constant_type(self, name: str) -> int:
        """ONNX's code. Weights that are not read before they are used need less fresh memory."""
        tensor = self._stored(name)
        return CODES[self.constant(name).dtype] if tensor is None else tensor.data_type

    def _stored(self, name: str) -> "proto.TensorProto | None":
        node = self.producer.get(name)
        if node is None:
            return self.initializers.get(name)
        if node.op == "Constant" and node.message.attribute[0].name == "value":
            return node.message.attribute[0].t
        return None

    def size_nodes(self, names: Iterable[str]) -> list[Node]:
        """The nodes that compute the sizes among these values."""
        return self._with_producers([], names, self.sizes)

    def _with_producers(
        self, nodes: Iterable[Node], outputs: Iterable[str], floating: Collection[str]
    ) -> list[Node]:
        taken = set(nodes)
        wanted = [*outputs, *(name for node in taken for name in node.reads)]
        for name in wanted:
            if name in floating and (node := self.producer.get(name)) and node not in taken:
                taken.add(node)
                wanted += node.reads
        return sorted(taken, key=self.position.__getitem__)

    def extract(
        self,
        nodes: Iterable[Node],
        outputs: list["proto.ValueInfoProto"],
        declared: Mapping[str, "proto.ValueInfoProto"],
    ) -> "proto.ModelProto":
        """Placed nodes as a model. Its inputs are what they read of the `declared` values."""
        names = [info.name for info in outputs]
        stored = self.constants - declared.keys()
        computed = (stored - self.arrays.keys()) | self.sizes.keys()
        nodes = self._with_producers(nodes, names, computed)
        written = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys([*(name for node in nodes for name in node.reads), *names])
        model = proto.ModelProto(
            ir_version=max(self.model.ir_version, IR_WITH_DEFAULTS),
            opset_import=self.model.opset_import,
        )
        graph = model.graph
        graph.name = self.model.graph.name
        graph.node.extend(node.message for node in nodes)
        graph.output.extend(outputs)
        for name in read:
            if name in written:
                continue
            if name not in stored:
                graph.input.append(declared[name])
            if name in stored and name in self.arrays:
                graph.initializer.append(to_tensor(name, self.arrays[name]))
            elif name in stored or name in self.overridable:
                graph.initializer.append(self.initializers[name])
        # Other shapes on file may be stale, and would here become demands on the next part's input.
        foreign = {name for node in nodes if "." in node.op for name in node.outputs}
        if foreign:
            graph.value_info.extend(v for v in self.model.graph.value_info if v.name in foreign)
        return model

    def weights_as_inputs(self, names: Iterable[str]) -> dict[str, "proto.ValueInfoProto"]:
        """Declarations of the large constants among `names`, for a model to go without them."""
        declared = {}
        for name in names:
            if name in self.arrays:
                code, shape = CODES[self.arrays[name].dtype], self.arrays[name].shape
            elif name in self.constants and (tensor := self._stored(name)):
                code, shape = tensor.data_type, tuple(tensor.dims)
            else:
                continue
            if np.prod(shape) > MOST_PARAMETERS:
                declared[name] = declaration(name, code, shape)
        return declared

    @cached_property
    def shapes(self) -> dict[str, list[Any]]:
        """Those of the convolutions' inputs and results, as ONNX Runtime infers them.

        A size that it does not know is a name or None. This takes a session, so few models ask.
        """
        layers = [node for node in self.placed if node.op in CONVOLUTIONS]
        names = dict.fromkeys(name for node in layers for name in (node.inputs[0], node.outputs[0]))
        declared = self.inputs | self.weights_as_inputs(self.constants)
        skeleton = self.extract(self.placed, [declaration(name) for name in names], declared)
        return {value.name: value.shape for value in self.engine.session(skeleton).get_outputs()}

    @property
    def has_fixed_sizes(self) -> bool:
        shapes = [info.type.tensor_type.shape.dim for info in self.inputs.values()]
        return all(dims and all(dim.dim_value > 0 for dim in dims) for dims in shapes)


def _outer_names(node: "proto.NodeProto", outer: Collection[str]) -> list[str]:
    """What a node's subgraphs read from the graph around it."""
    graphs = list(subgraphs(node))
    read = [name for graph in graphs for inner in graph.node for name in inner.input]
    read += [info.name for graph in graphs for info in graph.output]
    return [name for name in dict.fromkeys(read) if name in outer]
