"""ONNX Runtime's sessions for the parts of a model, all under the options that the user gave."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession  # now, since a program may go on to put ours in its place

from .. import machine
from .schema import TENSOR_TYPES, declaration, proto, to_tensor

CPU = "CPUExecutionProvider"
MOST_THREADS = 256  # in the pools of all of a model's parts
SILENT = 4  # the severity of fatal errors


class Left(Exception):
    """Why something stays with ONNX Runtime."""


def bare_model(**graph: Any) -> "proto.ModelProto":
    """A model with no nodes."""
    opset = proto.OperatorSetIdProto(version=13)
    return proto.ModelProto(ir_version=8, opset_import=[opset], graph={"name": "bare", **graph})


def declaration_of(argument: onnxruntime.NodeArg) -> "proto.ValueInfoProto":
    """One session's output, as the next one's input."""
    if argument.type in TENSOR_TYPES:
        return declaration(argument.name, TENSOR_TYPES[argument.type], argument.shape)
    element = argument.type.removeprefix("seq(")[:-1]
    if element not in TENSOR_TYPES:
        raise Left(f"a value of type {argument.type} would have to pass through NumPy")
    info = declaration(argument.name)
    info.type.sequence_type.elem_type.tensor_type.elem_type = TENSOR_TYPES[element]
    return info


def _copy(options: onnxruntime.SessionOptions | None) -> onnxruntime.SessionOptions:
    """Only a session can copy options: their config entries cannot be listed."""
    if options is None:
        return onnxruntime.SessionOptions()
    value = [declaration("x", proto.TensorProto.FLOAT)]
    model = bare_model(input=value, output=value).SerializeToString()
    return InferenceSession(model, options, [CPU]).get_session_options()


def _set_default(options: onnxruntime.SessionOptions, key: str, value: Any) -> None:
    try:
        options.get_session_config_entry(key)
    except RuntimeError:
        options.add_session_config_entry(key, value)


class Engine:
    """Makes sessions. `arguments` are the further keywords of ONNX Runtime's class."""

    def __init__(
        self, options: onnxruntime.SessionOptions | None, folder: str | None, **arguments: Any
    ) -> None:
        self.arguments = arguments
        self.user_options, self.options, self.light_options = (_copy(options) for _ in range(3))
        # By default the workers spin on after a run, and would hold the cores that ours need.
        _set_default(self.options, "session.force_spinning_stop", "1")
        for each in (self.options, self.light_options) if folder else ():
            _set_default(each, "session.model_external_initializers_file_folder_path", folder)
        light = self.light_options
        light.intra_op_num_threads = light.inter_op_num_threads = 1
        light.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        light.enable_cpu_mem_arena = False
        light.log_severity_level = SILENT

    def limit_threads(self, sessions: int) -> None:
        """Each session starts a pool of its own, and containers allow a process only so many."""
        most = max(2, MOST_THREADS // max(sessions, 1))
        if (self.options.intra_op_num_threads or machine.usable_cpus()) > most:
            self.options.intra_op_num_threads = most

    def session(self, model: "proto.ModelProto", light: bool = False) -> Any:
        """A `light` session starts no threads, optimises nothing, keeps no memory and is silent."""
        data, options = model.SerializeToString(), self.light_options if light else self.options
        session = InferenceSession(data, options, [CPU], **self.arguments)
        session.disable_fallback()
        session._model_bytes = None  # a second copy of the weights, kept for that fallback
        return session

    def replaces_any(self, initializers: Iterable[str]) -> bool:
        """Whether `add_initializer` was called for one of these. The options do not tell."""
        names = list(initializers)
        stubs = [to_tensor(name, np.zeros(0, np.float32)) for name in names]
        if not stubs:
            return False
        model = bare_model(initializer=stubs, output=[declaration(name) for name in names])
        return any(value.size for value in self.session(model, light=True).run(names, {}))
