"""Exact integer sums through float64.

Accuracy rule 6 makes every strategy exact while peak * sum|w| and |bias| are both below
2**EXACT_BITS. Larger numbers are cut into digits.

A sum that is not itself returned need not fit in int64. For those, `y` may hold Python's integers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..lazy import cached_property
from ..problem import INT64, Problem
from ..runtime.arrays import empty
from ..strategies.base import Weights
from ..strategies.windows import store
from .dtypes import Lowered

EXACT_BITS = 52
DIGIT_SUM_BITS = 44  # every transform can round such sums, and need repair none


def peak_of(values: np.ndarray | None) -> int:
    return 0 if values is None or not values.size else max(int(values.max()), -int(values.min()))


def may_overflow(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None) -> bool:
    return peak_of(x) * peak_of(weight) * weight.size + peak_of(bias) >= 2**63


def overflow() -> OverflowError:
    return OverflowError("a sum of input times weight does not fit in int64; pass floats instead")


def fits(values: np.ndarray) -> bool:
    """Whether assigning these integers to int64 would not wrap them round."""
    return values.dtype.kind != "u" or values.itemsize < INT64.itemsize or peak_of(values) < 2**63


def check_fits(values: np.ndarray | None, dtype: np.dtype) -> None:
    """For values that are about to be assigned to `dtype`."""
    if dtype == INT64 and values is not None and not fits(values):
        raise overflow()


def partial_sums(fill: Callable[[np.ndarray], object], y: np.ndarray) -> np.ndarray:
    """`y` as `fill` leaves it; or if int64 is too narrow, an array of Python's integers."""
    try:
        fill(y)
    except OverflowError:
        y = np.empty(y.shape, object)
        fill(y)
    return y


def exact_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a + b`, in Python's integers if int64 would wrap round."""
    total = a + b
    if total.dtype == INT64 and ((a ^ total) & (b ^ total) < 0).any():
        return a.astype(object) + b
    return total


def narrowed(sums: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Finished sums in the result's dtype, or OverflowError."""
    try:
        return sums.astype(dtype, copy=False)
    except OverflowError:
        raise overflow() from None


def digits_of(values: np.ndarray, bits: int) -> list[np.ndarray]:
    """Digits in base 2**bits, lowest first. Only the highest has a sign."""
    values = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64, copy=False)
    shifts = range(0, max(1, peak_of(values).bit_length()), bits)
    digits = [*((values >> shift) & (2**bits - 1) for shift in shifts[:-1]), values >> shifts[-1]]
    return [digit.view(np.int64) for digit in digits]


def from_digits(columns: list[Any], bits: int, dtype: np.dtype = INT64) -> np.ndarray:
    """The sum of columns[i] * 2**(i * bits), or OverflowError."""
    for i in range(len(columns) - 1):
        columns[i + 1] = columns[i + 1] + (columns[i] >> bits)
        columns[i] = columns[i] & (2**bits - 1)
    total = columns.pop().astype(dtype, copy=False)
    for digit in reversed(columns):
        shifted = total << bits
        if (shifted >> bits != total).any():
            raise overflow()
        total = shifted + digit
    return total


class IntegerWeights(Weights):
    """`are_native` says that both arrays are contiguous int64."""

    def __init__(
        self, weight: np.ndarray, bias: np.ndarray | None, are_native: bool = False
    ) -> None:
        Weights.__init__(self, weight, bias)
        self.are_native = are_native

    @cached_property
    def rough_reach(self) -> int:
        """At least `reach`, and quicker to find."""
        return peak_of(self.weight) * self.weight[0].size

    @cached_property
    def reach(self) -> float:
        return np.abs(self.weight, dtype=np.float64).sum(axis=(1, 2)).max()

    @cached_property
    def digits(self) -> tuple[list[Weights], int]:
        """With the bits of a digit. Small weights stay whole, and leave the input longer digits."""
        shared = (DIGIT_SUM_BITS - self.weight[0].size.bit_length()) // 2
        spare = DIGIT_SUM_BITS - int(self.reach).bit_length()
        if spare >= shared:
            return [Weights(self.weight, None)], spare
        return [Weights(digit, None) for digit in digits_of(self.weight, shared)], shared


class Integers(Lowered):
    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return IntegerWeights(weight, bias)

    def summary(self, x: np.dtype, weight: np.dtype) -> str:
        return f"integers as {self.working}, cut into digits if they are large"

    def convolve(self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        peak, limit = peak_of(x), 2**EXACT_BITS
        small = peak * packed.rough_reach < limit or peak * packed.reach < limit
        if small and peak_of(packed.bias) < limit and y.dtype == INT64:
            super().convolve(child, x, packed, y)
        else:
            self.convolve_large(child, x, packed, y)

    def convolve_large(self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        bias, (weight_digits, bits) = packed.bias, packed.digits
        columns: dict[int, Any] = (
            {} if bias is None else dict(enumerate(digits_of(bias[:, None], bits)))
        )
        for i, digit in enumerate(digits_of(x, bits)):
            for j, weights in enumerate(weight_digits):
                sums = empty(y.shape, INT64)
                super().convolve(child, digit, weights, sums)
                if i + j in columns:
                    sums += columns[i + j]
                columns[i + j] = sums
        y[...] = from_digits([columns[i] for i in range(len(columns))], bits, y.dtype)

    def convolve_and_store(
        self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray, start: int
    ) -> None:
        """Results that the index map drops need not fit."""
        results = self.empty_results(child, x)
        results = partial_sums(partial(self.convolve, child, x, packed), results)
        try:
            store(self.problem, y, start, results)
        except OverflowError:
            raise overflow() from None
