"""The functions that change a signal's rate."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..filtering.fir import EXTRAPOLATIONS, INDEX_MAPS, Fir, Form, is_axis, real_type
from ..filtering.namesakes import INTEGERS, REALS, scipy_signal
from ..filtering.pieces import pieces
from ..filtering.pieces import window as window_of
from ..filtering.routes import apply, filtered
from ..problem import FLOAT32, FLOAT64, ceil_div
from ..runtime.arrays import empty
from ..runtime.subnormals import keeps_subnormals

BOUNDARIES = {*INDEX_MAPS, *EXTRAPOLATIONS} - {"open"}
LEVELS: dict[str, Any] = {
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
    "maximum": np.max,
}
CROSSINGS = 10  # of zero, on each side of the middle of SciPy's filters
DESIGNS_KEPT = 32


@lru_cache(256)
def _result_dtype(taps: np.dtype, x: np.dtype) -> np.dtype | None:
    if taps.kind not in "biufc" or x.kind not in "biufc":
        return None
    dtype = np.result_type(taps, x, FLOAT32)
    return dtype if dtype.char in "fdFD" else None


def _dtype_if_ours(h: np.ndarray, x: np.ndarray, axis: Any) -> np.dtype | None:
    """Taps that are not finite are left to SciPy, since we would multiply them by padding."""
    dtype = _result_dtype(h.dtype, x.dtype)
    if dtype is None or h.ndim != 1 or not x.size or not is_axis(axis, x.ndim):
        return None
    return dtype if 0 < np.count_nonzero(np.isfinite(h)) == h.size else None


def _is_rate(value: Any) -> bool:
    return isinstance(value, REALS) and bool(1 <= value < 2**31 and value == int(value))


def upfirdn(
    h: ArrayLike,
    x: ArrayLike,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: str = "constant",
    cval: float = 0,
) -> np.ndarray:
    """``scipy.signal.upfirdn``: insert zeros, filter with `h`, and keep every `down`-th sample.

    Neither the zeros nor the dropped samples cost any work.

    Examples
    --------
    >>> upfirdn([1], [1, 2, 3], up=3)
    array([1., 0., 0., 2., 0., 0., 3.])
    """
    h, x = np.asarray(h), np.asarray(x)
    dtype = _dtype_if_ours(h, x, axis)
    boundary = mode.lower() if isinstance(mode, str) else None
    are_valid = _is_rate(up) and _is_rate(down) and isinstance(cval, REALS)
    if dtype is None or boundary not in BOUNDARIES or not are_valid:
        return scipy_signal.upfirdn(h, x, up, down, axis, mode, cval)
    axis, up, down, taps = int(axis) % x.ndim, int(up), int(down), len(h)
    outputs = ((x.shape[axis] - 1) * up + taps - 1) // down + 1
    fill = float(cval) if boundary == "constant" else 0
    return filtered(x, h, Fir(axis, taps, taps - 1, outputs, True, boundary, fill, up, down), dtype)


def _design(taps: int, rate: int, window: Any, dtype: np.dtype, gain: int) -> np.ndarray:
    return scipy_signal.firwin(taps, 1 / rate, window=window).astype(dtype) * dtype.type(gain)


_remembered_design = lru_cache(DESIGNS_KEPT)(_design)


def _low_pass(taps: int, rate: int, window: Any, dtype: np.dtype, gain: int = 1) -> np.ndarray:
    """SciPy's design, which takes longer than the filtering of most signals."""
    parts = window if isinstance(window, tuple) else (window,)
    is_a_value = all(isinstance(part, (str, *REALS)) for part in parts)
    return (_remembered_design if is_a_value else _design)(taps, rate, window, dtype, gain)


def _about_a_level(x: np.ndarray, h: np.ndarray, fir: Fir, level: np.ndarray) -> np.ndarray:
    """Filter what is left of each line without its `level`, and put that back."""
    dtype = np.result_type(h, x, level, FLOAT32)
    copy_dtype = dtype if x.dtype.kind == "c" else real_type(dtype)
    y, level = empty(fir.result_shape(x.shape), dtype), level.astype(copy_dtype)
    with np.errstate(all="ignore"):
        for piece in pieces(Form.of(x), fir, copies_all=True):
            own: Any = level[piece.lines]
            results = y[piece.outputs]
            samples = window_of(x[piece.lines], piece.samples, fir._replace(cval=own), copy_dtype)
            apply(samples - own, results, h, piece.fir, dtype)
            results += own
    return y


