"""The functions that convolve two arrays."""

import operator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from .. import dispatch
from ..arguments import as_array
from ..filtering import pairs
from ..filtering.fir import Form, is_axis
from ..filtering.namesakes import INTEGERS, scipy_signal
from ..filtering.pairs import MODES, Job, job_of
from ..problem import FLOAT32, FLOAT64
from ..runtime.threads import pool
from ..specification import Shape, checked_dtype

STRATEGY_OF_METHOD = {"auto": None, "fft": None, "direct": "direct"}


class _Cut(NamedTuple):
    """The one axis along which two arrays are convolved, and what is used of the second."""

    axis: int
    second: tuple[slice, ...]


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return operator.index(value)


@lru_cache(dispatch.PLANS_KEPT)
def _cut(first: Shape, second: Shape, axes: Shape, mode: str, correlates: bool) -> _Cut | None:
    """None unless convolving over `axes` is a job along one of them, and the rest broadcast."""
    both = [axis for axis, sizes in enumerate(zip(first, second, strict=True)) if min(sizes) > 1]
    summed = [axis for axis in both if axis in axes]
    if len(summed) > 1 or any(first[axis] != second[axis] for axis in both if axis not in axes):
        return None
    along_it = summed[0] if summed else max(axes, key=first.__getitem__)
    parts = []
    for axis, size in enumerate(second):
        if axis != along_it and mode == "same" and first[axis] == 1:  # only the middle is kept
            middle = size // 2 if correlates else (size - 1) // 2
            parts.append(slice(middle, middle + 1))
        else:
            parts.append(slice(None, None, -1 if correlates and axis != along_it else 1))
    return _Cut(along_it, tuple(parts))


def _shapes(a: np.ndarray, b: np.ndarray) -> str:
    return f"in1 of shape {a.shape} and in2 of shape {b.shape}"


def _with_one_rank(a: np.ndarray, b: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Views that broadcast as `axis=` says, and the axis in them."""
    if not a.ndim or not b.ndim:
        raise ValueError(f"{_shapes(a, b)} must both have at least one dimension")
    from_end, rank = normalize_axis_index(axis, a.ndim) - a.ndim, max(a.ndim, b.ndim)
    if 1 < b.ndim < -from_end:
        raise ValueError(f"{_shapes(a, b)} do not both have the axis to filter along")
    inner = (None,) * (-from_end - 1) if b.ndim == 1 else ()
    x, taps = (
        a[(None,) * (rank - a.ndim)],
        b[(*(None,) * (rank - b.ndim - len(inner)), ..., *inner)],
    )
    axis = rank + from_end
    for other, sizes in enumerate(zip(x.shape, taps.shape, strict=True)):
        if other != axis and sizes[0] != sizes[1] and 1 not in sizes:
            raise ValueError(
                f"{_shapes(a, b)} do not broadcast together, apart from the axis to filter along"
            )
    return x, taps, axis


def _along_axis(
    in1: Any, in2: Any, mode: Any, method: str, correlates: bool, axis: Any, max_lag: int | None
) -> np.ndarray:
    a, b = as_array("in1", in1), as_array("in2", in2)
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    a, b, axis = _with_one_rank(a, b, _count("axis", axis))
    dtype = pairs.dtype_of(checked_dtype("in1", a.dtype), checked_dtype("in2", b.dtype))
    job = job_of(mode, correlates, axis, None, max_lag, STRATEGY_OF_METHOD[method], False)
    if a.size and b.size:
        return pairs.compute(a, b, job)
    lengths = a.shape[axis], b.shape[axis]
    if not all(lengths):
        raise ValueError(f"{'in2' if lengths[0] else 'in1'} has no samples along the axis")
    shape = [
        second if first == 1 else first for first, second in zip(a.shape, b.shape, strict=True)
    ]
    shape[axis] = pairs.window_of(job, *lengths).outputs
    return np.empty(shape, dtype)


def _over_all_axes(a: np.ndarray, b: np.ndarray, job: Job) -> np.ndarray | None:
    """SciPy's meaning, if it is a job along one axis."""
    if a.ndim != b.ndim:
        hint = ""
        if b.ndim == 1 and a.ndim > 1:
            hint = f"; to filter along one axis, pass axis={int(np.argmax(a.shape))} or another"
        elif a.ndim and b.ndim:
            hint = "; to broadcast them and filter along one axis, pass axis="
        raise ValueError(f"{_shapes(a, b)} should have the same dimensionality{hint}")
    longer = {np.sign(first - second) for first, second in zip(a.shape, b.shape, strict=True)}
    if job.mode == "valid" and longer >= {-1, 1}:
        raise ValueError(
            f"for 'valid' mode, one of {_shapes(a, b)} must be at least as large as the other in "
            "every dimension; to filter along one axis, pass axis="
        )
    axes = tuple(range(a.ndim))
    cut = _cut(a.shape, b.shape, axes, job.mode, job.correlates) if axes else None
    if job.max_lag is not None and a.ndim != 1:
        raise ValueError(f"max_lag needs 1-D arrays or axis=, but got {_shapes(a, b)}")
    if cut and pairs.is_ordinary(Form.of(a)) and pairs.is_ordinary(Form.of(b)):
        along_it = job_of(job.mode, job.correlates, cut.axis, None, None, job.strategy)
        return pairs.compute(a, b[cut.second], along_it)
    return None


def _either(
    in1: Any, in2: Any, mode: Any, method: Any, correlates: bool, axis: Any, max_lag: int | None
) -> np.ndarray:
    if not isinstance(method, str) or method not in STRATEGY_OF_METHOD:
        hint = f"; to filter along one axis, pass axis={method}" * isinstance(method, INTEGERS)
        raise ValueError(
            f"Acceptable method flags are 'auto', 'direct', or 'fft', not {method!r}{hint}"
        )
    if axis is not None:
        return _along_axis(in1, in2, mode, method, correlates, axis, max_lag)
    a, b, job = np.asarray(in1), np.asarray(in2), None
    if isinstance(mode, str) and mode in MODES:
        job = job_of(mode, correlates, 0, None, max_lag, STRATEGY_OF_METHOD[method])
        compute = pairs.for_lines(
            a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype, job, pool.threads
        )
        if compute:
            return compute(a, b)
        if (result := _over_all_axes(a, b, job)) is not None:
            return result
    result = (scipy_signal.correlate if correlates else scipy_signal.convolve)(a, b, mode, method)
    if job is None or max_lag is None:
        return result
    whole = pairs.window_of(job_of(mode, True), len(a), len(b))
    start, count = pairs.window_of(job, len(a), len(b))
    return result[start - whole.start :][:count]


def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    axis: int | None = None,
) -> np.ndarray:
    """``scipy.signal.convolve``, which can also filter along one axis.

    Parameters
    ----------
    in1, in2 : array_like
    mode : "full", "same" or "valid"
        "same" has the size of `in1`, also when `in2` is larger.
    method : "auto", "direct" or "fft"
        "direct" is the plain sum. The others leave the choice to autoconv.
    axis : int, optional
        Of `in1`: convolve along it alone. `in2` is then one filter if it is 1-D. Otherwise it has
        its filters along the same axis, and its other axes broadcast against those of `in1`.

    Examples
    --------
    >>> convolve([1, 2, 3], [1, 10])
    array([ 1, 12, 23, 30])
    >>> convolve([[1, 2, 3], [1, 2, 3]], [[1, 1], [1, -1]], "valid", axis=1)
    array([[3, 5],
           [1, 1]])
    """
    return _either(in1, in2, mode, method, False, axis, None)


