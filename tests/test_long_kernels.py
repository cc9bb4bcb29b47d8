"""Partitions and slices: right at every level, and with no cliff at any limit."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import DATA, Case, make, random_case, shape_id

import autoconv
from autoconv import dispatch, machine, signal
from autoconv.kernels.records import CELL
from autoconv.problem import Problem
from autoconv.strategies import STRATEGIES, bands, infinities, partitions, repair, slices

TRANSPOSED = {"transposed": True}


def change_profile(monkeypatch, **sizes):
    changed = machine.profile()._replace(**sizes)
    monkeypatch.setattr(machine, "profile", lambda: changed)


@pytest.fixture
def every_level(monkeypatch):
    """Make direct sums look dear, so that small problems go down all the levels."""
    for module in partitions, repair:
        monkeypatch.setattr(module, "marked_cycles", lambda *arguments: 1e9)
    change_profile(monkeypatch, partitioned_stretch=16_000)
    monkeypatch.setattr(partitions, "KERNELS_A_STRETCH", 2)
    monkeypatch.setattr(partitions, "WIDE_GAP", 64)
    monkeypatch.setattr(repair, "can_widen", lambda p: False)
    dispatch.forget()
    yield
    dispatch.forget()


@pytest.fixture
def always_widened(monkeypatch):
    """Make float64 the cheapest repair of float32, with stretches as short as they can be."""
    monkeypatch.setattr(repair, "marked_cycles", lambda _, rows, size: 1e12 if size == 4 else 1)
    monkeypatch.setattr(repair, "HARD_DATA", 1e9)
    change_profile(monkeypatch, widened_stretch=8)
    dispatch.forget()
    yield
    dispatch.forget()


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("seed", range(4))
def test_repairs_in_float64_on_awkward_data(data, seed, always_widened):
    case = random_case([seed, len(data)], data=data, long=seed == 0)
    for strategy in {"fft:2x", "spectral:32", "winograd:6"} & set(case.strategies()):
        case.check(case.run(strategy), strategy)


@pytest.mark.parametrize(("channels", "taps"), [(1, 450), (1, 2000), (4, 2000)])
def test_boxes_on_whole_numbers_are_exact_in_any_batch(channels, taps, rng, monkeypatch):
    x = np.float32(rng.integers(2**24 // (channels * taps), size=(2, channels, 300_000)))
    w = np.ones((channels, channels, taps), np.float32)
    sums = np.pad(x.sum(axis=1, dtype=float), [(0, 0), (1, 0)]).cumsum(axis=1)
    monkeypatch.setattr(repair, "solve_outputs", None)  # partitions would share no transforms
    y = autoconv.conv1d(x, w, strategy="fft:4x")
    assert_array_equal(y[:, -1], sums[:, taps:] - sums[:, :-taps])
    monkeypatch.undo()
    x[1, :, ::5000] = 0.3
    both, alone = (autoconv.conv1d(items, w, strategy="fft:4x") for items in (x, x[1:]))
    assert_array_equal(both[1:], alone)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("seed", range(3))
def test_partitions_on_awkward_data(data, seed, every_level):
    case = random_case([seed, len(data)], data=data, long=True)
    for strategy in "fft:partitioned", "fft:2x":
        case.check(case.run(strategy), strategy)


@pytest.mark.parametrize("data", DATA)
def test_two_long_lines(data, dtype, every_level):
    case = make((1, 1, 1, 5000, 4200), dtype, data=data, bias=False, transposed=True)
    case.check(case.run("fft:partitioned"))
    case.check(signal.convolve(case.w[0], case.x[0])[None])


def test_many_values_that_are_not_finite(rng, dtype):
    case = make((1, 1, 2, 6000, 900), dtype, bias=False)
    case.x[..., 2000:3500], case.w[0], case.w[1, 0, :600] = -np.inf, abs(case.w[0]), np.inf
    case.check(case.run("fft:partitioned"))


@pytest.mark.parametrize(
    "options",
    [
        {"padding": 400, "padding_mode": "reflect"},
        {"stride": 4, "dilation": 6, "padding": 9000},
        {"stride": 3, "groups": 2},
        TRANSPOSED | {"stride": 2, "dilation": 3},
    ],
    ids=shape_id,
)
def test_a_few_infinities_under_a_long_kernel(options, dtype, monkeypatch):
    monkeypatch.setattr(infinities, "ELEMENTS_AT_ONCE", 3000)
    case = make((2, 2, 4, 20_000, 900), dtype, **options)
    case.x[0, 0, [5, 7000, 7300]], case.x[:, 1, 15_001], case.x[0, 0, 7600] = (
        np.inf,
        -np.inf,
        np.nan,
    )
    case.w[..., 17] = 0
    case.check(case.run("fft:4x"))


@pytest.mark.parametrize("bits", [16, 19, 20])
def test_sums_of_whole_numbers_up_to_the_last_bit(bits, rng):
    """The largest are so near 2**53 that a transform's own error is several units."""
    a, b = rng.integers(2 ** (bits - 1), 2**bits, (2, 8000))
    a[::3] *= -1
    wanted = np.convolve(a, b)
    assert 2.0**bits * abs(b).sum() < 2**53
    for strategy in "fft:partitioned", "fft:2x":
        x, w = np.float64([a]), np.float64([[b[::-1]]])
        assert_array_equal(autoconv.conv1d(x, w, padding="full", strategy=strategy)[0], wanted)


