"""What a stream does with each chunk: check it, keep it, and emit the outputs now complete."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Layer, as_array, checked_dtype, result_dtype
from ..problem import CIRCULAR, FLOAT32, INT64, REFLECT
from ..reductions.integers import check_fits, exact_sum, narrowed
from ..runtime.subnormals import flushing, keeps_subnormals, unflushed
from ..runtime.threads import pool
from ..strategies.base import Weights
from ..strategies.blockwise import padded_window
from .history import History
from .parts import FIRST_PART, Part, cut
from .steady import Steady, is_worthwhile

STEADY_AFTER = 3  # chunks of one length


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

    @keeps_subnormals
    def __init__(self, layer: Layer, weights: Weights) -> None:
        if layer.mode == CIRCULAR and any(layer.pad_widths(1)):
            raise ValueError("padding_mode 'circular' cannot be streamed: it starts with the end")
        if layer.padding == "same" and layer.stride > 1:
            raise ValueError("padding 'same' with a stride cannot be streamed: it needs the length")
        self._layer, self._cuts = layer, cut(layer, weights)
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
        self._parts = [Part(*arguments) for arguments in self._cuts]
        self._history: History | None = None
        self._rows: tuple[int, ...] = (self._layer.channels[0],)
        self._chunk_dtype: np.dtype | None = None
        self._dtypes = set(self._layer.dtypes)
        self._dtype = result_dtype(*self._dtypes)
        self._seen = self._last_count = self._repeats = 0
        self._steady: Steady | None = None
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
            self._dtypes = {x.dtype, *(self._dtypes if self._seen else self._layer.dtypes)}
            self._rows, self._chunk_dtype = x.shape[:-1], x.dtype
            self._dtype = result_dtype(*self._dtypes)
        held = self._dtype if self._dtype.kind in "fc" else x.dtype.newbyteorder("=")
        if len(self._parts) > 1 and held.kind == "f":  # or each part's sum would be rounded
            held = np.promote_types(held, FLOAT32)
        if self._history is None or not self._seen:
            self._history = History(x, held)
        elif x.shape[-1]:
            history = self._history
            held = np.promote_types(held, history.buffer.dtype)
            if held.kind == "f" and self._dtype == INT64:  # uint64 has met a signed type
                held = INT64
                check_fits(history.window(history.start, history.stop), held)
            history.make_room(0, 0, held)
        return self._history

    def _needed_from(self, history: History) -> int:
        """The first sample that a later output, or the right padding, may read."""
        read = min(part.first_read(max(part.done, self._position)) for part in self._parts)
        return min(read - self._layer.transposed, history.stop - self._right - 1)

    def _append(self, history: History, x: np.ndarray) -> None:
        count, end = x.shape[-1], history.stop - history.start
        if end + count > history.buffer.shape[-1]:
            needed = 0 if self._unpadded else self._needed_from(history)
            history.make_room(count, needed, history.buffer.dtype)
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
        self._position = stop  # first, so that the stream can go on after an OverflowError
        if y.dtype == self._dtype:
            return y
        with np.errstate(all="ignore"):
            return narrowed(y, self._dtype)

    def _nothing(self) -> np.ndarray:
        return np.empty((*self._rows[:-1], self._layer.channels[1], 0), self._dtype)

    def __call__(self, chunk: ArrayLike) -> np.ndarray:
        """Take the next samples, (N, C_in, n) or (C_in, n), and return all outputs now complete."""
        if flushing():
            return unflushed(self, chunk)
        x = chunk if type(chunk) is np.ndarray else as_array("chunk", chunk)
        steady, shape = self._steady, x.shape
        if steady and (shape, x.dtype, pool.threads) == steady.conditions:
            self._seen += steady.count
            self._position += steady.outputs
            return steady.step(x)
        history, layer, self._steady = self._history, self._layer, None
        if history is None or x.dtype is not self._chunk_dtype or shape[:-1] != self._rows:
            history = self._admit(x)
        if not shape[-1]:
            return self._nothing()
        check_fits(x, history.buffer.dtype)
        self._append(history, x)
        self._seen += shape[-1]
        if layer.transposed:
            ending = self._left + layer.outputs(self._seen)
            return self._emit(history, min(self._seen * layer.stride, ending))
        if self._unpadded:
            if layer.mode == REFLECT and self._seen <= self._left:
                return self._nothing()
            self._pad_left(history)
        y = self._emit(history, (history.stop - self._reach - 1) // layer.stride + 1)
        if len(self._parts) == 1:
            self._settle(history, x, y.shape[-1])
        return y

    def _settle(self, history: History, chunk: np.ndarray, outputs: int) -> None:
        """Go over to steady steps once chunks have kept their length for a while."""
        count = chunk.shape[-1]
        self._repeats = self._repeats + 1 if count == self._last_count else 1
        self._last_count = count
        if self._repeats < STEADY_AFTER or count != outputs * self._layer.stride:
            return
        self._repeats, kept = 0, history.stop - self._needed_from(history)
        at_hand = history.start <= history.stop - kept
        fits = np.can_cast(chunk.dtype, history.buffer.dtype)
        if at_hand and fits and is_worthwhile(chunk.shape, kept):
            self._steady = Steady(history, self._parts[0], chunk, kept, self._position)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_steady": None}  # copies of its views would share no memory

    @keeps_subnormals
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
