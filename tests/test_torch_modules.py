"""accelerate(): a switched model behaves as the plain one does."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import autoconv

torch = pytest.importorskip("torch")
nn = torch.nn
accelerate = autoconv.torch.accelerate
assert_close = torch.testing.assert_close
parametrize, parametrizations = nn.utils.parametrize, nn.utils.parametrizations

both_kinds = pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
pytestmark = pytest.mark.filterwarnings("ignore:.*(weight_norm|torch.jit|padding='same')")


class Causal(nn.Conv1d):
    def forward(self, x, gain=2.0):
        return gain * super().forward(nn.functional.pad(x, (self.kernel_size[0] - 1, 0)))


class Trimmed(nn.ConvTranspose1d):
    def forward(self, x):
        return super().forward(x)[..., :-1]


class Centred(nn.Conv1d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x, weight - weight.mean(), bias)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def x():
    return torch.randn(2, 4, 20)


@pytest.fixture
def plain():
    inner = nn.Sequential(nn.ConvTranspose1d(6, 4, 4, stride=2), nn.Tanh())
    return nn.Sequential(nn.Conv1d(4, 6, 3, padding=1), nn.ReLU(inplace=True), inner)


def switched(model):
    return accelerate(copy.deepcopy(model))


def assert_ours_and_same(fast, plain, *arguments):
    """In inference and under autograd, with none of PyTorch's convolutions called."""
    for learning in False, True:
        with torch.set_grad_enabled(learning):
            with torch.profiler.profile() as profile:
                y = fast(*arguments)
            assert not [e.name for e in profile.events() if e.name.startswith("aten::conv")]
            assert_close(y, plain(*arguments))


def test_switches_in_place_and_only_once(plain, x):
    model = copy.deepcopy(plain)
    modules, parameters = list(model.modules()), list(map(id, model.parameters()))
    assert accelerate(accelerate(model)) is model
    assert list(model.modules()) == modules
    assert list(map(id, model.parameters())) == parameters
    assert isinstance(model[0], nn.Conv1d)
    assert repr(model) == repr(plain)
    assert_ours_and_same(model, plain, x)


def test_only_a_module_is_accepted():
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, not list"):
        accelerate([nn.Conv1d(1, 1, 1)])


@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [0, 2, "valid", "same"])
def test_padding(mode, padding, x):
    plain = nn.Conv1d(4, 6, 4, padding=padding, dilation=3, groups=2, padding_mode=mode)
    assert_ours_and_same(switched(plain), plain, x)
    assert_ours_and_same(switched(plain), plain, x[0])


def test_output_size(x):
    plain = nn.ConvTranspose1d(4, 2, 3, stride=3, padding=1, output_padding=1, bias=False)
    fast = switched(plain)
    for arguments in (x,), (x, [58]), (x, torch.Size([2, 2, 60])), (x[0], [2, 59]):
        assert_ours_and_same(fast, plain, *arguments)
    with pytest.raises(ValueError, match="requested an output size"):
        fast(x, [61])


@both_kinds
@pytest.mark.parametrize("shape", [(2, 3, 20), (20,), (1, 4, 0)])
def test_bad_input_raises_pytorchs_own_error(kind, shape):
    plain, messages = kind(4, 4, 3), []
    for model in plain, switched(plain):
        with pytest.raises(RuntimeError) as caught:
            model(torch.ones(shape))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_an_empty_batch(plain, x):
    assert_ours_and_same(switched(plain), plain, x[:0])


def test_state_dict_goes_both_ways(plain, x):
    fast = switched(plain)
    assert_ours_and_same(fast, plain, x)
    assert_close(fast.state_dict(), plain.state_dict(), rtol=0, atol=0)
    for source, target in (plain, fast), (fast, plain):
        source[0].reset_parameters()
        target.load_state_dict(source.state_dict())
        assert_ours_and_same(fast, plain, x)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded]
)
def test_copies_are_switched_and_independent(duplicate, plain, x):
    plain.append(Causal(4, 4, 2))
    fast = switched(plain)
    assert_ours_and_same(fast, plain, x)
    twin = duplicate(fast)
    fast[0].reset_parameters()
    assert isinstance(twin[-1], Causal)
    assert_ours_and_same(twin, plain, x)


