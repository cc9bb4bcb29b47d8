"""How threads divide a run: by items and spans of time, or by sharing each stage."""

from collections.abc import Iterable
from math import gcd
from typing import NamedTuple

from .. import machine
from ..problem import ceil_div, round_up
from ..runtime.launcher import TASKS_A_THREAD, useful_threads
from .stages import Stage

OUTPUTS_FOR_WEIGHTS = 192  # with fewer each, threads are better off dividing large weights
HARDLY_REPEATED = 0.015  # of the work, where spans overlap
CYCLES_A_SPAN = 500_000  # a shorter one is not cut further just to balance the threads
CYCLES_TO_SHARE = 20_000  # a stage, whose lines then move between cores that may share no cache
UNEVEN = 1.12  # threads' parts never come out even

# Rough costs, which are enough to choose the threads. The table needs to know those first.
PRODUCTS_A_CYCLE, CYCLES_A_RESULT = 28, 0.2
DENSE, SAVED_BY_TRANSFORMS = 8, 0.4  # from so many channels, by this power of the taps


class Team(NamedTuple):
    items: int  # of the batch, in one task
    sharers: int  # threads that share each stage
    groups: int = 1  # of items
    spans: int = 1  # of time; a task is a group by a span
    threads: int = 1  # that take separate tasks


class Extent(NamedTuple):
    """A stage's outputs, for one item."""

    top: int
    wanted: int  # in a pass
    before: int  # that a span repeats of the one before it
    after: int

    @property
    def halo(self) -> int:
        return max(0, self.before + self.after)


def _weights_of(stage: Stage) -> int:
    return stage.last.setting[1].weight.size if stage.last.operation == "layer" else 0


def cycles_an_output(stage: Stage) -> float:
    window, results = stage.window, sum(node.channels for node in stage.nodes)
    products = _weights_of(stage) / window.up
    if products and min((shape := stage.last.setting[0].weight_shape)[:2]) >= DENSE:
        products /= max(shape[2] / (window.up * window.down), 1) ** SAVED_BY_TRANSFORMS
    return products / PRODUCTS_A_CYCLE + CYCLES_A_RESULT * results


def cycles_if_shared(stages: Iterable[float], threads: int) -> float:
    """From those of each stage on one thread."""
    sharing = ((cycles, useful_threads(cycles, threads)) for cycles in stages)
    return sum(UNEVEN * cycles / n + CYCLES_TO_SHARE if n > 1 else cycles for cycles, n in sharing)


def _cycles_of_a_span(extents: dict[Stage, Extent], spans: int) -> float:
    """Of the longest. Beyond each end that is not the signal's, it repeats its neighbour's work."""

    def with_ends(first: bool, last: bool) -> float:
        return sum(
            cycles_an_output(stage) * min(top, top / spans + max(0, first * before + last * after))
            for stage, (top, _, before, after) in extents.items()
        )

    return max(with_ends(spans > 1, spans > 2), with_ends(spans > 2, spans > 1))


def _spans(groups: int, threads: int, repeated: float, cycles: float) -> int:
    """How many make tasks that keep the threads equally busy. Each cut repeats a share of work."""
    if groups >= 2 * TASKS_A_THREAD * threads or threads == 1:
        return 1
    spans, tasks = (
        threads // gcd(groups, threads),
        min(TASKS_A_THREAD * threads, cycles / CYCLES_A_SPAN),
    )
    while 2 * groups * spans <= tasks and 2 * spans * repeated <= HARDLY_REPEATED:
        spans *= 2
    return spans


def team_for(extents: dict[Stage, Extent], batch: int, threads: int) -> Team:
    def groups_for(sharers: int, multiple: int) -> int:
        items = max(1, min(sharers * each.wanted // each.top for each in extents.values()))
        return min(batch, round_up(ceil_div(batch, items), multiple))

    each = [batch * cycles_an_output(stage) * extent.top for stage, extent in extents.items()]
    alone, halo = sum(each), sum(cycles_an_output(s) * extent.halo for s, extent in extents.items())
    threads = useful_threads(alone, threads)
    groups, shared = groups_for(1, threads), cycles_if_shared(each, threads)
    spans = _spans(groups, threads, batch * halo / alone, alone)
    apart = batch * spans * _cycles_of_a_span(extents, spans) / threads
    has_few_outputs = any(
        _weights_of(stage) * stage.last.dtype.itemsize > machine.profile().level_2 // 2
        and batch * extent.top < threads * OUTPUTS_FOR_WEIGHTS
        for stage, extent in extents.items()
    )
    if not has_few_outputs and apart <= shared and UNEVEN * apart < alone:
        return Team(ceil_div(batch, groups), 1, groups, spans, threads)
    sharers = threads if has_few_outputs or shared < alone else 1
    groups = groups_for(sharers, 1)
    return Team(ceil_div(batch, groups), sharers, groups)
