"""What a frozen model keeps of the plain one, and what it does with code that it cannot capture."""

import copy
import io
import itertools
import pickle
import random
import threading
import types
from collections import Counter, OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pytest
from freezing import Model, assert_close, assert_fused_whole, check, nn, norm, programs, torch
from scipy import stats

from autoconv.runtime.threads import caller
from autoconv.torch import accelerate, freeze
from autoconv.torch.freezing import watch
from autoconv.torch.freezing.method import MOST_CAPTURES
from autoconv.torch.freezing.region import Region

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error:.*now runs eagerly")
Pair = namedtuple("Pair", "signal length")
GAIN = 1.0
hparams = types.ModuleType("hparams")
hparams.gain = 1.0


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def block():
    return nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), norm(4), nn.LeakyReLU(0.2)).eval()


def signal(length=30, batch=2):
    return torch.randn(batch, 4, length)


class CausalConv(nn.Module):
    """Pads as neural codecs do: by widths that it computes from the length, with tensors."""

    def __init__(self, stride):
        super().__init__()
        self.conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 2 * stride, stride))
        self.register_buffer("stride", torch.tensor(stride))

    def forward(self, x):
        length = x.shape[-1]
        frames = torch.ceil((length - self.stride) / self.stride + 1).to(torch.int64)
        widths = self.stride, frames * self.stride - length
        extra = max(widths) - length + 1 if length <= max(widths) else 0
        padded = F.pad(F.pad(x, (0, extra)), widths, "reflect")
        return self.conv(padded[..., : padded.shape[-1] - extra])


class Codec(nn.Module):
    rate = 16_000

    def __init__(self):
        super().__init__()
        self.encoder = nn.ModuleList([CausalConv(2), nn.ELU(), CausalConv(5)])
        self.lstm, self.up = nn.LSTM(4, 4), nn.ConvTranspose1d(4, 4, 20, 10)
        self.eval()

    def encode(self, x):
        for layer in self.encoder:
            x = layer(x)
        return x

    def decode(self, codes, length=None):
        h = codes.permute(2, 0, 1)
        return self.up((self.lstm(h)[0] + h).permute(1, 2, 0))[..., :length]

    def forward(self, x):
        return self.decode(self.encode(x), x.shape[-1])

    def loudness(self, x):
        return float(self.encode(x).std())


def test_padding_that_is_computed_from_the_length():
    model = Codec()
    frozen = freeze(model)
    for length in *range(40, 62), 1001:
        check(frozen, model, signal(length, 2 + length % 3))
    (program,) = programs(frozen)
    assert [step.name for step in program.order if not isinstance(step, Region)].count("pad") == 0
    assert len(program.regions) == 2
    for length in range(1, 14):
        check(frozen, model, signal(length, 1 + length % 2))


def test_methods_and_attributes():
    model, x = Codec(), signal(50)
    frozen = freeze(model)
    assert type(frozen) is Codec and frozen.rate == 16_000 and frozen.up.stride == (10,)
    assert frozen.state_dict().keys() == model.state_dict().keys()
    with torch.no_grad():
        assert frozen.loudness(x) == pytest.approx(model.loudness(x), rel=1e-5)
        codes = model.encode(x)
        assert_close(frozen.decode(codes, length=7), model.decode(codes, length=7))
    assert "model.encode, captured" in (report := str(frozen.explain()))
    assert "model.decode, captured" in report and "lstm" in report


@dataclass(frozen=True)
class Result:
    signal: torch.Tensor
    extras: dict


