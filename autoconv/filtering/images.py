"""Filters that keep an array's shape, with `ndimage`'s modes, origins, dtypes and `output`."""

from functools import lru_cache
from typing import Any

import numpy as np

from .. import dispatch
from ..problem import FLOAT32, FLOAT64
from ..runtime.overlap import may_change, overlaps_itself
from ..runtime.threads import pool
from ..specification import Shape
from . import boxes, routes
from .fir import Fir, Form, Run, is_axis, real_type
from .namesakes import REALS

BOUNDARY_OF_MODE = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}
DTYPES = type, np.dtype, str
NUMBERS = (*REALS, complex, np.complexfloating)
WORTH_FLOAT32 = 1 << 14  # samples; on fewer it saves little, and float64 gives SciPy's digits
WORTH_CHECKING = 1 << 12  # samples; fewer are copied to `output` sooner than it is checked
# Within these, float32 holds a tap with all its digits, and its products with images too.
LEAST_TAP, LARGEST_TAP = 1e-25, 1e3
LARGEST_FLOAT32 = float(np.finfo(FLOAT32).max)
NARROW_FILTER = 7  # taps, of which the middle one may be nearly all

# An axis, the number of taps, the origin, the mode, whether the taps are reversed, and a divisor.
# It is a plain tuple, since making a named one would show on short signals.
Pass = tuple[Any, int, Any, str, bool, int]


def is_smoothing(taps: np.ndarray) -> bool:
    """Whether no sum of them cancels, so that float32 keeps the data's digits."""
    used = taps[taps != 0]
    return taps.dtype.kind == "f" and bool(((used >= LEAST_TAP) & (used <= LARGEST_TAP)).all())


def _fir(shape: Shape, one: Pass, cval: complex) -> Fir | None:
    axis, taps, origin, mode, backward, divisor = one
    before = (taps - 1) // 2 - int(origin) if backward else taps // 2 + int(origin)
    if not is_axis(axis, len(shape)) or not 0 <= before < taps or mode not in BOUNDARY_OF_MODE:
        return None
    axis, boundary = int(axis) % len(shape), BOUNDARY_OF_MODE[mode]
    fill = cval if boundary == "constant" else 0
    return Fir(axis, taps, before, shape[axis], backward, boundary, fill, divisor=divisor)


def _truncates_well(dtype: np.dtype, firs: tuple[Fir, ...]) -> bool:
    """Whether sums in float32 leave an integer result within a level of those in float64."""
    if dtype.kind not in "iu":
        return True
    if len(firs) > 1:  # a level gained on one axis must not come through the next one whole
        are_wide = all(fir.taps > NARROW_FILTER or fir.divisor > 1 for fir in firs)
        if dtype.itemsize > 1 or not are_wide:
            return False
    return boxes.nudge(FLOAT32, max(fir.taps for fir in firs)) * np.iinfo(dtype).max <= 0.25


def _sums(x: np.dtype, y: np.dtype, firs: tuple[Fir, ...], smooths: bool) -> np.dtype:
    """float32 where that loses nothing that the result could hold."""
    are_narrow = all(real_type(d).char == "f" or d.itemsize <= 2 for d in (x, y))
    fills_fit = all(not abs(fir.cval) > LARGEST_FLOAT32 for fir in firs)
    is_single = smooths and are_narrow and fills_fit and _truncates_well(y, firs)
    real = FLOAT32 if is_single else FLOAT64
    return np.promote_types(real, np.complex64) if y.kind == "c" else real


def _run(
    x: Form, y: Form, taps: Form, passes: tuple[Pass, ...], cval: Any, smooths: bool, threads: int
) -> Run | None:
    is_complex = "c" in (x.dtype.kind, taps.dtype.kind)
    are_known = x.dtype.char in "?bBhHiIlLqQfdFD" and y.dtype.char in "bBhHiIlLqQfdFD"
    if not are_known or 0 in x.shape or is_complex != (y.dtype.kind == "c"):
        return None
    if not isinstance(cval, REALS) and x.dtype.kind != "c":
        return None
    fill = float(cval) if isinstance(cval, REALS) else complex(cval)
    firs = tuple(fir for one in passes if (fir := _fir(x.shape, one, fill)))
    if len(firs) < len(passes):
        return None
    return routes.separable(x, y, taps, firs, _sums(x.dtype, y.dtype, firs, smooths), threads)


_run_into = lru_cache(dispatch.PLANS_KEPT, typed=True)(_run)


@lru_cache(dispatch.PLANS_KEPT, typed=True)
def _compute(
    shape: Shape,
    strides: Shape,
    dtype: np.dtype,
    taps_strides: Shape,
    taps_dtype: np.dtype,
    result: np.dtype | None,
    passes: tuple[Pass, ...],
    cval: Any,
    smooths: bool,
    threads: int,
) -> routes.Compute | None:
    if result is None:
        is_promoted = taps_dtype.kind == "c" and dtype.kind in "biuf"
        result = np.promote_types(dtype, np.complex64) if is_promoted else dtype
    result = result.newbyteorder("=")
    x, y = Form(shape, strides, dtype), Form.in_c_order(shape, result)
    taps = Form((sum(one[1] for one in passes),), taps_strides, taps_dtype)
    run = _run(x, y, taps, passes, cval, smooths, threads)
    return run and routes.allocating(run, y)


def _new(
    x: np.ndarray, dtype: Any, taps: np.ndarray, passes: tuple[Pass, ...], cval: Any, smooths: bool
) -> np.ndarray | None:
    compute = _compute(
        x.shape,
        x.strides,
        x.dtype,
        taps.strides,
        taps.dtype,
        dtype,
        passes,
        cval,
        smooths,
        pool.threads,
    )
    return compute(x, taps) if compute else None


def _takes_results_at_once(y: np.ndarray, x: np.ndarray, taps: np.ndarray) -> bool:
    if not y.flags.forc and overlaps_itself(y.shape, y.strides, y.itemsize):
        return False
    return y.dtype.isnative and y.flags.aligned and not may_change(y, x, taps)


def filter_image(
    x: np.ndarray, output: Any, taps: np.ndarray, passes: tuple[Pass, ...], cval: Any, smooths: bool
) -> np.ndarray | None:
    """The result, or None with nothing written if this is for SciPy to do or to refuse.

    `taps` has those of all passes, end to end.
    """
    if not isinstance(cval, NUMBERS):
        return None
    if output is None:
        return _new(x, None, taps, passes, cval, smooths)
    if isinstance(output, DTYPES):
        dtype = np.dtype(output)
        y = _new(x, dtype, taps, passes, cval, smooths)
        return None if y is None else y.astype(dtype, copy=False)
    if not isinstance(output, np.ndarray) or output.shape != x.shape or not output.flags.writeable:
        return None

    target = np.asarray(output)
    if x.size >= WORTH_CHECKING and _takes_results_at_once(target, x, taps):
        forms = map(Form.of, (x, target, taps))
        if (run := _run_into(*forms, passes, cval, smooths, pool.threads)) is None:
            return None
        run(x, target, taps)
    elif (y := _new(x, target.dtype, taps, passes, cval, smooths)) is not None:
        target[...] = y
    else:
        return None
    return target
