"""Derive the constants of the elementary functions, and write autoconv/kernels/coefficients.py.

Each polynomial is the one of its degree with the least worst error, by Remez's exchange. Errors
are weighted by how much they change the finished function, relative to its value.
"""

from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

DESTINATION = Path(__file__).parent.parent / "autoconv" / "kernels" / "coefficients.py"
HEADER = '''"""Constants of the elementary functions, by itemsize.

Polynomials start with the constant term. The parts of a number add up to it.
`scripts/fit_functions.py` writes this file.
"""
'''
POINTS = 1500
EXCHANGES = 12
MARGIN = 1.02  # a rounded quotient may leave a remainder a little past half the divisor
ERF_IS_ONE_FROM = {4: 4.0, 8: 6.0}
LARGEST_ANGLE = {4: 2**12, 8: 2**20}  # that is reduced without fused products
SHORT_PARTS_OF_PI = 4
EXPONENT_BITS = {4: 8, 8: 11}

mp.mp.dps = 60


class Fit(NamedTuple):
    meaning: str
    function: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    start: Any
    stop: Any
    terms: int


def minimax(fit: Fit) -> tuple[list[Any], Any]:
    """The coefficients, and the worst weighted error."""
    middle, radius = (fit.start + fit.stop) / 2, (fit.stop - fit.start) / 2
    grid = [middle - radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS)) for i in range(POINTS)]
    values, weights = [fit.function(x) for x in grid], [fit.weight(x) for x in grid]
    chosen = [(2 * k + 1) * POINTS // (2 * fit.terms + 2) for k in range(fit.terms + 1)]
    for _ in range(EXCHANGES):
        rows = [
            [*(grid[i] ** power for power in range(fit.terms)), (-1) ** k / weights[i]]
            for k, i in enumerate(chosen)
        ]
        *coefficients, _ = mp.lu_solve(rows, [values[i] for i in chosen])
        errors = [
            (mp.polyval(coefficients[::-1], x) - value) * weight
            for x, value, weight in zip(grid, values, weights, strict=True)
        ]
        chosen = alternating_peaks(errors, fit.terms + 1)
    return coefficients, max(map(abs, errors))


def alternating_peaks(errors: list[Any], count: int) -> list[int]:
    runs = groupby(range(len(errors)), lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def fits(itemsize: int) -> dict[str, Fit]:
    single = itemsize == 4
    half_octave = MARGIN * mp.ln2 / 2
    largest_square = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2  # of a logarithm's s
    last_digit = float(np.finfo(f"f{itemsize}").eps)
    return {
        "EXP": Fit(
            "expm1(r) = r + r**2 * P(r)",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: abs(r**2 / mp.expm1(r)),
            -half_octave,
            half_octave,
            5 if single else 10,
        ),
        "LOG": Fit(
            "log((1 + s) / (1 - s)) = 2 * s + s**3 * P(s**2)",
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
            lambda z: z / 2,
            0,
            largest_square,
            3 if single else 7,
        ),
        "LONG_LOG": Fit(
            "log((1 + s) / (1 - s)) = 2 * s + s**3 * 2 / 3 + s**5 * P(s**2), to spare digits",
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - z * 2 / 3) / z**2,
            lambda z: z**2 / 2 * 2 ** EXPONENT_BITS[itemsize],
            0,
            largest_square,
            3 if single else 7,
        ),
        "SIN": Fit(
            "sin(r) = r + r**3 * P(r**2)",
            lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.sinc(mp.sqrt(z)),
            0,
            (mp.pi / 2 * 1.002) ** 2,
            4 if single else 8,
        ),
        "ERF": Fit(
            "-log(erfc(x)) = x + x * P(x)",
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            lambda x: x * (mp.erfc(x) + last_digit) / mp.erf(x),
            0,
            mp.mpf(ERF_IS_ONE_FROM[itemsize]),
            8 if single else 23,
        ),
    }


def parts(number: Any, widths: list[int]) -> list[float]:
    """Numbers with so many significant bits each, whose sum comes closest."""
    found = []
    for width in widths:
        with mp.workprec(width):
            found.append(float(+number))
        number -= found[-1]
    return found


def constants(itemsize: int) -> dict[str, tuple[str, Any]]:
    """The meaning and value of each."""
    digits = np.finfo(f"f{itemsize}").nmant + 1
    found: dict[str, tuple[str, Any]] = {}
    for name, fit in fits(itemsize).items():
        coefficients, error = minimax(fit)
        print(f"{name}, {itemsize} bytes: {float(error * 2**digits):.3f} ulp at most")
        found[name] = fit.meaning, [parts(c, [digits])[0] for c in coefficients]
    short = digits - LARGEST_ANGLE[itemsize].bit_length() + 1
    return found | {
        "ERF_IS_ONE_FROM": ("Where the fit ends", ERF_IS_ONE_FROM[itemsize]),
        "LN2_PARTS": (
            "The first times any exponent is exact",
            parts(+mp.ln2, [digits - EXPONENT_BITS[itemsize], digits]),
        ),
        "TWO_THIRDS_PARTS": ("For the long logarithm", parts(mp.mpf(2) / 3, [digits] * 2)),
        "PI_PARTS": ("For fused products", parts(+mp.pi, [digits] * 3)),
        "SHORT_PI_PARTS": (
            "All but the last, times any count of half turns, are exact",
            parts(+mp.pi, [short] * SHORT_PARTS_OF_PI + [digits]),
        ),
        "LARGEST_ANGLE": ("For the short parts", LARGEST_ANGLE[itemsize]),
    }


def main() -> None:
    single, double = constants(4), constants(8)
    tables = [
        f"# {meaning}\n{name} = {{4: {value}, 8: {double[name][1]}}}\n"
        for name, (meaning, value) in single.items()
    ]
    DESTINATION.write_text("\n".join([HEADER, *tables]))
    print(f"Now run: ruff format {DESTINATION}")


if __name__ == "__main__":
    main()
