"""A prepared layer applied to a signal that arrives in chunks.

A stream keeps the samples that later outputs will read, and runs the layer on windows of them.
A long kernel is cut into parts, each eight times as long as the one before. A part that only reads
older samples can work that far ahead, so it runs rarely, on blocks long enough for a transform.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from .arguments import Layer, as_array, checked_dtype, result_dtype, variant
from .calls import call_for
from .problem import CIRCULAR, FLOAT32, REFLECT, ZEROS, ceil_div
from .reductions.integers import exact_sum
from .runtime.memory import allocator
from .runtime.threads import pool
from .strategies.base import Weights
from .strategies.blockwise import padded_window

FIRST_PART = 256  # taps of one stride phase
GROWTH = 8
ROOM = 1 << 15  # samples, over all rows


class History:
    """Samples `start` to `stop` of a signal, with room to append."""

    def __init__(self, like: np.ndarray, dtype: np.dtype) -> None:
        self.buffer = np.empty((*like.shape[:-1], 0), dtype)
        self.start = self.stop = 0

    def make_room(self, count: int, needed_from: int, dtype: np.dtype) -> None:
        """Drop the samples before `needed_from`, so that `count` more fit."""
        needed_from = min(max(needed_from, self.start), self.stop)
        kept = self.buffer[..., needed_from - self.start : self.stop - self.start]
        # Room for many chunks makes moves rare, but a buffer that outgrows the cache costs more.
        spare = min(16 * count, ROOM // max(1, math.prod(kept.shape[:-1])))
        size = kept.shape[-1] + max(kept.shape[-1] // 2 + spare, count)
        least = kept.shape[-1] + max(count, (size - kept.shape[-1]) // 2)
        if dtype != kept.dtype or not least <= self.buffer.shape[-1] <= 4 * size:
            self.buffer = allocator((*kept.shape[:-1], size), dtype)()
        self.buffer[..., : kept.shape[-1]] = kept
        self.start = needed_from

    def window(self, start: int, stop: int) -> np.ndarray:
        return self.buffer[..., start - self.start : stop - self.start]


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

    def compute(self, history: History, start: int, stop: int) -> np.ndarray:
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
        call = call_for(layer, x.shape, x.dtype, True, pool.threads)
        y = call.allocate()
        call.run(x, self.weights.packed_for(call.plan), y)
        return y

    def take(self, history: History, start: int, stop: int, final: bool) -> np.ndarray:
        """Outputs `start` to `stop`, working ahead by whole blocks unless the signal has ended."""
        self.done = max(self.done, start)
        if self.done < stop:
            end = stop if final else stop + (self.done - stop) % self.lead
            fresh = self.compute(history, self.done, end)
            self.ahead = fresh if self.ahead is None else np.concatenate([self.ahead, fresh], -1)
            self.done = end
        assert self.ahead is not None
        taken, self.ahead = self.ahead[..., : stop - start], self.ahead[..., stop - start :]
        return taken


def _cut(layer: Layer, weights: Weights) -> list[tuple[Layer, Weights, int, int]]:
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


class Stream:
    """Made by ``layer.stream()``. Joined, its results equal the layer's for the whole signal.

    One stream follows one signal, and is not for several threads at once.

    Examples
    --------
    >>> import autoconv
    >>> stream = autoconv.prepare([[[1, 1, 1]]], padding=1).stream()
    >>> stream([[1, 2, 3]]), stream([[4]]), stream.flush()
    (array([[3, 6]]), array([[9]]), array([[7]]))
    """

    def __init__(self, layer: Layer, weights: Weights) -> None:
        if layer.mode == CIRCULAR and any(layer.pad_widths(1)):
            raise ValueError("padding_mode 'circular' cannot be streamed: it starts with the end")
        if layer.padding == "same" and layer.stride > 1:
            raise ValueError("padding 'same' with a stride cannot be streamed: it needs the length")
        self._layer, self._cuts = layer, _cut(layer, weights)
        self._left, self._right = layer.pad_widths(1)
        self._reach = layer.span - 1
        self._reset()
        if len(self._cuts) > 1:  # plan and pack now, or the first chunk would be late
            silence = History(np.empty((layer.channels[0], 0)), result_dtype(*layer.dtypes))
            silence.stop = 2 * layer.span + layer.stride
            silence.buffer = np.zeros((layer.channels[0], silence.stop), silence.buffer.dtype)
            for part in self._parts:
                start = layer.span if layer.transposed else 0
                part.compute(silence, start, start + (part.lead if part.lead > 1 else FIRST_PART))

    def _reset(self) -> None:
        self._parts = [Part(*cut) for cut in self._cuts]
        self._history: History | None = None
        self._rows: tuple[int, ...] = (self._layer.channels[0],)
        self._chunk_dtype: np.dtype | None = None
        self._dtype = result_dtype(*self._layer.dtypes)
        self._seen = 0
        # Positions count from before the cropping, or the padding, on the left.
        self._position = self._left if self._layer.transposed else 0
        self._unpadded = 0 if self._layer.transposed else self._left

    def _admit(self, x: np.ndarray) -> History:
        """Check a chunk that differs from the last in more than its length."""
        checked_dtype("chunk", x.dtype)
        self._layer.check_shape(x.shape, "chunk")
        if self._seen and x.shape[:-1] != self._rows:
            raise ValueError(
                f"chunk has shape {x.shape}, but this signal's start with {self._rows}"
            )
        if x.shape[-1] or not self._seen:  # NumPy calls an empty list float64, which means nothing
            earlier = [self._dtype] if self._seen else self._layer.dtypes
            self._rows, self._chunk_dtype = x.shape[:-1], x.dtype
            self._dtype = result_dtype(x.dtype, *earlier)
        held = self._dtype if self._dtype.kind in "fc" else x.dtype.newbyteorder("=")
        if len(self._parts) > 1 and held.kind == "f":  # or each part's sum would be rounded
            held = np.promote_types(held, FLOAT32)
        if self._history is None or not self._seen:
            self._history = History(x, held)
        elif x.shape[-1]:
            self._history.make_room(0, 0, np.promote_types(held, self._history.buffer.dtype))
        return self._history

    def _append(self, history: History, x: np.ndarray) -> None:
        count, end = x.shape[-1], history.stop - history.start
        if end + count > history.buffer.shape[-1]:
            read = min(part.first_read(max(part.done, self._position)) for part in self._parts)
            needed = min(read - 1, history.stop - self._right - 1)  # for the right padding
            history.make_room(count, 0 if self._unpadded else needed, history.buffer.dtype)
            end = history.stop - history.start
        history.buffer[..., end : end + count] = x
        history.stop += count

    def _pad_left(self, history: History) -> None:
        signal = history.window(0, history.stop)
        history.buffer = padded_window(signal, -self._left, history.stop, self._layer.mode)
        history.stop, self._unpadded = history.stop + self._left, 0

    def _emit(self, history: History, stop: int, final: bool = False) -> np.ndarray:
        start = self._position
        if stop <= start:
            return self._nothing()
        y = self._parts[0].compute(history, start, stop)
        if len(self._parts) > 1:
            with np.errstate(all="ignore"):
                for part in self._parts[1:]:
                    y = exact_sum(y, part.take(history, start, stop, final))
                y = y.astype(self._dtype, copy=False)
        self._position = stop
        return y

    def _nothing(self) -> np.ndarray:
        return np.empty((*self._rows[:-1], self._layer.channels[1], 0), self._dtype)

    def __call__(self, chunk: ArrayLike) -> np.ndarray:
        """Take the next samples, (N, C_in, n) or (C_in, n), and return all outputs now complete."""
        x = chunk if type(chunk) is np.ndarray else as_array("chunk", chunk)
        history, layer, shape = self._history, self._layer, x.shape
        if history is None or x.dtype is not self._chunk_dtype or shape[:-1] != self._rows:
            history = self._admit(x)
        if not shape[-1]:
            return self._nothing()
        self._append(history, x)
        self._seen += shape[-1]
        if layer.transposed:
            ending = self._left + layer.outputs(self._seen)
            return self._emit(history, min(self._seen * layer.stride, ending))
        if self._unpadded:
            if layer.mode == REFLECT and self._seen <= self._left:
                return self._nothing()
            self._pad_left(history)
        return self._emit(history, (history.stop - self._reach - 1) // layer.stride + 1)

    def flush(self) -> np.ndarray:
        """End the signal and return its last outputs. The stream can then take a new signal."""
        history, layer = self._history, self._layer
        try:
            if history is None or not self._seen:
                return self._nothing()
            if layer.transposed:
                return self._emit(history, self._left + layer.outputs(self._seen), True)
            tail = min(self._seen, self._right + 1)
            ending = history.window(history.stop - tail, history.stop)
            padding = padded_window(ending, tail, tail + self._right, layer.mode)
            if self._unpadded:
                self._pad_left(history)
            self._append(history, padding)
            return self._emit(history, layer.outputs(self._seen), True)
        finally:
            self._reset()
