"""Convolution in one call, which takes the weights afresh each time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .arguments import Integer, Padding, arrays, as_array, describe, describe_transposed, layouts
from .calls import Packings, call_for
from .destination import run_into
from .runtime.subnormals import flushing, unflushed
from .runtime.threads import pool
from .specification import ORDINARY, Layer
from .strategies.base import Weights


def _traced(
    layer: Layer, x: Any, weight: np.ndarray, bias: np.ndarray | None, out: Any, kept: Any
) -> Any:
    own = kept or Weights(weight.copy(), None if bias is None else bias.copy())
    return x.through_layer(layer, own, out)


def apply(
    layer: Layer,
    input: Any,
    weight: np.ndarray,
    bias: np.ndarray | None,
    out: Any,
    kept: Packings | None = None,
) -> np.ndarray:
    """A layer on a user's `input` and `out`, neither of which is checked yet."""
    if flushing():
        return unflushed(apply, layer, input, weight, bias, out, kept)
    if type(x := input) is not np.ndarray:
        if hasattr(input, "through_layer"):  # `fuse` is tracing
            return _traced(layer, input, weight, bias, out, kept)
        x = as_array("input", input)
    flags = x.flags
    turned = ORDINARY if out is None and flags.c_contiguous else layouts(x, out)
    call = call_for(layer, x.shape, x.dtype, flags.aligned, pool.threads, turned)
    if out is None:
        return call.compute(x, weight, bias, kept)
    return run_into(out, call, x, weight, bias, kept)


def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integer = 1,
    padding: Padding = 0,
    dilation: Integer = 1,
    groups: Integer = 1,
    *,
    padding_mode: str = "zeros",
    out: np.ndarray | None = None,
    strategy: str | None = None,
) -> np.ndarray:
    """Cross-correlate a signal with a bank of kernels, as PyTorch's ``conv1d`` does.

    Parameters
    ----------
    input : array_like, (N, C_in, F) or (C_in, F)
    weight : array_like, (C_out, C_in / groups, K)
    bias : array_like, (C_out,), optional
    stride, dilation, groups : int
    padding : int, (left, right), "valid", "causal", "full" or "same"
        "same" gives ``ceil(F / stride)`` outputs, with the odd sample of padding on the right.
    padding_mode : "zeros", "reflect", "replicate" or "circular"
        Filled as ``numpy.pad`` does, at any width.
    out : ndarray, optional
        Has the result's shape and dtype, in any layout. It may overlap the other arrays.
    strategy : str, optional
        Forces a strategy, or one of the candidates that `explain` lists.

    Returns
    -------
    ndarray, (N, C_out, F_out) or (C_out, F_out)
        Of the arrays' ``numpy.result_type``. Integers and booleans alone give exact int64.

    Raises
    ------
    OverflowError
        If an integer result does not fit in int64.

    Examples
    --------
    >>> conv1d([[1.0, 2.0, 3.0, 4.0]], [[[1.0, 10.0]]], padding="same")
    array([[21., 32., 43.,  4.]])
    """
    w, b = arrays(weight, bias)
    layer = describe(w, b, stride, padding, dilation, groups, padding_mode, None, strategy)
    return apply(layer, input, w, b, out)


def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integer = 1,
    padding: Padding = 0,
    output_padding: Integer = 0,
    groups: Integer = 1,
    dilation: Integer = 1,
    *,
    out: np.ndarray | None = None,
    strategy: str | None = None,
) -> np.ndarray:
    """The transposed convolution, as PyTorch's ``conv_transpose1d``.

    Parameters
    ----------
    weight : array_like, (C_in, C_out / groups, K)
    padding : int or (left, right)
        What is cropped from the result.
    output_padding : int
        Samples given back on the right; less than `stride` or `dilation`.

    The other parameters, and the result's dtype, are as for `conv1d`.

    Examples
    --------
    >>> conv_transpose1d([[1, 2, 3]], [[[1, 10]]], stride=2)
    array([[ 1, 10,  2, 20,  3, 30]])
    """
    w, b = arrays(weight, bias)
    layer = describe_transposed(w, b, stride, padding, output_padding, groups, dilation, strategy)
    return apply(layer, input, w, b, out)
