"""Run a function once on stand-ins, and keep the graph with what it takes to call it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..lazy import cached_property
from ..problem import FLOAT32
from .folding import simplified
from .graph import Graph, NotFusable
from .recording import Recording
from .sizes import Size, evaluator, symbol
from .stand_in import StandIn
from .values import BOOL, Value, float_for

BATCH_AXIS, CHANNEL_AXIS, TIME_AXIS = ORDINARY_ORDER = 0, 1, 2


class Argument(NamedTuple):
    """What a trace knows of an argument."""

    rank: int
    batched: bool
    channels: int
    symbol: int
    rate: int  # its length is so many times that symbol; but 0 stands for a length of 1
    dtype: np.dtype
    is_python_number: bool


class Result(NamedTuple):
    """How an array of the batch, channels and time becomes what the function returned."""

    order: tuple[int, ...]  # of those three in memory
    sizes: list[Size]
    time_axis: int | None  # in what is returned, if time is alone there
    is_bool: bool

    @property
    def is_channels_last(self) -> bool:
        return self.order[-1] != TIME_AXIS


def _as_stand_in(recording: Recording, position: int, argument: Argument) -> StandIn:
    rank, batched, channels, index, rate, dtype, is_python_number = argument
    length = rate * symbol(index) if rate else 1
    storage = FLOAT32 if dtype == BOOL else dtype
    view = recording.add(
        "input", (), channels, length, setting=position, dtype=storage, batched=batched
    )
    numbers = np.arange(channels).reshape((1, channels, 1)[3 - rank :])
    axes = 0 if batched else None, rank - 1 if rank else None
    value = Value(recording, view, numbers, *axes, dtype == BOOL, is_python_number)
    return StandIn.argument(value.settled())


def _as_value(recording: Recording, returned: Any) -> Value:
    if isinstance(returned, StandIn):
        if returned.value.recording is not recording:
            raise NotFusable("an array from another call is returned: a network has no state")
        return returned.value
    if not isinstance(returned, np.ndarray):
        kind = type(returned).__name__
        raise NotFusable(f"the function must return arrays, alone or in a tuple, not {kind}")
    storage = FLOAT32 if returned.dtype == BOOL else float_for(returned.dtype, "a result")
    view = recording.constant(returned.astype(storage).reshape(1, -1, 1))
    numbers = np.arange(returned.size).reshape(returned.shape)
    return Value(recording, view, numbers, None, None, returned.dtype == BOOL)


def _result_of(value: Value) -> Result:
    order = []
    for axis, channels in enumerate(value.channels.shape):
        order += [BATCH_AXIS] * (axis == value.batch_axis)
        order += [CHANNEL_AXIS] * (channels > 1 and order[-1:] != [CHANNEL_AXIS])
        order += [TIME_AXIS] * (axis == value.time_axis)
    if order.count(CHANNEL_AXIS) > 1:
        raise NotFusable("a result with channels on both sides of time cannot be fused")
    absent = [axis for axis in (BATCH_AXIS, CHANNEL_AXIS) if axis not in order]
    order = absent + order + [TIME_AXIS] * (TIME_AXIS not in order)
    time_axis = value.time_axis
    is_alone = time_axis is not None and value.channels.shape[time_axis] == 1
    return Result(tuple(order), value.sizes, time_axis if is_alone else None, value.is_bool)


@dataclass(eq=False)
class Trace:
    graph: Graph
    results: list[Result]
    container: Callable[[list[np.ndarray]], Any]  # puts the results as the function did
    assumed: list[Size]  # not to be negative

    @cached_property
    def _margins(self) -> Callable[[Sequence[int]], tuple[int, ...]]:
        return evaluator(self.assumed)

    def serves(self, symbols: Sequence[int]) -> bool:
        return min(self._margins(symbols), default=0) >= 0

    @cached_property
    def finish(self) -> Callable[[list[np.ndarray]], Any]:
        """From the arrays that kernels have filled to what the function would return."""
        kinds = [result.is_bool for result in self.results]

        def with_booleans(arrays: list[np.ndarray]) -> Any:
            pairs = zip(arrays, kinds, strict=True)
            return self.container(
                [y.astype(BOOL, copy=False) if is_bool else y for y, is_bool in pairs]
            )

        return with_booleans if any(kinds) else self.container


only = itemgetter(0)


def trace(
    function: Callable[..., Any], arguments: Sequence[Argument], recording: Recording
) -> Trace:
    returned = function(*(_as_stand_in(recording, *pair) for pair in enumerate(arguments)))
    recording.name = "a result"
    container: Any = only
    if isinstance(returned, tuple | list):
        container = getattr(returned, "_make", type(returned))
    values = [
        _as_value(recording, each) for each in ([returned] if container is only else returned)
    ]
    graph = simplified(recording.graph([value.flat() for value in values]))
    assumed = list(recording.assumptions.not_negative)
    return Trace(graph, list(map(_result_of, values)), container, assumed)
