"""NumPy's `convolve` and `correlate`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.threads import pool
from .pairs import LONGER, Job, for_lines

_MODES = {"valid": "valid", "same": LONGER, "full": "full"}
_CONVOLUTIONS, _CORRELATIONS = (
    {name: Job(mode, correlates) for name, mode in _MODES.items()} for correlates in (False, True)
)
_NUMPYS_OWN = np.ndarray.__array_function__
# Taken now, since a program may put ours in their place.
_numpy_convolve, _numpy_correlate = np.convolve, np.correlate


def _is_foreign(value: Any) -> bool:
    """Whether it has its own versions of NumPy's functions, as quantities with units do."""
    return getattr(type(value), "__array_function__", _NUMPYS_OWN) is not _NUMPYS_OWN


def _either(a: Any, v: Any, mode: Any, jobs: dict[str, Job], numpys: Any) -> np.ndarray:
    if type(a) is not np.ndarray or type(v) is not np.ndarray:
        if _is_foreign(a) or _is_foreign(v):
            return numpys(a, v, mode)
        a, v = np.asarray(a), np.asarray(v)
    if isinstance(mode, str) and mode in jobs:
        compute = for_lines(
            a.shape, a.strides, a.dtype, v.shape, v.strides, v.dtype, jobs[mode], pool.threads
        )
        if compute:
            return compute(a, v)
    if jobs is _CONVOLUTIONS and 0 in (a.ndim, v.ndim):  # which takes a number as an array of one
        return convolve(np.atleast_1d(a), np.atleast_1d(v), mode)
    return numpys(a, v, mode)


def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> np.ndarray:
    """``numpy.convolve``: the convolution of two 1-D arrays. Integers give exact int64.

    Examples
    --------
    >>> convolve([1, 2, 3], [1, 10])
    array([ 1, 12, 23, 30])
    """
    return _either(a, v, mode, _CONVOLUTIONS, _numpy_convolve)


def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> np.ndarray:
    """``numpy.correlate``: as `convolve`, with `v` reversed and conjugated.

    Examples
    --------
    >>> correlate([1, 2, 3], [1, 10])
    array([21, 32])
    """
    return _either(a, v, mode, _CORRELATIONS, _numpy_correlate)
