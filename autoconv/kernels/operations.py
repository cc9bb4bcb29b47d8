"""The elementwise operations of a fused network, each a small kernel on a run of numbers."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from .lanewise import Floats, Truths
from .language import inline
from .records import Reals
from .vectors import Int, Pointer, repeat, target

SIDE_BY_SIDE = 4  # vectors in one turn of the loop


def _as_number(truths: Truths, model: Floats) -> Floats:
    return truths.choose(model.like(1), 0)


FORMULAS: dict[str, Callable[..., Floats]] = {
    "copy": lambda a: a,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "negative": lambda a: -a,
    "absolute": lambda a: abs(a),
    "sqrt": Floats.root,
    "maximum": Floats.maximum,
    "minimum": Floats.minimum,
    "less": lambda a, b: _as_number(a < b, a),
    "less_equal": lambda a, b: _as_number(a <= b, a),
    "equal": lambda a, b: _as_number(a.equals(b), a),
    "not_equal": lambda a, b: _as_number(a.differs(b), a),
    "where": lambda a, b, c: a.differs(0).choose(b, c),
    "multiply_add": Floats.multiply_add,
    "leaky": lambda a, b: (a > 0).choose(a, a * b),
    "scaled_maximum": lambda a, b: (a * b).at_least(a),  # if `a` is NaN, so is the product
}


def operation(name: str) -> Callable[..., Any]:
    """A kernel that sets `to[i] = FORMULAS[name](a[i], b[i], c[i])` for each `i` under `count`.

    Bit k of `moving` says that operand k advances; otherwise it is one vector of equal numbers.
    Operands that the formula does not take are not read, and `to` may be one of the operands.
    """
    formula = FORMULAS[name]
    arity = len(signature(formula).parameters)

    @inline
    def apply(to: Pointer, a: Pointer, b: Pointer, c: Pointer, moving: Int, count: Int) -> None:
        lanes = target.lanes
        operands = [(start, (moving >> k) & 1) for k, start in enumerate((a, b, c)[:arity])]
        places = range(0, SIDE_BY_SIDE * lanes, lanes)
        in_whole_turns = count - count % places.stop
        for i in repeat(0, in_whole_turns, places.stop):
            loaded = [
                Floats.of(*((start + i * step + step * place).load() for place in places))
                for start, step in operands
            ]
            for place, result in zip(places, formula(*loaded).vectors(), strict=True):
                (to + i + place).store(result)
        for i in repeat(in_whole_turns, count, lanes):
            loaded = [
                Floats.of((start + i * step).load_first(count - i)) for start, step in operands
            ]
            (to + i).store_first(formula(*loaded).vectors()[0], count - i)

    def kernel(to: Reals, a: Reals, b: Reals, c: Reals, moving: int, count: int) -> None:
        apply(to, a, b, c, moving, count)

    return kernel
