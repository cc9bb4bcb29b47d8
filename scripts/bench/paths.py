"""The less travelled paths: layouts, dtypes, padding modes, awkward values and sizes, scaling."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from typer import BadParameter, Option

from .catalog import matches, read_layers, select
from .layer import NUMPY_MODES, Data, Layer
from .layouts import channels_last
from .options import Names
from .peers import INSTALLED, ONE_SHOT, build_peers, contest, fastest, tensors, torch_forms
from .report import duration, progress, show, times
from .timing import ALL_THREADS, Call, elapsed, race, settle, use_threads

# A case and its time, then what it is compared with and that time.
Rows = Iterator[tuple[str, float, str, float]]
LAYERS = "whisper_tiny_conv1,spliceai_k11_d4,conformer_pointwise,tasnet_dw_d1,fcn_conv1,bpnet"


def _against_first(calls: dict[str, Call]) -> Rows:
    (baseline, usual), *others = race(calls, rounds=4).items()
    for case, seconds in others:
        yield case, seconds, baseline, usual


def _layouts(layer: Layer) -> Rows:
    data = layer.data()
    turned, out = data._replace(x=channels_last(data.x)), layer.call(data)()
    calls = {
        "contiguous": layer.call(data, out=out),
        "channels-last in": layer.call(turned, out=out),
        "channels-last out": layer.call(data, out=channels_last(out)),
        "channels-last both": layer.call(turned, out=channels_last(out)),
    }
    seconds, _ = contest(layer, data, calls, {})
    for case in list(calls)[1:]:
        yield case, seconds[case], "contiguous", seconds["contiguous"]


def _dtypes(layer: Layer) -> Rows:
    # Each case's data, and the dtype in which a peer best computes it.
    cases = {
        "float16": (layer.data("float16"), "float32"),
        "complex64": (layer.data("complex64"), "complex64"),
        "int16, float32 weights": (layer.data()._replace(x=layer.data("int16").x), "float32"),
        "int16": (layer.data("int16"), "float64"),
    }
    names = [name for name in INSTALLED if name in ONE_SHOT]
    for case, (data, working) in cases.items():
        ours = layer.call(data)
        copy = Data(*(None if array is None else array.astype(working) for array in data))
        peers, _ = build_peers(layer, copy, names)
        if data.x.dtype != working:
            result = ours().dtype
            peers = {name: partial(_convert, peers[name], data, copy, result) for name in peers}
        seconds, _ = contest(layer, data, {case: ours}, peers)
        if peer := fastest(seconds):
            yield case, seconds[case], peer, seconds[peer]


def _convert(call: Call, data: Data, copy: Data, result: np.dtype) -> np.ndarray:
    """What a peer's user does with a dtype that the peer lacks or is slow at."""
    np.copyto(copy.x, data.x)
    np.copyto(copy.w, data.w)
    y = np.asarray(call())
    return (np.rint(y) if result.kind == "i" else y).astype(result, copy=False)


def _padding(layer: Layer) -> Rows:
    if not layer.transposed:
        pad, data = max(layer.span // 2, 1), layer.data()
        padded = replace(layer, pad_left=pad, pad_right=pad)
        calls = {mode: replace(padded, padding_mode=mode).call(data) for mode in NUMPY_MODES}
        yield from _against_first(calls)


def _lengths(layer: Layer) -> Rows:
    data, count = layer.data(), 40
    longest = replace(layer, length=layer.length + 3 * count).data().x.ravel()
    prepared = layer.prepare(data)
    builders = {
        "conv1d": lambda resized, fresh: resized.call(fresh),
        "prepared": lambda _, fresh: partial(prepared, fresh.x),
    }
    if "torch" in INSTALLED:
        form = torch_forms(layer)[0]  # the usual one: trying both would use up the first call
        builders["torch"] = lambda _, fresh: partial(form, *tensors(fresh))
    first, repeat = {}, {}
    for offset, (name, build) in enumerate(builders.items(), 1):
        build(layer, data)()
        calls = []
        for length in range(layer.length + offset, layer.length + 3 * count, 3):
            x = longest[: layer.n * layer.c_in * length].reshape(layer.n, layer.c_in, length)
            calls.append(build(replace(layer, length=length), data._replace(x=x)))
        settle()
        first[name], repeat[name] = (np.mean([elapsed(call) for call in calls]) for _ in range(2))
    for name in ("conv1d", "prepared"):
        yield f"{name}, new lengths", first[name], "the same lengths again", repeat[name]
    if "torch" in first:
        yield "conv1d, new lengths", first["conv1d"], "torch", first["torch"]


def _subnormals(layer: Layer) -> Rows:
    data = layer.data()
    tiny = data.w * np.float32(1e-39)
    some = np.where(np.random.default_rng(0).random(tiny.shape) < 0.1, tiny, data.w)
    weights = {"normal weights": data.w, "a tenth subnormal": some, "all subnormal": tiny}
    calls = {case: layer.call(data._replace(w=w)) for case, w in weights.items()}
    yield from _against_first(calls)


def _powers(layer: Layer) -> Rows:
    for length in (2 ** layer.length.bit_length(), 4 * 2 ** layer.length.bit_length()):
        near, power = (replace(layer, length=size) for size in (length + 16, length))
        calls = {f"length {each.length}": each.call(each.data()) for each in (near, power)}
        yield from _against_first(calls)


def _threads(layer: Layer) -> Rows:
    data, seconds = layer.data(), {1: np.inf, ALL_THREADS: np.inf}
    for count in [1, ALL_THREADS] * 3:
        use_threads(count)
        call = layer.call(data, prepared=True)
        seconds[count] = min(seconds[count], race({"call": call}, rounds=2)["call"])
    yield "one thread", seconds[1], f"{ALL_THREADS} threads", seconds[ALL_THREADS]


def _scaling(layer: Layer) -> Rows:
    # Start from 48 MiB of arrays, so that even the smaller problem is out of cache.
    base = replace(layer, length=layer.length * -(-12 * 2**20 // layer.elements))
    sizes = {
        f"length {base.length}": base,
        "10x batch": replace(base, n=10 * base.n),
        "10x length": replace(base, length=10 * base.length),
    }
    calls = {case: each.call(each.data()) for case, each in sizes.items()}
    yield from _against_first(calls)
    yield from _against_first({f"{case}, out=": partial(c, out=c()) for case, c in calls.items()})


PATHS = {
    "layouts": _layouts,
    "dtypes": _dtypes,
    "padding": _padding,
    "lengths": _lengths,
    "subnormals": _subnormals,
    "powers": _powers,
    "threads": _threads,
    "scaling": _scaling,
}


def paths(
    only: Annotated[str, Option(help=f"Comma-separated, from: {', '.join(PATHS)}.")] = "",
    name: Names = LAYERS,
) -> None:
    """Layouts, other dtypes, padding modes, new lengths, subnormals, cache clashes and scaling."""
    chosen = select(read_layers(), name=name)
    if not (titles := [title for title in PATHS if matches(title, only)]):
        raise BadParameter(f"choose from {', '.join(PATHS)}", param_hint="--only")
    for title in titles:
        rows = [
            (layer, case, duration(seconds), baseline, duration(usual), times(seconds / usual))
            for layer in progress(chosen)
            for case, seconds, baseline, usual in PATHS[title](layer)
        ]
        show(title, ["layer", "case", ">time", "against", ">its time", ">time over that"], rows)
