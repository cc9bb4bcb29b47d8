"""Known cases for NumPy's and SciPy's FIR functions, and the differences that the manual lists."""

import sys
import tracemalloc
from collections import deque
from itertools import product

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal
from processes import calling, run
from test_bounds import Fence

import autoconv
from autoconv import machine, ndimage, signal
from autoconv.filtering import namesakes
from autoconv.runtime import memory


def test_two_images_are_correlated_in_two_dimensions(rng):
    image = rng.standard_normal((12, 9))
    wanted = scipy.signal.correlate2d(image, image, "full")[5:17, 4:13]
    assert_allclose(signal.correlate(image, image, "same"), wanted, atol=1e-12)


def test_a_column_has_all_its_lags(rng):
    column = rng.standard_normal((50, 1))
    wanted = np.correlate(column[:, 0], column[:, 0], "full")[:, None]
    assert_allclose(signal.correlate(column, column), wanted, atol=1e-12, strict=True)


@pytest.mark.parametrize("convolve", [signal.convolve, autoconv.convolve])
def test_masks_stay_boolean(convolve):
    mask = np.array([0, 0, 1, 0, 0, 0], bool)
    wanted = np.array([1, 0, 0, 0, 1, 1], bool)
    assert_array_equal(~convolve(mask, np.ones(3, bool), "same"), wanted, strict=True)


def test_stereo(rng):
    stereo, h = rng.standard_normal((100, 2)), rng.standard_normal(9)
    with pytest.raises(ValueError, match="axis=0"):
        signal.convolve(stereo, h, "same")
    for laid_out in stereo, np.asfortranarray(stereo):
        y = signal.convolve(laid_out, h[:, None], "same")
        assert y.flags.c_contiguous
        assert_allclose(y.T, [np.convolve(channel, h, "same") for channel in stereo.T], atol=1e-12)


def test_resampled_integers_are_floats():
    x = np.int16([0, 1, 2, 3, 2, 1, 0])
    wanted = scipy.signal.resample_poly(np.float64(x), 2, 1)
    assert_allclose(signal.resample_poly(x, 2, 1), wanted, atol=1e-12, strict=True)


def test_a_window_is_left_alone():
    window = np.hanning(9)
    signal.resample_poly(np.ones(20), 3, 2, window=window)
    assert_array_equal(window, np.hanning(9))


def test_fewer_taps_than_phases():
    assert signal.upfirdn([1], [1, 2, 3], up=3).tolist() == [1, 0, 0, 2, 0, 0, 3]


def test_a_state_longer_than_the_signal():
    y, state = signal.lfilter([1.0, 2, 3, 4], 1, [1.0, 1], zi=[10.0, 20, 30])
    assert (y.tolist(), state.tolist()) == ([11, 23], [35, 7, 4])


@pytest.mark.parametrize("a", [[1.0], [1.0, 0.5]])
def test_an_empty_signal_keeps_the_state(a):
    zi = np.array([[3.0, 4.0]])
    y, state = signal.lfilter([1.0, 2, 3], a, np.empty((2, 0)), zi=zi)
    assert (y.shape, state.tolist()) == ((2, 0), [[3, 4], [3, 4]])
    assert not np.shares_memory(state, zi)


