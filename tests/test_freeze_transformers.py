"""Small copies of public models, through the methods that their users call."""

import pytest
from freezing import assert_close, programs, torch

from autoconv.torch import freeze

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("error:.*now runs eagerly")


def built(name, config=None, **options):
    torch.manual_seed(0)
    config = getattr(transformers, f"{config or name.removesuffix('Model')}Config")(**options)
    model = getattr(transformers, name)(config).eval().requires_grad_(False)
    for module in model.modules():  # the library's own scale lets the signal die away
        if isinstance(module, torch.nn.Conv1d | torch.nn.ConvTranspose1d):
            module.reset_parameters()
    return model, freeze(model)


CODEC = {"hidden_size": 16, "num_filters": 4, "upsampling_ratios": [5, 2], "codebook_size": 16}
SIZES = (2, 200), (3, 203), (2, 331), (1, 77), (1, 5)


@pytest.mark.parametrize("is_causal", [True, False])
def test_encodec(is_causal):
    kind = "weight_norm" if is_causal else "time_group_norm"
    model, frozen = built("EncodecModel", use_causal_conv=is_causal, norm_type=kind, **CODEC)
    for batch, length in SIZES:
        x = torch.randn(batch, 1, length)
        assert_close(frozen.encoder(x), model.encoder(x))
        codes = model.encode(x)
        assert torch.equal(frozen.encode(x).audio_codes, codes.audio_codes)
        arguments = codes.audio_codes, codes.audio_scales
        assert_close(frozen.decode(*arguments), model.decode(*arguments))
    assert not is_causal or len(programs(frozen.encoder)) == 2  # very short ones are padded apart


def test_mimi():
    sizes = {"num_hidden_layers": 1, "intermediate_size": 8, "upsample_groups": 16}
    sizes |= {"codebook_dim": 8, "vector_quantization_hidden_dimension": 8, "num_quantizers": 2}
    model, frozen = built("MimiModel", **CODEC, **sizes)
    for batch, length in SIZES:
        x = torch.randn(batch, 1, length)
        assert_close(frozen.encoder(x), model.encoder(x))
        assert_close(frozen(x).audio_values, model(x).audio_values)
    frames = torch.randn(1, 16, 30)
    decoder = next(part for part in model.modules() if type(part).__name__ == "MimiDecoder")
    stream = freeze(decoder).stream()
    assert_close(torch.cat(list(map(stream, frames.split(1, -1))), -1), decoder(frames))


def test_dac():
    sizes = {"encoder_hidden_size": 4, "decoder_hidden_size": 16, "downsampling_ratios": [2, 4]}
    model, frozen = built("DacModel", n_codebooks=2, codebook_size=4, **sizes)
    for batch, length in SIZES[:4]:
        x = torch.randn(batch, 1, length)
        assert_close(frozen(x), model(x))
    assert len(programs(frozen)) == 2


def test_vits_draws_the_same_noise():
    sizes = {"hidden_size": 8, "flow_size": 8, "ffn_dim": 8, "upsample_initial_channel": 32}
    model, frozen = built("VitsModel", num_hidden_layers=1, spectrogram_bins=8, **sizes)
    for length in 9, 12, 20:
        tokens, results = torch.randint(30, (1, length)), []
        for each in frozen, model:
            torch.manual_seed(length)
            each.speaking_rate = length / 10
            results.append(each(tokens))
        assert_close(*results)
    assert len(programs(frozen.decoder)) == len(programs(frozen.flow)) == 1


def test_wav2vec2():
    sizes = {"hidden_size": 32, "intermediate_size": 8, "conv_dim": [8] * 7}
    model, frozen = built(
        "Wav2Vec2ForCTC", "Wav2Vec2", num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    for length in 2000, 3001, 5000:
        x = torch.randn(2, length)
        assert_close(frozen(x), model(x))
    assert_close(frozen(x, output_hidden_states=True), model(x, output_hidden_states=True))
    assert frozen.explain().regions


def test_whisper_generates():
    sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 20}
    model, frozen = built("WhisperForConditionalGeneration", "Whisper", **sizes)
    for _ in range(2):
        x = torch.randn(1, 80, 40)
        assert torch.equal(
            frozen.generate(x, max_new_tokens=4), model.generate(x, max_new_tokens=4)
        )
    assert "2 conv1d" in str(frozen.explain())