def _centred(x: np.ndarray, h: np.ndarray, up: int, down: int, axis: int) -> Fir:
    """The filter whose middle falls on the first sample at the first output."""
    outputs = ceil_div(x.shape[axis] * up, down)
    return Fir(int(axis) % x.ndim, len(h), len(h) // 2, outputs, True, up=up, down=down)


@keeps_subnormals
def resample_poly(
    x: ArrayLike,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: float | None = None,
) -> np.ndarray:
    """``scipy.signal.resample_poly``: change the rate by ``up / down``, with a low-pass filter.

    Examples
    --------
    >>> resample_poly([2.0, 4.0, 8.0], 2, 1, window=[0.25, 0.5, 0.25])
    array([2., 3., 4., 6., 8., 4.])
    """
    x, arguments = np.asarray(x), (up, down, axis, window, padtype, cval)
    if not (
        _is_rate(up)
        and _is_rate(down)
        and up != down
        and isinstance(padtype, str)
        and (padtype in BOUNDARIES or padtype in LEVELS)
        and (cval is None or (padtype == "constant" and isinstance(cval, REALS)))
    ):
        return scipy_signal.resample_poly(x, *arguments)
    shared = math.gcd(int(up), int(down))
    up, down = int(up) // shared, int(down) // shared
    if isinstance(window, list) or getattr(window, "ndim", 0) > 0:
        h = np.asarray(window)
        if h.dtype.kind in "iu":  # the gain could wrap them round
            h = h.astype(np.result_type(h, x, FLOAT32))
        if h.dtype.kind in "fc":
            h = h * up
    else:
        rate, is_inexact = max(up, down), x.dtype.kind in "fc"
        precision = real_type(x.dtype).newbyteorder("=") if is_inexact else FLOAT64
        h = _low_pass(2 * CROSSINGS * rate + 1, rate, window, precision, up)
    dtype = _dtype_if_ours(h, x, axis)
    if dtype is None or h.dtype.kind == "b":
        return scipy_signal.resample_poly(x, *arguments)
    fir = _centred(x, h, up, down, axis)
    if padtype in LEVELS:
        return _about_a_level(x, h, fir, LEVELS[padtype](x, axis=axis, keepdims=True))
    if padtype != "constant" or cval:
        fir = fir._replace(boundary=padtype, cval=float(cval or 0))
    return filtered(x, h, fir, dtype)


@keeps_subnormals
def decimate(
    x: ArrayLike,
    q: int,
    n: int | None = None,
    ftype: Any = "iir",
    axis: int = -1,
    zero_phase: bool = True,
) -> np.ndarray:
    """``scipy.signal.decimate``: keep every `q`-th sample of a low-passed signal.

    The default filter is IIR, which SciPy runs. Pass ``ftype="fir"`` for ours.

    Examples
    --------
    >>> decimate(np.ones(100), 4, ftype="fir")[10:13].round(12)
    array([1., 1., 1.])
    """
    x, h = np.asarray(x), None
    if isinstance(q, INTEGERS) and q > 1 and (n is None or isinstance(n, INTEGERS)):
        if not isinstance(ftype, str):
            if isinstance(ftype, scipy_signal.dlti) and not len(ftype.poles):
                system = ftype.to_tf()
                h = system.num / system.den
        elif ftype == "fir":
            is_kept = x.dtype.char in "fdgFDG"
            precision = real_type(x.dtype).newbyteorder("=") if is_kept else FLOAT64
            order = 2 * CROSSINGS * int(q) if n is None else int(n)
            h = _low_pass(order + 1, int(q), "hamming", precision)
    if h is None or (dtype := _dtype_if_ours(h, x, axis)) is None:
        return scipy_signal.decimate(x, q, n, ftype, axis, zero_phase)
    fir = _centred(x, h, 1, int(q), axis)
    return filtered(x, h, fir if zero_phase else fir._replace(before=len(h) - 1), dtype)
