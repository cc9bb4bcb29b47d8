"""The elementwise operations of a fused network, each a small kernel on a run of numbers."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from . import elementary
from .lanewise import Floats, Truths
from .language import inline
from .power import power
from .records import Reals
from .vectors import Int, Pointer, repeat, target

REGISTERS_A_CHAIN = 4  # about what a formula needs for each vector that it works on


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
    "where_positive": lambda a, b, c: (a > 0).choose(b, c),
    "leaky": lambda a, b: (a > 0).choose(a, a * b),
    "scaled_maximum": lambda a, b: (a * b).at_least(a),  # if `a` is NaN, so is the product
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "tanh": elementary.tanh,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "erf": elementary.erf,
    "expit": elementary.expit,
    "power": power,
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
        done: Int | int = 0
        for side_by_side in target.isa.registers // REGISTERS_A_CHAIN, 1:
            places = range(0, side_by_side * lanes, lanes)
            first, done = done, count - count % places.stop
            for i in repeat(first, done, places.stop):
                loaded = [
                    Floats.of(*((start + i * step + step * place).load() for place in places))
                    for start, step in operands
                ]
                for place, result in zip(places, formula(*loaded).vectors(), strict=True):
                    (to + i + place).store(result)
        for i in repeat(done, count, lanes):
            loaded = [
                Floats.of((start + i * step).load_first(count - i)) for start, step in operands
            ]
            (to + i).store_first(formula(*loaded).vectors()[0], count - i)

    def kernel(to: Reals, a: Reals, b: Reals, c: Reals, moving: int, count: int) -> None:
        apply(to, a, b, c, moving, count)

    return kernel