def test_types_of_results_and_arguments():
    def forward(m, inputs, *, gain, mask=None):
        h = m.block(inputs["parts"][0] + inputs["parts"][1]) * gain
        h = h if mask is None else h * mask
        return Result(
            h, {"pair": Pair(h.mT, h.shape[-1]), "size": h.shape, "name": "a", "no": None}
        )

    model = Model(forward, block=block())
    frozen = freeze(model)
    for length, gain, is_masked in (
        (9, 2.0, False),
        (20, 2.0, False),
        (9, 3.0, True),
        (9, 2.0, True),
    ):
        inputs = {"parts": [signal(length), signal(length)]}
        mask = torch.rand(2, 1, length) > 0.5 if is_masked else None
        got, expected = frozen(inputs, gain=gain, mask=mask), model(inputs, gain=gain, mask=mask)
        assert type(got) is Result and got.extras["name"] == "a" and got.extras["no"] is None
        assert_close(got.extras["pair"], expected.extras["pair"])
        assert got.extras["pair"].signal.stride() == expected.extras["pair"].signal.stride()
        assert type(got.extras["size"]) is torch.Size and got.extras["size"] == (2, 4, length)
    assert_fused_whole(frozen, captures=3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_inputs_in_any_layout_and_mode(mode):
    model = block()
    with mode():
        frozen = freeze(model)
        base = torch.randn(3, 60, 8)
        for x in base[..., :4].mT, base.mT[:, ::2, 1::3], base[:1, :4, :1].expand(2, 4, 9):
            before, y = x.clone(), frozen(x)
            assert_close(y, model(x).detach())
            assert not y.requires_grad and torch.equal(x, before)
    assert_fused_whole(frozen)


def test_unbatched_empty_and_half_inputs():
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.ReLU()).eval()
    frozen = freeze(model)
    for x in signal(batch=0), signal()[0], signal(3, 1), signal():
        check(frozen, model, x)
    model, x = model.bfloat16(), signal().bfloat16()
    assert torch.equal(frozen.bfloat16()(x), model(x))
    assert "it is in torch.bfloat16" in str(frozen.explain())


def test_owns_its_weights_and_results():
    model, x = (
        Model(
            lambda m, x: (m.block(x), torch.ones(2), torch.ones(99)[: x.shape[2]]), block=block()
        ),
        signal(),
    )
    frozen, expected = freeze(model), copy.deepcopy(model)
    for parameter in model.parameters():
        assert parameter.requires_grad
        parameter.data.zero_()
    for _ in range(2):
        for result in frozen(x):
            result.zero_()
    check(frozen, expected, x)
    assert "forward" not in vars(model)


def _scaled(m, x):
    return m.block(x) * m.gain * m.config.gains[0] * GAIN * hparams.gain * m.array[0]


@pytest.mark.parametrize(
    "change",
    [
        "m.gain = 3.0",
        "m.array[0] = 3.0",
        "monkeypatch.setattr(hparams, 'gain', 3.0)",
        "m.config.gains[0] = 3.0",
        "m.block[2].negative_slope = 0.7",
        "m.block[2] = nn.Tanh().eval()",
        "m.block.append(nn.Tanh().eval())",
        "m.block[0].bias = nn.Parameter(torch.ones(4))",
        "m.block[1].running_var.fill_(9)",
        "m.load_state_dict({k: v * 2 for k, v in m.state_dict().items()})",
        "m.block[0].register_forward_hook(lambda module, x, y: y * 2)",
        "monkeypatch.setitem(_scaled.__globals__, 'GAIN', 3.0)",
    ],
)
def test_later_changes_are_honoured(change, monkeypatch):
    config = type("Config", (), {})()
    config.gains = [1.0]
    model, x = Model(_scaled, block=block(), gain=1.0, config=config, array=np.ones(2)), signal()
    frozen = freeze(model)
    before = frozen(x)
    for m in model, frozen:
        exec(change, globals(), {"m": m, "monkeypatch": monkeypatch})
    check(frozen, model, x)
    assert not torch.allclose(frozen(x), before)


def _counts(m, x):
    m.seen += x.shape[-1]
    return m.block(x) * m.seen


def _carries(m, x):
    joined = torch.cat([m.tail, x], -1)
    m.tail = joined[..., -2:]
    return m.block(joined)


def _averages(m, x):
    return m.block(x) + m.level.mul_(0.5).add_(x.mean())


def _logs(m, x):
    m.log.append(m.block(x))
    return m.log[-1] * len(m.log)


def _writes_through_a_view(m, x):
    h = m.block(x)
    h[:, :2] *= 3
    return h


@cache
def _half(length):
    return length // 2


def _writes_to_what_may_be_a_view(m, x):
    h = m.block(x)
    h[..., :20].contiguous().mul_(2)
    return h


