"""``scipy.signal`` with faster FIR functions. Every other name here is SciPy's own."""

from typing import Any

from ..filtering.namesakes import scipy_signal
from .convolution import convolve, correlate, fftconvolve, oaconvolve
from .filters import filtfilt, lfilter
from .resampling import decimate, resample_poly, upfirdn
from .savgol import savgol_filter

__all__ = [
    "convolve",
    "correlate",
    "decimate",
    "fftconvolve",
    "filtfilt",
    "lfilter",
    "oaconvolve",
    "resample_poly",
    "savgol_filter",
    "upfirdn",
]


def __getattr__(name: str) -> Any:
    return getattr(scipy_signal, name)
