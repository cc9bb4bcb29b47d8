"""Costs other than arithmetic: the call, start-up, planning and memory."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

import autoconv
from autoconv import signal

from .catalog import random_layers
from .layer import Layer
from .peers import INSTALLED, build_peers, contest, fastest
from .report import duration, show, times
from .timing import elapsed, race

START_UP = """
import time
start = time.perf_counter()
import {arrays}, {library}
{library}.conv1d(
    {arrays}.ones((1, 64, 1000), dtype={arrays}.float32),
    {arrays}.ones((64, 64, 3), dtype={arrays}.float32),
)
print(time.perf_counter() - start)
"""

PEAK = """
import resource, sys
import numpy as np, autoconv
def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
"""

MEMORY = (
    PEAK
    + """
w = np.ones(({l.c_out}, {l.c_in} // {l.groups}, {l.kernel}), np.float32)
x = np.ones(({l.n}, {l.c_in}, {l.length}), np.float32)
autoconv.conv1d(x[:1, :1, :8], w[:1, :1, :3])  # loads the runtime
before = peak()
y = autoconv.conv1d(x, w, **{l.options})
print(peak() - before - y.nbytes)
"""
)

GROWTH = (
    PEAK
    + """
signal, w = np.ones((4, 32, 3000), np.float32), np.ones((32, 32, 5), np.float32) / 3
w[..., 0] *= -1
def call(x):
    {call}
for length in range(3000, 500, -250):  # loads the kernels
    call(signal[..., :length])
before = peak()
for length in range(500, 3000):
    call(signal[..., :length])
print(peak() - before)
"""
)
GROWING = {
    "conv1d": "autoconv.conv1d(x, w, padding=2)",
    "conv1d_backward": "autoconv.conv1d_backward(x, x, w, padding=2)",
}

GIBIBYTE_INPUTS = [
    Layer(1, 32, 32, 2**23, 7, pad_left=3, pad_right=3, padding_mode="reflect"),
    Layer(4, 256, 256, 2**18, 5, stride=2, pad_left=2, pad_right=2, groups=256),
    Layer(1, 1, 1, 2**28, 4001, pad_left=4000),
]


def overhead(memory: bool = True) -> None:
    """A tiny call, start-up, the first call on a new shape or length, and memory."""
    _tiny_call()
    _start_up()
    _first_call()
    _new_length()
    if memory:
        _growth()
        _memory()


def _child(code: str, **environment: str) -> float:
    command = [sys.executable, "-c", code]
    return float(subprocess.check_output(command, env=os.environ | environment))


def _tiny_call() -> None:
    layer = Layer(10, 2, 3, 6, 3)
    data = layer.data()
    ours = {"conv1d": layer.call(data), "prepared": layer.call(data, prepared=True)}
    seconds, _ = contest(layer, data, ours, build_peers(layer, data)[0])
    best = seconds[fastest(seconds)]
    rows = [(name, duration(seconds[name]), times(best / seconds[name])) for name in seconds]
    show("x (10, 2, 6), w (3, 2, 3)", ["call", ">time", ">over the fastest peer"], rows)


def _start_up() -> None:
    ours = START_UP.format(arrays="numpy", library="autoconv")
    # The first run fills the kernel cache, or the system's file cache.
    seconds = {"autoconv, kernels cached": min(_child(ours) for _ in range(4))}
    with TemporaryDirectory() as empty:
        seconds["autoconv, nothing cached"] = _child(ours, AUTOCONV_CACHE_DIR=empty)
    if "torch" in INSTALLED:
        theirs = START_UP.format(arrays="torch", library="torch")
        seconds["torch"] = min(_child(theirs) for _ in range(3))
    torch = seconds.get("torch")
    rows = [(name, duration(s), times(torch and torch / s)) for name, s in seconds.items()]
    show("A new process, from import to first result", ["", ">time", ">over torch"], rows)


def _first_call() -> None:
    extra = []
    # Short calls, so that their own noise does not hide the planning.
    for layer in dict.fromkeys(random_layers(300, 0, ["small", "dense", "thin"], flops=3e7)):
        call = layer.call(layer.data())
        extra.append(elapsed(call) - race({"repeat": call}, rounds=1, turn=0.002)["repeat"])
    row = [duration(max(value, 0)) for value in np.percentile(extra[100:], [50, 90])]
    title = "First call on a new shape, beyond a repeat call (after 100 others loaded the kernels)"
    show(title, [">median", ">90th percentile"], [row])


def _new_length() -> None:
    layer = Layer(1, 16, 16, 4096, 5, pad_left=2, pad_right=2)
    data = layer.data()
    w, prepared = data.w, layer.prepare(data)
    calls: dict[str, Callable[[np.ndarray], object]] = {
        "conv1d": partial(autoconv.conv1d, weight=w, padding=2),
        "prepared": prepared,
        "conv_transpose1d": partial(autoconv.conv_transpose1d, weight=w, stride=2),
        "conv1d, float16": lambda x: prepared(x.astype(np.float16)),
        "signal.convolve": lambda x: signal.convolve(x[0, 0], w[0, 0]),
        "conv1d_backward": lambda x: autoconv.conv1d_backward(x, x, w, padding=2),
    }
    rows = []
    for name, function in calls.items():
        extra = []
        for length in range(1000, 2000):
            call = partial(function, data.x[..., :length])
            extra.append(elapsed(call) - elapsed(call))
        rows.append((name, *(duration(max(value, 0)) for value in np.percentile(extra, [50, 90]))))
    show("A call on a new length, beyond a repeat", ["call", ">median", ">90th percentile"], rows)


def _growth() -> None:
    rows = []
    for name, call in GROWING.items():
        growth = min(_child(GROWTH.format(call=call)) for _ in range(2))  # the first may compile
        rows.append((name, f"{growth / 2**20:.1f} MiB"))
    show("Growth of memory over 2,500 lengths", ["call", ">growth"], rows)


def _memory() -> None:
    rows = []
    for layer in GIBIBYTE_INPUTS:
        # Twice, since the first run may compile, and the compiler's memory is not the call's.
        extra = min(_child(MEMORY.format(l=layer)) for _ in range(2))
        rows.append((layer, f"{max(extra, 0) / 2**20:.1f} MiB"))
    show("Peak memory beyond input, weights and output, on 1 GiB", ["layer", ">extra"], rows)
