"""ONNX's own cases for the operators that a region takes, against the outputs that they state."""

import importlib
import pkgutil
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as library
from onnx_models import InferenceSession, engines, onnxruntime

from autoconv.onnx import layouts
from autoconv.onnx.graph import Node
from autoconv.onnx.operators import OPERATORS

OURS = sorted({*OPERATORS, "Conv", "ConvTranspose"})
MODULES = {m.name.replace("_", ""): m.name for m in pkgutil.iter_modules(library.__path__)}
MODULES |= {name.replace("equal", "orequal"): MODULES[name] for name in MODULES}
MODULES |= {name + "alization": MODULES[name] for name in MODULES if name.endswith("norm")}
# These have a case on a signal, so a region must take at least one.
TAKEN = "Add AveragePool Clip ConvTranspose Div Elu Gelu LeakyRelu MaxPool Mul PRelu ReduceMean"
TAKEN += " Relu Sigmoid Slice Tanh Transpose Unsqueeze"


def cases_of(op):
    """A module makes its cases when imported. Collecting those of all takes half a minute."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        importlib.import_module(f"{library.__name__}.{MODULES[op.lower()]}")
    return [c for c in library._NodeTestCases if [n.op_type for n in c.model.graph.node] == [op]]


def within_a_region(case):
    """The case with constant parameters, and its first input passed through an idle convolution."""
    model, (inputs, _) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    graph, x = model.graph, inputs[0]
    for info, value in zip(graph.input[1:], inputs[1:], strict=True):
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), info.name))
    del graph.input[1:]
    if x.ndim == 3 and "Conv" not in graph.node[0].op_type:
        idle = np.eye(x.shape[1], dtype=np.float32)[:, :, None]
        graph.initializer.append(onnx.numpy_helper.from_array(idle, "idle"))
        graph.node.insert(0, onnx.helper.make_node("Conv", ["raw", "idle"], [graph.input[0].name]))
        graph.input[0].name = "raw"
    # The newest opsets may be ahead of ONNX Runtime.
    model.ir_version, model.opset_import[0].version = 10, min(model.opset_import[0].version, 22)
    return model.SerializeToString(), {graph.input[0].name: x}


@pytest.mark.parametrize("op", OURS)
def test_cases(op):
    cases, taken = cases_of(op), 0
    assert cases
    for case in cases:
        (x, *_), expected = case.data_sets[0]
        if not isinstance(x, np.ndarray) or x.dtype != np.float32 or not np.isfinite(x).all():
            continue
        model, feed = within_a_region(case)
        try:
            reference = onnxruntime.InferenceSession(model).run(None, feed)
        except Exception as error:
            with pytest.raises(type(error)):
                InferenceSession(model, strategy="direct").run(None, feed)
            continue
        session = InferenceSession(model, strategy="direct")
        results = session.run(None, feed)
        if engines(session.explain(feed)) == "a":
            taken += 1
        elif op == "Dropout":
            continue  # it is random
        else:
            expected = reference
        for result, right in zip(results, expected, strict=True):
            tolerance = {"rtol": case.rtol, "atol": 1e-6, "err_msg": case.name, "strict": True}
            np.testing.assert_allclose(result, right, **tolerance)
    assert taken or op not in TAKEN.split()


@pytest.mark.parametrize("op", [op for op in OPERATORS if OPERATORS[op].rule is layouts.same])
def test_elementwise_formulas_at_any_rank(op):
    tried = 0
    for case in cases_of(op):
        node, (inputs, (right, *others)) = Node(case.model.graph.node[0]), case.data_sets[0]
        if others or not all(getattr(x, "dtype", None) in (np.float32, bool) for x in inputs):
            continue
        if op == "Dropout" and len(inputs) > 2:
            continue  # in training mode
        given = iter(inputs)
        arguments = [next(given) if name else None for name in node.inputs]
        with np.errstate(all="ignore"):
            result = OPERATORS[op].function(*arguments, **node.attributes)
        np.testing.assert_allclose(result, right, case.rtol, 1e-6, err_msg=case.name)
        tried += 1
    assert tried or op == "Equal"  # whose cases are of integers and text
