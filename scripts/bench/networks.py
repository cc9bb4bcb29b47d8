"""The PyTorch models of the `models` benchmark, each with a short and a long input.

All have their published sizes. Weights are seeded and random, except wav2vec 2.0's.
"""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from .audio import read_wav

WAV2VEC2 = "facebook/wav2vec2-base-960h"
WAV2VEC2_RATE = 16_000
CLASSES = 10


class Network(NamedTuple):
    model: nn.Module
    inputs: dict[str, Tensor]


def _revived(model: nn.Module) -> nn.Module:
    """With PyTorch's initial weights: at the scale of transformers' own, the signal dies away."""
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.ConvTranspose1d):
            module.reset_parameters()
    return model


def _audio(rate: int, *seconds: float) -> dict[str, Tensor]:
    return {f"{length} s": 0.3 * torch.randn(1, 1, int(length * rate)) for length in seconds}


def hifigan() -> Network:
    """The V1 generator with its weight norm folded in, as it is deployed."""
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    config = SpeechT5HifiGanConfig(
        sampling_rate=22_050,
        upsample_rates=[8, 8, 2, 2],
        upsample_kernel_sizes=[16, 16, 4, 4],
        normalize_before=False,
    )
    inputs = {"0.37 s": torch.randn(1, 32, 80), "3 s": torch.randn(1, 258, 80)}
    return Network(_revived(SpeechT5HifiGan(config)), inputs)


class _Speaker(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens).waveform


def vits() -> Network:
    """All of it, from tokens to sound. It draws no noise, so that outputs can be compared."""
    from transformers import VitsConfig, VitsModel

    config = VitsConfig(noise_scale=0.0, noise_scale_duration=0.0, speaking_rate=0.6)
    inputs = {f"{n} tokens": torch.randint(config.vocab_size, (1, n)) for n in (16, 100)}
    return Network(_Speaker(_revived(VitsModel(config))), inputs)


def _codec(model: Any) -> nn.Module:
    """The encoder, then the decoder. The quantiser would turn rounding into other codes."""
    return nn.Sequential(model.encoder, model.decoder)


def dac() -> Network:
    """The 16 kHz Descript codec."""
    from transformers import DacConfig, DacModel

    model = DacModel(DacConfig(downsampling_ratios=[2, 4, 5, 8], sampling_rate=16_000))
    return Network(_revived(_codec(model)), _audio(16_000, 0.2, 2))


def encodec() -> Network:
    """The 24 kHz model, with its two LSTMs."""
    from transformers import EncodecConfig, EncodecModel

    return Network(_codec(EncodecModel(EncodecConfig())), _audio(24_000, 0.2, 5))


def mimi() -> Network:
    """The convolutional decoder, from 25 frames a second to 24 kHz."""
    from transformers import MimiConfig
    from transformers.models.mimi.modeling_mimi import MimiDecoder

    inputs = {f"{frames / 25} s": torch.randn(1, 512, frames) for frames in (8, 100)}
    return Network(MimiDecoder(MimiConfig()), inputs)


def _recogniser() -> Any:
    from transformers import Wav2Vec2ForCTC

    return Wav2Vec2ForCTC.from_pretrained(WAV2VEC2, dtype=torch.float32).eval()


def wav2vec2() -> Network:
    """The seven convolutions before the transformer, with trained weights."""
    inputs = {f"{seconds} s": torch.randn(1, seconds * WAV2VEC2_RATE) for seconds in (1, 10)}
    return Network(_recogniser().wav2vec2.feature_extractor, inputs)


def _norm(channels: int) -> nn.Module:
    """With statistics that a trained model might have."""
    norm = nn.BatchNorm1d(channels)
    with torch.no_grad():
        norm.running_mean.normal_(0, 0.1), norm.running_var.uniform_(0.2, 0.6)
        norm.bias.normal_(0, 0.1), norm.weight.uniform_(0.7, 1.3)
    return norm


def _normed(c_in: int, c_out: int, taps: int) -> list[nn.Module]:
    return [nn.Conv1d(c_in, c_out, taps, padding="same", bias=False), _norm(c_out)]


