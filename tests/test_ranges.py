"""One plan serves a range of lengths, and nothing depends on which of them came first."""

import gc
import tracemalloc
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import make, random_case, shape_id

import autoconv
from autoconv import dispatch, signal
from autoconv.gradients import weight_gradient
from autoconv.problem import Problem, range_top
from autoconv.strategies import STRATEGIES, base
from autoconv.table import storage
from autoconv.table.storage import Entry, Timing
from autoconv.tuning import ledger

pytest_plugins = "caches"

LENGTHS = range(1040, 1130, 7)  # all in one range, with room for a kernel and its padding
FORMS = [
    {"padding": "same", "padding_mode": "reflect"},
    {"stride": 2, "dilation": 3, "padding": (5, 4)},
    {"transposed": True, "stride": 3, "padding": (2, 4)},
    {"dtype": "float16", "padding": 3},
    {"dtype": "complex64", "transposed": True, "stride": 2},
]


@pytest.fixture
def choices(monkeypatch):
    """The problems that the dispatcher chooses for, and its choices, from a fresh start."""
    made, choose = [], dispatch.choose

    def noting(p, settings):
        strategy = choose(p, settings)
        made.append((p, strategy.name))
        return strategy

    dispatch.forget()
    monkeypatch.setattr(dispatch, "choose", noting)
    return made


def shortened(case, length):
    return replace(case, x=case.x[..., :length].copy())


@pytest.mark.parametrize("stride", [1, 2, 7])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_range_covers_its_lengths_closely(stride, transposed):
    tops = set()
    for length in range(9, 4000):
        outputs = length * stride + 5 if transposed else (length - 9) // stride + 1
        top = range_top(length, outputs, stride, transposed)
        assert length <= top[0] < 1.125 * length + 2 * stride
        assert outputs <= top[1] <= 1.125 * outputs
        assert range_top(*top, stride, transposed) == top
        tops.add(top)
    assert len(tops) < 150


@pytest.mark.parametrize("options", FORMS, ids=shape_id)
def test_new_lengths_are_not_planned(options, choices):
    case = make((2, 4, 6, LENGTHS[-1], 7), **options)
    for length in LENGTHS[:3]:  # a stride's residues may fall in two ranges
        shortened(case, length).run()
    choices.clear()
    for length in LENGTHS[3:]:
        each = shortened(case, length)
        each.check(each.run())
    assert not choices


@pytest.mark.parametrize("taps", [3, 400])
def test_integers_over_a_range(taps, rng):
    x, w = rng.integers(-(2**40), 2**40, LENGTHS[-1]), rng.integers(-999, 999, taps)
    for length in LENGTHS:
        assert_array_equal(signal.convolve(x[:length], w), np.convolve(x[:length], w))


def test_signals_streams_and_gradients_are_not_planned_again(choices, rng):
    x, w = rng.standard_normal((2, 3, LENGTHS[-1])), rng.standard_normal((3, 3, 5))
    stream = autoconv.prepare(w, padding="causal").stream()
    planned = []
    for length in LENGTHS:
        part = x[..., :length]
        assert_allclose(signal.convolve(part[0, 0], w[0, 0]), np.convolve(part[0, 0], w[0, 0]))
        autoconv.conv1d_backward(part, part, w, padding=2)
        stream(part)
        planned.append(len(choices))
    assert planned[0] == planned[-1] > 0


@pytest.mark.parametrize("options", FORMS, ids=shape_id)
def test_bits_do_not_depend_on_which_length_came_first(options):
    case = make((1, 24, 24, 1500, 7), **options)
    cases = [shortened(case, length) for length in (1030, 1100, 1152, 1500, 300)]
    results = []
    for order in cases, cases[::-1]:
        dispatch.forget()
        layer = case.prepare()
        results.append([layer(each.x) for each in order])
    for first, last in zip(results[0], results[1][::-1], strict=True):
        assert_array_equal(first, last)


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(("taps", "dilation"), [(5, 1), (3, 40), (520, 1)])
@pytest.mark.parametrize("threads", [1, 2])
def test_every_plan_takes_shorter_arrays(groups, taps, dilation, threads):
    case = make((3, 4, 4, 1500, taps), data="spikes", groups=groups, dilation=dilation)
    reach, channels = (taps - 1) * dilation, 4 // groups
    p = Problem(3, groups, channels, channels, 1500, 1500 - reach, taps, 1, dilation)
    cases = [shortened(case, reach + outputs) for outputs in (1, 17, 700)]
    for strategy in dispatch.applicable(p):
        plan = strategy.plan(p, threads)
        packed = plan.pack(case.w, case.bias)
        for each in cases:
            y = each.blank()
            plan.run(each.x, packed, y)
            each.check(y, strategy.name)


