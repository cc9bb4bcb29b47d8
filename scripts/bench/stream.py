"""Streaming: one step of the small layers, and a long filter against real time."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .catalog import CSV, read_layers, select
from .layer import Layer, require
from .options import File, Kinds, Names, Threads
from .peers import build_peers, contest, fastest
from .report import duration, progress, show, summarise, times, versus
from .timing import ALL_THREADS, elapsed, race, use_threads

RATE, CHUNK, TAPS = 48_000, 256, 96_000
STACK = [Layer(1, 64, 64, 480, 3, pad_left=2 * 2**i, dilation=2**i) for i in range(8)]
SHORTEST, LONGEST, STEPS = 200, 480, 2000


def stream(
    file: File = CSV, kind: Kinds = "small", name: Names = "", threads: Threads = ALL_THREADS
) -> None:
    """One stream step against the fastest peer, chunks of uneven size, and a long filter."""
    use_threads(threads)
    _steps(select((layer for layer in read_layers(file) if not layer.transposed), kind, name))
    use_threads(1)
    _uneven_chunks()
    _long_filter()


def _steps(layers: list[Layer]) -> None:
    rows, leads = [], []
    for whole in progress(layers):
        # A step gives as many outputs as the layer; a peer gets history and chunk already joined.
        size = whole.out_length * whole.stride
        length = size + max(whole.span - whole.stride, 0)
        layer = replace(whole, length=length, pad_left=0, pad_right=0, padding_mode="zeros")
        data = layer.data()
        heat, _ = contest(layer, data, {}, peers := build_peers(layer, data)[0])
        peer = fastest(heat)
        step = layer.prepare(data).stream()
        require(layer.checker(data)(step(data.x)), layer)
        chunk = data.x[..., -size:].copy()
        seconds = race({"step": partial(step, chunk), peer: peers[peer]})
        rows.append((layer, size, *versus(seconds, "step", peer)))
        leads.append((layer.kind, layer, seconds[peer] / seconds["step"]))
    show("One stream step", ["layer", ">chunk", ">step", ">lead", "over"], rows)
    summarise("A step over the fastest peer", leads)


def _uneven_chunks() -> None:
    layers, signal = [layer.prepare(layer.data()) for layer in STACK], STACK[0].data().x
    sizes = {
        f"{(SHORTEST + LONGEST) // 2} samples": [(SHORTEST + LONGEST) // 2] * STEPS,
        f"{SHORTEST} to {LONGEST}": np.random.default_rng(0).integers(SHORTEST, LONGEST + 1, STEPS),
    }

    def step(streams: list[Any], chunk: np.ndarray) -> None:
        for each in streams:
            chunk = each(chunk)

    rows = []
    for name, counts in sizes.items():
        streams = [layer.stream() for layer in layers]
        step(streams, signal)  # loads the kernels
        seconds = [elapsed(partial(step, streams, signal[..., :count])) for count in counts]
        rows.append((name, *map(duration, np.percentile(seconds, [50, 99, 100]))))
    title = f"A stack of {len(STACK)} streams of 64 channels, one thread"
    show(title, ["chunks", ">median", ">99th", ">slowest"], rows)


def _long_filter() -> None:
    layer = Layer(1, 1, 1, 10 * RATE, TAPS, pad_left=TAPS - 1)
    data = layer.data()
    prepared, check = layer.prepare(data), layer.checker(data)
    chunks = np.split(data.x, layer.length // CHUNK, axis=-1)
    step = prepared.stream()
    require(check(np.concatenate([*map(step, chunks), step.flush()], axis=-1)), "the long filter")
    rows = []
    for run in range(1, 4):
        step = prepared.stream()
        seconds = [elapsed(partial(step, chunk)) for chunk in chunks]
        late = sum(value > CHUNK / RATE for value in seconds)
        spread = map(duration, np.percentile(seconds, [50, 99, 100]))
        rows.append((run, times(layer.length / RATE / sum(seconds)), *spread, late))
    title = f"{TAPS} taps at {RATE} Hz, one thread; a chunk lasts {duration(CHUNK / RATE)}"
    show(title, ["run", ">real time", ">median", ">99th", ">slowest", ">late chunks"], rows)
