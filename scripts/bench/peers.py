"""The other libraries, each set up to be at its best, and a checked contest against them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import autoconv

from .engines import openvino_request, session
from .layer import NUMPY_MODES, Data, Layer, require
from .timing import Call, quickest, race


def torch_forms(layer: Layer) -> list[Callable[..., Any]]:
    """The ways to write the layer as a PyTorch function of input, weight and bias.

    Neither always wins: padding first costs a copy, but wide built-in padding can be 10x slower.
    """
    import torch
    from torch.nn.functional import pad

    torch.set_num_threads(autoconv.get_num_threads())
    left, right, mode = layer.pad_left, layer.pad_right, layer.padding_mode
    stride, dilation, groups, length = layer.stride, layer.dilation, layer.groups, layer.out_length
    if layer.transposed:
        conv, both = torch.conv_transpose1d, min(left, right)
        options, start = (stride, both, 0, groups, dilation), left - both
    else:
        conv, both = torch.conv1d, max(left, right)
        options, start = (stride, both, dilation, groups), both - left
    forms, fill = [], "constant" if mode == "zeros" else mode
    if mode == "zeros" and left == right:
        forms.append(lambda x, w, b: conv(x, w, b, *options))
    elif layer.transposed or (mode == "zeros" and stride == 1):
        forms.append(lambda x, w, b: conv(x, w, b, *options)[..., start : start + length])
    if not layer.transposed and (both or not forms):
        bare = (stride, 0, dilation, groups)
        forms.append(lambda x, w, b: conv(pad(x, (left, right), fill), w, b, *bare))
    return forms


def tensors(data: Data) -> list[Any]:
    import torch

    return [None if array is None else torch.from_numpy(array) for array in data]


def _torch(layer: Layer, data: Data) -> Call:
    return quickest([partial(form, *tensors(data)) for form in torch_forms(layer)])


def _onnx_model(layer: Layer, data: Data) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    constants = {"w": data.w} if data.b is None else {"w": data.w, "b": data.b}
    nodes, inputs, pads = [], ["x", *constants], [layer.pad_left, layer.pad_right]
    if layer.padding_mode != "zeros":
        mode = NUMPY_MODES[layer.padding_mode]  # ONNX uses NumPy's names
        nodes.append(helper.make_node("Pad", ["x", "pads"], ["padded"], mode=mode))
        constants["pads"] = np.array([0, 0, pads[0], 0, 0, pads[1]], np.int64)
        inputs[0], pads = "padded", [0, 0]
    options = {"strides": [layer.stride], "dilations": [layer.dilation], "group": layer.groups}
    operator = "ConvTranspose" if layer.transposed else "Conv"
    nodes.append(helper.make_node(operator, inputs, ["y"], pads=pads, **options))
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, data.x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return model.SerializeToString()


def _onnxruntime(layer: Layer, data: Data) -> Call:
    engine = session(_onnx_model(layer, data))
    outputs, inputs = ["y"], {"x": data.x}
    return lambda: engine.run(outputs, inputs)[0]


def _openvino(layer: Layer, data: Data) -> Call:
    import openvino

    request = openvino_request(_onnx_model(layer, data))
    request.set_input_tensor(openvino.Tensor(data.x, shared_memory=True))
    return lambda: request.infer(share_outputs=True)[0]


def _spread(array: np.ndarray, step: int) -> np.ndarray:
    """Insert `step - 1` zeros between samples."""
    if step == 1:
        return array
    spread = np.zeros((*array.shape[:-1], (array.shape[-1] - 1) * step + 1), array.dtype)
    spread[..., ::step] = array
    return spread


def _finish(layer: Layer, y: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    y = y.reshape(layer.n, layer.c_out, -1)
    if layer.transposed:
        y = y[..., layer.pad_left : layer.pad_left + layer.out_length]
    if bias is not None:
        y += bias[:, None]
    return y


def _scipy(method: str, layer: Layer, data: Data) -> Call:
    from scipy import fft, signal

    convolve, workers = getattr(signal, method), autoconv.get_num_threads()

    def call() -> np.ndarray:
        # Axes: batch, group, output channel, input channel, time.
        w = _spread(data.w, layer.dilation).reshape(
            1, layer.groups, -1, data.w.shape[1], layer.span
        )
        if layer.transposed:
            x, w, mode, step = _spread(data.x, layer.stride), w.swapaxes(2, 3), "full", 1
        else:
            x, w, mode, step = layer.pad(data.x), w[..., ::-1], "valid", layer.stride
        with fft.set_workers(workers):
            y = convolve(x.reshape(layer.n, layer.groups, 1, -1, x.shape[-1]), w, mode, axes=-1)
        y = y[..., ::step]
        return _finish(layer, y.sum(3) if y.shape[3] > 1 else y, data.b)

    return call


def _im2col(layer: Layer, data: Data) -> Call:
    n, groups, stride, dilation = layer.n, layer.groups, layer.stride, layer.dilation
    span, length = layer.span, layer.out_length
    w = data.w.reshape(groups, len(data.w) // groups, -1)

    def gather() -> np.ndarray:
        windows = sliding_window_view(layer.pad(data.x), span, axis=-1)[..., ::stride, ::dilation]
        windows = windows.reshape(n, groups, -1, length, layer.kernel)
        if stride >= 8:  # copy along the taps, which lie closer together than the windows
            rows = np.ascontiguousarray(windows.swapaxes(2, 3))
            columns = rows.reshape(n, groups, length, -1).swapaxes(2, 3)
        else:
            columns = np.ascontiguousarray(windows.swapaxes(3, 4)).reshape(n, groups, -1, length)
        return _finish(layer, w @ columns, data.b)

    def scatter() -> np.ndarray:
        columns = w.swapaxes(1, 2) @ data.x.reshape(n, groups, -1, layer.length)
        columns = columns.reshape(n, layer.c_out, layer.kernel, -1)
        y = np.zeros((n, layer.c_out, (layer.length - 1) * stride + span), columns.dtype)
        for k in range(layer.kernel):
            y[..., k * dilation :: stride][..., : layer.length] += columns[:, :, k]
        return _finish(layer, y, data.b)

    return scatter if layer.transposed else gather


# Optimistic (seconds, bytes of scratch), good only for telling the hopeless from the rest.
def _direct_cost(layer: Layer, itemsize: int) -> tuple[float, float]:
    return layer.flops / 1e11 + layer.elements * itemsize / 1e10, 0


def _im2col_cost(layer: Layer, itemsize: int) -> tuple[float, float]:
    size = layer.steps * layer.kernel * (layer.c_out if layer.transposed else layer.c_in) * itemsize
    return _direct_cost(layer, itemsize)[0] + size / 1e10, size


def _torch_cost(layer: Layer, itemsize: int) -> tuple[float, float]:
    if itemsize == 4:
        return _direct_cost(layer, itemsize)
    seconds, size = _im2col_cost(layer, itemsize)  # oneDNN has no float64
    return seconds, size / layer.groups


def _fft_cost(layer: Layer, itemsize: int) -> tuple[float, float]:
    samples = layer.steps * layer.stride + layer.n * layer.span
    products = layer.weights // layer.kernel * samples
    return 4e-9 * products, 4 * itemsize * products


@dataclass(frozen=True)
class Peer:
    build: Callable[[Layer, Data], Call]
    cost: Callable[[Layer, int], tuple[float, float]]
    modules: tuple[str, ...] = ()
    one_shot: bool = True  # takes the weights at each call; otherwise a float32 engine, built once


PEERS = {
    "torch": Peer(_torch, _torch_cost, ("torch",)),
    "ort": Peer(_onnxruntime, _direct_cost, ("onnx", "onnxruntime"), one_shot=False),
    "openvino": Peer(_openvino, _direct_cost, ("onnx", "openvino"), one_shot=False),
    "oaconv": Peer(partial(_scipy, "oaconvolve"), _fft_cost),
    "fftconv": Peer(partial(_scipy, "fftconvolve"), _fft_cost),
    "im2col": Peer(_im2col, _im2col_cost),
}
INSTALLED = [name for name, peer in PEERS.items() if all(map(find_spec, peer.modules))]
ONE_SHOT = [name for name in PEERS if PEERS[name].one_shot]
MAX_BYTES = 2**30


def need_torch() -> None:
    if "torch" not in INSTALLED:
        raise SystemExit("This comparison needs PyTorch: pip install torch")


def build_peers(
    layer: Layer, data: Data, names: Iterable[str] = INSTALLED
) -> tuple[dict[str, Call], dict[str, str]]:
    """Each peer's call on this data, and the reason for each one that is left out."""
    costs = {name: peer.cost(layer, data.x.itemsize) for name, peer in PEERS.items()}
    lowest = min((costs[p][0] for p in ONE_SHOT if costs[p][1] <= MAX_BYTES), default=1.0)
    calls, skipped = {}, {}
    for name in names:
        seconds, size = costs[name]
        if not PEERS[name].one_shot and data.x.dtype != np.float32:
            skipped[name] = f"has no {data.x.dtype}"
        elif size > MAX_BYTES:
            skipped[name] = f"would use about {size / 2**30:.1f} GiB"
        elif seconds > max(0.02, 15 * lowest):
            skipped[name] = f"estimated at {seconds:.2g} s, {seconds / lowest:.0f}x another peer"
        else:
            try:
                calls[name] = PEERS[name].build(layer, data)
            except Exception as error:  # each engine has error types of its own
                skipped[name] = f"failed: {error}"
    return calls, skipped


def fastest(seconds: Mapping[str, float], among: Iterable[str] = PEERS) -> str | None:
    return min((name for name in among if name in seconds), key=seconds.__getitem__, default=None)


def contest(
    layer: Layer, data: Data, ours: Mapping[str, Call], peers: Mapping[str, Call]
) -> tuple[dict[str, float], dict[str, str]]:
    """Check every output, then time everyone. Also returns the peers that failed, with why."""
    check, failed = layer.checker(data), {}
    for name, call in ours.items():
        require(check(call()), f"{layer} ({name})")
    for name, call in peers.items():
        try:
            if not check(call()):
                failed[name] = "failed: wrong output"
        except Exception as error:
            failed[name] = f"failed: {error}"
    # Two rounds, so that one bad turn does not knock out the best peer.
    heat = race({name: call for name, call in peers.items() if name not in failed}, rounds=2)
    # Only a peer that might yet be the fastest of its class is worth more rounds.
    finalists = {
        name: peers[name]
        for name, seconds in heat.items()
        if seconds < 3 * heat[fastest(heat, ONE_SHOT if name in ONE_SHOT else heat) or name]
    }
    return heat | race({**ours, **finalists}), failed
