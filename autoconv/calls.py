"""A layer applied to one shape of input. Every interface looks up a `Call`, and computes it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from . import dispatch
from .outline import Outline, stand_ins
from .problem import FLOAT32, FLOAT64, INT64, Problem, range_top
from .reductions import scatter, transposed
from .reductions.dtypes import working_dtype
from .runtime.memory import allocator
from .specification import ORDINARY, Layer, Shape, variant
from .strategies.base import Plan, Strategy, work_of

# Past both of these, phases repay rearranging the weights and multiply little padding.
SHORT_INPUT = 256  # samples
SPANS_OF_A_LONG_INPUT = 8
SLOWER_THAN_COUNTED = 1.4  # are transforms of short signals, beside `direct`

Run = Callable[[np.ndarray, Any, np.ndarray], None]


class Nothing(Plan):
    """For an empty batch."""

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return ()

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        return


class Packings(Protocol):
    """Keeps packed forms of weights from call to call, as `Weights` does."""

    def packed_for(self, plan: Plan) -> Any: ...


@dataclass(slots=True)
class Call:
    plan: Plan
    run: Run  # the plan's, for the rank of this input
    allocate: Callable[[], np.ndarray]
    shape: Shape
    dtype: np.dtype

    def compute(
        self,
        x: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray | None,
        kept: Packings | None = None,
        y: np.ndarray | None = None,
    ) -> np.ndarray:
        """The result, in `y` if that is given. Without `kept`, the weights are packed anew."""
        if y is None:
            y = self.allocate()
        plan = self.plan
        self.run(x, plan.pack(weight, bias) if kept is None else kept.packed_for(plan), y)
        return y


def _counted_cycles(strategy: Strategy, p: Problem, prepared: bool) -> float:
    work = work_of(strategy, p)
    cycles = work.call + work.cycles if prepared else sum(work)
    return cycles if strategy.family == "direct" else cycles * SLOWER_THAN_COUNTED


def _expected_cycles(prepared: bool, p: Problem) -> float:
    """By operation counts, so that neither tuning nor threads change what a call is reduced to."""
    p = p._replace(dtype=FLOAT32 if working_dtype(p.dtype) == FLOAT32 else FLOAT64)
    return min(_counted_cycles(s, p, prepared) for s in dispatch.applicable(p) if s.compiled)


def scattering(layer: Layer, p: Problem, settings: dispatch.Settings) -> scatter.Scatter | None:
    """The quicker way to scatter, if it is expected to beat phases.

    A forced strategy always gets phases, and so do integers, whose cropped sums may overflow.
    """
    if not layer.transposed or layer.strategy is not None or p.dtype == INT64 or p.batch == 0:
        return None
    if p.length > SHORT_INPUT and p.length * p.stride > SPANS_OF_A_LONG_INPUT * p.span:
        return None
    planner, threads = (
        partial(dispatch.plan, settings=settings._replace(prepared=False)),
        settings.threads,
    )
    cycles_of = partial(_expected_cycles, False)
    ways = scatter.AlongTaps(p, planner, threads), scatter.AlongTime(p, planner, threads)
    cycles = {way: way.cycles(cycles_of) for way in ways}
    quicker = min(cycles, key=cycles.__getitem__)
    by_phases = transposed.cycles(p, partial(_expected_cycles, layer.prepared), layer.prepared)
    return quicker if cycles[quicker] < by_phases else None


def deciding_problem(layer: Layer, p: Problem) -> Problem:
    """The problem of real floats that does most of a call's work."""
    if way := scattering(layer, p, dispatch.Settings(1, False)):
        p = way.child
    elif layer.transposed:
        p = transposed.main_child(p)
    return p._replace(batch=max(p.batch, 1), dtype=working_dtype(p.dtype))


def checked_strategy(layer: Layer, p: Problem) -> Layer:
    """The layer; without its strategy, if that does not apply and it does not insist."""
    if layer.strategy is None:
        return layer
    names = [strategy.name for strategy in dispatch.applicable(deciding_problem(layer, p))]
    if any(strategy.name in names for strategy in dispatch.named(layer.strategy)):
        return layer
    if not layer.insists:
        return variant(layer, strategy=None)
    raise ValueError(
        f"strategy {layer.strategy!r} does not apply to weight of shape {layer.weight_shape} "
        f"with stride={layer.stride} in {p.dtype}; these do: {', '.join(names)}"
    )


