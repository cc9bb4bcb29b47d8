"""Fused networks: beside their bare layers, on changing lengths, and as streams."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Annotated, Any

import numpy as np
from typer import Option

import autoconv

from .causal import CausalNetwork, SeanetDecoder, Tcn, onnx_step
from .layer import require
from .options import Seed, Threads
from .report import duration, show, times
from .timing import ALL_THREADS, elapsed, race, use_threads

LONG = 400_000  # samples
STEPS = 10_000


class ResidualStack:
    """Blocks of two layers, each after a leaky ReLU, as vocoders have."""

    def __init__(self, channels: int, taps: int, dilations: tuple[int, ...], seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.name = f"{channels} channels, K={taps}, dilations {dilations}"
        self.channels, self.layers = channels, []
        for dilation in (each for first in dilations for each in (first, 1)):
            weight = rng.standard_normal((channels, channels, taps)) / (channels * taps) ** 0.5
            arrays = weight.astype(np.float32), rng.standard_normal(channels, np.float32) / 10
            self.layers.append(autoconv.prepare(*arrays, padding="same", dilation=dilation))

    def __call__(self, x: Any) -> Any:
        for first, second in zip(self.layers[::2], self.layers[1::2], strict=True):
            h = first(np.maximum(x, 0.1 * x))
            x = x + second(np.maximum(h, 0.1 * h))
        return x

    def bare(self, x: np.ndarray) -> np.ndarray:
        for layer in self.layers:
            x = layer(x)
        return x


def _noise(channels: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1, channels, length), np.float32)


def _agrees(found: np.ndarray, expected: np.ndarray) -> bool:
    return bool(abs(found - expected).max() < 1e-3 * expected.std())


def stacks(seed: int) -> None:
    rows = []
    for channels in 32, 64:
        for taps, dilations in (3, (1, 3, 9, 27)), (7, (1, 3, 5)), (11, (1, 3, 5)):
            stack, x = ResidualStack(channels, taps, dilations, seed), _noise(channels, LONG)
            net = autoconv.fuse(stack)
            require(_agrees(net(x), stack(x)), stack.name)
            seconds = race({"fused": partial(net, x), "bare": partial(stack.bare, x)}, rounds=4)
            ratio = seconds["bare"] / seconds["fused"]
            rows.append((stack.name, *map(duration, seconds.values()), times(ratio)))
    title = f"A residual stack on {LONG} samples, over its convolutions alone"
    show(title, ["stack", ">fused", ">convolutions", ">lead"], rows)


def _each(call: Callable[..., Any], inputs: list[np.ndarray]) -> None:
    for x in inputs:
        call(x)


def lengths(seed: int) -> None:
    """Each length is met once, and then again. Ranges have been met before, by other lengths."""
    rng, rows = np.random.default_rng(seed), []
    for shortest in 500, 4000, 30_000:
        stack = ResidualStack(32, 7, (1, 3, 5), seed)
        net, x = autoconv.fuse(stack), _noise(32, 2 * shortest)
        order = shortest + rng.permutation(shortest)[:450]
        inputs = [x[..., :length].copy() for length in order]
        planning = elapsed(partial(_each, net, inputs[:50]))
        pairs = [[elapsed(partial(net, x)) for _ in range(3)] for x in inputs[50:] if x.sum() or 1]
        new, _, repeated = np.median(pairs, axis=0)
        ratio = float(np.median([first / last for first, _, last in pairs]))
        cells = duration(new), duration(repeated), times(ratio), duration(planning)
        rows.append((f"{shortest} to {2 * shortest}", *cells))
    columns = ["samples", ">new length", ">repeated", ">ratio", ">first 50 calls"]
    show("A new length on every call, 6 layers of 32 channels", columns, rows)


def _causal_cases(seed: int) -> list[tuple[CausalNetwork, int]]:
    tcn, narrow, seanet = Tcn(64, seed), Tcn(32, seed), SeanetDecoder(32, seed)
    return [(narrow, 64), (tcn, 16), (tcn, 160), (tcn, 480), (seanet, 1), (seanet, 6)]


def steps(seed: int) -> None:
    use_threads(1)
    rows = []
    for network, size in _causal_cases(seed):
        chunks = np.split(_noise(network.channels, 8 * size), 8, axis=-1)
        chunks = [chunk.copy() for chunk in chunks]
        ours, peer = autoconv.fuse(network).stream(), onnx_step(network, size)
        for chunk in chunks:
            require(_agrees(ours(chunk), peer(chunk)), network.name)
        seconds = race(
            {
                name: partial(lambda step, source: step(next(source)), step, cycle(chunks))
                for name, step in (("ours", ours), ("peer", peer))
            }
        )
        lead = times(seconds["peer"] / seconds["ours"])
        rows.append((network.name, size, *map(duration, seconds.values()), lead))
    columns = ["network", ">chunk", ">step", ">ONNX Runtime", ">lead"]
    show("One stream step on one thread", columns, rows)


def uneven(seed: int) -> None:
    use_threads(1)
    rng, rows = np.random.default_rng(seed), []
    for network, largest in (Tcn(64, seed), 480), (SeanetDecoder(16, seed), 6):
        stream, x = autoconv.fuse(network).stream(), _noise(network.channels, largest)
        sizes = rng.integers(1, largest + 1, STEPS)
        seconds = np.array([elapsed(partial(stream, x[..., :size])) for size in sizes])
        usual = np.median([elapsed(partial(stream, x)) for _ in range(200)])
        rare = np.percentile(seconds, 99.9)
        rows.append((network.name, largest, duration(usual), duration(rare), times(rare / usual)))
    columns = ["network", ">largest", ">its median", ">99.9th percentile", ">ratio"]
    show(f"{STEPS} chunks of random size, on one thread", columns, rows)


def memory(seed: int) -> None:
    rows = []
    for network, sizes in (
        (ResidualStack(32, 7, (1, 3, 5), seed), (10**5, 10**6, 4 * 10**6)),
        (SeanetDecoder(16, seed), (10**3, 10**4, 10**5)),
    ):
        for length in sizes:
            x, net = _noise(network.channels, length), autoconv.fuse(network)
            y = net(x)  # packs the weights
            net = autoconv.fuse(network)
            del y
            tracemalloc.start()
            y = net(x)
            held, peak = tracemalloc.get_traced_memory()
            del y
            result = held - tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            rows.append((network.name, length, f"{(peak - result) / 2**20:.1f} MiB"))
    show("Memory beyond the input, output and weights", ["network", ">samples", ">peak"], rows)


PARTS = {part.__name__: part for part in (stacks, lengths, steps, uneven, memory)}


def fusion(
    part: Annotated[list[str] | None, Option(help=f"Only these: {', '.join(PARTS)}.")] = None,
    threads: Threads = ALL_THREADS,
    seed: Seed = 0,
) -> None:
    """Fused networks: residual stacks, new lengths, stream steps and memory."""
    for name in part or PARTS:
        use_threads(threads)
        PARTS[name](seed)
