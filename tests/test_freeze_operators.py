"""Each operator that `freeze` fuses, and each fold, against the plain model at other sizes."""

import math

import numpy as np
import pytest
from freezing import Model, assert_fused_whole, check, nn, norm, programs, torch
from hypothesis import given, settings
from hypothesis import strategies as st

from autoconv.strategies import STRATEGIES
from autoconv.torch import freeze

F = nn.functional
pytestmark = pytest.mark.filterwarnings("error:.*now runs eagerly", "ignore:Using padding='same'")
SHAPES = (2, 3, 41), (3, 3, 58), (2, 3, 131)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def after_a_convolution(expression):
    """`h` has six channels, `c` is a constant for each, and `m.next` is another convolution."""
    function = eval(
        f"lambda m, x, h, c: {expression}", {"torch": torch, "F": F, "math": math, "np": np}
    )
    return Model(
        lambda m, x: function(m, x, m.conv(x), m.c),
        conv=nn.Conv1d(3, 6, 3, padding=1),
        next=nn.Conv1d(6, 6, 3, padding=1),
        c=nn.Parameter(torch.rand(6, 1) + 0.5),
        w=nn.Parameter(torch.randn(6, 6, 4) / 4),
        norm=norm(6),
    )


ACTIVATIONS = "relu relu6 elu selu celu gelu silu mish softsign softplus hardsigmoid hardswish"
ACTIVATIONS += " hardtanh leaky_relu logsigmoid tanh sigmoid"
FUSED = [
    *(f"F.{name}(h * 4)" for name in ACTIVATIONS.split()),
    *(
        f"h.{name}()"
        for name in [
            "abs",
            "neg",
            "square",
            "exp",
            "expm1",
            "sin",
            "cos",
            "erf",
            "relu_",
            "tanh_",
            "clone",
        ]
    ),
    *(f"(h * h + 1).{name}()" for name in ["reciprocal", "sqrt", "rsqrt", "log", "log1p"]),
    *"""
    F.gelu(h, approximate="tanh"), F.softplus(h, 3, 1), F.elu(h, 0.3), F.prelu(h, c[:, 0])
    F.leaky_relu(h, 0.2, inplace=True)
    2 - h, 2 / (h + 9), h / c, c * h, 1 + h, -h, h**2, h**3
    h / np.sqrt(2), h.add(c, alpha=2), torch.sub(c, h)
    h.clamp(-0.1, 0.2), h.clamp(min=0), h.clamp_max(0.1), torch.maximum(h, c - 1)
    torch.where(h > 0, h, 0.5), h * (h < c), h.masked_fill((h > 0) & ~(h > 0.3), -2.0), h >= 0
    m.next(torch.where(h > 0, 1.0, -1.0))
    h.clone().gt_(0), h.ne_(c).mean(-1)
    h + torch.zeros_like(h), m.next(torch.ones_like(h)), (h * c.double()).float()
    h * h.mean(-1, keepdim=True).sigmoid().expand_as(h)
    h.mean(-1), h.sum(1), h.amax(-1), h.amin((1, 2), True), h.var(-1), h.std(1, unbiased=False)
    F.adaptive_avg_pool1d(h, 1), F.adaptive_max_pool1d(h, 1), F.avg_pool1d(h, h.shape[-1])
    F.linear(h.mean(2), m.w[..., 0], c[:, 0]), F.linear(h.mT, m.w[:4, :, 1])
    m.norm(h), F.group_norm(h, 2, c[:, 0], c[:, 0]), F.group_norm(h, 1), F.instance_norm(h)
    F.layer_norm(h.transpose(1, 2), (6,), c[:, 0], c[:, 0]), F.rms_norm(h.mT, (6,), c[:, 0])
    h[..., 2:-3], h[:, 1:5:2], h[:, :, ::3], h[:, 2], h[..., -1], h[:, None, :, 4], h[..., -7:]
    h[..., : h.shape[-1] // 2], h.narrow(2, 1, h.size(2) - 4), h.select(1, -1), h[..., :999]
    h.chunk(2, 1), h.split(4, 1), torch.split(h, [1, 5], dim=1), F.glu(h, 1), h.flip(1)
    torch.cat([h, x], 1), torch.cat((h, h[..., :3]), dim=-1), h.split([5, h.shape[2] - 5], 2)
    h.permute(2, 0, 1), h.movedim(1, -1).contiguous(), h.unsqueeze(1), h[:, :1].squeeze(1)
    h.view(h.shape[0], 6, 1, -1), h.reshape(h.shape), h[..., None].flatten(2)
    F.pad(h, (2, 3), value=1.5), F.pad(h, (-2, 3)), F.pad(h, (0, 0, 1, 2)), F.pad(h, (1, -1, -1, 0))
    F.pad(h, (3, -2), "reflect"), F.pad(h, (3, 2), "replicate"), F.pad(h, (3, 2), "circular")
    m.next(F.pad(h, (0, -h.shape[-1] % 8)))[..., : x.shape[-1]]
    m.next(F.pad(h, (0, math.ceil(h.shape[-1] / 5) * 5 - h.shape[-1]), "reflect"))
    F.max_pool1d(h, 3), F.max_pool1d(h, 3, 2, 1, 2), F.max_pool1d(h, 2, 3, 1, ceil_mode=True)
    F.avg_pool1d(h, 4, 3, 2, True, False), F.avg_pool1d(h, 2)
    F.interpolate(h, scale_factor=3), F.interpolate(h, 2 * h.shape[2]), h.repeat_interleave(2, -1)
    F.conv1d(h, m.w, c[:, 0], 2, 3, 2), F.conv1d(h, m.w[:, :3], padding="same", groups=2)
    F.conv1d(h, m.w[0, 0].expand(x.shape[1] * 2, 1, -1), groups=h.shape[1])
    F.conv_transpose1d(h, m.w, None, 3, 2, 1), F.conv_transpose1d(h, m.w, groups=2, dilation=2)
    F.conv2d(h[:, :, None], m.w[:, :, None], stride=(1, 2)), F.conv2d(h[..., None], m.w[..., None])
    F.conv_transpose2d(h[:, :, None], m.w[:, :, None], stride=(1, 2), padding=(0, 1))
    F.dropout(h, 0.5, training=False).detach()
    """.strip().split("\n    "),
]


