"""Other frameworks' activations, norms and padding, as NumPy calls that `fuse` can trace.

Each keeps the dtype of `x`, provided that numbers are Python's and arrays have that dtype.
Norms take `x` as (N, C, T), and their parameters with one value for each channel, in any shape.
"""

import math
from typing import Any

import numpy as np
from scipy.special import erf, expit

Array = Any  # an array, or what stands in for one in a trace
Size = Any  # an int, or an expression of the batch size and length

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
GELU_CUBIC = 0.044715
# Below this, a float32 quotient of whole numbers never rounds to a whole number that it is not.
EXACT_IN_FLOAT32 = 2**22

sigmoid = expit


def relu(x: Array) -> Array:
    return np.maximum(x, 0)


def leaky_relu(x: Array, slope: Array) -> Array:
    """Also PReLU, with slopes that broadcast against `x`."""
    return np.where(x > 0, x, x * slope)


def elu(x: Array, alpha: float = 1.0) -> Array:
    below = np.expm1(x)
    return np.where(x > 0, x, below if alpha == 1 else below * alpha)


def celu(x: Array, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, np.expm1(x / alpha) * alpha)


def selu(x: Array, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Array:
    return elu(x, alpha) * scale


def gelu(x: Array) -> Array:
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


def gelu_tanh(x: Array) -> Array:
    """``x / 2 * (1 + tanh(u))`` is ``x * sigmoid(2 * u)``, which does not cancel below zero."""
    return x * expit(x * (x * x * GELU_CUBIC + 1) * math.sqrt(8 / math.pi))


def silu(x: Array) -> Array:
    return x * expit(x)


def softplus(x: Array) -> Array:
    """``log(1 + exp(x))``, in a form that does not overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def mish(x: Array) -> Array:
    return x * np.tanh(softplus(x))


def softsign(x: Array) -> Array:
    return x / (np.abs(x) + 1)


def hard_sigmoid(x: Array, slope: float = 1 / 6, offset: float = 0.5) -> Array:
    return np.clip(x * slope + offset, 0, 1)


def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x)


def glu(x: Array, axis: int = 1) -> Array:
    values, gates = np.split(x, 2, axis)
    return values * expit(gates)


def _column(values: Array) -> Array:
    return np.reshape(values, (-1, 1))


def affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    """Scale and then shift each channel."""
    if weight is not None:
        x = x * _column(weight)
    return x if bias is None else x + _column(bias)


def batch_norm(
    x: Array, mean: Array, variance: Array, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    """With stored statistics. The mean goes first: as part of the bias, it could cancel badly."""
    scale = 1 / np.sqrt(np.asarray(variance, np.float64) + eps)
    if weight is not None:
        scale = scale * np.reshape(weight, scale.shape)
    return affine(x - _column(mean), scale.astype(x.dtype), bias)


def standardized(x: Array, axis: int | tuple[int, ...], eps: float) -> Array:
    """With mean zero and variance one over `axis`."""
    mean, variance = np.mean(x, axis, keepdims=True), np.var(x, axis, keepdims=True)
    return (x - mean) * (1 / np.sqrt(variance + eps))


def instance_norm(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Array:
    """Over time."""
    return affine(standardized(x, -1, eps), weight, bias)


def group_norm(
    x: Array, groups: int, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    """Over time and each group of channels."""
    batch, channels, length = x.shape
    if groups == channels:
        return instance_norm(x, weight, bias, eps)
    if groups == 1:
        return affine(standardized(x, (1, 2), eps), weight, bias)
    grouped = standardized(x.reshape(batch, groups, channels // groups * length), -1, eps)
    return affine(grouped.reshape(batch, channels, length), weight, bias)


def _at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else np.maximum(size, 0)


def _is_zero(size: Size) -> bool:
    return isinstance(size, int | np.integer) and size == 0


def pad(
    x: Array, left: Size, right: Size, mode: Any = "constant", value: float = 0.0, axis: int = -1
) -> Array:
    """`np.pad` of one axis, where a negative width crops. Cropping comes first."""
    axis %= x.ndim
    start, cut = _at_least_zero(-left), _at_least_zero(-right)
    if not (_is_zero(start) and _is_zero(cut)):
        kept = slice(start, None if _is_zero(cut) else x.shape[axis] - cut)
        x = x[(*[slice(None)] * axis, kept)]
    return extend(x, _at_least_zero(left), _at_least_zero(right), mode, value, axis)


def extend(x: Array, left: Size, right: Size, mode: Any, value: float, axis: int) -> Array:
    """`np.pad` of one axis."""
    widths: list[Any] = [(0, 0)] * x.ndim
    widths[axis] = left, right
    if all(map(_is_zero, widths[axis])):
        return x
    return (
        np.pad(x, widths, constant_values=value) if mode == "constant" else np.pad(x, widths, mode)
    )


def upsample_nearest(x: Array, factor: int) -> Array:
    """Along time, by a whole factor."""
    return x if factor == 1 else np.repeat(x, factor, axis=-1)