def test_a_saved_model_loads_in_a_new_process(plain, x, tmp_path):
    torch.save((switched(plain), x, plain(x).detach()), tmp_path / "model.pt")
    code = (
        "import torch; model, x, y = torch.load('model.pt', weights_only=False)\n"
        "with torch.no_grad(): torch.testing.assert_close(model(x), y)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


@both_kinds
def test_hooks_from_before_and_after(kind, x):
    plain, seen = kind(4, 4, 3), []
    fast = copy.deepcopy(plain)
    handle = fast.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    accelerate(fast).register_forward_hook(lambda _, inputs, y: y + 1)
    assert_ours_and_same(fast, lambda x: plain(2 * x) + 1, x)
    handle.remove()
    fast.register_full_backward_hook(lambda _, grads, __: seen.append(grads[0]))
    fast(x.requires_grad_()).sum().backward()
    assert_close(seen, torch.autograd.grad(plain(x).sum(), x))


NORMS = {
    "hook": (nn.utils.weight_norm, nn.utils.remove_weight_norm),
    "parametrization": (
        parametrizations.weight_norm,
        lambda module: parametrize.remove_parametrizations(module, "weight"),
    ),
}


@both_kinds
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("norm_first", [False, True])
def test_weight_norm_and_its_removal(kind, norm, norm_first, x):
    (add, remove), plain = NORMS[norm], kind(4, 4, 3)
    fast = copy.deepcopy(plain)
    accelerate(add(fast)) if norm_first else add(accelerate(fast))
    add(plain)
    assert_ours_and_same(fast, plain, x)
    if norm == "parametrization":  # PyTorch cannot copy the other kind
        assert_ours_and_same(copy.deepcopy(fast), plain, x)
    for model in fast, plain:
        model(x).mean().backward()
        torch.optim.SGD(model.parameters(), 1).step()
    assert_close(fast.state_dict(), plain.state_dict())
    assert_ours_and_same(fast, plain, x)
    remove(fast), remove(plain)
    assert_close(fast.state_dict(), plain.state_dict())
    assert not parametrize.is_parametrized(fast)
    assert_ours_and_same(copy.deepcopy(fast), plain, x)


@both_kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_parametrization_with_a_state_runs_once_a_call(kind, dtype, x):
    fast, calls = accelerate(parametrizations.spectral_norm(kind(4, 4, 3))).to(dtype), []
    fast.parametrizations.weight.register_forward_hook(lambda *_: calls.append(1))
    fast(x.to(dtype))
    assert calls == [1]


@pytest.mark.parametrize("subclass", [Causal, Trimmed, Centred])
def test_a_subclass_keeps_its_own_methods(subclass, x):
    plain = subclass(4, 4, 3)
    assert isinstance(switched(plain), subclass)
    assert_ours_and_same(switched(plain), plain, x)


@pytest.mark.parametrize("lazy", [nn.LazyConv1d, nn.LazyConvTranspose1d])
def test_lazy_modules(lazy, x):
    fast, plain = saved_and_loaded(accelerate(lazy(5, 3))), lazy.cls_to_become(4, 5, 3)
    first = fast(x)
    plain.load_state_dict(fast.state_dict())
    assert_close(first, plain(x))
    assert repr(fast) == repr(plain)
    assert_ours_and_same(fast, plain, x)


def test_training_follows_the_same_path(plain, x):
    fast, losses = switched(plain), []
    for model in fast, plain:
        optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(10):
            optimiser.zero_grad()
            model(x).square().mean().backward()
            optimiser.step()
            with torch.no_grad():
                losses.append(model(x).square().mean())
    assert losses[9] < losses[0] / 2
    assert_close(losses[:10], losses[10:])
    assert_close(fast.state_dict(), plain.state_dict())


def test_checkpointing(plain, x):
    from torch.utils.checkpoint import checkpoint

    fast = switched(plain)
    checkpoint(fast, x, use_reentrant=False).mean().backward()
    plain(x).mean().backward()
    assert_close(*([p.grad for p in model.parameters()] for model in (fast, plain)))


def step(module):
    module.weight.grad = torch.ones_like(module.weight)
    torch.optim.SGD([module.weight], 0.01).step()


def loaded(module, assign):
    state = {name: 2 * tensor for name, tensor in module.state_dict().items()}
    module.load_state_dict(state, assign=assign)


CHANGES = {
    "in place": lambda m: m.weight.mul_(2),
    "last element of data": lambda m: m.weight.data[-1, -1, -1].add_(1),
    "numpy": lambda m: m.weight.detach().numpy()[0].fill(0.01),
    "new data": lambda m: setattr(m.weight, "data", m.weight.data.flip(0)),
    "other strides": lambda m: setattr(m.weight, "data", m.weight.data.transpose(0, 1)),
    "other shape": lambda m: setattr(m.weight, "data", m.weight.data[..., :4].clone()),
    "new parameter": lambda m: setattr(m, "weight", nn.Parameter(-m.weight)),
    "bias data": lambda m: m.bias.data.add_(1),
    "no bias": lambda m: setattr(m, "bias", None),
    "optimiser": step,
    "load": lambda m: loaded(m, assign=False),
    "assign": lambda m: loaded(m, assign=True),
    "double": lambda m: m.double(),
    "stride": lambda m: setattr(m, "stride", (2,)),
}


@pytest.fixture
def packings(monkeypatch):
    """The copies of weights that modules make, as they are made."""
    snapshot, made = sys.modules["autoconv.torch.snapshot"], []

    class Counted(snapshot.Weights):
        def __init__(self, *arrays):
            super().__init__(*arrays)
            made.append(weakref.ref(self))

    monkeypatch.setattr(snapshot, "Weights", Counted)
    return made


@pytest.mark.parametrize(
    ("kind", "channels"), [(nn.Conv1d, 48), (nn.ConvTranspose1d, 48), (nn.ConvTranspose1d, 4)]
)
@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_no_change_of_weights_gives_a_stale_result(kind, channels, change, packings):
    plain, x = kind(channels, channels, 11), torch.randn(1, channels, 1000)
    fast = switched(plain)
    assert torch.equal(fast(x), fast(x))
    assert len(packings) == 1
    for model in fast, plain:
        CHANGES[change](model)
    x = x.to(plain.weight.dtype)
    assert_close(fast(x), plain(x))


@torch.no_grad()
def test_packed_weights_are_not_saved_and_go_with_the_module(packings, x):
    fast = accelerate(nn.ConvTranspose1d(4, 4, 3))
    attributes = set(vars(fast))
    fast(x)
    assert set(vars(fast)) == attributes
    del fast
    gc.collect()
    assert [kept() for kept in packings] == [None]


def test_functional_call(plain, x):
    fast, other = switched(plain), {n: -p for n, p in plain.state_dict().items()}
    with torch.no_grad():
        fast(x)
        assert_close(*(torch.func.functional_call(model, other, x) for model in (fast, plain)))


def test_other_dtypes_and_devices_stay_with_pytorch(plain, x):
    fast = switched(plain)
    assert_ours_and_same(fast.double(), plain.double(), x.double())
    assert torch.equal(fast.bfloat16()(x.bfloat16()), plain.bfloat16()(x.bfloat16()))
    y = fast.to("meta", torch.float32)(x.to("meta"))
    assert (y.device.type, y.shape) == ("meta", (2, 4, 42))


def test_a_model_made_in_inference_mode(plain, x):
    with torch.inference_mode():
        assert_close(switched(plain)(x), plain(x))


@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.jit.script(model),
        torch.jit.trace,
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.export.export(model, (x,)).module(),
    ],
    ids=["script", "trace", "fx", "export"],
)
def test_a_captured_model_works_and_the_original_stays_switched(capture, plain, x):
    fast = switched(plain)
    with torch.no_grad():
        captured = capture(fast, x)
    assert "autoconv::" not in str(captured.graph)
    assert "ops.autoconv" not in str(captured.graph)
    assert_close(captured(x + 1), plain(x + 1))
    assert_ours_and_same(fast, plain, x)


