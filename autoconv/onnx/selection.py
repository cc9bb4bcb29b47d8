"""Which nodes a region could run, and why not the others.

Layouts spread forwards from each convolution, through the operators that we know. Then they spread
backwards, along the chain of operators with a single input that leads up to one.
"""

import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..lazy import cached_property
from . import layouts, sizes
from .engine import Left
from .graph import CONVOLUTIONS, Graph, Node
from .layouts import VARIES
from .operators import OPERATORS
from .schema import Tensor
from .windows import SIGNALS, Convolution

QUANTISING = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
# A float result says nothing of the type of these operators' inputs.
CHANGING_TYPE = {"Cast", "ConstantOfShape", "Where"}
# NumPy raises the others, for parameters that do not fit the layout that was guessed.
MISFITS = (Left, IndexError, ValueError)
NOT_A_SIGNAL = "it depends on the shape of a value that is not a signal"


class Step(NamedTuple):
    """A node as a NumPy call."""

    function: Callable[..., Any]
    inputs: list[str]
    layout: str  # of the inputs that vary
    broadcasts: bool = False  # whether some of those may have fewer axes


signature = cache(inspect.signature)


class Selection:
    """`steps` has the nodes that we can run, and `reasons` why another was looked at and left."""

    def __init__(self, graph: Graph, refused: Mapping[str, str], known: Mapping[str, str]) -> None:
        self.graph, self.refused = graph, refused
        self.steps: dict[Node, Step] = {}
        self.reasons: dict[Node, str] = {}
        self.layouts = dict(known)
        quantising = [node for node in graph.nodes if node.op.split(".")[-1] in QUANTISING]
        self.quantised = graph.quantised.union(*(n.outputs + n.inputs[:1] for n in quantising))

        self._spread()
        if NOT_A_SIGNAL in self.reasons.values():  # by now it may be known for one
            self.reasons.clear()
            self._spread()
        for node, step in list(self.steps.items()):
            measured = graph.sources(name for name in step.inputs if name in graph.sizes)
            if any(name not in self.layouts for name in measured):
                self.reasons[node] = NOT_A_SIGNAL
                del self.steps[node]

    def _spread(self) -> None:
        graph = self.graph
        for node in graph.placed:
            try:
                if node not in self.steps:
                    self._forwards(node)
            except MISFITS as reason:
                self.reasons[node] = str(reason)
        for node in reversed(graph.placed):
            if node not in self.steps and node not in self.reasons:
                with suppress(*MISFITS):
                    self._backwards(node)
            if (step := self.steps.get(node)) and not step.broadcasts:
                for name in step.inputs:
                    if name and name not in graph.constants and name not in graph.sizes:
                        self.layouts.setdefault(name, step.layout)

    def _inputs(self, node: Node) -> list[str]:
        if node.op == "ConstantOfShape":
            shape = self.graph.producer.get(node.inputs[0])
            if shape and shape.op == "Shape" and not any(shape.attributes.values()):
                return shape.inputs
        return node.inputs

    def _check(self, node: Node) -> None:
        if node.outputs[0] in self.refused:
            raise Left(self.refused[node.outputs[0]])
        if not self.quantised.isdisjoint(node.reads + node.outputs):
            raise Left("it is quantised")
        if not self.graph.overridable.isdisjoint(node.reads):
            raise Left("a caller may override an initializer that it reads")
        if node.op not in OPERATORS and node.op not in CONVOLUTIONS:
            raise Left("autoconv has no such operator")
        if any(node.outputs[1:]) and node.op != "Split":
            raise Left("it has a second output")

    def _forwards(self, node: Node) -> None:
        inputs = self._inputs(node)
        known = [self.layouts[name] for name in inputs if name in self.layouts]
        if node.op in CONVOLUTIONS:
            self._check(node)
            step = self._convolution(node)
            self._take(node, step, step.layout)
        elif known:
            self._check(node)
            layout = layouts.broadcast(known)
            self._take(node, *self._step(node, layout, OPERATORS[node.op].broadcasts))

    def _backwards(self, node: Node) -> None:
        wanted = self.layouts.get(node.outputs[0])
        if wanted is None or node.op in CHANGING_TYPE or node.op == "Split":
            return
        if len(set(self.graph.sources(node.reads))) > 1 and node.op not in ("Pad", "Slice"):
            return  # which of two inputs is the signal, and which a mask or a style, is unknown
        self._check(node)
        for layout in (wanted, *layouts.USUAL):
            with suppress(*MISFITS):
                step, result = self._step(node, layout, broadcasts=False)
                if result.upper() == wanted.upper():
                    return self._take(node, step, wanted)

    def _take(self, node: Node, step: Step, layout: str) -> None:
        self.steps[node] = step
        self.layouts.update(dict.fromkeys(filter(None, node.outputs), layout))

    def _step(self, node: Node, layout: str, broadcasts: bool) -> tuple[Step, str]:
        """With the layout of its results."""
        operator, inputs, graph = OPERATORS[node.op], self._inputs(node), self.graph
        values: list[Any] = []
        for index, name in enumerate(inputs):
            is_tensor = index < operator.tensors
            if not name:
                values.append(None)
            elif name in graph.constants:
                values.append(graph.constant(name))
                if is_tensor:
                    _check_operand(values[-1], layout, node.op == "Pow" and index == 1)
            elif name in graph.sizes and operator.takes_sizes and not is_tensor:
                known = ChainMap({inputs[0]: layout}, self.layouts)
                values.append(self._outline_of(name, known) if node.op == "Reshape" else VARIES)
            elif name not in graph.sizes and is_tensor:
                values.append(VARIES)
            else:
                raise Left("it has an input that would have to be constant")
        if not any(value is VARIES for value in values[: operator.tensors]):
            raise Left("its first input is constant")

        attributes, parameters = node.attributes, signature(operator.function).parameters
        if "layout" in parameters:
            attributes["layout"] = layout
        if "num_outputs" in parameters:
            attributes["num_outputs"] = len(node.outputs)
        try:
            bound = signature(operator.function).bind(*values, **attributes)
        except TypeError:
            raise Left("it has attributes or inputs that autoconv does not know") from None
        named = bound.arguments | attributes | {"layout": layout}
        named.pop("attributes", None)  # those that the function takes as a group
        result = operator.rule(**named)
        return Step(partial(operator.function, **attributes), inputs, layout, broadcasts), result

    def _outline_of(self, size: str, known: Mapping[str, str]) -> np.ndarray:
        """A size's elements: numbers, the letter of the axis that one copies, or VARIES."""
        graph, values = self.graph, dict[str, Any]({"": None})
        for node in graph.size_nodes([size]):
            if node.op == "Shape" and node.inputs[0] in known:
                kept = slice(node.attributes.get("start"), node.attributes.get("end"))
                values[node.outputs[0]] = sizes.objects(list(known[node.inputs[0]][kept]))
                continue
            if not all(name in values or name in graph.constants for name in node.inputs):
                raise Left(NOT_A_SIGNAL)
            inputs = [
                values[name] if name in values else graph.constant(name) for name in node.inputs
            ]
            if node.op in sizes.REARRANGING:
                values[node.outputs[0]] = OPERATORS[node.op].function(*inputs, **node.attributes)
            else:
                values[node.outputs[0]] = np.full(np.broadcast(*inputs).shape, VARIES)
        return values[size]

    def _convolution(self, node: Node) -> Step:
        graph, (x, weight, *_) = self.graph, node.inputs
        if not graph.constants.issuperset(filter(None, node.inputs[1:])):
            raise Left("its weights are not constant")
        shape = graph.constant_shape(weight)
        if len(shape) != 3 and (len(shape) != 4 or min(shape[2:]) > 1):
            raise Left(f"it is {len(shape) - 2}-D")
        layout = self.layouts.get(x, "").upper()
        if not layout:
            layout = "NCT" if len(shape) == 3 else self._with_unit_axis(x, shape)
        if layout not in SIGNALS or len(layout) != len(shape):
            raise Left("it runs along another axis than the convolution before it")
        layer = Convolution(node.op == "ConvTranspose", layout, shape, **node.attributes)
        if (code := graph.constant_type(weight)) != Tensor.FLOAT:
            raise Left(f"its type is {Tensor.DataType.Name(code).lower()}")
        if 0 in shape:
            raise Left("it has no weights")
        return Step(layer, [x], layout)

    @cached_property
    def _may_be_flat(self) -> bool:
        """Whether to infer shapes. Most image models have only square kernels, 1 by 1 included."""
        graph = self.graph
        weights = [node.inputs[1] for node in graph.placed if node.op in CONVOLUTIONS]
        kernels = [graph.constant_shape(name)[2:] for name in weights if name in graph.constants]
        return any(len(kernel) == 2 and min(kernel) == 1 < max(kernel) for kernel in kernels)

    def _with_unit_axis(self, x: str, weight: tuple[int, ...]) -> str:
        shape = self.graph.shapes.get(x, []) if self._may_be_flat else []
        for layout in ("NC1T", "NCT1"):
            axis = layout.index("1")
            if len(shape) == len(layout) and shape[axis] == weight[axis] == 1:
                return layout
        raise Left("it is 2-D, or its input is not known to have a unit axis")


def _check_operand(constant: np.ndarray, layout: str, is_exponent: bool) -> None:
    if constant.dtype not in (np.float32, np.bool_) and not (is_exponent and constant.ndim == 0):
        raise Left(f"it computes in {constant.dtype}")
    if constant.ndim > len(layout) or (constant.ndim == len(layout) and len(constant) != 1):
        raise Left("a constant of its differs along the batch axis")
