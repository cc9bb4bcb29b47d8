"""A region's nodes as one NumPy function, which `fuse` runs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import layouts, sizes
from .engine import Left
from .graph import Graph, Node
from .operators import OPERATORS
from .selection import Selection, Step
from .windows import Convolution


class Refused(Exception):
    """These nodes, each named by its first output, turn out not to be for `fuse`."""

    def __init__(self, nodes: list[str], reason: object) -> None:
        super().__init__(str(reason))
        self.nodes = nodes


class Argument(NamedTuple):
    """A value from outside, as a node of the region expects it."""

    name: str
    layout: str
    broadcasts: bool

    def view(self, array: np.ndarray) -> np.ndarray:
        rank = len(self.layout)
        if self.broadcasts and array.ndim < rank:
            array = array[(None,) * (rank - array.ndim)]
        if array.dtype.char not in "f?":
            raise Left(f"it got an input of {array.dtype}")
        if array.ndim != rank or ("1" in self.layout and not self._has_unit_axes(array)):
            raise Left(f"it got an input of shape {array.shape}, and expected {self.layout}")
        return array if self.layout == "NCT" else layouts.to_standard(array, self.layout)

    def _has_unit_axes(self, array: np.ndarray) -> bool:
        return all(n == 1 for n, role in zip(array.shape, self.layout, strict=True) if role == "1")


class Call(NamedTuple):
    function: Callable[..., Any]
    inputs: list[str | Argument]
    outputs: list[str]
    blamed: list[str]  # if it fails: itself, or for a size, the nodes that need it


class RegionFunction:
    """Takes the `arguments`, each as (N, C, T), and returns the values called `outputs`."""

    def __init__(self, selection: Selection, nodes: list[Node], outputs: list[str]) -> None:
        graph = selection.graph
        self.outputs = outputs
        self.constants: dict[str, np.ndarray] = {}
        self.arguments: dict[Argument, list[str]] = {}  # each with the nodes that need it
        self.calls: list[Call] = []
        inner = {name for node in nodes for name in node.outputs}
        needing = _readers_of_sizes(graph, {node: selection.steps[node] for node in nodes})
        for node in sorted([*nodes, *needing], key=graph.position.__getitem__):
            step = _size_step(node, selection) if node in needing else selection.steps[node]
            blamed = needing.get(node, node.outputs[:1])
            if isinstance(step.function, Convolution):
                self._prepare(step.function, node, graph)
            inputs: list[str | Argument] = []
            for name in step.inputs:
                if name in graph.constants:
                    self.constants[name] = graph.constant(name)
                if not name or name in inner or name in graph.constants or name in graph.sizes:
                    inputs.append(name)
                else:
                    argument = Argument(name, step.layout.upper(), step.broadcasts)
                    self.arguments.setdefault(argument, []).extend(blamed)
                    inputs.append(argument)
            self.calls.append(Call(step.function, inputs, node.outputs, blamed))

    def _prepare(self, convolution: Convolution, node: Node, graph: Graph) -> None:
        weight, bias = (graph.constant(name) if name else None for name in [*node.inputs, ""][1:3])
        assert weight is not None
        own = convolution.prepare(weight, bias)._weights.weight
        # The layer's copy serves ONNX Runtime too, should it ever have to run this node.
        graph.arrays[node.inputs[1]] = own.reshape(weight.shape)

    def views(self, values: dict[str, Any]) -> list[np.ndarray]:
        """The function's arguments, from the model's values."""
        views = []
        for argument, readers in self.arguments.items():
            try:
                views.append(argument.view(values[argument.name]))
            except Left as reason:
                raise Refused(readers, reason) from None
        return views

    def __call__(self, *arrays: Any) -> list[Any]:
        values: dict[str | Argument, Any] = {"": None, **self.constants}  # type: ignore[dict-item]
        for argument, x in zip(self.arguments, arrays, strict=True):
            values[argument] = layouts.from_standard(x, argument.layout)
        for call in self.calls:
            try:
                result = call.function(*(values[name] for name in call.inputs))
            except Exception as reason:
                raise Refused(call.blamed, reason) from reason
            results = result if isinstance(result, list) else [result]
            values.update(zip(call.outputs, results, strict=False))
        return [values[name] for name in self.outputs]


def _readers_of_sizes(graph: Graph, steps: dict[Node, Step]) -> dict[Node, list[str]]:
    """Each node that computes a size for these steps, with those that need it."""
    readers: dict[Node, list[str]] = {}
    for node, step in steps.items():
        for size in graph.size_nodes(step.inputs):
            readers.setdefault(size, []).append(node.outputs[0])
    return readers


def _size_step(node: Node, selection: Selection) -> Step:
    if node.op == "Shape":
        layout = selection.layouts.get(node.inputs[0], "")  # none for the shape of a size
        return Step(partial(sizes.shape, **node.attributes), node.inputs, layout)
    function = sizes.ARITHMETIC.get(node.op) or OPERATORS[node.op].function
    return Step(partial(function, **node.attributes), node.inputs, "")