X, H = np.arange(12.0), np.ones(3)
REFUSED = """
signal.filtfilt(H, 1, X[:9])
signal.filtfilt(H, 1, X, padlen=12)
signal.filtfilt(H, 1, X, padtype="wrap")
signal.filtfilt(H, 1, X, method="other")
signal.lfilter([1, 2], 1, [1, 1])
signal.lfilter(H, 1, X, zi=H)
signal.lfilter(H, 1, X, axis=1)
signal.lfilter([], 1, X)
signal.lfilter(H, 1, 2.0)
signal.convolve(X, H, "causal")
signal.convolve(X, H, method="fast")
signal.convolve(X, 2)
signal.correlate(X, H, 2)
signal.fftconvolve(X, H[None])
signal.fftconvolve(X, H, axes=[])
signal.fftconvolve(X, H, axes=[0, -1])
signal.oaconvolve(X, H, axes=1)
signal.oaconvolve(X.reshape(3, 4), X.reshape(4, 3), axes=0)
signal.upfirdn([], X)
signal.upfirdn(H, X, 0)
signal.upfirdn(H, X, mode="open")
signal.upfirdn(H, X, cval=1j)
signal.resample_poly(X, 1.5, 2)
signal.resample_poly(X, 1, 2, padtype="edge", cval=1)
signal.resample_poly(X, 1, 2, padtype="other")
signal.resample_poly(X, 1, 2, window="other")
signal.resample_poly(X, 1, 2, window=np.ones((2, 2)))
signal.decimate(X, 2.0, ftype="fir")
signal.decimate(X, 1, ftype="fir")
signal.decimate(X, 2, ftype="other")
signal.savgol_filter(X, 3, 3)
signal.savgol_filter(X, 13, 2)
signal.savgol_filter(X, 5, 2, mode="reflect")
ndimage.correlate1d(X, H, origin=2)
ndimage.convolve1d(X, H[:2], origin=1)
ndimage.correlate1d(X, H, origin=1.0)
ndimage.correlate1d(X, [])
ndimage.correlate1d(X, H, axis=1)
ndimage.correlate1d(X, H, mode="other")
ndimage.correlate1d(X, H, output=np.empty(3))
ndimage.correlate1d(X, H, output=np.broadcast_to(0.0, 12))
ndimage.correlate1d(X + 1j, H, output=np.empty(12))
ndimage.correlate1d(X, H + 1j, mode="constant", cval=1j)
ndimage.correlate1d(np.float16(X), H)
ndimage.gaussian_filter1d(X, 0)
ndimage.gaussian_filter1d(X, 1, order=-1)
ndimage.gaussian_filter1d(X, 1, radius=1.5)
ndimage.gaussian_filter(X, [1, 2])
ndimage.gaussian_filter(X, 1, axes=[0, -1])
ndimage.gaussian_filter(X, 1, axes=[1])
ndimage.uniform_filter1d(X, 0)
ndimage.uniform_filter1d(X, 3, origin=-2)
ndimage.uniform_filter(X, 3, mode=["wrap", "wrap"])
numpy.convolve(X, [])
numpy.convolve(X, H, "causal")
numpy.correlate(X[None], H)
"""


@pytest.mark.parametrize("call", REFUSED.strip().splitlines())
def test_errors_are_the_namesakes(call):
    with pytest.raises(Exception) as theirs:
        eval(call, globals(), {"signal": scipy.signal, "ndimage": scipy.ndimage, "numpy": np})
    with pytest.raises(theirs.type):
        eval(call, globals(), {"numpy": autoconv})


def test_what_is_no_fir_job_is_scipys(rng):
    x, (b, a) = rng.standard_normal(200), signal.butter(4, 0.2)
    assert signal.firwin is scipy.signal.firwin
    assert ndimage.label is scipy.ndimage.label
    assert_array_equal(signal.lfilter(b, a, x), scipy.signal.lfilter(b, a, x))
    assert_array_equal(signal.filtfilt(b, a, x), scipy.signal.filtfilt(b, a, x))
    assert_array_equal(signal.decimate(x, 4), scipy.signal.decimate(x, 4))
    assert signal.convolve(2, 3) == 6
    assert autoconv.convolve(np.array([2**70], object), [3]).tolist() == [3 * 2**70]
    assert signal.fftconvolve(np.longdouble(x), x).dtype == np.longdouble


def test_ours_may_take_their_namesakes_places(monkeypatch):
    monkeypatch.delattr(namesakes.scipy_signal, "lfilter")
    monkeypatch.delattr(namesakes.scipy_ndimage, "correlate1d")
    monkeypatch.setattr(np, "convolve", autoconv.convolve)
    monkeypatch.setattr(scipy.signal, "lfilter", signal.lfilter)
    monkeypatch.setattr(scipy.ndimage, "correlate1d", ndimage.correlate1d)
    assert np.convolve(np.longdouble(2), 3) == 6
    assert scipy.signal.lfilter([1], [1, -1], [1.0, 1]).tolist() == [1, 2]
    assert scipy.ndimage.correlate1d([], [1]).size == 0


