"""Every FIR function against NumPy's or SciPy's own, on seeded random arguments."""

import inspect
import os

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from numpy.testing import assert_array_equal

import autoconv
from autoconv import ndimage, signal
from autoconv.filtering import (
    boxes,
    dispatched,
    images,
    namesakes,
    pairs,
    pieces,
    polyphase,
    routes,
)

TRIALS = int(os.environ.get("AUTOCONV_TRIALS", 120))  # of each function, on each route
SIGNAL = ["convolve", "correlate", "fftconvolve", "oaconvolve", "lfilter", "filtfilt", "upfirdn"]
SIGNAL += ["resample_poly", "decimate", "savgol_filter"]
NDIMAGE = ["correlate1d", "convolve1d", "gaussian_filter1d", "gaussian_filter"]
NDIMAGE += ["uniform_filter1d", "uniform_filter"]
FLOATS = "ffddFD"
NDIMAGE_MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-wrap"]
BOUNDARIES = ["constant", "wrap", "edge", "smooth", "symmetric", "reflect", "line"]
BOUNDARIES += ["antisymmetric", "antireflect"]
CONVOLUTION_MODES = ["full", "same", "valid"]


def forget_plans():
    for module in pairs, images, routes, boxes:
        for value in vars(module).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


@pytest.fixture(autouse=True)
def handed_over(monkeypatch):
    """Most jobs here must be ours, or SciPy would be compared with itself."""
    names = []

    def noting(self, name):
        names.append(name)
        return getattr(scipy.signal if self is namesakes.scipy_signal else scipy.ndimage, name)

    monkeypatch.setattr(namesakes.Namesakes, "__getattribute__", noting)
    yield
    assert sum(name in SIGNAL + NDIMAGE for name in names) <= TRIALS // 5


@pytest.fixture(params=["boxes", "dispatcher"])
def route(request, monkeypatch):
    """Small arrays on each of the ways that large ones take."""
    forget_plans()
    by_boxes = request.param == "boxes"
    monkeypatch.setattr(boxes, "beat_the_dispatcher", lambda *_: by_boxes)
    if not by_boxes:
        monkeypatch.setattr(polyphase, "SETUP_CYCLES", 0)
        monkeypatch.setattr(polyphase, "LONGEST_PHASE", 8)
        monkeypatch.setattr(routes, "SHORT_WITH_COMPLEX_TAPS", 0)
        monkeypatch.setattr(routes, "WORTH_CUTTING", 0)
        monkeypatch.setattr(images, "WORTH_CHECKING", 0)
        monkeypatch.setattr(dispatched, "MOST_COPIED_TAPS", 200)
        monkeypatch.setattr(pairs, "COMPLEX_SETUP", 0)
        monkeypatch.setattr(boxes, "MOST_REPEATED", 0)
        monkeypatch.setattr(pieces, "PIECE", 600)
        monkeypatch.setattr(pieces, "WORTH_CUTTING", 0)
    yield
    forget_plans()


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def size(rng, most, least=1):
    """Small ones are as likely as large ones."""
    return int(least * (most / least) ** rng.random() + rng.random())


def laid_out(rng, array):
    """The same values, as users' arrays may lie."""
    way = rng.integers(10)
    if way == 0:
        return np.asfortranarray(array)
    if way == 1:
        return np.flip(np.flip(array).copy())
    if way == 2:
        every_other = (slice(None, None, 2),) * array.ndim
        wide = np.zeros([2 * length for length in array.shape], array.dtype)
        wide[every_other] = array
        return wide[every_other]
    if way == 3:
        order = rng.permutation(array.ndim)
        return array.transpose(order).copy().transpose(np.argsort(order))
    if way == 4 and rng.integers(2):
        return array.astype(array.dtype.newbyteorder())
    if way == 4:
        shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
        shifted[...] = array
        return shifted
    return array


def values(rng, shape, kinds=FLOATS):
    dtype = np.dtype(pick(rng, kinds))
    if dtype.kind in "iub":
        array = rng.integers(0, 2 if dtype.kind == "b" else 60, shape)
    else:
        array = rng.standard_normal(shape)
        array = array + 1j * rng.standard_normal(shape) if dtype.kind == "c" else array
    return laid_out(rng, array.astype(dtype))


