"""Explicit SIMD. Ordinary Python arithmetic on these values emits straight-line LLVM code."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..machine import ISAS, Isa

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLAGS = ["contract"]  # allows FMA, keeps NaN and Inf


@dataclass
class Target:
    """What is being compiled for, and where code goes. One kernel is compiled at a time."""

    isa: Isa = ISAS["sse2"]
    itemsize: int = 4
    checked: bool = False  # whether `require` emits its test
    builder: Any = None
    place: Any = None  # of the kernel's statement at hand, as numba records it

    def line(self) -> str:
        path, number = self.place.filename, self.place.line
        return f"{Path(path).name}:{number}: {linecache.getline(path, number).strip()}"

    @property
    def lanes(self) -> int:
        return self.isa.lanes(self.itemsize)

    @property
    def quad(self) -> int:
        """Elements in 128 bits, within which shuffles are cheap on every CPU."""
        return 16 // self.itemsize

    @property
    def real(self) -> Any:
        return ir.FloatType() if self.itemsize == 4 else ir.DoubleType()

    @property
    def vector(self) -> Any:
        return ir.VectorType(self.real, self.lanes)

    @property
    def bits(self) -> Any:
        return ir.IntType(8 * self.itemsize)

    @property
    def mantissa_bits(self) -> int:
        return 23 if self.itemsize == 4 else 52


target = Target()


def call(name: str, returns: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic or an external function."""
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(target.builder.module, kind, name)
    return target.builder.call(function, arguments)


def raw(value: Any) -> Any:
    """The LLVM value of a traced value, or of a Python integer."""
    return I64(value) if isinstance(value, int) else value.value


def _operator(name: str, *leading: str) -> Callable[[Int, Int | int], Int]:
    return lambda a, b: Int(getattr(target.builder, name)(*leading, a.value, raw(b)))