def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    axis: int | None = None,
    max_lag: int | None = None,
) -> np.ndarray:
    """``scipy.signal.correlate``: as `convolve`, with `in2` reversed and conjugated.

    Parameters
    ----------
    max_lag : int, optional
        Of the lags that `mode` gives, compute only those from ``-max_lag`` to ``max_lag``. Arrays
        of more than one dimension need `axis`.

    Examples
    --------
    >>> correlate([1, 2, 3], [1, 10])
    array([10, 21, 32,  3])
    >>> correlate([1, 2, 3], [1, 2, 3], max_lag=1)
    array([ 8, 14,  8])
    """
    if max_lag is not None and (max_lag := _count("max_lag", max_lag)) < 0:
        raise ValueError(f"max_lag must not be negative, but it is {max_lag}")
    return _either(in1, in2, mode, method, True, axis, max_lag)


def _transform_dtype(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, FLOAT32) if dtype.kind in "fc" else FLOAT64


def _axes(axes: Any, rank: int) -> Shape:
    """Distinct and not negative; none if they are not valid."""
    if axes is None:
        return tuple(range(rank))
    listed = list(axes) if np.iterable(axes) else [axes]
    if not all(is_axis(axis, rank) for axis in listed):
        return ()
    distinct = tuple({int(axis) % rank for axis in listed})
    return distinct if len(distinct) == len(listed) else ()


def _in_floats(in1: Any, in2: Any, mode: Any, axes: Any, name: str) -> np.ndarray:
    a, b = np.asarray(in1), np.asarray(in2)
    is_ordinary = pairs.is_ordinary(Form.of(a)) and pairs.is_ordinary(Form.of(b))
    if is_ordinary and a.ndim == b.ndim and isinstance(mode, str) and mode in MODES:
        summed = _axes(axes, a.ndim)
        cut = _cut(a.shape, b.shape, summed, mode, False) if summed else None
        # Where nothing is summed, SciPy multiplies the arrays in their own dtypes.
        if cut and min(a.shape[cut.axis], b.shape[cut.axis]) > 1:
            dtype = np.promote_types(_transform_dtype(a.dtype), _transform_dtype(b.dtype))
            return pairs.compute(a, b[cut.second], job_of(mode, False, cut.axis, dtype))
    return getattr(scipy_signal, name)(a, b, mode, axes)


def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None) -> np.ndarray:
    """``scipy.signal.fftconvolve``: a convolution in floats, by whichever method is fastest.

    Examples
    --------
    >>> fftconvolve([[1, 2, 3], [4, 5, 6]], [[1, 10]], "same", axes=1)
    array([[ 1., 12., 23.],
           [ 4., 45., 56.]])
    """
    return _in_floats(in1, in2, mode, axes, "fftconvolve")


def oaconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None) -> np.ndarray:
    """``scipy.signal.oaconvolve``. Along one axis it is the same as `fftconvolve`."""
    return _in_floats(in1, in2, mode, axes, "oaconvolve")
