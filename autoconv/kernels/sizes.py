"""How large numbers are, and what a line of them is like.

A magnitude is the bits of an absolute value. Magnitudes order as the values do, with Inf and then
NaN above them all, so integer comparisons serve for every float.
"""

from .language import inline, kernel, real
from .records import (
    ENERGY,
    EXPONENT,
    LEAST,
    NON_NEGATIVE,
    NORM,
    PEAK,
    TRAITS,
    WHOLE,
    Reals,
)
from .vectors import Int, Pointer, Variable, Vec, repeat, target


def _exponent_bias() -> int:
    return 2 ** (target.bits.width - target.mantissa_bits - 2) - 1


@inline
def mantissa_bits() -> int:
    return target.mantissa_bits


@inline
def largest_exponent() -> int:
    return _exponent_bias()


@inline
def infinity() -> int:
    return 2 ** (target.bits.width - 1) - 2**target.mantissa_bits


@inline
def magnitude(number: Vec) -> Int:
    return number.magnitude()


@inline
def of_magnitude(size: Int) -> Vec:
    return Vec(target.builder.bitcast(target.builder.trunc(size.value, target.bits), target.real))


@inline
def power_of_two(exponent: Int) -> Vec:
    """Zero below the normal range, and Inf above it."""
    biased = (exponent + _exponent_bias()).at_most(2 * _exponent_bias() + 1)
    return of_magnitude((biased > 0).choose(biased, 0) * 2**target.mantissa_bits)


def factors_of(exponent: Int) -> tuple[Vec, Vec]:
    """A power of two as a product, since one number cannot reach from the least to the largest."""
    half = exponent >> 1
    return power_of_two(half), power_of_two(exponent - half)


@inline
def scaled(number: Vec, exponent: Int) -> Vec:
    first, second = factors_of(exponent)
    return number * first * second


@inline
def scale_line(line: Pointer, count: Int, exponent: Int) -> None:
    """Multiply whole vectors by a power of two."""
    first, second = (factor.spread() for factor in factors_of(exponent))
    for i in repeat(0, count, target.lanes):
        (line + i).store((line + i).load() * first * second)


@inline
def square_root(number: Vec) -> Vec:
    return number.root()


@inline
def root_of_eps(mantissa: Int) -> Vec:
    """Rule 5's relative error for results with so many bits, rounded down to a power of two."""
    return power_of_two(mantissa * -1 >> 1)


@kernel
def exponent_of(size: int) -> int:
    """The logarithm of a magnitude that is not zero, to base 2 and rounded down."""
    lift = 0 if size >> mantissa_bits() else mantissa_bits()  # makes a subnormal number normal
    normal = magnitude(of_magnitude(size) * power_of_two(lift))
    return (normal >> mantissa_bits()) - largest_exponent() - lift


@inline
def norm_of(line: Pointer, count: Int) -> Vec:
    """The sum of absolute values."""
    total = Variable(Vec.constant(0))
    for i in repeat(0, count, target.lanes):
        total.add(abs((line + i).load_first((count - i).at_most(target.lanes))))
    return total.get().fold(Vec.__add__)


@inline
def _peak_of(line: Pointer, count: Int) -> Int:
    lanes = target.lanes
    peaks = [Variable(Vec.constant(0)) for _ in range(4)]
    whole = count & -4 * lanes
    for i in repeat(0, whole, 4 * lanes):
        for j, peak in enumerate(peaks):
            peak.set(peak.get().peak(abs((line + (i + j * lanes)).load())))
    a, b, c, d = peaks
    for i in repeat(whole, count, lanes):
        a.set(a.get().peak(abs((line + i).load_first((count - i).at_most(lanes)))))
    return a.get().peak(b.get()).peak(c.get().peak(d.get())).fold(Vec.peak).magnitude()


@kernel
def peak_of(line: Reals, count: int) -> int:
    return _peak_of(line, count)


def negative_part(values: Vec) -> Vec:
    return values.less(values.like(0)).choose(abs(values), values.like(0))


def fractional_part(values: Vec) -> Vec:
    """The distance to a whole number. It is NaN for what is not finite."""
    return abs(values - values.rounded())


def _traits(negative: Vec, fractional: Vec) -> Int:
    non_negative = negative.magnitude().equals(0).choose(NON_NEGATIVE, 0)
    return non_negative + fractional.magnitude().equals(0).choose(WHOLE, 0)


@inline
def traits_of(number: Vec) -> Int:
    return _traits(negative_part(number), fractional_part(number))


@inline
def _sum_up(line: Pointer, count: Int, exponent: Int, facts: Pointer) -> Int:
    """Set the facts that take a pass over a line. Returns its least magnitude above zero."""
    first, second = (factor.spread() for factor in factors_of(exponent * -1))
    nought, endless = Vec.constant(0), Vec.constant(float("inf"))
    norm, squares, negative, fractional = (Variable(nought) for _ in range(4))
    least = Variable(endless)
    for i in repeat(0, count, target.lanes):
        values = (line + i).load_first((count - i).at_most(target.lanes))
        relative = abs(values) * first * second
        norm.add(relative)
        squares.add(relative * relative)
        negative.set(negative.get().peak(negative_part(values)))
        fractional.set(fractional.get().peak(fractional_part(values)))
        least.set(least.get().trough(nought.less(abs(values)).choose(abs(values), endless)))
    facts[NORM] = norm.get().fold(Vec.__add__)
    facts[ENERGY] = squares.get().fold(Vec.__add__).root()
    facts[TRAITS] = real(_traits(negative.get().fold(Vec.peak), fractional.get().fold(Vec.peak)))
    return least.get().fold(Vec.trough).magnitude()


@kernel
def measure(line: Reals, count: int, facts: Reals) -> None:
    """Fill in the facts of `records` about a line."""
    peak = peak_of(line, count)
    exponent = exponent_of(peak) if peak else 0
    facts[PEAK], facts[EXPONENT] = scaled(of_magnitude(peak), -exponent), real(exponent)
    facts[LEAST] = real(exponent_of(_sum_up(line, count, exponent, facts)))
