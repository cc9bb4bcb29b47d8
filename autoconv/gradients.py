"""The gradients of `conv1d`. Each is a convolution again, and is dispatched like any other."""

from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import dispatch
from .arguments import Integer, Padding, as_array, describe
from .functional import apply
from .problem import CIRCULAR, FLOAT32, FLOAT64, INT64, REPLICATE, ZEROS, Problem
from .reductions.integers import digits_of, from_digits, peak_of
from .runtime.arrays import contiguous, empty
from .runtime.subnormals import keeps_subnormals
from .runtime.threads import pool
from .specification import Layer, checked_dtype, result_dtype, variant

LONGEST_NARROW_SUM = 256  # periods of padding
DIGIT_SUM_BITS = 58  # leaves room in an int64 to add up the sums of several pairs of digits


def _adjoint(layer: Layer, dtype: np.dtype, left: int, right: int) -> Layer:
    return variant(layer, dtypes=(dtype,), padding=(left, right), mode=ZEROS, transposed=True)


def _wrapped(values: np.ndarray, period: int) -> np.ndarray:
    """The sums of values a whole number of periods apart; wide, if there are many."""
    count = values.shape[-1]
    if count <= period:
        return values
    whole = count - count % period
    periods = values[..., :whole].reshape(*values.shape[:-1], -1, period)
    drifts = values.dtype.kind in "fc" and count > LONGEST_NARROW_SUM * period
    sums = periods.sum(-2, np.promote_types(values.dtype, np.longdouble) if drifts else None)
    sums[..., : count - whole] += values[..., whole:]
    return sums


def _fold_right(signal: np.ndarray, padding: np.ndarray, mode: int) -> None:
    """Add what fell on the padding after a signal to the samples that it copied."""
    length = signal.shape[-1]
    if mode == REPLICATE or length == 1:
        copied = [signal[..., -1:]]
    else:
        copied = [signal] if mode == CIRCULAR else [signal[..., -2::-1], signal[..., 1:]]
    sums = _wrapped(padding, sum(run.shape[-1] for run in copied))
    for run in copied:
        run[..., : sums.shape[-1]] += sums[..., : run.shape[-1]]
        sums = sums[..., run.shape[-1] :]


