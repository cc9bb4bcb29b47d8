"""Costs other than arithmetic: the call, start-up, planning and memory."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np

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

MEMORY = """
import resource, sys
import numpy as np, autoconv
def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
w = np.ones(({l.c_out}, {l.c_in} // {l.groups}, {l.kernel}), np.float32)
x = np.ones(({l.n}, {l.c_in}, {l.length}), np.float32)
autoconv.conv1d(x[:1, :1, :8], w[:1, :1, :3])  # loads the runtime
before = peak()
y = autoconv.conv1d(x, w, **{l.options})
print(peak() - before - y.nbytes)
"""

GIBIBYTE_INPUTS = [
    Layer(1, 32, 32, 2**23, 7, pad_left=3, pad_right=3, padding_mode="reflect"),
    Layer(4, 256, 256, 2**18, 5, stride=2, pad_left=2, pad_right=2, groups=256),
    Layer(1, 1, 1, 2**28, 4001, pad_left=4000),
]


def overhead(memory: bool = True) -> None:
    """A tiny call, start-up, the first call on a new shape, and memory on a 1 GiB input."""
    _tiny_call()
    _start_up()
    _first_call()
    if memory:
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


def _memory() -> None:
    rows = []
    for layer in GIBIBYTE_INPUTS:
        # Twice, since the first run may compile, and the compiler's memory is not the call's.
        extra = min(_child(MEMORY.format(l=layer)) for _ in range(2))
        rows.append((layer, f"{max(extra, 0) / 2**20:.1f} MiB"))
    show("Peak memory beyond input, weights and output, on 1 GiB", ["layer", ">extra"], rows)