@dataclass(slots=True)
class Slotted:
    count: int = 0


@pytest.mark.parametrize(
    ("state", "advance"),
    [
        (Counter(), "c[0] += 1; n = c[0]"),
        (Slotted(), "c.count += 1; n = c.count"),
        (bytearray(1), "c[0] += 1; n = c[0]"),
        (np.zeros(1), "c += 1; n = c[0]"),
        (torch.zeros(1), "c.numpy()[0] += 1; n = c[0]"),
        (itertools.count(1), "n = next(c)"),
    ],
)
def test_state_of_any_kind_advances_once_for_each_call(state, advance):
    def forward(m, x):
        exec(advance, names := {"c": m.state})
        return m.block(x) * names["n"]

    model, x = Model(forward, block=block(), state=state), signal()
    frozen = freeze(model)
    for calls in 1, 2, 3:
        assert_close(frozen(x), model.block(x).detach() * calls)


def test_a_rehearsal_leaves_other_threads_work_alone():
    def draw(log):
        log.append((random.random(), np.random.rand(), float(torch.rand(1))))

    def forward(m, x):
        pool.submit(others).result()
        return m.block(x) + torch.randn_like(x)

    class Hidden:  # as another thread's code is from the model
        def __call__(self):
            draw(frozen.log)

    others, frozen = Hidden(), freeze(Model(forward, block=block(), log=[]))
    with ThreadPoolExecutor(1) as executor:
        pool = type("Pool", (), {"submit": lambda self, work: executor.submit(work)})()
        frozen(signal())
        draw(frozen.log)
    assert [len(set(draws)) for draws in zip(*frozen.log, strict=True)] == [3, 3, 3]


def test_a_draw_through_a_library_is_noticed_beside_an_idle_thread():
    frozen, x = freeze(Model(lambda m, x: m.block(x) + stats.norm.rvs(), block=block())), signal()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert not torch.equal(frozen(x), frozen(x))


@pytest.mark.parametrize("module", [random, np.random])
def test_seeded_draws_beside_an_idle_thread_are_the_models_after_the_rehearsals(module):
    model = Model(lambda m, x: m.block(x) * module.random(), block=block())
    frozen = freeze(model)
    with ThreadPoolExecutor(1) as pool, torch.no_grad():
        pool.submit(int).result()
        for _ in range(2):  # the first draw might have been to fill a cache
            frozen(signal(30))
        for length in 30, 17:
            x, results = signal(length), []
            for each in frozen, model:
                module.seed(length)
                results.append(each(x))
            assert_close(*results)


def test_a_forward_that_is_a_partial():
    model, x = block(), signal()
    model.forward = partial(nn.Sequential.forward, model)
    check(frozen := freeze(model), model, x)
    assert_fused_whole(frozen)


def test_a_new_default_dtype():
    frozen = freeze(Model(lambda m, x: m.block(x) + torch.ones(1), block=block()))
    assert frozen(x := signal()).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert frozen(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def _seeds(m, x):
    torch.manual_seed(1)
    return m.block(x) + torch.randn(1)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (_counts, "keeps state: seen"),
        (_carries, "keeps state: tail"),
        (_averages, "keeps state: level"),
        (_logs, "keeps state: log"),
        (lambda m, x: m.block(x) * random.random(), "Python's random"),
        (lambda m, x: m.block(x) * np.random.rand(), "NumPy's random"),
        (lambda m, x: m.block(x) * m.rng.random(), "keeps state: rng"),
        (
            lambda m, x: F.batch_norm(m.block(x), m.means, m.ones, training=True) + m.means[0],
            "means",
        ),
        (lambda m, x: m.block(x if x.sum() > 0 else -x), "reads a tensor into Python, by bool"),
        (lambda m, x: m.block(x) * x.max().item(), "by item"),
        (lambda m, x: m.block(torch.from_numpy(x.numpy() * 2)), "by numpy"),
        (lambda m, x: m.block(nn.Parameter(x * 2, False)), "without PyTorch's operators"),
        (lambda m, x: m.block(x.relu_()), "writes to its input"),
        (lambda m, x: m.block(x) * torch.FloatTensor([x.shape[-1]]), "cannot be recorded"),
        (_writes_through_a_view, "another view"),
        (_seeds, "seeds"),
        (lambda m, x: m.block(x) * getattr(torch, "manual" + "_seed")(7).initial_seed(), "seeds"),
        (_writes_to_what_may_be_a_view, "another view"),
        (lambda m, x: m.block(x[..., : _half(x.shape[-1])]), "unhashable"),
    ],
)
def test_what_cannot_be_captured_runs_eagerly_and_is_named(forward, reason, monkeypatch):
    monkeypatch.setattr(watch, "is_only_thread", lambda: True)  # other tests leave idle ones
    state = {"seen": 0, "tail": signal(2), "level": torch.zeros(1), "log": []}
    state |= {"rng": np.random.default_rng(0), "means": torch.zeros(4), "ones": torch.ones(4)}
    model = Model(forward, block=block(), **state)
    frozen = freeze(model)
    assert reason in frozen.explain(signal()).eager["model"]
    for seed, length in enumerate((30, 30, 17, 30)):
        x, results = signal(length), []
        for each in frozen, model:
            random.seed(seed), np.random.seed(seed), torch.manual_seed(1)
            given = x.clone()
            with torch.no_grad():
                results.append([each(given), given, torch.rand(1), random.random()])
        assert_close(*results)
    assert type(frozen.seen) is int and frozen.seen == model.seen
    assert len(programs(frozen.block)) == 1