def test_two_recordings_are_correlated_exactly(rng):
    a = rng.integers(-(2**15), 2**15, 2_097_153)
    b = np.roll(a, 12_345)
    y = signal.correlate(np.float64(a), np.float64(b))
    assert y.argmax() == len(a) - 1 - 12_345
    for lag in 0, 1, 777_777, len(a) - 5:
        assert y[len(a) - 1 + lag] == a[lag:] @ b[: len(b) - lag]


def lattice(rng, size):
    bell = np.exp(-0.5 * np.linspace(-8, 8, size) ** 2)
    return np.where(np.arange(size) % 2, 0, bell), np.where(np.arange(size) % 4, 0, bell)


def zero_stuffed(rng, size):
    return rng.random((2, size)) ** 3 * (np.arange(size) % 7 < 2)


def spike_trains(rng, size):
    return rng.lognormal(0, 4, (2, size)) * (rng.random((2, size)) < 0.003)


def counts_with_fill_values(rng, size):
    lines = np.float64(rng.integers(9, size=(2, size)))
    lines[0, [size // 5, size // 2]] = 1e30
    return lines


def two_sizes(rng, size):
    return rng.uniform(1, 2, (2, size)) * np.where(np.arange(size) % 2, 1, 1e-15)


def pulses(rng, size):
    return [np.exp(-0.5 * ((np.arange(size) % 100 - 50) / 3) ** 2)] * 2


def repeated_decays(rng, size):
    decays = np.exp(-(np.arange(size) % 600.5) / 10)
    return decays, decays[::-1]


def lattice_of_rounding_errors(rng, size):
    return [np.cos(np.pi * np.arange(size) / 2) ** 2 * np.exp(-(np.linspace(-5, 5, size) ** 2))] * 2


VALLEYS = [pulses, repeated_decays, lattice_of_rounding_errors]


@pytest.mark.parametrize("data", [*VALLEYS, lattice, spike_trains, counts_with_fill_values])
@pytest.mark.parametrize(("scale", "held"), [(1, 256), (1e-25, 3), (1e6, 3)])
def test_bands_keep_every_rule(data, scale, held, rng, dtype, every_level, monkeypatch):
    monkeypatch.setattr(bands, "MOST_HELD", held)
    monkeypatch.setattr(bands.Bands, "cycles", 0)
    monkeypatch.setattr(partitions, "SPARSE_CYCLES", 1e9)
    monkeypatch.setattr(partitions, "split_at_gap", lambda *lines: [])
    a, b = data(rng, 3001)
    x, w = np.pad(a, 50)[None].astype(dtype), (scale * b[None, None, :2500]).astype(dtype)
    case = Case(x, w, transposed=True)
    case.check(case.run("fft:partitioned"))


@pytest.mark.parametrize(
    "data", [lattice, zero_stuffed, spike_trains, counts_with_fill_values, two_sizes, *VALLEYS]
)
@pytest.mark.parametrize("mode", ["full", "same"])
def test_small_outputs_among_large_ones_take_no_quadratic_sum(data, mode, rng, dtype, monkeypatch):
    size, terms, sum_directly = 50_001, [], partitions._sum_directly

    def counted(sums, threads):
        terms.append(CELL * np.count_nonzero(sums.marks) * sums.shorter)
        sum_directly(sums, threads)

    monkeypatch.setattr(partitions, "_sum_directly", counted)
    a, b = (line.astype(dtype) for line in data(rng, size))
    wanted = np.convolve(np.float64(a), b, mode)
    underflow = np.finfo(dtype).smallest_subnormal * size * (data in VALLEYS)
    assert_allclose(signal.convolve(a, b, mode), wanted, np.sqrt(np.finfo(dtype).eps), underflow)
    assert sum(terms) < size**2 / 20


@pytest.fixture(params=["packing", "terms"])
def low_limits(request, monkeypatch):
    limits = {"LARGEST_PACKING": 10_000}
    for name, limit in (limits if request.param == "packing" else {"MOST_TERMS": 90}).items():
        monkeypatch.setattr(slices, name, limit)
    monkeypatch.setattr(slices, "BLOCK_ELEMENTS", 500)
    dispatch.forget()
    yield
    dispatch.forget()


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 23, 23, 900, 100), {"groups": 23, "padding": "causal"}),
        ((2, 18, 10, 700, 11), {"groups": 2, "padding": 7, "padding_mode": "reflect"}),
        ((1, 1, 2, 6000, 2501), {"stride": 2, "dilation": 3, "padding": 2000}),
        ((2, 20, 7, 150, 17), TRANSPOSED | {"stride": 3, "padding": 2}),
    ],
    ids=shape_id,
)
@pytest.mark.parametrize("data", ["normal", "mixed", "image", "nan_weight"])
def test_slices(shape, options, data, low_limits):
    case = make(shape, data=data, **options)
    for strategy in "direct:time", "winograd:6", "spectral:32", "fft:4x":
        layer = case.prepare(strategy)
        for result in case.run(strategy), layer(case.x), layer(case.x):
            case.check(result, strategy)


