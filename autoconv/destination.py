"""A call with `out=`: the checks of that array, and a safe way to fill it."""

from typing import Any

import numpy as np

from .arguments import as_array
from .calls import Call, Packings
from .problem import INT64
from .reductions.integers import may_overflow
from .runtime.overlap import may_change, overlaps_itself


def checked_out(out: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    y = as_array("out", out)
    if y.shape != shape:
        raise ValueError(f"out has shape {y.shape}, but the result has shape {shape}")
    if y.dtype.newbyteorder("=") != dtype:
        raise TypeError(f"out has dtype {y.dtype}, but the result has dtype {dtype}")
    if not y.flags.forc and overlaps_itself(y.shape, y.strides, y.itemsize):
        raise ValueError(
            f"out has elements that share memory: its shape is {y.shape}, its strides {y.strides}"
        )
    if not y.flags.writeable:
        raise ValueError("out is read-only")
    return y


def run_into(
    out: Any,
    call: Call,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    kept: Packings | None,
) -> np.ndarray:
    """Run a call with `out=`, through a temporary array where writing at once is not safe."""
    y = checked_out(out, call.shape, call.dtype)
    may_fail = call.dtype == INT64 and may_overflow(x, weight, bias)
    if may_fail or y.dtype != call.dtype or not y.flags.aligned or may_change(y, x, weight, bias):
        y[...] = call.compute(x, weight, bias, kept)
    else:
        call.compute(x, weight, bias, kept, y)
    return out
