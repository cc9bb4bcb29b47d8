"""Layers made by prepare and prepare_transpose."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import channels_last, make, random_case, shape_id

import autoconv


@pytest.fixture(
    params=[
        {"padding": "same", "padding_mode": "reflect", "stride": 2},
        {"padding": (4, 9), "dilation": 2, "groups": 2},
        {"transposed": True, "stride": 3, "padding": (2, 1), "output_padding": 1, "groups": 2},
    ],
    ids=shape_id,
)
def case(request, dtype):
    return make((3, 4, 6, 400, 7), dtype, **request.param)


@pytest.mark.parametrize("seed", range(40))
def test_random_problems(seed):
    case = random_case(seed)
    for strategy in case.strategies():
        case.check(case.prepare(strategy)(case.x), strategy)


def test_any_batch_and_length(case):
    inputs = [case.x, case.x[:1, :, :1], case.x[0, :, :33], case.x[:0], case.x[:2, :, :130], case.x]
    cases = [replace(case, x=x) for x in inputs]
    for strategy in case.strategies():
        layer = case.prepare(strategy)
        for each in cases:
            each.check(layer(each.x), strategy)


def test_input_of_another_type_promotes(case):
    layer = case.prepare()
    for kind in ("float32", "float64", "int16", "complex64", "float16", "float32"):
        other = replace(case, x=(9 * case.x).astype(kind))
        other.check(layer(other.x))


def test_keeps_its_own_copy(case):
    # The NaN sends the guard back to the untransformed weights; the second length plans anew.
    case.x[1, 1, 50] = np.nan
    short = replace(case, x=case.x[:1, :, :9])
    for strategy in case.strategies():
        lent = case.map(np.copy)
        layer = lent.prepare(strategy)
        lent.w.fill(0)
        lent.bias.fill(0)
        case.check(layer(case.x), strategy)
        short.check(layer(short.x), strategy)


def test_out(case):
    layer = case.prepare()
    for out in (case.blank(), channels_last(case.blank())):
        assert layer(case.x, out=out) is out
        case.check(out)


def test_out_may_be_the_input(dtype):
    case = make((2, 5, 5, 700, 5), dtype, padding=2)
    for strategy in case.strategies():
        x = case.x.copy()
        case.check(case.prepare(strategy)(x, out=x), strategy)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_give_the_same_bits(case, clone):
    for strategy in case.strategies():
        layer = case.prepare(strategy)
        unused, result = clone(layer), layer(case.x)
        assert_array_equal(unused(case.x), result, str(strategy))
        assert_array_equal(clone(layer)(case.x), result, str(strategy))


def test_threads_share_a_layer(case):
    cases = [replace(case, x=n * case.x[..., : 400 - 90 * (n % 4)]) for n in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        for strategy in case.strategies():
            # A fresh layer, so that the threads also race to plan and pack.
            results = pool.map(case.prepare(strategy), [each.x for each in cases])
            for each, result in zip(cases, results, strict=True):
                each.check(result, strategy)


def test_arguments_are_in_the_order_of_the_functions():
    case = make((1, 5, 5, 40, 3), stride=2, padding=3, dilation=4, groups=5)
    case.check(autoconv.prepare(case.w, case.bias, 2, 3, 4, 5)(case.x))
    case = replace(case, options=case.options | {"output_padding": 1}, transposed=True)
    case.check(autoconv.prepare_transpose(case.w, case.bias, 2, 3, 1, 5, 4)(case.x))
