"""The meaning of conv_transpose1d's options, for every candidate."""

from dataclasses import replace

import numpy as np
import pytest
from problems import make, random_case, shape_id

import autoconv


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
