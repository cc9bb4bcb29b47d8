"""Tile algorithms of the form y = scale * inverse((weight_matrix @ w) * forward(x)).

Each turns `size` samples into `size - taps + 1` outputs with `products` multiplications. `forward`
and `inverse` use only +, - and scaling, so one text runs on floats and emits code on vectors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

Complex = tuple[Any, Any]


def _combine(values: Sequence[Any], coefficients: Any) -> Any:
    """A weighted sum that starts from a term needing no multiplication, if there is one."""
    terms = sorted(zip(values, coefficients, strict=False), key=lambda term: abs(term[1]) != 1)
    return sum(value * float(coefficient) for value, coefficient in terms)


class Winograd:
    """Toom-Cook: evaluate at 0, at pairs of opposite points and at infinity; then interpolate."""

    POINTS: ClassVar = {4: (1.0,), 6: (0.625, 1.5), 8: (1.0, 2.0, 0.5)}
    scale = 1.0

    def __init__(self, size: int) -> None:
        self.size = self.products = size
        self.positive = self.POINTS[size]
        self.points = [0.0, *(sign * a for a in self.positive for sign in (1, -1))]

    def _vanishing(self, *spared: float) -> Any:
        """Coefficients, lowest first, of the polynomial that is zero at all other points."""
        return np.poly([a for a in self.points if a not in spared])[::-1]

    def weight_matrix(self, taps: int) -> Any:
        slopes = [math.prod(a - b for b in self.points if b != a) for a in self.points]
        finite = np.vander(self.points, taps, increasing=True) / np.array(slopes)[:, None]
        return np.vstack([finite, np.eye(taps)[-1]])

    def forward(self, x: Sequence[Any]) -> list[Any]:
        values = [_combine(x, self._vanishing(0))]
        for a in self.positive:  # opposite points share their even and odd parts
            shared = self._vanishing(a, -a)
            even, odd = _combine(x[1:], shared), _combine(x, shared)
            values += [even + odd * a, even - odd * a]
        return [*values, _combine(x, self._vanishing())]

    def inverse(self, products: Sequence[Any], is_last: Callable[[int], Any]) -> list[Any]:
        """`is_last(i)` is 1 for the tile's last output and 0 for the others."""
        pairs = list(zip(products[1:-1:2], products[2:-1:2], strict=True))
        parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
        y = [_combine(parts[i % 2], [a**i for a in self.positive]) for i in range(self.size - 1)]
        return [y[0] + products[0], *(v + products[-1] * is_last(i) for i, v in enumerate(y) if i)]


class Spectral:
    """A small real DFT, with three real multiplications for each complex one."""

    def __init__(self, size: int) -> None:
        self.size, self.products, self.scale = size, 3 * size // 2 - 1, 1 / size

    def weight_matrix(self, taps: int) -> Any:
        first, *inner, last = np.fft.rfft(np.eye(taps), self.size).conj().T
        terms = (term for z in inner for term in (z.real, z.imag - z.real, z.real + z.imag))
        return np.stack([first.real, last.real, *terms])

    def forward(self, x: Sequence[Any]) -> list[Any]:
        first, *inner, last = _real_dft(x)
        return [first[0], last[0], *(term for a, b in inner for term in (a + b, a, b))]

    def inverse(self, products: Sequence[Any], is_last: Callable[[int], Any]) -> list[Any]:
        p = products
        inner = [(p[i] - p[i + 2], p[i] + p[i + 1]) for i in range(2, self.products, 3)]
        return _inverse_real_dft([(p[0], 0), *inner, (p[1], 0)])[:-1]


ALGORITHMS: dict[str, type[Winograd] | type[Spectral]] = {
    "winograd": Winograd,
    "spectral": Spectral,
}


def times(z: Complex, factor: Complex) -> Complex:
    return z[0] * factor[0] - z[1] * factor[1], z[0] * factor[1] + z[1] * factor[0]


def _rotate(z: Complex, turns: float) -> Complex:
    return times(z, (math.cos(math.tau * turns), math.sin(math.tau * turns)))


def dft(z: Sequence[Complex], sign: int) -> list[Complex]:
    """The unscaled complex DFT whose exponent has the given sign."""
    if len(z) % 2:  # by the definition
        bins = [[_rotate(v, sign * k * i / len(z)) for i, v in enumerate(z)] for k in range(len(z))]
        return [(sum(re for re, _ in terms), sum(im for _, im in terms)) for terms in bins]
    even = dft(z[::2], sign)
    odd = [_rotate(value, sign * k / len(z)) for k, value in enumerate(dft(z[1::2], sign))]
    pairs = list(zip(even, odd, strict=True))
    return [(a[0] + b[0], a[1] + b[1]) for a, b in pairs] + [
        (a[0] - b[0], a[1] - b[1]) for a, b in pairs
    ]


def _real_dft(x: Sequence[Any]) -> list[Complex]:
    n = len(x)
    if n == 2:
        return [(x[0] + x[1], 0), (x[0] - x[1], 0)]
    bins: list[Any] = [None] * (n // 2 + 1)
    for k, (even, odd) in enumerate(zip(_real_dft(x[::2]), _real_dft(x[1::2]), strict=True)):
        odd = _rotate(odd, -k / n)
        bins[n // 2 - k] = even[0] - odd[0], odd[1] - even[1]
        bins[k] = even[0] + odd[0], even[1] + odd[1]
    return bins


def _inverse_real_dft(bins: Sequence[Complex]) -> list[Any]:
    n = 2 * len(bins) - 2
    if n == 2:
        return [bins[0][0] + bins[1][0], bins[0][0] - bins[1][0]]
    pairs = [(bins[k], bins[-1 - k]) for k in range(n // 4 + 1)]
    even = [(a[0] + b[0], a[1] - b[1]) for a, b in pairs]
    odd = [_rotate((a[0] - b[0], a[1] + b[1]), k / n) for k, (a, b) in enumerate(pairs)]
    halves = zip(_inverse_real_dft(even), _inverse_real_dft(odd), strict=True)
    return [sample for both in halves for sample in both]
