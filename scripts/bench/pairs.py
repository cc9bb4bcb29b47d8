"""Two long arrays, and data that a plain FFT gets wrong, beside SciPy and NumPy."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from .layer import require
from .options import Dtypes, Float, Kinds, Seed, Threads
from .peers import fastest
from .report import duration, progress, show, summarise, times, versus
from .timing import ALL_THREADS, race, use_threads

FILL = 9.97e36  # netCDF's
MOST_DIRECT_PRODUCTS = 5e9  # for numpy.convolve
OUTPUTS_CHECKED = 12
Pair = tuple[np.ndarray, np.ndarray]


class Case(NamedTuple):
    kind: str
    name: str
    make: Callable[[], Pair]


def _cases(rng: np.random.Generator) -> Iterator[Case]:
    from scipy import stats

    noise = rng.standard_normal

    def case(kind, name, sizes, first, second=None):
        def make() -> Pair:
            return first(sizes[0]), (second or first)(sizes[1])

        return Case(kind, f"{name} {sizes[0]:,} by {sizes[1]:,}", make)

    def pcm(n):
        return np.rint(8000 * noise(n)).clip(-32768, 32767)

    def decay(n, scale=None):
        return np.exp(-np.arange(n) / (scale or n / 400))

    def bump(n, sigmas=12):
        return np.exp(-0.5 * np.linspace(-sigmas, sigmas, n) ** 2)

    def binomial(n):
        return stats.binom.pmf(np.arange(n), n - 1, 0.3)

    def sprinkled(value, count):
        def make(n):
            x = noise(n)
            x[rng.integers(n, size=count)] = value
            return x

        return make

    def small(n):
        return noise(n) / n

    def clicks(n):
        return (noise(n) * (rng.random(n) < 1e-3)) ** 2

    def mask(n):
        return 1.0 * (rng.random(n) < 0.995)

    def image(n):
        return 1.0 * rng.integers(256, size=n)

    def pulses(n):
        return np.exp(-0.5 * ((np.arange(n) % 200 - 100) / 3) ** 2)

    def repeated_decays(n):
        return np.exp(-(np.arange(n) % 1000) / 10)

    million = 1_000_000
    large = (
        (million, million),
        (2_097_153, 4_194_305),
        (7 * million, 1_300_000),
        (20 * million,) * 2,
    )
    for sizes in large:
        yield case("noise", "noise", sizes, noise)
        yield case("pcm", "PCM", sizes, pcm)
    for sizes in (20_000, 20_000), (200_000, 200_000), (million, 48_000), (2 * million, million):
        yield case("signed", "decay", sizes, lambda n: decay(n) * noise(n))
        yield case("signed", "bump", sizes, lambda n: bump(n) * noise(n))
        yield case("non-negative", "decay", sizes, decay)
        yield case("non-negative", "Gaussian", sizes, bump)
        yield case("non-negative", "binomial", sizes, binomial)
    for sizes in (70_000, 70_000), (400_000, 400_000):
        yield case("valleys", "Gaussian pulses", sizes, pulses)
        yield case("valleys", "repeated decays", sizes, repeated_decays)
    for sizes in (million, 48_000), (million, 3000), (million, million):
        yield case("outliers", "100 -inf in", sizes, sprinkled(-np.inf, 100), small)
        yield case("outliers", "10 fill values in", sizes, sprinkled(FILL, 10), small)
        yield case("outliers", "3 inf in the second of", sizes, small, sprinkled(np.inf, 3))
        yield case("outliers", "a fill value in the second of", sizes, small, sprinkled(FILL, 1))
    for sizes in product((100_000, million), (100, 450, 2001, 20_000)):
        yield case("boxes", "box on a mask", sizes, mask, np.ones)
        yield case("boxes", "box on PCM", sizes, pcm, np.ones)
        yield case("boxes", "box on an image", sizes, image, np.ones)
        yield case("boxes", "Hann on squared clicks", sizes, clicks, np.hanning)
        yield case("boxes", "Hann on squared noise", sizes, lambda n: noise(n) ** 2, np.hanning)
    for sizes in (5, 2_200_000), (3, 50_000):
        yield case("order", "short first", sizes, np.hamming, noise)


@np.errstate(all="ignore")
def _is_right(y: np.ndarray, a: np.ndarray, b: np.ndarray, rng: np.random.Generator) -> bool:
    """Some outputs against the plain sum in double precision, each by the rule that covers it."""
    info = np.finfo(y.dtype)
    for t in 0, len(y) - 1, *rng.integers(len(y), size=OUTPUTS_CHECKED):
        low, high = max(0, t - len(b) + 1), min(t + 1, len(a))
        x, w = a[low:high].astype(float), b[t - high + 1 : t - low + 1][::-1].astype(float)
        exact, largest = (x * w).sum(), np.abs(x).max() * np.abs(w).sum()
        allowed = 1024 * info.eps * max(largest, np.abs(w).max() * np.abs(x).sum())
        if x.min() >= 0 and w.min() >= 0:
            allowed = min(allowed, np.sqrt(info.eps) * exact)
        if (x == np.rint(x)).all() and (w == np.rint(w)).all() and largest < 2 / info.eps:
            allowed = 0
        same = np.array_equal(y[t], y.dtype.type(exact), equal_nan=True)
        if not same and not abs(y[t] - exact) <= allowed + len(x) * info.tiny:
            return False
    return True


def pairs(
    kind: Kinds = "", dtype: Dtypes = None, threads: Threads = ALL_THREADS, seed: Seed = 0
) -> None:
    """signal.convolve in either order, over the fastest of SciPy's FFTs, and over numpy.convolve.

    The kinds are noise, pcm, signed, non-negative, valleys, outliers, boxes and order.
    """
    from scipy import fft, signal

    from autoconv.signal import convolve

    use_threads(threads)
    rng, table, leads = np.random.default_rng(seed), [], []
    cases = [c for c in _cases(rng) if any(word in c.kind for word in kind.split(","))]
    for case, real in progress(list(product(cases, dtype or Float))):
        a, b = (array.astype(real.value) for array in case.make())
        calls = {"ours": partial(convolve, a, b), "swapped": partial(convolve, b, a)}
        for call in calls.values():
            require(_is_right(call(), a, b, rng), case.name)
        peers = {f.__name__: partial(f, a, b) for f in (signal.fftconvolve, signal.oaconvolve)}
        if len(a) * len(b) <= MOST_DIRECT_PRODUCTS:
            calls["numpy"] = partial(np.convolve, a, b)
        with fft.set_workers(threads), np.errstate(all="ignore"):
            seconds = race(calls | peers, rounds=2 if len(a) * len(b) > 1e10 else 3, turn=0.01)
        seconds["ours"] = max(seconds["ours"], seconds["swapped"])
        peer, plain = fastest(seconds, peers), seconds.get("numpy")
        ours, lead, _ = versus(seconds, "ours", peer)
        over_numpy = times(plain and plain / seconds["ours"])
        table.append(
            (case.kind, case.name, real.value, ours, duration(seconds[peer]), lead, over_numpy)
        )
        leads.append((case.kind, f"{case.name}, {real.value}", seconds[peer] / seconds["ours"]))
    columns = ["kind", "case", "dtype", ">autoconv", ">SciPy", ">lead", ">over NumPy"]
    show("Full convolution, in the slower of the two orders", columns, table)
    summarise("Over SciPy's FFT", leads)
