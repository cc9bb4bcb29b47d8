"""Transforms, modes, profilers and odd tensors meet a switched module as they meet a plain one."""

import copy
import sys
from contextlib import nullcontext

import pytest

import autoconv

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

nn, F, ours = torch.nn, torch.nn.functional, autoconv.torch
assert_close, grad = torch.testing.assert_close, torch.autograd.grad

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|padding='same')")

# For inputs of shape (4, 4, 4), which is that of several weights: a mix-up would raise nothing.
LAYERS = {
    "plain": lambda: nn.Conv1d(4, 4, 4, padding=2),
    "strided": lambda: nn.Conv1d(4, 6, 2, stride=3, padding=1, dilation=2, groups=2),
    "same": lambda: nn.Conv1d(4, 4, 4, padding="same"),
    "reflect": lambda: nn.Conv1d(4, 4, 4, padding="same", padding_mode="reflect"),
    "replicate": lambda: nn.Conv1d(4, 4, 3, padding=5, padding_mode="replicate"),
    "circular": lambda: nn.Conv1d(4, 4, 3, padding=4, padding_mode="circular"),
    "transposed": lambda: nn.ConvTranspose1d(4, 4, 4, stride=2, padding=1, output_padding=1),
    "dilated": lambda: nn.ConvTranspose1d(4, 2, 3, dilation=3, output_padding=2, groups=2),
}
both_functions = pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])


class FunctionMode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        return function(*arguments, **keywords or {})


class DispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        return function(*arguments, **keywords or {})


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=LAYERS)
def pair(request):
    plain = LAYERS[request.param]().double()
    return ours.accelerate(copy.deepcopy(plain)), plain


@pytest.fixture
def x():
    return torch.randn(4, 4, 4, dtype=torch.float64, requires_grad=True)


def by_jvp(backward, v):
    return torch.func.jvp(backward, (v,), (v.cos(),))[1]


def by_dual(backward, v):
    with forward_ad.dual_level():
        duals = backward(forward_ad.make_dual(v, v.cos()))
        return [forward_ad.unpack_dual(dual).tangent for dual in duals]


def by_vmap(backward, v):
    return torch.func.vmap(backward)(torch.stack([v, v.cos()]))


@pytest.mark.parametrize("transform", [by_jvp, by_dual, by_vmap])
@pytest.mark.parametrize("order", [1, 2])
def test_a_transform_of_the_backward_pass_alone(pair, x, transform, order):
    def outcome(model):
        leaves = x, model.weight
        y = model(x)
        if order == 2:
            y = torch.cat([g.flatten() for g in grad(y.square().sum(), leaves, create_graph=True)])
        return transform(lambda v: grad(y, leaves, v), y.detach())

    assert_close(*map(outcome, pair))


@pytest.mark.parametrize("padding", [(0, 3), (3, 0), (9, 1), (1, 2)])
@pytest.mark.parametrize("stride", [1, 3, 16])
@both_functions
def test_a_dual_cotangent_with_uneven_padding(name, padding, stride):
    x, w = (torch.randn(2, 2, n, dtype=torch.float64, requires_grad=True) for n in (12, 2))
    y = getattr(ours, name)(x, w, stride=stride, padding=padding)
    v = y.detach()
    wanted = grad(y, (x, w), v.cos(), retain_graph=True)  # the backward pass is linear
    assert_close(by_dual(lambda v: grad(y, (x, w), v), v), wanted)


@pytest.mark.parametrize("mode", [FunctionMode, DispatchMode])
@pytest.mark.parametrize("watched", ["forward", "backward"])
@pytest.mark.parametrize("kind", ["batched", "unbatched", "gradient penalty"])
def test_checkpoint_with_a_mode_around_one_pass(pair, x, mode, watched, kind):
    fast, plain = pair

    def loss(model, x):
        total = model(x[0] if kind == "unbatched" else x).square().sum()
        if kind != "gradient penalty":
            return total
        (slope,) = grad(total, x, create_graph=True)
        return slope.square().sum()

    with mode() if watched == "forward" else nullcontext():
        total = checkpoint(loss, fast, x, use_reentrant=False)
    with mode() if watched == "backward" else nullcontext():
        total.backward()
    found = [leaf.grad for leaf in (x, *fast.parameters())]
    assert_close(found, grad(loss(plain, x), (x, *plain.parameters())))


def events(call, **options):
    with torch.profiler.profile(**options) as profile:
        call()
    return [event for event in profile.events() if "::conv" in event.name]


