"""How a run goes through a whole signal: its threads, its stretches and the room that they need.

A run has a clock, whose unit is the shortest time in which every stage has a whole number of
outputs. Each pass moves it on by a stretch, and a stage then computes up to

    per_unit * clock + ahead

so that it is as far ahead as its readers need. A stage at a low rate would get too few outputs
from one stretch to repay fetching its weights, so it works only once in a `period` of passes.
"""

from collections.abc import Container
from dataclasses import dataclass
from math import ceil, gcd, lcm
from typing import NamedTuple

from .. import machine
from ..problem import ceil_div, round_up
from ..runtime.launcher import TASKS_A_THREAD, useful_threads
from .graph import BATCH, Node
from .sizes import at_most
from .stages import Run, Stage

FEWEST_OUTPUTS = 1024  # of a stage in a pass; fewer leave a transform's blocks of tiles half empty
MOST_OUTPUTS = 16384  # more save no time between stages
SPANS_A_STRETCH = 16  # so that little of what a layer reads is history
VALUES_IN_CACHE = 4  # that a few neighbouring stages have in use
OUTPUTS_FOR_WEIGHTS = 192  # with fewer, threads are better off dividing large weights among them
HARDLY_REPEATED = 0.015  # of the work, where threads' spans overlap
CYCLES_TO_SHARE = 8000  # a stage among threads, with the lines that then change cores
SHARING_IS_SLOWER = 1.05  # besides, as its tasks never come out even
CYCLES_A_SPAN = 500_000  # a shorter one is not cut further just to balance the threads
EVENED_PASSES = 4  # up to so many are made equally long
TERMS_A_CYCLE, CYCLES_A_RESULT = 40, 0.2  # roughly, which is enough to choose the threads


class Pace(NamedTuple):
    most: int  # outputs that its plan is made for
    per_unit: int = 0
    ahead: int = 0
    period: int = 1


class Room(NamedTuple):
    """For a local value, in samples."""

    capacity: int
    history: int = 0  # what its readers still need after a pass
    is_shared: bool = True  # other values use its place in between, and its history is moved out


@dataclass
class Pacing:
    paces: dict[Stage, Pace]
    rooms: dict[Node, Room]
    items: int  # of the batch, in one task
    inner_threads: int  # that share each stage
    groups: int = 1  # of items
    spans: int = 1  # of time; a task is a group by a span
    threads: int = 1  # that take separate tasks
    stretch: int = 0  # units of the clock in a pass; 0 if one pass does everything
    out_of_step: Container[tuple[Stage, Stage]] = ()  # in a stream: a stage, and a reader that lags


def room_for(capacity: int, history: int) -> Room:
    """A long history stays where it is, with room to spare so that it seldom has to move."""
    if 4 * history <= capacity - history:
        return Room(capacity, history)
    return Room(2 * capacity, history, is_shared=False)


def _weights_of(stage: Stage) -> int:
    return stage.last.setting[1].weight.size if stage.last.operation == "layer" else 0


def _cycles_an_output(stage: Stage) -> float:
    results = sum(node.channels for node in stage.nodes)
    return _weights_of(stage) / stage.window.up / TERMS_A_CYCLE + CYCLES_A_RESULT * results


