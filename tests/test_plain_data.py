"""Masks, codes, distributions and fill values: everyday data that a bare transform gets wrong."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from problems import PLAIN_DATA, Case, make, shape_id
from scipy import stats

import autoconv
from autoconv import signal

TRANSPOSED = {"transposed": True}


def by_every_strategy(x, w, **options):
    case = Case(x, w, options=options)
    return [case.run(strategy) for strategy in case.strategies()]


def test_windows_of_ones_are_found_in_a_mask(rng, dtype):
    mask, box = (rng.random(100_000) < 0.995).astype(dtype), np.ones(100, dtype)
    wanted = np.convolve(mask, box, "valid")
    assert 50_000 < np.sum(wanted == 100) < 70_000
    assert_array_equal(signal.convolve(mask, box, "valid"), wanted)
    for y in by_every_strategy(mask[None], box[None, None]):
        assert_array_equal(y[0], wanted)


def test_a_motif_scan_finds_every_motif(rng):
    dna = np.float32(rng.integers(4, size=(8, 1, 10_000)) == np.arange(4)[:, None])
    motifs = np.stack([dna[i % 8, :, 150 * i :][:, :26] for i in range(64)])
    for strategy in None, "winograd", "spectral", "fft":
        assert np.sum(autoconv.conv1d(dna, motifs, strategy=strategy) >= 26) == 64


def test_a_smoothed_histogram_keeps_its_tails(rng):
    counts = np.float32(np.histogram(rng.normal(512, 30, 5000), 1024, (0, 1024))[0])
    gaussian = np.float32(np.exp(-0.5 * np.linspace(-8, 8, 401) ** 2))
    wanted = np.convolve(np.float64(counts), gaussian, "same")
    assert_allclose(signal.convolve(counts, gaussian, "same"), wanted, 3e-4)


@pytest.mark.parametrize("trials", [500, 20_000])
def test_the_sum_of_two_binomials_is_binomial(trials):
    one = stats.binom.pmf(np.arange(trials + 1), trials, 0.3)
    both = stats.binom.pmf(np.arange(2 * trials + 1), 2 * trials, 0.3)
    y = signal.convolve(one, one)
    assert y.min() >= 0
    assert_allclose(y, both, 1e-8, 1e-305)


def test_a_long_decay_with_itself(dtype):
    length, scale = 200_000, 500
    t = np.arange(2 * length - 1)
    decay = np.exp(-t[:length] / scale).astype(dtype)
    wanted = np.minimum(t + 1, 2 * length - 1 - t) * np.exp(-t / scale)
    info = np.finfo(dtype)
    assert_allclose(signal.convolve(decay, decay), wanted, np.sqrt(info.eps), length * info.tiny)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize(
    ("length", "size", "odd"),
    [(1000, 5, np.nan), (50, 50, np.nan), (100_000, 101, 9.97e36), (30_000, 9000, -np.inf)],
)
def test_an_odd_sample_reaches_only_its_outputs_in_either_order(name, length, size, odd, rng):
    data, window = rng.standard_normal(length, np.float32), np.full(size, 1 / size, np.float32)
    data[length // 3] = odd
    for pair in (data, window), (window, data):
        assert np.sum(~(abs(getattr(signal, name)(*pair)) < 10)) == size


@pytest.mark.parametrize("odd", [9.97e36, np.inf, np.nan])
@pytest.mark.parametrize("size", [300, 5000])
def test_an_odd_sample_in_the_shorter_array_spares_the_ends(odd, size, rng, dtype):
    a, b = rng.uniform(-1, 1, size + 100).astype(dtype), rng.uniform(-1, 1, size).astype(dtype)
    b[size // 2] = odd
    wanted = np.convolve(np.float64(a), b)
    spared = abs(wanted) < 1e6
    assert spared.sum() == size - 1
    for y in signal.convolve(a, b), signal.convolve(b, a):
        assert_allclose(y[spared], wanted[spared], atol=400 * np.finfo(dtype).eps * size**0.5)
        assert_allclose(y[~spared], wanted[~spared], 1e-2, 1e31)


@pytest.mark.parametrize("size", [3500, 5000, 40_000])
@pytest.mark.parametrize("other", [9.97e36, -1e20])
def test_two_fill_values_overflow_only_where_they_meet(size, other, rng):
    a, b = rng.standard_normal(size + 1500, np.float32), rng.standard_normal(size, np.float32)
    a[1000], b[3000] = other, 9.97e36
    for y in signal.convolve(a, b), signal.convolve(b, a):
        assert np.flatnonzero(~np.isfinite(y)).tolist() == [4000]


@pytest.mark.parametrize("taps", [7, 201, 1500])
@pytest.mark.parametrize(
    ("channels", "rows", "weight"), [(2, 1, 0), (2, 1, 1e-20), (40, 3, 0), (40, 3, 1e-20)]
)
@pytest.mark.parametrize("stuck", [1e20, 9.97e36])
def test_an_ignored_channel_hides_no_spike(taps, channels, rows, weight, stuck, rng):
    x = rng.standard_normal((channels, 6000), np.float32)
    w = rng.uniform(0.5, 1, (rows, channels, taps)).astype(np.float32) / taps
    x[0], x[1, 3000], w[:, 0] = stuck, 1e20, w[:, 0] * np.float32(weight * 1e20 / stuck)
    for y in by_every_strategy(x, w):
        assert_array_equal(np.sum(abs(y) > 100, axis=1), taps)


@pytest.mark.parametrize("taps", [7, 201, 1500])
def test_nor_does_one_that_only_some_rows_ignore(taps, rng):
    x, w = rng.standard_normal((3, 6000), np.float32), np.zeros((3, 3, taps), np.float32)
    w[range(3), range(3)] = rng.uniform(0.5, 1, (3, taps)) / taps
    x[0], x[1, 3000] = 1e20, 1e20
    for y in by_every_strategy(x, w):
        assert np.sum(abs(y[1:]) > 100, axis=1).tolist() == [taps, 0]


@pytest.mark.parametrize("data", ["mask", "spike_train", "image", "distribution"])
@pytest.mark.parametrize("options", [{"padding": 9}, TRANSPOSED | {"stride": 2}], ids=shape_id)
@pytest.mark.parametrize("taps", [31, 1400])
def test_streams(data, options, taps, dtype):
    case = make((1, 2, 2, 3000, taps), dtype, data=data, **options)
    for strategy in None, "fft", "spectral":
        stream = case.prepare(strategy).stream()
        parts = [*map(stream, np.split(case.x, [700, 705, 2500], axis=-1)), stream.flush()]
        case.check(np.concatenate(parts, axis=-1), strategy)


@pytest.mark.parametrize("data", PLAIN_DATA)
@pytest.mark.parametrize("shape", [(2, 12, 12, 400, 9), (1, 1, 1, 4000, 900)], ids=shape_id)
def test_gradients(data, shape, dtype):
    case = make(shape, dtype, data=data, bias=False)
    grad = make((shape[0], shape[2], 1, shape[3] - shape[4] + 1, 1), dtype, data=data, seed=1).x
    by_input, by_weight, _ = autoconv.conv1d_backward(grad, case.x, case.w)
    reference.check(by_input, reference.expect(grad, case.w, transposed=True))
    swapped = reference.expect(case.x.swapaxes(0, 1), grad.swapaxes(0, 1))
    reference.check(by_weight.swapaxes(0, 1), swapped)


def test_an_envelope_in_pytorch_has_no_nan(rng):
    torch = pytest.importorskip("torch")
    clicks = np.float32(rng.standard_normal(20_000) * (rng.random(20_000) < 0.002))
    layer = torch.nn.Conv1d(1, 1, 201, bias=False).requires_grad_(False)
    layer.weight[...] = torch.hann_window(201, periodic=False)
    power = torch.from_numpy(clicks)[None] ** 2
    wanted = layer(power).sqrt()
    for strategy in None, "fft", "spectral", "winograd":
        model = autoconv.torch.accelerate(layer, strategy=strategy)
        torch.testing.assert_close(model(power).sqrt(), wanted, rtol=2e-4, atol=0)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((20, 256, 1024, 25, 3), {}),
        ((20, 600, 40, 300, 3), {"padding": 1}),
        ((7, 8, 8, 700, 7), {"dilation": 2}),
        ((9, 1, 1, 5000, 700), {"padding": 300}),
        ((5, 24, 20, 200, 8), TRANSPOSED | {"stride": 2}),
    ],
    ids=shape_id,
)
@pytest.mark.parametrize("data", ["normal", "mixed", "envelope"])
def test_an_item_has_the_same_bits_alone_and_in_a_batch(shape, options, data):
    case = make(shape, data=data, **options)
    alone = Case(case.x[2:3], case.w, case.bias, case.options, case.transposed)
    slow = {"loops", "broadcast", "correlate"} if case.w.size > 20_000 else set()
    for strategy in set(case.strategies()) - {None} - slow:
        assert_array_equal(case.run(strategy)[2:3], alone.run(strategy), strategy)
