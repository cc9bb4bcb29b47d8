"""autoconv.signal.convolve against NumPy and SciPy, over a grid of sizes."""

from functools import partial
from itertools import product
from typing import Annotated

import numpy as np
from typer import Option

from .layer import close, require
from .options import Dtypes, Float, Threads
from .peers import fastest
from .report import progress, show, summarise, versus
from .timing import ALL_THREADS, race, use_threads

Sizes = Annotated[
    list[int] | None, Option(min=1, help="Replaces this axis of the grid; repeatable.")
]


def signal(
    rows: Sizes = None,
    samples: Sizes = None,
    taps: Sizes = None,
    dtype: Dtypes = None,
    threads: Threads = ALL_THREADS,
    largest: Annotated[int, Option(help="Skip outputs with more values.")] = 12_000_000,
) -> None:
    """Full convolution of rows with one set of taps, over numpy.convolve and SciPy's two FFTs."""
    use_threads(threads)
    grid = product(
        dtype or Float,
        rows or [1, 10, 300],
        samples or [1000, 30_000, 1_000_000],
        taps or [5, 50, 500, 5000, 50_000],
    )
    table, leads = [], []
    for case in progress([(d.value, r, f, k) for d, r, f, k in grid if r * (f + k) <= largest]):
        seconds = _measure(*case, threads)
        peer = fastest(seconds, seconds.keys() - {"autoconv"})
        table.append((*case, *versus(seconds, "autoconv", peer)))
        label = "{1} x {2}, {3} taps".format(*case)
        leads.append((case[0], label, seconds[peer] / seconds["autoconv"]))
    columns = ["dtype", ">rows", ">samples", ">taps", ">autoconv", ">lead", "over"]
    show(f"signal.convolve, on outputs of up to {largest:,} values", columns, table)
    summarise("Over the fastest peer", leads)


def _measure(dtype: str, rows: int, samples: int, taps: int, threads: int) -> dict[str, float]:
    from scipy import fft
    from scipy.signal import fftconvolve, oaconvolve

    from autoconv import signal as filters

    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, samples) if rows > 1 else samples, dtype)
    h = rng.standard_normal(taps, dtype)
    peers = {
        method.__name__: partial(method, x, h[None] if rows > 1 else h, axes=-1)
        for method in (oaconvolve, fftconvolve)
    }
    if taps <= 500 or x.size * taps <= 1e8:  # beyond this the plain sum is hopeless
        # A list of rows: NumPy is not charged for joining them.
        peers["numpy"] = (
            partial(np.convolve, x, h) if rows == 1 else lambda: [np.convolve(row, h) for row in x]
        )
    ours = partial(filters.convolve, x, h, axis=-1 if rows > 1 else None)
    result = ours()
    for name, call in peers.items():
        expected = np.reshape(call(), (*x.shape[:-1], -1))
        require(close(result, expected), f"{rows} x {samples}, {taps} taps, going by {name}")
    with fft.set_workers(threads):
        return race({"autoconv": ours, **peers}, rounds=3, turn=0.01)
