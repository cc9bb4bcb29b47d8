"""Lengths as expressions of the inputs' lengths, so that one trace serves them all.

A size is a Python int, or a sum of multiples of atoms: symbols, rounded quotients and minima.
Sums are kept in one form, so sizes that are plainly the same compare equal.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import count
from math import gcd, lcm
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

SIZES_KEPT = 1024  # a network has few that differ, and their fractions are slow


class Bounds(NamedTuple):
    """A size is from `low` to `high` more than the sum of each symbol times its slope."""

    slopes: dict[int, Fraction]
    low: Fraction
    high: Fraction


class Atom:
    """Made only by `_atom`, so that equal ones are the same object."""

    def __init__(self, kind: str, operands: tuple[Any, ...], bounds: Bounds) -> None:
        self.kind, self.operands, self.bounds, self.age = kind, operands, bounds, next(_ages)


_ages = count()
_atoms: WeakValueDictionary[tuple[Any, ...], Atom] = WeakValueDictionary()


@dataclass(frozen=True)
class Sum:
    terms: tuple[tuple[Atom, int], ...]
    constant: int

    def __add__(self, other: "Size") -> "Size":
        if isinstance(other, int):
            return Sum(self.terms, self.constant + other)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        return _sum_of(factors.items(), self.constant + other.constant)

    def __mul__(self, by: int) -> "Size":
        return _sum_of(((atom, factor * by) for atom, factor in self.terms), self.constant * by)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: int) -> "Size":
        return -self + other

    def __floordiv__(self, by: int) -> "Size":
        if by < 0:
            return -self // -by
        whole = _sum_of(((atom, factor // by) for atom, factor in self.terms), self.constant // by)
        rest = self - whole * by
        return whole if isinstance(rest, int) else whole + _quotient(rest, by)

    def __mod__(self, by: int) -> "Size":
        return self - self // by * by


Size = int | Sum


def _sum_of(terms: Iterable[tuple[Atom, int]], constant: int) -> Size:
    kept = sorted((term for term in terms if term[1]), key=lambda term: term[0].age)
    return Sum(tuple(kept), constant) if kept else constant


def _atom(kind: str, operands: tuple[Any, ...], limits: Bounds) -> Sum:
    atom = _atoms.setdefault((kind, *operands), Atom(kind, operands, limits))
    return Sum(((atom, 1),), 0)


@lru_cache(SIZES_KEPT)
def symbol(index: int) -> Sum:
    """A number that is not negative."""
    return _atom("symbol", (index,), Bounds({index: Fraction(1)}, Fraction(0), Fraction(0)))


def _quotient(size: Sum, by: int) -> Size:
    shared = gcd(by, *(factor for _, factor in size.terms))
    size = Sum(tuple((atom, n // shared) for atom, n in size.terms), size.constant // shared)
    by //= shared
    (first, factor), *others = size.terms
    if first.kind == "quotient" and factor == 1 and not others:  # as two strides in a row give
        inner, inner_by = first.operands
        return (inner + size.constant * inner_by) // (inner_by * by)
    slopes, low, high = bounds(size)
    slopes = {index: slope / by for index, slope in slopes.items()}
    if not slopes and low // by == high // by:
        return low // by
    return _atom("quotient", (size, by), Bounds(slopes, (low - by + 1) / by, high / by))


@lru_cache(SIZES_KEPT)
def bounds(size: Size) -> Bounds:
    if isinstance(size, int):
        return Bounds({}, Fraction(size), Fraction(size))
    slopes: dict[int, Fraction] = {}
    low = high = Fraction(size.constant)
    for atom, factor in size.terms:
        ends = atom.bounds.low * factor, atom.bounds.high * factor
        low, high = low + min(ends), high + max(ends)
        for index, slope in atom.bounds.slopes.items():
            slopes[index] = slopes.get(index, 0) + slope * factor
    return Bounds({index: slope for index, slope in slopes.items() if slope}, low, high)


def _never_falls(size: Size) -> bool:
    return all(slope > 0 for slope in bounds(size).slopes.values())


@lru_cache(SIZES_KEPT)
def is_never_negative(size: Size) -> bool:
    return _never_falls(size) and bounds(size).low > -1


def least(a: Size, b: Size) -> Size:
    """For sizes of which one grows at least as fast as the other with every symbol."""
    if is_never_negative(a - b):
        return b
    if is_never_negative(b - a):
        return a
    slower, faster = (b, a) if _never_falls(a - b) else (a, b)
    slow, fast = bounds(slower), bounds(faster)
    high = min(slow.high, fast.high) if slow.slopes == fast.slopes else slow.high
    return _atom("least", (a, b), Bounds(slow.slopes, min(slow.low, fast.low), high))


def greatest(a: Size, b: Size) -> Size:
    return -least(-a, -b)


@lru_cache(SIZES_KEPT)
def at_most(size: Size, tops: tuple[int, ...]) -> int:
    """A number that `size` does not pass while no symbol passes its top."""
    slopes, _, high = bounds(size)
    return int(high + sum(slope * tops[index] for index, slope in slopes.items() if slope > 0))


def _atoms_in(sizes: Iterable[Size]) -> list[Atom]:
    """Each after those that it is made of."""
    found, waiting = set[Atom](), list(sizes)
    while waiting:
        if isinstance(size := waiting.pop(), Sum):
            fresh = {atom for atom, _ in size.terms} - found
            found |= fresh
            waiting += [operand for atom in fresh for operand in atom.operands]
    return sorted(found, key=lambda atom: atom.age)


def period(sizes: Iterable[Size]) -> int:
    """After so many steps of a symbol, the rounding in these sizes repeats."""
    slopes = (slope for atom in _atoms_in(sizes) for slope in atom.bounds.slopes.values())
    return lcm(*(slope.denominator for slope in slopes))


def _source(size: Size) -> str:
    if isinstance(size, int):
        return str(size)
    terms = [f"a{atom.age}" if n == 1 else f"{n} * a{atom.age}" for atom, n in size.terms]
    return f"({' + '.join(terms + [str(size.constant)] * bool(size.constant))})"


def evaluator(sizes: Sequence[Size]) -> Callable[[Sequence[int]], tuple[int, ...]]:
    """A function from the symbols' values to these sizes'. It is compiled, to be quick."""
    forms = {"symbol": "symbols[{}]", "quotient": "{} // {}", "least": "{0} if {0} < {1} else {1}"}
    lines = [
        f"a{atom.age} = " + forms[atom.kind].format(*map(_source, atom.operands))
        for atom in _atoms_in(sizes)
    ]
    lines.append(f"return ({''.join(f'{_source(size)}, ' for size in sizes)})")
    names: dict[str, Any] = {}
    exec("\n    ".join(["def evaluate(symbols):", *lines]), names)
    return names["evaluate"]


class Assumptions:
    """The sizes of the call that is traced, and what the trace has taken from them.

    The trace serves every call for which all assumptions hold. Any other is traced anew.
    """

    def __init__(self, example: Sequence[int]) -> None:
        self.example = example
        self.not_negative: dict[Size, None] = {}
        self._values: dict[Atom, int] = {}

    def value(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        return size.constant + sum(factor * self._value_of(atom) for atom, factor in size.terms)

    def _value_of(self, atom: Atom) -> int:
        if atom not in self._values:
            first, *rest = map(self.value, atom.operands)
            if atom.kind == "symbol":
                self._values[atom] = self.example[first]
            else:
                self._values[atom] = min(first, *rest) if atom.kind == "least" else first // rest[0]
        return self._values[atom]

    def at_least(self, a: Size, b: Size) -> bool:
        holds = self.value(a) >= self.value(b)
        if not is_never_negative(margin := a - b if holds else b - a - 1):
            self.not_negative[margin] = None
        return holds

    def equal(self, a: Size, b: Size) -> bool:
        """That sizes differ is not assumed: the caller must fail then, or assume something else."""
        if a == b:
            return True
        return self.value(a) == self.value(b) and self.at_least(a, b) and self.at_least(b, a)

    def least(self, a: Size, b: Size) -> Size:
        """Sizes that grow alike may take turns to be the lesser, so neither is assumed to be."""
        if not bounds(a - b).slopes:
            return least(a, b)
        return b if self.at_least(a, b) else a

    def greatest(self, a: Size, b: Size) -> Size:
        return -self.least(-a, -b)
