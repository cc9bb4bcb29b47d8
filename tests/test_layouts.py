"""Arrays in any memory layout, as arguments and as out=."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import LAYOUTS, OUT_LAYOUTS, channels_last, make, shape_id

SHAPE = (2, 4, 6, 83, 5)


@pytest.fixture(
    params=[
        {"padding": 2},
        {"stride": 2, "groups": 2, "padding": 4, "padding_mode": "reflect", "data": "mixed"},
        {"transposed": True, "stride": 2, "padding": 1},
    ],
    ids=shape_id,
)
def case(request, dtype):
    return make(SHAPE, dtype, **request.param)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_of_the_arguments(case, layout):
    case.run()  # a plan remembered for these shapes must not assume their layout
    moved = case.map(LAYOUTS[layout])
    for strategy in moved.strategies():
        case.check(moved.run(strategy), strategy)
    for name in ("x", "w", "bias"):
        case.check(replace(case, **{name: getattr(moved, name)}).run(), f"only {name}")
    case.check(moved.prepare()(moved.x), "prepared")


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_zero_strides(case, axis):
    case.map(lambda a: np.broadcast_to(a.take([0], min(axis, a.ndim - 1)), a.shape)).check_all()


@pytest.mark.parametrize("layout", OUT_LAYOUTS)
def test_layout_of_out(case, layout):
    for strategy in case.strategies():
        out = OUT_LAYOUTS[layout](case.blank())
        assert case.run(strategy, out=out) is out
        case.check(out, strategy)


def test_nothing_is_written_between_the_elements_of_out(case):
    shape = case.expected.exact.shape
    for strategy in case.strategies():
        for step in (1, 2):
            whole = np.full((*shape[:2], shape[2] * step + 40), 7, case.x.dtype)
            case.run(strategy, out=whole[..., 20:-20:step]).fill(7)
            assert_array_equal(whole, 7, str(strategy))


@pytest.mark.parametrize("shape", [(2, 19, 21, 333, 3), (1, 33, 17, 70, 1)], ids=shape_id)
def test_channels_last_in_and_out(shape, dtype):
    case = make(shape, dtype, padding="same")
    case = replace(case, x=channels_last(case.x))
    for strategy in case.strategies():
        case.check(case.run(strategy, out=channels_last(case.blank())), strategy)


@pytest.mark.parametrize("kind", ["float16", "complex64", "longdouble", "int16"])
def test_out_with_other_types(kind):
    case = make(SHAPE).map(lambda array: (9 * array).astype(kind))
    result = case.run()
    out = channels_last(np.zeros_like(result))
    assert case.map(LAYOUTS["byte_swapped"]).run(out=out) is out
    np.testing.assert_allclose(out, result, rtol=2e-3, atol=0.05)


def test_unbatched_out(case):
    case = replace(case, x=case.x[0])
    out = case.blank()
    assert case.run(out=out) is out
    case.check(out)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shift", [0, 1, -1, 700])
@pytest.mark.parametrize("name", ["x", "w", "bias"])
def test_out_overlapping_an_argument(name, shift, transposed, dtype):
    case = make((2, 3, 3, 500, 5), dtype, padding=2, transposed=transposed)
    original, size = getattr(case, name), case.x.size
    memory = np.zeros(2 * size, dtype)
    out = memory[1 : 1 + size].reshape(case.x.shape)
    shared = memory[1 + shift :][: original.size].reshape(original.shape)
    for strategy in case.strategies():
        shared[...] = original
        case.check(replace(case, **{name: shared}).run(strategy, out=out), strategy)


def test_out_that_is_the_input_reversed(dtype):
    case = make((2, 3, 3, 500, 5), dtype, padding=2)
    for strategy in case.strategies():
        copy = case.map(np.copy)
        case.check(copy.run(strategy, out=np.flip(copy.x)), strategy)


def test_objects_that_numpy_converts(case):
    class Wrapper:
        def __init__(self, array):
            self.array = array

        def __array__(self, dtype=None, copy=None):
            return self.array

    for convert in (Wrapper, memoryview):
        case.check(case.map(convert).run(), convert.__name__)
