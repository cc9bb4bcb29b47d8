"""What a stream does with each chunk: check it, keep it, and emit the outputs now complete."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_array
from ..problem import CIRCULAR, FLOAT32, INT64, REFLECT
from ..reductions.integers import check_fits, exact_sum, narrowed
from ..runtime.subnormals import flushing, keeps_subnormals, unflushed
from ..runtime.threads import pool
from ..specification import Layer, checked_dtype, result_dtype
from ..strategies.base import Weights
from ..strategies.windows import padded_window
from .history import Arrival, History
from .parts import FIRST_PART, Part, cut

STEPS_KEPT = 512
UINT64_CODES = "LQ"  # in either byte order


class Step(NamedTuple):
    """What a chunk led to. In the same state, one of the same shape and dtype leads to the same."""

    arrival: Arrival
    outputs: int
    compute: Callable[[], np.ndarray]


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
        self._rates = (layer.stride, 1) if layer.transposed else (1, layer.stride)
        self._reset()
        if len(self._cuts) > 1:  # plan and pack now, or the first chunk would be late
            silence = History(self._rows, self._dtype)
            silence.stop = 2 * layer.span + layer.stride
            silence.buffer = np.zeros((layer.channels[0], silence.stop), silence.buffer.dtype)
            for part in self._parts:
                start = layer.span if layer.transposed else 0
                part.bind(silence, start, start + (part.lead if part.lead > 1 else FIRST_PART))()

    def _reset(self) -> None:
        self._parts = [Part(*arguments) for arguments in self._cuts]
        self._rows: tuple[int, ...] = (self._layer.channels[0],)
        self._chunk_dtype: np.dtype | None = None
        self._dtypes = set(self._layer.dtypes)
        self._dtype = result_dtype(*self._dtypes)
        self._history = History(self._rows, self._dtype)
        self._seen = self._last_count = 0
        self._steps: dict[Hashable, Step] = {}  # whose views are of the history's present buffer
        # Positions count from before the cropping, or the padding, on the left.
        self._position = self._left if self._layer.transposed else 0
        self._unpadded = 0 if self._layer.transposed else self._left

    def _admit(self, x: np.ndarray) -> None:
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
        self._steps = {}
        if not self._seen:
            self._history = History(self._rows, held)
        elif x.shape[-1]:
            history = self._history
            held = np.promote_types(held, history.buffer.dtype)
            if held.kind == "f" and self._dtype == INT64:  # uint64 has met a signed type
                held = INT64
                check_fits(history.window(history.start, history.stop), held)
            history.convert(held)

    def _needed_from(self) -> int:
        """The first sample that a later output, or the right padding, may read."""
        if self._unpadded:
            return 0
        needed, transposed = self._history.stop - self._right - 1, self._layer.transposed
        for part in self._parts:
            needed = min(needed, part.first_read(max(part.done, self._position)) - transposed)
        return needed

    def _append(self, x: np.ndarray) -> Arrival:
        history, count = self._history, x.shape[-1]
        arrival = history.arrival(count, None if history.has_room(count) else self._needed_from())
        history.append(arrival, x)
        return arrival

    def _pad_left(self) -> None:
        history = self._history
        signal = history.window(0, history.stop)
        history.buffer = padded_window(signal, -self._left, history.stop, self._layer.mode)
        history.stop, self._unpadded = history.stop + self._left, 0

    def _complete(self) -> int:
        """The position up to which the samples so far decide the outputs."""
        layer = self._layer
        if layer.transposed:
            return min(self._seen * layer.stride, self._left + layer.outputs(self._seen))
        return (self._history.stop - self._reach - 1) // layer.stride + 1

    def _bind(self, stop: int, final: bool = False) -> Callable[[], np.ndarray]:
        """Move on to `stop`, and return a function that computes the outputs up to there."""
        start, history, first = self._position, self._history, self._parts[0]
        if stop <= start:
            return self._nothing
        self._position = stop  # first, so that the stream can go on after an OverflowError
        compute = first.bind(history, start, stop)
        if len(self._parts) == 1 and self._dtype == history.buffer.dtype != INT64:
            return compute

        @np.errstate(all="ignore")
        def add_parts() -> np.ndarray:
            y = compute()
            for part in self._parts[1:]:
                y = exact_sum(y, part.take(history, start, stop, final))
            return narrowed(y, self._dtype)

        return add_parts

    def _nothing(self) -> np.ndarray:
        return np.empty((*self._rows[:-1], self._layer.channels[1], 0), self._dtype)

    def __call__(self, chunk: ArrayLike) -> np.ndarray:
        """Take the next samples, (N, C_in, n) or (C_in, n), and return all outputs now complete."""
        if flushing():
            return unflushed(self, chunk)
        x = chunk if type(chunk) is np.ndarray else as_array("chunk", chunk)
        history, (a_sample, an_output) = self._history, self._rates
        lag = history.stop * a_sample - self._position * an_output
        state = history.stop - history.start, lag, x.shape, x.dtype, pool.threads
        if (step := self._steps.get(state)) is None:
            return self._new_step(x, state)
        arrival, outputs, compute = step
        history.append(arrival, x)
        self._seen += arrival.added
        self._position += outputs
        return compute()

    def _new_step(self, x: np.ndarray, state: Hashable) -> np.ndarray:
        if x.dtype is not self._chunk_dtype or x.shape[:-1] != self._rows:
            self._admit(x)
        if not x.shape[-1]:
            return self._nothing()
        buffer, start = self._history.buffer, self._position
        check_fits(x, buffer.dtype)
        arrival = self._append(x)
        self._seen += arrival.added
        if self._unpadded:
            if self._layer.mode == REFLECT and self._seen <= self._left:
                return self._nothing()
            self._pad_left()
        compute = self._bind(self._complete())
        if self._history.buffer is not buffer or len(self._steps) == STEPS_KEPT:
            self._steps = {}
        elif self._may_recur(x, start):
            self._steps[state] = Step(arrival, self._position - start, compute)
        self._last_count = arrival.added
        return compute()

    def _may_recur(self, x: np.ndarray, start: int) -> bool:
        """Whether a step is worth remembering, and depends on nothing but its state."""
        return (
            x.shape[-1] == self._last_count
            and len(self._parts) == 1  # others work ahead
            and self._parts[0].first_read(start) > 0
            and x.dtype.char not in UINT64_CODES  # whose values are checked
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_steps": {}}  # copies of their views would share no memory

    @keeps_subnormals
    def flush(self) -> np.ndarray:
        """End the signal and return its last outputs. The stream can then take a new signal."""
        history, layer = self._history, self._layer
        try:
            if not self._seen:
                return self._nothing()
            if layer.transposed:
                return self._bind(self._left + layer.outputs(self._seen), True)()
            tail = min(self._seen, self._right + 1)
            ending = history.window(history.stop - tail, history.stop)
            padding = padded_window(ending, tail, tail + self._right, layer.mode)
            if self._unpadded:
                self._pad_left()
            self._append(padding)
            return self._bind(layer.outputs(self._seen), True)()
        finally:
            self._reset()
