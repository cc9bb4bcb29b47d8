"""Streams: joined, their outputs are the whole signal's, and none comes later than it must."""

import pickle
import tracemalloc
from copy import deepcopy
from dataclasses import replace
from itertools import chain, count

import numpy as np
import pytest
import reference
from problems import make, random_case, shape_id

import autoconv

STREAM_MODES = ("zeros", "reflect", "replicate")
FORMS = [
    {"padding": (5, 3), "stride": 2, "dilation": 2},
    {"padding": 4, "padding_mode": "reflect"},
    {"transposed": True, "stride": 2, "padding": (1, 2), "output_padding": 1},
]


def complete(case, seen):
    """How many outputs the first `seen` samples settle, whatever follows them."""
    options, taps = case.options, case.w.shape[-1]
    stride, dilation = options.get("stride", 1), options.get("dilation", 1)
    span = reference.span(taps, dilation)
    left, right = reference.pad_widths(options.get("padding", 0), seen, taps, stride, dilation)
    if case.transposed:
        uncropped = (seen - 1) * stride + span + options.get("output_padding", 0) - right
        return max(0, min(seen * stride, uncropped) - left)
    if options.get("padding_mode") == "reflect" and seen <= left:
        return 0  # the first output reads sample `left`
    return max(0, (left + seen - span) // stride + 1)


def feed(case, stream, sizes):
    """Stream the signal in chunks whose sizes are drawn from sizes(), and check the outputs."""
    parts, seen, returned = [], 0, 0
    while seen < case.x.shape[-1]:
        chunk = case.x[..., seen : seen + sizes()].copy()
        parts.append(stream(chunk))
        chunk.fill(np.nan)  # callers reuse their buffers
        seen, returned = seen + chunk.shape[-1], returned + parts[-1].shape[-1]
        assert not seen or returned == complete(case, seen), f"after {seen} samples of {case}"
    parts.append(stream.flush())
    assert {part.dtype for part in parts} == {case.expected.dtype}
    case.check(np.concatenate(parts, axis=-1), "stream")


def ragged(rng, longest=90):
    return lambda: rng.choice([0, 1, 1, 2, 7, rng.integers(longest), rng.integers(longest)])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_random_problems_in_random_chunks(seed, transposed):
    case = random_case(seed, transposed=transposed, modes=STREAM_MODES)
    if case.options["padding"] == "same":
        case.options["stride"] = 1
    feed(case, case.prepare().stream(), ragged(np.random.default_rng(seed)))


@pytest.mark.parametrize("seed", range(80))
def test_random_problems_in_runs_of_equal_chunks(seed):
    case = random_case(seed, transposed=False, modes=STREAM_MODES)
    if case.options["padding"] == "same":
        case.options["stride"] = 1
    case = replace(case, x=np.concatenate([case.x, -case.x, case.x], axis=-1))
    rng, stride = np.random.default_rng(seed), case.options["stride"]
    runs = ([stride * rng.choice([1, 2, 5, 70]) + rng.choice([0, 0, 1])] * 7 for _ in count())
    feed(case, case.prepare().stream(), chain.from_iterable(runs).__next__)


@pytest.mark.parametrize("bias", [False, True])
def test_a_copy_goes_on_from_where_the_stream_is(bias):
    case = make((2, 3, 4, 80, 5), padding=2, bias=bias)
    stream, chunks = case.prepare().stream(), np.split(case.x, 20, axis=-1)
    start = list(map(stream, chunks[:10]))
    for each in (deepcopy(stream), pickle.loads(pickle.dumps(stream)), stream):
        case.check(np.concatenate([*start, *map(each, chunks[10:]), each.flush()], axis=-1))


@pytest.mark.parametrize("mode", STREAM_MODES)
@pytest.mark.parametrize("padding", ["causal", "same", "full", (0, 9), (11, 2)], ids=str)
@pytest.mark.parametrize("length", [1, 3, 12, 30])
def test_padding_one_sample_at_a_time(length, padding, mode):
    case = make((2, 2, 3, length, 4), dilation=2, padding=padding, padding_mode=mode)
    feed(case, case.prepare().stream(), lambda: 1)


@pytest.mark.parametrize("size", [1, 4, 100])
@pytest.mark.parametrize(
    "options",
    [
        {"stride": 7, "padding": (1, 9)},
        {"stride": 7, "padding": (1, 9), "padding_mode": "reflect"},
        {"stride": 7, "transposed": True},
        {"stride": 7, "transposed": True, "padding": (16, 23), "output_padding": 6},
    ],
    ids=shape_id,
)
def test_stride_longer_than_the_kernel(options, size):
    case = make((1, 2, 2, 45, 2), **options)
    feed(case, case.prepare().stream(), lambda: size)


@pytest.mark.parametrize("options", FORMS, ids=shape_id)
def test_every_candidate(options, dtype, rng):
    case = make((2, 3, 4, 150, 5), dtype, data="mixed", **options)
    for strategy in case.strategies():
        feed(case, case.prepare(strategy).stream(), ragged(rng))


@pytest.mark.parametrize("kind", ["float16", "complex64", "longdouble"])
@pytest.mark.parametrize("options", FORMS, ids=shape_id)
def test_other_types(options, kind, rng):
    case = make((2, 3, 4, 80, 5), kind, **options)
    feed(case, case.prepare().stream(), ragged(rng))


@pytest.mark.parametrize("options", FORMS, ids=shape_id)
def test_flush_starts_a_new_signal(options, rng):
    case = make((2, 3, 4, 80, 5), **options)
    stream = case.prepare().stream()
    for x in (case.x, -case.x[:1, :, :31], case.x[1], case.x):
        feed(replace(case, x=x), stream, ragged(rng))


@pytest.mark.parametrize("options", FORMS, ids=shape_id)
def test_streams_of_one_layer_are_independent(options):
    case = make((2, 3, 4, 80, 5), **options)
    layer = case.prepare()
    streams = layer.stream(), layer.stream()
    parts = []
    for chunk in np.split(case.x, 8, axis=-1):
        parts.append(streams[0](chunk))
        streams[1](-chunk)
        layer(chunk)
    case.check(np.concatenate([*parts, streams[0].flush()], axis=-1))


@pytest.mark.parametrize("options", [{}, {"transposed": True, "padding": 6}], ids=shape_id)
def test_signal_too_short_for_any_output(options):
    case = make((2, 3, 4, 3, 9), **options)
    stream = case.prepare().stream()
    assert stream(case.x).shape == stream.flush().shape == (2, 4, 0)


@pytest.mark.parametrize("data", ["normal", "mixed"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1, 1, 7000, 3001), {"padding": "causal"}),
        ((2, 2, 2, 2500, 700), {"padding": "same", "padding_mode": "reflect", "groups": 2}),
        ((1, 2, 2, 5000, 1100), {"stride": 2, "dilation": 3, "padding": 500}),
        ((1, 1, 1, 3000, 2100), {"transposed": True, "stride": 2, "padding": 30}),
    ],
    ids=shape_id,
)
def test_long_kernels(shape, options, data, dtype, rng):
    case = make(shape, dtype, data=data, bias=data == "normal", **options)
    stream = case.prepare().stream()
    feed(case, stream, lambda: 256)
    feed(case, stream, ragged(rng, 1500))


