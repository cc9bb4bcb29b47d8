"""Add nodes to a graph, from views. Nothing here knows of NumPy's axes."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..problem import ZEROS
from ..specification import Layer
from ..strategies.base import Weights
from .graph import ALL_OF_TIME, POINTWISE, Graph, Node, View, Window
from .sizes import Assumptions, Size


def constant_node(values: np.ndarray) -> Node:
    """It owns a copy of `values`, which have three axes."""
    batch, channels, length = values.shape
    return Node("constant", (), batch != 1, channels, length, values.dtype, setting=values.copy())


def spread(view: View, channels: int, length: Size) -> View:
    """A view of one number, or of one for each channel, repeated."""
    step = view.step if view.channels == channels else 0
    return view._replace(channels=channels, step=step, length=length, moves=False)


def layer_window(layer: Layer, left: Size, right: Size) -> Window:
    reach = layer.span - 1
    if layer.transposed:
        return Window(reach - left, reach, up=layer.stride)
    if left == right == 0 or layer.mode == ZEROS:
        return Window(left, reach, layer.stride)
    return Window(left, reach, layer.stride, mode=layer.mode, right=right)


class Recording:
    """Work that is asked for twice is recorded once."""

    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = assumptions
        self.name = ""  # of the user's call that is being recorded
        self.meeting: list[Size] = []  # the lengths of the last operands that were set together
        self._nodes: dict[Hashable, Node] = {}

    def graph(self, outputs: list[View]) -> Graph:
        return Graph.leading_to(outputs, self._nodes.values())

    def add(
        self,
        operation: str,
        reads: Sequence[View],
        channels: int,
        length: Size,
        window: Window = POINTWISE,
        setting: Hashable = None,
        dtype: np.dtype | None = None,
        batched: bool = False,
    ) -> View:
        dtype = reads[0].node.dtype if dtype is None else dtype
        batched = batched or any(view.node.batched for view in reads)
        fields = operation, tuple(reads), batched, channels, length, dtype, window, setting
        return self._nodes.setdefault(fields, Node(*fields, self.name)).whole

    def constant(self, values: np.ndarray) -> View:
        node = constant_node(values)
        key = (values.dtype, values.tobytes()) if values.size == 1 else node
        return self._nodes.setdefault(key, node).whole

    def scalar(self, value: Any, dtype: np.dtype) -> View:
        return self.constant(np.full((1, 1, 1), value, dtype))

    def number(self, size: Size, dtype: np.dtype) -> View:
        if isinstance(size, int):
            return self.scalar(size, dtype)
        return self.add("number", (), 1, 1, setting=size, dtype=dtype)

    def cast(self, view: View, dtype: np.dtype) -> View:
        node = view.node
        if node.dtype == dtype:
            return view
        if node.operation == "constant":
            with np.errstate(over="ignore"):
                return view._replace(node=self.constant(node.setting.astype(dtype)).node)
        return view._replace(
            node=self.add("cast", [node.whole], node.channels, node.length, dtype=dtype).node
        )

    def filled_like(self, view: View, value: Any) -> View:
        return spread(self.scalar(value, view.node.dtype), view.channels, view.length)

    def elementwise(self, operation: str, first: View, *others: View | float) -> View:
        """The others may be numbers. All else has the size of the first."""
        reads = [o if isinstance(o, View) else self.filled_like(first, o) for o in (first, *others)]
        return self.add(operation, reads, first.channels, first.length)

    def gather(self, reads: Sequence[View], length: Size, window: Window = POINTWISE) -> View:
        return self.add("gather", reads, sum(view.channels for view in reads), length, window)

    def take(self, view: View, channels: list[int]) -> View:
        """Any of a view's channels, in any order: as a view, if they are evenly spaced."""
        if channels == list(range(view.channels)):  # as they usually are, and quick to see
            return view._replace(step=view.step if view.channels > 1 else 1)
        if channels.count(channels[0]) == len(channels) > 1:
            return view._replace(
                channels=len(channels), first=view.first + channels[0] * view.step, step=0
            )
        parts, done = [], 0
        while done < len(channels):
            first, stop = channels[done], done + 1
            step = channels[stop] - first if stop < len(channels) else 1
            while stop < len(channels) and channels[stop] - channels[stop - 1] == step:
                stop += 1
            first, step = view.first + first * view.step, step * view.step
            parts.append(view._replace(channels=stop - done, first=first, step=step))
            done = stop
        return parts[0] if len(parts) == 1 else self.gather(parts, view.length)

    def pad(self, view: View, left: Size, right: Size, mode: int = ZEROS) -> View:
        window = Window(left) if mode == ZEROS else Window(left, mode=mode, right=right)
        return self.gather([view], left + view.length + right, window)

    def inlay(self, inner: View, left: Size, outer: View) -> View:
        """`outer`, with `inner` in place of its samples from `left` on."""
        right = outer.length - left - inner.length
        ones = self.elementwise("copy", self.filled_like(inner._replace(channels=1), 1))
        inside = self.pad(ones, left, right)._replace(channels=inner.channels, step=0)
        return self.elementwise("where", inside, self.pad(inner, left, right), outer)

    def layer(self, view: View, layer: Layer, weights: Weights, dtype: np.dtype) -> View:
        """The caller checks that there is an output."""
        length, left, right = view.length, *layer.pad_widths(1)
        if layer.padding == "same" and layer.stride > 1:
            outputs = -(-length // layer.stride)
            total = self.assumptions.greatest(0, (outputs - 1) * layer.stride + layer.span - length)
            window = layer_window(layer, total // 2, total - total // 2)
        else:
            window = layer_window(layer, left, right)
            outputs = layer.outputs(length, (left, right))
        channels, setting = layer.channels[1], (layer, weights)
        return self.add("layer", [view], channels, outputs, window, setting, dtype)

    def reduce(self, operation: str, view: View, groups: int | None = None) -> View:
        """Over time; or if `groups` is given, over each of so many sets of channels."""
        results = 2 if operation == "moments" else 1
        if groups is None:
            return self.add(operation, [view], results * view.channels, 1, ALL_OF_TIME)
        return self.add(operation, [view], results * groups, view.length)

    def squared_deviations(self, view: View, groups: int | None = None) -> View:
        both = self.reduce("moments", view, groups)
        return both._replace(channels=both.channels // 2, first=both.channels // 2)

    def _with_number(self, operation: str, view: View, size: Size) -> View:
        number = spread(self.number(size, view.node.dtype), view.channels, view.length)
        return self.elementwise(operation, view, number)

    def divided(self, view: View, size: Size) -> View:
        return self._with_number("divide", view, size)

    def times(self, view: View, size: Size) -> View:
        return self._with_number("multiply", view, size)
