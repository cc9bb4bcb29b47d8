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
from .layout import Layout
from .lowering import Lowering
from .rules.base import CHANNELS, DTYPES, ROWS, TIME, Along, Array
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
        self._formulas = {value: lowering.formulas[value] for step in steps for value in step.made}
        operands = dict.fromkeys(v for formula in self._formulas.values() for v in formula.operands)
        self._constants = {value: _column(value) for value in operands if value.tensor is not None}
        self.inputs = [v for v in operands if v not in self._formulas and v.tensor is None]
        self.outputs = [value for value in self._formulas if value in needed]
        self.entries = [Layout(value, lowering.roles_of_values[value]) for value in self.inputs]
        self.exits = [Layout(value, lowering.roles_of_values[value]) for value in self.outputs]
        self._along = {value: lowering.along(value) for value in self._formulas}
        self._place_symbols(lowering)

        self._failed: Value | None = None
        self.network = fuse(self._function, strategy=strategy)
        examples = list(map(Layout.array_like, self.entries, self.inputs))
        examples += [_ruler(lowering.sizes.recorded[index]) for index in self.rulers]
        try:
            self.explanation = self.network.explain(*examples)
        except (NotFusable, ValueError) as error:
            failed = self._failed
            raise Refused([failed.step] if failed and failed.step else steps, error) from None

    def _place_symbols(self, lowering: Lowering) -> None:
        """Each symbol in a formula's bounds must be the length of one of the arguments."""
        shapes, sizes = lowering.scope.shapes, lowering.sizes
        argument_with = {}
        for position, (value, entry) in enumerate(zip(self.inputs, self.entries, strict=True)):
            for role, dim in entry.dims.items():
                sizes.at_least(shapes[value][dim], 1)
                if role == CHANNELS:
                    sizes.pinned(shapes[value][dim])
                elif role == TIME:
                    argument_with[shapes[value][dim]] = position
        alongs = [along for each in self._along.values() for along in each.values()]
        used = symbols_in(bound for along in alongs for bound in along.bounds)
        self.rulers = sorted(index for index in used if symbol(index) not in argument_with)
        self._lengths = {index: argument_with[symbol(index)] for index in used - set(self.rulers)}
        rows = [
            shapes[value][exit.dims[ROWS]] if ROWS in exit.dims else 1
            for value, exit in zip(self.outputs, self.exits, strict=True)
        ]
        self.numbers: list[Size] = [*map(symbol, self.rulers), *rows]

    def _function(self, *arrays: Array) -> list[Array]:
        symbols: Any = {index: arrays[at].shape[-1] for index, at in self._lengths.items()}
        for index, ruler in zip(self.rulers, arrays[len(self.inputs) :], strict=True):
            symbols[index] = ruler.shape[-1] - RULER_EXTRA
        values = self._constants | dict(zip(self.inputs, arrays, strict=False))
        for value, formula in self._formulas.items():
            self._failed = value  # if this raises
            at = {
                dim: Along(axis, bounds and evaluator(bounds)(symbols))
                for dim, (axis, bounds) in self._along[value].items()
            }
            values[value] = formula.compute([values[operand] for operand in formula.operands], at)
        self._failed = None
        return list(map(Layout.stored, self.exits, map(values.get, self.outputs)))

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
    array = readable("constant", tensor if tensor.dtype in DTYPES else tensor.double())
    return array.reshape(1, -1, 1).copy()
