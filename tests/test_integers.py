"""Integers near the limits of int64: the exact result, or OverflowError if it does not fit."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from problems import LAYOUTS, make, random_case, shape_id
from processes import calling, run
from test_bounds import Fence

import autoconv
from autoconv import machine, signal
from autoconv.reductions.integers import Integers

NANOSECONDS = 1_800_000_000 * 10**9  # since 1970
LAYOUT_NAMES = "channels_last", "reversed", "misaligned", "record_field"


def exact_result(case):
    """In Python's integers, from digits whose sums cannot wrap round."""

    def digits(array):
        return {0: array & 2**21 - 1, 21: array >> 21 & 2**21 - 1, 42: array >> 42}.items()

    x = case.x.reshape(-1, *case.x.shape[-2:])
    sums = sum(
        reference.plain_sum(a, b, case.transposed, **case.options).astype(object) << i + j
        for (i, a), (j, b) in product(digits(x), digits(case.w))
    )
    sums = sums if case.bias is None else sums + case.bias[:, None].astype(object)
    return sums if case.x.ndim == 3 else sums[0]


def check_or_refused(compute, exact):
    """Returns whether the result fits."""
    if all(-(2**63) <= value < 2**63 for value in exact.flat):
        assert_array_equal(compute(), exact.astype(np.int64), strict=True)
        return True
    with pytest.raises(OverflowError, match="int64"):
        compute()
    return False


def with_integers(case, rng, x_bits, w_bits):
    def draw(like, bits):
        return None if like is None else rng.integers(-(2**bits), 2**bits, like.shape)

    x, w, bias = draw(case.x, x_bits), draw(case.w, w_bits), draw(case.bias, 60)
    return replace(case, x=x, w=w, bias=bias)


def streamed(layer, x, size):
    stream = layer.stream()
    chunks = [stream(x[..., start : start + size]) for start in range(0, x.shape[-1], size)]
    return np.concatenate([*chunks, stream.flush()], axis=-1)


@pytest.fixture
def without_digits(monkeypatch):
    """The integer kernel must then do all the work on large numbers."""
    monkeypatch.delattr(Integers, "convolve_large")


@pytest.mark.parametrize("transposed", [False, True])
def test_random_problems_at_the_limit(transposed, rng):
    verdicts = []
    for seed in range(150):
        case, x_bits = random_case(seed, transposed=transposed), int(rng.choice([3, 31, 57]))
        case = with_integers(case, rng, x_bits, int(rng.integers(59, 63)) - x_bits)
        exact = exact_result(case)
        verdicts.append(check_or_refused(case.run, exact))
        check_or_refused(partial(case.run, "direct"), exact)
    assert 20 < sum(verdicts) < 130


@pytest.mark.parametrize("order", [1, 2, 5, 9, 30])
@pytest.mark.parametrize("length", [41, 1023, 1024 + 41, 300_001])
@pytest.mark.parametrize("kind", ["int64", ">i8", "uint64"])
def test_differences_of_timestamps(kind, length, order, rng, without_digits):
    ticks = np.cumsum(rng.integers(10**6, size=length))
    times = ticks.astype(kind) + np.array(2**64 - 2**40 if kind == "uint64" else NANOSECONDS, kind)
    taps = np.polynomial.polynomial.polypow([1, -1], order).astype(np.int64)
    wanted, times = np.diff(ticks, order), times.astype(kind)
    assert_array_equal(signal.convolve(times, taps, "valid"), wanted, strict=True)
    assert_array_equal(autoconv.conv1d(times[None], taps[None, None, ::-1])[0], wanted, strict=True)


@pytest.mark.parametrize("place", [0, 1, 1023, 1024, 299_999])
def test_one_difference_that_overflows_among_many(place):
    x = np.full(300_001, NANOSECONDS)
    x[place] = -(2**63) + NANOSECONDS + 1
    assert_array_equal(signal.convolve(x, [1, -1], "valid"), np.diff(x), strict=True)
    x[place] -= 1
    with pytest.raises(OverflowError):
        signal.convolve(x, [1, -1], "valid")


