"""Choose the layouts of values and the strategies of layers together, from the table."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .. import calls, dispatch, machine
from ..problem import Problem
from ..reductions.turned import NANOSECONDS_A_BYTE
from ..specification import Layer, variant
from ..strategies.base import Weights
from .graph import SOURCES, Node
from .pacing import Pacing
from .stages import Run, Stage

STAYING_LEAD = 1.15  # a candidate for which the weights are packed already may be this much slower
SWEEPS = 3
HIDDEN_NANOSECONDS_A_BYTE = 0.03

Layouts = dict[Node, bool]  # whether each value is channels-last


class Place(NamedTuple):
    """How a stage is run."""

    outputs: int
    items: int
    threads: int
    launches: float  # in a call, on one thread


class Choice(NamedTuple):
    strategy: str
    nanoseconds: float  # of one launch


def places_in(run: Run, pacing: Pacing, tops: dict[Stage, int]) -> dict[Stage, Place]:
    places = {}
    for stage in run.stages:
        most, items = pacing.paces[stage].most, pacing.items if stage.last.batched else 1
        launches = tops[stage] / most * pacing.groups / pacing.threads
        places[stage] = Place(most, items, pacing.inner_threads, launches)
    return places


def problem_of(stage: Stage, place: Place, layouts: Layouts) -> Problem:
    """With its window at the start of a signal that has no padding; the step loop moves it."""
    node, window = stage.last, stage.window
    source = stage.reads[0].node if stage.reads else node
    turned: dict[str, Any] = {
        "channels_last_input": int(layouts.get(source, False)),
        "channels_last_output": int(layouts[stage.writes[-1]]),
    }
    length = window._replace(left=0).end_read(place.outputs) if window.down else 1
    if node.operation != "layer":
        p = Problem(place.items, node.channels, 1, 1, length, place.outputs, 1, window.down)
        if node.operation == "pool":
            p = p._replace(taps=node.setting.taps, dilation=node.setting.dilation)
        return p._replace(mode=window.mode, dtype=node.dtype, **turned)
    layer: Layer = node.setting[0]
    lengths, cropped = (length, place.outputs), 0
    if layer.transposed:  # a window may start in the middle of a stride, and so take one more
        lengths = max(1, place.outputs // layer.stride), place.outputs + layer.stride
        cropped = window.reach
    p = layer.problem_of((place.items, 0), lengths, cropped, source.dtype, (False, False))
    return p._replace(mode=window.mode, **turned)


def _turning(candidate: str, p: Problem) -> float:
    """Nanoseconds. The table's arrays came from memory, and waiting for that hid much of this."""
    along_channels = candidate.endswith(":channels")
    inward = p.c_in * p.length * (p.channels_last_input != along_channels)
    outward = p.c_out * p.outputs * (p.channels_last_output != along_channels)
    if min(p.c_in, p.c_out) * p.groups == 1 or p.outputs == 1:
        return 0
    return HIDDEN_NANOSECONDS_A_BYTE * p.batch * p.groups * (inward + outward) * p.dtype.itemsize


class Chooser:
    """For one network. It remembers its choices, since each needs the weights in its own form."""

    def __init__(self, strategy: str | None) -> None:
        self.strategy = strategy
        self._used: WeakKeyDictionary[Weights, set[str]] = WeakKeyDictionary()

    def layer_of(self, node: Node) -> Layer:
        layer = node.setting[0]
        if self.strategy is None:
            return layer
        return variant(layer, strategy=self.strategy, insists=False)

    def choice(self, stage: Stage, place: Place, layouts: Layouts) -> Choice:
        p, weights = problem_of(stage, place, layouts), stage.last.setting[1]
        times = calls.times_in_steps(self.layer_of(stage.last), p, place.threads)
        used = self._used.get(weights, ())
        times = {name: time + _turning(name, p) / place.threads for name, time in times.items()}
        best = min(times, key=lambda name: times[name] / (STAYING_LEAD if name in used else 1))
        return Choice(best, times[best])

    def settle(self, stage: Stage, choice: Choice) -> None:
        self._used.setdefault(stage.last.setting[1], set()).add(choice.strategy)

    def _nanoseconds(self, stage: Stage, place: Place, layouts: Layouts) -> float:
        """What depends on the layouts."""
        if stage.last.operation == "layer":
            return place.launches * self.choice(stage, place, layouts).nanoseconds
        own, size = layouts[stage.writes[-1]], place.launches * place.items * place.outputs
        others = [*(view.node for view in stage.reads if view.moves), *stage.writes]
        turned = (n for n in others if n.channels > 1 and layouts.get(n, False) != own)
        return (
            NANOSECONDS_A_BYTE
            * size
            / place.threads
            * sum(n.channels * n.dtype.itemsize for n in turned)
        )

    def layouts(self, places: dict[Stage, Place], fixed: Layouts) -> Layouts:
        """Values that meet elementwise share a layout. Each such family turns, while that gains.

        Turning one family alone seldom does, so the search starts once from each layout.
        """
        families = _families(places, fixed)
        meeting: dict[Node, list[Stage]] = {}
        for stage in places:
            for node in {*stage.writes, *(view.node for view in stage.reads)}:
                meeting.setdefault(node, []).append(stage)

        def cost(stages: Iterable[Stage], layouts: Layouts) -> float:
            return sum(self._nanoseconds(stage, places[stage], layouts) for stage in stages)

        def searched(channels_last: bool) -> Layouts:
            layouts = {node: False for stage in places for node in stage.writes} | fixed
            for family in families:
                fills_vectors = family[0].channels >= machine.isa().lanes(family[0].dtype.itemsize)
                layouts |= dict.fromkeys(family, channels_last and fills_vectors)
            for _ in range(SWEEPS):
                changed = False
                for family in families:
                    near = {stage for node in family for stage in meeting[node]}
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
