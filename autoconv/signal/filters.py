"""Filters given by a numerator and a denominator. They are FIR if the denominator is one number."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..filtering.fir import Fir, along, is_axis, real_type
from ..filtering.namesakes import INTEGERS, scipy_signal
from ..filtering.numpys import convolve
from ..filtering.pieces import window
from ..filtering.routes import filtered
from ..problem import FLOAT64
from ..runtime.subnormals import keeps_subnormals

BOUNDARY_OF_PADTYPE = {"odd": "antireflect", "even": "reflect", "constant": "edge", None: "edge"}
SQUARABLE = 1e12  # products of taps within this factor of one are well inside float32's range
PADLENS_A_TAP = 3  # SciPy's default


def _is_fir(b: np.ndarray, a: np.ndarray, x: np.ndarray, axis: Any) -> bool:
    are_numbers = b.dtype.kind in "biufc" and a.dtype.kind in "biufc" and x.dtype.kind in "biufc"
    is_one_number = a.shape == (1,) and a.item() != 0
    return are_numbers and is_one_number and b.ndim == 1 and b.size > 0 and is_axis(axis, x.ndim)


def _taps(b: np.ndarray, a: np.ndarray, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Real, if only the signal is complex."""
    if x.dtype.kind == "c" and b.dtype.kind != "c" and a.dtype.kind != "c":
        dtype = real_type(dtype)
    taps = b.astype(dtype, copy=False)
    return taps if a.item() == 1 else taps / a.astype(dtype)


def _fits(state: np.ndarray, shape: tuple[int, ...], axis: int, order: int) -> bool:
    """Whether a state has `order` values for each line, or for all along some axes."""
    if state.ndim != len(shape) or state.shape[axis] != order or state.dtype.kind not in "biufc":
        return False
    return all(i == axis or state.shape[i] in (1, size) for i, size in enumerate(shape))


@keeps_subnormals
def lfilter(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None
) -> Any:
    """``scipy.signal.lfilter``: the filtered signal, and with `zi` also the final state.

    Examples
    --------
    >>> lfilter([1.0, 2.0, 3.0, 4.0], 1, [1.0, 1.0], zi=[10.0, 20.0, 30.0])
    (array([11., 23.]), array([35.,  7.,  4.]))
    """
    b, a, x = np.array(b, copy=None, ndmin=1), np.array(a, copy=None, ndmin=1), np.asarray(x)
    if (len(a) > 1 and x.size) or not is_axis(axis, x.ndim):
        return scipy_signal.lfilter(b, a, x, axis, zi)
    states = () if zi is None else (np.asarray(zi),)
    axis, order = int(axis) % x.ndim, max(len(b), len(a)) - 1
    length, is_valid = x.shape[axis], all(_fits(state, x.shape, axis, order) for state in states)
    if states and is_valid and not length:  # SciPy refuses this, or makes up a state
        one_sample = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
        y, state = scipy_signal.lfilter(b, a, one_sample, axis, zi)
        state[...] = zi
        return y[along(axis, slice(0))], state
    is_ours = is_valid and x.size and _is_fir(b, a, x, axis)
    if not is_ours or (dtype := np.result_type(b, a, x, *states)).char not in "fdFD":
        return scipy_signal.lfilter(b, a, x, axis, zi)

    outputs = length + order * len(states)  # the final state is the rest of the convolution
    taps = _taps(b[:outputs], a, x, dtype)
    y = filtered(x, taps, Fir(axis, len(taps), len(taps) - 1, outputs, True, "open"), dtype)
    if not states:
        return y
    y[along(axis, slice(order))] += states[0]
    return y[along(axis, slice(length))], y[along(axis, slice(length, None))]


def _filtfilt_dtype(b: np.ndarray, a: np.ndarray, x: np.ndarray) -> np.dtype:
    """SciPy solves for the state in the coefficients' dtype, which is float64 for integers."""
    coefficients = np.result_type(b, a)
    if coefficients.char == "e":  # which its solver refuses
        return coefficients
    return np.result_type(coefficients if coefficients.kind in "fc" else FLOAT64, x)


@np.errstate(all="ignore")
def _redo_ends(x: np.ndarray, y: np.ndarray, taps: np.ndarray, fir: Fir, edge: int) -> None:
    """By two passes, for the outputs that read past a padding of `edge` samples.

    Each pass starts as if its first sample had always been there.
    """
    axis, length, reach = fir.axis, fir.outputs, len(taps) - 1
    count, dtype = min(reach - edge, length), y.dtype if x.dtype.kind == "c" else real_type(y.dtype)
    for first in {0, length - count}:
        samples = range(max(first - reach, -edge), min(first + count + reach, length + edge))
        causal = Fir(axis, len(taps), reach, len(samples), True, "edge")
        there = filtered(window(x, samples, fir, dtype), taps, causal, y.dtype)
        back = Fir(axis, len(taps), samples.start - first, count, False, "edge")
        y[along(axis, slice(first, first + count))] = filtered(there, taps, back, y.dtype)


@keeps_subnormals
def filtfilt(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> np.ndarray:
    """``scipy.signal.filtfilt``: a filter run forward and then backward, which has no delay.

    Examples
    --------
    >>> filtfilt([0.5, 0.5], 1, [0, 0, 0, 4, 0, 0, 0])
    array([0., 0., 1., 2., 1., 0., 0.])
    """
    b, a, x = np.array(b, copy=None, ndmin=1), np.array(a, copy=None, ndmin=1), np.asarray(x)
    reach = len(b) - 1
    edge = 0 if padtype is None else PADLENS_A_TAP * len(b) if padlen is None else padlen
    if not (
        isinstance(method, str)
        and method == "pad"
        and isinstance(padtype, str | None)
        and padtype in BOUNDARY_OF_PADTYPE
        and _is_fir(b, a, x, axis)
        and isinstance(edge, INTEGERS)
        and 0 <= edge < x.shape[axis]
        and reach
        and x.dtype.kind != "b"
        and x.size
        and (dtype := _filtfilt_dtype(b, a, x)).char in "fdFD"
        and 1 / SQUARABLE < np.abs(taps := _taps(b, a, x, dtype)).max() < SQUARABLE
    ):
        return scipy_signal.filtfilt(b, a, x, axis, padtype, padlen, method, irlen)

    # Both passes together are one filter, wherever they read no further than the padding.
    axis, length = int(axis) % x.ndim, x.shape[axis]
    wide = taps.astype(np.promote_types(taps.dtype, FLOAT64))
    both = convolve(wide, wide[::-1], "full").astype(taps.dtype)
    fir = Fir(axis, len(both), reach, length, boundary=BOUNDARY_OF_PADTYPE[padtype])
    y = filtered(x, both, fir, dtype)
    if edge < reach:
        _redo_ends(x, y, taps, fir, int(edge))
    return y