def _input_gradient(layer: Layer, p: Problem, grad: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The transposed convolution; then what fell on padding goes to the samples that it copied."""
    reached, end = (p.outputs - 1) * p.stride + p.span, p.pad_left + p.length
    if p.mode == ZEROS:
        return apply(_adjoint(layer, p.dtype, p.pad_left, reached - end), grad, weight, None, None)
    unrounded = p.dtype if p.dtype == INT64 else np.promote_types(p.dtype, FLOAT32)
    padded = apply(_adjoint(layer, unrounded, 0, min(0, reached - end)), grad, weight, None, None)
    if p.dtype == INT64 and peak_of(padded) * padded.shape[-1] > np.iinfo(INT64).max:
        padded = padded.astype(object)  # whose sums do not wrap round
    signal = padded[..., p.pad_left : end]
    with np.errstate(all="ignore"):
        _fold_right(signal, padded[..., end:], p.mode)
        _fold_right(signal[..., ::-1], padded[..., : p.pad_left][..., ::-1], p.mode)
        return contiguous(signal, p.dtype)


def input_gradient(layer: Layer, p: Problem, grad: np.ndarray, weight: np.ndarray) -> np.ndarray:
    if p.length == 0:
        return np.zeros((p.batch, p.groups * p.c_in, 0), p.dtype)
    with suppress(OverflowError):
        return _input_gradient(layer, p, grad, weight.conj())
    # In digits, since a sum that is cropped or folded may overflow where the gradient does not.
    terms = p.c_out * p.taps * (1 if p.mode == ZEROS else p.outputs)
    bits, columns = (DIGIT_SUM_BITS - terms.bit_length()) // 2, dict[int, Any]()
    for (i, a), (j, b) in product(
        enumerate(digits_of(grad, bits)), enumerate(digits_of(weight, bits))
    ):
        columns[i + j] = columns.get(i + j, 0) + _input_gradient(layer, p, a, b)
    return from_digits([columns[i] for i in range(len(columns))], bits)


def weight_gradient(
    p: Problem,
    grad: np.ndarray,
    x: np.ndarray,
    *,
    threads: int | None = None,
    strategy: str | None = None,
) -> np.ndarray:
    """Correlate the input with the gradient, summing over the batch as if it were channels."""
    shape = p.groups * p.c_out, p.c_in, p.taps
    if p.batch == 0:
        return np.zeros(shape, p.dtype)
    swapped = x.conj().reshape(p.batch, p.groups, p.c_in, p.length).transpose(2, 1, 0, 3)
    if p.batch > 1 and p.groups > 1:
        swapped = contiguous(swapped, swapped.dtype)
    result = empty(shape, p.dtype)
    signal = swapped.reshape(p.c_in, p.groups * p.batch, p.length)
    is_native = signal.dtype == p.dtype and signal.flags.aligned
    any_taps = is_native and p.dtype in (FLOAT32, FLOAT64)
    settings = dispatch.Settings(
        pool.threads if threads is None else threads, False, strategy, any_taps
    )
    if any_taps:
        p = dispatch.covering(p, settings)
    child = p._replace(
        batch=p.c_in,
        c_in=p.batch,
        outputs=p.taps,
        taps=p.outputs,
        stride=p.dilation,
        dilation=p.stride,
    )
    plan = dispatch.plan(child.for_arrays(signal, result), settings, is_native)
    plan.run(signal, plan.pack(grad.swapaxes(0, 1), None), result.swapaxes(0, 1))
    return result


def bias_gradient(grad: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The weight gradient for an input of ones."""
    batch, channels, outputs = grad.shape
    p = Problem(batch, 1, 1, channels, outputs, outputs, 1, dtype=dtype)
    ones = np.broadcast_to(np.ones(1, np.zeros(0, dtype).real.dtype), (batch, 1, outputs))
    return weight_gradient(p, grad, ones).reshape(channels)


@keeps_subnormals
def conv1d_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    weight: ArrayLike,
    stride: Integer = 1,
    padding: Padding = 0,
    dilation: Integer = 1,
    groups: Integer = 1,
    *,
    padding_mode: str = "zeros",
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of a loss with respect to the arrays of a `conv1d` call.

    Parameters
    ----------
    grad_output : array_like
        The loss's gradient with respect to that call's result, with the result's shape.

    The other parameters are the call's. Complex gradients follow PyTorch's convention.

    Returns
    -------
    grad_input, grad_weight, grad_bias : ndarray

    Examples
    --------
    >>> conv1d_backward([[1, 1]], [[1, 2, 3]], [[[1, 10]]])
    (array([[ 1, 11, 10]]), array([[[3, 5]]]), array([2]))
    """
    grad, x, w = (
        as_array("grad_output", grad_output),
        as_array("input", input),
        as_array("weight", weight),
    )
    layer = describe(w, None, stride, padding, dilation, groups, padding_mode)
    p = layer.problem(x.shape, x.dtype)
    p = p._replace(dtype=result_dtype(x.dtype, w.dtype, checked_dtype("grad_output", grad.dtype)))
    expected = (*x.shape[:-2], len(w), p.outputs)
    if grad.shape != expected:
        raise ValueError(
            f"grad_output has shape {grad.shape}, but input of shape {x.shape} and weight of "
            f"shape {w.shape} give an output of shape {expected}"
        )
    if x.ndim == 2:
        grad = grad[None]
    grad_input = input_gradient(layer, p, grad, w).reshape(x.shape)
    return grad_input, weight_gradient(p, grad, x), bias_gradient(grad, p.dtype)
