"""Whole PyTorch models in inference, before and after autoconv.torch.accelerate."""

import copy
import tracemalloc
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from .layer import close, require
from .options import Names, Threads
from .peers import need_torch
from .report import console, duration, progress, show, times
from .timing import ALL_THREADS, race, use_threads

FRAMES = 32, 60, 100, 150, 258, 400
Wav = Annotated[
    Path | None,
    Option(exists=True, dir_okay=False, help="Speech for wav2vec 2.0 to transcribe both ways."),
]


def models(
    name: Names = "",
    wav: Wav = None,
    threads: Threads = ALL_THREADS,
    rounds: Annotated[int, Option(min=1, help="Turns for each contestant.")] = 10,
) -> None:
    """HiFi-GAN, wav2vec 2.0's front, EnCodec and a small network, over plain PyTorch."""
    need_torch()
    import torch

    from autoconv.torch import accelerate

    from .networks import NETWORKS, transcripts

    chosen = [known for known in NETWORKS if any(part in known for part in name.split(","))]
    if not chosen:
        raise BadParameter(f"{name!r} matches none of {', '.join(NETWORKS)}", param_hint="--name")
    use_threads(threads)
    torch.set_num_threads(threads)
    if wav:
        before, after = transcripts(wav, accelerate)
        console.print(f"PyTorch:  {before}\nautoconv: {after}")
        require(before == after, f"the transcript of {wav}")

    rows = []
    for network in progress(chosen):
        torch.manual_seed(0)
        plain, inputs = NETWORKS[network]()
        fast = accelerate(copy.deepcopy(plain.eval()))
        for size, x in inputs.items():
            with torch.inference_mode():
                seconds = _measure(plain, fast, x, rounds, f"{network}, {size}")
            theirs, ours, pooled = seconds["torch"], seconds["autoconv"], seconds["pool"]
            spent = duration(theirs), duration(ours)
            rows.append((network, size, *spent, times(theirs / ours), times(theirs / pooled)))
    columns = ["model", "input", ">PyTorch", ">accelerated", ">lead", ">lead on our own pool"]
    show("Whole models, in inference", columns, rows)
    if "hifigan" in chosen:
        _kept_memory()


def _kept_memory() -> None:
    import torch

    from autoconv.torch import accelerate

    from .networks import hifigan

    fast = accelerate(hifigan().model.eval())
    weights = sum(parameter.nbytes for parameter in fast.parameters())
    rows = []
    tracemalloc.start()  # which sees NumPy's arrays, and not PyTorch's tensors
    for frames in FRAMES:
        with torch.inference_mode():
            fast(torch.randn(1, frames, 80))
        rows.append((frames, f"{tracemalloc.get_traced_memory()[0] / 1e6:.0f} MB"))
    tracemalloc.stop()
    show(
        f"Memory kept by HiFi-GAN, with {weights / 1e6:.0f} MB of weights",
        ["after frames", ">kept"],
        rows,
    )


def _measure(plain: Any, fast: Any, x: Any, rounds: int, label: str) -> dict[str, float]:
    calls = {
        "torch": partial(plain, x),
        "autoconv": partial(fast, x),
        "pool": partial(_on_our_pool, fast, x),
    }
    expected = plain(x).numpy()
    require(all(close(calls[ours]().numpy(), expected) for ours in ("autoconv", "pool")), label)
    return race(calls, rounds, turn=0.1)


def _on_our_pool(model: Any, x: Any) -> Any:
    """As if PyTorch had no OpenMP runtime to share."""
    from autoconv.torch import team

    shared, team.openmp = team.openmp, 0
    try:
        return model(x)
    finally:
        team.openmp = shared
