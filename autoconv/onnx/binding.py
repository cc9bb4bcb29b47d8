"""ONNX Runtime's I/O binding, for a model that runs in parts."""

from typing import Any

import numpy as np
import onnxruntime

from .engine import Engine, bare_model
from .schema import TENSOR_TYPES, declaration, proto

_FOR_INPUTS = (
    *("bind_input", "bind_cpu_input", "bind_ortvalue_input"),
    *("synchronize_inputs", "clear_binding_inputs"),
)


def owning_value(array: np.ndarray) -> onnxruntime.OrtValue:
    """A copy. A value that only points into an array would let its own views outlive that."""
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type)
    value.update_inplace(array)
    return value


def _copying(engine: Engine, arguments: list[Any], bound: str) -> Any:
    """A session that copies each of these values. They keep their names on the `bound` side."""
    model = bare_model()
    for argument in arguments:
        code = TENSOR_TYPES[argument.type]
        named, other = (
            declaration(argument.name, code),
            declaration(_copy_name(argument.name), code),
        )
        source, target = (named, other) if bound == "input" else (other, named)
        model.graph.input.append(source)
        model.graph.output.append(target)
        copy = proto.NodeProto(op_type="Identity", input=[source.name], output=[target.name])
        model.graph.node.append(copy)
    return engine.session(model, light=True)


def _copy_name(name: str) -> str:
    return f"{name} (copy)"


class Binding(onnxruntime.IOBinding):
    """Binds outputs itself, and inputs through a second binding.

    Bound memory can be reached only by running a session, so each has one that just copies.
    """

    def __init__(self, engine: Engine, inputs: list[Any], outputs: list[Any]) -> None:
        self.entry, self.exit = (
            _copying(engine, inputs, "input"),
            _copying(engine, outputs, "output"),
        )
        super().__init__(self.exit)
        self.inputs = self.entry.io_binding()
        for method in _FOR_INPUTS:
            setattr(self, method, getattr(self.inputs, method))

    def feed(self, options: Any) -> dict[str, Any]:
        names = [argument.name for argument in self.entry.get_inputs()]
        self.inputs.clear_binding_outputs()
        for name in names:
            self.inputs.bind_output(_copy_name(name))
        self.entry.run_with_iobinding(self.inputs, options)
        return dict(zip(names, self.inputs.copy_outputs_to_cpu(), strict=True))

    def deliver(self, results: list[Any], options: Any) -> None:
        for argument, result in zip(self.exit.get_inputs(), results, strict=True):
            super().bind_cpu_input(argument.name, result)
        self.exit.run_with_iobinding(self, options)