def signals(rng, kinds=FLOATS, least=1, most=400):
    """An array, and the axis to filter along."""
    rank = pick(rng, [1, 1, 2, 2, 2, 3, 3, 5, 7])
    shape = [size(rng, {2: 40, 3: 7}.get(rank, 2)) for _ in range(rank)]
    axis = int(rng.integers(-rank, rank))
    shape[axis] = size(rng, max(most, least), least)
    return values(rng, shape, kinds), axis


def assert_agrees(ours, theirs, scale=0, precision=None):
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_agrees(*pair, scale, precision)
        return
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert ours.flags.writeable
    if theirs.flags.c_contiguous and theirs.base is None:
        assert ours.flags.c_contiguous
    if ours.size:
        difference = np.abs(ours.astype(complex) - theirs).max()
        if ours.dtype.kind in "iu":
            assert difference <= 1
        else:
            eps = max(np.finfo(dtype).eps for dtype in (ours.dtype, precision or float))
            assert difference <= 400 * eps * max(np.abs(theirs).max(), scale, 1)


def compare(module, name, *arguments, scale=0, precision=None, **options):
    arrays = [value for value in (*arguments, *options.values()) if isinstance(value, np.ndarray)]
    before = [array.tobytes() for array in arrays]
    ours = getattr(module, name)(*arguments, **options)
    assert [array.tobytes() for array in arrays] == before
    namesakes = {signal: scipy.signal, ndimage: scipy.ndimage, autoconv: np}[module]
    assert_agrees(ours, getattr(namesakes, name)(*arguments, **options), scale, precision)


def coarsest(*arrays):
    """SciPy transforms each array in its own precision."""
    return "f" if any(array.dtype.char in "fF" for array in arrays) else "d"


@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [
        *((autoconv, np, name) for name in ("convolve", "correlate")),
        *((signal, scipy.signal, name) for name in SIGNAL),
        *((ndimage, scipy.ndimage, name) for name in NDIMAGE),
    ],
)
def test_signatures(ours, theirs, name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in found]

    assert getattr(ours, name).__module__.startswith("autoconv")
    wanted, extra = parameters(theirs), parameters(ours)[len(parameters(theirs)) :]
    assert parameters(ours)[: len(wanted)] == wanted
    assert all(kind == inspect.Parameter.KEYWORD_ONLY for _, kind, _ in extra)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_numpys_pair(name, route, rng):
    for _ in range(2 * TRIALS):
        a, v = (values(rng, size(rng, 600), FLOATS + "l") for _ in range(2))
        compare(autoconv, name, a, v, pick(rng, CONVOLUTION_MODES))


def one_axis_pair(rng, kinds):
    """Two arrays of which, along all axes but one, one or the other has a single line."""
    a, axis = signals(rng, kinds, least=2)
    shape = [size(rng, 4) if length == 1 else 1 for length in a.shape]
    shape[axis] = size(rng, 300, 2)
    return a, values(rng, shape, kinds), axis


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_convolve_and_correlate(name, route, rng):
    for _ in range(TRIALS):
        a, b, _ = one_axis_pair(rng, FLOATS)
        mode, method = pick(rng, CONVOLUTION_MODES), pick(rng, ["auto", "direct", "fft"])
        if mode == "valid" and {-1, 1} <= set(np.sign(np.subtract(a.shape, b.shape))):
            with pytest.raises(ValueError, match="axis="):
                getattr(signal, name)(a, b, mode, method)
            continue
        ours = getattr(signal, name)(a, b, mode, method)
        assert ours.flags.c_contiguous
        assert_agrees(ours, getattr(scipy.signal, name)(a, b, mode, "fft"), 10, coarsest(a, b))


@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
def test_transforms(name, route, rng):
    for _ in range(TRIALS):
        a, b, axis = one_axis_pair(rng, FLOATS + "h?")
        axes = pick(rng, [None, axis, [axis]])
        if axes is not None and rng.integers(2):  # a filter for each line
            shape = [
                own if length == 1 else length for length, own in zip(a.shape, b.shape, strict=True)
            ]
            shape[axis] = b.shape[axis]
            b = values(rng, shape)
        mode, precision = pick(rng, CONVOLUTION_MODES), coarsest(a, b)
        scale = float(np.abs(a).max()) * float(np.abs(b).max())
        compare(signal, name, a, b, mode, axes, scale=scale, precision=precision)


