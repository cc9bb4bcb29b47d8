"""What the accuracy guard costs on data that is not evenly loud."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

from .audio import read_wav
from .catalog import CSV, read_layers, select
from .layer import Layer
from .options import File, Kinds, Names, Threads
from .report import duration, progress, show, times
from .timing import ALL_THREADS, race, use_threads

LAYERS = "whisper_tiny_conv1,hifigan_v1_res,ecg_res2,fcn_conv2,quartznet,bpnet,s4d,julius,room"
INPUTS = ["speech", "speech ReLU", "ReLU", "spikes", "decay"]


def guard(
    wav: Annotated[Path, Argument(exists=True, dir_okay=False, help="Speech with pauses.")],
    file: File = CSV,
    kind: Kinds = "dense,long",
    name: Names = LAYERS,
    threads: Threads = ALL_THREADS,
) -> None:
    """Speech, activations and worst-case data, against random data and strategy="direct"."""
    speech = read_wav(wav, 16_000)
    use_threads(threads)
    rows = []
    for layer in progress(select(read_layers(file), kind, name)):
        data = layer.data()
        inputs = {"random": data.x, **_inputs(layer, data.x, speech)}
        calls = {key: layer.call(data._replace(x=x), prepared=True) for key, x in inputs.items()}
        if layer.flops < 3e10:  # beyond this the plain sum takes seconds
            calls["direct"] = layer.call(data, prepared=True, strategy="direct")
        seconds = race(calls, rounds=3)
        usual, plain = seconds["random"], seconds.get("direct")
        costs = [times(seconds[key] / usual) for key in INPUTS]
        worst = times(plain and max(seconds[key] for key in inputs) / plain)
        strategy = layer.explain(data, prepared=True).strategy
        rows.append((layer, strategy, duration(usual), *costs, duration(plain), worst))
    columns = [f">{key}" for key in ("random", *INPUTS, "direct", "worst/direct")]
    show("Prepared calls: time over that on random data", ["layer", "strategy", *columns], rows)


def _inputs(layer: Layer, noise: np.ndarray, speech: np.ndarray) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    # Each channel is the speech through a filter of its own, so all pause together, as in a model.
    clips = np.resize(speech, (layer.n, layer.length + 8))
    windows = np.lib.stride_tricks.sliding_window_view(clips, layer.length, axis=-1)
    voiced = rng.standard_normal((layer.c_in, 9)) @ windows
    # The worst case: spikes of many heights, in most tiles, yet missed by half the outputs or more.
    spikes = noise.copy()
    hit = spikes[..., :: max(2 * layer.span, 7) + 1]
    hit *= 10 ** rng.uniform(4, 30, hit.shape[-1])
    decay = noise * np.logspace(0, -15, layer.length)
    arrays = voiced, np.maximum(voiced, 0), np.maximum(noise, 0), spikes, decay
    return {key: x.astype(np.float32) for key, x in zip(INPUTS, arrays, strict=True)}