def test_a_cache_is_not_state():
    def forward(m, x):
        if m.ramp is None or len(m.ramp) < x.shape[-1]:
            m.ramp = torch.arange(2.0 * x.shape[-1])
        return m.block(x + m.ramp[: x.shape[-1]])

    model = Model(forward, block=block(), ramp=None)
    frozen = freeze(model)
    for length in 10, 12, 15, 90, 91, 11:
        check(frozen, model, signal(length))
    assert len(programs(frozen)) == 1 and not frozen.explain().eager


def test_writes_in_place():
    def forward(m, x):
        h = m.block(x)
        kept, total = h * 1, torch.zeros(1, 4, 1)
        h += m.block(h)
        total += h.mean((0, 2), keepdim=True)
        h[:, 0] = 0
        h[..., -1] = 1
        return m.block(F.relu(h, inplace=True)), kept, total

    model = Model(forward, block=block())
    frozen = freeze(model)
    for length in 30, 30, 11:
        check(frozen, model, signal(length))
    assert len(programs(frozen)) == 1


def test_random_numbers_are_those_of_the_plain_model():
    def forward(m, x):
        h = m.block(x + torch.randn_like(x)).softmax(1)
        torch.rand([])
        h = h + torch.randn(h.shape) if h.shape[-1] > 20 else h
        return m.block(h) * torch.rand(1)

    model = Model(forward, block=block())
    frozen = freeze(model)
    for seed, x in enumerate(map(signal, (30, 31, 10, 11))):
        results = []
        for each in frozen, model.requires_grad_(False):
            torch.manual_seed(seed)
            results.append([each(x), torch.rand(3)])
        assert_close(*results)
    assert len(programs(frozen)) == 2


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda m, x: m.block(x) * np.log(int(x.shape[-1])), "turns a size into a Python number"),
        (lambda m, x: m.block(x) * sum(x.shape[-1] > n for n in range(99)), "paths"),
    ],
)
def test_a_path_for_each_length_ends_in_the_modules_below(forward, reason):
    model = Model(forward, block=block())
    frozen = freeze(model)
    for length in range(5, MOST_CAPTURES + 10):
        check(frozen, model, signal(length))
    assert reason in frozen.explain().eager["model"] and len(programs(frozen.block)) == 1


