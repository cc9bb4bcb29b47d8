"""Causal networks, each written once: as a function for `fuse`, and as a step for ONNX Runtime."""

from collections.abc import Callable
from itertools import count, cycle
from typing import Any, NamedTuple

import numpy as np

import autoconv

from .engines import session


class Conv(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    dilation: int
    up: int  # the stride of a transposed layer, whose kernel is twice as long
    prepared: Any


class InNumPy:
    def conv(self, x: Any, conv: Conv) -> Any:
        return conv.prepared(x)

    def add(self, a: Any, b: Any) -> Any:
        return a + b

    def relu(self, x: Any) -> Any:
        return np.maximum(x, 0)

    def elu(self, x: Any) -> Any:
        return np.where(x > 0, x, np.expm1(x))


class InOnnx:
    """Values are names. Each layer's history is an input, and its next history an output."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, np.ndarray] = {}
        self.states: list[tuple[str, str, tuple[int, ...]]] = []
        self._names = (f"v{number}" for number in count())

    def _node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        from onnx import helper

        names = [x if isinstance(x, str) else next(self._names) for x in inputs]
        self.constants |= {n: x for n, x in zip(names, inputs, strict=True) if n is not x}
        self.nodes.append(helper.make_node(operator, names, [next(self._names)], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x: str, conv: Conv) -> str:
        history = 1 if conv.up > 1 else (conv.weight.shape[2] - 1) * conv.dilation
        if history:
            state, channels = next(self._names), conv.weight.shape[conv.up == 1]
            x = self._node("Concat", state, x, axis=2)
            kept = self._node("Slice", x, *np.array([[-history], [2**31], [2]]))
            self.states.append((state, kept, (1, channels, history)))
        if conv.up == 1:
            return self._node("Conv", x, conv.weight, conv.bias, dilations=[conv.dilation])
        options = {"strides": [conv.up], "pads": [conv.up] * 2}
        return self._node("ConvTranspose", x, conv.weight, conv.bias, **options)

    def add(self, a: str, b: str) -> str:
        return self._node("Add", a, b)

    def relu(self, x: str) -> str:
        return self._node("Relu", x)

    def elu(self, x: str) -> str:
        return self._node("Elu", x)


class CausalNetwork:
    name: str
    channels: int  # of its input

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def layer(self, c_in: int, c_out: int, taps: int, dilation: int = 1, up: int = 1) -> Conv:
        shape = (c_out, c_in, taps) if up == 1 else (c_in, c_out, taps)
        weight = self._rng.standard_normal(shape, np.float32) / (c_in * taps / up) ** 0.5
        bias = self._rng.standard_normal(c_out, np.float32) / 10
        if up > 1:
            prepared = autoconv.prepare_transpose(weight, bias, up, (0, up))
        else:
            prepared = autoconv.prepare(weight, bias, padding="causal", dilation=dilation)
        return Conv(weight, bias, dilation, up, prepared)

    def forward(self, using: Any, x: Any) -> Any:
        raise NotImplementedError

    def __call__(self, x: Any) -> Any:
        return self.forward(InNumPy(), x)


class Tcn(CausalNetwork):
    """Six residual blocks of two layers, with dilations up to 32."""

    def __init__(self, channels: int, seed: int) -> None:
        super().__init__(seed)
        self.name, self.channels = f"TCN, {channels} channels", channels
        self.blocks = [[self.layer(channels, channels, 3, 2**i) for _ in "ab"] for i in range(6)]

    def forward(self, using: Any, x: Any) -> Any:
        for first, second in self.blocks:
            h = using.relu(using.conv(using.relu(using.conv(x, first)), second))
            x = using.relu(using.add(x, h))
        return x


class SeanetDecoder(CausalNetwork):
    """As EnCodec's, without its LSTM: 320 samples for each frame of 128 channels."""

    def __init__(self, filters: int, seed: int) -> None:
        super().__init__(seed)
        self.name, self.channels, width = f"SEANet decoder, {filters} filters", 128, 16 * filters
        self.first, self.stages = self.layer(128, width, 7), []
        for up in 8, 5, 4, 2:
            spread, width = self.layer(width, width // 2, 2 * up, up=up), width // 2
            block = self.layer(width, width // 2, 3), self.layer(width // 2, width, 1)
            self.stages.append((spread, *block, self.layer(width, width, 1)))
        self.last = self.layer(width, 1, 7)

    def forward(self, using: Any, x: Any) -> Any:
        x = using.conv(x, self.first)
        for spread, first, second, shortcut in self.stages:
            x = using.conv(using.elu(x), spread)
            h = using.conv(using.elu(using.conv(using.elu(x), first)), second)
            x = using.add(using.conv(x, shortcut), h)
        return using.conv(using.elu(x), self.last)


def onnx_step(network: CausalNetwork, size: int) -> Callable[[np.ndarray], np.ndarray]:
    """For chunks of one size. The states are bound beforehand, in two sets that take turns."""
    from onnx import TensorProto, helper, numpy_helper
    from onnxruntime import OrtValue

    def tensor(name: str, shape: tuple[int, ...] | None = None) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    using, chunk = InOnnx(), np.zeros((1, network.channels, size), np.float32)
    result = network.forward(using, "x")
    graph = helper.make_graph(
        using.nodes,
        network.name,
        [tensor("x", chunk.shape), *(tensor(name, shape) for name, _, shape in using.states)],
        [tensor(result), *(tensor(name, shape) for _, name, shape in using.states)],
        [numpy_helper.from_array(array, name) for name, array in using.constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    engine, y = session(model.SerializeToString()), np.empty_like(network(chunk))
    bindings = [engine.io_binding() for _ in range(2)]
    for binding in bindings:
        binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(chunk))
        binding.bind_ortvalue_output(result, OrtValue.ortvalue_from_numpy(y))
    arrays = [np.zeros((2, *shape), np.float32) for *_, shape in using.states]
    for (before, after, _), pair in zip(using.states, arrays, strict=True):
        for turn, binding in enumerate(bindings):
            binding.bind_ortvalue_input(before, OrtValue.ortvalue_from_numpy(pair[turn]))
            binding.bind_ortvalue_output(after, OrtValue.ortvalue_from_numpy(pair[1 - turn]))
    turns = cycle(bindings)

    def step(x: np.ndarray, kept: Any = arrays) -> np.ndarray:
        chunk[...] = x
        engine.run_with_iobinding(next(turns))
        return y

    return step
