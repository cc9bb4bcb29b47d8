"""Channels-last arrays and wide dilations, over the same layers' usual time."""

from dataclasses import replace

import numpy as np

from .catalog import CSV, read_layers, select
from .layer import Layer, require
from .options import File, Kinds, Names, Threads
from .report import duration, progress, show, summarise, times
from .timing import ALL_THREADS, race, use_threads

FEWEST_CHANNELS = 16  # on both sides
DILATIONS = 128, 243, 512
LEAST_SPANS = 8  # in the signal, or padding would be most of the work


def channels_last(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.swapaxes(1, 2)).swapaxes(1, 2)


def _turned(layer: Layer) -> tuple[float, float]:
    data = layer.data()
    prepared, turned = layer.prepare(data), channels_last(data.x)
    # Like memory on both sides: only a result that autoconv made starts on a cache line.
    out, other = prepared(data.x), prepared(data.x)
    other = other.reshape(layer.n, -1, layer.c_out).swapaxes(1, 2)
    require(layer.checker(data)(prepared(turned, other)), layer)
    seconds = race({"usual": lambda: prepared(data.x, out), "it": lambda: prepared(turned, other)})
    return seconds["usual"], seconds["it"]


def _dilated(layer: Layer, dilation: int) -> tuple[float, float]:
    calls = {}
    for name, apart in ("usual", 1), ("it", dilation):
        reach = (layer.kernel - 1) * apart
        padded = replace(layer, dilation=apart, pad_left=reach // 2, pad_right=reach - reach // 2)
        data = padded.data()
        calls[name] = padded.call(data, prepared=True)
        require(padded.checker(data)(calls[name]()), padded)
    seconds = race(calls)
    return seconds["usual"], seconds["it"]


def layouts(
    file: File = CSV, kind: Kinds = "", name: Names = "", threads: Threads = ALL_THREADS
) -> None:
    """Prepared layers on channels-last arrays, and dense ones at dilations from 128."""
    use_threads(threads)
    rows, speeds = [], []
    for layer in progress(select(read_layers(file), kind, name)):
        cases = {}
        if min(layer.c_in, layer.c_out) >= FEWEST_CHANNELS:
            cases["channels-last", str(layer)] = _turned(layer)
        for dilation in DILATIONS if layer.kind == "dense" and layer.stride == 1 else ():
            if layer.length >= LEAST_SPANS * layer.kernel * dilation:
                cases["dilated", f"{layer}, {dilation}"] = _dilated(layer, dilation)
        for (case, label), (usual, seconds) in cases.items():
            rows.append((case, label, duration(usual), times(seconds / usual)))
            speeds.append((case, label, usual / seconds))
    show("Time over the usual", ["case", "layer", ">usual", ">ratio"], sorted(rows))
    summarise("Speed over the usual", speeds)