def planned_lengths(layer: Layer, length: int, outputs: int) -> tuple[int, int]:
    """The length and outputs that the plan for these is made for."""
    if length in dispatch.exact_lengths(layer.strategy):
        return length, outputs
    return range_top(length, outputs, layer.stride, layer.transposed)


def _plan_layer(
    layer: Layer, p: Problem, threads: int, input_is_native: bool, **purpose: bool
) -> Plan:
    """`purpose` has further fields of `dispatch.Settings`."""
    layer = checked_strategy(layer, p)
    settings = dispatch.Settings(threads, layer.prepared, layer.strategy, **purpose)
    planner = partial(dispatch.plan, settings=settings, input_is_native=input_is_native)
    if p.batch == 0:
        return Nothing()
    if layer.transposed:
        return scattering(layer, p, settings) or transposed.Transposed(p, planner)
    return planner(p)


@dispatch.remembered
def times_in_steps(layer: Layer, p: Problem, threads: int) -> dict[str, float]:
    """Nanoseconds for the candidates of a network, as `plan_in_steps` runs them."""
    layer = checked_strategy(layer, p)
    child = transposed.main_child(p) if layer.transposed else p
    times = dispatch.compiled_times(child, dispatch.Settings(threads, True, layer.strategy))
    share = child.c_out * child.taps / (p.c_out * p.taps)  # of the phases, if they are two sets
    return {name: time / min(share, 1) for name, time in times.items()}


def plan_in_steps(layer: Layer, p: Problem, candidate: str, threads: int) -> Plan:
    """For floats. It neither turns arrays nor scatters, as both take Python between launches."""
    planner = partial(dispatch.plan, settings=dispatch.Settings(threads, True, candidate))
    return transposed.Transposed(p, planner) if layer.transposed else planner(p)


def planned(layer: Layer, p: Problem) -> Problem:
    length, outputs = planned_lengths(layer, p.length, p.outputs)
    return p._replace(length=length, outputs=outputs)


def outline_of(
    layer: Layer,
    p: Problem,
    dtype: np.dtype,
    threads: int,
    aligned: bool = True,
    exact: bool = False,
) -> Outline:
    """The plan for an input of `dtype`; with `exact`, as it is once this length has been tuned."""
    is_native, whole = aligned and dtype == p.dtype, p if exact else planned(layer, p)
    plan = _plan_layer(layer, whole, threads, is_native, exact=exact, sketch=True)
    return plan.outline(*stand_ins(p, dtype, layer.dtypes[0]))


@dispatch.remembered
def _for_range(
    layer: Layer,
    rows: Shape,
    lengths: tuple[int, int],
    pad_left: int,
    dtype: np.dtype,
    aligned: bool,
    threads: int,
    channels_last: tuple[bool, bool],
) -> tuple[Plan, Run, Shape, np.dtype]:
    """What the calls of a range share: the plan, its `run`, and the result's rows and dtype."""
    p = layer.problem_of(rows, lengths, pad_left, dtype, channels_last)
    plan = _plan_layer(layer, p, threads, aligned and dtype == p.dtype)

    def run_unbatched(x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        plan.run(x[None], packed, y[None])

    run = plan.run if len(rows) == 2 else run_unbatched
    return plan, run, (*rows[:-1], layer.channels[1]), p.dtype


@dispatch.remembered
def call_for(
    layer: Layer,
    shape: Shape,
    dtype: np.dtype,
    aligned: bool,
    threads: int,
    channels_last: tuple[bool, bool] = ORDINARY,
) -> Call:
    """`channels_last` is for the input and for the output."""
    outputs, length = layer.checked_outputs(shape), shape[-1]
    lengths, pad_left = planned_lengths(layer, length, outputs), layer.pad_widths(length)[0]
    plan, run, rows, dtype = _for_range(
        layer, shape[:-1], lengths, pad_left, dtype, aligned, threads, channels_last
    )
    shape = *rows, outputs
    return Call(plan, run, allocator(shape, dtype), shape, dtype)
