"""What a network computes, as a graph of values that each have a batch, channels and a length."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..problem import CIRCULAR, REFLECT, REPLICATE, ZEROS, ceil_div
from .sizes import SIZES_KEPT, Bounds, Size, bounds

BATCH = 0  # the symbol for the batch size; those for lengths follow it
ENDLESS = 1 << 50  # samples
SOURCES = "input", "constant", "number"  # operations that compute nothing
REDUCTIONS = "sum", "moments", "max", "min"  # moments are the sums, then the squared deviations
NOT_ELEMENTWISE = *SOURCES, *REDUCTIONS, "layer", "pool", "gather", "cast"


class NotFusable(TypeError):
    """A function given to `fuse` does something that a network cannot."""


class Window(NamedTuple):
    """Which samples an output reads, in a signal that is first spread out `up` times.

    Output `t` reads from `t * down - left` to `reach` further on. Beyond the ends is padding.
    """

    left: Size = 0
    reach: int = 0
    down: int = 1
    up: int = 1
    mode: int = ZEROS
    right: Size = 0  # the padding there, if it is made of samples

    @property
    def pace(self) -> Fraction:
        """Samples an output."""
        return Fraction(self.down, self.up)

    @property
    def is_local(self) -> bool:
        """Whether each output reads only near its own place, whatever the length."""
        steady = isinstance(self.left, int) and not bounds(self.right).slopes
        return steady and self.down > 0 and self.mode != CIRCULAR

    @property
    def margins(self) -> tuple[int, int]:
        """How many samples at the start, and at the end, the padding may be made from."""
        if self.mode == ZEROS:
            return 0, 0
        if not self.is_local:
            return ENDLESS, ENDLESS
        if self.mode == REPLICATE:
            return 1, 1
        assert self.mode == REFLECT
        return max(0, int(bounds(self.left).high) + 1), int(bounds(self.right).high) + 1

    def first_read(self, output: Any) -> Any:
        return ceil_div(output * self.down - self.left, self.up)

    def end_read(self, outputs: Any) -> Any:
        """How many samples so many outputs need."""
        return ((outputs - 1) * self.down - self.left + self.reach) // self.up + 1

    def outputs_from(self, samples: Size) -> Size:
        """How many outputs read nothing beyond so many samples."""
        return (samples * self.up + self.left - self.reach + self.down - 1) // self.down

    @property
    def wait(self) -> int:
        """The samples that the first output needs for its padding, beyond those in its window."""
        return max(0, self.margins[0] - self.end_read(1)) if self.mode != ZEROS else 0


@lru_cache(SIZES_KEPT)
def _overrun(window: Window, outputs: Size, samples: Size) -> Bounds:
    return bounds(window.first_read(outputs) - samples)


POINTWISE, ALL_OF_TIME = Window(), Window(reach=ENDLESS, down=0)


class View(NamedTuple):
    """Evenly spaced channels of a value, over a stretch of time. It costs nothing."""

    node: "Node"
    channels: int
    length: Size
    first: int = 0
    step: int = 1  # 0 repeats a channel
    shift: Size = 0
    moves: bool = True  # if not, it repeats one sample

    @property
    def is_whole(self) -> bool:
        return self == self.node.whole

    def of(self, source: "View") -> "View":
        """This view, of what takes the place of its node."""
        return self._replace(
            node=source.node,
            first=source.first + self.first * source.step,
            step=self.step * source.step,
            shift=source.shift + self.shift,
        )


@dataclass(eq=False)
class Node:
    """One value. Truth values are held as the floats 0 and 1.

    `setting` is an input's position, a constant's array, a number's size, a layer with its weights
    or a pool. A gather sets its reads' channels side by side, through its window. A reduction
    through `ALL_OF_TIME` is over time; otherwise it is over consecutive sets of channels.
    """

    operation: str
    reads: tuple[View, ...]
    batched: bool  # or else its batch is 1
    channels: int
    length: Size
    dtype: np.dtype
    window: Window = POINTWISE
    setting: Any = None
    name: str = ""  # what the user called
    folded: tuple[str, ...] = ()  # the names of what has become part of it
    lead: int = 1  # in a stream, it computes so many outputs at a time

    @property
    def whole(self) -> View:
        return View(self, self.channels, self.length)

    @property
    def is_elementwise(self) -> bool:
        return self.operation not in NOT_ELEMENTWISE

    @property
    def is_scalar(self) -> bool:
        return self.operation == "constant" and self.setting.size == 1

    @property
    def is_joining(self) -> bool:
        """Whether it only sets channels side by side. A lone read may be padded on the right."""
        return self.operation == "gather" and len(self.reads) > 1

    def overrun(self, view: View) -> Bounds:
        """How far past the view's end its last output starts to read."""
        if self.is_elementwise or self.is_joining:
            return bounds(0)
        return _overrun(self.window, self.length, view.length)

    def reads_locally(self, view: View) -> bool:
        steady = self.window.is_local and view.moves and isinstance(view.shift, int)
        return steady and all(slope < 0 for slope in self.overrun(view).slopes.values())


class Graph(NamedTuple):
    nodes: list[Node]  # each after those that it reads
    outputs: list[View]

    @classmethod
    def leading_to(cls, outputs: list[View], nodes: Iterable[Node]) -> "Graph":
        """With only the nodes that matter."""
        needed, kept = {view.node for view in outputs}, []
        for node in reversed(list(nodes)):
            if node in needed:
                kept.append(node)
                needed.update(view.node for view in node.reads)
        return cls(kept[::-1], outputs)

    def readers(self) -> dict[Node, list[tuple[Node | None, View]]]:
        """The reader of an output is None."""
        found: dict[Node, list[tuple[Node | None, View]]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for view in node.reads:
                found[view.node].append((node, view))
        for view in self.outputs:
            found[view.node].append((None, view))
        return found

    def rewritten(self, rule: Callable[[Node, Node], View | None]) -> "Graph":
        """`rule` gets each node as it was and with its new reads, and may return a replacement."""
        nodes: dict[Node, None] = {}
        replacements: dict[Node, View] = {}

        def moved(view: View) -> View:
            return view.of(replacements[view.node]) if view.node in replacements else view

        def add(node: Node) -> None:
            if node not in nodes:
                for view in node.reads:
                    add(view.node)
                nodes[node] = None

        for old in self.nodes:
            new = old
            if any(view.node in replacements for view in old.reads):
                new = replace(old, reads=tuple(map(moved, old.reads)))
            replacement = rule(old, new) or new.whole
            if replacement.node is not old:
                replacements[old] = replacement
            add(replacement.node)
        return Graph.leading_to(list(map(moved, self.outputs)), nodes)
