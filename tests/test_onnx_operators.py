"""Each operator that a region takes gives what ONNX Runtime gives."""

import itertools

import numpy as np
import pytest
from onnx_models import assert_same, both, check, engines, model_of, noise

from autoconv.onnx.operators import OPERATORS

FIRST = "h = Conv<pads=[1,1]>(x, w, b) "
END = np.iinfo(np.int64).max
CONSTANTS = {
    **{"zero": [0], "one": [1], "two": [2], "three": [3], "back": [-1], "end": [END]},
    **{"start": [-END], "both": [1, 2], "index": 2, "half": 0.5, "square": 2.0, "whole": 2},
    **{"column": (4, 1), "scale": (4,), "shift": (4,), "matrix": (4, 5), "row": (5,)},
    **{"variance": [1.0, 2, 3, 4], "parts": [1, 3], "pads": [0, 0, 2, 0, 0, 5]},
    **{"crop": [0, 0, -3, 0, 0, 2], "wider": [0, 1, 0, 0, 2, 0], "twice": [1.0, 1, 2]},
    **{"groups": [0, 2, -1], "pair": (2,), "flat": [-1, 4], "tall": [0, 4, 1]},
}
UNARY = "Abs Celu Cos Elu Erf Exp HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Selu"
UNARY += " Sigmoid Sin Softplus Softsign Tanh Dropout GlobalAveragePool GlobalMaxPool"
AFTER_A_LAYER = [
    *(f"y = {op}(h)" for op in UNARY.split()),
    *(f"a = Exp(h) y = {op}(a)" for op in ("Log", "Sqrt", "Reciprocal")),
    *(f"y = {op}<alpha=0.3>(h)" for op in ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu")),
    *(f"y = {op}(h, column)" for op in ("Add", "Sub", "Mul", "Div", "PRelu")),
    *(f"y = {op}(h, x, column)" for op in ("Sum", "Mean", "Max", "Min")),
    *(f"y = {op}(x, h)" for op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")),
    "p = Less(h, x) q = Less(h, half) r = Not(q) s = And(p, r) t = Or(s, q) y = Where(t, h, half)",
    "p = Less(h, x) y = Cast<to=1>(p)",
    "y = Pow(h, square)",
    "y = Pow(h, whole)",
    "a = Abs(h) y = Pow(a, half)",
    "y = Clip(h, half)",
    "y = Clip(h, , half)",
    "y = Clip(h, square, half)",
    "y = BatchNormalization<epsilon=0.01>(h, scale, shift, b, variance)",
    "y = InstanceNormalization(h, scale, shift)",
    "t = Transpose<perm=[0,2,1]>(h) y = LayerNormalization(t, scale, shift)",
    "t = Transpose<perm=[0,2,1]>(h) y = MatMul(t, matrix)",
    "g = Reshape(h, groups) n = InstanceNormalization(g, pair, pair) s=Shape(h) y = Reshape(n, s)",
    *(
        f"y = Reduce{op}<keepdims={keep}>(h, {axes})"
        for op, keep, axes in zip(
            ("Mean", "Sum", "Max", "Min", "L2", "Mean"),
            (1, 0, 1, 0, 1, 0),
            ("two", "one", "both", "back", "one", "both"),
            strict=True,
        )
    ),
    "p = GlobalAveragePool(h) f = Flatten(p) y = Gemm<alpha=2.0, beta=0.5>(f, matrix, row)",
    "p = GlobalMaxPool(h) f = Reshape(p, flat) g = Reshape(f, tall) y = Mul(h, g)",
    "y = Concat<axis=1>(h, x, h)",
    "y = Concat<axis=-1>(x, h)",
    "p, q = Split<axis=1, num_outputs=2>(h) y = Mul(p, q)",
    "p, q = Split<axis=1>(h, parts) y = Mul(p, q)",
    "y = Slice(h, one, back, two, three)",
    "y = Slice(h, back, start, one, back)",
    "y = Slice(h, start, start, one, back)",
    "a = Slice(h, zero, end, zero) y = Slice(a, one, three, one)",
    "y = Gather<axis=1>(h, index)",
    "y = Gather<axis=2>(h, index)",
    "u = Unsqueeze(h, two) r = Relu(u) y = Squeeze(r, two)",
    *(f'y = Pad<mode="{mode}">(h, pads)' for mode in ("constant", "reflect", "edge")),
    "y = Pad(h, crop, half)",
    "y = Pad(h, wider)",
    "y = Pad(h, both, , back)",
    "y = Resize(h, , twice)",
    'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(h, , twice)',
    "s = Shape(h) z = ConstantOfShape<value=float[1] {3}>(s) y = Add(h, z)",
]
IN_OTHER_OPSETS = [
    (7, "y = Slice<starts=[1,2], ends=[3,-2], axes=[1,2]>(h)"),
    (7, "y = Clip<min=-0.5, max=0.25>(h)"),
    (7, "y = Pad<pads=[0,0,1,0,0,2], value=1.5>(h)"),
    (7, "y = BatchNormalization<spatial=1>(h, scale, shift, b, variance)"),
    (10, "y = Resize(h, twice)"),
    (11, "m = ReduceMean<axes=[2]>(h) s = Squeeze<axes=[2]>(m) y = Unsqueeze<axes=[-1]>(s)"),
    (11, "p, q = Split<axis=1, split=[1,3]>(h) y = Sub(p, q)"),
    (19, 'y = Pad<mode="wrap">(h, pads)'),
    (20, "y = Gelu(h)"),
    (20, 'y = Gelu<approximate="tanh">(h)'),
    (21, "y = GroupNormalization<num_groups=2>(h, scale, shift)"),
]


@pytest.mark.parametrize(("opset", "text"), [(18, t) for t in AFTER_A_LAYER] + IN_OTHER_OPSETS)
def test_after_a_layer(opset, text):
    check(model_of(FIRST + text, opset=opset, **CONSTANTS), "a")


def test_every_operator_is_tried():
    tried = " ".join(AFTER_A_LAYER + [text for _, text in IN_OTHER_OPSETS]) + " MaxPool AveragePool"
    assert [op for op in OPERATORS if f" {op}" not in tried] == []


@pytest.mark.parametrize(
    "text",
    [
        "y = Softmax(h)",
        "y = Transpose<perm=[2,0,1]>(h)",
        "y = ReduceMean(h)",
        "y = Concat<axis=0>(h, h)",
        "y = Slice(h, zero, one, zero)",
        "y = Slice(h, back, start, two, back)",
        "y = Cast<to=7>(h)",
        "y = Cast<to=11>(h)",
        "y = Squeeze(h)",
        'y = Resize<mode="linear">(h, , twice)',
        "y, i = MaxPool<kernel_shape=[2]>(h)",
        "y = com.microsoft.Gelu(h)",
        "s = Shape<start=2>(h) n = Cast<to=1>(s) y = Div(h, n)",
    ],
)
def test_the_rest_stays_with_onnx_runtime(text):
    assert len(check(model_of(FIRST + text, **CONSTANTS), "aO").left) == 1


def windows(kinds):
    """Attributes of windows, drawn at random."""
    rng = np.random.default_rng(0)
    for kind, _ in itertools.product(kinds, range(12)):
        taps, stride, dilation = (int(rng.integers(1, most)) for most in (6, 4, 3))
        left, right = rng.integers(0, taps, 2)
        pads = rng.choice([f"pads=[{left},{right}]", f"pads=[{left // 2},{left // 2}]", "auto"])
        if pads == "auto":
            pads = f'auto_pad="{rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
        text = f"kernel_shape=[{taps}], strides=[{stride}], {pads}"
        text += f", dilations=[{dilation}]" * ("SAME" not in pads and kind != "AveragePool")
        yield kind, taps, stride, text, int(rng.integers(2))


@pytest.mark.parametrize(
    ("kind", "taps", "stride", "text", "coin"), list(windows(["Conv", "ConvTranspose"]))
)
def test_convolutions(kind, taps, stride, text, coin):
    if kind == "ConvTranspose" and "auto_pad" not in text:
        text += f", output_padding=[{(stride - 1) * coin}]"
    model = model_of(f"y = {kind}<{text}, group={1 + coin}>(x, w, b)", w=(4, 4 - 2 * coin, taps))
    gaps = "SAME" in text and taps < stride
    check(model, "" if gaps else "a", *(noise(2, 4, length) for length in (20, 21, 22)))


@pytest.mark.parametrize(
    ("kind", "taps", "stride", "text", "coin"), list(windows(["MaxPool", "AveragePool"] * 2))
)
def test_pools(kind, taps, stride, text, coin):
    text += f", ceil_mode={coin}" + f", count_include_pad={taps % 2}" * (kind == "AveragePool")
    ours, theirs = both(model_of(FIRST + f"y = {kind}<{text}>(h)", opset=19))
    for length in (20, 21, 22):
        feed = {"x": noise(2, 4, length)}
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    explanation = ours.explain(feed)
    assert engines(explanation) == ("aO" if explanation.left else "a")


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('strides=[2], auto_pad="SAME_UPPER"', [1, 10, 102, 20, 203, 30]),
        ('strides=[2], auto_pad="SAME_LOWER"', [10, 102, 20, 203, 30, 300]),
        ('auto_pad="SAME_UPPER"', [12, 123, 230]),
    ],
)
def test_transposed_same_padding(attributes, expected):
    text = f"y = ConvTranspose<{attributes}>(x, w)"
    ours, _ = both(model_of(text, "float[N,1,T] x", w=[[[1.0, 10, 100]]]))
    assert ours.run(None, {"x": np.float32([[[1, 2, 3]]])})[0].tolist() == [[expected]]
    assert ours.explain().convolutions == 1


NORM = "BatchNormalization({}, scale, shift, b, variance)"


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        ('p = Pad(x, unit) y = Conv<auto_pad="VALID", strides=[2]>(p, w)', "y"),
        ("p = Pad(x, crop) y = Conv<pads=[3,1]>(p, w)", "y"),
        ("h = ConvTranspose<group=2>(x, halves) y = " + NORM.format("h"), "y"),
        (FIRST + f"y = {NORM.format('h')} z = Relu(h)", "y z"),
        (FIRST + "y = Relu(h)", "y h"),
        (FIRST + "y = Add(h, full)", "y"),
        (f"n = {NORM.format('x')} y = Conv<pads=[2,2]>(n, w)", "y"),
        ("n = Sigmoid(x) y = Conv<pads=[2,2]>(n, w)", "y"),
    ],
)
def test_what_optimisers_have_got_wrong(text, outputs):
    more = {"unit": [0, 0, 1, 0, 0, 1], "halves": (4, 2, 3), "full": (1, 4, 120)}
    check(model_of(text, outputs=outputs, **CONSTANTS, **more), "a", noise(1, 4, 120))
