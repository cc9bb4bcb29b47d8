"""Reading any ordinary WAV file."""

import warnings
from pathlib import Path

import numpy as np
from typer import BadParameter


def read_wav(file: Path, rate: int) -> np.ndarray:
    """Mono float32 samples at `rate`, with full scale at 1."""
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    try:
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
            original, raw = wavfile.read(file)
    except Exception as error:  # a damaged header surfaces as one of several types
        raise BadParameter(f"cannot read {file} as a WAV file: {error}") from None
    if raw.size == 0:
        raise BadParameter(f"{file} has no samples")
    samples = raw.reshape(len(raw), -1).mean(axis=1, dtype=np.float64)
    if raw.dtype.kind in "iu":  # 8-bit samples are unsigned
        samples = samples / 2 ** (8 * raw.itemsize - 1) - (raw.dtype.kind == "u")
    return resample_poly(samples, rate, original).astype(np.float32)