def test_scipy_is_loaded_only_when_it_is_needed():
    code = """if True:
        import sys, autoconv
        assert "autoconv.filtering" not in sys.modules
        autoconv.convolve([1.0, 2], [1.0]), autoconv.signal.lfilter([1.0], 1, [1.0, 2])
        autoconv.ndimage.gaussian_filter([1.0, 2], 1)
        assert "scipy.signal" not in sys.modules and "scipy.ndimage" not in sys.modules
    """
    run([sys.executable, "-c", code])


FILTERS = {
    "fftconvolve": lambda x: signal.fftconvolve(x, np.hamming(301), "same"),
    "uniform_filter1d": lambda x: ndimage.uniform_filter1d(x, 301),
    "savgol_filter": lambda x: signal.savgol_filter(x, 301, 2),
    "filtfilt": lambda x: signal.filtfilt(np.hamming(151), 1, x),
    "upfirdn": lambda x: signal.upfirdn(np.hamming(301), x, 7),
}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("length", [700, 70_000])
def test_a_nan_spoils_only_what_reads_it(name, length, rng):
    x = rng.standard_normal(length)
    x[350] = np.nan
    assert np.isnan(FILTERS[name](x)).sum() == 301


@pytest.mark.parametrize("length", [30, 30_000])
def test_nothing_lies_beyond_the_ends_for_a_nan_among_the_taps(length):
    x, taps = np.ones(length), np.array([1, 1, np.nan, 1])
    assert_array_equal(autoconv.convolve(x, taps), np.convolve(x, taps))
    assert_array_equal(signal.lfilter(taps, 1, x), scipy.signal.lfilter(taps, 1, x))


@pytest.mark.parametrize("kind", ["uint8", "int8", "uint16", "int16", "int32", "uint32"])
@pytest.mark.parametrize("shape", [(9, 8), (150, 130), (26, 27, 28), (20_000,)], ids=str)
def test_flat_regions_keep_their_value(kind, shape, rng):
    info = np.iinfo(kind)
    for value in info.min, info.max, *rng.integers(info.min, info.max, 3):
        x = np.full(shape, value, kind)
        for sigma in 0.7, 1.3, 6, 23:
            assert_array_equal(ndimage.gaussian_filter(x, sigma), x, strict=True)
            assert_array_equal(ndimage.uniform_filter(x, int(7 * sigma)), x, strict=True)


@pytest.mark.parametrize("kind", ["uint8", "uint16", "int16"])
def test_large_integer_images_are_within_a_level(kind, rng):
    info = np.iinfo(kind)
    x = rng.integers(info.min, info.max, (170, 230, 3), kind, endpoint=True)
    for name, width in *(("gaussian_filter", s) for s in (0.2, 0.3, 1.5, 9)), ("uniform_filter", 7):
        ours, theirs = (getattr(m, name)(x, width, axes=(0, 1)) for m in (ndimage, scipy.ndimage))
        assert np.abs(np.int32(ours) - theirs).max() <= 1


@pytest.mark.parametrize("length", [50, 30_000])
@pytest.mark.parametrize("taps", [25, 425, 1025])
def test_flat_regions_under_float32_taps(length, taps):
    for x in np.full(length, 255, np.uint8), np.full(length, 60_001, np.uint16):
        assert_array_equal(ndimage.correlate1d(x, np.ones(taps, np.float32) / taps), x)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_filtfilt_with_taps_whose_squares_are_out_of_range(scale, rng):
    b, x = np.float32([scale, 2 * scale]), np.float32(rng.random(50) / scale)
    one = np.float32(1)
    assert_allclose(signal.filtfilt(b, one, x), scipy.signal.filtfilt(b, one, x), rtol=1e-5)


def test_settings_as_small_integers_and_iterators():
    wanted = scipy.ndimage.correlate1d(X, np.ones(300), origin=1)
    assert_allclose(ndimage.correlate1d(X, np.ones(300), origin=np.int8(1)), wanted)
    assert_array_equal(ndimage.gaussian_filter(X, iter([0])), X)
    assert_array_equal(ndimage.uniform_filter(X, iter([1])), X)


