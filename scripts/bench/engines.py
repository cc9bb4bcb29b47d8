"""ONNX Runtime and OpenVINO on an ONNX model, each set up to be at its best."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import autoconv


def session(model: Path | bytes, sizes: Mapping[str, int] | None = None, kind: Any = None) -> Any:
    """ONNX Runtime's, or one of another `kind`. `sizes` fixes dimensions, by their names."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = autoconv.get_num_threads()
    options.log_severity_level = 3
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    kind = kind or onnxruntime.InferenceSession
    return kind(model, options, providers=["CPUExecutionProvider"])


@cache
def _openvino_core() -> Any:
    import openvino

    return openvino.Core()


def openvino_request(
    model: Path | bytes, shape: tuple[int, ...] | None = None, float32: bool = True
) -> Any:
    """`shape` fixes that of the only input. By default OpenVINO uses bfloat16 where it can."""
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": autoconv.get_num_threads()}
    if float32:
        config["INFERENCE_PRECISION_HINT"] = "f32"
    core = _openvino_core()
    graph = core.read_model(model)
    if shape is not None:
        graph.reshape(list(shape))
    return core.compile_model(graph, "CPU", config).create_infer_request()
