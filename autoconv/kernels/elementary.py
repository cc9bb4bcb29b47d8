"""Elementary functions of traced vectors, within 4 units in the last place for every input.

Each reduces its argument to a short interval, where one polynomial serves. NaN, infinities, signed
zeros and subnormal numbers are treated as by C's library.
"""

import math
from collections.abc import Sequence

from . import coefficients
from .lanewise import Floats, except_where, from_libm, fuses
from .vectors import target

LN2 = math.log(2)
LARGEST_FUSED_ANGLE = {4: 2**15, 8: 2**30}  # beyond which a quotient by pi is too rough


def polynomial(x: Floats, by_itemsize: dict[int, list[float]]) -> Floats:
    *lower, highest = by_itemsize[x.itemsize]
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = total.multiply_add(x, coefficient)
    return total


def _remainder(x: Floats, quotient: Floats, divisor_parts: Sequence[float]) -> Floats:
    for part in divisor_parts:
        x = quotient.multiply_add(-part, x)
    return x


def _rounder(x: Floats) -> float:
    """Added to a much smaller number, this leaves the nearest integer in the sum's low bits."""
    return 1.5 * 2.0 ** int(x.format.nmant)


def _bias(x: Floats) -> int:
    """What the exponent's bits are for 1."""
    return int(x.format.maxexp) - 1


def _power_of_two(n: Floats) -> Floats:
    """For whole `n` and a normal result."""
    return ((n + (_rounder(n) + _bias(n))).bits() << int(n.format.nmant)).floats()


def _scaled(x: Floats, n: Floats) -> Floats:
    """`x * 2**n` for whole `n`, which may overflow or be subnormal, with one rounding."""
    if target.isa.name == "avx512":
        return x.avx512("scalef", n)
    both = (n + (_rounder(n) + 2 * _bias(n))).bits()
    half, fraction_bits = both >> 1, int(n.format.nmant)
    return x * (half << fraction_bits).floats() * ((both - half) << fraction_bits).floats()


def _octaves(x: Floats) -> tuple[Floats, Floats]:
    """The whole `n` and small `r` for which `x = n * log(2) + r`."""
    n = x.multiply_add(1 / LN2, _rounder(x)) - _rounder(x)
    return n, _remainder(x, n, coefficients.LN2_PARTS[x.itemsize])


def _small_expm1(r: Floats) -> Floats:
    return polynomial(r, coefficients.EXP).multiply_add(r * r, r)


def _exp_of_octaves(n: Floats, r: Floats) -> Floats:
    return _scaled(polynomial(r, coefficients.EXP).multiply_add(r, 1).multiply_add(r, 1), n)


def _rough_expm1(x: Floats) -> Floats:
    """For `x` whose exponential is a normal number, and with an error that grows as `x` does.

    That saves some steps in functions which level off much faster.
    """
    biased_rounder = _rounder(x) + _bias(x)
    counted = x.multiply_add(1 / LN2, biased_rounder)
    r = _remainder(x, counted - biased_rounder, [LN2])
    scale = (counted.bits() << int(x.format.nmant)).floats()
    return _small_expm1(r).multiply_add(scale, scale - 1)


def _overflow(x: Floats) -> float:
    return LN2 * (x.format.maxexp + 1)


def _underflow(x: Floats) -> float:
    return LN2 * (x.format.minexp - x.format.nmant - 2)


def _saturation(x: Floats) -> float:
    """From here on, 1 is lost beside the exponential."""
    return LN2 * (x.format.nmant + 4)


def exp(x: Floats) -> Floats:
    return _exp_of_octaves(*_octaves(x.at_least(_underflow(x)).at_most(_overflow(x))))


def exp_of_sum(x: Floats, correction: Floats) -> Floats:
    """The correction is tiny, and counts only where `x` alone leaves the result in doubt."""
    limited = x.at_least(_underflow(x)).at_most(_overflow(x))
    n, r = _octaves(limited)
    return _exp_of_octaves(n, limited.equals(x).choose(r + correction, r))


def expm1(x: Floats) -> Floats:
    n, r = _octaves(x.at_least(-_saturation(x)).at_most(_overflow(x)))
    # Scaling comes last, since 2**n may overflow where the result does not.
    scaled_one = _power_of_two((-n).at_least(x.format.minexp))
    return _scaled(_small_expm1(r) + (1 - scaled_one), n).with_sign_of(x)


