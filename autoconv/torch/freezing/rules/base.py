"""What a rule is given, and what it returns.

A rule has the signature of its PyTorch function, after a `Scope`. Inside a region every value is an
array of shape (batch, channels, time), whatever the order and number of its tensor's dimensions.
So a rule says how the dimensions of its tensors line up, and is told later which axis each became.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ....network.sizes import Size
from ...arrays import readable
from ..arithmetic import Known, Ratio, whole_number
from ..sizes import Sizes
from ..tape import Depends, Value, run

Array = Any
Dims = Sequence[int | None]
# The roles of dimensions. Rows are the untouched dimension of a 2-D convolution: more of the batch.
BATCH, ROWS, CHANNELS, TIME = "NHCT"
AXES = {BATCH: 0, ROWS: 0, CHANNELS: 1, TIME: 2}
EITHER = CHANNELS + TIME
DTYPES: dict[Any, np.dtype] = {
    torch.float32: np.dtype("f4"),
    torch.float64: np.dtype("f8"),
    torch.bool: np.dtype(bool),
}

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
RULES: dict[Any, Callable[..., Any]] = {}


class Unsupported(Exception):
    """The step stays with PyTorch."""


class Along(NamedTuple):
    """What became of a dimension that a formula acts on."""

    axis: int
    bounds: tuple[Any, ...]


@dataclass(eq=False)
class Formula:
    """One result of a step. Its tensors' dimensions are numbered alike where they line up."""

    operands: list[Value]
    operand_dims: list[Dims]
    result_dims: Dims  # None for a new dimension of size one
    shape: Sequence[Size]
    compute: Callable[[list[Array], dict[int, Along]], Array]
    acts_on: dict[int, str] = field(default_factory=dict)  # the roles that a dimension may have
    bounds: dict[int, tuple[Size, ...]] = field(default_factory=dict)  # sizes that `compute` needs
    is_convolution: bool = False


def rule(names: str, within: Iterable[Any] = (torch, Tensor, F)) -> Callable[[_Rule], _Rule]:
    """Register a rule for the functions and methods of these names, and their in-place forms."""

    def register(function: _Rule) -> _Rule:
        for name in names.split():
            spellings = name, f"{name}_", f"__{name}__", f"__i{name}__"
            for found in (getattr(space, s, None) for space in within for s in spellings):
                if found is not None:
                    RULES[found if callable(found) else found.__get__] = function
        return function

    return register


def require(condition: Any) -> None:
    if not condition:
        raise Unsupported


def same_dims(
    x: Value, shape: Sequence[Size], compute: Any, acts_on: dict[int, str], **more: Any
) -> Formula:
    """A formula of one operand, whose result has the same dimensions."""
    dims = range(x.ndim)
    return Formula(
        [x], [dims], dims, shape, lambda arrays, at: compute(arrays[0], at), acts_on, **more
    )


class Scope:
    """What is known of the values so far."""

    def __init__(self) -> None:
        self.sizes = Sizes()
        self.shapes: dict[Value, Sequence[Size]] = {}
        self.numbers: dict[Value, Known] = {}
        self.result: Value = Value(Depends.NOTHING)  # the first of the step at hand

    def known(self, number: Any) -> Known:
        if type(number) is not Value:
            return whole_number(number)
        if number.tensor is not None:
            return None if number.ndim else whole_number(number.tensor.item())
        return self.numbers.get(number)

    def size(self, number: Any) -> Size:
        known = self.known(number)
        if not isinstance(known, Ratio) or known.over > 1:
            raise Unsupported
        return known.size

    def shape(self, tensor: Value) -> list[Size]:
        """A dimension of size one is taken to stay so, since it has no role."""
        if tensor.tensor is not None:
            return list(tensor.shape)
        sizes = zip(self.shapes[tensor], tensor.shape, strict=True)
        return [size if now != 1 else self.sizes.pinned(size) for size, now in sizes]

    def equate(self, first: Size, second: Size) -> None:
        require(self.sizes.equal(first, second))

    def at_least(self, size: Size, least: Any) -> bool:
        return self.sizes.at_least(size, least)

    def fixed(self, thing: Any, may_pin: bool = True) -> Any:
        """A weight or an option. If it comes from sizes that can vary, they are pinned."""
        if type(thing) in (tuple, list, torch.Size):
            return [self.fixed(item, may_pin) for item in thing]
        if type(thing) is not Value:
            return thing.item() if isinstance(thing, np.generic) else thing
        if thing.tensor is not None:
            return thing.tensor
        require(thing.depends is not Depends.DATA)
        if not thing.is_tensor and isinstance(known := self.known(thing), Ratio):
            require(may_pin or isinstance(known.size, int))
            self.sizes.pinned(known.size)
            return thing.number
        assert thing.step is not None
        results = run(thing.step, lambda value: self.fixed(value, may_pin))
        return results[thing.step.results.index(thing)]

    def array(self, weight: Any) -> Any:
        tensor = self.fixed(weight)
        require(tensor is None or tensor.dtype == self.result.dtype)
        return None if tensor is None else readable("weight", tensor)

    def integers(self, option: Any, count: int = 1, may_pin: bool = True) -> list[int]:
        """An option with a number for each of `count` dimensions, or one for all."""
        option = self.fixed(option, may_pin)
        numbers = [int(number) for number in option] if isinstance(option, list) else [int(option)]
        return numbers * count if len(numbers) == 1 else numbers

    def dim(self, option: Any, ndim: int) -> int:
        return self.dims(option, ndim)[0]

    def dims(self, option: Any, ndim: int) -> list[int]:
        require(ndim)
        return [dim % ndim for dim in self.integers(option)]
