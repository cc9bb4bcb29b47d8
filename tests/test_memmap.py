"""From one memory-mapped file to another, in extra memory that does not grow with their length."""

import tracemalloc
from collections import deque
from functools import partial

import numpy as np
import pytest
from reference import check, expect

import autoconv
from autoconv.runtime import memory

SHORT, LONG = 1 << 20, 1 << 22  # samples; the short one already fills a block of conversion
PERIOD = 1021


def mapped(path, shape, dtype, interleaved):
    """A new file as (C, F). An interleaved one holds it as (F, C), as sound files do."""
    return np.lib.format.open_memmap(path, "w+", dtype, shape, fortran_order=interleaved)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("kind", "taps", "options", "interleaved"),
    [
        ("float32", 5, {"padding": "same", "padding_mode": "reflect"}, False),
        ("float32", 301, {"padding": "causal"}, False),
        ("float32", 9, {"stride": 2, "dilation": 3}, True),
        ("float32", 4, {"stride": 2, "transposed": True}, False),
        ("int16", 31, {"padding": 15}, True),
        (">f4", 5, {"padding": 2, "padding_mode": "circular"}, False),
    ],
    ids=str,
)
@pytest.mark.parametrize("prepared", [False, True])
def test_file_to_file(kind, taps, options, interleaved, prepared, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_spare", deque(maxlen=0))  # reused memory would go uncounted
    weight, pattern = rng.standard_normal((2, 2, taps), np.float32), rng.normal(0, 99, (2, PERIOD))
    settings = {name: value for name, value in options.items() if name != "transposed"}
    once, prepare = autoconv.conv1d, autoconv.prepare
    if "transposed" in options:
        once, prepare = autoconv.conv_transpose1d, autoconv.prepare_transpose
    layer = prepare(weight, **settings) if prepared else partial(once, weight=weight, **settings)

    peaks, files = [], (tmp_path / "x.npy", tmp_path / "y.npy")
    for length in SHORT, LONG:
        samples = np.tile(pattern.astype(kind), length // PERIOD)
        mapped(files[0], samples.shape, kind, interleaved)[...] = samples
        wanted = layer(samples)  # which also compiles, outside the count
        x = np.load(files[0], mmap_mode="r")
        y = mapped(files[1], wanted.shape, wanted.dtype, interleaved)
        peaks.append(peak_bytes(partial(layer, x, out=y)))
        y.flush()
        stored = np.load(files[1])
        assert np.abs(stored - wanted).max() < 400 * np.finfo(np.float32).eps * wanted.std()
        start = expect(samples[:, :2000], weight, **options)
        kept = slice(taps, 500)  # clear of the far end, which circular padding reads
        check(
            stored[:, kept], start._replace(exact=start.exact[:, kept], bound=start.bound[:, kept])
        )
        for file in files:
            file.unlink()
    assert peaks[1] - peaks[0] < x.nbytes / 20
    assert peaks[1] < 16 << 20
