"""Small ONNX models, written in ONNX's text form, and their comparison with ONNX Runtime."""

import os
import re

import numpy as np
import onnx
import onnx.parser

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

from autoconv.onnx import InferenceSession


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def model_of(body, inputs="float[N,4,T] x", outputs="y", opset=18, **constants):
    """A tuple as a constant is the shape of random weights. Outputs' types are left to infer."""
    names = outputs.split()
    declared = ", ".join(f"float[] {name}" for name in names)
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "com.microsoft" : 1, "local" : 1]>'
    graph, _, functions = body.partition("---")
    model = onnx.parser.parse_model(
        f"{header} g ({inputs}) => ({declared}) {{ {graph} }} {functions}"
    )
    for output in model.graph.output:
        output.ClearField("type")
    constants = {"w": (4, 4, 3), "b": (4,)} | constants
    for seed, (name, value) in enumerate(constants.items()):
        if re.search(rf"\b{name}\b", graph):
            array = noise(*value, seed=seed) / 2 if isinstance(value, tuple) else np.asarray(value)
            if not isinstance(value, np.ndarray) and array.dtype == np.float64:
                array = array.astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def both(model, *arguments, **options):
    """Our session and ONNX Runtime's."""
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    theirs = onnxruntime.InferenceSession(data, *arguments)
    return InferenceSession(data, *arguments, **options), theirs


def assert_same(results, expected):
    assert len(results) == len(expected)
    for result, right in zip(results, expected, strict=True):
        assert type(result) is type(right)
        if isinstance(right, list):
            assert_same(result, right)
        elif right.dtype.kind == "f":
            peak = np.abs(right[np.isfinite(right)]).max(initial=0)
            np.testing.assert_allclose(result, right, rtol=1e-5, atol=1e-5 * peak, strict=True)
        else:
            np.testing.assert_array_equal(result, right, strict=True)


def engines(explanation):
    """A letter for each part: a for autoconv, and O for ONNX Runtime."""
    return "".join(part.engine[0] for part in explanation.parts)


def check(model, parts, *feeds, **options):
    """Both give the same for these feeds, or two usual ones, and ours runs in these `parts`."""
    ours, theirs = both(model, **options)
    for feed in feeds or (noise(1, 4, 37), noise(3, 4, 50)):
        feed = feed if isinstance(feed, dict) else {"x": feed}
        assert_same(ours.run(None, feed), theirs.run(None, feed))
        explanation = ours.explain(feed)
    assert engines(explanation) == parts, explanation
    return explanation
