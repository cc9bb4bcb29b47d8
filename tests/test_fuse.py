"""What `fuse` takes, what it refuses, and what it promises, each beside the plain function."""

import copy
import pickle
import tracemalloc
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import check_close, short_stretches
from numpy.testing import assert_array_equal
from processes import calling, run
from scipy.special import erf, expit

import autoconv
from autoconv import NotFusable, fuse
from autoconv.network import arena

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def layer(c_in=4, c_out=4, taps=3, **options):
    weight = normal(c_out, c_in, taps) / (c_in * taps) ** 0.5
    return autoconv.prepare(weight, normal(c_out), **{"padding": "same"} | options)


CONV, VALID, DOWN = layer(), layer(padding=0), layer(taps=4, stride=2, padding=1)
UP = autoconv.prepare_transpose(normal(4, 4, 4), normal(4), 2, 1)
COLUMN, MATRIX = normal(4, 1), normal(4, 6)
Pair = namedtuple("Pair", "first second")


def in_place(x):
    h = CONV(x)
    same = h
    h += x
    h *= np.float64(0.5)
    np.maximum(h, 0, out=h)
    return same


def in_place_oddly(x):
    h, picked = CONV(x), x[:, [1, 0]]
    same = np.astype(h, h.dtype, copy=False)
    same += 1
    picked *= 2
    return h, picked


def centre_crop(x):
    y = VALID(VALID(x))
    spare = (x.shape[-1] - y.shape[-1]) // 2
    return x[..., spare : spare + y.shape[-1]] + y + x[..., -y.shape[-1] :]


def to_whole_frames(x):
    extra = -x.shape[-1] % 8
    return DOWN(np.pad(x, ((0, 0), (0, 0), (2, extra)), "reflect"))


def spelt_out_norm(x):
    deviations = (h := CONV(x)) - h.mean(-1, keepdims=True)
    return deviations / np.sqrt((deviations**2).mean(-1, keepdims=True) + 1e-5)


def group_norm(x):
    groups = x.reshape(x.shape[0], 2, 2, x.shape[2])
    mean, spread = groups.mean((2, 3), keepdims=True), groups.std((2, 3), ddof=1, keepdims=True)
    return ((groups - mean) / spread).reshape(x.shape)


FUNCTIONS = {
    "identity": lambda x: x,
    "arithmetic": lambda x: (1 - x) * (x + COLUMN) / (2 + x * x) - -abs(x),
    "powers": lambda x: (
        x**2 + x**3 + x**4 + abs(x) ** 0.5 + abs(x) ** 1.7 + 2**x + (x * x + 1) ** -1
    ),
    "functions": lambda x: np.exp(x) + np.log(abs(x)) + np.sin(x) * np.cos(x) + erf(x) * expit(x),
    "masks": lambda x: np.where((x > 0) & ~(x >= 1) | (x == x[:, :1]), x, 0) * (x != 2),
    "booleans": lambda x: (x > 0, np.logical_and(x, x < 1), (x < 0) + (x < 1), (x > 0) == 1),
    "clips": lambda x: np.clip(x, -1, COLUMN) + x.clip(0) + np.clip(x, None, 1) + np.minimum(x, 0),
    "promotion": lambda x: (CONV(x / np.sqrt(2)), (x > np.float64(0)) * x, x.astype(float) + 1),
    "narrowing": lambda x: CONV((x * np.float64(2)).astype(np.float32)),
    "in place": in_place,
    "centre crop": centre_crop,
    "u-net": lambda x: np.concatenate([(y := UP(DOWN(x))), x[..., : y.shape[-1]]], 1),
    "padding from the length": to_whole_frames,
    "padding of channels": lambda x: np.pad(x, ((0, 0), (1, 2), (3, 0)), constant_values=7),
    "joined in time": lambda x: np.concatenate([x[..., :3], -x, x[..., ::2]], -1),
    "halves of time": lambda x: np.split(np.repeat(x, 2, -1), 2, -1),
    "picked channels": lambda x: x[:, [3, 0, 1]] + x[:, 2, None] + np.flip(x, 1)[:, 1:],
    "time first": lambda x: x.transpose(2, 0, 1) @ MATRIX,
    "classifier": lambda x: (CONV(x).mean(-1) @ MATRIX + 1, x[:, :, -1] @ MATRIX[:, 0]),
    "layer norm": lambda x: (h := x.mT) / np.sqrt(h.var(-1, keepdims=True) + 1) * COLUMN[:, 0],
    "spelt-out norm": spelt_out_norm,
    "group norm": group_norm,
    "extremes": lambda x: (x.max((1, 2)), x.min(1), np.sum(x, -1) / x.shape[-1]),
    "spread over time": lambda x: np.repeat(x.mean(-1, keepdims=True), x.shape[-1], -1),
    "like": lambda x: CONV(np.ones_like(x)) + np.full_like(x, 3),
    "one-shot layer": lambda x: autoconv.conv1d(x, MATRIX.T[..., None], stride=3, padding="same"),
    "spread by broadcasting": lambda x: np.concatenate(
        [x, np.broadcast_to(x[..., :1], x.shape)], 1
    ),
    "stacked": lambda x: np.stack([x, -x], 2).reshape(x.shape[0], 8, x.shape[2]),
    "statistics in float64": lambda x: np.dot(x.mT.mean(1, np.float64), MATRIX),
    "in place on views and scalars": in_place_oddly,
    "containers": lambda x: Pair(x + 1, COLUMN),
    "the same twice": lambda x: [(h := CONV(x)), h],
    "a network inside": lambda x: fuse(CONV)(x) + x,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_equals_the_plain_function(name, dtype):
    function = FUNCTIONS[name]
    net = fuse(function)
    for batch, length in (1, 10), (3, 37), (2, 2500), (0, 12):
        x = normal(batch, 4, length, dtype=dtype)
        check_close(net(x), function(x))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x[0],
        lambda x: x[..., ::-2],
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: np.ascontiguousarray(x.mT).mT,
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: x.astype(float).tolist(),
    ],
)
def test_arrays_as_users_have_them(arrange):
    def function(x):
        return CONV(np.tanh(x)) + np.mean(x, -1, keepdims=True) - np.var(x, -2, keepdims=True)

    net, x = fuse(function), normal(2, 4, 3000)
    for given in x, arrange(x), arrange(-x):
        check_close(net(given), function(given))