class _Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def _classifier(blocks: list[nn.Module], channels: int) -> nn.Module:
    head = nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(channels, CLASSES)
    return nn.Sequential(*blocks, *head)


def _series(channels: int, *shapes: tuple[int, int]) -> dict[str, Tensor]:
    return {f"{n} x {length}": torch.randn(n, channels, length) for n, length in shapes}


class _Chomp(nn.Module):
    def __init__(self, samples: int) -> None:
        super().__init__()
        self.samples = samples

    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, : -self.samples].contiguous()


def tcn() -> Network:
    """Eight causal levels of 64 channels, with dilations up to 128."""

    def causal(c_in: int, dilation: int) -> list[nn.Module]:
        conv = weight_norm(nn.Conv1d(c_in, 64, 3, padding=2 * dilation, dilation=dilation))
        return [conv, _Chomp(2 * dilation), _norm(64), nn.ReLU(), nn.Dropout(0.2)]

    blocks = [_Residual(causal(8, 1) + causal(64, 1), [nn.Conv1d(8, 64, 1)])]
    blocks += [_Residual(causal(64, 2**n) + causal(64, 2**n), []) for n in range(1, 8)]
    model = nn.Sequential(*blocks, nn.Conv1d(64, CLASSES, 1))
    return Network(model, _series(8, (1, 256), (8, 4096)))


def resnet() -> Network:
    """The time series classifier: three blocks, with kernels of 8, 5 and 3 taps."""
    blocks: list[nn.Module] = []
    for c_in, c in pairwise((3, 64, 128, 128)):
        body = [*_normed(c_in, c, 8), nn.ReLU(), *_normed(c, c, 5), nn.ReLU(), *_normed(c, c, 3)]
        blocks.append(_Residual(body, _normed(c_in, c, 1) if c_in != c else [_norm(c)]))
    return Network(_classifier(blocks, 128), _series(3, (1, 128), (32, 512)))


class _Inception(nn.Module):
    def __init__(self, c_in: int) -> None:
        super().__init__()
        self.bottleneck = nn.Conv1d(c_in, 32, 1, bias=False)
        self.convs = nn.ModuleList(
            nn.Conv1d(32, 32, k, padding=k // 2, bias=False) for k in (39, 19, 9)
        )
        self.pooled = nn.Sequential(nn.MaxPool1d(3, 1, 1), nn.Conv1d(c_in, 32, 1, bias=False))
        self.norm = _norm(128)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.bottleneck(x)
        branches = [conv(narrow) for conv in self.convs] + [self.pooled(x)]
        return torch.relu(self.norm(torch.cat(branches, 1)))


def inception() -> Network:
    """InceptionTime: six modules, with a shortcut around each three."""
    blocks: list[nn.Module] = [
        _Residual([_Inception(c_in), _Inception(128), _Inception(128)], _normed(c_in, 128, 1))
        for c_in in (3, 128)
    ]
    return Network(_classifier(blocks, 128), _series(3, (1, 128), (32, 512)))


_BUILDERS = hifigan, vits, dac, encodec, mimi, wav2vec2, tcn, resnet, inception
NAMES = [builder.__name__ for builder in _BUILDERS]


def build(name: str) -> Network:
    torch.manual_seed(0)
    network = _BUILDERS[NAMES.index(name)]()
    network.model.eval().requires_grad_(False)
    return network


def transcripts(wav: Path, switched: Callable[[nn.Module], nn.Module]) -> tuple[str, str]:
    """What the whole of wav2vec 2.0 hears in a file, as it is and once `switched`."""
    from transformers import Wav2Vec2Processor

    samples = read_wav(wav, WAV2VEC2_RATE)
    processor, model = Wav2Vec2Processor.from_pretrained(WAV2VEC2), _recogniser()
    x = processor(samples, sampling_rate=WAV2VEC2_RATE, return_tensors="pt").input_values

    @torch.inference_mode()
    def transcript(model: nn.Module) -> str:
        return processor.batch_decode(model(x).logits.argmax(-1))[0]

    return transcript(model), transcript(switched(model))
