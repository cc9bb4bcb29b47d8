"""`max_pool1d` and `avg_pool1d`, against their definition and against PyTorch."""

from itertools import product

import numpy as np
import pytest
from processes import calling, run
from test_bounds import Fence

from autoconv import avg_pool1d, machine, max_pool1d
from autoconv.pooling import Pool, pooled


def reference(pool, x, pad_left=None, outputs=None):
    """One window at a time. Sums are in extended precision."""
    length, results = x.shape[-1], []
    pad_left = pool.padding if pad_left is None else pad_left
    for t in range(outputs or pool.outputs(length)):
        places = t * pool.stride - pad_left + pool.dilation * np.arange(pool.taps)
        window = x[..., places[(places >= 0) & (places < length)]]
        if pool.kind == "max":
            results.append(window.max(-1, initial=-np.inf))
        else:
            counted = np.sum(places < length + pool.padding)
            divisor = counted if pool.count_include_pad else window.shape[-1]
            results.append(window.sum(-1, np.longdouble) / divisor)
    return np.stack(results, -1)


def assert_pooled(pool, found, expected):
    assert found.shape == expected.shape, pool
    tolerance = 0 if pool.kind == "max" else 8 * np.finfo(found.dtype).eps
    np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=str(pool))


def random_cases(rng, count):
    """Pools with inputs that have a few values which are not finite."""
    for _ in range(count):
        kind, taps = str(rng.choice(["max", "avg"])), int(rng.choice([*range(1, 10), 33, 70, 150]))
        stride = int(rng.choice([1, 2, 3, 4, 7, taps]))
        dilation = int(rng.choice([1, 1, 2, 5])) if kind == "max" else 1
        flags = map(bool, rng.integers(2, size=2))
        pool = Pool(kind, taps, stride, int(rng.integers(taps // 2 + 1)), dilation, *flags)
        extra = rng.integers(stride * rng.choice([2, 20, 90]))
        length = max(1, pool.span - 2 * pool.padding) + min(extra, 700)
        x = rng.standard_normal((rng.integers(1, 3), rng.choice([1, 2, 3, 9, 16, 21, 70]), length))
        x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
        yield pool, x


def public(pool, x, max_pool1d=max_pool1d, avg_pool1d=avg_pool1d):
    sizes = pool.taps, pool.stride, pool.padding
    if pool.kind == "max":
        return max_pool1d(x, *sizes, pool.dilation, pool.ceil_mode)
    return avg_pool1d(x, *sizes, pool.ceil_mode, pool.count_include_pad)


def layouts(x):
    yield x
    yield x.swapaxes(1, 2).copy().swapaxes(1, 2)
    yield np.asfortranarray(x)
    yield x[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    yield x.repeat(2, 2)[..., ::2]


def sweep(isa):
    assert machine.isa().name == isa
    np.seterr(invalid="ignore")
    fences = Fence(), Fence()
    for index, (pool, values) in enumerate(random_cases(np.random.default_rng(0), 300)):
        x = values.astype("fd"[index % 2])
        expected = reference(pool, x)
        for view in layouts(x):
            assert_pooled(pool, public(pool, view), expected)
        launch = pool.launch(pool.problem(*x.shape, x.dtype), 1)
        for at_end, turned_x, turned_y in product((False, True), repeat=3):
            y = fences[1].place(np.full(expected.shape, 99, x.dtype), at_end, turned_y)
            launch(fences[0].place(x, at_end, turned_x), y)
            assert_pooled(pool, y, expected)
    print("checked")


@pytest.mark.parametrize("isa", machine.runnable_isas())
def test_any_layout_against_inaccessible_pages(isa):
    assert "checked" in run(calling(sweep, isa), AUTOCONV_ISA=isa).stdout


def test_compiles_for_neon(dtype):
    from autoconv.runtime.compiler import compile_kernel

    for name, *variant in ("pool_task",), ("combiner", "max"), ("combiner", "avg"):
        neon = machine.ISAS["neon"]
        assert compile_kernel(f"pooling.{name}", tuple(variant), dtype.itemsize, neon, "kernel")[0]


def test_results_equal_pytorch(rng):
    torch = pytest.importorskip("torch")
    theirs = torch.nn.functional.max_pool1d, torch.nn.functional.avg_pool1d
    for pool, x in random_cases(rng, 200):
        assert_pooled(pool, public(pool, x), public(pool, torch.from_numpy(x), *theirs).numpy())


def test_small_sizes_and_limits_equal_pytorch(rng):
    torch = pytest.importorskip("torch")
    theirs = torch.nn.functional.max_pool1d, torch.nn.functional.avg_pool1d
    kinds = ("max", 1), ("max", 3), ("avg", 1)
    for (kind, dilation), length, taps, stride, padding, ceil_mode in product(
        kinds, range(7), range(1, 6), range(1, 5), range(3), (False, True)
    ):
        pool = Pool(kind, taps, stride, padding, dilation, ceil_mode, True)
        x = rng.standard_normal((2, length))
        try:
            expected = public(pool, torch.from_numpy(x), *theirs).numpy()
        except RuntimeError:
            with pytest.raises(ValueError, match=r"input|padding"):
                public(pool, x)
        else:
            assert_pooled(pool, public(pool, x), expected)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("shape", [(9, 5, 9000), (1, 50, 9000), (1, 1, 300_000), (2, 900, 300)])
def test_many_tasks_on_a_shorter_window_of_the_signal(shape, channels_last, rng):
    x = rng.standard_normal(shape).astype(np.float32)
    for pool, pad_left in product((Pool("max", 9, 40, 4, 2), Pool("avg", 90, 40, 7)), (3, -5)):
        p = pool.problem(*shape, x.dtype)
        launch = pool.launch(p._replace(pad_left=pad_left, channels_last_input=channels_last), 4)
        for window in x, x[..., : shape[2] // 2]:
            outputs = pool.outputs(window.shape[2])
            room = np.zeros((*shape[:2], p.outputs + 1), x.dtype)
            launch(window, room[..., :outputs])
            assert_pooled(pool, room[..., :outputs], reference(pool, window, pad_left, outputs))
            assert not room[..., outputs:].any()


@pytest.mark.parametrize("stride", [1, 1000])
def test_long_windows_round_well(stride, rng):
    x = rng.uniform(100, 101, (1, 4, 1_000_020)).astype(np.float32)
    expected = reference(Pool("avg", 10**6, stride, 0), x)
    for view in layouts(x):
        np.testing.assert_allclose(avg_pool1d(view, 10**6, stride), expected, rtol=2e-6)


def test_a_window_far_longer_than_the_signal():
    assert max_pool1d([[1.0, 2.0]], 2**31 - 1, 1, 2**30 - 1).tolist() == [[2, 2]]


@pytest.mark.parametrize("name", ["?", "u1", "i2", "i4", ">i4", "i8", "u8", "f2", ">f4", ">f8"])
def test_other_dtypes(name, rng):
    x = rng.integers(2 if name == "?" else 100, size=(2, 3, 900)).astype(name)
    windows, dtype = x.reshape(2, 3, 300, 3), x.dtype.newbyteorder("=")
    np.testing.assert_array_equal(max_pool1d(x, 3), windows.max(-1).astype(dtype), strict=True)
    means = windows.mean(-1, float).astype(dtype if dtype.kind == "f" else float)
    np.testing.assert_array_equal(avg_pool1d(x, 3), means, strict=True)


@pytest.mark.parametrize("name", ["i1", "i4", "i8", "u8"])
def test_integer_maxima_are_exact(name):
    least, most = np.iinfo(name).min, np.iinfo(name).max
    x = np.array([[most - 1, most - 2, least, least + 1, most, 0]], name)
    assert max_pool1d(x, 2).tolist() == [[most - 1, least + 1, most]]
    assert max_pool1d(x[:, :2], 2, 1, 1, 3).tolist() == [[least]]  # the window misses both


def test_complex_means():
    found = avg_pool1d(np.array([[1 + 2j, 3 - 4j]], np.complex64), 2)
    np.testing.assert_array_equal(found, np.array([[2 - 1j]], np.complex64), strict=True)


def test_unusual_arrays():
    assert max_pool1d(np.ones((0, 2, 8)), 2).shape == (0, 2, 4)
    assert max_pool1d(np.ones((0, 2, 8), int), 2).shape == (0, 2, 4)
    assert (avg_pool1d(np.broadcast_to(3.0, (2, 20, 50)), (2,), ()) == 3).all()
    misaligned = np.frombuffer(b"\0" + np.arange(4.0).tobytes(), offset=1)[None]
    assert max_pool1d(misaligned, np.int64(2)).tolist() == [[1, 3]]


def test_a_stand_in_gets_the_pool():
    class StandIn:
        def through_layer(self, pool):
            return pool

    assert max_pool1d(StandIn(), 3, padding=1) == Pool("max", 3, 3, 1)
    assert pooled(Pool("avg", 2, 1, 0), StandIn()).span == 2


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"kernel_size": 0}, ValueError, "kernel_size must be from 1"),
        ({"kernel_size": 2.0}, TypeError, "kernel_size must be an integer"),
        ({"kernel_size": 9}, ValueError, "too short for kernel_size=9"),
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"dilation": -1}, ValueError, "dilation must be from 1"),
        ({"padding": 2}, ValueError, "at most half of kernel_size=3"),
        ({"padding": "same"}, TypeError, "padding must be an integer"),
        ({"ceil_mode": "no"}, TypeError, "ceil_mode must be True or False"),
        ({"input": np.ones(8)}, ValueError, "input must have shape"),
        ({"input": 1}, ValueError, "input must have shape"),
        ({"input": np.ones((0, 8))}, ValueError, "input must have shape"),
        ({"input": np.ones((1, 8), complex)}, TypeError, "no maximum"),
        ({"input": [["a"] * 8]}, TypeError, "input must hold numbers"),
        ({"input": np.ma.ones((1, 8))}, TypeError, "masked array"),
    ],
)
def test_errors(changes, error, message):
    with pytest.raises(error, match=message):
        max_pool1d(**{"input": np.ones((1, 8)), "kernel_size": 3} | changes)