@pytest.mark.parametrize("expression", FUSED)
def test_operators_are_fused(expression):
    model = after_a_convolution(f"({expression})")
    frozen = freeze(model)
    for shape in SHAPES:
        check(frozen, model, torch.randn(shape))
    assert_fused_whole(frozen)
    check(frozen, model, torch.randn(1, 3, 24))


@pytest.mark.parametrize(
    "expression",
    """
    m.next(h.softmax(-1)) + h
    m.next(h.flip(-1)), m.next(h.flip(0)), m.next(h - h.mean(0)), m.next(torch.cat([h, h]))
    m.next(h / h.shape[-1]), m.next(h * torch.arange(h.shape[-1])), h.mean(), h.argmax(1)
    m.next(F.interpolate(h, scale_factor=1.5))[..., : x.shape[-1]] + h
    m.next(F.interpolate(h, scale_factor=2, mode="linear")), F.adaptive_avg_pool1d(h, 3)
    m.next(h.mT.reshape(-1, 6).softmax(1).view(h.shape[0], -1, 6).mT)
    m.next(h[..., : int(h.shape[-1] ** 0.5)]), h[..., : math.floor(math.sqrt(9) * h.shape[-1] / 7)]
    h.chunk(3, -1), h.unbind(1), h.max(-1)[0], h.where(h > 0, c), h[:, [0, 2]], h.shape, h.numel()
    m.next(h[..., :6].mT), h[..., None] * h[:, :, None], F.layer_norm(h, h.shape[1:])
    m.next(h[..., (h[0, 0] > 0).nonzero()[:, 0]]), h.div(0.1, rounding_mode="floor") * 0
    F.conv1d(h, h[:, :, :3]), h * torch.tensor(2), m.next(h.cumsum(-1).mul_(2).tril_())
    m.next(h.to(torch.float16).to(h)) * 0, (h > 0) + (h > 1), h.relu().to(torch.bool)
    m.next(h * torch.ones(h.shape[0], 1, h.shape[2])), h.transpose(1, 2).transpose(1, 2).view(-1)
    """.strip().split("\n    "),
)
def test_other_operators_run_between_regions(expression):
    model = after_a_convolution(f"({expression})")
    frozen = freeze(model)
    for shape in *SHAPES, (4, 3, 20):
        check(frozen, model, torch.randn(shape))
    assert frozen.explain().regions and not frozen.explain().eager
    assert len(programs(frozen)) == 1 or "int(" in expression


@pytest.mark.parametrize(
    "expression",
    [
        "m.next(F.pad(h, (-2, -1)))",
        "m.next(F.pad(h, (-2, 3)))",
        "F.conv1d(F.pad(h, (1, 1)), m.w[..., :3], stride=2)",
        "m.norm(h), F.relu(h)",
        "F.relu(h), h",
        "h, h, h.mT",
        "m.next(m.norm(h))",
        "m.next(h.sigmoid())",
        "m.next(m.norm(F.relu(h)))",
        "m.norm(F.conv_transpose1d(h, m.w[:, :3], c[:, 0], 2, groups=2))",
    ],
)
def test_folds_that_other_libraries_got_wrong(expression, dtype):
    model = after_a_convolution(f"({expression})").to(getattr(torch, dtype.name))
    frozen = freeze(model)
    for length in 120, 7, 33:
        check(frozen, model, torch.randn(2, 3, length, dtype=model.c.dtype))
    assert_fused_whole(frozen)