def test_slices_keep_within_the_limits():
    fft = STRATEGIES["fft:2x"]
    for sizes in (1025, 1, 1, 2**17), (1, 500, 500, 3000), (1, 9000, 1, 3000), (1, 1, 1, 10**8):
        p = Problem(1, *sizes[:3], 2 * sizes[3], sizes[3] + 1, sizes[3])
        packing, scratch = fft.footprint(fft.slice_of(p))
        assert packing <= slices.LARGEST_PACKING
        assert scratch <= slices.LARGEST_SCRATCH


def sweep(low, high):
    """Sizes that grow by a tenth, with those on both sides of each power of two."""
    powers = {2**n + extra for n in range(40) for extra in (0, 1)}
    steps = {round(size) for size in np.geomspace(low, high, int(10 * np.log(high / low)))}
    return sorted(size for size in powers | steps if low <= size <= high)


# Each gives (groups, c_in, c_out, length, taps) for a size.
SWEEPS = {
    "two lines": (lambda n: (1, 1, 1, n, n), 64, 10**8),
    "taps of a long line": (lambda n: (1, 1, 1, 10**8, n), 8, 10**8),
    "length under a long kernel": (lambda n: (1, 1, 1, n, 10**5), 10**5, 10**9),
    "depthwise channels": (lambda n: (n, 1, 1, 2**17, 2**17), 8, 10_000),
    "depthwise taps": (lambda n: (256, 1, 1, n, n), 16, 10**7),
    "bank of filters": (lambda n: (1, 1, n, 10**6, 50_000), 8, 20_000),
    "input channels": (lambda n: (1, n, 1, 10**5, 4000), 8, 10**5),
    "dense channels": (lambda n: (1, n, n, 20_000, 7), 8, 20_000),
    "dense channels, long kernel": (lambda n: (1, n, n, 10**5, 2000), 8, 2000),
    "dense taps": (lambda n: (1, 16, 16, 4 * n, n), 8, 10**7),
}


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.parametrize("prepared", [False, True])
def test_predicted_time_never_doubles_at_a_step(name, prepared, dtype):
    sizes, *extent = SWEEPS[name]
    settings = dispatch.Settings(2, prepared)

    def predicted(size):
        *channels, length, taps = sizes(size)
        p = Problem(1, *channels, length, length, taps, pad_left=taps - 1, dtype=dtype)
        return dispatch.expected_times(p, settings)[dispatch.choose(p, settings).name]

    times = {size: predicted(size) for size in sweep(*extent)}
    assert {b: times[b] / times[a] for a, b in pairwise(times) if times[b] > 2 * times[a]} == {}
