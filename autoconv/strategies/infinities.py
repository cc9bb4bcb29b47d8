"""Marked outputs that read an Inf, from only their terms that are not finite."""

import math

import numpy as np

from ..kernels.records import CELL
from ..problem import Problem, ceil_div, round_up
from .nonfinite import few_enough
from .stretches import runs_of, window_for
from .windows import store

ELEMENTS_AT_ONCE = 1 << 17  # results, which stay in cache


def _add_terms(p: Problem, products: np.ndarray, position: int, sums: np.ndarray) -> None:
    """Add the products of all taps with one sample, `position` after the first output's first."""
    shared = math.gcd(p.stride, p.dilation)
    if position % shared:
        return
    stride, dilation, position = p.stride // shared, p.dilation // shared, position // shared
    # Output t takes tap k if t * stride + k * dilation is the position.
    first = max(0, ceil_div(position - (p.taps - 1) * dilation, stride))
    first += (position * pow(stride, -1, dilation) - first) % dilation
    if (tap := (position - first * stride) // dilation) >= 0:
        terms, places = products[:, tap::-stride], sums[:, first::dilation]
        places[:, : terms.shape[1]] += terms[:, : places.shape[1]]


@np.errstate(all="ignore")
def settle_infinities(
    p: Problem,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    marks: np.ndarray,
    y: np.ndarray,
    outputs: range,
) -> bool:
    """Store and unmark the cells in a run whose outputs all read a sample that is not finite.

    `marks` are the run's, and the other arrays are of one item and group. The weights are finite.
    Returns False if there are too many such samples to take one by one.
    """
    (window,), pad_left = window_for(p, x, outputs)
    if not np.isinf(window).any():
        return True
    channels, places = np.divmod(np.flatnonzero(~np.isfinite(window)), window.shape[1])
    if not few_enough(len(places), len(places) * p.c_out * p.taps, p.c_out * window.size):
        return False
    width = round_up(max(ELEMENTS_AT_ONCE // p.c_out, min(p.taps, ELEMENTS_AT_ONCE)), CELL)
    for start in range(0, len(outputs), width):
        count = min(width, len(outputs) - start)
        positions = places + (pad_left - start * p.stride)
        read = (positions >= 0) & (positions < (count - 1) * p.stride + p.span)
        if not read.any():
            continue
        sums = np.zeros((p.c_out, round_up(count, CELL)), p.dtype)
        for c, place, position in np.stack([channels, places, positions])[:, read].T.tolist():
            _add_terms(p, window[c, place] * weight[:, c], position, sums)
        reached = (sums[0] != 0).reshape(-1, CELL).all(axis=1)
        cells = marks[start // CELL :][: len(reached)]
        for first, stop in runs_of(cells & reached).tolist():
            results = sums[None, :, first * CELL : min(stop * CELL, count)]
            store(p, y, outputs.start + start + first * CELL, results, bias)
            cells[first:stop] = 0
    return True
