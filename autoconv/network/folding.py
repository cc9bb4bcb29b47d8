"""Passes from graph to graph, each of which saves work and keeps the accuracy rules."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..problem import ZEROS, split
from ..specification import Layer
from ..strategies.base import Weights
from .graph import ALL_OF_TIME, Graph, Node, View, Window
from .recording import spread
from .sizes import bounds

SAFE_OCTAVES = 20  # a scale within these of 1 cannot bring a sum much nearer to overflow


def fold_padding(graph: Graph) -> Graph:
    """A layer pads for itself, so padding before it need not be copied."""

    def rule(_: Node, node: Node) -> View | None:
        if node.operation != "layer" or node.setting[0].transposed or not node.reads[0].is_whole:
            return None
        source, own = node.reads[0].node, node.window
        if source.operation != "gather" or len(source.reads) > 1 or not source.reads[0].moves:
            return None
        (view,), given = source.reads, source.window
        if given != Window(given.left, mode=given.mode, right=given.right):
            return None
        if given.mode == own.mode == ZEROS:
            return replace(
                node,
                reads=(view,),
                window=own._replace(left=own.left + given.left),
                folded=("pad",),
            ).whole
        if own.left == 0 and not any(node.setting[0].pad_widths(1)) and own.mode == ZEROS:
            window = given._replace(reach=own.reach, down=own.down)
            return replace(node, reads=(view,), window=window, folded=("pad",)).whole
        return None

    return graph.rewritten(rule)


def fold_crops(graph: Graph) -> Graph:
    """A layer whose readers all take one stretch of its result computes only that."""
    readers = graph.readers()

    def rule(old: Node, node: Node) -> View | None:
        parts = {(view.shift, view.length, view.moves) for _, view in readers[old]}
        if node.operation != "layer" or node.window.mode != ZEROS or len(parts) > 1:
            return None
        ((shift, length, moves),), window = parts, node.window
        keeps_pace = isinstance(shift, int) and not bounds(node.length - length).slopes
        if not (moves and keeps_pace) or (shift, length) == (0, node.length):
            return None
        window = window._replace(left=window.left - shift * window.down)
        cropped = replace(node, window=window, length=length, folded=(*node.folded, "slice"))
        return cropped.whole._replace(shift=-shift)

    return graph.rewritten(rule)


def _per_channel(view: View) -> np.ndarray | None:
    """The view's values, if it is a constant that varies at most by channel."""
    node = view.node
    if node.operation != "constant" or node.batched or node.length != 1:
        return None
    return node.setting[0, view.first + view.step * np.arange(view.channels), 0]


def _by_output(layer: Layer, weight: np.ndarray) -> np.ndarray:
    """A view of the weights as (group, output channel, input channel, tap)."""
    grouped = weight.reshape(layer.groups, -1, *weight.shape[1:])
    return grouped.swapaxes(1, 2) if layer.transposed else grouped


def _is_trained(layer: Layer, weight: np.ndarray) -> bool:
    """Whether every output reads a negative and a fractional weight, so rules 5 and 6 are idle."""
    rows = _by_output(layer, weight)
    traits: Any = (rows < 0).any(axis=2), (rows != np.rint(rows)).any(axis=2)
    if layer.transposed:  # an output at an end reads a single tap, and one in a gap reads none
        has_gaps = split(weight.shape[2], layer.stride, layer.dilation).phases < layer.stride
        return not has_gaps and all(found.all() for found in traits)
    return all(found.any(axis=2).all() for found in traits)


@np.errstate(all="ignore")
def _changed_layer(node: Node, operation: str, values: np.ndarray) -> Node | None:
    """The layer that computes `operation` of its result and `values`, if that is as accurate."""
    layer, weights = node.setting
    weight, bias = weights.weight, np.zeros(node.channels) if weights.bias is None else weights.bias
    scales = operation in ("multiply", "divide")
    if scales and not (abs(np.log2(abs(values))) <= SAFE_OCTAVES).all():
        return None
    if weight.dtype != node.dtype or not _is_trained(layer, weight):
        return None
    combine = getattr(np, operation)
    bias = combine(bias, values, dtype=node.dtype)
    if scales:
        rows = _by_output(layer, weight := weight.copy())
        combine(rows, values.reshape(layer.groups, -1, 1, 1), out=rows)
        sizes = abs(weight[weights.weight != 0])
        if not np.finfo(node.dtype).tiny <= sizes.min() <= sizes.max() < np.inf:
            return None
    if not np.isfinite(bias).all():
        return None
    layer = replace(layer, dtypes=(node.dtype, node.dtype))
    return replace(node, setting=(layer, Weights(weight, bias)), folded=(*node.folded, operation))


