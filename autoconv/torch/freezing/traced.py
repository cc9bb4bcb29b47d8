"""The numbers that a model sees in place of sizes while it is recorded.

Arithmetic on them goes on the tape. Whatever gives Python the number itself, such as a comparison
or `range`, goes there as a check. They do not inherit from `int`, whose value C code reads unseen.
PyTorch's functions accept them because they inherit from its own symbolic numbers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .tape import Value


class Traced:
    def __init__(self, value: Value, recorder: Any) -> None:
        self.value, self.recorder = value, recorder

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(self.value.number)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value.number, name)  # PyTorch asks for many that a number does not have
        return getattr(self.pinned(), name)

    def pinned(self) -> Any:
        """The number, which later calls must then have too."""
        number = self.value.number
        return number if self.recorder.is_over else self.recorder.check(type(number), self)


class TracedInt(Traced, torch.SymInt):
    pass


class TracedFloat(Traced, torch.SymFloat):
    pass


def traced(value: Value, recorder: Any) -> Traced:
    return (TracedInt if isinstance(value.number, int) else TracedFloat)(value, recorder)


def untraced(thing: Any) -> Any:
    return thing.value.number if isinstance(thing, Traced) else thing


def _recorded(function: Callable[..., Any], how: str, reflected: bool = False) -> Any:
    def method(self: Traced, *others: Any) -> Any:
        plain = [other.item() if isinstance(other, np.generic) else other for other in others]
        if not all(isinstance(other, int | float) for other in plain):
            return NotImplemented
        operands = (*plain, self) if reflected else (self, *plain)
        if self.recorder.is_over:  # it has escaped to somewhere that no watch sees
            return function(*map(untraced, operands))
        return getattr(self.recorder, how)(function, *operands)

    return method


def _pinning(function: Callable[..., Any]) -> Any:
    return lambda self, *others: function(self.pinned(), *others)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _function = getattr(operator, f"__{_name}__")
    setattr(Traced, f"__{_name}__", _recorded(_function, "calculate"))
    setattr(Traced, f"__r{_name}__", _recorded(_function, "calculate", reflected=True))
for _function in (
    operator.neg,
    operator.invert,
    operator.pos,
    abs,
    round,
    math.ceil,
    math.floor,
    math.trunc,
):
    setattr(Traced, f"__{_function.__name__}__", _recorded(_function, "calculate"))
for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Traced, f"__{_name}__", _recorded(getattr(operator, _name), "check"))
for _function in int, float, operator.index, str, repr, format:
    setattr(Traced, f"__{_function.__name__}__", _pinning(_function))
Traced.__hash__ = None  # type: ignore[assignment]  # or a cache could keep one for later calls
Traced.__bool__ = _recorded(bool, "check")  # type: ignore[attr-defined]
Traced.__divmod__ = lambda self, other: (self // other, self % other)  # type: ignore[operator]
