"""`base ** exponent` of traced vectors, as the exponential of a logarithm with spare digits.

The exponential multiplies the logarithm's error by up to several hundred, so the logarithm is kept
as a sum of two numbers. That takes fused products; without them, C's library does the work.
"""

import math

from . import coefficients
from .elementary import exp_of_sum, exponent_and_mantissa, log_or_special, polynomial
from .lanewise import Floats, Truths, from_libm, fuses

Pair = tuple[Floats, Floats]  # a rounded number, and about what the rounding took away


def _product(a: Floats, b: Floats) -> Pair:
    rounded = a * b
    return rounded, a.multiply_add(b, -rounded)


def _sum(larger: Floats, smaller: Floats) -> Pair:
    rounded = larger + smaller
    return rounded, smaller - (rounded - larger)


def _long_log(x: Floats) -> Pair:
    """With the mantissa as (1 + s) / (1 - s), its logarithm is 2 * s + s**3 * series."""
    n, mantissa = exponent_and_mantissa(x)
    above, (below, below_rest) = mantissa - 1, _sum(x.like(1), mantissa)
    inverse = x.like(1) / below
    s = above * inverse
    s_rest = below_rest.multiply_add(-s, below.multiply_add(-s, above)) * inverse
    square, square_rest = _product(s, s)
    cube, cube_rest = _product(square, s)
    two_thirds, two_thirds_rest = coefficients.TWO_THIRDS_PARTS[x.itemsize]
    later_terms = polynomial(square, coefficients.LONG_LOG)
    series = later_terms.multiply_add(square, two_thirds)
    series_rest = later_terms.multiply_add(square, two_thirds - series) + two_thirds_rest
    bend, rest = _product(cube, series)

    ln2, ln2_rest = coefficients.LN2_PARTS[x.itemsize]
    straight, straight_rest = _sum(n * ln2, s + s)
    total, total_rest = _sum(straight, bend)
    slope = square.multiply_add(2, 2).multiply_add(square, 2)  # of the logarithm, along s
    for a, b in (
        (square_rest.multiply_add(s, cube_rest), series),
        (cube, series_rest),
        (s_rest, slope),
        (n, n.like(ln2_rest)),
    ):
        rest = a.multiply_add(b, rest)
    return total, rest + (straight_rest + total_rest)


def _has_fraction(x: Floats) -> Truths:
    """True of NaN too."""
    return Floats.of(*(vector.rounded() for vector in x.vectors())).differs(x)


def power(base: Floats, exponent: Floats) -> Floats:
    if not fuses():
        return from_libm("pow", base, exponent)
    size = abs(base)
    log, log_rest = _long_log(size)
    product, rest = _product(exponent, log_or_special(size, log))
    unsigned = exp_of_sum(product, exponent.multiply_add(log_rest, rest))
    unsigned = (size.equals(1) | exponent.equals(0)).choose(1, unsigned)
    if_whole = _has_fraction(exponent * 0.5).choose(unsigned.with_sign_of(base), unsigned)
    if_fractional = ((base < 0) & (base > -math.inf)).choose(math.nan, unsigned)
    return _has_fraction(exponent).choose(if_fractional, if_whole)