def wanted_outputs(run: Run) -> dict[Stage, int]:
    """In one pass on one thread. It is the same for all stages of one rate."""
    wanted: dict[Stage, int] = {}
    for rate in {stage.rate for stage in run.stages}:
        alike = [stage for stage in run.stages if stage.rate == rate]
        widest = max(stage.last.channels * stage.last.dtype.itemsize for stage in alike)
        in_cache = machine.profile().level_2 // VALUES_IN_CACHE // widest
        reach = max(s.window.reach // s.window.down if s.window.is_local else 0 for s in alike)
        outputs = max(min(in_cache, MOST_OUTPUTS), FEWEST_OUTPUTS, SPANS_A_STRETCH * reach)
        wanted |= dict.fromkeys(alike, outputs)
    return wanted


def _leads(
    run: Run, a_pass: dict[Stage, int], periods: dict[Stage, int]
) -> tuple[dict[Stage, int], dict[Stage, int]]:
    """Where each stage starts and stops, for the run's outputs to start and stop at time 0."""
    behind, ahead = dict[Stage, int](), dict[Stage, int]()
    for stage in reversed(run.stages):
        starts, stops = [], []
        for node in stage.writes:
            for reader, view in run.readers.get(node, ()):
                window, pause = reader.window, max(0, periods[stage] - periods[reader])
                starts.append(window.first_read(behind[reader]) + view.shift)
                needed = window.end_read(ahead[reader]) + window.wait + view.shift
                stops.append(needed + pause * a_pass[stage])
        behind[stage], ahead[stage] = min(starts, default=0), max(stops, default=0)
    return behind, ahead


def _rooms(
    run: Run, paces: dict[Stage, Pace], stretch: int, tops: dict[Stage, int]
) -> dict[Node, Room]:
    def held(node: Node, passes: int) -> int:
        """At most, when each reader is so many of its periods behind."""
        firsts = []
        for reader, view in run.readers[node]:
            pace = paces[reader]
            position = pace.ahead - passes * pace.period * pace.per_unit * stretch
            # A reader that has passed the end of its view stays there.
            kept = reader.window.margins[1] + max(0, ceil(reader.last.overrun(view).high))
            firsts.append(reader.window.first_read(position) + view.shift - kept)
        return max(0, paces[run.producers[node]].ahead - min(firsts))

    rooms = {}
    for node, stage in run.producers.items():
        pace, top = paces[stage], tops[stage]
        capacity = min(
            top, max(held(node, 1), held(node, 0) + pace.period * pace.per_unit * stretch)
        )
        if all(paces[reader].period == pace.period for reader, _ in run.readers[node]):
            rooms[node] = room_for(capacity, min(top, held(node, 0)))
        else:
            rooms[node] = Room(2 * capacity, capacity, is_shared=False)
    return rooms


def _spans(groups: int, threads: int, repeated: float, tasks: int) -> int:
    """How many make tasks that keep the threads equally busy. Each cut repeats a share of work."""
    if groups >= 2 * TASKS_A_THREAD * threads or threads == 1:
        return 1
    spans = threads // gcd(groups, threads)
    while 2 * groups * spans <= tasks and 2 * spans * repeated <= HARDLY_REPEATED:
        spans *= 2
    return spans


def _cycles_of_a_span(
    run: Run, tops: dict[Stage, int], spans: int, behind: dict[Stage, int], ahead: dict[Stage, int]
) -> float:
    """Of the longest. Beyond each end that is not the signal's, it repeats its neighbour's work."""

    def with_ends(left: bool, right: bool) -> float:
        total = 0.0
        for stage in run.stages:
            more = max(0, right * ahead[stage] - left * behind[stage])
            total += _cycles_an_output(stage) * min(tops[stage], tops[stage] / spans + more)
        return total

    return max(with_ends(spans > 1, spans > 2), with_ends(spans > 2, spans > 1))


def pace_whole(run: Run, symbols: tuple[int, ...], threads: int) -> Pacing:
    """For batches and lengths up to these."""
    stages = run.stages
    tops = {stage: max(1, at_most(stage.length, symbols)) for stage in stages}
    batch = max(1, symbols[BATCH]) if stages[-1].last.batched else 1
    if not run.producers:
        return Pacing({stage: Pace(tops[stage]) for stage in stages}, {}, batch, threads)

    unit = lcm(*(stage.rate.denominator for stage in stages))
    per_unit = {stage: int(stage.rate * unit) for stage in stages}
    units = max(
        ceil_div(tops[stage], per_unit[stage]) for stage in stages if run.stored & {*stage.writes}
    )
    behind, ahead = _leads(run, per_unit, dict.fromkeys(stages, 1))
    halo = {stage: max(0, ahead[stage] - behind[stage]) for stage in stages}
    cycles = sum(_cycles_an_output(stage) * tops[stage] for stage in stages)
    repeated = sum(_cycles_an_output(stage) * halo[stage] for stage in stages) / cycles
    wanted, threads = wanted_outputs(run), useful_threads(batch * cycles, threads)

    def groups_for(inner_threads: int, multiple: int) -> int:
        items = max(1, min(inner_threads * wanted[stage] // tops[stage] for stage in stages))
        return min(batch, round_up(ceil_div(batch, items), multiple))

    groups = groups_for(1, threads)
    tasks = min(TASKS_A_THREAD * threads, int(batch * cycles / CYCLES_A_SPAN))
    spans, inner_threads = _spans(groups, threads, repeated, tasks), 1
    heavy = [
        s for s in stages if _weights_of(s) * s.last.dtype.itemsize > machine.profile().level_2 // 2
    ]
    apart = batch * _cycles_of_a_span(run, tops, spans, behind, ahead) * spans / threads
    sharing = (batch * _cycles_an_output(stage) * tops[stage] for stage in stages)
    together = sum(min(own, own / threads + CYCLES_TO_SHARE) for own in sharing)
    if apart > together * SHARING_IS_SLOWER or any(
        batch * tops[stage] < threads * OUTPUTS_FOR_WEIGHTS for stage in heavy
    ):
        groups, spans, inner_threads, threads = groups_for(threads, 1), 1, threads, 1
    team = ceil_div(batch, groups), inner_threads, groups, spans, threads

    stretch = min(ceil_div(inner_threads * wanted[stage], per_unit[stage]) for stage in stages)
    span = ceil_div(units, spans)
    passes = max(1, round(span / stretch))
    if passes == spans == 1:
        paces = {
            stage: Pace(min(tops[stage], span * per_unit[stage] + halo[stage])) for stage in stages
        }
        return Pacing(paces, {n: Room(tops[stage]) for n, stage in run.producers.items()}, *team)
    if passes <= EVENED_PASSES:
        stretch = ceil_div(span + 1 + max(ceil_div(halo[s], per_unit[s]) for s in stages), passes)

    a_pass = {stage: per_unit[stage] * stretch for stage in stages}
    lacking = {s: min(inner_threads * wanted[s] // a_pass[s], passes) for s in stages}
    periods = {stage: 1 << max(0, lacking[stage].bit_length() - 1) for stage in stages}
    _, ahead = _leads(run, a_pass, periods)
    paces = {}
    for stage in stages:
        in_all = min(tops[stage], (span + 1) * per_unit[stage] + halo[stage])
        most = min(periods[stage] * a_pass[stage], in_all)
        paces[stage] = Pace(most, per_unit[stage], ahead[stage], periods[stage])
    return Pacing(paces, _rooms(run, paces, stretch, tops), *team, stretch)
