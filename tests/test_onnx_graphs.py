"""Random graphs of our operators and others give what ONNX Runtime gives."""

import random

import pytest
from onnx_models import assert_same, both, model_of, noise

# Each makes {y}, of four channels and the input's length, from the values {a} and {b}.
PIECES = [
    "{y} = Conv<pads=[1,1]>({a}, w, b)",
    "{y} = Conv<pads=[4,0], dilations=[2]>({a}, w)",
    "{y} = Conv<pads=[1,1], group=4>({a}, depthwise)",
    '{y}p = Pad<mode="reflect">({a}, pads) {y} = Conv({y}p, w)',
    "{y}u = Unsqueeze({a}, two) {y}c = Conv<pads=[0,1,0,1]>({y}u, flat) {y} = Squeeze({y}c, two)",
    "{y}u = ConvTranspose<strides=[2]>({a}, w) {y} = Conv<strides=[2]>({y}u, w)",
    "{y}d = Conv<strides=[2], pads=[1,1]>({a}, w) {y}r = Resize({y}d, , twice) "
    "{y}n = Shape<start=2>({b}) {y} = Slice({y}r, zero, {y}n, two)",
    "{y} = Add({a}, {b})",
    "{y}t = Sigmoid({b}) {y} = Mul({a}, {y}t)",
    "{y} = Mul({a}, mask)",
    "{y} = Tanh({a})",
    "{y} = LeakyRelu({a})",
    "{y} = Identity({a})",
    "{y} = MaxPool<kernel_shape=[3], pads=[1,1]>({a})",
    "{y} = InstanceNormalization({a}, b, b)",
    "{y}m = GlobalAveragePool({b}) {y} = Sub({a}, {y}m)",
    "{y}m = ReduceMax({b}, one) {y} = Sub({a}, {y}m)",
    "{y}t = Transpose<perm=[0,2,1]>({a}) {y}m = MatMul({y}t, matrix) "
    "{y} = Transpose<perm=[0,2,1]>({y}m)",
    "{y}p, {y}q = Split<axis=1, num_outputs=2>({a}) {y} = Concat<axis=1>({y}q, {y}p)",
    "{y}s = Shape({b}) {y}g = Reshape({a}, groups) {y}t = Tanh({y}g) {y} = Reshape({y}t, {y}s)",
    "{y}s = Shape({b}) {y}z = ConstantOfShape({y}s) {y} = Sub({y}z, {a})",
    "{y} = Softmax({a})",
    "{y} = Atan({a})",
    "{y} = Slice({a}, back, start, two, back)",
]
CONSTANTS = {
    **{"depthwise": (4, 1, 3), "flat": (4, 4, 1, 3), "matrix": (4, 4), "groups": [0, 2, -1]},
    **{"zero": [0], "one": [1], "two": [2], "back": [-1], "start": [-(2**62)]},
    **{"pads": [0, 0, 1, 0, 0, 1], "twice": [1.0, 1, 2]},
}


@pytest.mark.parametrize("seed", range(40))
def test_random_graph(seed):
    rng, values, text = random.Random(seed), ["x"], ""
    for index in range(rng.randint(3, 12)):
        piece = rng.choice(PIECES if index else PIECES[:7])
        text += piece.format(y=f"v{index}", a=rng.choice(values[-3:]), b=rng.choice(values)) + " "
        values.append(f"v{index}")
    outputs = " ".join({values[1]: 0, values[-1]: 0, rng.choice(values[1:]): 0})
    inputs = "float[N,4,T] x, float[M,1,U] mask"
    ours, theirs = both(model_of(text, inputs, outputs, **CONSTANTS))
    for batch, length, masks in [(1, 33, (1, 33)), (3, 200, (1, 200)), (2, 18, (2, 1))]:
        feed = {"x": noise(batch, 4, length), "mask": noise(masks[0], 1, masks[1])}
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    assert ours.explain(feed).convolutions
