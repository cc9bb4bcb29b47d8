"""Shapes and data on which a convolution is easily many times too slow, each beside a peer."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import autoconv

from .layer import close, require
from .options import Names, Threads
from .peers import need_torch
from .report import duration, progress, show, summarise, times
from .timing import ALL_THREADS, race, use_threads

Shape = tuple[int, int, int, int, int]  # N, C_in, C_out, F, K
Results = Callable[[], Sequence[Any]]  # a call that returns arrays or tensors


class Contest(NamedTuple):
    ours: dict[str, Results]  # by interface
    peer: str
    theirs: Results


class Case(NamedTuple):
    name: str
    build: Callable[[], Contest]


def _modules(kind: str, shape: Shape, options: dict[str, Any]) -> tuple[Any, Any, Any]:
    """A PyTorch module, its accelerated copy, and an input."""
    import torch

    from autoconv.torch import accelerate

    batch, c_in, c_out, length, taps = shape
    torch.manual_seed(0)
    torch.set_num_threads(autoconv.get_num_threads())
    plain = torch.nn.Sequential(getattr(torch.nn, kind)(c_in, c_out, taps, **options))
    return plain[0], accelerate(copy.deepcopy(plain))[0], torch.randn(batch, c_in, length)


def _transposed(shape: Shape, **options: Any) -> Contest:
    plain, accelerated, input = _modules("ConvTranspose1d", shape, options)
    for module in plain, accelerated:
        module.requires_grad_(False)
    x, weight, bias = input.numpy(), plain.weight.numpy(), plain.bias.numpy()
    prepared = autoconv.prepare_transpose(weight, bias, **options)
    ours: dict[str, Results] = {
        "one-shot": lambda: [autoconv.conv_transpose1d(x, weight, bias, **options)],
        "prepared": lambda: [prepared(x)],
        "accelerate": lambda: [accelerated(input)],
    }
    return Contest(ours, "torch", lambda: [plain(input)])


def _training(shape: Shape, **options: Any) -> Contest:
    import torch

    plain, accelerated, input = _modules("Conv1d", shape, options)
    grad = torch.randn_like(plain(input.requires_grad_()))
    x, weight, bias = (tensor.detach().numpy() for tensor in (input, *plain.parameters()))

    def with_arrays() -> Sequence[Any]:
        y = autoconv.conv1d(x, weight, bias, **options)
        return y, *autoconv.conv1d_backward(grad.numpy(), x, weight, **options)

    def step(module: Any) -> Sequence[Any]:
        y = module(input)
        return y.detach(), *torch.autograd.grad(y, (input, *module.parameters()), grad)

    ours = {"conv1d_backward": with_arrays, "accelerate": partial(step, accelerated)}
    return Contest(ours, "torch", partial(step, plain))


def _long_depthwise(channels: int, taps: int) -> Contest:
    from scipy import fft, signal

    x, w = np.random.default_rng(0).standard_normal((2, channels, taps), np.float32)

    def theirs() -> Sequence[Any]:
        with fft.set_workers(autoconv.get_num_threads()):
            return [signal.fftconvolve(x, w[:, ::-1], axes=1)[:, :taps]]

    ours = partial(autoconv.conv1d, x, w[:, None], padding="causal", groups=channels)
    return Contest({"one-shot": lambda: [ours()]}, "scipy", theirs)


def _nan_weight(channels: int, length: int, taps: int) -> Contest:
    """The peer is the same layer without the NaN. Only the channels that lack it are compared."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4, channels, length), np.float32)
    weight = rng.standard_normal((channels, 1, taps), np.float32)
    spoilt = weight.copy()
    spoilt[0, 0, taps // 3] = np.nan

    def call(w: np.ndarray) -> Sequence[Any]:
        return [autoconv.conv_transpose1d(x, w, stride=2, groups=channels)[:, 1:]]

    return Contest({"one-shot": partial(call, spoilt)}, "no NaN", partial(call, weight))


def _differences(length: int) -> Contest:
    times = 2**60 + np.random.default_rng(0).integers(10**9, size=length).cumsum()
    taps = np.array([1, -1])
    ours = {"signal": lambda: [autoconv.signal.convolve(times, taps, "valid")]}
    return Contest(ours, "numpy", lambda: [np.convolve(times, taps, "valid")])


def _layer_case(build: Callable[..., Contest], shape: Shape, **options: Any) -> Case:
    words = [build.__name__.lstrip("_"), ",".join(map(str, shape))]
    words += [f"{option}={value}" for option, value in options.items()]
    return Case(" ".join(words), partial(build, shape, **options))


CASES = [
    _layer_case(_transposed, (64, 256, 128, 1, 64)),
    _layer_case(_transposed, (1, 100, 512, 1, 16)),
    _layer_case(_transposed, (16, 512, 256, 4, 25), stride=4, padding=11),
    _layer_case(_transposed, (32, 128, 64, 8, 4), stride=2, padding=1),
    _layer_case(_transposed, (8, 128, 128, 40, 64), stride=2, groups=4),
    _layer_case(_transposed, (8, 96, 48, 5, 31), dilation=3),
    _layer_case(_transposed, (16, 256, 256, 3, 64), groups=256),
    _layer_case(_training, (32, 64, 128, 128, 128)),
    _layer_case(_training, (1, 64, 128, 128, 128)),
    _layer_case(_training, (16, 48, 96, 105, 100)),
    _layer_case(_training, (8, 64, 64, 1024, 3), dilation=256, padding=256, padding_mode="reflect"),
    _layer_case(_training, (4, 32, 32, 600, 3), dilation=512, padding=512, padding_mode="circular"),
    _layer_case(_training, (4, 96, 96, 500, 5), dilation=99, padding=198, padding_mode="replicate"),
    Case("depthwise, 1,024 channels of 131,072 taps", partial(_long_depthwise, 1024, 2**17)),
    Case("depthwise, 1,025 channels of 131,072 taps", partial(_long_depthwise, 1025, 2**17)),
    Case("a NaN weight, depthwise transposed", partial(_nan_weight, 64, 8000, 4096)),
    *(Case(f"differences of {n:,} int64", partial(_differences, n)) for n in (10**4, 10**6)),
]


def cliffs(name: Names = "", threads: Threads = ALL_THREADS) -> None:
    """Awkward shapes and data, over a peer. Layers are N, C_in, C_out, F, K."""
    need_torch()
    use_threads(threads)
    chosen = [case for case in CASES if any(part in case.name for part in name.split(","))]
    rows, leads = [], []
    for case in progress(chosen):
        ours, peer, theirs = case.build()
        expected = [np.asarray(result) for result in theirs()]
        for interface, call in ours.items():
            results = map(np.asarray, call())
            right = all(close(*pair) for pair in zip(results, expected, strict=True))
            require(right, f"{case.name}, {interface}")
        seconds = race({**ours, peer: theirs})
        for interface in ours:
            lead = seconds[peer] / seconds[interface]
            rows.append((case.name, interface, duration(seconds[interface]), times(lead), peer))
            leads.append((interface, case.name, lead))
    show("Cliffs", ["case", "through", ">autoconv", ">lead", "over"], rows)
    summarise("Over the peer", leads)