def test_every_way_of_importing():
    found = {}
    exec("from autoconv.signal import *; from autoconv.signal.windows import hann", found)
    assert (found["firwin"], found["lfilter"]) == (scipy.signal.firwin, signal.lfilter)
    assert found["hann"] is scipy.signal.windows.hann
    exec("from autoconv.ndimage import *", found)
    assert (found["label"], found["convolve1d"]) == (scipy.ndimage.label, ndimage.convolve1d)
    assert "butter" in dir(signal)


def test_integers_do_not_wrap():
    assert autoconv.convolve(np.int8([100, 100]), np.int8(3)).tolist() == [300, 300]
    assert ndimage.correlate1d(np.int8([100, -100, 3]), [2]).tolist() == [127, -128, 6]
    assert ndimage.correlate1d([np.nan, 1e30, -1e30], [1], output="uint8").tolist() == [0, 255, 0]
    loud = np.int16([30_000, -30_000] * 10)
    assert_allclose(signal.filtfilt(H, 1, loud), scipy.signal.filtfilt(H, 1, np.float64(loud)))


def test_a_derivative_keeps_its_digits_on_an_offset(rng):
    x = np.float32(1e4 + rng.standard_normal((200, 300)))
    for ours, theirs in (
        (ndimage.gaussian_filter(x, 2, (1, 0)), scipy.ndimage.gaussian_filter(x, 2, (1, 0))),
        (ndimage.correlate1d(x, [0.1, -0.2, 0.1]), scipy.ndimage.correlate1d(x, [0.1, -0.2, 0.1])),
        (signal.savgol_filter(x, 9, 2, 1), scipy.signal.savgol_filter(np.float64(x), 9, 2, 1)),
    ):
        assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("size", [7, 100, 450])
def test_the_mean_of_a_full_window_is_one(size, dtype, rng):
    mask = (rng.random(50_000) < 0.998).astype(dtype)
    wanted = scipy.ndimage.minimum_filter1d(mask, size) == 1
    assert_array_equal(ndimage.uniform_filter1d(mask, size) == 1, wanted)