@pytest.mark.parametrize("strategy", ["direct:dot", "direct:time", "winograd:6", "fft:2x"])
def test_weight_gradients_over_a_range(strategy, rng):
    for length in (1030, 1151, 1090, 70, 67):
        x, grad = rng.standard_normal((3, 2, length)), rng.standard_normal((3, 4, length - 2))
        p = Problem(3, 1, 2, 4, length, length - 2, 3, dtype=x.dtype)
        windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=2)
        expected = np.einsum("not,nctk->ock", grad, windows)
        assert_allclose(weight_gradient(p, grad, x, strategy=strategy), expected, atol=1e-10)


def test_a_table_entry_inside_a_range_wins_for_its_length_alone(cache, choices):
    case = make((1, 16, 16, 1100, 3))
    entry = Entry({"broadcast": Timing(9, 9), "direct:time": Timing(30, 30)}, own=True)
    ledger.add({case.explain().bucket: entry}, storage.Table(), [])
    dispatch.forget()
    choices.clear()
    for length in (1099, 1100, 1098):
        shortened(case, length).run()
    assert [name == "broadcast" for _, name in choices] == [False, True]


def test_memory_stops_growing_with_lengths(rng):
    x, w = rng.standard_normal((2, 4, 9000), np.float32), rng.standard_normal((4, 4, 3), np.float32)

    def held_after(lengths):
        for length in lengths:
            part = x[..., :length]
            autoconv.conv1d_backward(autoconv.conv1d(part, w), part, w)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(range(4100, 8192, 100))  # loads the kernels
    tracemalloc.start()
    try:
        first, second = held_after(range(4100, 6200)), held_after(range(6200, 8192))
    finally:
        tracemalloc.stop()
    assert second - first < 1 << 19 and second < 1 << 23


def test_older_packed_forms_share_a_budget(monkeypatch):
    case, p = make((1, 16, 16, 200, 5)), Problem(1, 1, 16, 16, 200, 196, 5)
    small, medium, large = (STRATEGIES[f"winograd:{size}"].plan(p, 1) for size in (4, 6, 8))
    monkeypatch.setattr(base, "OLDER_FORMS", small.packed_bytes)
    one, other = (base.Weights(case.w, case.bias) for _ in range(2))
    older, newest = one.packed_for(small), one.packed_for(large)
    assert one.packed_for(small) is older
    other.packed_for(small), other.packed_for(medium)
    assert one.packed_for(large) is newest
    assert one.packed_for(small) is not older


@pytest.mark.parametrize("seed", range(150))
def test_the_explained_tree_has_the_calls_own_choices(seed, choices):
    kind = ("float32", "float16", "complex64", "complex128", "int16")[seed % 5]
    case = random_case(seed, dtype=kind, data="normal")
    plan = case.explain().plan
    outlined = set(plan.choices())
    dispatch.forget()
    choices.clear()
    case.run()
    # Integer arithmetic needs its children only for large numbers.
    assert set(choices) <= outlined if "integer" in str(plan) else set(choices) == outlined


@pytest.mark.parametrize("options", [*FORMS, {"dtype": "int64"}], ids=shape_id)
def test_explaining_links_no_kernel(options, monkeypatch):
    dispatch.forget()
    monkeypatch.delattr("autoconv.runtime.linker.address")
    explanation = make((2, 4, 6, 900, 7), **options).explain()
    assert f"{explanation.strategy}, planned for" in str(explanation.plan)
    assert str(explanation.plan).splitlines()[0] in str(explanation)


@pytest.mark.parametrize("seed", range(40))
def test_steps_that_a_stream_remembers(seed):
    rng = np.random.default_rng(seed)
    kind = ("float32", "float64", "int64", "complex64", "float16")[seed % 5]
    w, x = (rng.integers(-3, 4, (2, 2, size)).astype(kind) for size in (rng.integers(1, 9), 700))
    stride, dilation, *padding = rng.integers((1, 1, 0, 0), (5, 4, 12, 12))
    prepare = autoconv.prepare_transpose if seed % 2 else autoconv.prepare
    layer = prepare(w, stride=stride, dilation=dilation, padding=padding)
    stream, results = layer.stream(), []
    for run in np.array_split(x, 4, axis=-1):
        size = rng.choice([1, 2, 3, 5, 8])
        results += [stream(run[..., i : i + size]) for i in range(0, run.shape[-1], size)]
        stream = deepcopy(stream)
    assert_array_equal(np.concatenate([*results, stream.flush()], axis=-1), layer(x))