def fold_scales_and_shifts(graph: Graph) -> Graph:
    """Of a layer's result, as in a batch norm. A shift of its input is never folded."""
    readers = graph.readers()

    def rule(old: Node, node: Node) -> View | None:
        if node.operation not in ("add", "subtract", "multiply", "divide"):
            return None
        for side in (0, 1) if node.operation in ("add", "multiply") else (0,):
            view, values = node.reads[side], _per_channel(node.reads[1 - side])
            is_private = len(readers[old.reads[side].node]) == 1 and view.is_whole
            if values is not None and is_private and view.node.operation == "layer":
                changed = _changed_layer(view.node, node.operation, values)
                return changed.whole if changed else None
        return None

    return graph.rewritten(rule)


def _factor_in(product: View, x: View) -> View | None:
    """What `x` was multiplied by to give `product`."""
    node = product.node
    if node.operation == "multiply" and product.is_whole and x in node.reads:
        return node.reads[node.reads[0] == x]
    return None


def _tested_positive(condition: View) -> View | None:
    """`x`, if the condition is `x > 0`."""
    node = condition.node
    if node.operation != "less" or not condition.is_whole or not node.reads[0].node.is_scalar:
        return None
    return node.reads[1] if node.reads[0].node.setting.item() == 0 else None


def join_rectifiers(graph: Graph) -> Graph:
    """The usual forms of leaky ReLU and ELU take fewer operations, for the same bits."""

    def rule(_: Node, node: Node) -> View | None:
        if node.operation == "where" and (x := _tested_positive(node.reads[0])):
            above, below = node.reads[1:]
            if above == x and (slope := _factor_in(below, x)):
                return replace(node, operation="leaky", reads=(x, slope)).whole
            return replace(node, operation="where_positive", reads=(x, above, below)).whole
        if node.operation == "maximum":
            for x, scaled in (node.reads, node.reads[::-1]):
                if slope := _factor_in(scaled, x):
                    return replace(node, operation="scaled_maximum", reads=(x, slope)).whole
        return None

    return graph.rewritten(rule)


def _deviating(view: View) -> View | None:
    """`x`, if this is `x` less its mean over time."""
    node = view.node
    if node.operation != "subtract" or not view.is_whole:
        return None
    x, mean = node.reads
    if mean != spread(mean.node.whole, x.channels, x.length) or mean.node.operation != "divide":
        return None
    sums, count = mean.node.reads
    is_sum = sums.is_whole and sums.node.operation == "sum" and sums.node.reads == (x,)
    is_length = count.node.operation == "number" and count.node.setting == x.length
    return x if is_sum and is_length and sums.node.window == ALL_OF_TIME else None


def find_variances(graph: Graph) -> Graph:
    """Spelt out, a variance over time would store the deviations and their squares whole."""

    def rule(_: Node, node: Node) -> View | None:
        if node.operation != "sum" or node.window != ALL_OF_TIME or not node.reads[0].is_whole:
            return None
        square = node.reads[0].node
        if square.operation != "multiply" or square.reads[0] != square.reads[1]:
            return None
        if (x := _deviating(square.reads[0])) is None:
            return None
        both = replace(node, operation="moments", reads=(x,), channels=2 * x.channels)
        return both.whole._replace(channels=x.channels, first=x.channels)

    return graph.rewritten(rule)


def share_moments(graph: Graph) -> Graph:
    """A variance finds the sums anyway, so a mean beside it needs no pass of its own."""

    def key(node: Node, results: int) -> tuple[object, ...]:
        return node.reads, node.window, results

    wanted = {key(n, n.channels // 2) for n in graph.nodes if n.operation == "moments"}
    made: dict[tuple[object, ...], Node] = {}

    def rule(old: Node, node: Node) -> View | None:
        results = node.channels // 2 if node.operation == "moments" else node.channels
        if node.operation not in ("sum", "moments") or key(old, results) not in wanted:
            return None
        both = replace(node, operation="moments", channels=2 * results)
        return made.setdefault(key(old, results), both).whole._replace(channels=node.channels)

    return graph.rewritten(rule)


PASSES = (
    fold_padding,
    fold_crops,
    fold_scales_and_shifts,
    join_rectifiers,
    find_variances,
    share_moments,
)


def simplified(graph: Graph) -> Graph:
    for each_pass in PASSES:
        graph = each_pass(graph)
    return graph
