"""Choose how to run a `Fir`. The first row that fits a job decides:

| The job                                        | Goes to                                   |
| several axes                                   | `boxes`, in one pass over memory          |
| few taps, short lines, or a conversion         | `boxes`: one launch, and no Python after  |
| complex taps on a short signal                 | two real filters                          |
| a boundary that is no index map                | its middle, and copies of its two ends    |
| a result of another dtype than the sums        | converted pieces                          |
| `up` above 1, or `down` on a short signal      | `polyphase`                               |
| all else                                       | the dispatcher                            |
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate

import numpy as np

from .. import dispatch
from ..problem import FLOAT64
from ..runtime.memory import allocator
from ..runtime.subnormals import keeps_subnormals
from ..runtime.threads import pool
from . import boxes, dispatched, polyphase
from .fir import Fir, Form, Run, real_type
from .pieces import WORTH_CUTTING, Piece, pieces, window

SHORT_WITH_COMPLEX_TAPS = 100_000  # products; the dispatcher would take longer to set them up

Compute = Callable[[np.ndarray, np.ndarray], np.ndarray]  # takes x and the taps


def _quietly(function: Callable[..., object], *first: object) -> Run:
    """Steps in NumPy, made as free of warnings and of the flushing mode as kernels are."""
    return keeps_subnormals(np.errstate(all="ignore")(partial(function, *first)))


def _copy_dtype(x: np.dtype, sums: np.dtype) -> np.dtype:
    return sums if x.kind == "c" else real_type(sums)


def _by_ends(
    parts: list[Piece], fir: Fir, sums: np.dtype, x: np.ndarray, y: np.ndarray, taps: np.ndarray
) -> None:
    dtype = _copy_dtype(x.dtype, sums)
    for piece in parts:
        samples = window(x[piece.lines], piece.samples, fir, dtype)
        apply(samples, y[piece.outputs], taps, piece.fir, sums)


def _converting(
    parts: list[Piece], fir: Fir, sums: np.dtype, x: np.ndarray, y: np.ndarray, taps: np.ndarray
) -> None:
    dtype = _copy_dtype(x.dtype, sums)
    for piece in parts:
        samples, results = window(x[piece.lines], piece.samples, fir, dtype), y[piece.outputs]
        if samples.dtype != dtype or not samples.flags.aligned:
            samples = boxes.converted(samples, dtype)
        inner = piece.fir._replace(divisor=1)
        if y.dtype == sums and fir.divisor == 1:
            apply(samples, results, taps, inner, sums)
        else:
            boxes.finish(filtered(samples, taps, inner, sums), results, taps.dtype, fir.divisor)


def _by_parts(fir: Fir, sums: np.dtype, x: np.ndarray, y: np.ndarray, taps: np.ndarray) -> None:
    """Complex taps as two real filters."""
    dtype = _copy_dtype(x.dtype, sums)
    real, imaginary = filtered(x, taps.real, fir, dtype), filtered(x, taps.imag, fir, dtype)
    if dtype.kind == "c":
        np.subtract(real.real, imaginary.imag, out=y.real)
        np.add(real.imag, imaginary.real, out=y.imag)
    else:
        y.real, y.imag = real, imaginary


def _pieces_by_parts(
    parts: list[Piece], fir: Fir, x: np.ndarray, y: np.ndarray, taps: np.ndarray
) -> None:
    for piece in parts:
        samples = window(x[piece.lines], piece.samples, fir, x.dtype)
        _by_parts(piece.fir, y.dtype, samples, y[piece.outputs], taps)


def _resampling(x: Form, y: Form, taps: Form, fir: Fir, threads: int) -> Run:
    if taps.dtype.kind == "c":
        return _quietly(_pieces_by_parts, pieces(x, fir, True), fir)
    if x.dtype != y.dtype and math.prod(x.shape) < WORTH_CUTTING:
        dtype = y.dtype
        short = _resampling(Form.in_c_order(x.shape, dtype), y, taps, fir, threads)
        return keeps_subnormals(lambda x, y, taps: short(x.astype(dtype, "C"), y, taps))
    if x.dtype != y.dtype:
        return _quietly(_converting, pieces(x, fir, True), fir, y.dtype)
    if fir.boundary != "constant" and not polyphase.can_pad(x, y, fir):
        return _quietly(_by_ends, pieces(x, fir, False), fir, y.dtype)
    run = polyphase.plan(x, y, fir, threads)
    if taps.dtype != real_type(y.dtype):  # NumPy converts them
        run = keeps_subnormals(run)

    def run_if_aligned(samples: np.ndarray, results: np.ndarray, w: np.ndarray) -> None:
        if samples.flags.aligned:
            run(samples, results, w)
        else:
            _quietly(_converting, pieces(x, fir, True), fir, y.dtype)(samples, results, w)

    return run_if_aligned


def _unless_spoilt(boxed: Run, fir: Fir, strategy: str | None) -> Run:
    """Boxes pad with zeros, which is wrong at open ends if a tap is not finite."""

    def run(x: np.ndarray, y: np.ndarray, taps: np.ndarray) -> None:
        if boxed(x, y, taps):
            _quietly(dispatched.run, fir, strategy)(x, y, taps)

    return run


@lru_cache(dispatch.PLANS_KEPT)
def plan(
    x: Form,
    y: Form,
    taps: Form,
    fir: Fir,
    sums: np.dtype,
    threads: int,
    strategy: str | None = None,
) -> Run:
    """`sums` is the dtype that they are made in. `y` is aligned and shares no memory with `x`."""
    if boxed := boxes.plan_if_quicker(x, y, taps, fir, sums, threads):
        return _unless_spoilt(boxed, fir, strategy) if fir.boundary == "open" else boxed
    is_short = math.prod(y.shape) * fir.taps < SHORT_WITH_COMPLEX_TAPS * fir.up
    if taps.dtype.kind == "c" and is_short and sums.char in "FD":
        return _quietly(_by_parts, fir, sums)
    if not fir.is_index_map:
        return _quietly(_by_ends, pieces(x, fir, False), fir, sums)
    if y.dtype != sums or fir.divisor != 1:
        return _quietly(_converting, pieces(x, fir, True), fir, sums)
    if fir.up * fir.down > 1 and polyphase.beats_the_dispatcher(x, y, taps, fir):
        return _resampling(x, y, taps, fir, threads)
    return keeps_subnormals(partial(dispatched.run, fir, strategy))


def apply(x: np.ndarray, y: np.ndarray, taps: np.ndarray, fir: Fir, sums: np.dtype) -> None:
    plan(Form.of(x), Form.of(y), Form.of(taps), fir, sums, pool.threads)(x, y, taps)


def allocating(run: Run, y: Form) -> Compute:
    """`run` into a new array, which is in C order."""
    allocate = allocator(y.shape, y.dtype)

    def compute(x: np.ndarray, taps: np.ndarray) -> np.ndarray:
        result = allocate()
        run(x, result, taps)
        return result

    return compute


@lru_cache(dispatch.PLANS_KEPT)
def _filtering(
    x: tuple, taps: tuple, fir: Fir, dtype: np.dtype, sums: np.dtype, threads: int
) -> Compute:
    y = Form.in_c_order(fir.result_shape(x[0]), dtype)
    return allocating(plan(Form(*x), y, Form(*taps), fir, sums, threads), y)


def filtered(
    x: np.ndarray, taps: np.ndarray, fir: Fir, dtype: np.dtype, sums: np.dtype | None = None
) -> np.ndarray:
    """A new array of `dtype`, in which the sums are made too unless `sums` is given."""
    # Plain tuples are quicker to make than forms.
    forms = (x.shape, x.strides, x.dtype), (taps.shape, taps.strides, taps.dtype)
    return _filtering(*forms, fir, dtype, sums or dtype, pool.threads)(x, taps)


def _in_turn(
    stages: Sequence[tuple[Run, slice]],
    allocate: Callable[[], np.ndarray],
    x: np.ndarray,
    y: np.ndarray,
    taps: np.ndarray,
) -> None:
    for stage in stages:
        (run, its_taps), target = stage, y if stage is stages[-1] else allocate()
        run(x, target, taps[its_taps])
        x = target


def _in_one_pass(
    x: Form, y: Form, taps: Form, firs: tuple[Fir, ...], sums: np.dtype, threads: int
) -> Run | None:
    """Sums in float32 are only for boxes: a transform's error could cost an image a level."""
    wide = np.promote_types(sums, FLOAT64)
    may_overflow = sums != wide and y.dtype.kind in "fc"
    if len(firs) == 1 and not (sums != wide and boxes.beat_the_dispatcher(x, y, firs[0], sums)):
        return plan(x, y, taps, firs[0], wide, threads)
    boxed = boxes.plan(x, y, taps, firs, sums, threads, may_overflow)
    if boxed is None:
        return plan(x, y, taps, firs[0], wide, threads) if len(firs) == 1 else None
    if not may_overflow:
        return boxed
    in_float64 = cache(partial(separable, x, y, taps, firs, wide, threads))

    def run(samples: np.ndarray, results: np.ndarray, w: np.ndarray) -> None:
        if boxed(samples, results, w):  # as where the largest float32 marks missing data
            in_float64()(samples, results, w)

    return run


def separable(
    x: Form, y: Form, taps: Form, firs: tuple[Fir, ...], sums: np.dtype, threads: int
) -> Run:
    """Filters that keep the shape, each on the last one's result. Their taps lie end to end.

    As many share a pass over memory as can without repeating too much work in boxes' margins.
    """
    if whole := _in_one_pass(x, y, taps, firs, sums, threads):
        return whole
    ends, spare = [0, *accumulate(fir.taps for fir in firs)], Form.in_c_order(y.shape, y.dtype)
    stages, first, stop = [], 0, len(firs) - 1
    while first < len(firs):
        forms = spare if first else x, y if stop == len(firs) else spare
        its_taps = taps._replace(shape=(ends[stop] - ends[first],))
        if run := _in_one_pass(*forms, its_taps, firs[first:stop], sums, threads):
            stages.append((run, slice(ends[first], ends[stop])))
            first, stop = stop, len(firs)
        else:
            stop -= 1
    return partial(_in_turn, stages, allocator(y.shape, y.dtype))
