"""The definition of both convolutions, and the accuracy rules. Shares nothing with the library."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

NUMPY_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def span(taps, dilation):
    return (taps - 1) * dilation + 1


def pad_widths(padding, length, taps, stride=1, dilation=1):
    """Any form of padding as (left, right)."""
    if not isinstance(padding, str):
        return tuple(int(width) for width in np.broadcast_to(padding, 2))
    reach = span(taps, dilation) - 1
    same = max(0, (length - 1) // stride * stride + 1 + reach - length)
    return {
        "valid": (0, 0),
        "causal": (reach, 0),
        "full": (reach, reach),
        "same": (same // 2, same - same // 2),
    }[padding]


def _windows(x, taps, stride=1, padding=0, dilation=1, padding_mode="zeros"):
    """The samples that each output reads, along a new last axis."""
    widths = pad_widths(padding, x.shape[-1], taps, stride, dilation)
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [widths], NUMPY_MODES[padding_mode])
    return sliding_window_view(padded, span(taps, dilation), axis=-1)[..., ::stride, ::dilation]


def _scatter(term, combine, taps, stride=1, padding=0, output_padding=0, dilation=1):
    """Combine term(k) into the outputs that tap k reaches, for each k, and crop."""
    first = term(0)
    reach = span(first.shape[-1], stride)
    length = reach + (taps - 1) * dilation + output_padding
    full = np.zeros((*first.shape[:-1], length), first.dtype)
    for k in range(taps):
        reached = full[..., k * dilation : k * dilation + reach : stride]
        combine(reached, term(k), out=reached)
    left, right = np.broadcast_to(padding, 2)
    return full[..., left : length - right]


def _split(array, axis, groups):
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _join(array):
    batch, groups, channels, length = array.shape
    return array.reshape(batch, groups * channels, length)


def plain_sum(x, w, transposed=False, groups=1, **options):
    """The convolution of a batch without bias, in the arithmetic of the arrays' own dtype."""
    x, w, taps = _split(x, 1, groups), _split(w, 0, groups), w.shape[-1]
    if not transposed:
        return _join(np.einsum("ngcfk,gock->ngof", _windows(x, taps, **options), w))
    return _join(
        _scatter(lambda k: np.einsum("ngcf,gco->ngof", x, w[..., k]), np.add, taps, **options)
    )


def _peaks(x, taps, transposed, groups=1, **options):
    """The largest magnitude that each output reads, as (N, groups, F_out)."""
    row = _split(np.abs(x), 1, groups).max(axis=2)
    if transposed:
        return _scatter(lambda k: row, np.maximum, taps, **options)
    return _windows(row, taps, **options).max(axis=-1)


def _weights_read(values, length, transposed, groups=1, **options):
    """For each output, the sum of `values` over the weights that it reads: (C_out, F_out or 1)."""
    if not transposed:
        return values.sum(axis=(1, 2))[:, None]
    taps = _split(values, 0, groups).sum(axis=1).reshape(-1, 1, values.shape[-1])
    return _scatter(lambda k: taps[..., k].repeat(length, 1), np.add, values.shape[-1], **options)


def _covered(x, w, bias, peak, eps, transposed, **options):
    """Which outputs rules 5 and 6 cover, each judged on the samples, weights and bias it reads."""

    def reads_only(is_good):
        samples = _peaks(~is_good(x), w.shape[-1], transposed, **options)
        weights = _weights_read(~is_good(w) * 1, x.shape[-1], transposed, **options)
        return ~samples.repeat(len(weights) // samples.shape[1], 1) & (weights == 0) & is_good(bias)

    largest = peak * _weights_read(np.abs(w), x.shape[-1], transposed, **options) + np.abs(bias)
    return reads_only(lambda a: a >= 0), reads_only(lambda a: a == np.rint(a)) & (largest < 2 / eps)


class Expected(NamedTuple):
    exact: np.ndarray  # in extended precision
    bound: np.ndarray  # the error that rules 1, 5 and 6 allow each output
    non_negative: np.ndarray  # where rule 5 holds
    dtype: np.dtype

    def at(self, outputs):
        return Expected(*(part[..., outputs] for part in self[:-1]), self.dtype)


@np.errstate(all="ignore")
def expect(x, w, bias=None, transposed=False, **options):
    """The exact result of a floating-point problem, and how far from it each output may be."""
    dtype = np.result_type(*(np.asarray(a) for a in (x, w, bias) if a is not None))
    wide, info = np.promote_types(dtype, np.longdouble), np.finfo(dtype)
    x, w = np.array(x, wide), np.array(w, wide)
    bias = np.array(0 if bias is None else bias, wide).reshape(-1, 1)
    batch, groups = (
        x.reshape(-1 if x.ndim == 2 else len(x), *x.shape[-2:]),
        options.get("groups", 1),
    )
    exact = plain_sum(batch, w, transposed, **options) + bias

    # A transposed output can miss a non-finite tap, and must then still be accurate.
    sizes = np.abs(np.where(np.isfinite(w), w, 0))
    filters = _split(sizes, 0, groups).swapaxes(1, 2) if transposed else sizes
    filters = filters.reshape(exact.shape[1], -1)
    gain, terms = filters.sum(axis=1, keepdims=True), filters.shape[1]
    peak = _peaks(batch, w.shape[-1], transposed, **options).repeat(len(gain) // groups, axis=1)
    # Any sample, tap or product below the normal range may be lost; silence loses nothing.
    underflow = info.tiny * (terms * (1 + peak) + gain) * (peak > 0)
    bound = 1024 * (info.eps * (peak * gain + np.abs(bias)) + underflow)
    non_negative = np.zeros(exact.shape, bool)
    if dtype.kind == "f":
        non_negative, whole = _covered(batch, w, bias, peak, info.eps, transposed, **options)
        relative = np.sqrt(info.eps) * exact + underflow
        bound = np.where(whole, 0, np.where(non_negative, np.minimum(bound, relative), bound))
    parts = exact, bound, non_negative
    return Expected(*(parts if x.ndim == 3 else (part[0] for part in parts)), dtype)


def _check_form(result, expected, label):
    got, wanted = (result.shape, result.dtype), (expected.exact.shape, expected.dtype)
    assert got == wanted, f"{label}: got {got}, expected {wanted}"


@np.errstate(all="ignore")
def check(result, expected, label=""):
    """Rules 1, 2, 5 and 6: each output is within its bound, or the very same NaN, +Inf or -Inf."""
    _check_form(result, expected, label)
    exact, bound, non_negative, _ = expected
    right = (np.abs(result - exact) <= bound) & ~(non_negative & (result.real < 0))
    if not (finite := np.isfinite(exact)).all():
        right = np.where(finite, right, (result == exact) | (np.isnan(result) & np.isnan(exact)))
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(
            f"{label}: {np.sum(~right)} of {right.size} outputs are wrong; at {at} "
            f"got {result[at]!s}, expected {exact[at]!s} within {bound[at]:.3g}"
        )


def check_spread(result, expected, label=""):
    """Rule 3, for normally distributed data."""
    _check_form(result, expected, label)
    unit = np.finfo(expected.dtype).eps * expected.exact.std()
    error = np.abs(result - expected.exact).max() / unit
    assert error < 400, f"{label}: the largest error is {error:.0f} eps standard deviations"
