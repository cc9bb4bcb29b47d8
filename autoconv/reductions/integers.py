"""Exact integer sums through float64.

Accuracy rule 1 keeps every strategy's error under a half while peak * sum|w| + |bias| is below
2**41, so rounding gives the exact sum. Larger numbers are cut into digits for which that holds.
"""

from typing import Any

import numpy as np

from ..lazy import cached_property
from ..problem import INT64, Problem
from ..strategies.base import Weights
from .dtypes import Lowered

EXACT_BITS = 40


def _peak(values: np.ndarray | None) -> int:
    return 0 if values is None or not values.size else max(int(values.max()), -int(values.min()))


def may_overflow(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> bool:
    return _peak(x) * _peak(weight) * weight.size + _peak(bias) >= 2**63


def overflow() -> OverflowError:
    return OverflowError("a sum of input times weight does not fit in int64; pass floats instead")


def check_fits(values: np.ndarray | None, dtype: np.dtype) -> None:
    """For values that are about to be assigned to `dtype`, which would wrap them round."""
    if (
        dtype == INT64
        and values is not None
        and values.dtype.kind == "u"
        and _peak(values) >= 2**63
    ):
        raise overflow()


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
    @cached_property
    def rough_reach(self) -> int:
        """At least `reach`, and quicker to find."""
        return _peak(self.weight) * self.weight[0].size

    @cached_property
    def reach(self) -> float:
        return np.abs(self.weight, dtype=np.float64).sum(axis=(1, 2)).max()

    @property
    def digit_bits(self) -> int:
        return (EXACT_BITS - self.weight[0].size.bit_length()) // 2

    @cached_property
    def digits(self) -> list[Weights]:
        return [Weights(digit, None) for digit in _digits(self.weight, self.digit_bits)]


class Integers(Lowered):
    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return _IntegerWeights(weight, bias)

    def convolve(self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        bias, bits, peak, limit = packed.bias, packed.digit_bits, _peak(x), 2**EXACT_BITS
        small = peak * packed.rough_reach < limit or peak * packed.reach < limit
        if small and _peak(bias) < limit:
            return super().convolve(child, x, packed, y)
        columns: dict[int, Any] = (
            {} if bias is None else dict(enumerate(_digits(bias[:, None], bits)))
        )
        sums = np.empty(y.shape, INT64)
        for i, digit in enumerate(_digits(x, bits)):
            for j, weights in enumerate(packed.digits):
                super().convolve(child, digit, weights, sums)
                columns[i + j] = columns.get(i + j, 0) + sums
        y[...] = _from_digits([columns[i] for i in range(len(columns))], bits)
