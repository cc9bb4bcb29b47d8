"""Partitioned convolution: a long kernel as parts, each eight times as long as the one before.

A part that only reads older samples can work that far ahead, so it runs rarely, on blocks long
enough for a transform.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from ..calls import Call, call_for
from ..problem import INT64, ZEROS, ceil_div
from ..reductions.integers import partial_sums
from ..runtime.threads import pool
from ..specification import Layer, variant
from ..strategies.base import Weights
from .history import History

FIRST_PART = 256  # taps of one stride phase
GROWTH = 8


def _partial_sums(call: Call, x: np.ndarray, weights: Weights) -> np.ndarray:
    """Only the sum of all parts need fit in int64."""
    fill = partial(call.compute, x, weights.weight, weights.bias, weights)
    return partial_sums(fill, call.allocate())


class Part:
    """Some consecutive taps of a layer, and the outputs that they have computed ahead."""

    def __init__(self, layer: Layer, weights: Weights, first_tap: int, lead: int) -> None:
        self.layer, self.weights, self.span, self.lead = layer, weights, layer.span, lead
        self.offset = first_tap * layer.dilation
        self.done = 0
        self.ahead: np.ndarray | None = None

    def first_read(self, position: int) -> int:
        """The first sample that the output at `position`, before any cropping, reads."""
        if self.layer.transposed:
            return max(0, ceil_div(position - self.offset - self.span + 1, self.layer.stride))
        return position * self.layer.stride + self.offset

    def bind(self, history: History, start: int, stop: int) -> Callable[[], np.ndarray]:
        """A function that computes these outputs from their place in the history's buffer."""
        layer, first = self.layer, self.first_read(start)
        if layer.transposed:
            # At least one sample, even if it reaches none of these outputs.
            last = max(1, min(history.stop, ceil_div(stop - self.offset, layer.stride)))
            first = min(first, last - 1)
            left = start - self.offset - first * layer.stride
            right = (last - first - 1) * layer.stride + self.span - left - (stop - start)
            layer = variant(layer, padding=(left, right))
        else:
            last = first + (stop - start - 1) * layer.stride + self.span
        x = history.window(first, last)
        call, weights = call_for(layer, x.shape, x.dtype, True, pool.threads), self.weights
        if call.dtype == INT64:
            return partial(_partial_sums, call, x, weights)
        return partial(call.compute, x, weights.weight, weights.bias, weights)

    def take(self, history: History, start: int, stop: int, final: bool) -> np.ndarray:
        """Outputs `start` to `stop`, working ahead by whole blocks unless the signal has ended."""
        self.done = max(self.done, start)
        if self.done < stop:
            end = stop if final else stop + (self.done - stop) % self.lead
            fresh = self.bind(history, self.done, end)()
            if self.ahead is not None:
                if self.ahead.dtype == object:  # Python's integers are slow, so do not pass them on
                    with suppress(OverflowError):
                        self.ahead = self.ahead.astype(fresh.dtype)
                fresh = np.concatenate([self.ahead, fresh], -1)
            self.ahead, self.done = fresh, end
        assert self.ahead is not None
        taken, self.ahead = self.ahead[..., : stop - start], self.ahead[..., stop - start :]
        return taken


def cut(layer: Layer, weights: Weights) -> list[tuple[Layer, Weights, int, int]]:
    """The arguments of each `Part`, from the one that reads the newest samples."""
    taps, bounds = layer.weight_shape[2], [0]
    whole = replace(layer, padding=(0, 0), mode=ZEROS, output_padding=0)
    while 2 * (bound := max(GROWTH * bounds[-1], FIRST_PART * layer.stride)) <= taps:
        bounds.append(bound)
    if len(bounds) == 1:
        return [(whole, weights, 0, 1)]
    parts = []
    for near, far in pairwise([*bounds, taps]):
        first = near if layer.transposed else taps - far
        weight = np.ascontiguousarray(weights.weight[..., first : first + far - near])
        lead = near * layer.dilation // (1 if layer.transposed else layer.stride)
        part = replace(whole, weight_shape=weight.shape)
        parts.append((part, Weights(weight, None if near else weights.bias), first, max(1, lead)))
    return parts
