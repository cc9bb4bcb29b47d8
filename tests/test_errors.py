"""Bad arguments are refused by name, before anything is written."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import autoconv

# Four channels in and out, so that the same arrays suit both forms.
GOOD = {"input": np.ones((2, 4, 10)), "weight": np.ones((4, 4, 3)), "bias": np.ones(4)}
OUT_SHAPES = {autoconv.conv1d: (2, 4, 8), autoconv.conv_transpose1d: (2, 4, 12)}
PREPARERS = {
    autoconv.conv1d: autoconv.prepare,
    autoconv.conv_transpose1d: autoconv.prepare_transpose,
}
EITHER = (TypeError, ValueError)

# The argument, its bad value, and the error.
COMMON = [
    ("input", np.ones(10), ValueError),
    ("input", np.ones((1, 2, 4, 10)), ValueError),
    ("input", np.ones((2, 3, 10)), ValueError),
    ("input", np.ones((2, 4, 0)), ValueError),
    ("input", None, EITHER),
    ("input", [[1, 2], [3]], EITHER),
    ("weight", np.ones((4, 3)), ValueError),
    ("weight", np.ones((4, 4, 0)), ValueError),
    ("bias", np.ones(3), ValueError),
    ("bias", np.ones((4, 2)), ValueError),
    *[
        (name, good.astype(kind), TypeError)
        for name, good in GOOD.items()
        for kind in ("U3", "m8[s]")
    ],
    *[(name, np.ma.masked_array(good), EITHER) for name, good in GOOD.items()],
    *[
        (name, value, error)
        for name in ("stride", "dilation", "groups")
        for value, error in [
            (0, ValueError),
            (-1, ValueError),
            (2**31, ValueError),
            (1.5, TypeError),
            (1.0, TypeError),
            (None, TypeError),
            ("1", EITHER),
            ((1, 1), EITHER),
        ]
    ],
    ("groups", 3, ValueError),
    *[("padding", value, ValueError) for value in (-1, (0, -1), 2**31)],
    *[("padding", value, EITHER) for value in ("most", 0.0, (1, 2, 3), (1, 0.5), (), None)],
    ("strategy", "fastest", ValueError),
    ("strategy", "direct:nonsense", ValueError),
    ("strategy", 3, EITHER),
]
BAD = [
    *[(function, *row) for function in OUT_SHAPES for row in COMMON],
    (autoconv.conv1d, "padding_mode", "mirror", ValueError),
    (autoconv.conv1d, "padding_mode", None, EITHER),
    (autoconv.conv1d, "input", np.ones((2, 4, 2)), ValueError),
    (autoconv.conv_transpose1d, "padding", "same", EITHER),
    (autoconv.conv_transpose1d, "padding", 7, ValueError),
    (autoconv.conv_transpose1d, "output_padding", 1, ValueError),
    (autoconv.conv_transpose1d, "output_padding", -1, ValueError),
    (autoconv.conv_transpose1d, "output_padding", 0.5, TypeError),
]


def describe(value):
    if isinstance(value, np.ndarray):
        return f"{type(value).__name__}-{value.dtype}{value.shape}"
    return "either" if value is EITHER else getattr(value, "__name__", repr(value))


@pytest.mark.parametrize(("function", "name", "value", "error"), BAD, ids=describe)
def test_bad_argument(function, name, value, error):
    out = np.empty(OUT_SHAPES[function])
    # A remembered plan must not let an equal-looking value through, such as 1.0 for 1.
    function(**GOOD)
    function(**GOOD, out=out).fill(7)
    for extra in ({}, {"out": out}):
        with pytest.raises(error, match=name):
            function(**GOOD | {name: value}, **extra)
    assert_array_equal(out, 7)


@pytest.mark.parametrize(("function", "name", "value", "error"), BAD, ids=describe)
def test_bad_argument_of_a_prepared_layer(function, name, value, error):
    arguments = GOOD | {name: value}
    x = arguments.pop("input")
    with pytest.raises(error, match=name):
        PREPARERS[function](**arguments)(x)


@pytest.mark.parametrize("function", OUT_SHAPES)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda out: out[..., 1:],
        lambda out: out[0],
        lambda out: out.reshape(-1),
        lambda out: out.astype(np.float32),
        lambda out: out.astype(np.int64),
        lambda out: np.broadcast_to(out, out.shape),
        lambda out: out.tolist(),
    ],
    ids=["short", "unbatched", "flat", "float32", "int64", "read_only", "list"],
)
def test_bad_out(function, spoil):
    good = np.full(OUT_SHAPES[function], 7.0)
    layer, out = PREPARERS[function](GOOD["weight"]), spoil(good)
    for call in (lambda **out: function(**GOOD, **out), lambda **out: layer(GOOD["input"], **out)):
        call(out=good.copy())
        with pytest.raises(EITHER, match=r"\bout\b"):
            call(out=out)
    assert_array_equal(out, 7)


@pytest.mark.parametrize("function", OUT_SHAPES)
def test_mismatch_shows_both_shapes(function):
    with pytest.raises(ValueError) as caught:
        function(np.ones((2, 5, 10)), GOOD["weight"])
    assert "(2, 5, 10)" in str(caught.value)
    assert "(4, 4, 3)" in str(caught.value)


def test_strategy_that_does_not_apply():
    with pytest.raises(ValueError, match="winograd"):
        autoconv.conv1d(np.ones((1, 9)), np.ones((1, 1, 1)), strategy="winograd")


def test_overflow_leaves_out_alone():
    out = np.full((1, 3), 7)
    with pytest.raises(OverflowError):
        autoconv.conv1d([[1, 1, 4]], [[[2**62]]], out=out)
    assert_array_equal(out, 7)


@pytest.mark.parametrize(
    ("function", "shape", "options"),
    [
        (autoconv.conv1d, (2**20, 1, 2**20), {}),
        (autoconv.conv1d, (2**30, 1, 2**30), {}),  # more bytes than an int64 counts
        (autoconv.conv1d, (2**10, 1, 4), {"padding": 2**29}),
        (autoconv.conv_transpose1d, (2**10, 1, 2**10), {"stride": 2**20}),
    ],
    ids=describe,
)
def test_output_too_large_for_memory(function, shape, options):
    """Petabytes: beyond the address space, however the system overcommits."""
    w = np.ones((1024, 1, 1) if function is autoconv.conv1d else (1, 1024, 1), np.float32)
    with pytest.raises(MemoryError):
        function(np.broadcast_to(np.float32(1), shape), w, **options)


@pytest.mark.parametrize("seed", range(4))
def test_out_is_refused_exactly_if_its_elements_share_bytes(seed):
    rng, verdicts = np.random.default_rng(seed), set()
    for _ in range(300):
        shape = tuple(rng.integers(1, 5, rng.integers(2, 4)))
        strides = rng.integers(-14, 15, len(shape)) * rng.choice([2, 4, 4])  # some unaligned
        memory = np.full(1000, 7, np.float32)
        out = as_strided(memory[500:], shape, strides)
        places = np.sort(strides @ np.indices(shape).reshape(len(shape), -1))
        x = rng.integers(9, size=shape).astype(np.float32)
        call = partial(autoconv.conv1d, x, np.full((shape[-2], 1, 1), 2, np.float32), out=out)
        overlapping = bool((np.diff(places) < out.itemsize).any())
        verdicts.add(overlapping)
        if overlapping:
            with pytest.raises(ValueError, match="out has elements that share memory"):
                call(groups=shape[-2])
            assert_array_equal(memory, 7)
        else:
            assert_array_equal(call(groups=shape[-2]), 2 * x)
    assert verdicts == {False, True}


@pytest.mark.parametrize("function", OUT_SHAPES)
def test_sliding_windows_are_no_out(function):
    memory = np.full(100, 7.0)
    out = as_strided(memory, OUT_SHAPES[function], (32, 8, 8))
    layer = PREPARERS[function](GOOD["weight"])
    for call in partial(function, **GOOD), partial(layer, GOOD["input"]):
        with pytest.raises(ValueError, match="out has elements that share memory"):
            call(out=out)
    assert_array_equal(memory, 7)


def test_empty_out_has_nothing_to_share():
    out = as_strided(np.empty(1), (0, 4, 8), (0, 0, 0))
    assert autoconv.conv1d(GOOD["input"][:0], GOOD["weight"], out=out) is out
