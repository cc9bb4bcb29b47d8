"""accelerate(strategy=): one strategy for a whole model."""

import copy
import pickle

import pytest

import autoconv
from autoconv import dispatch

torch = pytest.importorskip("torch")
nn, accelerate = torch.nn, autoconv.torch.accelerate
assert_close = torch.testing.assert_close


@pytest.fixture
def plain():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv1d(4, 6, 5), nn.ConvTranspose1d(6, 4, 8, stride=2)).double()


@pytest.fixture
def x():
    return torch.randn(2, 4, 50, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def chosen(monkeypatch):
    """The families of the strategies that a function's convolutions are planned with."""
    families, choose = [], dispatch.choose

    def noting(*arguments):
        strategy = choose(*arguments)
        families.append(strategy.family)
        return strategy

    def of(function, *arguments):
        dispatch.forget()
        families.clear()
        function(*arguments)
        return list(families)

    monkeypatch.setattr(dispatch, "choose", noting)
    return of


def infer(model, x):
    with torch.no_grad():
        return model(x)


def train(model, x):
    return torch.autograd.grad(model(x).square().sum(), [x, *model.parameters()])


@pytest.mark.parametrize("strategy", ["direct", "loops", "fft:4x"])
@pytest.mark.parametrize(("step", "plans"), [(infer, 2), (train, 6)])
@pytest.mark.parametrize("compiled", [False, True])
def test_every_convolution_is_forced(strategy, step, plans, compiled, plain, x, chosen):
    model = accelerate(copy.deepcopy(plain), strategy=strategy)
    if compiled:
        torch.compiler.reset()
        model = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert chosen(step, model, x) == [strategy.partition(":")[0]] * plans
    assert_close(step(model, x), step(plain, x))


@pytest.mark.parametrize("step", [infer, train])
def test_layers_where_it_does_not_apply_choose_freely(step, plain, x, chosen):
    plain.insert(0, nn.Conv1d(4, 4, 3, groups=4).double())
    model = accelerate(copy.deepcopy(plain), strategy="direct:channels")  # for depthwise layers
    assert chosen(step, model, x)[0] == "direct"
    assert_close(step(model, x), step(plain, x))


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_direct_is_the_plain_sum(kind):
    """A transform would leave rounding noise where every product is zero."""
    layer, x = kind(1, 1, 501, bias=False), torch.zeros(1, 1, 20_000)
    x[..., 3000::3000] = torch.rand(6) + 0.1
    assert torch.equal(infer(layer, x), infer(accelerate(layer, strategy="direct"), x))


@pytest.mark.parametrize(("strategy", "error"), [("abacus", ValueError), (3, TypeError)])
def test_a_bad_name_changes_nothing(strategy, error, plain):
    with pytest.raises(error, match="strategy must be"):
        accelerate(plain, strategy=strategy)
    assert list(map(type, plain)) == [nn.Conv1d, nn.ConvTranspose1d]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_keep_it_and_the_state_dict_does_not(duplicate, plain, x, chosen):
    twin = duplicate(accelerate(copy.deepcopy(plain), strategy="loops"))
    assert chosen(infer, twin, x) == ["loops"] * 2
    assert_close(twin.state_dict(), plain.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("compiled", [False, True])
def test_another_accelerate_changes_it(compiled, plain, x, chosen):
    torch.compiler.reset()
    model = torch.compile(accelerate(plain), backend="aot_eager") if compiled else accelerate(plain)
    free = chosen(infer, model, x)
    for strategy in "loops", "fft":
        assert chosen(infer, accelerate(model, strategy=strategy), x) == [strategy] * 2
    assert chosen(infer, accelerate(model), x) == free


def test_lazy_and_parametrized_modules_keep_it(x, chosen):
    normed = nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 3, 2))
    model = accelerate(nn.Sequential(nn.LazyConv1d(3, 3), normed), strategy="loops")
    assert chosen(infer, model, x.float()) == ["loops"] * 2
    nn.utils.parametrize.remove_parametrizations(normed, "weight")
    assert chosen(infer, model, x.float()) == ["loops"] * 2


def test_a_module_saved_by_release_0_1_loads(plain, x):
    """Such a pickle calls this function by name, and then restores a plain module's state."""
    blank = b"cautoconv.torch.modules\n_blank\n(ctorch.nn.modules.conv\nConv1d\ntR"
    state = pickle.dumps(plain[0].__getstate__(), 2)
    loaded = pickle.loads(blank + state.removesuffix(pickle.STOP) + pickle.BUILD + pickle.STOP)
    assert type(loaded) is type(accelerate(nn.Conv1d(1, 1, 1)))
    assert_close(loaded(x), plain[0](x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_model_with_a_strategy_can_be_scripted(plain, x):
    scripted = torch.jit.script(accelerate(copy.deepcopy(plain), strategy="direct"))
    assert_close(scripted(x), plain(x))
