"""Vectors along channels or across residues, and layout as part of the problem."""

import tracemalloc
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from problems import Case, channels_last, make, random_case, shape_id
from scipy import signal as scipy_signal

import autoconv
from autoconv import dispatch, signal
from autoconv.problem import Problem
from autoconv.reductions import turned
from autoconv.runtime import memory
from autoconv.strategies import STRATEGIES, windows

TRANSPOSED = {"transposed": True}
# Wide and long enough for whole vectors, several blocks of columns, and blocks clear of padding.
WIDE = [
    ((1, 32, 32, 700, 3), {"padding": 1}),
    ((2, 17, 80, 400, 5), {"padding": 4, "padding_mode": "reflect"}),
    ((1, 48, 19, 900, 7), {"stride": 2, "padding": 3}),
    ((1, 16, 16, 1500, 7), {"dilation": 5, "padding": "causal"}),
    ((1, 18, 16, 2000, 4), {"stride": 3, "dilation": 2, "padding": 9, "padding_mode": "circular"}),
    ((1, 64, 32, 500, 3), {"groups": 2}),
    ((13, 20, 130, 9, 3), {"padding": 1}),
    ((1, 1, 70, 3000, 40), {"stride": 17}),
    ((2, 48, 48, 300, 3), {"groups": 48, "padding": 1}),
    ((1, 35, 70, 500, 19), {"groups": 35, "stride": 2, "dilation": 3}),
    ((1, 32, 16, 400, 8), TRANSPOSED | {"stride": 4, "padding": 2}),
    ((1, 16, 24, 400, 7), TRANSPOSED | {"stride": 3, "output_padding": 1}),
    ((1, 32, 32, 200, 4), TRANSPOSED | {"stride": 2, "groups": 32}),
]


def along_channels(case):
    return [name for name in case.strategies()[1:] if name.endswith("channels")]


@pytest.mark.parametrize(("shape", "options"), WIDE, ids=shape_id)
@pytest.mark.parametrize("data", ["normal", "mixed", "image"])
def test_each_pair_of_layouts(shape, options, data, dtype):
    case = make(shape, dtype, data=data, **options)
    assert along_channels(case)
    for inward in np.ascontiguousarray, channels_last:
        laid_out = replace(case, x=inward(case.x))
        for outward in np.ascontiguousarray, channels_last:
            for strategy in None, *along_channels(case):
                case.check(laid_out.run(strategy, out=outward(case.blank())), strategy)


@pytest.mark.parametrize("seed", range(60))
def test_random_problems(seed):
    case = random_case([seed, 2])
    laid_out = replace(case, x=channels_last(case.x))
    for strategy in case.strategies():
        case.check(laid_out.run(strategy, out=channels_last(case.blank())), strategy)


@pytest.mark.parametrize("dilation", [16, 48, 67, 128, 243, 1000])
@pytest.mark.parametrize("data", ["normal", "mixed", "mask"])
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((2, 5, 9, 3), {"padding": "same", "padding_mode": "reflect"}),
        ((1, 4, 6, 13), {"padding": "causal", "groups": 2}),
        ((3, 3, 2, 3), TRANSPOSED),
    ],
    ids=shape_id,
)
def test_wide_dilations(dilation, data, sizes, options, dtype):
    shape = *sizes[:3], 9 * dilation + 11, sizes[3]
    case = make(shape, dtype, data=data, dilation=dilation, **options)
    for strategy in case.strategies()[1:]:
        if strategy.startswith(("winograd", "spectral")):
            case.check(case.run(strategy), strategy)


def test_an_ignored_channel_hides_no_spike_at_a_wide_dilation(rng):
    x, w = rng.standard_normal((40, 900), np.float32), rng.standard_normal((16, 40, 3), np.float32)
    x[0], x[1, 450], w[:, 0] = 1e20, 1e20, 0
    case = Case(channels_last(x), w, options={"dilation": 16})
    for laid_out in case, replace(case, x=x):
        for strategy in case.strategies():
            assert np.sum(abs(laid_out.run(strategy)) > 1e3, axis=1).tolist() == [3] * 16


def test_layout_is_part_of_the_problem():
    x, w = np.ones((1, 64, 5000), np.float32), np.ones((64, 64, 3), np.float32)
    out = channels_last(np.ones((1, 64, 4998), np.float32))
    assert autoconv.explain(x, w).bucket.channels_last == "none"
    assert autoconv.explain(channels_last(x), w).bucket.channels_last == "input"
    assert autoconv.explain(x, w, out=out).bucket.channels_last == "output"
    both = autoconv.explain(channels_last(x), w, out=out, prepared=True)
    assert both.bucket.channels_last == "both"
    assert both.strategy.endswith("channels")


@pytest.mark.parametrize("mode", ["zeros", "reflect"])
@pytest.mark.parametrize("data", ["normal", "mixed"])
def test_turning_in_blocks(mode, data, dtype, monkeypatch):
    monkeypatch.setattr(windows, "BLOCK_ELEMENTS", 5000)
    monkeypatch.setattr(turned.Turned, "nanoseconds", lambda *arguments: 0)
    dispatch.forget()
    case = make((2, 6, 6, 3000, 70), dtype, data=data, groups=6, padding=50, padding_mode=mode)
    laid_out = replace(case, x=channels_last(case.x))
    assert "turned" in str(laid_out.explain())
    case.check(laid_out.run(out=channels_last(case.blank())))
    case.check(laid_out.prepare()(laid_out.x))
    dispatch.forget()


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("taps", [5, 150])
@pytest.mark.parametrize("order", "CF")
def test_filtering_along_any_axis_copies_no_whole_array(axis, taps, order, rng, monkeypatch):
    monkeypatch.setattr(memory, "_spare", deque(maxlen=0))  # reused memory would go uncounted
    shape = np.roll([16_000, 24, 30], axis)
    x, h = np.asarray(rng.standard_normal(shape, np.float32), order=order), rng.random(taps, "f")
    signal.convolve(x, h, "same", axis=axis)  # compiles, outside the count
    tracemalloc.start()
    y = signal.convolve(x, h, "same", axis=axis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * y.nbytes  # results have an eighth to spare
    assert y.flags[f"{order}_CONTIGUOUS"]
    some = tuple(slice(None) if i == axis else slice(None, None, 11) for i in range(3))
    wanted = scipy_signal.fftconvolve(
        np.float64(x[some]), np.moveaxis([[h]], 2, axis), "same", axis
    )
    np.testing.assert_allclose(y[some], wanted, atol=400 * np.finfo("f").eps * wanted.std())


@pytest.mark.parametrize("data", ["normal", "spikes", "silence", "mixed", "near_overflow"])
@pytest.mark.parametrize("name", ["winograd:8:channels", "spectral:16:channels"])
@pytest.mark.parametrize("dilation", [1, 3])
def test_a_lone_block_is_cut_for_threads_and_keeps_its_bits(dilation, name, data):
    case, strategy = make((1, 64, 64, 256, 3), data=data, dilation=dilation), STRATEGIES[name]
    x, outputs = channels_last(case.x), 256 - 2 * dilation
    p = Problem(1, 1, 64, 64, 256, outputs, 3, 1, dilation)
    p = p.for_arrays(x, channels_last(case.blank()))
    assert [strategy.blocks_for(p, team)[1] for team in (1, 2)] == [1, 2]
    results = [channels_last(case.blank()) for _ in range(2)]
    for threads, y in enumerate(results, 1):
        plan = strategy.plan(p, threads)
        plan.run(x, plan.pack(case.w, case.bias), y)
        case.check(y)
    np.testing.assert_array_equal(*results)
