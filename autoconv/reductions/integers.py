"""Exact integer sums through float64.

Accuracy rule 1 keeps every strategy's error under a half while peak * sum|w| is below 2**41, so
rounding gives the exact sum. Larger numbers are cut into digits for which that holds.
"""

from typing import Any

import numpy as np

from ..problem import Problem
from ..strategies.base import Weights
from .dtypes import Lowered

EXACT_BITS = 40
INT64 = np.dtype(np.int64)


def _peak(values: np.ndarray | None) -> int:
    return 0 if values is None or not values.size else max(int(values.max()), -int(values.min()))


def may_overflow(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> bool:
    return _peak(x) * _peak(weight) * weight.size + _peak(bias) >= 2**63


def overflow() -> OverflowError:
    return OverflowError("a sum of input times weight does not fit in int64; pass floats instead")


def exact_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a + b`, which for int64 raises instead of wrapping round."""
    total = a + b
    if total.dtype == INT64 and ((a ^ total) & (b ^ total) < 0).any():
        raise overflow()
    return total


def _digits(values: np.ndarray, bits: int) -> list[np.ndarray]:
    """Digits in base 2**bits, lowest first. Only the highest has a sign."""
    values = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)
    shifts = range(0, max(1, _peak(values).bit_length()), bits)
    digits = [*((values >> shift) & (2**bits - 1) for shift in shifts[:-1]), values >> shifts[-1]]
    return [digit.astype(np.int64) for digit in digits]


def _from_digits(columns: list[Any], bits: int) -> np.ndarray:
    """The sum of columns[i] * 2**(i * bits), or OverflowError."""
    for i in range(len(columns) - 1):
        columns[i + 1] = columns[i + 1] + (columns[i] >> bits)
        columns[i] = columns[i] & (2**bits - 1)
    total = columns.pop()
    for digit in reversed(columns):
        if (total << bits >> bits != total).any():
            raise overflow()
        total = (total << bits) + digit
    return total


class _IntegerWeights(Weights):
    def __init__(self, weight: np.ndarray, bias: np.ndarray | None) -> None:
        super().__init__(weight, bias)
        self.whole = Weights(weight, None)
        self.reach = np.abs(weight, dtype=np.float64).sum(axis=(1, 2)).max()
        self.digit_bits = (EXACT_BITS - weight[0].size.bit_length()) // 2
        self._digits: list[Weights] = []

    def digits(self) -> list[Weights]:
        if not self._digits:
            self._digits = [Weights(digit, None) for digit in _digits(self.weight, self.digit_bits)]
        return self._digits


class Integers(Lowered):
    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return _IntegerWeights(weight, bias)

    def _exactly(self, child: Problem, x: np.ndarray, weights: Weights) -> np.ndarray:
        sums = self.solve(child, x, weights)
        return np.rint(sums, out=sums).astype(np.int64)

    def convolve(self, child: Problem, x: np.ndarray, packed: Any) -> np.ndarray:
        bias, bits = packed.bias, packed.digit_bits
        if _peak(x) * packed.reach < 2**EXACT_BITS and _peak(bias) < 2**62:
            sums = self._exactly(child, x, packed.whole)
            return sums if bias is None else sums + bias.astype(np.int64)[:, None]
        columns: dict[int, Any] = (
            {} if bias is None else dict(enumerate(_digits(bias[:, None], bits)))
        )
        for i, digit in enumerate(_digits(x, bits)):
            for j, weights in enumerate(packed.digits()):
                columns[i + j] = columns.get(i + j, 0) + self._exactly(child, digit, weights)
        return _from_digits([columns[i] for i in range(len(columns))], bits)