def test_hooks_run_once_for_each_call():
    model, seen = nn.Sequential(block(), block()).eval(), []
    frozen = freeze(model)
    frozen[0].register_forward_hook(lambda module, x, y: seen.append(y.shape[-1]))
    for length in 5, 6:
        check(frozen, model, signal(length))
    assert seen == [5, 6] and "hooks of model.0" in frozen.explain().eager["model"]
    assert frozen.explain().regions == 2


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["hook", "parametrization", "spectral", "pruned", "accelerated"])
def test_weights_that_are_computed(kind):
    from torch.nn.utils import prune

    model = block()
    {
        "hook": nn.utils.weight_norm,
        "parametrization": nn.utils.parametrizations.weight_norm,
        "spectral": nn.utils.spectral_norm,
        "pruned": lambda conv: prune.l1_unstructured(conv, "weight", 0.5),
        "accelerated": accelerate,
    }[kind](model[0])
    model.eval().load_state_dict({k: v * 2 for k, v in model.state_dict().items()})
    frozen = freeze(model)
    for length in 9, 20:
        check(frozen, model, signal(length))
    model.load_state_dict({k: v * 3 for k, v in model.state_dict().items()})
    frozen.load_state_dict(model.state_dict())
    check(frozen, model, signal())
    assert_fused_whole(frozen)
    for _ in range(3):
        check(frozen[0], model[0], signal())
    assert frozen[0].forward._captures == 1
    if kind == "parametrization":
        nn.utils.parametrize.remove_parametrizations(model[0], "weight")
        check(frozen, model, signal(9, 1))


def test_models_that_deepcopy_refuses_or_leaves_shared():
    model = Model(lambda m, x: m.path(x), block=block(), lock=threading.Lock(), library=F)
    model.path, model.cache = (lambda x: model.block(x).relu()), [model.block(x := signal())]
    model.register_buffer("doubled", model.block[0].weight * 2)
    frozen, expected = freeze(model), model(x).detach()
    model.block[0].weight.data.zero_()
    assert_close(frozen(x), expected)


def test_a_registry_that_makes_its_values_is_left_alone():
    class Registry(OrderedDict):
        def __getitem__(self, name):
            return super().__getitem__(name)()

    activations = Registry(gelu=nn.GELU)
    model = Model(lambda m, x: activations["gelu"](m.block(x)), block=block())
    check(frozen := freeze(model), model, signal())
    assert_fused_whole(frozen)
    assert list(activations.values()) == [nn.GELU]


def test_files_and_fresh_generators_are_read_at_every_call(tmp_path):
    model = Model(lambda m, x, path: m.block(x) * float(np.load(path)), block=block())
    frozen, path = freeze(model), str(tmp_path / "gain.npy")
    for gain in 2.0, 3.0:
        np.save(path, gain)
        check(frozen, model, signal(), path)
    frozen = freeze(
        Model(lambda m, x: m.block(x) * np.random.default_rng().normal(), block=block())
    )
    assert not torch.equal(frozen(x := signal()), frozen(x))


def test_many_changes_do_not_end_capture():
    frozen, x = freeze(block()), signal()
    for _ in range(MOST_CAPTURES + 4):
        frozen.load_state_dict(frozen.state_dict())
        frozen(x)
    for _ in range(8):
        frozen(x)
    assert programs(frozen) and not frozen.explain().eager


def test_strides_follow_the_inputs():
    frozen = freeze(model := Model(lambda m, x: x + m.block(x), block=block()))
    for x in torch.randn(2, 30, 4).mT, signal():
        assert frozen(x).stride() == model(x).stride()


def test_a_method_that_convolves_is_captured_whatever_its_name():
    class Smoother(nn.Module):
        def smooth(self, x):
            return F.conv1d(x, torch.ones(4, 1, 3), groups=4)

    frozen = freeze(model := Smoother().eval())
    check(frozen.smooth, model.smooth, signal())
    assert_fused_whole(frozen)


def _gate(x):
    return x.tanh() * x.sigmoid() / x.shape[1]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_torchscript():
    gate, x = torch.jit.script(_gate), signal()
    model = Model(lambda m, x: gate(m.block(x)), block=block())
    check(frozen := freeze(model), model, x)
    assert_fused_whole(frozen)
    assert_close(gate(x), _gate(x))
    for model in (
        torch.jit.script(block()),
        nn.Sequential(torch.jit.script(block()), block()).eval(),
    ):
        check(frozen := freeze(model), model, x)
        assert frozen.explain().eager["model"].startswith("calls aten.")


