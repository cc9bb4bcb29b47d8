"""A tape's symbols, and the conditions on them under which it holds. The algebra is `fuse`'s."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from ...network.sizes import Assumptions, Size, Sum, symbol
from .tape import Value

Relation = Callable[[Any, Any], bool]


def symbols_in(sizes: Iterable[Size]) -> set[int]:
    atoms = {atom for size in sizes if isinstance(size, Sum) for atom, _ in size.terms}
    own = {atom.operands[0] for atom in atoms if atom.kind == "symbol"}
    inner = [operand for atom in atoms for operand in atom.operands]
    return own | symbols_in(inner) if inner else own


class Sizes(Assumptions):
    def __init__(self) -> None:
        self.recorded: list[int] = []
        self.sources: list[tuple[Value, int | None]] = []  # a tensor and a dimension, or a number
        self._of_rounding: set[Size] = set()
        super().__init__(self.recorded)

    def new(self, value: Value, dim: int | None) -> Size:
        self.sources.append((value, dim))
        self.recorded.append(value.number if dim is None else value.shape[dim])
        return symbol(len(self.sources) - 1)

    def holds(self, left: Size, relation: Relation, right: Size) -> bool:
        """Whether it did in the recorded run. Later calls must agree."""
        if relation in (operator.ge, operator.lt):
            self.at_least(left, right)
        elif relation in (operator.le, operator.gt) or self.at_least(left, right):
            self.at_least(right, left)
        return relation(self.value(left), self.value(right))

    def pinned(self, size: Size) -> int:
        """Its value in the recorded run, which later calls must have too."""
        self.equal(size, self.value(size))
        return self.value(size)

    def is_exact(self, size: Size, limit: int) -> bool:
        """Whether it is too small for PyTorch's float32 arithmetic on it to go astray."""
        self._of_rounding |= {limit - size, size + limit}
        return self.at_least(limit, size) and self.at_least(size, -limit)

    def margins(self, ideal: bool = False) -> list[Size]:
        """What must not be negative. Of those that differ by a number, only the least.

        `ideal` leaves out the limits of `is_exact`, which a stream may pass.
        """
        margins = [m for m in self.not_negative if not (ideal and m in self._of_rounding)]
        least: dict[Any, Size] = {}
        for margin in sorted(margins, key=self.value, reverse=True):
            least[margin.terms if isinstance(margin, Sum) else None] = margin
        return list(least.values())
