"""Choose the layouts of values and the strategies of layers together, from the table."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .. import calls, dispatch, machine
from ..problem import ZEROS, Problem, ceil_div, top_of
from ..reductions.turned import NANOSECONDS_A_BYTE
from ..specification import Layer, variant
from ..strategies import STRATEGIES
from ..strategies.tiles import Tiles
from .graph import SOURCES, Node
from .pacing import Pacing
from .stages import Run, Stage

# Of candidates, each of which would need the weights packed in its own form.
NEAR_TIE, NEAR_TIE_IF_LARGE = 1.06, 1.15
LONG = 1024  # outputs
ROUNDED_FROM, DIGITS = 128, 3  # so many outputs or more are rounded, and stages share choices
SWEEPS = 3
HIDDEN_NANOSECONDS_A_BYTE = 0.03

Layouts = dict[Node, bool]  # whether each value is channels-last
Turned = tuple[bool, bool]  # the same, for what a stage reads and what it writes


class Place(NamedTuple):
    """How a stage is run."""

    outputs: int  # at most, in a launch
    usual: int  # in a launch, for the usual length of its range
    items: int
    threads: int
    launches: float  # in such a call, on one thread


class Choice(NamedTuple):
    strategy: str
    nanoseconds: float  # of one launch


def places_in(run: Run, pacing: Pacing, usual: dict[Stage, int]) -> dict[Stage, Place]:
    """`usual` has the stages' lengths."""
    places = {}
    for stage in run.stages:
        most, items = pacing.paces[stage].most, pacing.team.items if stage.last.batched else 1
        outputs = max(1, min(most, ceil_div(usual[stage], pacing.team.spans)))
        if outputs > ROUNDED_FROM:
            outputs = top_of(outputs - (outputs >> DIGITS + 1), DIGITS)  # to about the nearest
        launches = usual[stage] / outputs * pacing.team.groups / pacing.team.threads
        places[stage] = Place(most, outputs, items, pacing.team.sharers, launches)
    return places


