"""What users call with chunks: check them, find room for the outputs, and move the flow on."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ..destination import checked_out
from ..runtime.overlap import may_change
from ..runtime.subnormals import flushing, keeps_subnormals, unflushed
from ..runtime.threads import caller
from .arrays import Allocator, Shape, for_kernels, results_allocator
from .flow import Arrays, Counts, Flow
from .sizes import Assumptions
from .streaming import Streaming
from .values import BOOL

SHAPES_KEPT = 1024  # of results


class Stream:
    """Made by ``layer.stream()`` or ``net.stream()``. Joined, its results equal the whole signal's.

    One stream follows one signal, and is not for several threads at once.

    Examples
    --------
    >>> import autoconv
    >>> stream = autoconv.prepare([[[1, 1, 1]]], padding=1).stream()
    >>> stream([[1, 2, 3]]), stream([[4]]), stream.flush()
    (array([[3, 6]]), array([[9]]), array([[7]]))
    """

    def __init__(self) -> None:
        self._flow: Any = None  # until the first chunk
        self._key: Any = None  # that finds the flow's streaming
        self._usual: tuple[Shape, np.dtype] | None = None  # rows and dtype that need no checks
        self._allocators: dict[Counts, Allocator] = {}
        self._is_torn = False

    def _streaming(self, key: Any, batch: int) -> Streaming:
        raise NotImplementedError

    def _admit(self, chunks: Sequence[Any]) -> tuple[Arrays, int]:
        """The chunks as the flow takes them, and their time on its clock. It starts the flow."""
        raise NotImplementedError

    def _start(self, key: Hashable, batch: int, arrays: Arrays = ()) -> None:
        streaming = self._streaming(key, batch)
        self._use(streaming, batch, streaming.held_values(arrays, batch, caller.threads()))
        self._key = key

    def _use(self, streaming: Streaming, batch: int, held: Arrays) -> None:
        self._flow, self._allocators = Flow(streaming, batch, held), {}
        self._finish: Callable[[Any], Any] = streaming.trace.finish

    def _returned_dtype(self, output: int) -> np.dtype:
        streaming = self._flow.streaming
        is_bool = streaming.trace.results[output].is_bool
        return BOOL if is_bool else streaming.outputs[output].last.dtype

    def __call__(self, chunk: Any, *others: Any, out: Any = None) -> Any:
        """Take the next samples of each argument, and return all outputs that are now complete.

        `out` has the result's shape and dtype, but may be longer; its filled part is returned.
        """
        if flushing():
            return unflushed(lambda: self(chunk, *others, out=out))
        is_usual = type(chunk) is np.ndarray and (chunk.shape[:-1], chunk.dtype) == self._usual
        if is_usual and not others and chunk.flags.aligned:
            chunks, count = (chunk,), chunk.shape[-1]
        elif self._is_torn:
            raise ValueError("the stream was interrupted within a chunk; flush() starts it anew")
        else:
            chunks, count = self._admit((chunk, *others))  # type: ignore[assignment]
        if not count:
            return self._advance((), 0, None, out)
        flow, threads = self._flow, caller.threads()
        if count != flow.last_count or threads != flow.threads:
            flow.plan_for(count, threads)
        return self._advance(
            chunks, count, flow.sizes_so_far((flow.batch, flow.clock + count)), out
        )

    @keeps_subnormals
    def flush(self, out: Any = None) -> Any:
        """End the signal and return its last outputs. The stream can then take a new signal."""
        if self._flow is None:
            self._start_idle()
        flow = self._flow
        flow.plan_for(flow.longest, caller.threads())
        symbols = flow.batch, flow.clock
        sizes = flow.program.sizes(symbols)
        has_outputs = flow.clock and not self._is_torn and any(flow.counts(sizes))
        is_whole = flow.streaming.trace.serves(symbols)
        if out is not None:  # before the signal is lost
            self._checked_outs(out, flow.counts(sizes) if has_outputs else [0] * len(flow.given))
        try:
            if not has_outputs:
                return self._advance((), 0, None, out)
            if not is_whole:
                raise ValueError("the signal has ended at a length that the network does not take")
            return self._advance(self._no_chunks(), 0, sizes, out, True)
        finally:
            self._flow = Flow(flow.streaming, flow.batch, flow.held)
            self._usual, self._is_torn = None, False

    def _start_idle(self) -> None:
        raise ValueError("flush() comes before any chunk, so its result has no shape")

    def _no_chunks(self) -> Arrays:
        return [np.empty((0, 0, 0))] * self._flow.streaming.inputs

    def _shapes(self, counts: Sequence[int]) -> list[tuple[Shape, Shape]]:
        """Of each result as it is returned, and as kernels take it."""
        flow, shapes = self._flow, list[tuple[Shape, Shape]]()
        value = Assumptions((flow.batch, 0)).value
        for result, stage, count in zip(
            flow.streaming.trace.results, flow.streaming.outputs, counts, strict=True
        ):
            shape = [
                count if axis == result.time_axis else value(n)
                for axis, n in enumerate(result.sizes)
            ]
            node = stage.last
            shapes.append((tuple(shape), (flow.batch if node.batched else 1, node.channels, count)))
        return shapes

    def _new_allocator(self, counts: Counts) -> Allocator:
        streaming = self._flow.streaming
        allocator = results_allocator(streaming.trace, self._shapes(counts))
        if len(self._allocators) >= SHAPES_KEPT:
            self._allocators.clear()
        return self._allocators.setdefault(counts, allocator)

    def _checked_outs(self, out: Any, counts: Sequence[int]) -> list[np.ndarray]:
        """The parts that are to be filled."""
        outs, parts = out if isinstance(out, tuple | list) else [out], []
        if len(outs) != len(counts):
            raise ValueError(
                f"out must have {len(counts)} arrays, one for each result, not {len(outs)}"
            )
        for index, (given, (shape, _)) in enumerate(zip(outs, self._shapes(counts), strict=True)):
            axis = self._flow.streaming.trace.results[index].time_axis
            if isinstance(given, np.ndarray) and given.ndim == len(shape):
                given = given[(*[slice(None)] * axis, slice(shape[axis]))]
            parts.append(checked_out(given, shape, self._returned_dtype(index)))
        return parts

    def _places_in(self, parts: Arrays, counts: Counts, chunks: Arrays) -> Arrays | None:
        """The views of `out` that kernels can fill, if each of its arrays has one."""
        views = [self._in_place(index, part, counts, chunks) for index, part in enumerate(parts)]
        return None if any(view is None for view in views) else views

    def _in_place(self, index: int, part: np.ndarray, counts: Sequence[int], chunks: Arrays) -> Any:
        """The view of part of `out` that kernels can fill, if there is one."""
        streaming = self._flow.streaming
        result, sizes = streaming.trace.results[index], self._shapes(counts)[index][1]
        if part.dtype != streaming.outputs[index].last.dtype or not part.flags.aligned:
            return None
        if not part.size or may_change(part, *chunks):
            return None
        view = for_kernels(part, result, sizes)
        is_a_view = np.may_share_memory(view, part)
        return (
            view
            if is_a_view and (result.is_channels_last or view.strides[2] == view.itemsize)
            else None
        )

    def _advance(
        self,
        chunks: Arrays,
        count: int,
        sizes: Sequence[int] | None,
        out: Any,
        closing: bool = False,
    ) -> Any:
        """Without `sizes`, the flow stays where it is and the results are empty."""
        flow = self._flow
        counts = flow.counts(sizes) if sizes else (0,) * len(flow.given)
        results = views = None
        if out is not None:
            parts = self._checked_outs(out, counts)
            views = self._places_in(parts, counts, chunks)
        if views is None:
            results, views = (self._allocators.get(counts) or self._new_allocator(counts))()
        if sizes:
            try:
                flow.take(count, chunks, views, sizes, closing)
            except BaseException:
                self._usual, self._is_torn = None, True
                raise
        if out is None:
            return self._finish(results)
        with np.errstate(over="ignore"):
            for part, result in zip(parts, results or (), strict=False):
                part[...] = result
        return self._finish(parts)

    def __getstate__(self) -> dict[str, Any]:
        flow = self._flow
        saved = flow and (flow.batch, flow.held, flow.clock, flow.given, flow.state())
        return vars(self) | {"_flow": saved, "_allocators": {}, "_finish": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._flow:
            batch, held, *progress = self._flow
            self._use(self._streaming(self._key, batch), batch, held)
            self._flow.go_on_from(*progress)
