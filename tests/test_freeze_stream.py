"""A frozen model's stream, against the plain model on the whole signal."""

import pytest
from freezing import Model, assert_close, nn, norm, torch

from autoconv.torch import freeze

F = nn.functional


def model_of(forward):
    torch.manual_seed(0)
    layers = {"conv": nn.Conv1d(4, 4, 5, dilation=3), "up": nn.ConvTranspose1d(4, 2, 8, 4)}
    return Model(forward, norm=norm(4), down=nn.Conv1d(4, 4, 4, 2), **layers).requires_grad_(False)


def causal(m, x):
    return x + F.elu(m.norm(m.conv(F.pad(x, (12, 0)))))


def streamed(stream, x, dim, joined_along):
    chunks = x.split([1, 0, 7, 30, 1, x.shape[dim] - 39], dim)
    return torch.cat([*map(stream, chunks), stream.flush()], joined_along)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "forward",
    [
        causal,
        lambda m, x: m.up(causal(m, m.down(x)))[..., :-4].tanh(),
        lambda m, x: (h := m.up(x))[..., 2 : h.shape[-1] - 2][:, 0],
        lambda m, x: F.max_pool1d(m.conv(F.pad(x, (6, 6), "reflect")), 2),
    ],
)
def test_joined_results_are_the_whole_signals(forward, batch):
    model, x = model_of(forward), torch.randn(batch, 4, 100)
    stream = freeze(model).stream()
    for _ in range(2):
        assert_close(streamed(stream, x, -1, -1), model(x))


def test_time_before_channels():
    model, x = model_of(lambda m, x: causal(m, x.mT).mT), torch.randn(2, 90, 4)
    assert_close(streamed(freeze(model).stream(), x, 1, 1), model(x))


def test_a_causal_model_answers_at_once_in_its_own_types():
    model = model_of(lambda m, x, mask: {"y": causal(m, x * mask)})
    stream, x, mask = freeze(model).stream(), torch.randn(1, 4, 20), torch.rand(1, 1, 20)
    assert_close(stream(x, mask)["y"], model(x, mask)["y"])


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda m, x: m.conv(x.cumsum(-1)), "cumsum in model runs in PyTorch"),
        (lambda m, x: m.conv(x).mean(-1), "over time"),
        (lambda m, x: m.conv(F.instance_norm(x)), "mean|var"),
        (lambda m, x: m.conv(x) * x.max().item(), "reads a tensor"),
        (lambda m, x: m.conv(x if x.shape[-1] % 128 < 100 else -x), "depends on the length"),
        (lambda m, x: m.conv(x if x.shape[-1] % 2 else -x), "depends on the length"),
    ],
)
def test_what_is_not_local_in_time_is_refused(forward, reason):
    with pytest.raises(ValueError, match=reason):
        freeze(model_of(forward)).stream()(torch.randn(1, 4, 50))


def test_bad_chunks():
    stream = freeze(model_of(causal)).stream()
    with pytest.raises(ValueError, match="channels"):
        stream(torch.ones(1, 3, 10))
    stream(torch.ones(1, 4, 10))
    with pytest.raises(ValueError, match=r"\(1, 4, any\)"):
        stream(torch.ones(2, 4, 10))
    with pytest.raises(TypeError, match="tensors"):
        stream([1.0])
    with pytest.raises(RuntimeError, match="gradients"):
        stream(torch.ones(1, 4, 10, requires_grad=True))
