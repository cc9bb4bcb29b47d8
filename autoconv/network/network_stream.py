"""A network's stream: which arguments are signals, and whether their chunks keep step."""

from collections.abc import Callable, Iterator, Sequence
from math import gcd
from typing import Any

import numpy as np

from .arrays import argument_for, batch_of, checked, length_of, readable
from .flow import Arrays
from .stream import Stream
from .streaming import CLOCK, Streaming
from .tracing import Argument

Rates = list[int]  # samples of each argument in a unit of the clock; 0 for one that is held


def _readings(arrays: Arrays) -> Iterator[Rates]:
    """What first chunks may mean, the likeliest first: one sample may be held, or not."""
    lengths = [length_of(x) * bool(x.ndim) for x in arrays]
    if not any(n > 1 for n in lengths) and any(x.ndim and not x.shape[-1] for x in arrays):
        yield [int(x.ndim > 0 and not x.shape[-1]) for x in arrays]
        return
    as_held = [0 if n == 1 else n for n in lengths]
    if not any(as_held):
        first = lengths.index(1) if 1 in lengths else 0
        readings = [lengths, [n * (position == first) for position, n in enumerate(lengths)]]
    else:
        readings = [as_held, lengths]
    for reading in readings[: 1 + (readings[0] != readings[1])]:
        yield [n // (gcd(*reading) or 1) for n in reading]


class NetworkStream(Stream):
    def __init__(self, streaming_for: Callable[[tuple[Argument, ...], int], Streaming]) -> None:
        super().__init__()
        self._streaming_for = streaming_for
        self._rates: Rates = []
        self._first: list[np.ndarray] = []  # held arguments; of signals, only their rows

    def _streaming(self, key: Any, batch: int) -> Streaming:
        return self._streaming_for(key, batch)

    def _begin(self, given: Sequence[Any], arrays: Arrays) -> None:
        batch, errors = batch_of(arrays), []
        for rates in _readings(arrays):
            first = [
                x[..., :0].copy() if rate else x.copy()
                for x, rate in zip(arrays, rates, strict=True)
            ]
            key = tuple(
                argument_for(value, x, batch, CLOCK, rate)
                for value, x, rate in zip(given, arrays, rates, strict=True)
            )
            try:
                self._start(key, batch, list(map(readable, first)))
            except ValueError as error:
                errors.append(error)
                continue
            self._rates, self._first = rates, first
            return
        raise errors[0]

    def _admit(self, chunks: Sequence[Any]) -> tuple[Arrays, int]:
        arrays = [checked(*pair) for pair in enumerate(chunks)]
        if self._flow is None or not self._flow.clock:
            self._begin(chunks, arrays)
        elif len(arrays) == np.count_nonzero(self._rates):  # what is held may be left out
            signals = iter(arrays)
            arrays = [
                next(signals) if rate else x
                for rate, x in zip(self._rates, self._first, strict=True)
            ]
        if len(arrays) != len(self._rates):
            raise TypeError(
                f"this signal started with {len(self._rates)} arguments, not {len(arrays)}"
            )
        for position, (x, first, rate) in enumerate(
            zip(arrays, self._first, self._rates, strict=True)
        ):
            if not rate and x is not first and not np.array_equal(x, first, equal_nan=True):
                raise ValueError(
                    f"argument {position + 1} had length 1, and so holds for the whole stream, "
                    "but it has changed"
                )
            if rate and (x.ndim, x.shape[:-1]) != (first.ndim, first.shape[:-1]):
                raise ValueError(
                    f"a chunk has shape {x.shape}, but this signal's start with {first.shape[:-1]}"
                )
            if rate and x.size and x.dtype.name != first.dtype.name:
                raise TypeError(
                    f"a chunk has dtype {x.dtype}, but this signal started with {first.dtype}"
                )
        arrays, count = self._in_step(arrays)
        if (
            self._flow.clock + count
            and self._rates == [1]
            and readable(arrays[0]) is arrays[0]
            and count
        ):
            self._usual = arrays[0].shape[:-1], arrays[0].dtype
        return list(map(readable, arrays)), count

    def _in_step(self, arrays: list[np.ndarray]) -> tuple[list[np.ndarray], int]:
        """With their time on the clock. If first chunks had one sample, some may yet prove held."""
        rates, streaming = self._rates, self._flow.streaming
        signals = [(position, rate) for position, rate in enumerate(rates) if rate]
        counts = [arrays[position].shape[-1] // rate for position, rate in signals]
        count = next((n for n in counts if n != 1), 1)
        for position, rate in signals:
            x = arrays[position]
            if x.shape[-1] == rate == 1 != count and streaming.could_be_held(position):
                arrays[position] = np.broadcast_to(x, (*x.shape[:-1], count))
            elif x.shape[-1] != count * rate:
                lengths = [arrays[each].shape[-1] for each, _ in signals]
                proportion = ":".join(str(rate) for _, rate in signals)
                raise ValueError(
                    f"chunks have lengths {lengths}, but must keep to the first ones' {proportion}"
                )
        return arrays, count

    def _no_chunks(self) -> Arrays:
        return list(map(readable, self._first))
