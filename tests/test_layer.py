"""The Conv1d layer."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import Case

from autoconv import Conv1d, conv1d_backward

OPTIONS = {"stride": 2, "padding": 3, "dilation": 4, "groups": 2, "padding_mode": "reflect"}


def test_moving_sum():
    layer = Conv1d(1, 1, 3)
    layer.kernel[...] = 1
    assert_allclose(layer(np.arange(10).reshape(1, 1, 10)), [[np.arange(3, 25, 3)]], rtol=1e-12)


def test_defaults():
    layer = Conv1d(4, 6, 3)
    assert (layer.kernel.shape, layer.kernel.dtype, layer.bias) == ((6, 4, 3), np.float32, None)


def test_parameters_are_live(dtype, rng):
    layer = Conv1d(4, 6, 5, 2, 3, 4, 2, True, "reflect", dtype=dtype, rng=rng)
    assert (layer.kernel.shape, layer.bias.shape) == ((6, 2, 5), (6,))
    assert layer.kernel.dtype == layer.bias.dtype == dtype
    x = rng.standard_normal((2, 4, 90)).astype(dtype)
    for _ in range(2):
        Case(x, layer.kernel, layer.bias, OPTIONS).check(layer(x))
        layer.kernel[3, 1, 2] += 1
        layer.bias[4] -= 1
    layer.kernel = -layer.kernel
    Case(x[0], layer.kernel, layer.bias, OPTIONS).check(layer(x[0]))


def test_initial_weights_follow_the_generator_and_keep_the_scale():
    a, b, c = (Conv1d(32, 32, 5, rng=np.random.default_rng(seed)).kernel for seed in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.array_equal(a, c)
    assert 0.3 < a.std() * np.sqrt(32 * 5) < 2


@pytest.mark.parametrize("bias", [False, True])
def test_backward(bias, rng):
    layer = Conv1d(4, 6, 5, bias=bias, dtype=np.float64, rng=rng, **OPTIONS)
    x = rng.standard_normal((2, 4, 40))
    grad = rng.standard_normal(layer(x).shape)
    wanted = conv1d_backward(grad, x, layer.kernel, **OPTIONS)
    grad_input, grad_kernel, grad_bias = layer.backward(grad, x)
    assert_array_equal(grad_input, wanted[0])
    assert_array_equal(grad_kernel, wanted[1])
    assert_array_equal(grad_bias, wanted[2] if bias else None)


def test_gradient_descent_recovers_a_filter(rng):
    teacher, layer = (Conv1d(2, 3, 4, bias=True, rng=rng) for _ in range(2))
    x = rng.standard_normal((8, 2, 100), np.float32)
    target = teacher(x)
    for _ in range(40):
        _, grad_kernel, grad_bias = layer.backward((layer(x) - target) / target[:, 0].size, x)
        layer.kernel -= grad_kernel / 2
        layer.bias -= grad_bias / 2
    assert_allclose(layer.kernel, teacher.kernel, atol=1e-4)
    assert_allclose(layer.bias, teacher.bias, atol=1e-4)


def test_pickle(rng):
    layer, x = Conv1d(4, 6, 5, bias=True, rng=rng, **OPTIONS), rng.standard_normal((4, 40))
    result = layer(x)
    assert_array_equal(pickle.loads(pickle.dumps(layer))(x), result)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("in_channels", 0),
        ("out_channels", -1),
        ("kernel_size", 0),
        ("kernel_size", 2.5),
        ("stride", 0),
        ("padding", "most"),
        ("dilation", 0),
        ("groups", 3),
        ("groups", 4),
        ("padding_mode", "mirror"),
    ],
)
def test_bad_arguments_are_refused_on_construction(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        Conv1d(**{"in_channels": 4, "out_channels": 6, "kernel_size": 3, name: value})
