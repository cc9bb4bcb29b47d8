"""A group of formulas as one NumPy function, which `fuse` runs."""

from collections.abc import Collection
from typing import Any

import numpy as np
from torch import Tensor

from ...network.fused import fuse
from ...network.graph import NotFusable
from ...network.sizes import Size, evaluator, symbol
from ..arrays import readable
from ..profiling import OF_REGION, run_as_event
from .layout import AXES, Layout
from .lowering import Lowering
from .rules.base import CHANNELS, DTYPES, ROWS, TIME, Along, Array, Unsupported
from .sizes import symbols_in
from .tape import Step, Value

RULER_EXTRA = 2  # samples, so that no ruler is empty or broadcasts
_NOTHING = np.zeros((1, 1, 1), np.float32)


class Refused(Exception):
    """`fuse` cannot take these steps."""

    def __init__(self, steps: list[Step], reason: Exception) -> None:
        self.steps, self.reason = steps, reason


def _ruler(size: int) -> np.ndarray:
    """`fuse` takes no numbers, so a size that no input has goes in as the length of an array."""
    return np.broadcast_to(_NOTHING, (1, 1, size + RULER_EXTRA))


class Region:
    """Call it with its `inputs`, and then its `numbers`. It gives a list of its `outputs`."""

    def __init__(
        self, steps: list[Step], needed: Collection[Value], lowering: Lowering, strategy: str | None
    ) -> None:
        self.steps = steps
        made = dict.fromkeys(value for step in steps for value in step.made)
        formulas = {value: lowering.formulas[value] for value in made}
        operands = dict.fromkeys(
            value for formula in formulas.values() for value in formula.operands
        )
        self.inputs = [value for value in operands if value not in made and value.tensor is None]
        self.outputs = [value for value in made if value in needed]
        roles, shapes, sizes = lowering.roles_of_values, lowering.scope.shapes, lowering.sizes
        self.entries = [Layout(value, roles[value]) for value in self.inputs]
        self.exits = [Layout(value, roles[value]) for value in self.outputs]

        lengths = {}  # which input has each size as its length
        for index, value in enumerate(self.inputs):
            for dim, role in roles[value].items():
                sizes.at_least(shapes[value][dim], 1)
                if role == CHANNELS:
                    sizes.pinned(shapes[value][dim])
                elif role == TIME:
                    lengths[shapes[value][dim]] = index
        bounds = {value: lowering.bounds(value) for value in made}
        used = symbols_in(b for each in bounds.values() for some in each.values() for b in some)
        self._lengths = {
            index: lengths[symbol(index)] for index in used if symbol(index) in lengths
        }
        self.rulers = sorted(used - self._lengths.keys())
        rows = [
            shapes[value][exit.dims[ROWS]] if ROWS in exit.dims else 1
            for value, exit in zip(self.outputs, self.exits, strict=True)
        ]
        self.numbers: list[Size] = [*map(symbol, self.rulers), *rows]

        self._constants = {value: _column(value) for value in operands if value.tensor is not None}
        self._plan = [
            (
                value,
                formula,
                {
                    dim: (AXES[lowering.roles[value][dim]], bounds[value].get(dim, ()))
                    for dim in formula.acts_on
                },
            )
            for value, formula in formulas.items()
        ]
        self._failed: Value | None = None
        self.network = fuse(self._function, strategy=strategy)
        examples = [
            entry.array_like(value) for value, entry in zip(self.inputs, self.entries, strict=True)
        ]
        try:
            self.explanation = self.network.explain(
                *examples, *(_ruler(sizes.recorded[s]) for s in self.rulers)
            )
        except (NotFusable, Unsupported, ValueError) as error:
            failed = self._failed
            raise Refused([failed.step] if failed and failed.step else steps, error) from None

    def _function(self, *arrays: Array) -> list[Array]:
        symbols: Any = {index: arrays[at].shape[-1] for index, at in self._lengths.items()}
        for index, ruler in zip(self.rulers, arrays[len(self.inputs) :], strict=True):
            symbols[index] = ruler.shape[-1] - RULER_EXTRA
        values = self._constants | dict(zip(self.inputs, arrays, strict=False))
        for value, formula, acts_on in self._plan:
            self._failed = value
            at = {
                dim: Along(axis, evaluator(bounds)(symbols))
                for dim, (axis, bounds) in acts_on.items()
            }
            values[value] = formula.compute([values[operand] for operand in formula.operands], at)
        self._failed = None
        return [
            exit.stored(values[value]) for value, exit in zip(self.outputs, self.exits, strict=True)
        ]

    def __call__(self, *arguments: Any) -> list[Tensor]:
        return run_as_event(OF_REGION, arguments[: len(self.inputs)], self._run, arguments)

    def _run(self, threads: int, arguments: tuple[Any, ...]) -> Any:
        arrays = list(map(Layout.array, self.entries, arguments))
        first_row = len(arrays) + len(self.rulers)
        if self.rulers:
            arrays += map(_ruler, arguments[len(arrays) : first_row])
        return list(map(Layout.tensor, self.exits, self.network(*arrays), arguments[first_row:]))


def _column(constant: Value) -> np.ndarray:
    """A constant has one value, or one for each channel."""
    tensor: Any = constant.tensor
    return np.array(
        readable("constant", tensor if tensor.dtype in DTYPES else tensor.double())
    ).reshape(1, -1, 1)
