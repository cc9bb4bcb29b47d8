"""A network's stream: which arguments are signals, and whether their chunks keep step."""

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any

import numpy as np

from .arrays import argument_for, batch_of, checked, length_of, readable
from .flow import Arrays
from .stream import Stream
from .streaming import CLOCK, Streaming
from .tracing import Argument

Rates = list[int]  # samples of each argument in a unit of the clock; 0 for one that is held


def _readings(arrays: Arrays) -> list[Rates]:
    """What first chunks may mean, the likeliest first: one sample may be held, or not."""
    lengths = [length_of(x) * bool(x.ndim) for x in arrays]
    if max(lengths) <= 1 and any(x.ndim and not x.shape[-1] for x in arrays):
        return [[int(x.ndim > 0 and not x.shape[-1]) for x in arrays]]
    readings = [[0 if n == 1 else n for n in lengths], lengths]
    if max(lengths) == 1:
        first = lengths.index(1)
        readings = [lengths, [int(position == first) for position in range(len(lengths))]]
    distinct = readings[: 1 + (readings[0] != readings[1])]
    return [[n // (gcd(*reading) or 1) for n in reading] for reading in distinct]


class NetworkStream(Stream):
    def __init__(self, streaming_for: Callable[[tuple[Argument, ...], int], Streaming]) -> None:
        super().__init__()
        self._streaming_for = streaming_for
        self._rates: Rates = []
        self._first: list[np.ndarray] = []  # held arguments; of signals, at most one sample
        self._leading: list[int] = []  # the positions of those that cannot be left out

    def _streaming(self, key: Any, batch: int) -> Streaming:
        return self._streaming_for(key, batch)

    def _begin(self, given: Sequence[Any], arrays: Arrays) -> None:
        """If all have one sample, they are signals only where holding one would be the same."""
        batch, errors, readings = batch_of(arrays), [], _readings(arrays)
        first = [(x[..., :1] if x.ndim else x).copy() for x in arrays]
        for rates in readings:
            parts = zip(given, arrays, rates, strict=True)
            key = tuple(argument_for(value, x, batch, CLOCK, rate) for value, x, rate in parts)
            leading = [position for position, rate in enumerate(rates) if rate]
            try:
                could_be_held = self._streaming(key, batch).could_be_held
            except ValueError as error:
                errors.append(error)
                continue
            if all(length_of(x) == 1 for x in arrays):
                if not all(map(could_be_held, leading[1:])):
                    continue
                leading = leading[:1]
            self._start(key, batch, list(map(readable, first)))
            self._rates, self._first, self._leading = rates, first, leading
            return
        raise errors[0]

    def _check(self, position: int, x: np.ndarray) -> None:
        first = self._first[position]
        if not self._rates[position]:
            if x is not first and not np.array_equal(x, first, equal_nan=True):
                raise ValueError(
                    f"argument {position + 1} had length 1, and so holds for the whole stream, "
                    "but it has changed"
                )
        elif (x.ndim, x.shape[:-1]) != (first.ndim, first.shape[:-1]):
            raise ValueError(
                f"a chunk has shape {x.shape}, but this signal's start with {first.shape[:-1]}"
            )
        elif x.size and x.dtype.char != first.dtype.char:
            raise TypeError(
                f"a chunk has dtype {x.dtype}, but this signal started with {first.dtype}"
            )

    def _admit(self, chunks: Sequence[Any]) -> tuple[Arrays, int]:
        if len(chunks) == len(self._leading) < len(self._first):  # what is held is left out
            given = dict(zip(self._leading, chunks, strict=True))
            chunks = [given.get(position, x) for position, x in enumerate(self._first)]
        arrays = [checked(*pair) for pair in enumerate(chunks)]
        if self._flow is None or not self._flow.clock:
            self._begin(chunks, arrays)
        if len(arrays) != len(self._rates):
            raise TypeError(
                f"this signal started with {len(self._rates)} arguments, not {len(arrays)}"
            )
        for position, x in enumerate(arrays):
            self._check(position, x)
        arrays, count = self._in_step(arrays)
        taken = list(map(readable, arrays))
        if count and self._rates == [1] and taken[0] is arrays[0]:
            self._usual = taken[0].shape[:-1], taken[0].dtype
        return taken, count

    def flush(self, out: Any = None) -> Any:
        result = super().flush(out)
        self._leading = []
        return result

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