def _layer_problem(
    layer: Layer, dtype: np.dtype, mode: int, items: int, outputs: int, turned: Turned
) -> Problem:
    lengths, cropped = ((outputs - 1) * layer.stride + layer.span, outputs), 0
    if layer.transposed:  # a window may start in the middle of a stride, and so take one more
        lengths, cropped = (max(1, outputs // layer.stride), outputs + layer.stride), layer.span - 1
    return layer.problem_of((items, 0), lengths, cropped, dtype, turned)._replace(mode=mode)


def _turned(stage: Stage, layouts: Layouts) -> Turned:
    source = stage.reads[0].node if stage.reads else stage.last
    return layouts.get(source, False), layouts[stage.writes[-1]]


def problem_of(stage: Stage, items: int, outputs: int, layouts: Layouts) -> Problem:
    """With its window at the start of a signal that has no padding; the step loop moves it."""
    node, window, turned = stage.last, stage.window, _turned(stage, layouts)
    if node.operation == "layer":
        dtype = node.reads[0].node.dtype
        return _layer_problem(node.setting[0], dtype, window.mode, items, outputs, turned)
    taps, dilation = (
        (node.setting.taps, node.setting.dilation) if node.operation == "pool" else (1, 1)
    )
    length = ((outputs - 1) * window.down + window.reach) // window.up + 1 if window.down else 1
    return Problem(
        *(items, node.channels, 1, 1, length, outputs, taps, window.down, dilation),
        mode=window.mode,
        channels_last_input=int(turned[0]),
        channels_last_output=int(turned[1]),
        dtype=node.dtype,
    )


def _turning(candidate: str, p: Problem) -> float:
    """Nanoseconds. The table's arrays came from memory, and waiting for that hid much of this.

    A kernel turns what lies across its vectors. Tiles along time are turned whatever the layout.
    """
    if min(p.c_in, p.c_out) * p.groups == 1:
        return 0
    along_channels = candidate.endswith(":channels")
    always = isinstance(STRATEGIES[candidate], Tiles)
    inward = p.c_in * (p.length - 1) * (always + (p.channels_last_input != along_channels))
    outward = p.c_out * (p.outputs - 1) * (always + (p.channels_last_output != along_channels))
    return HIDDEN_NANOSECONDS_A_BYTE * p.batch * p.groups * (inward + outward) * p.dtype.itemsize


@dispatch.remembered
def _choice(
    layer: Layer, dtype: np.dtype, items: int, outputs: int, threads: int, turned: Turned
) -> Choice:
    """Of those that nearly tie, the best on long signals, so that other lengths choose it too."""

    def times_for(count: int) -> dict[str, float]:
        p = _layer_problem(layer, dtype, ZEROS, items, count, turned)
        times = calls.times_in_steps(layer, p, threads)
        return {name: time + _turning(name, p) / threads for name, time in times.items()}

    times = times_for(outputs)
    least = min(times.values())
    is_large = math.prod(layer.weight_shape) * dtype.itemsize > machine.profile().level_2 // 4
    tie = NEAR_TIE_IF_LARGE if is_large else NEAR_TIE
    tied = [name for name in times if times[name] <= tie * least]
    when_long = times_for(LONG) if len(tied) > 1 and outputs < LONG else times
    best = min(tied, key=lambda name: (when_long.get(name, math.inf), times[name]))
    return Choice(best, times[best])


class Chooser(NamedTuple):
    strategy: str | None  # that is forced wherever it applies

    def layer_of(self, node: Node) -> Layer:
        layer = node.setting[0]
        if self.strategy is None:
            return layer
        return variant(layer, strategy=self.strategy, insists=False)

    def choice(self, stage: Stage, place: Place, layouts: Layouts) -> Choice:
        node, turned = stage.last, _turned(stage, layouts)
        return _choice(
            self.layer_of(node), node.dtype, place.items, place.usual, place.threads, turned
        )

    def _cost(self, stage: Stage, place: Place) -> Callable[[Layouts], float]:
        """The nanoseconds of a stage that depend on the layouts."""
        if stage.last.operation == "layer":
            source, known = stage.reads[0].node, dict[Turned, float]()

            def of_layer(layouts: Layouts) -> float:
                if (turned := (layouts.get(source, False), layouts[stage.last])) not in known:
                    known[turned] = place.launches * self.choice(stage, place, layouts).nanoseconds
                return known[turned]

            return of_layer
        a_byte = (
            NANOSECONDS_A_BYTE * place.launches * place.items * (place.usual - 1) / place.threads
        )
        ports = [*(view.node for view in stage.reads if view.moves), *stage.writes[:-1]]
        turning = [(n, a_byte * n.channels * n.dtype.itemsize) for n in ports if n.channels > 1]

        def of_ports(layouts: Layouts) -> float:
            own = layouts[stage.last]
            return sum([time for node, time in turning if layouts.get(node, False) != own])

        return of_ports

    def layouts(self, places: dict[Stage, Place], fixed: Layouts) -> Layouts:
        """Values that meet elementwise share a layout. Each such family turns, while that gains.

        Turning one family alone seldom does, so the search starts once from each layout.
        """
        families = _families(places, fixed)
        meeting: dict[Node, list[Stage]] = {}
        for stage in places:
            for node in {*stage.writes, *(view.node for view in stage.reads)}:
                meeting.setdefault(node, []).append(stage)

        costs = {stage: self._cost(stage, place) for stage, place in places.items()}
        nearby = [dict.fromkeys(s for node in family for s in meeting[node]) for family in families]

        def cost(stages: Iterable[Stage], layouts: Layouts) -> float:
            return sum([costs[stage](layouts) for stage in stages])

        def searched(channels_last: bool) -> Layouts:
            layouts = {node: False for stage in places for node in stage.writes} | fixed
            for family in families:
                fills_vectors = family[0].channels >= machine.isa().lanes(family[0].dtype.itemsize)
                layouts |= dict.fromkeys(family, channels_last and fills_vectors)
            for _ in range(SWEEPS):
                changed = False
                for family, near in zip(families, nearby, strict=True):
                    before, was = cost(near, layouts), layouts[family[0]]
                    layouts |= dict.fromkeys(family, not was)
                    if cost(near, layouts) < before / dispatch.NEAR_TIE:
                        changed = True
                    else:
                        layouts |= dict.fromkeys(family, was)
                if not changed:
                    break
            return layouts

        return min(map(searched, (True, False)), key=lambda layouts: cost(places, layouts))


def _families(stages: Iterable[Stage], fixed: Layouts) -> list[list[Node]]:
    """Of the values whose layout is free. One channel or one sample lies both ways at once."""
    family_of: dict[Node, list[Node]] = {}

    def is_free(node: Node) -> bool:
        is_flat = node.channels == 1 or node.length == 1
        return not (is_flat or node in fixed or node.operation in SOURCES)

    for stage in stages:
        members = list(filter(is_free, stage.writes))
        for node in members:
            family_of[node] = [node]
        if stage.last.operation != "layer":
            members += [view.node for view in stage.reads if is_free(view.node)]
        for node in members[1:]:
            first, other = family_of[members[0]], family_of[node]
            if first is not other:
                other += first
                family_of |= dict.fromkeys(first, other)
    return list({id(family): family for family in family_of.values()}.values())