@pytest.mark.parametrize(
    ("stride", "kept", "expected"),
    [
        (2, slice(0, -1), [1, 10, 102, 20, 203, 30]),
        (2, slice(1, None), [10, 102, 20, 203, 30, 300]),
        (1, slice(1, -1), [12, 123, 230]),
    ],
)
def test_cropped_transposed_convolution(stride, kept, expected):
    taps = torch.tensor([[[1.0, 10, 100]]])
    frozen = freeze(Model(lambda m, x: F.conv_transpose1d(x, m.w, None, stride)[..., kept], w=taps))
    assert frozen(torch.tensor([[[1.0, 2, 3]]])).flatten().tolist() == expected
    assert_fused_whole(frozen)


def test_constant_of_the_outputs_full_size():
    model = Model(lambda m, x: m.conv(x) + m.c, conv=nn.Conv1d(3, 4, 3), c=torch.randn(2, 4, 18))
    frozen = freeze(model)
    check(frozen, model, torch.randn(2, 3, 20))
    check(frozen, model, torch.randn(1, 3, 3))
    with pytest.raises(RuntimeError, match="must match the size"):
        frozen(torch.randn(2, 3, 21))


def test_a_shift_of_the_input_is_not_folded():
    model = Model(lambda m, x: m.conv(x - 1e5), conv=nn.Conv1d(8, 8, 9))
    check(freeze(model), model, torch.randn(1, 8, 300) + 1e5)


def test_counting_stays_exact():
    model = Model(lambda m, x: F.conv1d(x, m.ones) / 100 == 1, ones=torch.ones(1, 1, 100))
    mask = (torch.rand(1, 1, 20_000) < 0.995).float()
    assert torch.equal(freeze(model)(mask)[0, 0], mask[0, 0].unfold(0, 100, 1).all(1))


@pytest.mark.parametrize("kernel", [(1, 5), (5, 1)])
@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
def test_rows_of_a_two_dimensional_convolution(kernel, memory):
    layers = nn.Conv2d(3, 8, kernel), norm(8, nn.BatchNorm2d), nn.ELU(), nn.Conv2d(8, 4, 1)
    model = nn.Sequential(*layers, nn.Conv2d(4, 4, kernel, padding="same", groups=2)).eval()
    frozen = freeze(model)
    for shape in (2, 3, 7, 30), (3, 3, 12, 9):
        x = torch.randn(shape).contiguous(memory_format=memory)
        check(frozen, model, x)
        assert frozen(x).stride() == model(x).stride()
    assert_fused_whole(frozen)
    check(frozen, model, torch.randn(3, 7, 30)[None])


def test_images_stay_with_pytorch():
    layers = (
        nn.Conv2d(1, 4, (1, 5)),
        nn.Conv2d(4, 4, (3, 1)),
        nn.Conv2d(4, 2, 3),
        nn.Conv2d(2, 2, 1),
    )
    model = nn.Sequential(*layers).eval()
    frozen = freeze(model)
    check(frozen, model, torch.randn(2, 1, 8, 20))
    assert "conv2d in model.2: it is not along time alone" in str(frozen.explain())


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_forced_strategy(strategy):
    model = nn.Sequential(
        nn.Conv1d(16, 16, 7, padding=3), nn.ReLU(), nn.Conv1d(16, 16, 9, groups=16)
    )
    frozen = freeze(model.eval(), strategy=strategy)
    check(frozen, model, torch.randn(2, 16, 300))
    assert_fused_whole(frozen)


def test_direct_is_the_plain_sum():
    model = nn.Conv1d(1, 1, 2000).eval()
    x = torch.randn(1, 1, 50_000)
    assert "direct" not in str(freeze(model).explain(x))
    assert "direct" in str(freeze(model, strategy="direct").explain(x))


STAGES = [
    "m.next(h)",
    "h + m.next(F.leaky_relu(h))",
    "m.norm(h)",
    "F.conv1d(h, m.w, stride=2, padding=2)",
    "F.conv_transpose1d(h, m.w, stride=2)[..., 1:-2]",
    "F.pad(h, (2, -h.shape[-1] % 3), 'reflect')",
    "F.max_pool1d(h, 2, ceil_mode=True)",
    "h[..., : x.shape[-1] - 2]",
    "h[..., h.shape[-1] // 3 :]",
    "h * h.mean(-1, keepdim=True)",
    "h.softmax(1)",
    "h.squeeze().reshape(x.shape[0], 6, -1)",
    "h if h.shape[-1] % 2 else h.tanh()",
]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(STAGES), min_size=1, max_size=5),
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 24)), min_size=4, max_size=6),
)
def test_any_model_at_any_sizes_gives_the_same_result_or_error(stages, sizes):
    expression = "h"
    for stage in stages:
        expression = f"(lambda h: {stage})({expression})"
    model = after_a_convolution(expression)
    frozen = freeze(model)
    for batch, length in sizes:
        x = torch.randn(batch, 3, length)
        try:
            model(x)
        except RuntimeError as error:
            with pytest.raises(RuntimeError) as raised:
                frozen(x)
            assert str(raised.value) == str(error)
        else:
            check(frozen, model, x)
    assert "model" not in frozen.explain().eager and len(programs(frozen)) <= len(sizes)
