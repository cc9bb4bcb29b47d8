"""Run the two convolutions of Whisper's encoder, with trained weights, on a WAV file.

espeak-ng -w speech.wav "The quick brown fox jumps over the lazy dog."
python scripts/whisper_frontend.py speech.wav
"""

from functools import partial
from pathlib import Path
from typing import Annotated

import bench  # noqa: F401 (sets the environment before NumPy loads)
import numpy as np
import torch
import typer
from bench.audio import read_wav
from bench.layer import close, require
from bench.report import console, duration, show, times
from bench.timing import race

import autoconv


@torch.inference_mode()
def main(
    wav: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="Its first 30 s count.")],
    model: Annotated[
        str, typer.Option(help="Hugging Face name or folder.")
    ] = "openai/whisper-tiny",
) -> None:
    """Compare autoconv with PyTorch on the log-mel spectrogram of a WAV file."""
    rate = 16_000
    samples = read_wav(wav, rate)

    from transformers import (
        WhisperFeatureExtractor,
        WhisperModel,
    )  # slow, so after the file's check

    extractor = WhisperFeatureExtractor.from_pretrained(model)
    encoder = WhisperModel.from_pretrained(model, dtype=torch.float32).encoder
    mel = extractor(samples, sampling_rate=rate, return_tensors="pt").input_features.contiguous()
    torch.set_num_threads(autoconv.get_num_threads())

    # Each side feeds its own output forward, so the second layer's error includes the first's.
    ours, theirs, rows = mel, mel, []
    for name in ("conv1", "conv2"):
        module = getattr(encoder, name)
        x, w, b = ours.numpy(), module.weight.numpy(), module.bias.numpy()
        options = {"stride": module.stride, "padding": module.padding}
        calls = {
            "conv1d": partial(autoconv.conv1d, x, w, b, **options),
            "prepare": partial(autoconv.prepare(w, b, **options), x),
        }
        seconds, expected = race({**calls, "torch": partial(module, theirs)}), module(theirs)
        for mode, call in calls.items():
            y = call()
            require(close(y, expected.numpy()), f"{name} ({mode})")
            plan = autoconv.explain(x, w, b, **options, prepared=mode == "prepare")
            spent = duration(seconds[mode]), duration(seconds["torch"])
            lead, error = seconds["torch"] / seconds[mode], np.abs(y - expected.numpy()).max()
            rows.append((name, x.shape, mode, plan.strategy, *spent, times(lead), f"{error:.1e}"))
        ours, theirs = map(torch.nn.functional.gelu, (torch.from_numpy(y), expected))

    columns = [
        "layer",
        "input",
        "call",
        "strategy",
        ">autoconv",
        ">PyTorch",
        ">lead",
        ">difference",
    ]
    show(f"{model} on {wav.name} ({len(samples) / rate:.1f} s)", columns, rows)
    console.print("Both layers agree with PyTorch.")


if __name__ == "__main__":
    typer.run(main)
