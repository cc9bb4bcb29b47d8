"""How a run goes through a whole signal: its stretches and the room that they need.

A run has a clock, whose unit is the shortest time in which every stage has a whole number of
outputs. Each pass moves it on by a stretch, and a stage then computes up to

    per_unit * clock + ahead

so that it is as far ahead as its readers need. A stage at a low rate would get too few outputs
from one stretch to repay fetching its weights, so it works only once in a `period` of passes.
"""

from collections.abc import Container
from dataclasses import dataclass
from math import ceil, lcm
from typing import NamedTuple

from .. import machine
from ..problem import ceil_div
from .graph import BATCH, Node
from .sizes import at_most
from .stages import Run, Stage
from .teams import Extent, Team, team_for

FEWEST_OUTPUTS = 1024  # of a stage in a pass; fewer leave a transform's blocks of tiles half empty
MOST_OUTPUTS = 16384  # more save no time between stages
SPANS_A_STRETCH = 16  # so that little of what a layer reads is history
VALUES_IN_CACHE = 4  # that a few neighbouring stages have in use
EVENED_PASSES = 4  # up to so many are made equally long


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
    team: Team
    stretch: int = 0  # units of the clock in a pass; 0 if one pass does everything
    out_of_step: Container[tuple[Stage, Stage]] = ()  # in a stream: a stage, and a reader that lags


def room_for(capacity: int, history: int) -> Room:
    """A long history stays where it is, with room to spare so that it seldom has to move."""
    if 4 * history <= capacity - history:
        return Room(capacity, history)
    return Room(2 * capacity, history, is_shared=False)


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


def pace_whole(run: Run, symbols: tuple[int, ...], threads: int) -> Pacing:
    """For batches and lengths up to these."""
    stages = run.stages
    tops = {stage: max(1, at_most(stage.length, symbols)) for stage in stages}
    batch = max(1, symbols[BATCH]) if any(stage.last.batched for stage in stages) else 1
    if not run.producers:
        return Pacing({stage: Pace(tops[stage]) for stage in stages}, {}, Team(batch, threads))

    unit, wanted = lcm(*(stage.rate.denominator for stage in stages)), wanted_outputs(run)
    per_unit = {stage: int(stage.rate * unit) for stage in stages}
    behind, ahead = _leads(run, per_unit, dict.fromkeys(stages, 1))
    extents = {s: Extent(tops[s], wanted[s], -behind[s], ahead[s]) for s in stages}
    team = team_for(extents, batch, threads)

    ends = (stage for stage in stages if stage.last in run.stored)
    span = ceil_div(max(ceil_div(tops[stage], per_unit[stage]) for stage in ends), team.spans)
    in_all = {s: min(tops[s], (span + 1) * per_unit[s] + extents[s].halo) for s in stages}
    wanted = {stage: team.sharers * outputs for stage, outputs in wanted.items()}
    stretch = min(ceil_div(wanted[stage], per_unit[stage]) for stage in stages)
    passes = max(1, round(span / stretch))
    if passes == team.spans == 1:
        rooms = {node: Room(tops[stage]) for node, stage in run.producers.items()}
        return Pacing({stage: Pace(in_all[stage]) for stage in stages}, rooms, team)
    if passes <= EVENED_PASSES:
        halo = max(ceil_div(extents[stage].halo, per_unit[stage]) for stage in stages)
        stretch = ceil_div(span + 1 + halo, passes)

    a_pass = {stage: per_unit[stage] * stretch for stage in stages}
    lacking = {stage: min(wanted[stage] // a_pass[stage], passes) for stage in stages}
    periods = {stage: 1 << max(0, lacking[stage].bit_length() - 1) for stage in stages}
    _, ahead = _leads(run, a_pass, periods)
    paces = {
        s: Pace(min(periods[s] * a_pass[s], in_all[s]), per_unit[s], ahead[s], periods[s])
        for s in stages
    }
    return Pacing(paces, _rooms(run, paces, stretch, tops), team, stretch)