class Int:
    """A 64-bit integer, or the outcome of a comparison: one truth value, or one for each lane."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @staticmethod
    def constant(number: int) -> Int:
        return Int(I64(number))

    __add__ = __radd__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = __rmul__ = _operator("mul")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __rshift__ = _operator("ashr")
    __and__ = _operator("and_")
    __lt__ = _operator("icmp_signed", "<")
    __gt__ = _operator("icmp_signed", ">")
    __ge__ = _operator("icmp_signed", ">=")
    equals = _operator("icmp_signed", "==")

    def choose(self, if_true: Any, if_false: Any) -> Any:
        kind = Vec if isinstance(if_true, Vec) else Int
        return kind(target.builder.select(self.value, raw(if_true), raw(if_false)))

    def at_most(self, other: Int | int) -> Int:
        return (self < other).choose(self, other)

    def bits(self) -> Int:
        """A comparison of vectors as an integer, with a bit for each lane."""
        packed = target.builder.bitcast(self.value, ir.IntType(target.lanes))
        return Int(target.builder.zext(packed, I64))


class Vec:
    """A vector register, or one number. Python's 0 stands for an absent term, and costs nothing."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @staticmethod
    def constant(number: float) -> Vec:
        return Vec(ir.Constant(target.vector, [float(number)] * target.lanes))

    def like(self, number: float) -> Vec:
        """A constant with as many lanes as this has."""
        is_vector = isinstance(self.value.type, ir.VectorType)
        return Vec.constant(number) if is_vector else Vec(target.real(float(number)))

    def __add__(self, other: Any) -> Vec:
        return Vec(target.builder.fadd(self.value, other.value, flags=FLAGS)) if other else self

    __radd__ = __add__

    def __sub__(self, other: Any) -> Vec:
        return Vec(target.builder.fsub(self.value, other.value, flags=FLAGS)) if other else self

    def __rsub__(self, zero: int) -> Vec:
        return -self

    def __neg__(self) -> Vec:
        return Vec(target.builder.fneg(self.value, flags=FLAGS))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Vec):
            exact = round(other, 14)
            if exact in (0, 1, -1):
                return 0 if exact == 0 else self if exact == 1 else -self
            other = Vec.constant(other)
        return Vec(target.builder.fmul(self.value, other.value, flags=FLAGS))

    def shuffle(self, other: Vec, lanes: Sequence[int]) -> Vec:
        mask = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return Vec(target.builder.shuffle_vector(self.value, other.value, mask))

    def pick(self, lanes: Sequence[int]) -> Vec:
        return self.shuffle(self, lanes)

    def spread(self) -> Vec:
        """This one number in every lane."""
        blank = ir.VectorType(self.value.type, target.lanes)(ir.Undefined)
        return Vec(target.builder.insert_element(blank, self.value, I32(0))).pick(
            [0] * target.lanes
        )

    def fold(self, combine: Callable[[Vec, Vec], Vec]) -> Vec:
        """Combine all lanes, pairwise, into one number."""
        folded = self
        while (half := folded.value.type.count // 2) > 0:
            folded = combine(folded.pick(range(half)), folded.pick(range(half, 2 * half)))
        return Vec(target.builder.extract_element(folded.value, I32(0)))

    def _bits(self) -> Any:
        return target.builder.bitcast(self.value, ir.VectorType(target.bits, self.value.type.count))

    def _intrinsic(self, name: str, *others: Vec) -> Vec:
        kind = self.value.type
        lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
        values = self.value, *(other.value for other in others)
        return Vec(call(f"llvm.{name}.{lanes}f{target.bits.width}", kind, *values))

    def __abs__(self) -> Vec:
        if not isinstance(self.value.type, ir.VectorType):
            return self._intrinsic("fabs")
        bits = self._bits()  # as integers, so that `peak` becomes one instruction
        unsigned = ir.Constant(bits.type, [2 ** (target.bits.width - 1) - 1] * bits.type.count)
        return Vec(target.builder.bitcast(target.builder.and_(bits, unsigned), self.value.type))

    def root(self) -> Vec:
        return self._intrinsic("sqrt")

    def less(self, other: Vec) -> Int:
        """False where either is NaN."""
        return Int(target.builder.fcmp_ordered("<", self.value, other.value))

    def rounded(self) -> Vec:
        """To the nearest whole number, and never to -0. SSE2 has no instruction for it."""
        all_whole_from = self.like(2.0**target.mantissa_bits)
        shift = all_whole_from._intrinsic("copysign", self)
        return abs(self).less(all_whole_from).choose(self + shift - shift, self)

    def peak(self, other: Vec) -> Vec:
        """The larger of two absolute values. Compared as integers, NaN is largest of all."""
        larger = target.builder.icmp_signed(">", self._bits(), other._bits())
        return Vec(target.builder.select(larger, self.value, other.value))

    def trough(self, other: Vec) -> Vec:
        return self.less(other).choose(self, other)

    def reaching(self, size: Int) -> Int:
        """A bit for each lane whose `magnitude` is at least `size`."""
        limit = Vec(target.builder.trunc(size.value, target.bits)).spread()
        return Int(target.builder.icmp_signed(">=", abs(self)._bits(), limit.value)).bits()

    def magnitude(self) -> Int:
        """The bits of this one number's absolute value, which order as the values do."""
        bits = target.builder.bitcast(self.value, target.bits)
        return Int(target.builder.zext(bits, I64)) & 2 ** (target.bits.width - 1) - 1


def join(parts: Sequence[Vec]) -> Vec:
    """Equally long vectors end to end, with surplus lanes up to a power of two."""
    if len(parts) == 1:
        return parts[0]
    pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
    return join([a.shuffle(b, range(2 * a.value.type.count)) for a, b in pairs])


def fold_each(vectors: list[Vec], combine: Callable[[Vec, Vec], Vec]) -> Vec:
    """A short vector of their `fold`s. Their number is a power of two, and at most the lanes."""
    count, lanes = len(vectors), target.lanes
    while len(vectors) > 1 or lanes > count:
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        lanes = lanes if len(vectors) > 1 else lanes // 2
        even, odd = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
        vectors = [combine(a.shuffle(b, even), a.shuffle(b, odd)) for a, b in pairs]
    return vectors[0]


class Pointer:
    """An address. Nothing is assumed about its alignment."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __add__(self, offset: Int | int) -> Pointer:
        return Pointer(target.builder.gep(self.value, [raw(offset)]))

    def __getitem__(self, index: Int | int) -> Any:
        loaded = target.builder.load((self + index).value, align=1)
        return Int(loaded) if loaded.type == I64 else Vec(loaded)

    def __setitem__(self, index: Int | int, number: Any) -> None:
        target.builder.store(raw(number), (self + index).value, align=1)

    def opaque(self) -> Pointer:
        """The same address, which LLVM then keeps in a register rather than deriving it anew."""
        kind = ir.FunctionType(self.value.type, [self.value.type])
        return Pointer(target.builder.asm(kind, "", "=r,0", [self.value], side_effect=False))

    def cast(self, kind: Any) -> Any:
        return target.builder.bitcast(self.value, kind.as_pointer())

    def load(self, lanes: int = 0) -> Vec:
        kind = ir.VectorType(target.real, lanes or target.lanes)
        return Vec(target.builder.load(self.cast(kind), align=1))

    def store(self, vector: Vec) -> None:
        target.builder.store(vector.value, self.cast(vector.value.type), align=1)

    def broadcast(self) -> Vec:
        return self[0].spread()

    def _masked(self, count: Int) -> tuple[Any, ...]:
        order = ir.Constant(ir.VectorType(target.bits, target.lanes), list(range(target.lanes)))
        limit = Vec(target.builder.trunc(count.value, target.bits)).spread()
        return self.cast(target.vector), I32(1), target.builder.icmp_signed("<", order, limit.value)

    def load_first(self, count: Int) -> Vec:
        """Load `count` lanes and zero the rest, touching no other memory."""
        name = f"llvm.masked.load.v{target.lanes}f{target.bits.width}.p0"
        return Vec(call(name, target.vector, *self._masked(count), Vec.constant(0).value))

    def store_first(self, vector: Vec, count: Int) -> None:
        name = f"llvm.masked.store.v{target.lanes}f{target.bits.width}.p0"
        call(name, ir.VoidType(), vector.value, *self._masked(count))

    def prefetch(self, level: int = 1) -> None:
        """Ask for this line in a level of cache. It never faults, wherever it points."""
        call("llvm.prefetch.p0", ir.VoidType(), self.cast(I8), I32(0), I32(4 - level), I32(1))


class Variable:
    """A value carried round a loop or out of a branch; LLVM keeps it in a register."""

    def __init__(self, initial: Any) -> None:
        self.kind = type(initial)
        self.slot = cgutils.alloca_once(target.builder, initial.value.type)
        self.set(initial)

    def get(self) -> Any:
        return self.kind(target.builder.load(self.slot))

    def set(self, value: Any) -> None:
        target.builder.store(value.value, self.slot)

    def add(self, value: Any) -> None:
        self.set(self.get() + value)


def spaced(first: Pointer, step: Int, count: int) -> Iterator[Pointer]:
    for _ in range(count):
        yield first
        first = first + step


def zeros(rows: int, columns: int) -> list[list[Variable]]:
    return [[Variable(Vec.constant(0)) for _ in range(columns)] for _ in range(rows)]


def repeat(start: Int | int, stop: Int | int, step: Int | int = 1) -> Iterator[Int]:
    """A loop at run time. The body is traced once; `range` unrolls instead."""
    with cgutils.for_range_slice(target.builder, raw(start), raw(stop), raw(step)) as (index, _):
        yield Int(index)


@contextmanager
def when(condition: Int) -> Iterator[None]:
    """A branch at run time."""
    with target.builder.if_then(condition.value):
        yield


def either(condition: Int) -> Iterator[bool]:
    """A branch at run time whose two sides are one body, traced with True and with False."""
    with target.builder.if_else(condition.value) as sides:
        for side, holds in zip(sides, (True, False), strict=True):
            with side:
                yield holds


def _transpose_quads(vectors: list[Vec]) -> list[Vec]:
    """Transpose `quad` vectors within each 128 bits."""
    lanes, quad = target.lanes, target.quad

    def shuffled(a: Vec, b: Vec, pattern: tuple[int, ...]) -> Vec:
        within = [i if i < quad else i - quad + lanes for i in pattern]
        return a.shuffle(b, [base + i for base in range(0, lanes, quad) for i in within])

    if quad == 2:
        return [shuffled(vectors[0], vectors[1], pattern) for pattern in ((0, 2), (1, 3))]
    a, b, c, d = vectors
    mixed = [(shuffled(a, b, p), shuffled(c, d, p)) for p in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [shuffled(*pair, pattern) for pair in mixed for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]


def load_columns(rows: Sequence[Pointer]) -> list[Vec]:
    """Read `quad` numbers at each of `lanes` addresses. Vector j holds the j-th of each."""
    quad = target.quad
    return _transpose_quads([join([row.load(quad) for row in rows[i::quad]]) for i in range(quad)])


def store_columns(rows: Sequence[Pointer], columns: list[Vec]) -> None:
    """The inverse of `load_columns`. Rows are written in order, so they may overlap."""
    quad, vectors = target.quad, _transpose_quads(columns)
    for i, row in enumerate(rows):
        first = i - i % quad
        row.store(vectors[i % quad].pick(range(first, first + quad)))
