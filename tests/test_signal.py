"""signal.convolve and correlate: the two arrays' symmetry, `axis=` and `max_lag=`."""

import itertools

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal
from reference import check, expect

from autoconv import signal

NAMES, MODES = ("convolve", "correlate"), ("full", "same", "valid")
both_functions = pytest.mark.parametrize("name", NAMES)
every_mode = pytest.mark.parametrize("mode", MODES)


def whole_numbers(rng, shape, dtype=np.float64):
    """Values whose sums SciPy's direct method gets exactly."""
    real, imaginary = rng.integers(-9, 10, (2, *np.atleast_1d(shape)))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def by_scipy(name, x, taps, mode):
    """A row at a time, with time last, in double precision."""
    wide = np.result_type(x, taps, np.float64)
    one_row = lambda x, taps: getattr(scipy.signal, name)(x, taps, mode, "direct")  # noqa: E731
    return np.vectorize(one_row, signature="(n),(k)->(m)")(x.astype(wide), taps.astype(wide))


def assert_near(result, wanted):
    """Accuracy rule 3, in units of the largest output. Exact for integers."""
    assert result.shape == wanted.shape
    eps = np.finfo(result.dtype).eps if result.dtype.kind in "fc" else 0
    assert np.abs(result - wanted).max(initial=0) <= 400 * eps * np.abs(wanted).max(initial=1)


def assert_matches(name, x, taps, mode):
    axis = None if x.ndim == taps.ndim == 1 else -1
    result = getattr(signal, name)(x, taps, mode, axis=axis)
    assert_near(result, by_scipy(name, x, taps, mode))
    return result


@both_functions
@every_mode
@pytest.mark.parametrize("kind", [np.float64, np.complex128, np.int64])
def test_every_pair_of_short_lengths(name, mode, kind, rng):
    for length, size in itertools.product(range(1, 7), repeat=2):
        x, taps = whole_numbers(rng, length, kind), whole_numbers(rng, size, kind)
        result = assert_matches(name, x, taps, mode)
        assert_near(result, getattr(scipy.signal, name)(x, taps, mode, "fft"))


@both_functions
@every_mode
@pytest.mark.parametrize(
    ("length", "size"), [(5000, 5), (5000, 300), (3000, 3000), (40, 3000), (41, 3001), (2100, 2500)]
)
def test_long_signals_and_long_taps(name, mode, length, size, dtype, rng):
    x, taps = rng.standard_normal(length, dtype), rng.standard_normal(size, dtype)
    assert assert_matches(name, x, taps, mode).dtype == dtype


@both_functions
def test_the_default_mode_is_full_and_lists_are_taken(name):
    x, taps = [1.0, 2, 3], (0, 1, 0.5)
    assert_array_equal(getattr(signal, name)(x, taps), getattr(scipy.signal, name)(x, taps))


@both_functions
@every_mode
@pytest.mark.parametrize("kinds", ["Dd", "dD", "FF", "lD"])
@pytest.mark.parametrize(("length", "size"), [(50, 8), (8, 51), (4, 2500)])
def test_only_the_taps_are_conjugated_whichever_is_longer(name, mode, kinds, length, size, rng):
    x, taps = whole_numbers(rng, length, kinds[0]), whole_numbers(rng, size, kinds[1])
    x[[0, -1]] = 9  # loud ends, so that a short signal may serve as the kernel
    assert_matches(name, x, taps, mode)


@pytest.mark.parametrize(
    ("x_kind", "taps_kind", "wanted"),
    [
        ("float32", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float64", "float32", "float64"),
        ("float16", "float16", "float16"),
        ("longdouble", "float32", "longdouble"),
        (">f4", ">f4", "float32"),
        ("int16", "float32", "float32"),
        ("float32", "int64", "float64"),
        ("complex64", "float32", "complex64"),
        ("int8", "int8", "int64"),
        ("uint64", "int8", "int64"),
        ("bool", "int8", "int64"),
    ],
)
@pytest.mark.parametrize(("length", "size"), [(30, 4), (4, 30)])
@every_mode
def test_dtypes(x_kind, taps_kind, wanted, length, size, mode, rng):
    x, taps = rng.integers(0, 8, length).astype(x_kind), rng.integers(0, 8, size).astype(taps_kind)
    result = signal.convolve(x, taps, mode)
    assert result.dtype == wanted
    assert_array_equal(np.rint(result.real), by_scipy("convolve", x, taps, mode).real)


def test_integers_are_exact_or_refused():
    assert signal.convolve([2**60 + 1, 1], [3, 1]).tolist() == [3 * 2**60 + 3, 2**60 + 4, 1]
    with pytest.raises(OverflowError):
        signal.convolve([2**62, 2**62], [1, 1])


@given(
    st.sampled_from(NAMES),
    st.sampled_from(MODES),
    mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=3),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.tuples(*[st.sampled_from("fdDh")] * 2),
    st.data(),
)
def test_any_axis_and_broadcasting(name, mode, rows, lengths, kinds, data):
    rng = np.random.default_rng(0)
    x, taps = (
        whole_numbers(rng, (*shape, length), kind)
        for shape, length, kind in zip(rows.input_shapes, lengths, kinds, strict=True)
    )
    wanted = by_scipy(name, x, taps, mode)
    from_end = -data.draw(st.integers(1, x.ndim if taps.ndim == 1 else min(x.ndim, taps.ndim)))
    x, taps = (a if a.ndim == 1 else np.moveaxis(a, -1, from_end).copy() for a in (x, taps))
    axis = data.draw(st.sampled_from([from_end, from_end + x.ndim, np.int8(from_end)]))
    assert_near(getattr(signal, name)(x, taps, mode, axis=axis), np.moveaxis(wanted, -1, from_end))


