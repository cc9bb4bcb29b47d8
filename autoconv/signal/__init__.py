"""``scipy.signal`` with faster FIR functions. Every other name here is SciPy's own."""

from typing import TYPE_CHECKING, Any

from ..filtering.namesakes import scipy_signal
from .convolution import convolve, correlate, fftconvolve, oaconvolve
from .filters import filtfilt, lfilter
from .resampling import decimate, resample_poly, upfirdn
from .savgol import savgol_filter

if TYPE_CHECKING:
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
    """`__all__` too, so that ``import *`` brings what it does from SciPy."""
    return getattr(scipy_signal, name)


def __dir__() -> list[str]:
    return scipy_signal.__all__
