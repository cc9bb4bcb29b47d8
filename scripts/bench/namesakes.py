"""NumPy's and SciPy's FIR functions beside their namesakes, OpenCV and soxr."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, product
from typing import Annotated, Any, NamedTuple

import numpy as np
from typer import Option

import autoconv

from .layer import require
from .options import Dtypes, Float, Kinds, Names, Seed, Threads
from .report import duration, progress, show, summarise, times
from .timing import ALL_THREADS, race, use_threads

SHAPES = {
    "audio": [(480_000,), (240_000, 2)],
    "eeg": [(64, 15_000), (15_000, 64)],
    "iq": [(500_000,)],
    "image": [(1080, 1920), (720, 1280, 3)],
    "volume": [(96, 160, 160)],
}
SHORT_LENGTHS = 100, 300, 1000
SHORTEST_AXIS = 64  # leaves out the axes of stereo channels and of colours
NEW_LENGTHS = 5000  # more than plans are kept for
Verbose = Annotated[bool, Option(help="Print every case.")]


class Case(NamedTuple):
    module: str
    function: str
    label: str
    call: Callable[[Any], np.ndarray]  # given the function


def _modules() -> dict[str, tuple[Any, Any]]:
    import scipy.ndimage
    import scipy.signal

    return {
        "numpy": (autoconv, np),
        "signal": (autoconv.signal, scipy.signal),
        "ndimage": (autoconv.ndimage, scipy.ndimage),
    }


def _data(rng: np.random.Generator, shape: tuple[int, ...], kind: str, dtype: str) -> np.ndarray:
    """Noise whose spectrum falls, as recordings' and pictures' do. Pictures are not negative."""
    from scipy.signal import lfilter

    x = rng.standard_normal(shape)
    if kind == "iq":
        return (x + 1j * rng.standard_normal(shape)).astype(np.result_type(dtype, np.complex64))
    x = lfilter([0.2], [1, -0.9], x, int(np.argmax(shape)))
    return np.ascontiguousarray(np.abs(x) if kind in ("image", "volume") else x, dtype)


def _along(x: np.ndarray, axis: int, sizes: tuple[int, ...]) -> Iterator[Case]:
    """Each function along one axis, with filters of about these numbers of taps."""
    from scipy.signal import firwin

    def case(module: str, function: str, label: str, *arguments: Any, **options: Any) -> Case:
        return Case(module, function, label, lambda f: f(*arguments, **options))

    length, real = x.shape[axis], x.real.dtype
    for taps in sizes:
        h, label, one = firwin(taps, 0.2).astype(real), f"{taps} taps", np.ones(1, real)
        lying = h.reshape([-1 if other == axis else 1 for other in range(x.ndim)])
        if x.ndim == 1:
            yield from (case("numpy", name, label, x, h) for name in ("convolve", "correlate"))
        for name in "convolve", "correlate":
            yield case("signal", name, label, x, lying, "same")
        for name in "fftconvolve", "oaconvolve":
            yield case("signal", name, label, x, lying, "same", axis)
        yield case("signal", "lfilter", label, h, one, x, axis)
        if length > 3 * taps:
            yield case("signal", "filtfilt", label, h, one, x, axis)
        yield case("signal", "upfirdn", f"{label}, 3/2", h, x, 3, 2, axis)
        if length >= taps and x.dtype == real:
            yield case("signal", "savgol_filter", label, x, taps, 3, axis=axis)
        for name in "correlate1d", "convolve1d":
            yield case("ndimage", name, label, x, h, axis)
        yield case("ndimage", "gaussian_filter1d", label, x, (taps - 1) / 8, axis)
        yield case("ndimage", "uniform_filter1d", label, x, taps, axis)
    for up, down in (160, 441), (1, 3), (2, 1):
        yield case("signal", "resample_poly", f"{up}/{down}", x, up, down, axis)
    yield case("signal", "decimate", "by 4", x, 4, ftype="fir", axis=axis)


def _separable(x: np.ndarray) -> Iterator[Case]:
    axes = [axis for axis, size in enumerate(x.shape) if size >= SHORTEST_AXIS]
    for sigma, size in (1, 5), (4, 25):
        gaussian = partial(lambda sigma, f: f(x, sigma, axes=axes), sigma)
        yield Case("ndimage", "gaussian_filter", f"sigma {sigma}", gaussian)
        uniform = partial(lambda size, f: f(x, size, axes=axes), size)
        yield Case("ndimage", "uniform_filter", f"size {size}", uniform)


def _time(case: Case, label: str, threads: int, rounds: int, turn: float) -> tuple[float, float]:
    """Our seconds and the namesake's."""
    from scipy import fft

    ours, theirs = (partial(case.call, getattr(m, case.function)) for m in _modules()[case.module])
    with fft.set_workers(threads):
        result, wanted = ours(), theirs()
        allowed = 1000 * np.finfo(wanted.dtype).eps * np.abs(wanted).max()
        is_same_kind = (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        require(is_same_kind and np.abs(result - wanted).max() <= allowed, label)
        del result, wanted
        seconds = race({"ours": ours, "theirs": theirs}, rounds, turn)
    return seconds["ours"], seconds["theirs"]


def _matches(words: str, text: str) -> bool:
    return any(word in text for word in words.split(","))


def namesakes(
    kind: Kinds = "",
    name: Names = "",
    dtype: Dtypes = None,
    threads: Threads = ALL_THREADS,
    seed: Seed = 0,
    every: Annotated[int, Option(min=1, help="Keep one case in so many.")] = 1,
    verbose: Verbose = False,
) -> None:
    """Each FIR function over its namesake, along every axis of audio, eeg, iq, image and volume."""
    use_threads(threads)
    rng, found = np.random.default_rng(seed), []
    for each, real in product(filter(partial(_matches, kind), SHAPES), dtype or Float):
        for shape in SHAPES[each]:
            x, where = _data(rng, shape, each, real.value), f"{real.value} {shape}"
            sizes = (9, 33) if each in ("image", "volume") else (31, 255)
            for axis, length in enumerate(shape):
                if length >= SHORTEST_AXIS:
                    fitting = tuple(taps for taps in sizes if taps < length) or (9,)
                    found += [(each, f"{where} axis {axis}", c) for c in _along(x, axis, fitting)]
            if each in ("image", "volume"):
                found += [(each, where, case) for case in _separable(x)]
    found = [entry for entry in found if _matches(name, entry[2].function)]
    kept = sorted(rng.permutation(len(found))[::every])
    table, by_function, by_kind = [], [], []
    for each, where, case in progress([found[i] for i in kept]):
        function, label = f"{case.module}.{case.function}", f"{where}, {case.label}"
        ours, theirs = _time(case, f"{function} on {label}", threads, rounds=2, turn=0.005)
        table.append((function, label, duration(ours), duration(theirs), times(theirs / ours)))
        by_function.append((function, label, theirs / ours))
        by_kind.append((each, f"{function} on {label}", theirs / ours))
    if verbose:
        show("Every case", ["function", "case", ">autoconv", ">namesake", ">lead"], table)
    summarise("Over the namesake, by function", by_function)
    summarise("By kind of data", by_kind)


def short_signals(
    name: Names = "", dtype: Dtypes = None, threads: Threads = ALL_THREADS, verbose: Verbose = False
) -> None:
    """The same functions on 100 to 1,000 samples, and on lengths that never repeat."""
    use_threads(threads)
    rng, table, leads, excesses = np.random.default_rng(0), [], [], []
    for real, length in progress(list(product(dtype or Float, SHORT_LENGTHS))):
        x = _data(rng, (length,), "audio", real.value)
        for case in *_along(x, 0, (5, 31)), *_separable(x):
            if _matches(name, case.function):
                function = f"{case.module}.{case.function}"
                label = f"{real.value}, {length} samples, {case.label}"
                ours, theirs = _time(case, f"{function} on {label}", threads, rounds=3, turn=0.002)
                table.append(
                    (function, label, duration(ours), duration(theirs), times(theirs / ours))
                )
                if case.module == "numpy":
                    excesses.append((ours - theirs, f"{function} on {label}"))
                else:
                    leads.append((function, label, theirs / ours))
    if verbose:
        show("Every case", ["function", "case", ">autoconv", ">namesake", ">lead"], table)
    summarise("Over SciPy", leads)
    if excesses:
        excess, where = max(excesses)
        show("The most time above NumPy's", [">excess", "at"], [(f"{excess * 1e6:+.2f} us", where)])
    _changing_lengths(rng, name)


def _changing_lengths(rng: np.random.Generator, name: str) -> None:
    x = _data(rng, (100_000,), "audio", "float32")
    h = np.hanning(31).astype(np.float32)
    calls = {
        ("numpy", "convolve"): lambda f, x: f(x, h),
        ("signal", "convolve"): lambda f, x: f(x, h),
        ("signal", "lfilter"): lambda f, x: f(h, 1, x),
        ("signal", "resample_poly"): lambda f, x: f(x, 160, 441),
        ("ndimage", "gaussian_filter1d"): lambda f, x: f(x, 4),
    }
    table = []
    for (module, function), call in calls.items():
        if _matches(name, function):
            row = [f"{module}.{function}"]
            for least in 1000, 50_000:
                parts = [x[:length] for length in least + rng.permutation(NEW_LENGTHS)]
                ours, theirs = (
                    partial(
                        lambda f, parts, call=call: call(f, next(parts)),
                        getattr(m, function),
                        cycle(parts),
                    )
                    for m in _modules()[module]
                )
                seconds = race({"ours": ours, "theirs": theirs}, rounds=3, turn=0.02)
                row += duration(seconds["ours"]), times(seconds["theirs"] / seconds["ours"])
            table.append(row)
    columns = ["function", ">1,000 to 6,000", ">lead", ">50,000 to 55,000", ">lead"]
    show("A new length at each call, in float32", columns, table)


def blur(threads: Threads = ALL_THREADS, seed: Seed = 0) -> None:
    """gaussian_filter on float32 images, over OpenCV's GaussianBlur with the same window."""
    import cv2

    use_threads(threads)
    cv2.setNumThreads(threads)
    rng, table, leads = np.random.default_rng(seed), [], []
    shapes = (256, 256), (480, 640), (1080, 1920), (1080, 1920, 3), (3000, 4000)
    for shape in progress(shapes):
        x, row = _data(rng, shape, "image", "float32"), [str(shape)]
        for sigma in 0.5, 1, 2, 4, 8, 16:
            window = (2 * int(4 * sigma + 0.5) + 1,) * 2
            calls = {
                "ours": partial(autoconv.ndimage.gaussian_filter, x, sigma, axes=(0, 1)),
                "opencv": partial(
                    cv2.GaussianBlur, x, window, sigma, borderType=cv2.BORDER_REFLECT
                ),
            }
            require(
                np.allclose(calls["ours"](), calls["opencv"](), 1e-5, 1e-6), f"{shape}, {sigma}"
            )
            seconds = race(calls, rounds=3, turn=0.01)
            lead = seconds["opencv"] / seconds["ours"]
            row.append(f"{duration(seconds['ours'])} {times(lead)}")
            leads.append(("gaussian_filter", f"{shape}, sigma {sigma}", lead))
        table.append(row)
    show("Our time and lead, by sigma", ["image", ">0.5", ">1", ">2", ">4", ">8", ">16"], table)
    summarise("Over OpenCV", leads)


def _quality(resample: Callable[[np.ndarray], np.ndarray], rate: int, to: int) -> tuple[str, ...]:
    """From tones: where the gain is 3 dB down, and the loudest alias of those above two limits."""
    t = np.arange(rate // 4) / rate

    def gain(frequency: float) -> float:
        y = resample(np.sin(2 * np.pi * frequency * t).astype(np.float32))
        return float(10 * np.log10(2 * np.mean(np.float64(y[len(y) // 4 : -len(y) // 4]) ** 2)))

    nyquist = to / 2
    edge = next(f for f in np.arange(0.8, 1.2, 0.005) if f > 0.99 or gain(f * nyquist) < -3)
    aliases = [
        max(map(gain, np.linspace(start * nyquist, 0.499 * rate, 150))) for start in (1.01, 1.2)
    ]
    return f"{edge:.0%}", *(f"{alias:.0f} dB" for alias in aliases)


def resampling(threads: Threads = ALL_THREADS, seconds: int = 30) -> None:
    """resample_poly to 16 kHz beside soxr and SciPy, with each filter's quality."""
    import soxr
    from scipy import signal

    use_threads(threads)
    rng, table, to = np.random.default_rng(0), [], 16_000
    for rate in 44_100, 48_000:
        up = to // np.gcd(to, rate)
        # About soxr's "HQ": flat to 91% of the new Nyquist frequency, and 125 dB down from 100%.
        taps, beta = signal.kaiserord(125, 0.087 * to / (rate * up))
        sharp = signal.firwin(taps | 1, 0.956 * to / (rate * up), window=("kaiser", beta))
        ours = partial(autoconv.signal.resample_poly, up=to, down=rate)
        contestants = {
            "autoconv": ours,
            "scipy": partial(signal.resample_poly, up=to, down=rate),
            "autoconv, sharp window": partial(ours, window=sharp.astype(np.float32)),
            **{
                f"soxr {grade}": partial(soxr.resample, in_rate=rate, out_rate=to, quality=grade)
                for grade in ("LQ", "HQ")
            },
        }
        x = _data(rng, (seconds * rate,), "audio", "float32")
        require(np.allclose(ours(x), contestants["scipy"](x), atol=1e-5), f"{rate} Hz")
        spent = race({name: partial(call, x) for name, call in contestants.items()}, rounds=3)
        for name, call in contestants.items():
            over = times(spent["soxr HQ"] / spent[name])
            table.append((rate, name, duration(spent[name]), over, *_quality(call, rate, to)))
    columns = [
        ">from",
        "by",
        ">time",
        ">over soxr HQ",
        ">-3 dB at",
        ">alias from 101%",
        ">from 120%",
    ]
    show(f"{seconds} s of float32 to 16 kHz; frequencies are parts of 8 kHz", columns, table)
