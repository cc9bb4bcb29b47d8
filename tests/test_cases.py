"""Cases that broke other convolution libraries, each named after its public report."""

import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal
from problems import Case, make

import autoconv
from autoconv import machine

SAME, CIRCULAR = {"padding": "same"}, {"padding_mode": "circular"}

# x, w, options, result. A flat list is one channel.
FORWARD = {
    "burn-4727-padding-as-wide-as-the-input": (
        [[1, 2], [10, 20]], [[[1, 1, 1]], [[1, 1, 1]]], {"padding": 1, "groups": 2},
        [[3, 3], [30, 30]]),
    "onnxscript-3037-same-counts-dilation": (
        [1, 2, 3, 4, 5], [1, 1, 1], SAME | {"dilation": 2}, [4, 6, 9, 6, 8]),
    "flux-1605-same-with-an-even-kernel": ([1, 2, 3, 4], [1, 10], SAME, [21, 32, 43, 4]),
    "pytorch-3867-same-with-a-stride": (
        [1, 2, 3, 4, 5, 6], [1, 10, 100], SAME | {"stride": 2}, [321, 543, 65]),
    "scipy-11973-same-with-a-kernel-longer-than-the-signal": ([5], [1, 2, 3], SAME, [10]),
    "pytorch-24504-circular-with-one-side-zero": (
        [1, 2, 3], [1], CIRCULAR | {"padding": (1, 0)}, [3, 1, 2, 3]),
    "pytorch-57911-wrapping-more-than-once": (
        [1, 2], [1], CIRCULAR | {"padding": 3}, [2, 1, 2, 1, 2, 1, 2, 1]),
    "speechbrain-2284-reflect-on-a-single-frame": (
        [7], [1, 1, 1], {"padding": 1, "padding_mode": "reflect"}, [21]),
    "scipy-15927-one-nan-stays-local": ([1, nan, 3, 4, 5, 6], [1, 1], {}, [nan, nan, 7, 9, 11]),
    "jax-9972-inf-in-a-dilation-gap": ([1, inf, 2], [1, 1], {"dilation": 2}, [3]),
    "jax-9972-stride-that-does-not-divide-the-kernel": (
        [1, 2, 3, inf, 5, 6, 7], [1, 1, 1], {"stride": 2}, [6, inf, 18]),
    "burn-5385-padding-is-multiplied": ([1, 2, 3], [-inf, 1, 1], {"padding": 1}, [nan, -inf, -inf]),
}  # fmt: skip
TRANSPOSED = {
    "xla-48713-cropping-more-than-the-kernel-spans": (
        [1, 2, 3, 4], [1, 10], {"stride": 2, "padding": 2}, [2, 20, 3, 30]),
    "coremltools-2478-output-padding-holds-data": (
        [1, 2], [1, 2, 3], {"stride": 2, "padding": 1, "output_padding": 1}, [2, 5, 4, 6]),
    "coremltools-1905-order-of-the-weights": (
        [[1, 2]], [[[1, 2, 3], [4, 5, 6]]], {}, [[1, 4, 7, 6], [4, 13, 16, 12]]),
}  # fmt: skip
REPORTS = FORWARD | TRANSPOSED


def check_literal(x, w, result, options=None, transposed=False):
    """Holds the reference to the stated result, and every candidate to the reference."""
    w = w.reshape(1, 1, -1) if w.ndim == 1 else w
    case = Case(np.atleast_2d(x), w, None, options or {}, transposed)
    assert_array_equal(case.expected.exact, np.atleast_2d(result))
    case.check_all()


@pytest.mark.parametrize("name", REPORTS)
def test_report(name, dtype):
    x, w, options, result = REPORTS[name]
    check_literal(np.array(x, dtype), np.array(w, dtype), result, options, name in TRANSPOSED)


@pytest.mark.parametrize("name", REPORTS)
def test_report_at_vector_sizes(name, dtype, rng):
    """The same samples and taps, scattered over enough data to fill vectors and tiles."""
    x, w, options, _ = REPORTS[name]
    case = make((2, 4, 6, 301, np.shape(w)[-1]), dtype, transposed=name in TRANSPOSED, **options)
    for start in rng.integers(290, size=3):
        case.x[1, 2, start : start + np.shape(x)[-1]] = np.atleast_2d(x)[0]
    case.w[1, 0] = np.array(w, ndmin=3)[0, 0]
    case.check_all()


def test_weights_that_are_a_view(dtype):  # pytorch/pytorch#16018
    check_literal(np.arange(1, 5, dtype=dtype), np.array([1, 9, 2, 9, 3, 9], dtype)[::2], [14, 20])


def test_broadcast_read_only_weights(dtype):  # pytorch/pytorch#16557
    check_literal(np.ones(1, dtype), np.broadcast_to(dtype.type(1), (2, 1, 1)), [[1], [1]])


def test_weights_changed_in_place(dtype):  # ooples/AiDotNet.Tensors#583
    x, w = np.array([1, 2, 3], dtype), np.ones((1, 1, 2), dtype)
    check_literal(x, w, [3, 5])
    w *= 2
    check_literal(x, w, [6, 10])


def test_one_weight_changed_between_two_calls(dtype):
    case = make((1, 9, 9, 200, 5), dtype)
    for strategy in case.strategies():
        case.run(strategy)
        case.w[4, 5, 2] += 1
        case.bias[7] += 1
        case.map(np.copy).check(case.run(strategy), strategy)


