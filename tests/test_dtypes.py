"""Result types, and exact integers."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from problems import MODES, Case, make

import autoconv
from autoconv.runtime import arrays

SHAPE = (2, 4, 6, 70, 5)
INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@pytest.fixture(params=[False, True], ids=["forward", "transposed"])
def options(request):
    return {"transposed": request.param, "stride": 2, "padding": (3, 1), "groups": 2}


@pytest.mark.parametrize("kind", ["complex64", "complex128", "longdouble", "clongdouble"])
def test_other_floating_types(kind, options):
    case = make(SHAPE, kind, **options)
    case.check_all()
    case.check(case.prepare()(case.x), "prepared")


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="longdouble is float64 here")
def test_longdouble_keeps_its_digits():
    case = Case(1 + np.ldexp(np.longdouble([[1, 0]]), -60), np.longdouble([[[1, -1]]]))
    assert list(case.explain().candidates) == ["broadcast"]
    assert case.run()[0, 0] == 2.0**-60


def test_float16_is_summed_in_float32(options):
    """Rule 1 says little at this precision, so ask for a single rounding of the exact sum."""
    case = make((1, 64, 4, 60, 40), "float16", **options)
    for strategy in case.strategies():
        result = case.run(strategy)
        assert result.dtype == np.float16
        assert_allclose(result, case.expected.exact, 2**-11, 2e-3, err_msg=str(strategy))


def test_float16_partial_sums_may_pass_its_range():
    case = Case(np.float16([[60000, 60000, 60000]]), np.float16([[[1, 1, -1]]]))
    for strategy in case.strategies():
        assert case.run(strategy)[0, 0] == 60000, strategy


@pytest.mark.parametrize(
    "kinds",
    [
        "float32 float64 float32",
        "float64 float32 float32",
        "float32 float32 float64",
        "float16 float32 float16",
        "int16 float32 float32",
        "int32 float32 float32",
        "float32 int64 int8",
        "bool float32 bool",
        "int8 int8 float32",
        "complex64 float32 float32",
        "float32 complex64 float32",
        "float32 float32 complex64",
        "complex64 float64 int8",
        "float32 longdouble float32",
    ],
)
def test_mixed_types_promote_as_in_numpy(kinds, options):
    kinds, source = kinds.split(), make(SHAPE, "complex128", **options)
    x, w, bias = (
        (9 * (array if "complex" in kind else array.real)).astype(kind)
        for array, kind in zip((source.x, source.w, source.bias), kinds, strict=True)
    )
    case = replace(source, x=x, w=w, bias=bias)
    assert case.expected.dtype == np.result_type(*kinds)
    case.check_all()
    case.check(case.prepare()(x), "prepared")


def integers(rng, options, *ranges):
    """A problem whose x, w and bias each come from a (dtype, low, high)."""
    case = make(SHAPE, **options)
    x, w, bias = (
        rng.integers(low, high, array.shape, kind, endpoint=True)
        for array, (kind, low, high) in zip((case.x, case.w, case.bias), ranges, strict=True)
    )
    return replace(case, x=x, w=w, bias=bias)


def check_exact(case):
    big = case.map(lambda array: array.astype(object) + 0)  # Python's integers cannot wrap
    exact = reference.plain_sum(big.x, big.w, case.transposed, **case.options) + big.bias[:, None]
    exact = exact.astype(np.int64)
    for strategy in case.strategies():
        assert_array_equal(case.run(strategy), exact, str(strategy), strict=True)
    assert_array_equal(case.prepare()(case.x), exact, strict=True)


@pytest.mark.parametrize("kind", INTEGERS)
def test_integers_give_exact_int64(kind, options, rng):
    low, high = (0, 1) if kind == "bool" else (np.iinfo(kind).min, np.iinfo(kind).max)
    values = (kind, max(low, -(2**29)), min(high, 2**29))
    check_exact(integers(rng, options, values, values, values))


@pytest.mark.parametrize(("x_bits", "w_bits"), [(12, 12), (24, 25), (26, 26), (56, 2), (2, 56)])
def test_integers_beyond_the_digits_of_a_float(x_bits, w_bits, options, rng):
    ranges = [("int64", -(2**bits), 2**bits) for bits in (x_bits, w_bits, x_bits + w_bits)]
    check_exact(integers(rng, options, *ranges))


def test_uint64_with_signed_integers_is_not_float(options, rng):
    check_exact(integers(rng, options, ("uint64", 0, 2**55), ("int8", -9, 9), ("bool", 0, 1)))


@pytest.mark.parametrize("value", [2**63 - 1, -(2**63) + 1])
def test_results_at_the_ends_of_int64(value):
    assert autoconv.conv1d([[value]], [[[1]]]).tolist() == [[value]]


@pytest.mark.parametrize("function", [autoconv.conv1d, autoconv.conv_transpose1d])
@pytest.mark.parametrize(
    ("x", "w", "bias"),
    [
        ([[2**32]], [[[2**32]]], None),
        ([[2**62, 2**62]], [[[1, 1]]], None),
        ([[-(2**62), -(2**62) - 1]], [[[1, 1]]], None),
        ([[-(2**63)]], [[[-1]]], None),
        ([[2**62]], [[[1]]], [2**62]),
        (np.uint64([[2**63]]), [[[1]]], None),
        ([[1]], [[[1]]], np.uint64([2**64 - 1])),
    ],
)
def test_overflow_is_refused(function, x, w, bias):
    with pytest.raises(OverflowError):
        function(x, w, bias)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "kinds",
    [
        "float16 float16",
        "int16 float32",
        "int16 int16",
        "float32 float64",
        "complex64 complex64",
        "complex128 float32",
        "float32 complex64",
    ],
)
def test_conversions_across_blocks(kinds, mode, monkeypatch):
    """Large enough for the converting kernels, with padding wider than a block."""
    monkeypatch.setattr("autoconv.strategies.blockwise.BLOCK_ELEMENTS", 15_000)
    source = make((2, 18, 22, 1501, 11), "complex128", padding=(700, 9), padding_mode=mode)
    x, w = (
        (9 * (array if "complex" in kind else array.real)).astype(kind)
        for array, kind in zip((source.x, source.w), kinds.split(), strict=True)
    )
    case = replace(source, x=x, w=w, bias=w[:, 0, 0])
    if kinds == "int16 int16":
        exact = case.map(np.float64).expected.exact.astype(np.int64)
        return assert_array_equal(case.run(), exact, strict=True)
    case.check(case.run())
    case.check(case.run(out=np.asfortranarray(case.blank())), "into another layout")


def test_every_float16_survives():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)[None]
    assert_array_equal(autoconv.conv1d(x, np.float16([[[1]]])), x, strict=True)
    with np.errstate(all="ignore"):
        assert_array_equal(autoconv.conv1d(x, np.float16([[[1.5]]])), x * np.float16(1.5))


def test_lists_are_arrays():
    result = autoconv.conv1d([[1, 2, 3]], [[[1, 10]]], [5])
    assert_array_equal(result, np.int64([[26, 37]]), strict=True)
    result = autoconv.conv1d(((1, 2, 3),), [[[0.5]]])
    assert_array_equal(result, np.float64([[0.5, 1, 1.5]]), strict=True)


def test_bias_that_does_not_fit_is_refused_where_no_tap_reaches():
    with pytest.raises(OverflowError):
        autoconv.conv_transpose1d([[1, 1]], [[[-5]]], np.uint64([2**63]), stride=2)


@pytest.mark.parametrize("kind", ["float32", "complex64"])
def test_empty_complex_signal(kind):
    y = autoconv.conv1d(np.zeros((2, 4, 0), np.complex64), np.ones((6, 4, 3), kind), padding=2)
    assert_array_equal(y, np.zeros((2, 6, 2), np.complex64), strict=True)


def test_gradients_promote_from_the_arrays_themselves():
    x, w = np.int16([[1, 2, 3]]), np.int16([[[1, 10]]])
    gradients = autoconv.conv1d_backward(np.complex64([[1, 1j]]), x, w)
    assert {gradient.dtype for gradient in gradients} == {np.dtype(np.complex64)}


def test_floats_round_to_integers_of_any_size(rng):
    sizes = np.ldexp(rng.uniform(-1, 1, (63, 64)), np.arange(63)[:, None]).ravel()
    edges = np.ldexp(1.0, np.arange(54))[:, None] + [-1, -0.5, -0.25, 0, 0.5]
    floats = np.concatenate([sizes, edges.ravel(), -edges.ravel()])
    rounded = np.empty(floats.shape, np.int64)
    arrays.copy(rounded, floats)
    assert rounded.tolist() == [round(value) for value in floats.tolist()]


@pytest.mark.parametrize("strategy", [None, "direct", "broadcast"])
@pytest.mark.parametrize(
    ("x", "w", "options", "wanted"),
    [
        ([2**62], [4, 1], {"padding": (1, 0)}, [2**62]),
        ([2**62], [4, 1, -4], {"padding": 1, "stride": 2}, [2**62]),
        ([2**62, 1], [4, 1], {"padding": (1, 0), "stride": 2}, [2**62, 4, 1]),
        ([1, -(2**62)], [1, 2, 9], {"padding": (0, 1), "stride": 3}, [1, 2, 9, -(2**62), -(2**63)]),
    ],
)
def test_overflow_in_a_cropped_output_is_no_error(x, w, options, wanted, strategy):
    options = options | {"strategy": strategy}
    assert autoconv.conv_transpose1d([x], [[w]], **options).tolist() == [wanted]
    with pytest.raises(OverflowError, match="int64"):
        autoconv.conv_transpose1d([x], [[w]], **options | {"padding": 0})
