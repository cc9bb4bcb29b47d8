"""NaN and Inf kept out of a transform, and put back where the plain sum has them."""

from collections.abc import Callable

import numpy as np

Solver = Callable[[np.ndarray, np.ndarray], np.ndarray]
TERMS_A_SAMPLE = 24  # that NumPy adds in the time that counting them by convolution takes
TERMS_A_CALL = 4000  # the same, in the time that it takes to start


def few_enough(values: int, terms: int, samples: int) -> bool:
    """Whether the terms of so many values that are not finite are best added one by one."""
    return terms + values * TERMS_A_CALL <= TERMS_A_SAMPLE * samples


def all_finite(values: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # quicker than `all` on few


def finite_part(values: np.ndarray) -> np.ndarray:
    """With zeros in place of NaN and Inf."""
    good = np.isfinite(values)
    return values if good.all() else np.where(good, values, 0)


def _signs(values: np.ndarray, where: np.ndarray | bool = True) -> np.ndarray:
    """-1, 0 or 1, and 0 for NaN."""
    positive, negative = (values > 0) & where, (values < 0) & where
    return (positive.view(np.int8) - negative.view(np.int8)).astype(values.dtype)


def with_non_finite(solve: Solver, x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """`solve(x, w)`, where `solve` is a convolution that is right only for finite arrays.

    Further convolutions count each output's terms that are not finite, and sum their signs. An
    output is Inf if all those terms have one sign. Both are whole numbers, and so exact.
    """
    good_x, good_w = np.isfinite(x), np.isfinite(w)
    counted, signed = [], []  # pairs to convolve
    clean_x, clean_w = finite_part(x), finite_part(w)
    if not good_x.all():
        counted.append(((~good_x).astype(x.dtype), np.ones_like(w)))
        if (infinite := np.isinf(x)).any():
            signed.append((_signs(x, infinite), _signs(w)))
    if not good_w.all():
        counted.append((good_x.astype(x.dtype), (~good_w).astype(w.dtype)))
        if (infinite := np.isinf(w)).any():
            signed.append((_signs(clean_x), _signs(w, infinite)))
    y = solve(clean_x, clean_w)
    if counted:
        count = sum(solve(*pair) for pair in counted)
        np.copyto(y, np.nan, where=count > 0)
        if signed:
            signs = sum(solve(*pair) for pair in signed)
            np.copyto(y, np.copysign(np.inf, signs), where=(count > 0) & (abs(signs) == count))
    return y
