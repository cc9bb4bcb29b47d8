"""autoconv.torch under torch.compile."""

import copy

import pytest

import autoconv

torch = pytest.importorskip("torch")
nn = torch.nn
ours = autoconv.torch
assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, **options):
    """`function` through Dynamo and AOTAutograd, which need no C++ compiler, and its graphs."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, backend=backend, fullgraph=True, **options), graphs


def network():
    return nn.Sequential(
        nn.Conv1d(3, 4, 3, stride=2, padding=2, padding_mode="reflect"),
        nn.ReLU(inplace=True),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3, padding="same", groups=2)),
        nn.ConvTranspose1d(4, 2, 4, stride=2, padding=1, output_padding=1),
    )


def test_one_graph_trains_on_every_batch_and_length():
    plain = network()
    model = ours.accelerate(copy.deepcopy(plain))
    fast, graphs = compiled(model, dynamic=True)
    for shape in (5, 3, 20), (6, 3, 33), (7, 3, 48):
        x = torch.randn(shape, requires_grad=True)
        y, wanted = fast(x), plain(x)
        assert_close(y, wanted)
        assert_close(
            torch.autograd.grad(y.square().mean(), [x, *model.parameters()]),
            torch.autograd.grad(wanted.square().mean(), [x, *plain.parameters()]),
        )
    (graph,) = graphs
    assert graph.count("torch.ops.autoconv.convolution") == 3


@torch.no_grad()
def test_compiled_inference_sees_changed_weights():
    plain, x = network(), torch.randn(3, 20)
    model = ours.accelerate(copy.deepcopy(plain))
    fast, graphs = compiled(model)
    assert_close(fast(x), plain(x))
    for changed in model, plain:
        changed[3].weight.data.mul_(2)
    assert_close(fast(x), plain(x))
    assert len(graphs) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ours.conv1d(x, w, stride=2, padding="same"),
        lambda x, w: ours.conv1d(x, w, padding=(40, 1), padding_mode="circular"),
        lambda x, w: ours.conv_transpose1d(x, w, None, 3, (1, 2), 1),
        lambda x, w: ours.conv1d(x.bfloat16(), w.bfloat16(), padding="causal"),
    ],
    ids=["same", "wide", "transposed", "bfloat16"],
)
def test_functions_with_dynamic_shapes(function):
    fast, _ = compiled(function, dynamic=True)
    for length, taps in (20, 4), (31, 5):
        x, w = torch.randn(2, 3, length), torch.randn(3, 3, taps)
        assert_close(fast(x, w), function(x, w))


@pytest.mark.parametrize("wanted", range(3))
def test_the_operator_is_registered_correctly(wanted):
    three = [torch.randn(s, requires_grad=True) for s in ((2, 4, 9), (6, 2, 3), (2, 6, 5))]
    shape = list(three.pop(wanted).shape)
    arguments = wanted, *three, None, shape, [2, 1, 1, 2], None
    outcome = torch.library.opcheck(ours.operator.convolution, arguments)
    assert set(outcome.values()) == {"SUCCESS"}