@pytest.mark.parametrize(
    ("taps", "options"), [*[(5, form) for form in FORMS], (3000, {})], ids=shape_id
)
def test_state_is_bounded(taps, options):
    case = make((1, 1, 1, 2048, taps), "float64", **options)
    stream = case.prepare().stream()

    def held_after(chunks):
        for _ in range(chunks):
            stream(case.x)
        return tracemalloc.get_traced_memory()[0]

    held_after(10)
    tracemalloc.start()
    try:
        settled = held_after(20)
        growth = held_after(100) - settled
    finally:
        tracemalloc.stop()
    assert growth < 20 * case.x.nbytes


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"padding": 1, "padding_mode": "circular"}, "circular"),
        ({"padding": "same", "stride": 2}, "same"),
    ],
)
def test_what_a_stream_cannot_know_is_refused(options, word):
    layer = make((1, 1, 1, 9, 3), **options).prepare()
    with pytest.raises(ValueError, match=word):
        layer.stream()


@pytest.mark.parametrize("shape", [(2, 4, 5), (1, 3, 5), (5,)], ids=shape_id)
@pytest.mark.parametrize("options", FORMS, ids=shape_id)
def test_a_refused_chunk_does_not_disturb_the_signal(options, shape):
    case = make((2, 3, 4, 40, 5), **options)
    stream = case.prepare().stream()
    first = stream(case.x[..., :20])
    with pytest.raises(ValueError, match=r"chunk|input"):
        stream(np.ones(shape, np.float32))
    case.check(np.concatenate([first, stream(case.x[..., 20:]), stream.flush()], axis=-1))


def test_forced_strategy_on_a_window_that_only_a_one_tap_phase_reaches():
    case = make((1, 2, 2, 20, 3), transposed=True, stride=2, padding=1)
    feed(case, case.prepare("winograd").stream(), lambda: 1)


@pytest.mark.parametrize(
    ("first", "second", "result"), [("int16", "float32", "float32"), ("int64", "uint64", "int64")]
)
def test_chunks_of_two_dtypes_promote_as_the_whole_signal_would(first, second, result):
    stream = autoconv.prepare(np.int16([[[1, 1]]])).stream()
    stream(np.array([[1, 2]], first))
    y = stream(np.array([[3]], second))
    assert (y.tolist(), y.dtype) == ([[5]], result)
    if second == "uint64":
        with pytest.raises(OverflowError):
            stream(np.uint64([[2**64 - 1]]))