def test_checkpointed_layers_are_still_ours(pair, x):
    seen = events(lambda: checkpoint(pair[0], x, use_reentrant=False).sum().backward())
    assert {event.name.partition("::")[0] for event in seen} == {"autoconv"}


def backward_flops(model, x):
    total = model(x).sum()
    with FlopCounterMode(display=False) as counted:
        total.backward()
    return counted.get_total_flops()


@pytest.mark.parametrize("input_learns", [False, True])
def test_flops_of_the_backward_pass_alone(pair, x, input_learns):
    found, wanted = (backward_flops(m, x.detach().requires_grad_(input_learns)) for m in pair)
    assert found == wanted > 0


def test_flops_of_a_compiled_backward_pass(x):
    plain = nn.Sequential(LAYERS["plain"](), LAYERS["transposed"]()).double()
    fast = torch.compile(ours.accelerate(copy.deepcopy(plain)), backend="aot_eager")
    assert backward_flops(fast, x) == backward_flops(plain, x) > 0


@both_functions
@pytest.mark.parametrize("freed", ["input", "weight", "bias"])
@pytest.mark.parametrize("kept", [0, -1], ids=["nothing", "all but a byte"])
@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize("view", [lambda t: t[:2].clone(), lambda t: t[1:], lambda t: t[::2]])
def test_storage_that_was_resized_is_refused(name, freed, kept, learning, view):
    shapes = {"input": (3, 2, 9), "weight": (3, 2, 3), "bias": (3,)}
    given = {key: view(torch.ones(shape)).requires_grad_(learning) for key, shape in shapes.items()}
    storage = given[freed].untyped_storage()
    storage.resize_(kept and storage.nbytes() + kept)
    with pytest.raises(RuntimeError, match=f"{freed} of shape .* has been resized"):
        getattr(ours, name)(**given)


def test_storage_that_was_freed_before_the_backward_pass_is_refused(x):
    model, saved = ours.accelerate(LAYERS["plain"]().double()), 2 * x
    y = model(saved)
    saved.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has been resized to 0"):
        y.sum().backward()


def escaped(transform, tensor):
    kept = []
    transform(lambda t: kept.append(2 * t) or t.sum())(tensor.detach())
    return kept[0]


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.functionalize])
@pytest.mark.parametrize("which", range(3))
@both_functions
def test_a_tensor_that_escaped_from_a_transform(name, which, transform):
    tensors = [torch.randn(2, 3, 9), torch.randn(3, 3, 2), torch.randn(3)]
    wanted = getattr(F, name)(*tensors)
    tensors[which] = escaped(transform, tensors[which] / 2)
    assert_close(getattr(ours, name)(*tensors), wanted)


def test_an_escaped_input_or_cotangent_in_a_module(pair, x):
    def outcome(model):
        y = model(x)
        return model(escaped(torch.func.grad, x)), grad(y, x, escaped(torch.func.grad, y))

    assert_close(*map(outcome, pair))


@both_functions
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_our_functions_may_replace_pytorchs(name, dtype, monkeypatch):
    model = LAYERS["plain" if name == "conv1d" else "transposed"]().to(dtype)
    x = torch.randn(2, 4, 9, dtype=dtype)
    wanted = model(x)
    for namespace in F, torch:
        monkeypatch.setattr(namespace, name, getattr(ours, name))
    assert_close(model(x), wanted)
    assert_close(ours.accelerate(model)(x), wanted)


@pytest.mark.parametrize("learning", [False, True])
def test_a_fault_of_ours_is_not_hidden(pair, x, learning, monkeypatch):
    def broken(*arguments):
        raise ValueError("a fault in planning")

    monkeypatch.setattr(sys.modules["autoconv.torch.eager"], "call_for", broken)
    with torch.set_grad_enabled(learning), pytest.raises(ValueError, match="a fault in planning"):
        pair[0](x)


@pytest.mark.parametrize(
    ("layer", "forward", "backward"),
    [("plain", "conv1d", "conv_transpose1d"), ("transposed", "conv_transpose1d", "conv1d")],
)
def test_the_profiler_sees_every_convolution(layer, forward, backward):
    model, x = ours.accelerate(LAYERS[layer]()), torch.randn(2, 4, 9, requires_grad=True)
    trained = events(lambda: model(x).sum().backward(), record_shapes=True)
    with torch.inference_mode():
        (inferred,) = events(lambda: model(x), record_shapes=True)
    for event in inferred, trained[0]:
        assert (event.name, event.input_shapes) == (f"autoconv::{forward}", [[2, 4, 9], [4, 4, 4]])
    assert {e.name for e in trained[1:]} == {f"autoconv::{backward}", "autoconv::conv1d_weight"}