def test_arguments_broadcast_and_none_is_fixed():
    def function(x, speaker, mask, gain):
        return (CONV(x) + CONV(speaker)) * mask * (gain / 2), speaker * 2

    net = fuse(function)
    for batch, length, speakers, gain in (2, 30, 2, 0.5), (1, 1, 1, 2), (3, 50, 1, np.float32(3)):
        mask = normal(batch, 1, length) > 0
        arguments = normal(batch, 4, length), normal(speakers, 4, 1), mask, gain
        check_close(net(*arguments), function(*arguments))


def test_scalars_and_one_item():
    def function(x, gain):
        mean = same = x.mean()
        mean += 1
        gain /= 10
        return (x * same * gain).sum((1, 2)).squeeze(), mean

    x = normal(1, 4, 9)
    np.testing.assert_allclose(fuse(function)(x, gain=2.0), function(x, 2.0), 1e-5)


def test_a_speaker_is_spread_over_a_signal_of_one_sample_too():
    def function(x, speaker):
        return np.concatenate([x, np.repeat(speaker, x.shape[-1], -1)], 1)

    net, speaker = fuse(function), normal(2, 3, 1)
    for x in normal(2, 4, 1), normal(2, 4, 6):
        check_close(net(x, speaker), function(x, speaker), 0)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_a_reader_may_pass_the_end_of_its_slice(mode):
    def function(x):
        h = np.tanh(x)
        padded = np.pad(h[..., :-900], ((0, 0), (0, 0), (0, 900)), mode)
        return padded + h, np.concatenate([(g := -x)[..., :1], g], -1)

    with short_stretches(64):
        check_close(fuse(function)(x := normal(1, 2, 3000)), function(x))


def test_sizes_are_checked_at_every_call():
    net = fuse(lambda x, y: VALID(x) + y)
    net(normal(1, 4, 12), normal(1, 4, 10))
    x, y = normal(1, 4, 3), normal(1, 4, 10)
    check_close(net(x, y), VALID(x) + y)  # one output, which broadcasts
    with pytest.raises(ValueError, match=r"\(1, 4, 11\) and \(1, 4, 10\)"):
        net(normal(1, 4, 13), y)
    with pytest.raises(ValueError, match="too short"):
        net(normal(1, 4, 2), y)
    with pytest.raises(ValueError, match="has 5 channels"):
        net(normal(1, 5, 12), y)
    with pytest.raises(ValueError, match="batch sizes"):
        net(normal(2, 4, 12), normal(3, 4, 10))


def test_slices_clamp_as_numpy_does():
    def function(x):
        return x[..., 5:], x[..., :7], x[..., -3:], x[..., : -(x.shape[-1] % 3)]

    net = fuse(function)
    for length in range(12, -1, -1):
        check_close(net(x := normal(1, 2, length)), function(x), 0)


def stale_view(x):
    h = x + 1
    half = h[:, :2]
    h += 1
    return half


def assigns(x):
    h = x + 1
    h[:, 0] = 0
    return h


