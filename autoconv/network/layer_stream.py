"""A layer's stream, that of a network of one layer. It takes every dtype that layers do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arguments import as_array
from ..problem import CIRCULAR, FLOAT32, INT64
from ..reductions.integers import check_fits, may_overflow, overflow
from ..runtime.arrays import native
from ..specification import Layer, checked_dtype, result_dtype
from ..strategies.base import Weights
from .choices import Chooser
from .flow import Arrays, State
from .graph import BATCH
from .recording import Recording
from .sizes import Assumptions, Size, symbol
from .stage_steps import overflows
from .stream import Stream
from .streaming import CLOCK, LONG_TIME, Streaming
from .tracing import ORDINARY_ORDER, Result, Trace, only

UINT64 = np.dtype(np.uint64)


class LayerStreamings:
    """Those of one layer, which all its streams share."""

    def __init__(self, layer: Layer, weights: Weights) -> None:
        self.layer, self.weights, self._chooser = layer, weights, Chooser(None)
        self._made: dict[tuple[int, np.dtype, bool], Streaming] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerStreamings, (self.layer, self.weights)

    def stream(self) -> Stream:
        return LayerStream(self)

    def find(self, rank: int, held: np.dtype, cuts_kernel: bool) -> Streaming:
        """For samples that are held as this dtype."""
        if (streaming := self._made.get(key := (rank, held, cuts_kernel))) is None:
            layer, recording = self.layer, Recording(Assumptions((1, LONG_TIME)))
            x = recording.add(
                "input", (), layer.channels[0], symbol(CLOCK), setting=0, dtype=held, batched=True
            )
            y = recording.layer(x, layer, self.weights, result_dtype(held, *layer.dtypes))
            sizes: list[Size] = [symbol(BATCH), y.channels, y.length]
            result = Result(ORDINARY_ORDER, sizes[-rank:], rank - 1, False)
            traced = Trace(recording.graph([y]), [result], only, [])
            streaming = self._made[key] = Streaming(traced, 1, self._chooser, cuts_kernel)
        return streaming


class LayerStream(Stream):
    def __init__(self, streamings: LayerStreamings) -> None:
        layer = streamings.layer
        if layer.mode == CIRCULAR and any(layer.pad_widths(1)):
            raise ValueError("padding_mode 'circular' cannot be streamed: it starts with the end")
        if layer.padding == "same" and layer.stride > 1:
            raise ValueError("padding 'same' with a stride cannot be streamed: it needs the length")
        super().__init__()
        self._streamings, self._rows = streamings, tuple[int, ...]([layer.channels[0]])
        self._dtypes = set(layer.dtypes)  # with those of the signal's chunks
        self._dtype = result_dtype(*self._dtypes)

    def _streaming(self, key: Any, batch: int) -> Streaming:
        return self._streamings.find(*key)

    def _start_idle(self) -> None:
        self._admit([np.empty((*self._rows, 0), self._dtype)])

    def _returned_dtype(self, output: int) -> np.dtype:
        return self._dtype

    def _parts_fit(self, x: np.ndarray) -> bool:
        """An integer kernel is cut only if no part's sum can overflow where the whole would fit."""
        if self._dtype != INT64 or x.dtype.kind == "b":
            return True
        limits, weights = np.iinfo(x.dtype), self._streamings.weights
        return not may_overflow(
            np.array([limits.min, limits.max], x.dtype), weights.weight, weights.bias
        )

    def _widen(self, held: np.dtype) -> None:
        """Go on with the history in another dtype."""
        flow, (rank, _, cuts_kernel) = self._flow, self._key
        stops, histories = flow.state()
        for history in histories:
            check_fits(history, held)
        self._start((rank, held, cuts_kernel), flow.batch)
        self._flow.go_on_from(flow.clock, flow.given, State(stops, histories))

    def _admit(self, chunks: Sequence[Any]) -> tuple[Arrays, int]:
        if len(chunks) != 1:
            raise TypeError(f"a layer's stream takes one chunk, not {len(chunks)}")
        x, layer = as_array("chunk", chunks[0]), self._streamings.layer
        checked_dtype("chunk", x.dtype)
        layer.check_shape(x.shape, "chunk")
        has_begun = self._flow is not None and self._flow.clock
        if has_begun and x.shape[:-1] != self._rows:
            raise ValueError(
                f"chunk has shape {x.shape}, but this signal's start with {self._rows}"
            )
        if has_begun and not x.shape[-1]:  # NumPy calls an empty list float64, which means nothing
            return self._no_chunks(), 0

        dtypes = {x.dtype.newbyteorder("="), *(self._dtypes if has_begun else layer.dtypes)}
        dtype = result_dtype(*dtypes)
        held = np.promote_types(dtype, FLOAT32) if dtype != INT64 else dtype
        is_unsigned = x.dtype.kind == "u" and x.itemsize == UINT64.itemsize
        if held == INT64 and is_unsigned and (not has_begun or self._key[1] == UINT64):
            held = UINT64
        check_fits(x, held)
        if has_begun and held != self._key[1]:
            self._widen(held)
        self._rows, self._dtypes, self._dtype = x.shape[:-1], dtypes, dtype
        if not has_begun:
            self._start((x.ndim, held, self._parts_fit(x)), len(x) if x.ndim == 3 else 1)
        self._choose_finish()
        self._usual = (x.shape[:-1], held) if x.dtype == held and x.shape[-1] else None
        x = native(x, held)
        return [x if x.ndim == 3 else x[None]], x.shape[-1]

    def _choose_finish(self) -> None:
        self._finish = only if self._dtype.char in "fd" else self._checked

    def _use(self, streaming: Streaming, batch: int, held: Arrays) -> None:
        super()._use(streaming, batch, held)
        self._choose_finish()

    def _checked(self, results: Arrays) -> np.ndarray:
        """float16 is held as float32, and the stream goes on past integers that do not fit."""
        if vars(overflows).pop("met", False):
            raise overflow()
        with np.errstate(over="ignore"):
            return results[0].astype(self._dtype, copy=False)
