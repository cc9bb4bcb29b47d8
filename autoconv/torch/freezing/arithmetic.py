"""A model's arithmetic on sizes, whether in Python or on tensors of one element, as expressions."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ...importing.formulas import EXACT_IN_FLOAT32
from ...network.sizes import Size
from .sizes import Relation, Sizes
from .tape import Step, Value

_WIDE_ENOUGH = None, torch.int64, torch.int32, torch.float64
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_CASTS = {"to", "long", "int", "float", "double", "type", "trunc", "tensor", "as_tensor"}
_COPIES = {"item", "clone", "detach", "pos"}
_ALIASES = {"div": "truediv", "floor_divide": "floordiv", "remainder": "mod"}
_BINARY = {"add", "sub", "mul", "truediv", "floordiv", "mod"}


class Ratio(NamedTuple):
    """A number of the model's. Only a true division makes the denominator other than one."""

    size: Size
    over: int = 1

    def floor(self) -> Size:
        return self.size // self.over

    def ceil(self) -> Size:
        return (self.size + self.over - 1) // self.over


class Comparison(NamedTuple):
    """A boolean that Python may not have looked at yet."""

    left: Size
    relation: Relation
    right: Size


Known = Ratio | Comparison | None


def whole_number(number: Any) -> Ratio | None:
    number = number.item() if isinstance(number, np.generic) else number
    is_finite = type(number) in (int, float) and math.isfinite(number)
    return Ratio(int(number)) if is_finite and number == int(number) else None


def expression(step: Step, known: Callable[[Any], Known], sizes: Sizes) -> Known:
    """What a step computes, or None if that is not an exact expression of its operands."""
    name, operands = step.name.strip("_"), step.args
    if name[:1] == "r" and _ALIASES.get(name[1:], name[1:]) in _BINARY:
        name, operands = name[1:], operands[::-1]
    name = _ALIASES.get(name, name)
    if name in _CASTS | _COPIES:
        operands = operands[:1]
    elif step.kwargs == {"rounding_mode": "floor"}:
        name = "floordiv"
    elif step.kwargs:
        return None
    terms = [term for term in map(known, operands) if isinstance(term, Ratio)]
    if not terms or len(terms) < len(operands) or sum(term.over > 1 for term in terms) > 1:
        return None
    if name in _RELATIONS:
        a, b = terms
        return Comparison(a.size * b.over, _RELATIONS[name], b.size * a.over)
    (result,) = step.made
    ratio = _of_one(name, terms[0], result, sizes) if len(terms) == 1 else _of_two(name, *terms[:2])
    if ratio is None or result.dtype in _WIDE_ENOUGH:
        return ratio
    is_exact = result.dtype == torch.float32 and all(
        sizes.is_exact(size, EXACT_IN_FLOAT32) for size, _ in (ratio, *terms)
    )
    return ratio if is_exact else None


def _of_one(name: str, a: Ratio, result: Value, sizes: Sizes) -> Ratio | None:
    if name in _CASTS | _COPIES:
        if a.over == 1 or (name != "trunc" and isinstance(result.number, float)):
            return a
        name = "floor" if sizes.at_least(a.size, 0) else "ceil"
    if name in ("floor", "ceil"):
        return Ratio(a.floor() if name == "floor" else a.ceil())
    return Ratio(-a.size, a.over) if name == "neg" else None


def _of_two(name: str, a: Ratio, b: Ratio) -> Ratio | None:
    """The model rounds its fractions. Adding whole numbers cannot make that matter; more could."""
    if name in ("add", "sub"):
        return Ratio(getattr(operator, name)(a.size * b.over, b.size * a.over), a.over * b.over)
    if a.over > 1 or b.over > 1:
        return None
    if name == "mul":
        is_linear = isinstance(a.size, int) or isinstance(b.size, int)
        return Ratio(a.size * b.size) if is_linear else None  # type: ignore[operator]
    if name not in _BINARY or not isinstance(b.size, int) or b.size < 1:
        return None
    if name == "truediv":
        return Ratio(a.size, b.size)
    return Ratio(getattr(operator, name)(a.size, b.size))