def writes_to_argument(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.mean((1, 2)) > 0 else -x, "branching on a value"),
        (lambda x: x if x.shape[-1] > 9 else -x, "branching on the length"),
        (lambda x: x[..., : min(x.shape[-1], 9)], "branching on the length"),
        (lambda x: x + np.zeros(x.shape), "fixed number"),
        (lambda x: np.cumsum(x, -1), "cumsum"),
        (lambda x: x.argmax(1), "argmax"),
        (np.arctan, "arctan"),
        (np.add.reduce, "add.reduce"),
        (np.asarray, "asarray"),
        (lambda x: x.mean(), "mean over the batch"),
        (lambda x: x[1], "along the batch"),
        (lambda x: x[..., ::-1], "reversing time"),
        (lambda x: x[x > 0], "indexing with an array"),
        (lambda x: x.reshape(x.shape[0], 8, -1), "reshaping"),
        (lambda x: x @ x.mT, "constant matrix"),
        (lambda x: 1 - (x > 0), "int64"),
        (lambda x: np.pad(x, 1, "symmetric"), "symmetric"),
        (lambda x: {"y": x}, "not dict"),
        (stale_view, "changed in place"),
        (assigns, "assigning"),
        (writes_to_argument, "writing to an argument"),
    ],
)
def test_refusals_name_the_cause(function, words):
    x = normal(2, 4, 20)
    with pytest.raises(NotFusable, match=words):
        fuse(function)(x)


@pytest.mark.parametrize("x", [np.ones((1, 4, 9), int), np.ones((1, 1, 4, 9)), None, "x"])
def test_bad_arguments_are_named(x):
    with pytest.raises((TypeError, ValueError), match="argument 2"):
        fuse(np.add)(normal(1, 4, 9), x)


def test_constants_are_copied_and_results_are_fresh():
    scale = np.ones((4, 1), np.float32)
    net, x = fuse(lambda x: (x * scale, x, scale)), normal(1, 4, 9)
    first = net(x)
    scale[:], first[2][:] = 5, 9
    second = net(normal(1, 4, 20))
    assert_array_equal(first[0], x)
    assert_array_equal(second[2], 1)
    assert not any(np.shares_memory(y, other) for y in first for other in (x, scale, *second))


def test_folding_keeps_the_accuracy_rules():
    mask = (RNG.random((1, 1, 20_000)) < 0.995).astype(np.float32)
    box = autoconv.prepare(np.ones((1, 1, 100), np.float32))
    windows = np.convolve(mask[0, 0], np.ones(100), "valid") == 100
    assert_array_equal(fuse(lambda x: box(x) / 100 == 1)(mask)[0, 0], windows)
    assert_array_equal(fuse(lambda x: box(x) + 0.5 == 100.5)(mask)[0, 0], windows)
    x = normal(1, 4, 999) + 1e5
    check_close(fuse(lambda x: CONV(x - 1e5))(x), CONV(x - 1e5), 20)


def batch_norm(h):
    return (h - COLUMN) * abs(COLUMN) + 0.5


GROUPED = autoconv.prepare_transpose(normal(4, 2, 4), normal(4), 2, groups=2)
WIDE, STRIDED, FULL = layer(16, 4), layer(stride=2, padding=0), normal(1, 4, 30)
WIDE_UP = autoconv.prepare_transpose(normal(128, 2, 4), normal(4), 2, groups=2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: batch_norm(GROUPED(x)),
        lambda x: batch_norm(WIDE_UP(np.sin(np.repeat(x, 32, 1)))),
        lambda x: (batch_norm(h := CONV(x)), np.maximum(h, 0)),
        lambda x: (np.maximum(h := CONV(x) * 2, 0), h),
        lambda x: CONV(x) + FULL,
        lambda x: CONV(batch_norm(x)) + CONV(expit(x)),
        lambda x: STRIDED(np.pad(x, ((0, 0), (0, 0), (1, 1)))),
        lambda x: CONV(x[..., 2:-1]),
        lambda x: CONV(np.pad(x, ((0, 0), (0, 0), (1, 3)), "edge")),
        lambda x: CONV(x) * np.float32([[0], [np.inf], [1e30], [np.nan]]),
    ],
)
def test_folding_changes_no_readers_value(function):
    x = normal(2, 4, 30)
    with np.errstate(all="ignore"):
        check_close(fuse(function)(x), function(x))


def test_explain_says_what_is_fused():
    def function(x):
        h = batch_norm(WIDE(np.pad(x, ((0, 0), (0, 0), (1, 1)))))
        return np.tanh(h) * h / np.sqrt(2)

    explanation = fuse(function, strategy="loops").explain(normal(1, 16, 100))
    first, second, *_ = explanation.steps
    assert first.text.endswith("with pad, subtract, multiply, add folded in")
    assert (first.strategy, first.shape, second.text) == ("loops", (1, 4, 102), "tanh, multiply")
    assert explanation.seconds > 0 < second.bytes <= explanation.bytes
    assert "divide promotes float32 to float64" in str(explanation)


