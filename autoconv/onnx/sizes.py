"""A model's arithmetic on shapes, done on the symbols that stand for lengths in a trace.

A size is an array of objects: ints, symbols and, where the model computes in floats, `Quotient`s.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ..importing.formulas import EXACT_IN_FLOAT32
from .engine import Left
from .schema import DTYPES

Whole = Any  # an int or a symbol


@dataclass(frozen=True)
class Quotient:
    """A float that a model has made of a length, as in ``ceil((length - taps) / stride + 1)``.

    It is exact, and allows only steps in which floats round to the same whole number at the end.
    """

    numerator: Whole
    denominator: int = 1

    def __add__(self, other: "Quotient") -> "Quotient":
        if self.denominator > 1 and other.denominator > 1:
            raise Left("it adds fractions of lengths")
        numerator = self.numerator * other.denominator + other.numerator * self.denominator
        return Quotient(numerator, self.denominator * other.denominator)

    def __neg__(self) -> "Quotient":
        return Quotient(-self.numerator, self.denominator)

    def __sub__(self, other: "Quotient") -> "Quotient":
        return self + -other

    def __mul__(self, other: "Quotient") -> "Quotient":
        return Quotient(self.whole() * other.whole())

    def whole(self) -> Whole:
        if self.denominator > 1:
            raise Left("it scales a fraction of a length")
        return self.numerator

    def floor(self) -> "Quotient":
        return Quotient(self.numerator // self.denominator)


def _number(value: Any) -> Any:
    """An element of a constant, as an element of a size."""
    if not isinstance(value, float):
        return value
    if not value.is_integer():
        raise Left(f"it computes a length from the fraction {value:g}")
    return Quotient(int(value))


def _positive(divisor: Whole) -> int:
    if not isinstance(divisor, int) or divisor < 1:
        raise Left("it divides by a length, or by a number that is not positive")
    return divisor


def _extreme(choose: Callable[..., Any], plain: Callable[..., int]) -> Callable[..., Whole]:
    def pick(a: Whole, b: Whole) -> Whole:
        if isinstance(a, Quotient):
            return Quotient(pick(a.whole(), b.whole()))
        return plain(a, b) if isinstance(a, int) and isinstance(b, int) else choose(a, b)

    return pick


larger, smaller = _extreme(np.maximum, max), _extreme(np.minimum, min)


def _truncated(dividend: Whole, divisor: int) -> Whole:
    """The quotient, rounded towards zero."""
    if divisor == 1:
        return dividend
    return larger(dividend, 0) // divisor - larger(-dividend, 0) // divisor


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, Quotient):
        return Quotient(a.whole(), _positive(b.whole()))
    return _truncated(a, _positive(b))


def _modulo(a: Whole, b: Whole, fmod: int = 0) -> Whole:
    return a - _truncated(a, _positive(b)) * b if fmod else a % _positive(b)


def _exact_in_float32(length: Whole) -> Whole:
    if isinstance(smaller(length, EXACT_IN_FLOAT32), int) and not isinstance(length, int):
        raise ValueError("the model's own arithmetic may round this length")
    return length


def _cast(value: Any, to: int, saturate: int = 1) -> Any:
    dtype = DTYPES.get(to)
    if dtype in (np.float32, np.float64):
        return value if isinstance(value, Quotient) else Quotient(_exact_in_float32(value))
    if dtype not in (np.int32, np.int64):
        raise Left("it casts a length to a narrow type")
    return _truncated(value.numerator, value.denominator) if isinstance(value, Quotient) else value


def objects(values: list[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _each(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    def apply(*sizes: np.ndarray, **attributes: Any) -> np.ndarray:
        spread = np.broadcast_arrays(*sizes)
        columns = [map(_number, size.ravel().tolist()) for size in spread]
        results = [function(*row, **attributes) for row in zip(*columns, strict=True)]
        return objects(results).reshape(spread[0].shape)

    return apply


ARITHMETIC = {
    "Add": _each(operator.add),
    "Sub": _each(operator.sub),
    "Mul": _each(operator.mul),
    "Neg": _each(operator.neg),
    "Div": _each(_divide),
    "Mod": _each(_modulo),
    "Max": _each(lambda *values: reduce(larger, values)),
    "Min": _each(lambda *values: reduce(smaller, values)),
    "Floor": _each(Quotient.floor),
    "Ceil": _each(lambda value: -(-value).floor()),
    "Cast": _each(_cast),
    "ConstantOfShape": lambda shape, value: np.full(shape.tolist(), value.reshape(())),
}
# These move a size's elements about, as they would a tensor's.
REARRANGING = {
    *("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
}
SIZE_OPERATORS = ARITHMETIC.keys() | REARRANGING


def shape(x: Any, start: int = 0, end: int | None = None) -> np.ndarray:
    return objects(list(x.shape[start:end]))