def expit(x: Floats) -> Floats:
    small = _exp_of_octaves(*_octaves((-abs(x)).at_least(_underflow(x))))
    return (x < 0).choose(small, 1) / (small + 1)


def tanh(x: Floats) -> Floats:
    size = abs(x).at_most(_saturation(x) / 2)
    growth = _rough_expm1(size + size)
    return (growth / (growth + 2)).with_sign_of(x)


def erf(x: Floats) -> Floats:
    size = abs(x).at_most(coefficients.ERF_IS_ONE_FROM[x.itemsize])
    log_erfc = polynomial(size, coefficients.ERF).multiply_add(-size, -size)
    return _rough_expm1(log_erfc).with_sign_of(x)


def _normal_parts(x: Floats, lifted_by: Floats | float = 0) -> tuple[Floats, Floats]:
    fraction_bits, least_mantissa = int(x.format.nmant), x.like(math.sqrt(0.5)).bits()
    shifted = x.bits() + (x.like(1).bits() - least_mantissa)
    mantissa = ((shifted & 2**fraction_bits - 1) + least_mantissa).floats()
    exponent = ((shifted >> fraction_bits) | x.like(_rounder(x)).bits()).floats()
    return exponent - (x.like(lifted_by) + (_rounder(x) + _bias(x))), mantissa


def exponent_and_mantissa(x: Floats) -> tuple[Floats, Floats]:
    """For finite `x` above 0. The mantissa is within half an octave of 1."""
    subnormal, lift = x < x.format.smallest_normal, int(x.format.nmant)
    lifted = x * subnormal.choose(x.like(2**lift), 1)
    return _normal_parts(lifted, subnormal.choose(x.like(lift), 0))


def _log_of_parts(exponent: Floats, mantissa: Floats) -> Floats:
    f = mantissa - 1
    s = f / (mantissa + 1)
    # 2 * s is f - s * f, and so the rounding of s touches only a small term.
    near_one = polynomial(s * s, coefficients.LOG).multiply_add(s * s, -f).multiply_add(s, f)
    return exponent.multiply_add(LN2, near_one)


def log_or_special(x: Floats, ordinary: Floats) -> Floats:
    """The logarithm of `x`, given what it is wherever `x` is finite and above 0."""
    at_most_zero = x.equals(0).choose(x.like(-math.inf), math.nan)
    return (x > 0).choose((x < math.inf).choose(ordinary, x), at_most_zero)


def log(x: Floats) -> Floats:
    return log_or_special(x, _log_of_parts(*exponent_and_mantissa(x)))


def log1p(x: Floats) -> Floats:
    total = x + 1
    rounded_away = x - (total - 1)
    corrected = _log_of_parts(*_normal_parts(total)) + rounded_away / total
    return log_or_special(total, corrected.with_sign_of(x))


def _sinusoid(name: str, x: Floats, lead: float) -> Floats:
    """The sine of `abs(x) + lead * pi`. Huge angles go to the C function `name`."""
    size, rounder = abs(x), _rounder(x)
    if lead:
        counted = size.multiply_add(1 / math.pi, lead) + rounder
        half_turns = counted - rounder - lead
    else:
        counted = size.multiply_add(1 / math.pi, rounder)
        half_turns = counted - rounder
    pi_parts = coefficients.PI_PARTS if fuses() else coefficients.SHORT_PI_PARTS
    largest = LARGEST_FUSED_ANGLE if fuses() else coefficients.LARGEST_ANGLE
    r = _remainder(size, half_turns, pi_parts[x.itemsize])
    square = r * r
    sine = polynomial(square, coefficients.SIN).multiply_add(square * r, r)
    sine = sine.at_most(1).at_least(-1)
    sign_of_odd_count = counted.bits() << 8 * x.itemsize - 1
    sine = (sine.bits() ^ sign_of_odd_count).floats()
    return except_where(size > largest[x.itemsize], lambda: from_libm(name, size), sine)


def sin(x: Floats) -> Floats:
    sign = x.bits() & x.like(-0.0).bits()
    return (_sinusoid("sin", x, 0).bits() ^ sign).floats()


def cos(x: Floats) -> Floats:
    rounds_to_one = abs(x) < math.sqrt(x.format.eps / 2)  # which the polynomial may just miss
    return rounds_to_one.choose(1, _sinusoid("cos", x, 0.5))
