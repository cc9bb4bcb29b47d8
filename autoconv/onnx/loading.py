"""From a file or bytes to a program, if there is anything in the model for us."""

import os
from typing import Any

import numpy as np
import onnxruntime

from .engine import CPU, Engine, Left
from .graph import IR_WITH_DEFAULTS, Graph
from .program import Program
from .schema import declaration, proto, to_tensor
from .selection import Selection

FIRST_OPSET = 7  # before it, operators broadcast by other rules
# Listed by default, but runs nothing itself.
REMOTE = "AzureExecutionProvider"
CHECKED = "the feed was checked"  # the one output of an entrance


def read(source: Any) -> "proto.ModelProto":
    data: Any = source if isinstance(source, bytes) else np.memmap(source, mode="r").base
    if data[4:8] == b"ORTM":
        raise Left("it is in ONNX Runtime's own format")
    if data.find(b"Conv") < 0:  # far quicker than parsing
        raise Left("it has no convolutions")
    with memoryview(data) as view:
        model = proto.ModelProto.FromString(view)
    if any(o.version < FIRST_OPSET for o in model.opset_import if o.domain in ("", "ai.onnx")):
        raise Left(f"its opset is older than {FIRST_OPSET}")
    if not model.functions:
        return model
    from onnx.inliner import inline_local_functions

    model = inline_local_functions(model)
    if model.functions:
        raise Left("it has functions that cannot be inlined")
    return model


def check_arguments(options: Any, providers: Any = None, **others: Any) -> None:
    """Raise `Left` for what only a session of the whole model can honour."""
    names = [item[0] if isinstance(item, tuple) else item for item in providers or ()]
    available = set(onnxruntime.get_available_providers()) - {CPU, REMOTE}
    if available.intersection(names) or getattr(options, "has_providers", bool)():
        raise Left("another execution provider was asked for")
    if options.enable_profiling or options.optimized_model_filepath:
        raise Left("a profile or an optimised copy of it was asked for")
    if int(
        others.get("read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1")
    ):
        raise Left("its options are read from the file")


def load(model: "proto.ModelProto", engine: Engine, strategy: str | None) -> Program:
    graph = Graph(model, engine)
    program = Program(Selection(graph, {}, {}), strategy, lazily=True)
    if program.parts and engine.replaces_any(graph.initializers):
        raise Left("the session's options replace initializers")
    if program.parts and not set(graph.nodes).issuperset(graph.producer.values()):
        engine.session(model, light=True)  # which checks the nodes that no output needs
    return program


def entrance(model: "proto.ModelProto") -> "proto.ModelProto":
    """The model's inputs and metadata alone, for ONNX Runtime to describe, and to check feeds."""
    bare = proto.ModelProto()
    for field, value in model.ListFields():
        if field.name in ("opset_import", "metadata_props"):
            getattr(bare, field.name).extend(value)
        elif isinstance(value, str | int):
            setattr(bare, field.name, value)
    graph, stored = bare.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    graph.name, graph.doc_string = model.graph.name, model.graph.doc_string
    for info in model.graph.input:
        if info.name not in stored:
            graph.input.append(info)
        elif model.ir_version >= IR_WITH_DEFAULTS:
            graph.input.append(info)
            graph.initializer.append(stored[info.name])
    graph.node.add(op_type="Constant", output=[CHECKED]).attribute.add(
        name="value", type=proto.AttributeProto.TENSOR, t=to_tensor("", np.zeros(1, np.float32))
    )
    graph.output.append(declaration(CHECKED))
    return bare