def test_empty_batch(dtype):  # pytorch/audio#428
    case = make((0, 3, 4, 10, 3), dtype)
    for strategy in (*case.strategies(), *autoconv.available_strategies()):
        result = case.run(strategy)
        assert (result.shape, result.dtype) == ((0, 4, 8), dtype)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1, 1, 4, 3), {"dilation": 2, "stride": 2}),  # pytorch/pytorch#9592
        *[((1, 1, 1, 4, 3), {name: 0}) for name in ("stride", "dilation", "groups")],
        ((1, 0, 1, 4, 3), {}),  # pytorch/pytorch#27598
        ((1, 1, 0, 4, 3), {}),
        ((1, 1, 1, 4, 0), {}),
        ((1, 1, 1, 4, 3), {"padding": -1}),
        *[  # ml-explore/mlx#4258
            ((1, 1, 1, 4, 1), {name: size})
            for name in ("stride", "padding", "dilation")
            for size in (2**31, 2**63, 2**64 + 1)
        ],
    ],
    ids=str,
)
def test_impossible_sizes(shape, options, dtype):
    arrays = make(shape, dtype)
    for strategy in (None, *autoconv.available_strategies()):
        with pytest.raises(ValueError):
            autoconv.conv1d(arrays.x, arrays.w, **options, strategy=strategy)


def test_silence_under_a_transform(dtype):  # scipy/scipy#22390
    case = Case(np.repeat([[0, 1]], 2048, axis=1).astype(dtype), np.ones((1, 1, 256), dtype))
    for strategy in case.strategies():
        result = case.run(strategy)
        assert not result[0, :1793].any(), strategy
        case.check(result, strategy)


def test_integer_audio():  # numpy/numpy#17234
    case = Case(np.full((1, 2), 30000, np.int16), np.ones((1, 1, 2), np.int16))
    for strategy in case.strategies():
        assert_array_equal(case.run(strategy), np.int64([[60000]]), strategy or "", strict=True)


def test_integers_by_floats(dtype):  # scipy/scipy#7217
    check_literal(np.int16([1, 2, 3]), np.array([0.5, 0.25], dtype), [1, 1.75])


def test_int64_wrap_around():  # scipy/scipy#6076
    for strategy in (None, *Case(np.int64([[2]]), np.int64([[[2]]])).strategies()):
        with pytest.raises(OverflowError):
            autoconv.conv1d([[2]], [[[2**62]]], strategy=strategy)


@pytest.mark.parametrize("outputs", [2**15, 2**20])
def test_scratch_does_not_grow_with_length_times_taps(outputs, dtype):  # uxlfoundation/oneDNN#122
    case = Case(np.ones((1, outputs + 4095), dtype), np.ones((1, 1, 4096), dtype))
    # The full size takes the plain strategies seconds; the smaller is still 512 MiB of windows.
    for strategy in case.strategies() if outputs < 2**20 else (None, "direct", "fft"):
        Case(case.x[:, :5000], case.w).run(strategy)  # the compiler's memory is not scratch
        tracemalloc.start()
        try:
            result = case.run(strategy)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak - result.nbytes < 64 << 20, strategy
        assert result.shape == (1, outputs)
        assert np.abs(result / 4096 - 1).max() <= 1024 * np.finfo(dtype).eps, strategy


@pytest.mark.skipif(machine.usable_memory() < 15 << 30, reason="needs 5 GiB to spare")
def test_offsets_past_32_bits():  # scipy/scipy#10761
    case = Case(np.zeros((1, 2**29 + 8), np.float32), np.float32([[[2]]]))
    case.x[0, -1] = 1
    out = np.empty_like(case.x)
    for strategy in case.strategies():
        out.fill(nan)
        case.run(strategy, out=out)
        assert (out[0, -1], np.count_nonzero(out)) == (2, 1), strategy


@pytest.mark.parametrize("prepared", [False, True])
def test_new_lengths_leave_nothing_behind(prepared, rng):  # pytorch/pytorch#27971
    case = make((1, 1, 2, 10_002, 3))
    layer = case.prepare() if prepared else lambda x: autoconv.conv1d(x, case.w)
    for strategy in case.strategies():  # loading a kernel once is no leak
        case.run(strategy)
    cache = Path(os.environ["AUTOCONV_CACHE_DIR"])
    files, blocks = len(list(cache.rglob("*"))), []
    for lengths in rng.permutation(10_000).reshape(200, 50) + 3:
        for length in lengths:
            assert layer(case.x[..., :length]).shape == (1, 2, length - 2)
        blocks.append(sys.getallocatedblocks())
    # A bounded cache may fill during the first half; the second keeps under one object a length.
    assert max(blocks[100:]) - max(blocks[:100]) < 4000
    assert len(list(cache.rglob("*"))) - files < 100


def test_subnormal_weights_leave_the_floating_point_mode_alone(dtype):  # pytorch/pytorch#19651
    case, tiny = make((2, 12, 12, 400, 5), dtype), np.finfo(dtype).tiny
    case.w.reshape(-1)[::10] = tiny / 100
    for strategy in case.strategies():
        case.check(case.run(strategy), strategy)
        assert tiny / 4 * 4 == tiny, f"{strategy} left subnormals flushed to zero"
