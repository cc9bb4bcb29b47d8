"""Subnormal numbers survive a calling thread that flushes them, and that thread keeps its mode."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import make

import autoconv
from autoconv import machine, signal

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(machine.isa().architecture != "x86_64", reason="x86's mode only")

TINY = np.float32(3e-40)
SCALES = {"float32": 1e-41, "float64": 1e-310, "complex64": 1e-41, "complex128": 1e-310}
KINDS = [
    ("float32", "float32"),
    ("float32", "float64"),
    ("float64", "float32"),
    ("float32", "float16"),
    ("float32", "int8"),
    ("complex64", "float32"),
    ("complex64", "complex128"),
    ("float32", "complex64"),
    ("complex128", "complex64"),
]


def flushes():
    return not (TINY * np.float32(2)).view(np.int32)


@contextmanager
def flush_mode():
    torch.set_flush_denormal(True)
    try:
        assert flushes()
        yield
        assert flushes(), "the caller's mode was not restored"
    finally:
        torch.set_flush_denormal(False)


def check_unchanged(compute):
    wanted = compute()
    assert not flushes()
    with flush_mode():
        result = compute()
    assert np.count_nonzero(wanted) > wanted.size / 2
    assert_array_equal(result, wanted, strict=True)


def tiny_case(shape, kinds, **options):
    """With a subnormal signal and bias."""

    def cast(array, kind):
        return (array if "complex" in kind else array.real).astype(kind)

    case, (x_kind, w_kind) = make(shape, "complex128", **options), kinds
    x, bias = (cast(array * SCALES[x_kind], x_kind) for array in (case.x, case.bias))
    return replace(case, x=x, w=cast(9 * case.w, w_kind), bias=bias)


@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("strategy", [None, "loops", "broadcast", "correlate", "im2col"])
def test_one_subnormal_sample(strategy, kind):
    x, w = np.full((1, 1), TINY), np.ones((1, 1, 1), kind)
    with flush_mode():
        y = autoconv.conv1d(x, w, strategy=strategy)
    assert y[0, 0] == TINY


def test_lists_of_mixed_scalars():
    with flush_mode():
        y = autoconv.conv1d([[1.0, 0.0]], [[[TINY, 1.0]]])
    assert y[0, 0] == TINY


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("kinds", KINDS, ids=" ".join)
def test_every_candidate(kinds, transposed):
    case = tiny_case((2, 3, 4, 40, 5), kinds, stride=2, transposed=transposed)
    for strategy in case.strategies():
        check_unchanged(lambda s=strategy: case.run(s))
        check_unchanged(lambda s=strategy: case.prepare(s)(case.x, out=case.blank()))


@pytest.mark.parametrize("taps", [5, 600])
@pytest.mark.parametrize("kinds", KINDS, ids=" ".join)
def test_streams(kinds, taps):
    case = tiny_case((1, 1, 1, 900, taps), kinds, padding="full")

    def streamed():
        stream = case.prepare().stream()
        return np.concatenate([*map(stream, np.split(case.x, 9, -1)), stream.flush()], -1)

    check_unchanged(streamed)


def test_weights_packed_under_flushing_stay_whole():
    w = np.full((1, 1, 600), TINY)
    with flush_mode():
        layer = autoconv.prepare(w)
        stream = layer.stream()
        layer(np.ones((1, 600)))
    for run in layer, stream:
        assert run(np.ones((1, 600)))[0, 0] == pytest.approx(600 * float(TINY), rel=1e-6, abs=0)


@pytest.mark.parametrize("kinds", KINDS, ids=" ".join)
def test_gradients(kinds):
    case = tiny_case((2, 3, 3, 40, 5), kinds)
    options = {"padding": 2, "padding_mode": "reflect"}
    arrays = case.x, np.ones_like(case.x), case.w
    for which in range(3):
        check_unchanged(lambda i=which: autoconv.conv1d_backward(*arrays, **options)[i])


@pytest.mark.parametrize("function", [signal.convolve, signal.correlate])
@pytest.mark.parametrize("kinds", KINDS, ids=" ".join)
def test_signal(kinds, function):
    case = tiny_case((1, 2, 1, 40, 5), kinds)
    check_unchanged(lambda: function(case.x[0, 0], case.w[0, 0]))
    check_unchanged(lambda: function(case.w[0], case.x[0], axis=-1))


def test_torch_tensors():
    x, w = torch.from_numpy(np.full((1, 64, 2), TINY / 100)), torch.ones(64, 64, 8)
    check_unchanged(lambda: autoconv.torch.conv_transpose1d(x, w, stride=2).numpy())


def test_mode_is_restored_after_an_error():
    with flush_mode(), pytest.raises(ValueError, match="input"):
        autoconv.conv1d(np.ones((2, 9)), np.ones((1, 1, 3)))
