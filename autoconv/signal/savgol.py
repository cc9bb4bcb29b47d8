"""The Savitzky-Golay filter."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from ..filtering.fir import Fir, Form, along, is_axis
from ..filtering.namesakes import INTEGERS, REALS, scipy_signal
from ..filtering.pieces import PIECE, line_blocks
from ..filtering.routes import filtered
from ..problem import FLOAT32, FLOAT64
from ..runtime.subnormals import keeps_subnormals

BOUNDARY_OF_MODE = {
    "mirror": "reflect",
    "constant": "constant",
    "nearest": "edge",
    "wrap": "wrap",
    "interp": "constant",  # whose ends are then replaced
}
DESIGNS_KEPT = 128
# Above about this many multiplications, BLAS starts threads that spin and would slow ours.
LARGEST_PRODUCT = 1 << 17


@lru_cache(DESIGNS_KEPT)
def _taps(window: int, order: int, deriv: int, delta: float) -> np.ndarray:
    return scipy_signal.savgol_coeffs(window, order, deriv=deriv, delta=delta)


@lru_cache(DESIGNS_KEPT)
def _fit(window: int, order: int, deriv: int, delta: float) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices: from a window to its polynomial, and from that to the filter's values there.

    Legendre's polynomials on [-1, 1] keep the fit well conditioned.
    """
    places = np.linspace(-1, 1, window)
    to_polynomial = np.linalg.pinv(legendre.legvander(places, order))
    derivatives = legendre.legder(np.eye(order + 1), deriv, scl=2 / (window - 1) / delta)
    return to_polynomial, legendre.legvander(places, len(derivatives) - 1) @ derivatives


def _replace_ends(x: np.ndarray, y: np.ndarray, axis: int, fit: tuple[np.ndarray, ...]) -> None:
    to_polynomial, to_values = fit
    window = len(to_values)
    half, lines = window // 2, min(PIECE // window, LARGEST_PRODUCT // to_values.size)
    ends = (slice(window), slice(half)), (slice(-window, None), slice(-half, None))
    with np.errstate(all="ignore"):
        for block in line_blocks(Form.of(x), axis, lines):
            for read, written in ends:
                samples = x[block][along(axis, read)].swapaxes(axis, -1)
                polynomials = samples.reshape(-1, window) @ to_polynomial.T
                values = (polynomials @ to_values[written].T).reshape(*samples.shape[:-1], half)
                y[block][along(axis, written)] = values.swapaxes(axis, -1)


@keeps_subnormals
def savgol_filter(
    x: ArrayLike,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: float = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: float = 0.0,
) -> np.ndarray:
    """``scipy.signal.savgol_filter``: a polynomial fitted to each window, or its derivative.

    Examples
    --------
    >>> savgol_filter([0, 1, 4, 9, 16, 25], 5, 2, deriv=1).round(12) + 0
    array([ 0.,  2.,  4.,  6.,  8., 10.])
    """
    x = np.asarray(x)
    design: Any = window_length, polyorder, deriv
    if not (
        all(isinstance(number, INTEGERS) and number >= 0 for number in design)
        and isinstance(delta, REALS)
        and delta
        and isinstance(cval, REALS)
        and isinstance(mode, str)
        and mode in BOUNDARY_OF_MODE
        and x.dtype.kind in "biuf"
        and x.dtype.char != "g"
        and x.size
        and is_axis(axis, x.ndim)
        and (mode != "interp" or window_length <= x.shape[axis])
    ):
        return scipy_signal.savgol_filter(x, *design, delta, axis, mode, cval)
    design = *map(int, design), float(delta)
    axis, taps = int(axis) % x.ndim, _taps(*design)
    fill = float(cval) if mode == "constant" else 0
    before = (len(taps) - 1) // 2
    fir = Fir(axis, len(taps), before, x.shape[axis], True, BOUNDARY_OF_MODE[mode], fill)
    y = filtered(x, taps, fir, FLOAT32 if x.dtype == FLOAT32 else FLOAT64, FLOAT64)
    if mode == "interp" and len(taps) > 1:
        _replace_ends(x, y, axis, _fit(*design))
    return y