def exported(model, x):
    return torch.export.export(model, (x,))


GRAPHS = {
    "script": lambda model, x: torch.jit.script(model),
    "trace": torch.jit.trace,
    "frozen": lambda model, x: torch.jit.freeze(torch.jit.script(model.eval())),
    "export": lambda model, x: exported(model, x).module(),
    "decomposed": lambda model, x: exported(model, x).run_decompositions().module(),
    "unflattened": lambda model, x: torch.export.unflatten(exported(model, x)),
    "fx": lambda model, x: torch.fx.symbolic_trace(nn.Conv1d(4, 4, 3)),
}


@both_kinds
@pytest.mark.parametrize("graph", GRAPHS)
def test_convolutions_in_a_graph_are_reported(kind, graph, x):
    captured = GRAPHS[graph](nn.Sequential(kind(4, 4, 3), nn.Tanh()), x)
    with pytest.raises(TypeError, match="scripted, traced or exported graph"):
        accelerate(captured)
    with pytest.warns(UserWarning, match=r"model\.1\S* stay with PyTorch"):
        mixed = accelerate(nn.Sequential(kind(4, 4, 1), captured))
    assert type(mixed[0]) is not kind


@pytest.mark.filterwarnings("error::UserWarning")
def test_graphs_without_convolutions_of_their_own_are_no_obstacle(plain, x):
    model = nn.Sequential(torch.fx.symbolic_trace(copy.deepcopy(plain)), torch.jit.script(nn.ELU()))
    assert_ours_and_same(accelerate(model), nn.Sequential(plain, nn.ELU()), x)


def test_threads_share_a_model(plain):
    fast, inputs = switched(plain), [torch.randn(2, 4, 5000 + i % 3) for i in range(12)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(torch.no_grad()(fast), inputs))
    assert_close(results, [plain(x) for x in inputs])


@pytest.mark.parametrize(
    "edit", [{"_reversed_padding_repeated_twice": [2, 0]}, {"padding": (0,)}, {"dilation": (2,)}]
)
def test_module_edited_after_it_was_made(edit):
    plain, x = nn.Conv1d(4, 4, 3, padding="same", padding_mode="reflect"), torch.randn(2, 4, 50)
    vars(plain).update(edit)
    assert_close(accelerate(copy.deepcopy(plain))(x), plain(x))


def test_function_mode_sees_the_convolution():
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            return 2 * result if function is torch.conv1d else result

    model, x = accelerate(nn.Conv1d(2, 2, 3)), torch.randn(1, 2, 9)
    with Doubling():
        doubled = model(x)
    assert_close(doubled, 2 * model(x))


def test_class_that_refuses_subclasses_stays_with_pytorch():
    class Final(nn.Conv1d):
        def __init_subclass__(cls, *, key):
            pass

    with pytest.warns(UserWarning, match=r"model\.0 stay with PyTorch: their classes refuse"):
        model = accelerate(nn.Sequential(Final(2, 2, 3), nn.Conv1d(2, 2, 3)))
    assert type(model[0]) is Final and type(model[1]) is not nn.Conv1d
