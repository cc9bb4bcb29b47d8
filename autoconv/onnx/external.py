"""Models whose weights are in other files. ONNX Runtime reads those, and checks their paths."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .engine import CPU, InferenceSession, Left, bare_model
from .graph import subgraphs
from .schema import Tensor, declaration, proto


def _locations(model: "proto.ModelProto") -> Iterator[Any]:
    """The entries that name a file, for initializers at any depth."""
    holders = [node for node in model.graph.node if node.op_type in ("If", "Loop", "Scan")]
    for graph in (model.graph, *(inner for node in holders for inner in subgraphs(node))):
        for tensor in graph.initializer:
            if tensor.data_location == Tensor.EXTERNAL:
                yield from (entry for entry in tensor.external_data if entry.key == "location")


def data_folder(model: "proto.ModelProto", source: str | bytes, options: Any) -> str | None:
    """Where the parts find their external data. The model's entries may be changed to suit."""
    locations = list(_locations(model))
    if locations and options is not None:
        _refuse_files_in_memory(options)
    if isinstance(source, bytes):
        return None
    # In a hub's cache, the model and its data are links into one other folder.
    folder, home = Path(source).parent, Path(source).resolve().parent
    targets = {name: (folder / name).resolve() for name in {entry.value for entry in locations}}
    names_are_plain = all(os.path.basename(name) == name for name in targets)
    if targets and names_are_plain and all(path.parent == home for path in targets.values()):
        for entry in locations:
            entry.value = targets[entry.value].name
        return str(home)
    return str(folder)


def _refuse_files_in_memory(options: Any) -> None:
    """Copies of options lose those. Options that hold any fail on a file that they do not hold."""
    stub = Tensor(name="x", data_type=Tensor.UINT8, dims=[1], data_location=Tensor.EXTERNAL)
    stub.external_data.add(key="location", value="probe.data")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.data").write_bytes(b"0")
        path = Path(folder, "probe.onnx")
        path.write_bytes(
            bare_model(initializer=[stub], output=[declaration("x")]).SerializeToString()
        )
        try:
            InferenceSession(path, options, [CPU])
        except Exception:
            raise Left("the session's options supply its external data") from None