def test_overflow_that_floats_lose_in_rounding():
    """The true sum is 2**64, which both wraps round to 0 and rounds to 0."""
    with pytest.raises(OverflowError):
        autoconv.conv1d([[2**62 + 4, 2**62]], [[[2**62, -(2**62)]]])
    assert autoconv.conv1d([[2**62 + 1, 2**62]], [[[2**62, -(2**62)]]]).tolist() == [[2**62]]


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 40, 2500, 3), {"padding": 2, "padding_mode": "reflect"}),
        ((1, 2, 2, 9000, 4), {"dilation": 2000, "padding": "causal"}),
        ((1, 4, 2, 5000, 7), {"stride": 4, "dilation": 6, "groups": 2}),
        ((1, 2, 3, 2100, 5), {"transposed": True, "stride": 3, "padding": 2}),
    ],
    ids=shape_id,
)
def test_several_blocks_in_any_layout(shape, options, rng, without_digits):
    case = with_integers(make(shape, **options), rng, 54, 3)
    exact = exact_result(case).astype(np.int64)
    for name in (*LAYOUT_NAMES, "byte_swapped"):
        assert_array_equal(case.map(LAYOUTS[name]).run(), exact, name, strict=True)
    case = replace(case, x=case.x >> 9)  # so far from the limit that `out` is written at once
    exact = exact_result(case).astype(np.int64)
    for name in LAYOUT_NAMES:
        assert_array_equal(case.run(out=LAYOUTS[name](np.zeros_like(exact))), exact, name)


@pytest.mark.parametrize("taps", [100, 700])
@pytest.mark.parametrize(("x_bits", "w_bits"), [(52, 1), (40, 12), (26, 26), (1, 52)])
def test_long_kernels(x_bits, w_bits, taps, rng):
    case = with_integers(make((1, 1, 1, 4000, taps)), rng, x_bits, w_bits)
    assert check_or_refused(case.run, exact_result(case))


def fenced_sweep():
    rng, fences = np.random.default_rng(0), [Fence() for _ in range(4)]
    for seed in range(60):
        case = with_integers(random_case(seed, transposed=seed % 3 == 0), rng, 44, 3)
        exact, at_end = exact_result(case).astype(np.int64), seed % 2
        x, w, bias, out = (
            None if array is None else fence.place(array, at_end)
            for fence, array in zip(fences, (case.x, case.w, case.bias, 0 * exact), strict=True)
        )
        assert_array_equal(replace(case, x=x, w=w, bias=bias).run(out=out), exact)
    print(machine.isa().name)


@pytest.mark.parametrize("isa", machine.runnable_isas())
def test_every_instruction_set_against_inaccessible_pages(isa):
    assert run(calling(fenced_sweep), AUTOCONV_ISA=isa).stdout.split() == [isa]


@pytest.mark.parametrize("size", [1, 100, 5000])
@pytest.mark.parametrize("transposed", [False, True])
def test_partial_sums_of_a_stream_may_overflow(transposed, size, rng):
    """The kernel is cut into parts, whose sums are huge and cancel."""
    w = np.repeat([1, -1], 300)[None, None]
    x = 2**62 + rng.integers(99, size=(1, 1500))
    wanted = np.convolve(x[0] - 2**62, w[0, 0] if transposed else w[0, 0, ::-1], "valid")
    layer = autoconv.prepare_transpose(w, padding=599) if transposed else autoconv.prepare(w)
    assert_array_equal(layer(x)[0], wanted, strict=True)
    assert_array_equal(streamed(layer, x, size)[0], wanted, strict=True)


def test_parts_that_fit_may_overflow_on_the_way_to_their_total():
    w = np.zeros((1, 1, 4096), np.int64)
    w[..., [-1, -300, 0]] = 1, 1, -1  # one tap in each part
    y = streamed(autoconv.prepare(w), np.full((1, 4200), 2**62), 100)
    assert_array_equal(y, np.full((1, 105), 2**62), strict=True)


@pytest.mark.parametrize("taps", [2, 600])
def test_a_stream_goes_on_after_outputs_that_do_not_fit(taps):
    stream = autoconv.prepare(np.ones((1, 1, taps), int), padding="causal").stream()
    assert stream([[2**62]]).tolist() == [[2**62]]
    with pytest.raises(OverflowError, match="int64"):
        stream([[2**62]])
    assert stream([[-(2**62)]]).tolist() == [[0 if taps == 2 else 2**62]]


def test_gradient_whose_cropped_padding_overflows():
    grad_input, *_ = autoconv.conv1d_backward([[2**62]], [[1]], [[[4, 1, -4]]], 2, 1)
    assert grad_input.tolist() == [[2**62]]


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_gradient_whose_folded_padding_cancels(mode):
    backward = partial(autoconv.conv1d_backward, [[2**62]], [[1]], padding=1, padding_mode=mode)
    assert backward([[[4, 1, -4]]])[0].tolist() == [[2**62]]
    with pytest.raises(OverflowError):
        backward([[[4, 1, -3]]])


def test_bias_that_does_not_fit_where_every_gap_is_cropped():
    y = autoconv.conv_transpose1d([[1]], [[[-5]]], np.uint64([2**63]), stride=2)
    assert y.tolist() == [[2**63 - 5]]
