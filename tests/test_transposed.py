"""The meaning of conv_transpose1d's options, for every candidate."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import LAYOUTS, OUT_LAYOUTS, make, random_case, shape_id

import autoconv
from autoconv import calls, dispatch
from autoconv.reductions import scatter


@pytest.fixture(params=[scatter.AlongTaps, scatter.AlongTime])
def scattered(request, monkeypatch):
    """Calls scatter in one way, whatever that costs."""

    def scattering(layer, p, settings):
        planner = partial(dispatch.plan, settings=settings._replace(prepared=False))
        return request.param(p, planner, settings.threads)

    monkeypatch.setattr(calls, "scattering", scattering)
    dispatch.forget()
    yield
    dispatch.forget()


@pytest.mark.parametrize("seed", range(20))
def test_reference_agrees_with_pytorch(seed):
    torch = pytest.importorskip("torch")
    case = random_case(seed, dtype="float64", transposed=True, data="normal")
    case = replace(case, options=case.options | {"padding": int(np.min(case.options["padding"]))})
    tensors = case.map(torch.from_numpy)
    result = torch.conv_transpose1d(tensors.x, tensors.w, tensors.bias, **case.options)
    case.check(result.numpy(), "PyTorch")


@pytest.mark.parametrize("dilation", [1, 2, 3, 4])
@pytest.mark.parametrize("stride", [1, 2, 3, 4, 8])
def test_stride_and_dilation(stride, dilation, dtype):
    """Includes phases with unequal tap counts, and with no tap: those hold the bias alone."""
    for taps in (1, 3, 2 * stride, 2 * stride + 1):
        options = {"stride": stride, "dilation": dilation}
        make((2, 3, 2, 37, taps), dtype, transposed=True, **options).check_all()


@pytest.mark.parametrize("padding", [0, 1, 4, 17, (0, 5), (7, 0), (55, 3)], ids=str)
@pytest.mark.parametrize(
    ("stride", "dilation", "output_padding"), [(3, 1, 0), (3, 1, 2), (2, 5, 4)]
)
def test_cropping_and_output_padding(padding, stride, dilation, output_padding, dtype):
    options = {"stride": stride, "dilation": dilation, "output_padding": output_padding}
    make((2, 2, 3, 20, 7), dtype, transposed=True, padding=padding, **options).check_all()


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 6, 4, 50, 4), {"stride": 2, "groups": 2}),
        ((2, 5, 15, 50, 6), {"stride": 3, "groups": 5}),
        ((1, 40, 40, 700, 12), {"stride": 2, "groups": 40}),
        ((3, 4, 5, 1, 8), {"stride": 4}),
        ((0, 4, 5, 9, 4), {"stride": 2}),
        ((1, 35, 18, 601, 16), {"stride": 8, "padding": 4}),
        ((1, 270, 9, 301, 4), {"stride": 2, "padding": 1}),
        ((1, 9, 1, 200, 640), {"stride": 160}),
        ((1, 1, 1, 50_001, 9), {"stride": 3}),
        ((1, 1, 2, 3000, 700), {}),
    ],
    ids=shape_id,
)
def test_groups_and_sizes(shape, options, dtype):
    make(shape, dtype, transposed=True, **options).check_all()


def test_unbatched_input(dtype):
    case = make((1, 4, 6, 30, 4), dtype, transposed=True, stride=2, groups=2)
    replace(case, x=case.x[0]).check_all()


def test_arguments_are_in_pytorch_order():
    options = {"stride": 2, "padding": 3, "output_padding": 1, "groups": 5, "dilation": 4}
    case = make((2, 5, 10, 40, 3), transposed=True, **options)
    case.check(autoconv.conv_transpose1d(case.x, case.w, case.bias, *options.values()))


@pytest.mark.parametrize("seed", range(20))
def test_is_the_adjoint_of_conv1d(seed):
    case = random_case(seed, dtype="float64", transposed=True, data="normal")
    y = replace(case, bias=None).run()
    options = {name: value for name, value in case.options.items() if name != "output_padding"}
    # An output_padding of a stride or more gives conv1d extra outputs.
    back = autoconv.conv1d(np.cos(y), case.w, **options)[..., : case.x.shape[-1]]
    assert np.vdot(back, case.x) == pytest.approx(np.vdot(np.cos(y), y), abs=1e-8)


SHORT_INPUTS = [
    ((9, 40, 24, 1, 64), {}),
    ((1, 100, 48, 1, 16), {"padding": (3, 1)}),
    ((5, 64, 30, 4, 25), {"stride": 4, "padding": 11, "output_padding": 3}),
    ((4, 48, 24, 5, 31), {"dilation": 3, "groups": 2}),
    ((6, 20, 20, 3, 300), {"groups": 20}),
    ((3, 32, 32, 150, 3), {"dilation": 256}),
]


@pytest.mark.parametrize(("shape", "options"), SHORT_INPUTS, ids=shape_id)
def test_inputs_shorter_than_the_kernel(shape, options, dtype):
    case = make(shape, dtype, transposed=True, **options)
    case.check_all()
    case.check(case.prepare()(case.x), "prepared")


@pytest.mark.parametrize(("shape", "options"), SHORT_INPUTS, ids=shape_id)
def test_a_short_item_gets_the_same_bits_alone_under_a_forced_candidate(shape, options):
    case = make(shape, transposed=True, **options)
    alone = replace(case, x=case.x[-1:])
    assert_array_equal(alone.run("direct:time"), case.run("direct:time")[-1:])


@pytest.mark.parametrize("prepared", [False, True])
def test_one_sample_is_not_padded_to_the_kernel(prepared):
    x, w = np.ones((64, 256, 1), np.float32), np.ones((256, 128, 64), np.float32)
    child = autoconv.explain_transpose(x, w, prepared=prepared).bucket.problem()
    assert child.taps == 1


@pytest.mark.parametrize("block", [50, scatter.BLOCK_ELEMENTS])
@pytest.mark.parametrize("seed", range(60))
def test_scattering_keeps_the_accuracy_rules(seed, block, scattered, monkeypatch):
    monkeypatch.setattr(scatter, "BLOCK_ELEMENTS", block)
    monkeypatch.setattr(scatter, "SAMPLES_SHARING_WEIGHTS", 7)
    case = random_case(seed, transposed=True)
    case.check(case.run(out=case.blank()))


@pytest.mark.parametrize("size", range(1, 35))
def test_scattering_rows_that_end_anywhere_in_a_vector(size, scattered, dtype):
    case = make((2, 3, 5, size, size), dtype, transposed=True, padding=size // 3)
    case.check(case.run(out=case.blank()))


@pytest.mark.parametrize("dtype", ["float16", "complex64", "complex128", "longdouble"])
@pytest.mark.parametrize("options", [{"stride": 2, "padding": 9}, {"dilation": 3, "groups": 2}])
def test_scattering_other_dtypes(dtype, options, scattered):
    case = make((3, 4, 6, 7, 20), dtype, transposed=True, **options)
    for mixed in case, replace(case, x=case.x.real), replace(case, w=case.w.real):
        mixed.check(mixed.run())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scattering_in_any_layout(layout, scattered, dtype):
    case = make((3, 40, 6, 19, 20), dtype, transposed=True, padding=2, groups=2)
    out = OUT_LAYOUTS.get(layout, np.asarray)(case.blank())
    case.check(case.map(LAYOUTS[layout]).run(out=out))


def test_scattering_long_sums_does_not_drift(scattered, dtype):
    case = make((1, 1, 1, 3000, 3000), dtype, transposed=True, data="constant")
    case.check(case.run())


def test_scattering_keeps_whole_numbers_exact(scattered, dtype, rng):
    x, w = rng.integers(0, 50, (4, 30, 6)), rng.integers(0, 50, (30, 5, 40))
    wanted = [[sum(map(np.convolve, item, w[:, o])) for o in range(5)] for item in x]
    assert_array_equal(autoconv.conv_transpose1d(x.astype(dtype), w.astype(dtype)), wanted)


@pytest.mark.parametrize("strategy", ["winograd:6", "spectral:16:channels"])
def test_a_phase_of_one_tap_gives_the_same_bits_alone_and_in_a_batch(strategy, rng):
    x, w = rng.standard_normal((2, 7, 3), np.float32), rng.standard_normal((7, 31, 3), np.float32)
    together, alone = (
        autoconv.conv_transpose1d(items, w, None, 2, 1, 1, strategy=strategy)
        for items in (x, x[:1])
    )
    assert np.array_equal(together[:1], alone)