def test_attention_keeps_its_own_fast_path():
    def forward(m, x, padding):
        return m.block(m.attention(m.block(x).mT, src_key_padding_mask=padding).mT)

    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model = Model(forward, block=block(), attention=nn.TransformerEncoder(layer, 1))
    frozen = freeze(model)
    for length in 12, 20:
        check(frozen, model, signal(length), torch.arange(length) >= torch.tensor([[length], [7]]))
    assert frozen.explain().regions == 2 and "PyTorch: TransformerEncoder" in str(frozen.explain())


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.5},
        {"bias": False},
        {"proj_size": 3},
    ],
)
def test_lstm(options):
    def forward(m, x):
        h = m.block(x).mT
        return m.lstm(h, m.lstm(h)[1])

    model = Model(forward, block=block(), lstm=nn.LSTM(4, 20, **options))
    frozen = freeze(model)
    for length, batch in (30, 2), (2, 70), (100, 5), (3, 1):
        check(frozen, model, signal(length, batch))
    for each in frozen, model:
        each.lstm.weight_hh_l0.detach().mul_(2)
    check(frozen, model, signal())
    assert not frozen.explain().eager


def test_refusals():
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        freeze(len)
    with pytest.raises(ValueError, match="strategy"):
        freeze(block(), strategy="quick")
    model = block()
    model[1].train()
    with pytest.raises(ValueError, match=r"model\.1 is in training mode"):
        freeze(model)
    frozen, x = freeze(model.eval()), signal().requires_grad_()
    check(frozen, model, x)
    with pytest.raises(RuntimeError, match="needs gradients"):
        frozen(x)
    frozen[1].train()
    with pytest.raises(ValueError, match="training mode"):
        frozen(signal())


@pytest.mark.parametrize("is_first", [True, False])
def test_bad_input_gets_pytorchs_error(is_first):
    model = nn.Sequential(nn.Conv1d(4, 4, 5), nn.ReLU()).eval()
    frozen = freeze(model)
    if not is_first:
        frozen(signal())
    for x in torch.ones(2, 3, 30), signal(4), signal().double(), torch.ones(5), None:
        with pytest.raises((RuntimeError, TypeError)) as theirs:
            model(x)
        with pytest.raises(theirs.type) as ours:
            frozen(x)
        assert str(ours.value) == str(theirs.value)
    check(frozen, model, signal())
    assert_fused_whole(frozen)


def test_a_failure_of_ours_is_not_silent(monkeypatch):
    frozen, x = freeze(model := block()), signal()
    frozen(x)
    monkeypatch.setattr(Region, "_run", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        check(frozen, model, x)


def test_copies():
    frozen, x = freeze(model := block(), strategy="direct"), signal()
    frozen(x)
    torch.save(frozen, file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen)), saved, freeze(frozen):
        check(other, model, x)
        assert_fused_whole(other)
        assert vars(other)["forward"].original.__self__ is other


def test_threads():
    frozen, inputs = freeze(model := Codec()), [signal(length) for length in range(3, 60)]
    with ThreadPoolExecutor(4) as pool, torch.no_grad():
        assert_close(list(pool.map(frozen, inputs)), list(map(model, inputs)))
    assert not frozen.explain().eager


def test_pytorchs_thread_limit_holds(monkeypatch):
    frozen, x, seen = freeze(block()), signal(), []
    frozen(x)
    (region,) = programs(frozen)[0].regions
    network, before = region.network, torch.get_num_threads()
    monkeypatch.setattr(region, "network", lambda x: seen.append(caller.threads()) or network(x))
    torch.set_num_threads(1)
    try:
        frozen(x)
    finally:
        torch.set_num_threads(before)
    assert seen == [1]


def test_observers_see_pytorchs_operators_and_the_profiler_ours():
    frozen, x = freeze(model := block()), signal()
    frozen(x)
    assert_close(torch.vmap(frozen)(x[:, None]), torch.vmap(model)(x[:, None]).detach())
    assert_close(torch.export.export(frozen, (x,)).module()(x), model(x).detach())
    with torch.autocast("cpu"):
        assert frozen(x).dtype == torch.bfloat16
    with torch.profiler.profile() as profile:
        frozen(x)
    assert "autoconv::fused" in {event.name for event in profile.events()}
