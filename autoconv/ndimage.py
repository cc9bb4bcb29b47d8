"""``scipy.ndimage`` with faster 1-D and separable filters. Every other name is SciPy's own."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from numpy.typing import ArrayLike

from .filtering.fir import is_axis
from .filtering.images import LEAST_TAP, WORTH_FLOAT32, Pass, filter_image, is_smoothing
from .filtering.namesakes import INTEGERS, REALS, scipy_ndimage
from .problem import FLOAT32, FLOAT64

NO_SIGMA = 1e-15  # `gaussian_filter` skips an axis whose sigma is no more than this
DESIGNS_KEPT = 128


def __getattr__(name: str) -> Any:
    """`__all__` too, so that ``import *`` brings what it does from SciPy."""
    return getattr(scipy_ndimage, name)


def __dir__() -> list[str]:
    return scipy_ndimage.__all__


def _with_weights(
    input: Any, weights: Any, axis: Any, output: Any, mode: Any, cval: Any, origin: Any, flips: bool
) -> np.ndarray:
    x, w = np.asarray(input), np.asarray(weights)
    are_plain = (
        isinstance(axis, INTEGERS) and isinstance(origin, INTEGERS) and isinstance(mode, str)
    )
    if are_plain and w.ndim == 1 and w.dtype.kind in "biufc":
        if w.dtype is not FLOAT64 and w.dtype is not FLOAT32:
            is_complex = w.dtype.kind == "c"
            w = w.astype(np.complex128 if is_complex else FLOAT64)
            if is_complex and not flips:
                w = w.conj()
        smooths = x.size >= WORTH_FLOAT32 and is_smoothing(w)
        y = filter_image(x, output, w, ((axis, len(w), origin, mode, flips, 1),), cval, smooths)
        if y is not None:
            return y
    namesake = scipy_ndimage.convolve1d if flips else scipy_ndimage.correlate1d
    return namesake(x, weights, axis, output, mode, cval, origin)


def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> np.ndarray:
    """``scipy.ndimage.correlate1d``: slide the weights along one axis, centred on each sample.

    Examples
    --------
    >>> correlate1d([1, 2, 4, 8], [1, 0, 10])
    array([21, 41, 82, 84])
    """
    return _with_weights(input, weights, axis, output, mode, cval, origin, False)


def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> np.ndarray:
    """``scipy.ndimage.convolve1d``: as `correlate1d`, with the weights reversed."""
    return _with_weights(input, weights, axis, output, mode, cval, origin, True)


def _each(value: Any, count: int) -> Sequence[Any]:
    """A value for each of `count` axes, or none if their number is wrong."""
    if isinstance(value, (str, *REALS)) or value is None or not np.iterable(value):
        return [value] * count
    listed = list(value)
    return listed if len(listed) == count else ()


def _lasting(*settings: Any) -> list[Any]:
    """Iterators as lists, since SciPy may have to read them after us."""
    return [list(each) if hasattr(each, "__next__") else each for each in settings]


def _per_axis(rank: int, axes: Any, *settings: Any) -> list[tuple[Any, ...]]:
    """Each axis with its own settings; none if they are not valid."""
    if axes is None:
        axes = range(rank)
    else:
        axes = list(axes) if np.iterable(axes) else [axes]
        if not all(is_axis(a, rank) for a in axes) or len({a % rank for a in axes}) < len(axes):
            return []
    return list(zip(axes, *[_each(setting, len(axes)) for setting in settings], strict=False))


@lru_cache(DESIGNS_KEPT)
def _gaussian(sigma: float, order: int, radius: int) -> tuple[np.ndarray, bool]:
    """A sampled Gaussian of sum one, or its derivative, reversed; and whether that smooths."""
    places = np.arange(-radius, radius + 1) / sigma
    taps = np.exp(-0.5 * places * places)
    taps /= taps.sum()
    if order:
        return taps * hermeval(places, [0] * order + [sigma**-order]), False
    return taps, taps[0] >= LEAST_TAP


def _gaussians(
    x: np.ndarray, settings: list[tuple[Any, ...]], output: Any, cval: Any, truncate: Any
) -> np.ndarray | None:
    """`settings` has an axis, its sigma, order, mode and radius, for each pass."""
    passes: list[Pass] = []
    all_taps, all_smooth = [], True
    for axis, sigma, order, mode, radius in settings:
        if not (isinstance(truncate, REALS) and isinstance(sigma, REALS) and 0 < sigma < np.inf):
            return None
        if radius is None:
            radius = int(truncate * float(sigma) + 0.5)
        if not (isinstance(radius, INTEGERS) and isinstance(order, INTEGERS)):
            return None
        if radius < 0 or order < 0 or not (isinstance(axis, INTEGERS) and isinstance(mode, str)):
            return None
        taps, smooths = _gaussian(float(sigma), int(order), int(radius))
        passes.append((axis, len(taps), 0, mode, False, 1))
        all_taps.append(taps)
        all_smooth = all_smooth and smooths
    return _in_turn(x, output, all_taps, passes, cval, all_smooth)


def _in_turn(
    x: np.ndarray, output: Any, taps: list[np.ndarray], passes: list[Pass], cval: Any, smooths: bool
) -> np.ndarray | None:
    if not passes:
        return None
    joined = taps[0] if len(taps) == 1 else np.concatenate(taps)
    return filter_image(x, output, joined, tuple(passes), cval, smooths and x.size >= WORTH_FLOAT32)


def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> np.ndarray:
    """``scipy.ndimage.gaussian_filter1d``: a Gaussian, or its derivative, along one axis.

    Examples
    --------
    >>> gaussian_filter1d([0.0, 0.0, 1.0, 0.0, 0.0], 1).round(2)
    array([0.06, 0.24, 0.4 , 0.24, 0.06])
    """
    x = np.asarray(input)
    y = _gaussians(x, [(axis, sigma, order, mode, radius)], output, cval, truncate)
    if y is not None:
        return y
    arguments = sigma, axis, order, output, mode, cval, truncate
    return scipy_ndimage.gaussian_filter1d(x, *arguments, radius=radius)


def gaussian_filter(
    input: ArrayLike,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> np.ndarray:
    """``scipy.ndimage.gaussian_filter``: `gaussian_filter1d` along several axes, in one pass.

    Examples
    --------
    >>> gaussian_filter(np.full((2, 3), 255, np.uint8), 1.5)
    array([[255, 255, 255],
           [255, 255, 255]], dtype=uint8)
    """
    x = np.asarray(input)
    sigma, order, mode, radius = _lasting(sigma, order, mode, radius)
    settings = _per_axis(x.ndim, axes, sigma, order, mode, radius)
    used = [each for each in settings if not isinstance(each[1], REALS) or each[1] > NO_SIGMA]
    if (y := _gaussians(x, used, output, cval, truncate)) is not None:
        return y
    arguments = sigma, order, output, mode, cval, truncate
    return scipy_ndimage.gaussian_filter(x, *arguments, radius=radius, axes=axes)


@lru_cache(DESIGNS_KEPT)
def _ones(size: int) -> np.ndarray:
    return np.ones(size)


def _means(
    x: np.ndarray, settings: list[tuple[Any, ...]], output: Any, cval: Any
) -> np.ndarray | None:
    """`settings` has an axis, its size, origin and mode, for each pass."""
    passes: list[Pass] = []
    all_taps = []
    for axis, size, origin, mode in settings:
        are_whole = isinstance(axis, INTEGERS) and isinstance(origin, INTEGERS)
        if not (are_whole and isinstance(size, INTEGERS) and size > 0 and isinstance(mode, str)):
            return None
        taps = _ones(int(size))
        passes.append((axis, len(taps), origin, mode, False, len(taps)))
        all_taps.append(taps)
    return _in_turn(x, output, all_taps, passes, cval, True)


def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> np.ndarray:
    """``scipy.ndimage.uniform_filter1d``: a moving average along one axis.

    Examples
    --------
    >>> uniform_filter1d([3.0, np.nan, 3.0, 3.0, 6.0], 3)
    array([nan, nan, nan,  4.,  5.])
    """
    x = np.asarray(input)
    if (y := _means(x, [(axis, size, origin, mode)], output, cval)) is not None:
        return y
    return scipy_ndimage.uniform_filter1d(x, size, axis, output, mode, cval, origin)


def uniform_filter(
    input: ArrayLike,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: complex = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> np.ndarray:
    """``scipy.ndimage.uniform_filter``: `uniform_filter1d` along several axes, in one pass."""
    x, (size, origin, mode) = np.asarray(input), _lasting(size, origin, mode)
    used = [
        (axis, int(width) if isinstance(width, REALS) else width, *rest)
        for axis, width, *rest in _per_axis(x.ndim, axes, size, origin, mode)
        if not isinstance(width, REALS) or width > 1
    ]
    if (y := _means(x, used, output, cval)) is not None:
        return y
    return scipy_ndimage.uniform_filter(x, size, output, mode, cval, origin, axes=axes)