@every_mode
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("filters", ["one", "each"])
def test_an_axis_as_fftconvolve_takes_it(mode, axis, filters, rng):
    x = rng.standard_normal((30, 20, 25))
    shape = [7 if i == axis else n if filters == "each" else 1 for i, n in enumerate(x.shape)]
    taps = rng.standard_normal(shape)
    wanted = scipy.signal.fftconvolve(x, taps, mode, axes=axis)
    assert_near(signal.convolve(x, taps, mode, axis=axis), wanted)
    if filters == "one":
        assert_near(signal.convolve(x, taps.ravel(), mode, axis=axis), wanted)


@both_functions
@every_mode
@pytest.mark.parametrize("rows", [((3,), ()), ((), (3,)), ((3,), (3,)), ((2, 1), (3,))], ids=str)
def test_rows_with_taps_far_longer_than_the_signal(name, mode, rows, rng):
    x, taps = 2 + rng.random((*rows[0], 5)), rng.standard_normal((*rows[1], 2200))
    assert_matches(name, x, taps, mode)


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from(["full", "valid"]))
def test_convolution_commutes_and_correlation_mirrors(length, size, mode):
    rng = np.random.default_rng(length)
    a, b = rng.integers(-1000, 1000, length), rng.integers(-1000, 1000, size)
    assert_array_equal(signal.convolve(a, b, mode), signal.convolve(b, a, mode))
    assert_array_equal(signal.correlate(a, b, mode), signal.correlate(b, a, mode)[::-1])
    assert signal.convolve(a, b).sum() == a.sum() * b.sum()


@every_mode
def test_scipys_lags_apply(mode, rng):
    x = rng.standard_normal(400)
    lags = scipy.signal.correlation_lags(400, 101, mode)
    assert lags[signal.correlate(x, x[123:224], mode).argmax()] == 123


def unaligned(a):
    copy = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    copy[...] = a
    return copy


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "stepped": lambda a: a.repeat(5, -1)[..., ::5],
    "read-only broadcast": lambda a: np.broadcast_to(a[..., :1], a.shape),
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shapes", [(900, 9), (900, 200), (9, 900), ((4, 900), 9), ((2, 3, 900), (3, 9))], ids=str
)
def test_layouts_and_the_arguments_are_left_alone(layout, shapes, rng):
    x, taps = (LAYOUTS[layout](rng.standard_normal(shape, np.float32)) for shape in shapes)
    before = x.tobytes(), taps.tobytes()
    for name, mode in ("convolve", "same"), ("correlate", "valid"):
        result = assert_matches(name, x, taps, mode)
        assert result.flags.writeable
        assert not np.may_share_memory(result, x)
    assert (x.tobytes(), taps.tobytes()) == before


@pytest.mark.parametrize("odd", [1e30, np.nan, np.inf, 0])
@pytest.mark.parametrize("where", ["x", "taps"])
@pytest.mark.parametrize(("length", "size"), [(3000, 200), (20, 2100)])
def test_a_spike_or_a_gap_spoils_only_the_outputs_that_read_it(odd, where, length, size, rng):
    x, taps = (1 + rng.random(n, np.float32) for n in (length, size))
    if odd == 0:
        {"x": x, "taps": taps}[where][1:] = 0
    else:
        {"x": x, "taps": taps}[where][10] = odd
    # The scatter sum, in which nothing lies beyond the ends. Each order bounds the error.
    for first, second in (x, taps), (taps, x):
        wanted = expect(first[None], second[None, None], transposed=True)
        check(signal.convolve(x, taps)[None], wanted)
        check(signal.correlate(taps, x[::-1])[None], wanted)


def test_changed_taps_are_seen():
    x, taps = np.ones(5000), np.ones(500)
    first = signal.convolve(x, taps, "valid")
    taps *= 2
    assert_near(signal.convolve(x, taps, "valid"), 2 * first)