def test_lfilter(route, rng):
    for _ in range(TRIALS):
        x, axis = signals(rng, FLOATS + "h")
        b = values(rng, size(rng, 90))
        a = pick(rng, [1, 2.0, np.float32([0.5]), np.complex64(1j)])
        shape = [pick(rng, [1, length, length]) for length in x.shape]
        shape[axis] = len(b) - 1
        compare(signal, "lfilter", b, a, x, axis, pick(rng, [None, values(rng, shape)]))


def test_filtfilt(route, rng):
    for _ in range(TRIALS):
        b = values(rng, size(rng, 40, 2), FLOATS + "l")
        padlen = pick(rng, [None, None, 0, size(rng, 60)])
        padtype = pick(rng, ["odd", "even", "constant", None])
        edge = 0 if padtype is None else 3 * len(b) if padlen is None else padlen
        x, axis = signals(rng, FLOATS + "h", least=edge + 1)
        a, scale = pick(rng, [1, np.float32(2)]), np.abs(b).sum() ** 2 / 4
        options = {"scale": scale * np.abs(x).max(), "precision": coarsest(b, x)}
        compare(signal, "filtfilt", b, a, x, axis, padtype, padlen, **options)


def rates(rng):
    return pick(
        rng, [(160, 441), (1, size(rng, 9)), (size(rng, 9), 1), (size(rng, 12), size(rng, 12))]
    )


def test_upfirdn(route, rng):
    for _ in range(2 * TRIALS):
        x, axis = signals(rng, FLOATS + "h", least=2, most=1500)
        h, mode = values(rng, size(rng, 300), "ffddFl"), pick(rng, BOUNDARIES + ["constant"] * 4)
        scale = np.abs(h).max() * np.abs(x).max() * (len(h) if mode in ("smooth", "line") else 1)
        cval = pick(rng, [0, 0, 1.5])
        compare(signal, "upfirdn", h, x, *rates(rng), axis, mode, cval, scale=scale)


def test_resample_poly(route, rng):
    padtypes = [*BOUNDARIES, *["constant"] * 5, "mean", "median", "minimum", "maximum"]
    for _ in range(TRIALS):
        x, axis = signals(rng, FLOATS + "h", least=2, most=1500)
        window = pick(rng, [("kaiser", 5.0), "hann", values(rng, size(rng, 50), "fd")])
        padtype = pick(rng, padtypes)
        cval = pick(rng, [None, 2.5]) if padtype == "constant" else None
        scale = 100 * np.abs(x).max() if padtype in ("smooth", "line") else np.abs(x).max()
        options = {"scale": scale, "precision": coarsest(x, np.asarray(window))}
        compare(signal, "resample_poly", x, *rates(rng), axis, window, padtype, cval, **options)


