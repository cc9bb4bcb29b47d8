"""conv1d_backward, against PyTorch's autograd, finite differences and the accuracy rules."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from problems import LAYOUTS, MODES, NAMED_PADDINGS, Case, make, random_case, shape_id

import autoconv


def upstream(case):
    """A random gradient of the output."""
    return np.random.default_rng(1).standard_normal(case.run().shape).astype(case.x.dtype)


def backward(case, grad):
    return autoconv.conv1d_backward(grad, case.x, case.w, **case.options)


def assert_gradients(results, wanted, dtype):
    for name, result, exact in zip(("input", "weight", "bias"), results, wanted, strict=True):
        assert (result.shape, result.dtype) == (exact.shape, dtype), name
        tolerance = 1024 * np.finfo(dtype).eps * np.abs(exact).max(initial=1)
        assert_allclose(result, exact, rtol=0, atol=tolerance, err_msg=f"grad_{name}")


def check_against_autograd(case):
    torch = pytest.importorskip("torch")
    options, grad, length = dict(case.options), upstream(case), case.x.shape[-1]
    padding, mode = options.pop("padding", 0), options.pop("padding_mode", "zeros")
    steps = options.get("stride", 1), options.get("dilation", 1)
    widths = reference.pad_widths(padding, length, case.w.shape[-1], *steps)
    # PyTorch limits the width of most modes, so pad by indexing, with a zero at index 0.
    index = np.pad(np.arange(1, length + 1), widths, reference.NUMPY_MODES[mode])
    arrays = case.x, case.w, np.zeros(len(case.w))
    x, w, bias = (torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays)
    y = torch.conv1d(torch.nn.functional.pad(x, (1, 0))[..., index], w, bias, **options)
    wanted = torch.autograd.grad(y, (x, w, bias), torch.from_numpy(grad).double())
    assert_gradients(backward(case, grad), [each.numpy() for each in wanted], case.x.dtype)


@pytest.mark.parametrize("seed", range(80))
def test_random_problems_against_autograd(seed):
    check_against_autograd(random_case(seed, transposed=False, data="normal"))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4, 33, 47, 900, 3), {"padding": 1}),
        ((2, 48, 48, 700, 7), {"groups": 48, "padding": "causal"}),
        ((2, 16, 24, 1001, 10), {"stride": 5, "groups": 2}),
        ((300, 3, 3, 50, 3), {}),
        ((1, 1, 2, 9000, 500), {"padding": "same", "padding_mode": "reflect"}),
        ((5, 16, 24, 128, 128), {}),
        ((3, 16, 24, 105, 100), {"stride": 2}),
        *[
            ((2, 16, 16, f, 3), {"dilation": 256, "padding": 256, "padding_mode": m})
            for f in (2, 100, 256, 257, 700)
            for m in MODES
        ],
        *[((2, 2, 3, f, 4), {"padding": (9, 7), "padding_mode": m}) for f in (1, 3) for m in MODES],
    ],
    ids=shape_id,
)
def test_large_sizes_and_wide_padding_against_autograd(shape, options, dtype):
    check_against_autograd(make(shape, dtype, **options))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", [*NAMED_PADDINGS, 1, (13, 0)], ids=str)
@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (3, 2, 2)])
def test_against_finite_differences(stride, dilation, groups, padding, mode):
    options = {"stride": stride, "dilation": dilation, "groups": groups, "padding_mode": mode}
    case = make((2, 2, 4, 10, 3), "float64", padding=padding, **options)
    grad, wanted = upstream(case), []
    base = case.run()
    for array in (case.x, case.w, case.bias):
        slopes = np.empty_like(array)
        for at, value in np.ndenumerate(array):
            array[at] = value + 1  # the output is linear in each argument: any step is exact
            slopes[at] = np.vdot(case.run() - base, grad)
            array[at] = value
        wanted.append(slopes)
    assert_gradients(backward(case, grad), wanted, case.x.dtype)


@pytest.mark.parametrize("data", ["spikes", "silence", "nan", "inf"])
def test_grad_input_obeys_the_accuracy_rules(data, dtype):
    options = {"stride": 2, "padding": 2, "groups": 2}
    scatter = make((2, 6, 4, 200, 7), dtype, transposed=True, bias=False, data=data, **options)
    x = np.ones(scatter.expected.exact.shape, dtype)
    scatter.check(autoconv.conv1d_backward(scatter.x, x, scatter.w, **options)[0])


def test_grad_weight_ignores_samples_that_no_output_reads(dtype):
    case = make((2, 3, 4, 203, 2), dtype, stride=4)
    grad = upstream(case)
    wanted = backward(case, grad)
    case.x[..., 2::4] = np.nan
    assert_gradients(backward(case, grad), wanted, dtype)


def test_long_sums_do_not_drift(dtype):
    case = Case(np.full((40, 2, 5002), 0.1, dtype), np.ones((2, 2, 3), dtype))
    _, grad_weight, grad_bias = backward(case, np.full((40, 2, 5000), 0.3, dtype))
    assert_allclose(grad_weight, 200_000 * 0.03, rtol=1024 * np.finfo(dtype).eps)
    assert_allclose(grad_bias, 200_000 * 0.3, rtol=1024 * np.finfo(dtype).eps)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, dtype):
    case = make((2, 4, 6, 50, 3), dtype, stride=2, padding=2, padding_mode="replicate", groups=2)
    grad, move = upstream(case), LAYOUTS[layout]
    assert_gradients(backward(case.map(move), move(grad)), backward(case, grad), dtype)


def test_unbatched_input(dtype):
    case = make((1, 4, 6, 50, 3), dtype, padding=1)
    check_against_autograd(replace(case, x=case.x[0]))


def test_empty_batch_gives_zero_gradients(dtype):
    case = make((0, 3, 4, 10, 3), dtype)
    wanted = case.x, np.zeros_like(case.w), np.zeros_like(case.bias)
    assert_gradients(backward(case, upstream(case)), wanted, dtype)


def test_integers_are_exact():
    big = 2**55 + 1
    results = autoconv.conv1d_backward([[1, big]], [[1, 2, 3]], [[[1, 10]]])
    wanted = [[1, 10 + big, 10 * big]], [[[1 + 2 * big, 2 + 3 * big]]], [1 + big]
    for result, exact in zip(results, wanted, strict=True):
        assert_array_equal(result, np.int64(exact), strict=True)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_folding_wide_padding_does_not_drift(mode, dtype):
    x, w, width = np.ones((2, 3), dtype), np.ones((2, 2, 1), dtype), 300_000
    grad = np.full((2, 3 + 2 * width), 0.05, dtype)
    copies = np.bincount(np.pad(np.arange(3), width, reference.NUMPY_MODES[mode]))
    result = autoconv.conv1d_backward(grad, x, w, padding=width, padding_mode=mode)[0]
    assert_allclose(result, [0.1 * copies] * 2, rtol=1024 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("grad", "weight", "options", "wanted"),
    [
        ([2**62, 1 - 2**62], [4], {"padding": (1, 0), "padding_mode": "replicate"}, [4]),
        ([2**62, 5, -(2**62)], [-4], {"padding": 1, "padding_mode": "circular"}, [-20]),
        ([2**40], [2**40, 3], {"padding": (1, 0), "stride": 2}, [3 * 2**40]),
    ],
)
def test_integers_may_overflow_on_padding(grad, weight, options, wanted):
    result = autoconv.conv1d_backward([grad], [[0]], [[weight]], **options)[0]
    assert_array_equal(result, np.int64([wanted]), strict=True)


def test_integers_that_overflow_once_folded_are_refused():
    with pytest.raises(OverflowError):
        autoconv.conv1d_backward([[2**61] * 3], [[0]], [[[2]]], padding=1, padding_mode="replicate")


@pytest.mark.parametrize(
    "shape", [(2, 4, 7), (2, 4, 9), (2, 3, 8), (1, 4, 8), (4, 8)], ids=shape_id
)
def test_grad_output_of_the_wrong_shape(shape):
    with pytest.raises(ValueError, match="grad_output"):
        backward(make((2, 3, 4, 10, 3)), np.ones(shape, np.float32))
