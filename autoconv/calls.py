"""A layer applied to one shape of input: its plan, and its result's shape and memory."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import dispatch
from .arguments import Layer, Shape
from .problem import Problem
from .reductions import scatter, transposed
from .reductions.dtypes import working_dtype
from .runtime.memory import allocator
from .strategies.base import Plan


class Nothing(Plan):
    """For an empty batch."""

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return ()

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        return


class Call(NamedTuple):
    plan: Plan
    run: Callable[[np.ndarray, Any, np.ndarray], None]  # the plan's, for the rank of this input
    allocate: Callable[[], np.ndarray]
    shape: Shape
    dtype: np.dtype


def scatters(layer: Layer, p: Problem) -> bool:
    free_choice = not layer.prepared and layer.strategy is None
    return layer.transposed and free_choice and scatter.is_cheaper(p)


def deciding_problem(layer: Layer, p: Problem) -> Problem:
    """The problem of real floats that does most of a call's work."""
    if scatters(layer, p):
        p = scatter.child(p, p.length)
    elif layer.transposed:
        p = transposed.main_child(p)
    return p._replace(batch=max(p.batch, 1), dtype=working_dtype(p.dtype))


def check_strategy(layer: Layer, p: Problem) -> None:
    if layer.strategy is None:
        return
    names = [strategy.name for strategy in dispatch.applicable(deciding_problem(layer, p))]
    if not any(strategy.name in names for strategy in dispatch.named(layer.strategy)):
        raise ValueError(
            f"strategy {layer.strategy!r} does not apply to weight of shape {layer.weight_shape} "
            f"with stride={layer.stride} in {p.dtype}; these do: {', '.join(names)}"
        )


@dispatch.remembered
def call_for(layer: Layer, shape: Shape, dtype: np.dtype, aligned: bool, threads: int) -> Call:
    p = layer.problem(shape, dtype)
    result_shape = (*shape[:-2], layer.channels[1], p.outputs)
    settings = dispatch.Settings(threads, layer.prepared, layer.strategy)
    check_strategy(layer, p)
    planner = partial(
        dispatch.plan, settings=settings, input_is_native=aligned and dtype == p.dtype
    )
    plan: Plan
    if p.batch == 0:
        plan = Nothing()
    elif layer.transposed:
        plain_planner = partial(dispatch.plan, settings=settings._replace(prepared=False))
        plan = transposed.Transposed(p, planner, plain_planner, scatters(layer, p))
    else:
        plan = planner(p)

    def run_unbatched(x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        plan.run(x[None], packed, y[None])

    run = plan.run if len(shape) == 3 else run_unbatched
    return Call(plan, run, allocator(result_shape, p.dtype), result_shape, p.dtype)