def test_decimate(route, rng):
    for _ in range(TRIALS // 2):
        x, axis = signals(rng, FLOATS + "he", most=1500)
        ftype = pick(rng, ["fir", "fir", scipy.signal.dlti([1.0], [2.0])])
        q, n = size(rng, 12, 2), pick(rng, [None, size(rng, 60)])
        compare(signal, "decimate", x, q, n, ftype, axis, pick(rng, [True, False]))


def test_savgol_filter(route, rng):
    for _ in range(TRIALS):
        window, mode = (
            size(rng, 90),
            pick(rng, ["interp"] * 3 + ["mirror", "constant", "nearest", "wrap"]),
        )
        x, axis = signals(rng, "fdh", least=window if mode == "interp" else 1)
        design = (
            window,
            int(rng.integers(min(window, 4))),
            int(rng.integers(3)),
            pick(rng, [1.0, 0.5]),
        )
        options = {"scale": 10 * np.abs(x).max()}
        compare(signal, "savgol_filter", x, *design, axis, mode, pick(rng, [0.0, 3]), **options)


def boundary(rng):
    return {"mode": pick(rng, NDIMAGE_MODES), "cval": pick(rng, [0.0, 0.0, 7, 2.5])}


def origin(rng, taps):
    return pick(rng, [0, int(rng.integers(-(taps // 2), (taps + 1) // 2))])


def compare_images(rng, name, x, *arguments, **options):
    """With some `output`."""
    kind = "FD" if "c" in {x.dtype.kind, np.asarray(arguments[0]).dtype.kind} else "fd"
    way, precision = rng.integers(5), coarsest(x)
    if way > 1:
        output = pick(rng, [None, None, np.dtype(pick(rng, kind))])
        return compare(ndimage, name, x, *arguments, output=output, precision=precision, **options)
    if way == 0 and x.dtype.char in kind:
        x = output = x.copy()
    else:
        output = values(rng, x.shape, kind)
    wanted = getattr(scipy.ndimage, name)(x, *arguments, output=output.copy(), **options)
    assert getattr(ndimage, name)(x, *arguments, output=output, **options) is output
    assert_agrees(output.copy(), wanted, precision=precision)


@pytest.mark.parametrize("name", ["correlate1d", "convolve1d"])
def test_weights_along_an_axis(name, route, rng):
    for _ in range(TRIALS):
        x, axis = signals(rng, FLOATS + "hiq")
        w = values(rng, size(rng, 90), "dddfD" if x.dtype.kind != "i" else "d")
        options = boundary(rng) | {"axis": axis, "origin": origin(rng, len(w))}
        compare_images(rng, name, x, w, **options)


def test_gaussian_filter1d(route, rng):
    for _ in range(TRIALS):
        x, axis = signals(rng, FLOATS + "hBHi")
        order = 0 if x.dtype.kind == "u" else pick(rng, [0, 0, 1, 2, 3])
        reach = {"truncate": pick(rng, [4.0, 2.5]), "radius": pick(rng, [None, None, size(rng, 9)])}
        options = boundary(rng) | reach | {"axis": axis, "order": order}
        compare_images(rng, "gaussian_filter1d", x, 0.7 * size(rng, 30), **options)


def test_uniform_filter1d(route, rng):
    for _ in range(TRIALS):
        (x, axis), taps = signals(rng, FLOATS + "bhBHIQ"), size(rng, 3000)
        options = boundary(rng) | {"axis": axis, "origin": origin(rng, taps)}
        compare_images(rng, "uniform_filter1d", x, taps, **options)


def image(rng):
    """With the axes to filter along, and how many they are."""
    rank = pick(rng, [1, 2, 2, 2, 3, 3, 4, 5, 6, 7])
    x = values(
        rng, [size(rng, (300, 150, 30, 9, 5, 5, 4)[rank - 1]) for _ in range(rank)], FLOATS + "BH"
    )
    some = [int(axis) - rank * int(rng.integers(2)) for axis in rng.permutation(rank)]
    axes = pick(rng, [None, None, some[: size(rng, rank)]])
    return x, axes, rank if axes is None else len(axes)


def for_each(rng, count, draw):
    return pick(rng, [draw(), [draw() for _ in range(count)]])


def test_gaussian_filter(route, rng):
    for _ in range(TRIALS):
        x, axes, count = image(rng)
        sigma = for_each(rng, count, lambda: pick(rng, [0, 0.6, 1, 1.7, 5]))
        order = 0 if x.dtype.kind == "u" else for_each(rng, count, lambda: pick(rng, [0, 0, 1, 2]))
        options = boundary(rng) | {"mode": for_each(rng, count, lambda: pick(rng, NDIMAGE_MODES))}
        compare_images(rng, "gaussian_filter", x, sigma, order, axes=axes, **options)


def test_uniform_filter(route, rng):
    for _ in range(TRIALS):
        x, axes, count = image(rng)
        sizes = [size(rng, 12) for _ in range(count)]
        options = boundary(rng) | {"origin": [origin(rng, taps) for taps in sizes], "axes": axes}
        compare_images(rng, "uniform_filter", x, sizes, **options)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_integers_are_exact(name, rng):
    for _ in range(TRIALS // 2):
        a, v = (values(rng, size(rng, 300), "bBhl") for _ in range(2))
        mode = pick(rng, CONVOLUTION_MODES)
        wanted = getattr(np, name)(a.astype(np.int64), v.astype(np.int64), mode)
        assert_array_equal(getattr(autoconv, name)(a, v, mode), wanted, strict=True)


@pytest.mark.parametrize("mode", CONVOLUTION_MODES)
def test_lines_of_one_range_share_a_plan_and_keep_their_own_ends(mode):
    forget_plans()
    rng = np.random.default_rng(0)
    x, taps = rng.standard_normal(1100), rng.standard_normal(5)
    for length in rng.permutation(np.arange(900, 1100)):
        ours = autoconv.convolve(x[:length], taps, mode)
        np.testing.assert_allclose(ours, np.convolve(x[:length], taps, mode), rtol=0, atol=1e-13)
    assert 0 < boxes._for_range_of_lines.cache_info().misses < 12
