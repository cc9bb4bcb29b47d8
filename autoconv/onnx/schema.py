"""ONNX's protobuf messages, and the little that we need to read and write them."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np


def _messages() -> Any:
    """The generated module alone: `import onnx` takes as long as loading a model of 60 MB."""
    package = importlib.util.find_spec("onnx")
    if package is None or package.origin is None:
        raise ImportError("autoconv.onnx needs the package onnx, which the extra `onnx` installs")
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec: Any = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as proto
else:
    proto = _messages()

Tensor = proto.TensorProto
# The element types that NumPy has, under ONNX's names.
DTYPES: dict[int, np.dtype] = {
    Tensor.DataType.Value(name.upper()): np.dtype(dtype)
    for name, dtype in {
        "float": "float32",
        "double": "float64",
        "string": "object",
        **{name: name for name in ("float16", "bool")},
        **{
            f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
        },
    }.items()
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
# The same, as ONNX Runtime writes them.
TENSOR_TYPES = {f"tensor({Tensor.DataType.Name(code).lower()})": code for code in DTYPES}
_TYPED_FIELDS: dict[int, str] = {Tensor.FLOAT: "float_data", Tensor.INT64: "int64_data"}


def to_array(tensor: "proto.TensorProto") -> np.ndarray | None:
    """A tensor's values, if they are stored in one of the usual ways."""
    if tensor.data_location == Tensor.EXTERNAL or tensor.data_type not in _TYPED_FIELDS:
        return None
    dtype = DTYPES[tensor.data_type]
    if tensor.HasField("raw_data"):
        values = np.frombuffer(tensor.raw_data, dtype.newbyteorder("<"))
    else:
        values = np.array(getattr(tensor, _TYPED_FIELDS[tensor.data_type]), dtype)
    return values.reshape(tuple(tensor.dims))


def to_tensor(name: str, array: np.ndarray) -> "proto.TensorProto":
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return Tensor(name=name, data_type=CODES[array.dtype], dims=array.shape, raw_data=data)


def declaration(name: str, code: int = 0, shape: Any = ()) -> "proto.ValueInfoProto":
    """A tensor as a graph's input or output. What is not given is left open, a shape of () too."""
    info = proto.ValueInfoProto(name=name)
    if code:
        info.type.tensor_type.elem_type = code
    for size in shape:
        dim = info.type.tensor_type.shape.dim.add()
        if isinstance(size, int):
            dim.dim_value = size
        elif size:
            dim.dim_param = size
    return info


def attribute_value(attribute: "proto.AttributeProto") -> Any:
    """Numbers, text, lists of integers and tensors. Another kind gives the message itself."""
    kinds = proto.AttributeProto
    match attribute.type:
        case kinds.INT:
            return attribute.i
        case kinds.FLOAT:
            return attribute.f
        case kinds.STRING:
            return attribute.s.decode(errors="replace")
        case kinds.INTS:
            return list(attribute.ints)
        case kinds.TENSOR if (array := to_array(attribute.t)) is not None:
            return array
    return attribute
