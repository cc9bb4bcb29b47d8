"""Streams of networks: several arguments, what is held, `out=`, and what is refused."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
from graphs import check_close, streamed
from test_fuse import CONV, DOWN, FUNCTIONS, UP, VALID, layer, normal

import autoconv
from autoconv import fuse

CAUSAL = layer(padding="causal", dilation=3)


def joined(parts):
    return np.concatenate(parts, -1)


@pytest.mark.parametrize(
    "name", ["centre crop", "u-net", "padding from the length", "booleans", "promotion"]
)
@pytest.mark.parametrize("size", [1, 5, 64, 50_000])
def test_joined_chunks_equal_the_whole(name, size):
    x = normal(2, 4, max(101, 2 * size + 3))
    check_close(streamed(fuse(FUNCTIONS[name]).stream(), x, lambda: size), FUNCTIONS[name](x))


def test_a_causal_network_has_no_delay():
    stream = fuse(lambda x: x + CAUSAL(np.tanh(CAUSAL(x)))).stream()
    assert [stream(normal(4, size)).shape for size in (1, 7, 0, 3)] == [
        (4, n) for n in (1, 7, 0, 3)
    ]
    assert stream.flush().shape == (4, 0)


@pytest.mark.parametrize(("first", "taps"), [(6, 1), (1, 3), (0, 1)])
def test_a_speaker_holds_for_the_whole_stream(first, taps):
    project = layer(taps=taps)

    def function(x, speaker):
        return CONV(UP(x) + np.tanh(project(speaker)))

    x, speaker, stream = normal(2, 4, 30), normal(2, 4, 1), fuse(function).stream()
    parts = [stream(x[..., :first], speaker), stream(x[..., first:9], speaker), stream(x[..., 9:])]
    with pytest.raises(ValueError, match="argument 2"):
        stream(x, -speaker)
    check_close(joined([*parts, stream.flush()]), function(x, speaker))
    check_close(joined([stream(x, -speaker), stream.flush()]), function(x, -speaker))


@pytest.mark.parametrize("first", [1, 3])
def test_signals_at_two_rates_keep_step(first):
    def function(frames, samples, mask):
        return (UP(frames) + CONV(samples)) * mask

    arrays, stream = (
        (normal(1, 4, 20), normal(1, 4, 40), normal(1, 1, 40) > 0),
        fuse(function).stream(),
    )
    parts = [
        stream(
            *(x[..., start * rate : stop * rate] for x, rate in zip(arrays, (1, 2, 2), strict=True))
        )
        for start, stop in ((0, first), (first, 4), (4, 20))
    ]
    with pytest.raises(ValueError, match="1:2:2"):
        stream(arrays[0], arrays[1][..., :5], arrays[2])
    check_close(joined([*parts, stream.flush()]), function(*arrays))


def test_one_sample_each_at_first_may_still_be_a_speaker():
    x, speaker, stream = normal(4, 9), normal(4, 1), fuse(lambda x, s: CONV(x + s)).stream()
    parts = [stream(x[:, :1], speaker), stream(x[:, 1:2]), stream(x[:, 2:], speaker)]
    check_close(joined([*parts, stream.flush()]), CONV(x + speaker))


@pytest.mark.parametrize(("taps", "stride", "padding", "length"), [(11, 11, 0, 55), (3, 2, 1, 41)])
def test_paths_that_meet_only_at_some_lengths(taps, stride, padding, length):
    down = layer(taps=taps, stride=stride, padding=padding)
    up = autoconv.prepare_transpose(normal(4, 4, taps), None, stride, padding)
    x, net = normal(1, 4, length), fuse(lambda x: x + up(down(x)))
    check_close(streamed(net.stream(), x, lambda: 7), x + up(down(x)))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_padding_after_a_layer_that_waits_for_its_own(size):
    waiting = layer(taps=7, dilation=5, padding="causal", padding_mode="reflect")

    def function(x):
        return np.pad(waiting(x), ((0, 0), (0, 0), (40, 0)), constant_values=0.5)

    x = normal(1, 4, 90)
    check_close(streamed(fuse(function).stream(), x, lambda: size), function(x))


def test_two_signals_one_sample_at_a_time():
    x, y, stream = normal(4, 9), normal(4, 9), fuse(lambda x, y: CONV(x) * y).stream()
    parts = [stream(x[:, t, None], y[:, t, None]) for t in range(9)]
    check_close(joined([*parts, stream.flush()]), CONV(x) * y)


@pytest.mark.parametrize("make", [UP.stream, fuse(UP).stream])
@pytest.mark.parametrize("order", "CF")
def test_out_may_be_too_long(make, order):
    x, stream, parts = normal(2, 4, 40), make(), []
    out = np.full((2, 4, 50), np.nan, np.float32, order)
    for chunk in np.split(x, 4, -1):
        with pytest.raises(ValueError, match="out has shape"):
            stream(chunk, out=out[..., :5])
        filled = stream(chunk, out=out)
        assert np.shares_memory(filled, out) and np.isnan(out[..., 21:]).all()
        parts.append(filled.copy())
    check_close(joined([*parts, stream.flush(out=out)]), UP(x))


def test_out_may_be_the_chunk_and_have_time_first():
    x = normal(1, 4, 60_000)
    check_close(fuse(CAUSAL).stream()(chunk := x.copy(), out=chunk), CAUSAL(x))
    outs = np.empty((1, 70_000, 4), np.float32), np.empty((1, 4, 70_000), bool)
    found = fuse(lambda x: (CAUSAL(x).mT, x > 0)).stream()(x, out=outs)
    check_close(found, (CAUSAL(x).mT, x > 0))


def test_long_kernels_inside_a_network():
    room = autoconv.prepare(normal(2, 4, 5000) / 100, padding="causal")

    def function(x):
        return np.tanh(room(CONV(x))) + x[:, :2]

    x = normal(1, 4, 12_000)
    check_close(streamed(fuse(function).stream(), x, lambda: 256), function(x))


def test_a_copy_goes_on_from_where_the_stream_is():
    function, x = FUNCTIONS["u-net"], normal(1, 4, 60)
    stream = fuse(function).stream()
    start = stream(x[..., :25])
    for each in deepcopy(stream), pickle.loads(pickle.dumps(stream)), stream:
        check_close(joined([start, each(x[..., 25:]), each.flush()]), function(x))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x - x.mean(-1, keepdims=True), "mean"),
        (lambda x: x / x.var((1, 2), keepdims=True), "var"),
        (layer(padding_mode="circular"), "conv1d with circular padding"),
        (layer(stride=2), "conv1d"),
        (lambda x: x - x[..., -1:], "slice of time"),
        (lambda x: x[..., : x.shape[-1] // 2], "in proportion"),
        (lambda x: np.concatenate([x, x], -1), "concatenate"),
        (lambda x: x / x.shape[-1], "divide"),
    ],
)
def test_what_needs_the_whole_signal_is_refused_by_name(function, name):
    with pytest.raises(ValueError, match=f"cannot be streamed.*{name}"):
        fuse(function).stream()(normal(1, 4, 20))


def test_it_is_refused_at_once_if_it_has_been_called():
    net = fuse(lambda x: x.mean(-1))
    net(normal(1, 4, 9))
    with pytest.raises(ValueError, match="mean"):
        net.stream()


def test_a_length_that_the_whole_network_refuses_is_refused_at_the_end():
    stream = fuse(lambda x: UP(DOWN(x)) + x).stream()
    stream(normal(1, 4, 21))
    with pytest.raises(ValueError, match="ended at a length"):
        stream.flush()
    x = normal(1, 4, 20)
    check_close(joined([stream(x), stream.flush()]), UP(DOWN(x)) + x)


@pytest.mark.parametrize("chunk", [normal(2, 4, 5), normal(4, 5), normal(1, 4, 5, dtype=float)])
def test_a_refused_chunk_does_not_disturb_the_signal(chunk):
    x, stream = normal(1, 4, 20), fuse(VALID).stream()
    first = stream(x[..., :9])
    with pytest.raises((ValueError, TypeError), match="a chunk has"):
        stream(chunk)
    check_close(joined([first, stream(x[..., 9:]), stream.flush()]), VALID(x))
