"""The PyTorch models of the `models` benchmark, each with a short and a long input."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .audio import read_wav

WAV2VEC2 = "facebook/wav2vec2-base-960h"
WAV2VEC2_RATE = 16_000


class Network(NamedTuple):
    model: nn.Module
    inputs: dict[str, Tensor]


def hifigan() -> Network:
    """The V1 generator with its weight norm folded in, as it is deployed."""
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    config = SpeechT5HifiGanConfig(
        sampling_rate=22_050,
        upsample_rates=[8, 8, 2, 2],
        upsample_kernel_sizes=[16, 16, 4, 4],
        normalize_before=False,
    )
    model = SpeechT5HifiGan(config)
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.ConvTranspose1d):
            module.reset_parameters()  # the library's own scale lets the signal die away
    return Network(model, {"0.37 s": torch.randn(1, 32, 80), "3 s": torch.randn(1, 258, 80)})


def _recogniser() -> Any:
    from transformers import Wav2Vec2ForCTC

    return Wav2Vec2ForCTC.from_pretrained(WAV2VEC2, dtype=torch.float32).eval()


def wav2vec2() -> Network:
    """The seven convolutions before the transformer, with trained weights."""
    inputs = {f"{seconds} s": torch.randn(1, seconds * WAV2VEC2_RATE) for seconds in (1, 10)}
    return Network(_recogniser().wav2vec2.feature_extractor, inputs)


def encodec() -> Network:
    """The 24 kHz encoder, then the decoder. The quantiser would turn rounding into other codes."""
    from transformers import EncodecConfig, EncodecModel

    model = EncodecModel(EncodecConfig())
    inputs = {f"{seconds} s": torch.randn(1, 1, int(seconds * 24_000)) for seconds in (0.2, 5)}
    return Network(nn.Sequential(model.encoder, model.decoder), inputs)


def series() -> Network:
    """A small classifier of sensor readings, where the cost of each call shows."""
    model = nn.Sequential(
        *(nn.Conv1d(3, 16, 7, padding="same"), nn.BatchNorm1d(16), nn.ReLU()),
        *(nn.Conv1d(16, 32, 5, stride=2), nn.BatchNorm1d(32), nn.ReLU()),
        *(nn.Conv1d(32, 32, 3, dilation=2), nn.ReLU()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, 6)),
    )
    return Network(model, {"1 x 32": torch.randn(1, 3, 32), "64 x 512": torch.randn(64, 3, 512)})


NETWORKS = {build.__name__: build for build in (hifigan, wav2vec2, encodec, series)}


def transcripts(wav: Path, switch: Callable[[nn.Module], object]) -> tuple[str, str]:
    """What the whole of wav2vec 2.0 hears in a file, before and after `switch` changes it."""
    from transformers import Wav2Vec2Processor

    samples = read_wav(wav, WAV2VEC2_RATE)
    processor, model = Wav2Vec2Processor.from_pretrained(WAV2VEC2), _recogniser()
    x = processor(samples, sampling_rate=WAV2VEC2_RATE, return_tensors="pt").input_values

    @torch.inference_mode()
    def transcript() -> str:
        return processor.batch_decode(model(x).logits.argmax(-1))[0]

    before = transcript()
    switch(model)
    return before, transcript()