LARGE = {
    "lfilter": lambda m, x, axis: m.signal.lfilter(
        np.float32(np.hamming(70)), np.float32(1), x, axis
    ),
    "filtfilt": lambda m, x, axis: m.signal.filtfilt(
        np.float32(np.hamming(9)), np.float32(1), x, axis
    ),
    "upfirdn": lambda m, x, axis: m.signal.upfirdn(np.float32(H), x, 8, 7, axis, "line"),
    "resample_poly": lambda m, x, axis: m.signal.resample_poly(x, 160, 147, axis, padtype="mean"),
    "savgol_filter": lambda m, x, axis: m.signal.savgol_filter(x, 11, 2, axis=axis),
    "correlate1d": lambda m, x, axis: m.ndimage.correlate1d(x, np.r_[-40:41], axis, None, "wrap"),
    "gaussian_filter": lambda m, x, axis: m.ndimage.gaussian_filter(x, 2, mode="constant", cval=3),
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("axis", [0, 1])
def test_no_whole_array_is_copied(name, axis, rng, monkeypatch):
    monkeypatch.setattr(memory, "_spare", deque(maxlen=0))  # reused memory would go uncounted
    x = rng.standard_normal((2100, 2500), np.float32)
    LARGE[name](autoconv, x, axis)  # compiles, outside the count
    tracemalloc.start()
    y = LARGE[name](autoconv, x, axis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.125 * y.nbytes + 0.7 * x.nbytes  # results have an eighth to spare
    if name != "gaussian_filter":
        x, y = (array.take(range(0, 2100, 97), 1 - axis) for array in (x, y))
    wanted = LARGE[name](scipy, x, axis)
    assert_allclose(y, wanted, atol=2e-5 * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize("size", [1001, 5003, 70_001])
@pytest.mark.parametrize("shape", [(150_000,), (3000, 40)], ids=str)
def test_long_means(size, shape, rng):
    x = rng.integers(0, 256, shape, np.uint8)
    size = min(size, len(x) + 1)
    wanted = scipy.ndimage.uniform_filter1d(x, size, 0, float)
    assert_allclose(ndimage.uniform_filter1d(np.float32(x), size, 0), wanted, rtol=1e-6)
    assert_array_equal(ndimage.uniform_filter1d(x, size, 0, float), wanted)


def test_a_fill_value_does_not_overflow_a_mean():
    x = np.full(40_000, 9.97e36, np.float32)
    for size in 5, 100, 70_000:
        assert_allclose(ndimage.uniform_filter1d(x, size), x, rtol=1e-6)


def test_a_map_as_output(tmp_path, rng):
    x, path = rng.standard_normal((300, 200), np.float32), tmp_path / "image.npy"
    np.save(path, x)
    source, target = np.load(path, "r"), np.load(path, "r+")  # two maps of the same bytes
    ndimage.gaussian_filter(source, 3, output=target)
    assert_allclose(target, scipy.ndimage.gaussian_filter(x, 3), atol=1e-6)


FENCED = (
    lambda m, x, h, y, mode: m.ndimage.correlate1d(x, h, 0, y, mode),
    lambda m, x, h, y, mode: m.ndimage.uniform_filter(x, len(h), y, mode),
    lambda m, x, h, y, mode: m.signal.upfirdn(np.float32(h), x, 5, 3, 0, "wrap"),
    lambda m, x, h, y, mode: m.signal.upfirdn(h, x, 2, 7),
)


def sweep_against_fences():
    rng, (source, weights, target) = np.random.default_rng(0), (Fence() for _ in range(3))
    shapes = (2,), (7,), (33,), (20_001,), (5, 3), (67, 2), (3, 67), (131, 129), (19, 17, 3)
    filters = (3, "reflect"), (8, "constant"), (37, "wrap")
    for case in product(shapes, "fdBF", filters, (False, True), FENCED):
        print(case, flush=True)
        shape, kind, (taps, mode), at_end, call = case
        x = source.place((100 * rng.random(shape)).astype(kind), at_end)
        h = weights.place(rng.random(taps) / taps, at_end)
        ours = call(autoconv, x, h, target.place(np.zeros_like(x), at_end), mode)
        difference = np.abs(ours - call(scipy, x, h, None, mode).astype(complex)).max()
        assert difference <= (1 if ours.dtype.kind == "u" else 1e-3)


@pytest.mark.parametrize("isa", machine.runnable_isas())
def test_no_byte_outside_the_arrays_is_touched(isa):
    assert run(calling(sweep_against_fences), AUTOCONV_ISA=isa).stdout


@pytest.mark.parametrize("shape", [(6,) * 6, (2, 3, 4, 2, 5, 3, 2, 4)], ids=str)
def test_more_axes_than_a_box_has_sides(shape, rng):
    x = rng.standard_normal(shape)
    for view, axes in (x, None), (x, (1, 3, 5)), (x.T, (0, 3)), (x.T[::2], (0, 3)):
        wanted = scipy.ndimage.gaussian_filter(view, 1, axes=axes)
        assert_allclose(ndimage.gaussian_filter(view, 1, axes=axes), wanted, atol=1e-12)
        wanted = scipy.signal.lfilter([1.0, 2], 1, view)
        assert_allclose(signal.lfilter([1.0, 2], 1, view), wanted, atol=1e-12)


@pytest.mark.parametrize("shape", [(200, 210), (40_000,)], ids=str)
def test_the_largest_float32_as_a_fill_value(shape, rng):
    x = rng.random(shape, np.float32)
    x[len(x) // 2 :] = np.finfo(np.float32).min
    for sigma in *np.arange(1, 4, 0.25), 30, 60:
        assert_allclose(
            ndimage.gaussian_filter(x, sigma), scipy.ndimage.gaussian_filter(x, sigma), 1e-5
        )
    for size in range(2, 35):
        assert np.isfinite(ndimage.uniform_filter(x, size)).all()


def test_many_short_lines_under_longer_taps_are_not_copied_whole(rng, monkeypatch):
    monkeypatch.setattr(memory, "_spare", deque(maxlen=0))
    x, h = rng.standard_normal((64, 1 << 16), np.float32), rng.standard_normal(99, np.float32)
    signal.correlate(x, h, "same", axis=0)
    tracemalloc.start()
    y = signal.correlate(x, h, "same", axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.125 * y.nbytes + 0.7 * x.nbytes
    wanted = scipy.signal.correlate(x[:, ::999], h[:, None], "same")
    assert_allclose(y[:, ::999], wanted, atol=1e-4)
