"""The meaning of conv1d's options, at every size, for every candidate."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import EDGES, MODES, NAMED_PADDINGS, Case, make, random_case, shape_id

import autoconv

FAMILIES = {"loops", "broadcast", "correlate", "im2col", "direct", "winograd", "spectral", "fft"}


@pytest.mark.parametrize("seed", range(20))
def test_reference_agrees_with_pytorch(seed):
    torch = pytest.importorskip("torch")
    case = random_case(seed, dtype="float64", transposed=False, data="normal")
    options = {name: case.options[name] for name in ("stride", "dilation", "groups")}
    options["padding"] = case.w.shape[-1] * options["dilation"] // 2
    case = replace(case, options=options)
    tensors = case.map(torch.from_numpy)
    case.check(torch.conv1d(tensors.x, tensors.w, tensors.bias, **options).numpy(), "PyTorch")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", [*NAMED_PADDINGS, 2, (0, 5), (3, 1), (150, 97)], ids=str)
def test_padding(padding, mode, dtype):
    for taps, stride, dilation in [(3, 1, 1), (4, 3, 1), (6, 2, 3)]:
        options = {"stride": stride, "dilation": dilation, "padding_mode": mode}
        make((2, 2, 3, 70, taps), dtype, padding=padding, **options).check_all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("length", [1, 2, 3, 5])
def test_padding_wider_than_the_signal(length, mode, dtype):
    make((2, 2, 2, length, 9), dtype, padding=(23, 14), padding_mode=mode).check_all()


@pytest.mark.parametrize("dilation", [1, 2, 3, 4, 37])
@pytest.mark.parametrize("stride", [1, 2, 3, 4, 6, 50])
def test_stride_and_dilation(stride, dilation, dtype):
    for taps in (1, 2, 9):
        make((2, 2, 3, 401, taps), dtype, stride=stride, dilation=dilation).check_all()


@pytest.mark.parametrize(
    ("c_in", "c_out", "groups"), [(6, 4, 2), (6, 3, 3), (5, 5, 5), (5, 15, 5), (18, 34, 2)]
)
def test_groups(c_in, c_out, groups, dtype):
    for options in ({}, {"stride": 2, "padding": 3}, {"dilation": 2, "bias": False}):
        make((2, c_in, c_out, 75, 5), dtype, groups=groups, **options).check_all()


@pytest.mark.parametrize("sweep", EDGES)
def test_edge_sizes(sweep, dtype):
    for shape, options in EDGES[sweep]:
        make(shape, dtype, **options).check_all()


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 37, 41, 2503, 3), {"padding": 1}),
        ((1, 300, 13, 403, 7), {"padding": "same", "padding_mode": "reflect"}),
        ((1, 7, 290, 403, 5), {"dilation": 3}),
        ((1, 70, 67, 611, 1), {}),
        ((3, 18, 22, 1501, 11), {"stride": 2, "groups": 2, "padding": 5}),
        ((2, 70, 70, 1001, 15), {"groups": 70, "padding": "causal"}),
        ((700, 3, 3, 41, 3), {}),
        ((5, 60, 50, 9, 5), {"padding": 2}),
        ((1, 1, 1, 200_003, 9), {"padding": 700, "padding_mode": "circular"}),
        ((1, 1, 1, 20_011, 601), {"padding": "full"}),
        ((1, 1, 10, 30_001, 400), {"stride": 160}),
        ((1, 2, 3, 30_001, 3), {"dilation": 4096, "padding": "causal"}),
    ],
    ids=shape_id,
)
def test_several_blocks_and_threads(shape, options, dtype):
    make(shape, dtype, **options).check_all()


def test_unbatched_input(dtype):
    case = make((1, 4, 6, 50, 3), dtype, groups=2, padding=1)
    replace(case, x=case.x[0]).check_all()


def test_arguments_are_in_pytorch_order():
    case = make((2, 5, 10, 40, 3), stride=2, padding=3, dilation=4, groups=5)
    case.check(autoconv.conv1d(case.x, case.w, case.bias, 2, 3, 4, 5))


@pytest.mark.parametrize("spell", [lambda n: (n,), np.int64, np.uint8, lambda n: (np.int32(n),)])
def test_other_spellings_of_integers(spell):
    case = make((1, 4, 4, 300, 3), stride=2, padding=200, dilation=3, groups=2)
    options = {name: spell(value) for name, value in case.options.items()}
    case.check(replace(case, options=options).run())


def test_arguments_are_left_unchanged_and_results_are_independent():
    case = make((2, 3, 3, 90, 5), data="mixed", padding=2)
    before = case.map(np.copy)
    results = [case.run(strategy) for strategy in case.strategies()]
    arrays = [case.x, case.w, case.bias, *results]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    for name in ("x", "w", "bias"):
        assert_array_equal(getattr(case, name), getattr(before, name))


def test_every_family_is_offered_and_runs_by_name(dtype):
    case = make((1, 3, 3, 100, 3), dtype)
    explanation = case.explain()
    assert set(autoconv.available_strategies()) == FAMILIES
    assert {name.partition(":")[0] for name in explanation.candidates} == FAMILIES
    assert len(set(explanation.candidates)) == len(explanation.candidates)
    assert explanation.strategy in explanation.candidates
    assert explanation.strategy in str(explanation)
    assert_array_equal(case.run(), case.run(explanation.strategy))
    for family in FAMILIES:
        case.check(case.run(family), family)


forward_cases = st.integers(0, 2**32).map(
    lambda seed: random_case(seed, dtype="float64", transposed=False, data="normal")
)


def assert_close(a, b):
    assert_allclose(a, b, rtol=0, atol=1e-10, strict=True)


@given(
    st.tuples(*[st.integers(1, limit) for limit in (3, 5, 5, 70, 12)]),
    st.integers(1, 5),
    st.integers(1, 5),
    st.sampled_from(MODES),
)
def test_same_padding_gives_the_length_over_the_stride(shape, stride, dilation, mode):
    case = make(shape, padding="same", stride=stride, dilation=dilation, padding_mode=mode)
    result = case.run()
    assert result.shape[-1] == -(-shape[3] // stride)
    case.check(result)


@given(forward_cases)
def test_linear_in_the_input(case):
    a, b = replace(case, bias=None), replace(case, x=np.cos(case.x))
    assert_close(replace(case, x=2 * a.x + b.x).run(), 2 * a.run() + b.run())


@given(forward_cases)
def test_batch_items_are_independent(case):
    assert_close(np.stack([replace(case, x=item).run() for item in case.x]), case.run())


@given(forward_cases)
def test_options_equal_their_spelled_out_forms(case):
    """Padding is numpy.pad, dilation is zero taps, stride is slicing, groups are separate calls."""
    stride, dilation, groups = (case.options[name] for name in ("stride", "dilation", "groups"))
    taps, mode = case.w.shape[-1], reference.NUMPY_MODES[case.options["padding_mode"]]
    widths = reference.pad_widths(case.options["padding"], case.x.shape[-1], taps, stride, dilation)
    x = np.pad(case.x, [(0, 0), (0, 0), widths], mode)
    w = np.zeros((*case.w.shape[:2], reference.span(taps, dilation)))
    w[..., ::dilation] = case.w
    parts = [
        Case(*pair).run() for pair in zip(np.hsplit(x, groups), np.split(w, groups), strict=True)
    ]
    assert_close(np.hstack(parts)[..., ::stride], replace(case, bias=None).run())
