"""Fast 1-D convolution on the CPU, tuned to the machine it runs on."""

import importlib
from typing import TYPE_CHECKING, Any

from .explanation import Explanation, explain, explain_transpose
from .functional import conv1d, conv_transpose1d
from .gradients import conv1d_backward
from .layer import Conv1d
from .pooling import avg_pool1d, max_pool1d
from .prepared import Prepared, prepare, prepare_transpose
from .runtime.threads import get_num_threads, set_num_threads
from .strategies import available_strategies

if TYPE_CHECKING:
    from .filtering.numpys import convolve, correlate
    from .network.fused import Network, fuse
    from .network.graph import NotFusable
    from .network.stream import Stream
    from .tuning import tune

__version__ = "0.1.0"
__all__ = [
    "Conv1d",
    "Explanation",
    "Network",
    "NotFusable",
    "Prepared",
    "Stream",
    "available_strategies",
    "avg_pool1d",
    "conv1d",
    "conv1d_backward",
    "conv_transpose1d",
    "convolve",
    "correlate",
    "explain",
    "explain_transpose",
    "fuse",
    "get_num_threads",
    "max_pool1d",
    "prepare",
    "prepare_transpose",
    "set_num_threads",
    "tune",
]
_LOADED_LATER = {
    "tune": ".tuning",
    "convolve": ".filtering.numpys",
    "correlate": ".filtering.numpys",
    "fuse": ".network.fused",
    "Network": ".network.fused",
    "NotFusable": ".network.graph",
    "Stream": ".network.stream",
}


def __getattr__(name: str) -> Any:
    """Load the tuner, networks and the adapters only when they are used."""
    if name in _LOADED_LATER:
        found = getattr(importlib.import_module(_LOADED_LATER[name], __name__), name)
        return globals().setdefault(name, found)  # since this look-up would outlast a short call
    if name in ("signal", "ndimage", "torch", "onnx"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
