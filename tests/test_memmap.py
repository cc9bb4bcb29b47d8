"""From one memory-mapped file to another, in extra memory that does not grow with their length."""

import ctypes
import mmap
import os
import tracemalloc
from collections import deque
from functools import partial
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal
from reference import check, expect

import autoconv
from autoconv.runtime import memory, overlap
from autoconv.system.maps import MAPS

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
        check(stored[:, kept], start.at(kept))
        for file in files:
            file.unlink()
    assert peaks[1] - peaks[0] < x.nbytes / 20
    assert peaks[1] < 16 << 20


LENGTH = 300_000
TAPS = np.float32([[[1, 2, 3, 4, 5]]])
on_linux = pytest.mark.skipif(not os.path.exists(MAPS), reason="no list of maps here")


@pytest.fixture(params=["system", "python"])
def source_of_maps(request, monkeypatch, tmp_path):
    """Also as on a system that does not list a process's maps."""
    if request.param == "python":
        monkeypatch.setattr("autoconv.system.maps.MAPS", tmp_path / "absent")
        monkeypatch.setattr("autoconv.system.maps.PAGEMAP", tmp_path / "absent")


@pytest.fixture
def file(tmp_path, rng):
    np.save(tmp_path / "x.npy", rng.integers(-99, 99, (1, 2 * LENGTH)).astype(np.float32))
    return tmp_path / "x.npy"


def check_filtered(x, out):
    """Whole numbers, so every order of summing gives the same. Returns the memory taken."""
    rows = np.array(x).reshape(-1, x.shape[-1])
    wanted = [np.convolve(row, TAPS[0, 0, ::-1])[: len(row)] for row in rows]
    call = partial(autoconv.conv1d, weight=TAPS, padding="causal", strategy="direct")
    call(np.array(x))  # compiles, outside the count
    memory._spare.clear()
    peak = peak_bytes(partial(call, x, out=out))
    assert_array_equal(out.reshape(rows.shape), wanted)
    return peak


@pytest.mark.parametrize(
    "view",
    [
        lambda array: array,
        np.asarray,
        lambda array: array[None, :, 5:-9],
        lambda array: array[:, ::-2],
        lambda array: np.asarray(memoryview(array)),
        lambda array: as_strided(array, array.shape),
    ],
    ids=["map", "asarray", "slice", "reversed", "memoryview", "as_strided"],
)
def test_two_maps_of_one_file(view, file, source_of_maps):
    check_filtered(view(np.load(file, "r")), view(np.load(file, "r+")))


@pytest.mark.parametrize("length", [9, LENGTH])
@pytest.mark.parametrize("mode", ["r", "c", "r+"])
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_two_names_of_one_file(link, mode, length, file, source_of_maps):
    link(file, other := file.with_name("other.npy"))
    check_filtered(np.load(file, mode)[:, :length], np.load(other, "r+")[:, :length])


def test_file_deleted_while_mapped(file, source_of_maps):
    x, out = np.load(file, "r"), np.load(file, "r+")
    file.unlink()
    check_filtered(x, out)


@pytest.mark.parametrize("shift", [0, 1, -1, 5000, LENGTH - 1, 1 - LENGTH, LENGTH, -LENGTH])
def test_maps_at_two_offsets(shift, file, source_of_maps):
    start = file.stat().st_size - 8 * LENGTH
    x, out = (
        np.memmap(file, np.float32, mode, start + 4 * max(0, first), (1, LENGTH))
        for mode, first in (("r", -shift), ("r+", shift))
    )
    assert (check_filtered(x, out) < out.nbytes / 2) == (abs(shift) == LENGTH)


@pytest.mark.parametrize("maps", [1, 2])
@pytest.mark.parametrize(
    "halve",
    [
        lambda array: np.split(array.reshape(2, 1, -1), 2, axis=-1),
        lambda array: (array[:, ::2], array[:, 1::2]),
    ],
    ids=["halves of rows", "every other sample"],
)
def test_interleaved_parts_of_one_file_need_no_temporary(halve, maps, file, source_of_maps):
    whole = np.load(file, "r+")
    x, out = halve(whole if maps == 1 else np.load(file, "r"))[0], halve(whole)[1]
    assert check_filtered(x, out) < out.nbytes / 2


def test_two_files_need_no_temporary(file, source_of_maps):
    out = mapped(file.with_name("y.npy"), (1, 2 * LENGTH), np.float32, False)
    assert check_filtered(np.load(file, "r"), out) < out.nbytes / 2


@pytest.mark.parametrize("name", ["weight", "bias"])
def test_weights_mapped_from_the_bytes_of_out(name, file, source_of_maps, rng):
    values = np.load(file, "r")[0, 1:]
    in_file = {"weight": values[:3].reshape(1, 1, 3), "bias": values[:1]}
    arguments = {key: np.array(value) for key, value in in_file.items()}
    x = rng.integers(9, size=(1, 2 * LENGTH + 2)).astype(np.float32)
    wanted = np.correlate(x[0], arguments["weight"][0, 0]) + arguments["bias"]
    arguments[name] = in_file[name]
    out = autoconv.conv1d(x, **arguments, out=np.load(file, "r+"), strategy="loops")
    assert_array_equal(out[0], wanted)


def floats_in(buffer):
    return np.frombuffer(buffer, np.float32, LENGTH)[None]


def test_raw_maps(file, source_of_maps):
    with open(file, "r+b") as opened:
        x, out = (floats_in(mmap.mmap(opened.fileno(), 0)) for _ in range(2))
    out[...] = np.arange(LENGTH) % PERIOD
    check_filtered(x, out)


def test_shared_memory_attached_twice(source_of_maps):
    made = SharedMemory(create=True, size=4 * LENGTH)
    attached = SharedMemory(made.name)
    made.unlink()
    floats_in(made.buf)[...] = np.arange(LENGTH) % PERIOD
    check_filtered(floats_in(made.buf), floats_in(attached.buf))


def by_address(array):
    """As another library would hand over its memory, with no sign of where it came from."""
    return floats_in((ctypes.c_char * array.nbytes).from_address(array.ctypes.data))


@on_linux
def test_maps_that_another_library_made(file):
    maps = np.load(file, "r"), np.load(file, "r+")
    check_filtered(*map(by_address, maps))


@on_linux
def test_separate_memory_of_any_origin_needs_no_temporary():
    ordinary = np.ones((2, LENGTH), np.float32)
    anonymous = [floats_in(mmap.mmap(-1, 4 * LENGTH)) for _ in range(2)]
    for x, out in map(by_address, ordinary), anonymous:
        assert check_filtered(x, out) < out.nbytes / 2


def test_maps_are_forgotten_with_their_arrays(file):
    before = set(overlap._maps_of_holders)
    check_filtered(np.load(file, "r"), np.load(file, "r+"))
    assert set(overlap._maps_of_holders) <= before