@every_mode
def test_no_rows(mode):
    count = len(signal.convolve(np.ones(9), np.ones(3), mode))
    result = signal.convolve(np.ones((9, 0), np.int8), [1, 2, 3], mode, axis=0)
    assert (result.shape, result.dtype) == ((count, 0), np.int64)
    assert signal.convolve(np.ones(9), np.ones((0, 3)), mode, axis=-1).shape == (0, count)


@both_functions
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mode": "causal"}, ValueError, "mode must be one of full, same, valid, not 'causal'"),
        ({"mode": 2}, ValueError, "mode must be one of"),
        ({"mode": ["full"]}, ValueError, "mode must be one of"),
        ({"axis": 1}, np.exceptions.AxisError, "axis 1 is out of bounds"),
        ({"axis": -1.0}, TypeError, "axis must be an integer, not -1.0"),
        ({"axis": False}, TypeError, "axis must be an integer"),
        ({"method": "fast"}, ValueError, "method flags are .* not 'fast'"),
        ({"in1": np.ones(0)}, ValueError, "in1 has no samples"),
        ({"in2": []}, ValueError, "in2 has no samples"),
        ({"in1": 1.0}, ValueError, r"in1 of shape \(\) and in2 .* at least one dimension"),
        ({"in2": 1.0}, ValueError, r"in2 of shape \(\) must both have at least one dimension"),
        ({"in1": ["a", "b"]}, TypeError, "in1 must hold numbers"),
        ({"in2": [None]}, TypeError, "in2 must hold numbers"),
        ({"in1": [[1], [2, 3]]}, ValueError, "in1 is not an array"),
        ({"in1": np.ma.ones(9)}, TypeError, "in1 is a masked array"),
        ({"in2": np.ma.ones(3)}, TypeError, "in2 is a masked array"),
        (
            {"in1": np.ones((2, 9)), "in2": np.ones((3, 3))},
            ValueError,
            r"in1 of shape \(2, 9\) and in2 of shape \(3, 3\) do not broadcast",
        ),
        (
            {"in1": np.ones((9, 2, 2)), "in2": np.ones((2, 2)), "axis": 0},
            ValueError,
            "do not both have the axis",
        ),
    ],
)
def test_errors_name_the_argument(name, change, error, message):
    function, good = getattr(signal, name), {"in1": np.ones(9), "in2": np.ones(3), "axis": -1}
    function(**good)  # what is remembered of this call must not let the next one through
    with pytest.raises(error, match=message):
        function(**good | change)


@every_mode
@pytest.mark.parametrize("kind", [np.float64, np.complex128, np.int64, np.longdouble])
@pytest.mark.parametrize(("length", "size"), [(50, 50), (40, 7), (7, 41), (9000, 8000)])
def test_max_lag_keeps_those_of_the_modes_lags(mode, kind, length, size, rng):
    x, y = whole_numbers(rng, length, kind), whole_numbers(rng, size, kind)
    if kind is np.longdouble:
        x, y = x[:90], y[:80]
    full = scipy.signal.correlation_lags(len(x), len(y))
    start = (
        (len(y) - 1) // 2 if mode == "same" else min(len(x), len(y)) - 1 if mode == "valid" else 0
    )
    everything = signal.correlate(x, y, mode)
    lags = full[start:][: len(everything)]
    for most in 0, 3, 45, 10**6:
        assert_near(signal.correlate(x, y, mode, max_lag=most), everything[abs(lags) <= most])


def test_max_lag_along_an_axis(rng):
    x = whole_numbers(rng, (3000, 4))
    assert_near(
        signal.correlate(x, x, axis=0, max_lag=5), signal.correlate(x, x, axis=0)[2994:3005]
    )
    with pytest.raises(ValueError, match="max_lag needs 1-D arrays or axis="):
        signal.correlate(x, x, max_lag=5)
    with pytest.raises(ValueError, match="max_lag must not be negative"):
        signal.correlate(x, x, axis=0, max_lag=-1)
    with pytest.raises(TypeError, match="max_lag must be an integer"):
        signal.correlate(x, x, axis=0, max_lag=2.0)


@both_functions
def test_calls_that_meant_an_axis_are_pointed_to_it(name):
    function, rows = getattr(signal, name), np.ones((2, 9))
    for arguments, hint in (
        ((rows, np.ones(3)), "axis=1"),
        ((np.ones(9), rows), "axis="),
        ((rows, rows, "full", 0), "axis=0"),
        ((rows, np.ones((3, 3)), "valid"), "axis="),
    ):
        with pytest.raises(ValueError, match=hint):
            function(*arguments)


def test_direct_is_the_plain_sum(rng):
    """Under a transform, a sample that an output does not read would change its last bits."""
    x, taps = rng.standard_normal(60_000), rng.standard_normal(700)
    before = signal.convolve(x, taps, "valid", "direct")
    x[1000] += 1
    changed = np.flatnonzero(signal.convolve(x, taps, "valid", "direct") != before)
    assert (changed.min(), changed.max()) == (301, 1000)
