"""The words that tell a program of one call: the batch, the arrays' addresses, and the sizes."""

from collections.abc import Callable, Sequence

from ..kernels.network_records import FIRST_ARRAY_SLOT
from .graph import Graph, View
from .sizes import Size
from .stages import Stage

Progress = Callable[[Stage | View], Size]  # how much of each a stream has, before its end


class CallTable:
    """Hands out slots. The arrays are the inputs, the sizes used as numbers, and the outputs."""

    def __init__(
        self,
        graph: Graph,
        inputs: int,
        progress: Progress | None = None,
        totals: Sequence[tuple[Size, Size]] = (),
    ) -> None:
        """A stream has `progress`. Its `totals` are its outputs' lengths, and come first."""
        later = [node for node in graph.nodes if node.operation == "number"]
        later += [view.node for view in graph.outputs]
        positions = {node: node.setting for node in graph.nodes if node.operation == "input"}
        positions |= {node: inputs + index for index, node in enumerate(later)}
        self.array_slots = {node: FIRST_ARRAY_SLOT + at for node, at in positions.items()}
        self.progress = progress
        self.sizes = list(totals)  # each when the signal has ended, and before
        self._first_size = FIRST_ARRAY_SLOT + inputs + len(later)
        self._size_slots: dict[tuple[Size, Size], int] = {}

    @property
    def words(self) -> int:
        return self._first_size + len(self.sizes)

    def slot(self, size: Size, of: Stage | View | None = None) -> int:
        """For a size, which may be the length `of` something."""
        pair = size, self.progress(of) if self.progress and of else size
        if pair not in self._size_slots:
            self._size_slots[pair] = self.words
            self.sizes.append(pair)
        return self._size_slots[pair]
