"""Finding convolutions that are nodes of a graph, where there is no module to switch."""

import re

import torch
from torch import nn

# Tracing and decomposition leave the general operator, whatever the number of dimensions.
_OPERATOR = r"(conv1d|conv_transpose1d|(\w*_)?convolution(_mode)?)\b"


def has_captured_convolution(module: nn.Module) -> bool:
    """Whether the module's own TorchScript or FX graph calls one."""
    if isinstance(module, torch.jit.ScriptModule):
        script = module._c
        graphs = (script._get_method(name).graph for name in script._method_names())
        return any(re.search(f"(aten|prim)::{_OPERATOR}", str(graph)) for graph in graphs)
    if not isinstance(graph := getattr(module, "graph", None), torch.fx.Graph):
        return False
    called = (node.target for node in graph.nodes if node.op == "call_function")
    return any(re.match(_OPERATOR, getattr(function, "__name__", "")) for function in called)