def test_long_sums_keep_their_digits():
    x = normal(1, 2, 3_000_000) + 100
    for given in x, np.ascontiguousarray(x.mT).mT:
        mean, variance = fuse(lambda x: (x.mean(-1), x.var(-1)))(given)
        np.testing.assert_allclose(mean, x.mean(-1, np.float64), 1e-6)
        np.testing.assert_allclose(variance, x.var(-1, np.float64), 1e-5)


def test_nan_and_inf_pass_as_in_numpy():
    def function(x):
        sizes = x.max(-1), x.min(1), x.mean(-1), x.var(1)
        return np.maximum(x, 0), np.clip(x, 0, 1), np.where(x > 0, x, x * 0.1), x > 0, *sizes

    x = normal(3, 4, 40)
    x[0, 1, 5], x[1, 2, 39], x[2, 0, 0] = np.nan, np.inf, -np.inf
    with np.errstate(all="ignore"):
        check_close(fuse(function)(x), function(x))


@fuse(strategy="direct")
def decorated(x):
    return x + CONV(np.tanh(x))


def test_pickles_decorated_or_not():
    x = normal(1, 4, 30)
    for net in decorated, fuse(lambda x: CONV(x) * 2):
        assert_array_equal(pickle.loads(pickle.dumps(net))(x), net(x))
    assert pickle.loads(pickle.dumps(decorated)).explain(x).steps[1].strategy.startswith("direct")


class Model:
    def __init__(self, gain):
        self.gain = gain
        self.of_method, self.of_closure = fuse(self.scale), fuse(lambda x: self.scale(x))

    def scale(self, x):
        return x * self.gain

    @fuse
    def forward(self, x):
        return self.scale(x)


class Doubled(Model):
    @fuse
    def forward(self, x):
        return 2 * super().forward(x)


def test_a_model_holds_its_networks():
    one, model = np.ones(1), Doubled(3)
    assert [each.forward(one).item() for each in (Model(2), model, model)] == [2, 6, 6]
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert [net(one).item() for net in (other.forward, other.of_method, other.of_closure)] == [
            6,
            3,
            3,
        ]
    other = copy.copy(model)
    other.gain = 5
    assert (other.forward(one).item(), model.forward(one).item()) == (10, 6)


def test_threads_share_a_network():
    net, inputs = fuse(group_norm), [normal(2, 4, length) for length in (50, 30_000, 999, 7) * 8]
    with ThreadPoolExecutor(4) as executor:
        for found, x in zip(executor.map(net, inputs), inputs, strict=True):
            check_close(found, group_norm(x))


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_any_number_of_threads(threads):
    usual, function = autoconv.get_num_threads(), FUNCTIONS["u-net"]
    autoconv.set_num_threads(threads)
    try:
        with short_stretches(50):
            for batch in 1, 5:
                check_close(fuse(function)(x := normal(batch, 4, 3000)), function(x))
    finally:
        autoconv.set_num_threads(usual)


def test_memory_does_not_grow_with_the_length():
    def peak(length):
        net = fuse(lambda x: (CONV(h := np.tanh(UP(CONV(x))))[:, :1], DOWN(h)[:, :1]))
        return net.explain(np.broadcast_to(np.float32(0), (1, 4, length))).bytes

    assert peak(10**9) == peak(10**7) < 1 << 23


def test_a_call_allocates_only_its_result_and_a_large_arena_is_not_kept(monkeypatch):
    x, net = normal(1, 4, 50_000), fuse(lambda x: spelt_out_norm(x).max(-1))
    net(x)
    tracemalloc.start()
    try:
        net(x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 10
        monkeypatch.setattr(arena, "KEPT_BYTES", x.nbytes // 2)
        net(x), net(x)
        held, peak = tracemalloc.get_traced_memory()
        assert 10 * held < x.nbytes < peak
    finally:
        tracemalloc.stop()


def interrupted_network():
    import signal
    import time

    slow = autoconv.prepare(normal(4, 4, 4001), padding="same", strategy="loops")
    net, x = fuse(lambda x: slow(np.tanh(slow(x)))), np.ones((1, 4, 4_000_000), np.float32)
    short = net(x[..., :50])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        net(x)
    assert time.process_time() - start < 10  # the whole call takes minutes
    assert_array_equal(net(x[..., :50]), short)


def test_ctrl_c_interrupts_it():
    run(calling(interrupted_network))
