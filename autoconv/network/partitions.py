"""A long kernel in a stream, as the sum of parts that are each eight times as long as the last.

A part that reads only older samples can work that far ahead, so it runs rarely, on blocks long
enough for a transform.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..strategies.base import Weights
from .graph import Graph, Node, View

FIRST_PART = 256  # taps of one stride phase
GROWTH = 8


def _part(node: Node, near: int, far: int) -> Node:
    """The taps from `near` to `far`, counted from the one that reads the newest sample."""
    (layer, weights), window = node.setting, node.window
    taps = layer.weight_shape[2]
    first = near if layer.transposed else taps - far
    weight = np.ascontiguousarray(weights.weight[..., first : first + far - near])
    layer = replace(layer, weight_shape=weight.shape)
    window = window._replace(left=window.left - (taps - far) * layer.dilation, reach=layer.span - 1)
    lead = max(1, near * layer.dilation // window.down)
    setting = layer, Weights(weight, None if near else weights.bias)
    return replace(node, window=window, setting=setting, length=node.length + lead - 1, lead=lead)


def in_parts(graph: Graph) -> Graph:
    def rule(_: Node, node: Node) -> View | None:
        if node.operation != "layer":
            return None
        layer, cuts = node.setting[0], [0]
        while (
            2 * (cut := max(GROWTH * cuts[-1], FIRST_PART * layer.stride)) <= layer.weight_shape[2]
        ):
            cuts.append(cut)
        if len(cuts) == 1:
            return None
        total, *others = (
            _part(node, *ends).whole._replace(length=node.length)
            for ends in pairwise([*cuts, layer.weight_shape[2]])
        )
        for part in others:
            sizes = node.batched, node.channels, node.length, node.dtype
            total = Node("add", (total, part), *sizes, name=node.name).whole
        return total

    return graph.rewritten(rule)
