"""autoconv.torch's two functions: results, memory, autograd, and what is left to PyTorch."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from reference import check, expect

import autoconv

torch = pytest.importorskip("torch")
F = torch.nn.functional
conv1d, conv_transpose1d = autoconv.torch.conv1d, autoconv.torch.conv_transpose1d
assert_close = torch.testing.assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

# The function, the shapes of its input and weight, and its options. All have four outputs.
CASES = {
    "plain": (conv1d, (2, 3, 9), (4, 3, 3), {}),
    "options": (conv1d, (2, 4, 12), (4, 2, 3), {"stride": 3, "dilation": 2, "groups": 2}),
    "unbatched": (conv1d, (3, 8), (4, 3, 4), {"padding": "same", "stride": 2}),
    "causal": (conv1d, (1, 2, 6), (4, 2, 3), {"padding": "causal"}),
    "wide zeros": (conv1d, (1, 2, 3), (4, 2, 2), {"padding": (5, 4), "stride": 2}),
    "reflect": (conv1d, (1, 2, 6), (4, 2, 3), {"padding": (2, 1), "padding_mode": "reflect"}),
    "wide reflect": (conv1d, (1, 2, 3), (4, 2, 3), {"padding": 5, "padding_mode": "reflect"}),
    "replicate": (conv1d, (2, 6), (4, 2, 3), {"padding": 2, "padding_mode": "replicate"}),
    "circular": (conv1d, (1, 2, 3), (4, 2, 3), {"padding": (1, 7), "padding_mode": "circular"}),
    "transposed": (conv_transpose1d, (2, 3, 5), (3, 4, 4), {"stride": 2, "padding": (1, 2)}),
    "gaps": (conv_transpose1d, (2, 5), (2, 2, 2), {"stride": 3, "output_padding": 2, "groups": 2}),
    "dilated": (conv_transpose1d, (1, 2, 4), (2, 4, 3), {"dilation": 2, "padding": 1}),
}
every_case = pytest.mark.parametrize("case", CASES)
both_functions = pytest.mark.parametrize(
    ("ours", "theirs"), [(conv1d, F.conv1d), (conv_transpose1d, F.conv_transpose1d)]
)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def build(case, **kind):
    function, x_shape, w_shape, options = CASES[case]
    tensors = [torch.randn(shape, **kind) for shape in (x_shape, w_shape, (4,))]
    return lambda *given: function(*given, **options), tensors


def expected(case, tensors):
    function, _, _, options = CASES[case]
    arrays = (tensor.detach().numpy() for tensor in tensors)
    return expect(*arrays, transposed=function is conv_transpose1d, **options)


def operators_called(call):
    with torch.profiler.profile() as profile:
        call()
    return {event.name for event in profile.events() if "::conv" in event.name}


def test_importing_autoconv_leaves_torch_alone():
    code = "import autoconv, autoconv.signal, sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@every_case
@pytest.mark.parametrize("learning", [False, True])
def test_results(case, dtype, learning):
    function, tensors = build(case, dtype=getattr(torch, dtype.name), requires_grad=learning)
    y = function(*tensors)
    assert y.requires_grad == learning
    assert y.is_contiguous()
    check(y.detach().numpy(), expected(case, tensors))


@every_case
def test_first_and_second_derivatives(case):
    function, tensors = build(case, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(function, tensors, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


@both_functions
@given(st.data())
def test_random_layers_and_their_gradients_match_pytorch(ours, theirs, data):
    def draw(low, high):
        return data.draw(st.integers(low, high))

    groups, stride, dilation, taps = draw(1, 3), draw(1, 4), draw(1, 3), draw(1, 6)
    rows, columns = groups * draw(1, 3), draw(1, 3)
    options = {"stride": stride, "padding": draw(0, 7), "dilation": dilation, "groups": groups}
    c_in, c_out = groups * columns, rows
    if ours is conv_transpose1d:
        c_in, c_out, options["output_padding"] = c_out, c_in, draw(0, max(stride, dilation) - 1)
    shapes = (draw(0, 3), c_in, draw(1, 40)), (rows, columns, taps), (c_out,)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    reach, length = (taps - 1) * dilation, shapes[0][2]
    if ours is conv1d:
        assume(length + 2 * options["padding"] > reach)
    else:
        assume((length - 1) * stride + reach >= 2 * options["padding"])
    y, wanted = ours(*tensors, **options), theirs(*tensors, **options)
    grad = torch.randn_like(wanted)
    assert_close(y, wanted)
    assert_close(torch.autograd.grad(y, tensors, grad), torch.autograd.grad(wanted, tensors, grad))


@both_functions
@pytest.mark.parametrize("learner", range(3))
def test_one_tensor_alone_may_need_a_gradient(ours, theirs, learner):
    tensors = torch.randn(2, 3, 9), torch.randn(3, 3, 2), torch.randn(3)
    leaf = tensors[learner].requires_grad_()
    # The gradient of a sum arrives as a broadcast view.
    assert_close(*(torch.autograd.grad(f(*tensors).sum(), leaf) for f in (ours, theirs)))


@both_functions
def test_zeros_that_have_no_memory(ours, theirs):
    x, w = torch.randn(2, 3, 9, requires_grad=True), torch.randn(3, 3, 2, requires_grad=True)
    # The gradient of sgn is such a tensor.
    assert_close(*(torch.autograd.grad(f(x, w).sgn().sum(), (x, w)) for f in (ours, theirs)))
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert not ours(zeros, w).any()


@both_functions
def test_backward_under_autocast_keeps_its_precision(ours, theirs):
    x, w = torch.randn(2, 3, 9, requires_grad=True), torch.randn(3, 3, 2, requires_grad=True)
    losses = [f(x, w).square().mean() for f in (ours, theirs)]
    with torch.autocast("cpu"):
        assert_close(*(torch.autograd.grad(loss, (x, w)) for loss in losses))


def test_changing_the_input_before_backward_is_caught():
    x, w = torch.randn(1, 2, 9), torch.randn(2, 2, 3, requires_grad=True)
    y = conv1d(x, w)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@both_functions
def test_eager_calls_bypass_the_dispatcher(ours, theirs):
    x, w = torch.randn(1, 2, 9), torch.randn(2, 2, 3, requires_grad=True)
    event = f"autoconv::{ours.__name__}"
    trained = operators_called(lambda: ours(x, w).sum().backward())
    assert trained == {event, "autoconv::conv1d_weight"}
    assert "aten::convolution" in operators_called(lambda: theirs(x, w))
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert operators_called(lambda: ours(x, w)) == {event}
            assert_close(ours(x, w), theirs(x, w))


@both_functions
@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
def test_nothing_is_copied(ours, theirs, learning, channels_last):
    x = torch.randn(1, 200_000, 2).mT if channels_last else torch.randn(1, 2, 200_000)
    w = torch.randn(2, 2, 3, requires_grad=learning)
    ours(x, w)
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        y = ours(x, w)
        by_numpy = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    by_torch = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert y.nbytes <= by_numpy + by_torch < 1.25 * y.nbytes
    assert_close(y, theirs(x, w))


@both_functions
@pytest.mark.parametrize(
    "view",
    [
        lambda t: t.mT.contiguous().mT,
        lambda t: t.repeat_interleave(2, -1)[..., 1::2],
        lambda t: t[:1].expand(t.shape),
        lambda t: torch.complex(t, t).conj().imag,
    ],
    ids=["transposed", "stepped", "expanded", "lazily negated"],
)
def test_views(ours, theirs, view):
    x, w, b = view(torch.randn(2, 3, 9)), view(torch.randn(3, 3, 2)), torch.randn(6)[::2]
    assert_close(ours(x, w, b), theirs(x, w, b))


@pytest.mark.parametrize("shape", [(2, 3, 9), (3, 9)])
def test_the_result_may_be_changed_in_place_under_autograd(shape):
    x, w = torch.randn(shape, requires_grad=True), torch.randn(4, 3, 3, requires_grad=True)
    losses = (f(x, w).relu_().add(1).sum() for f in (conv1d, F.conv1d))
    assert_close(*(torch.autograd.grad(loss, (x, w)) for loss in losses))


def test_every_tensor_stays_an_ordinary_one():
    x, w, b = torch.randn(2, 3, 9), torch.randn(4, 3, 3), torch.randn(4)
    y = conv1d(x, w, b)
    assert y._base is None
    for tensor in x, w, b, y:
        assert tensor.resize_(1000).shape == (1000,)
    with torch.inference_mode():
        assert conv1d(torch.ones(1, 5), torch.ones(1, 1, 2)).is_inference()


def test_a_large_result_keeps_its_memory_while_a_view_lives():
    x, w = torch.ones(1, 1, 1 << 20), torch.ones(4, 1, 1)
    view = conv1d(x, w).mul_(3)[0, 1]
    later = conv1d(x, w)
    assert bool((view == 3).all())
    assert bool((later == 1).all())


@every_case
def test_other_dtypes_and_devices_go_to_pytorch(case):
    function, tensors = build(case, dtype=torch.complex128)
    wanted = expected(case, tensors)
    check(function(*tensors).numpy(), wanted)
    y = function(*(tensor.to("meta", torch.float32) for tensor in tensors))
    assert (y.device.type, y.shape) == ("meta", wanted.exact.shape)


@both_functions
def test_half_precision_and_autocast_are_pytorchs(ours, theirs):
    x, w = torch.randn(2, 3, 9), torch.randn(3, 3, 2)
    assert torch.equal(ours(x.bfloat16(), w.bfloat16()), theirs(x.bfloat16(), w.bfloat16()))
    with torch.autocast("cpu"):
        assert_close(ours(x, w), theirs(x, w), rtol=0, atol=0)


def test_the_default_device_is_not_the_results():
    x, w = torch.randn(2, 3, 9), torch.randn(3, 3, 2)
    with torch.device("meta"):
        y = conv1d(x, w)
    assert_close(y, F.conv1d(x, w))


@both_functions
def test_function_transforms(ours, theirs):
    x, w = torch.randn(2, 3, 9), torch.randn(3, 3, 2)

    def results(f):
        with torch.autograd.forward_ad.dual_level():
            dual = f(torch.autograd.forward_ad.make_dual(x, x + 1), w)
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        each = torch.func.vmap(torch.func.grad(lambda w, x: f(x, w).sum()), (None, 0))(w, x)
        return tangent, each, torch.func.jacfwd(f)(x, w)

    assert_close(results(ours), results(theirs))


@both_functions
def test_a_dispatch_mode_sees_the_convolution(ours, theirs):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, w = torch.randn(2, 3, 9), torch.randn(3, 3, 2)
    assert_close(make_fx(lambda x, w: ours(x, w))(x, w)(x + 1, w), theirs(x + 1, w))


@pytest.mark.parametrize("kind", [{}, {"requires_grad": True}, {"device": "meta"}], ids=str)
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": (1, 2, 9)}, ValueError, r"input of shape \(1, 2, 9\) has 2 channels"),
        ({"input": (9,)}, ValueError, "input must have shape"),
        ({"input": (1, 3, 1)}, ValueError, "input of shape .* is too short"),
        ({"weight": (4, 3)}, ValueError, "weight must have shape"),
        ({"bias": (3,)}, ValueError, r"bias must have shape \(4,\)"),
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"dilation": 1.5}, TypeError, "dilation must be an integer"),
        ({"padding_mode": "edge"}, ValueError, "padding_mode must be one of"),
        ({"input": np.ones((1, 3, 9))}, TypeError, "input must be a torch.Tensor, not ndarray"),
        ({"weight": None}, TypeError, "weight must be a torch.Tensor, not NoneType"),
        ({"bias": [0.0] * 4}, TypeError, "bias must be a torch.Tensor, not list"),
    ],
)
def test_errors_name_the_argument(change, error, message, kind):
    given = {"input": (1, 3, 9), "weight": (4, 3, 2), "bias": (4,)} | change
    given = {k: torch.ones(v, **kind) if type(v) is tuple else v for k, v in given.items()}
    with pytest.raises(error, match=message):
        conv1d(**given)


def test_mixed_dtypes_are_refused_as_pytorch_does():
    with pytest.raises(RuntimeError, match=r"(?i)float"):
        conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 2, dtype=torch.float64))
