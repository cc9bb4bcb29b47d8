"""Traced arithmetic in which each lane is on its own, and every rounding is as written.

Unlike a `Vec`, these values take Python's numbers exactly, and fuse a product with a sum only on
request. Each holds a few registers, so that one formula emits several chains of instructions side
by side, and the CPU need not wait for any of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from .vectors import I1, I32, Pointer, Variable, Vec, call, repeat, target

_Kind = TypeVar("_Kind", bound="Registers")
CURRENT_ROUNDING = I32(4)  # the last operand of an AVX-512 intrinsic


class Registers:
    """LLVM vectors of one type, to all of which the same is done."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = list(values)
        self.type = self.values[0].type

    def like(self: _Kind, other: Any) -> _Kind:
        """A Python number in every lane. Registers are returned as they are."""
        if isinstance(other, Registers):
            return other  # type: ignore[return-value]
        return type(self)([ir.Constant(self.type, [other] * self.type.count)] * len(self.values))

    def each(self, emit: Callable[..., Any], *others: Any) -> list[Any]:
        return list(map(emit, self.values, *(self.like(other).values for other in others)))

    def _recast(self, element: Any) -> list[Any]:
        kind = ir.VectorType(element, self.type.count)
        return [target.builder.bitcast(value, kind) for value in self.values]


def _operator(instruction: str) -> Callable[[_Kind, Any], _Kind]:
    return lambda a, b: type(a)(a.each(getattr(target.builder, instruction), b))


def _comparison(instruction: str, sign: str) -> Callable[[Floats, Any], Truths]:
    return lambda a, b: Truths(a.each(partial(getattr(target.builder, instruction), sign), b))


class Truths(Registers):
    """The outcome of a comparison."""

    __and__ = _operator("and_")
    __or__ = _operator("or_")

    def choose(self, if_true: Floats | float, if_false: Floats | float) -> Floats:
        """Of the two, at least one is not a Python number."""
        model: Any = if_true if isinstance(if_true, Floats) else if_false
        return Floats(self.each(target.builder.select, model.like(if_true), model.like(if_false)))

    def anywhere(self) -> Any:
        """One LLVM truth value for all the lanes."""
        merged = reduce(target.builder.or_, self.values)
        return call(f"llvm.vector.reduce.or.v{self.type.count}i1", I1, merged)


class Bits(Registers):
    """Unsigned integers as wide as the floats that they come from."""

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")

    def floats(self) -> Floats:
        real = ir.FloatType() if self.type.element.width == 32 else ir.DoubleType()
        return Floats(self._recast(real))


class Floats(Registers):
    """Floating-point numbers. Comparisons are false of NaN, except for `differs`."""

    @staticmethod
    def of(*vectors: Vec) -> Floats:
        return Floats(vector.value for vector in vectors)

    def vectors(self) -> list[Vec]:
        return [Vec(value) for value in self.values]

    @property
    def itemsize(self) -> int:
        return 4 if self.type.element == ir.FloatType() else 8

    @property
    def format(self) -> Any:
        return np.finfo(f"f{self.itemsize}")

    def like(self, other: Any) -> Floats:
        return super().like(other if isinstance(other, Registers) else float(other))

    __add__ = __radd__ = _operator("fadd")
    __sub__ = _operator("fsub")
    __mul__ = __rmul__ = _operator("fmul")
    __truediv__ = _operator("fdiv")
    __lt__ = _comparison("fcmp_ordered", "<")
    __le__ = _comparison("fcmp_ordered", "<=")
    __gt__ = _comparison("fcmp_ordered", ">")
    equals = _comparison("fcmp_ordered", "==")
    differs = _comparison("fcmp_unordered", "!=")

    def __rsub__(self, number: float) -> Floats:
        return self.like(number) - self

    def __neg__(self) -> Floats:
        return Floats(self.each(target.builder.fneg))

    def _intrinsic(self, name: str, *others: Any) -> Floats:
        name = f"llvm.{name}.v{self.type.count}f{8 * self.itemsize}"
        return Floats(self.each(partial(call, name, self.type), *others))

    def __abs__(self) -> Floats:
        return self._intrinsic("fabs")

    def root(self) -> Floats:
        return self._intrinsic("sqrt")

    def with_sign_of(self, other: Floats) -> Floats:
        return self._intrinsic("copysign", other)

    def multiply_add(self, factor: Floats | float, term: Floats | float) -> Floats:
        """With one rounding if `fuses()`, and otherwise with two."""
        return self._intrinsic("fmuladd", factor, term)

    def at_most(self, limit: Floats | float) -> Floats:
        """NaN stays, and a limit of NaN is none."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: Floats | float) -> Floats:
        return (self < limit).choose(limit, self)

    def _extreme(self, name: str, other: Floats) -> Floats:
        found = self._intrinsic(name, other)
        for instruction in found.values:
            instruction.fastmath.add("nsz")  # NumPy does not order the two zeros either
        return found

    def maximum(self, other: Floats) -> Floats:
        """NaN if either is."""
        return self._extreme("maximum", other)

    def minimum(self, other: Floats) -> Floats:
        return self._extreme("minimum", other)

    def bits(self) -> Bits:
        return Bits(self._recast(ir.IntType(8 * self.itemsize)))

    def avx512(self, instruction: str, other: Floats) -> Floats:
        """An instruction of AVX-512 for which LLVM has no portable name."""
        name = f"llvm.x86.avx512.mask.{instruction}.{'ps' if self.itemsize == 4 else 'pd'}.512"
        unmasked = self.type(ir.Undefined), ir.IntType(self.type.count)(-1), CURRENT_ROUNDING
        return Floats(self.each(lambda a, b: call(name, self.type, a, b, *unmasked), other))


def fuses() -> bool:
    """Whether the target has an instruction for `multiply_add`."""
    return target.isa.architecture == "aarch64" or "fma" in target.isa.features


def from_libm(name: str, *operands: Floats) -> Floats:
    """A function of C's library, called for one lane at a time."""
    lanes, registers = target.lanes, len(operands[0].values)
    rows = [
        Pointer(cgutils.alloca_once(target.builder, target.real, registers * lanes))
        for _ in operands
    ]
    for row, operand in zip(rows, operands, strict=True):
        for i, vector in enumerate(operand.vectors()):
            (row + i * lanes).store(vector)
    symbol = name + "f" * (target.itemsize == 4)
    for lane in repeat(0, registers * lanes):
        rows[0][lane] = Vec(call(symbol, target.real, *(row[lane].value for row in rows)))
    return Floats.of(*((rows[0] + i * lanes).load() for i in range(registers)))


def except_where(rare: Truths, exception: Callable[[], Floats], usual: Floats) -> Floats:
    """`rare.choose(exception(), usual)`, but the exception is computed only if a lane needs it."""
    results = [Variable(vector) for vector in usual.vectors()]
    with target.builder.if_then(rare.anywhere(), likely=False):
        for result, vector in zip(results, rare.choose(exception(), usual).vectors(), strict=True):
            result.set(vector)
    return Floats.of(*(result.get() for result in results))
