"""Whole models, frozen and as ONNX files, beside PyTorch, ONNX Runtime and OpenVINO."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import BadParameter, Option

from .engines import openvino_request, session
from .layer import close, require
from .options import Names, Threads
from .peers import fastest, need_torch
from .report import console, duration, progress, show, summarise, times
from .timing import ALL_THREADS, Call, race, use_threads

PEERS = {"torch": "PyTorch", "ort": "ORT", "openvino": "OpenVINO"}
OURS = "frozen", "ONNX"
LOW_PRECISION = "OpenVINO's default"
Wav = Annotated[
    Path | None,
    Option(exists=True, dir_okay=False, help="Speech for wav2vec 2.0 to transcribe both ways."),
]
Exports = Annotated[
    Path | None, Option(file_okay=False, help="Keep the ONNX files here, for the next run.")
]


def models(
    name: Names = "",
    exports: Exports = None,
    wav: Wav = None,
    threads: Threads = ALL_THREADS,
    rounds: Annotated[int, Option(min=1, help="Turns for each contestant.")] = 5,
) -> None:
    """Nine models frozen and as ONNX files, then Piper and Kokoro, over the fastest engine."""
    need_torch()
    import torch

    from autoconv.torch import freeze

    from . import networks, speech

    known = [*networks.NAMES, *speech.NAMES]
    chosen = [model for model in known if any(part in model for part in name.split(","))]
    if not chosen:
        raise BadParameter(f"{name!r} matches none of {', '.join(known)}", param_hint="--name")
    use_threads(threads)
    torch.set_num_threads(threads)
    if wav:
        before, after = networks.transcripts(wav, freeze)
        console.print(f"PyTorch:  {before}\nautoconv: {after}")
        require(before == after, f"the transcript of {wav}")

    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        for model in progress([model for model in chosen if model in networks.NAMES]):
            plain, inputs = networks.build(model)
            file = _exported(plain, [*inputs.values()], Path(exports or temporary, f"{model}.onnx"))
            frozen, ours = freeze(plain), _our_session(file)
            for size, x in inputs.items():
                with torch.inference_mode():
                    calls = _contestants(plain, frozen, ours, file, x)
                    results[model, size] = _measure(calls, rounds, f"{model}, {size}")
    if results:
        _report(results)
    speech.speech(name, threads, rounds)


def _our_session(file: Path) -> Any:
    from autoconv.onnx import InferenceSession

    return session(file, kind=InferenceSession)


def _exported(model: Any, inputs: list[Any], file: Path) -> Path:
    """One file for all the inputs, in which each dimension that differs among them is free."""
    import torch

    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        shapes = zip(*(x.shape for x in inputs), strict=True)
        free = {dim: f"dim{dim}" for dim, sizes in enumerate(shapes) if len(set(sizes)) > 1}
        with warnings.catch_warnings(action="ignore"):  # of tracing, whose results are checked
            names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": free}}
            torch.onnx.export(model, (inputs[0],), file, dynamo=False, **names)
        model.eval()
    return file


def _contestants(plain: Any, frozen: Any, ours: Any, file: Path, x: Any) -> dict[str, Call]:
    """The peers' engines are built for this very shape. Ours take any."""
    feed = {"x": x.numpy()}
    theirs = session(file, {f"dim{dim}": size for dim, size in enumerate(x.shape)})

    def on_openvino(float32: bool) -> Call:
        try:
            request = openvino_request(file, x.shape, float32)
        except RuntimeError:  # it fails to compile some models for a fixed shape
            request = openvino_request(file, None, float32)
        return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]

    return {
        "torch": partial(plain, x),
        "ort": lambda: theirs.run(None, feed)[0],
        "openvino": on_openvino(True),
        LOW_PRECISION: on_openvino(False),
        "frozen": partial(frozen, x),
        "ONNX": lambda: ours.run(None, feed)[0],
    }


def _measure(calls: dict[str, Call], rounds: int, label: str) -> dict[str, float]:
    """Seconds for each contestant that is right, and the error at OpenVINO's default precision."""
    outputs = {name: np.asarray(call()) for name, call in calls.items()}
    expected = outputs["torch"]
    for name in OURS:
        require(close(outputs[name], expected), f"{label} ({name})")
    for name in PEERS:
        if not close(outputs[name], expected):
            console.print(f"{PEERS[name]} is left out of {label}: its output is wrong")
            del calls[name]
    rough = outputs[LOW_PRECISION]
    is_comparable = rough.shape == expected.shape  # rounding may change the durations of speech
    error = np.abs(rough - expected).max() / np.abs(expected).max() if is_comparable else np.nan
    return race(calls, rounds, turn=0.1) | {"error": float(error)}


def _report(results: dict[tuple[str, str], dict[str, float]]) -> None:
    rows, rough, leads = [], [], []
    for case, seconds in results.items():
        best = seconds[fastest(seconds, PEERS)]
        spent = [duration(seconds.get(name)) for name in (*PEERS, *OURS)]
        rows.append((*case, *spent, *(times(best / seconds[name]) for name in OURS)))
        leads += [(name, ", ".join(case), best / seconds[name]) for name in OURS]
        low, error = seconds[LOW_PRECISION], seconds["error"]
        error_text = "another length" if np.isnan(error) else f"{error:.0e}"
        rough.append((*case, duration(low), error_text, *(times(low / seconds[n]) for n in OURS)))
    leading = [f">{name} lead" for name in OURS]
    columns = ["model", "input", *(f">{name}" for name in (*PEERS.values(), *OURS)), *leading]
    show("Whole models in float32, and the lead over the fastest peer", columns, rows)
    for name in OURS:
        summarise(f"Lead, {name}", (lead for lead in leads if lead[0] == name))
    columns = ["model", "input", ">time", ">error / peak", *leading]
    show("OpenVINO at its default precision", columns, rough)
