"""Deciding which of a tape's steps run in regions, and in what order everything runs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from ...importing.regions import cut
from ...network.sizes import Size
from .lowering import Lowering, fold_constants
from .recurrent import pack_lstm
from .region import Refused, Region
from .sizes import symbols_in
from .tape import Step, Tape, Value, values_in


@dataclass
class Schedule:
    lowering: Lowering
    order: list[Step | Region]
    refusals: dict[Step, str]  # what `fuse` said of steps that it would not take


def _sources(lowering: Lowering, sizes: Iterable[Size]) -> list[Value]:
    return [lowering.sizes.sources[index][0] for index in symbols_in(sizes)]


def _needed_for(lowering: Lowering, values: Iterable[Value]) -> Iterator[Value]:
    """A whole number is an expression of sizes, so it needs only the values that have those."""
    for value in values:
        if (size := lowering.whole_number(value)) is not None:
            yield from _sources(lowering, [size])
        elif value.tensor is None:
            yield value


def _reads(lowering: Lowering, step: Step, is_fused: bool) -> list[Value]:
    if not is_fused:
        return list(_needed_for(lowering, step.reads))
    formulas = [lowering.formulas[value] for value in step.made]
    bounds = [bound for f in formulas for bounds in f.bounds.values() for bound in bounds]
    operands = [value for formula in formulas for value in formula.operands]
    return [*_needed_for(lowering, operands), *_sources(lowering, bounds)]


def _live_steps(tape: Tape, lowering: Lowering, fused: set[Step]) -> dict[Step, list[Value]]:
    """Those that bear on the outputs or on a condition, in order, each with what it reads."""
    conditions = lowering.sizes.margins()
    needed = {*_needed_for(lowering, values_in(tape.outputs)), *_sources(lowering, conditions)}
    live = {}
    for step in reversed(lowering.steps):
        # The model may have acted on the number of results, or on the rank of a squeezed one.
        is_seen = step not in fused and (step.gives_sequence or step.squeezes)
        if is_seen or step.is_random or not step.made or not needed.isdisjoint(step.made):
            live[step] = _reads(lowering, step, step in fused)
            needed.update(live[step])
    return dict(reversed(live.items()))


def _producers(live: dict[Step, list[Value]]) -> dict[Step, list[Step]]:
    producers = {step: [v.step for v in reads if v.step] for step, reads in live.items()}
    for earlier, later in pairwise(step for step in live if step.is_random):
        producers[later].append(earlier)
    return producers


def schedule(tape: Tape, strategy: str | None) -> Schedule:
    """A step that stays with PyTorch has new symbols for its sizes, so each change starts over."""
    steps = fold_constants(tape)
    for step in steps:
        pack_lstm(step)
    candidates, refusals = set(steps), {}
    while True:
        lowering = Lowering(tape.inputs, steps, candidates)
        able = {step for step in lowering.steps if lowering.can_fuse(step)}
        live = _live_steps(tape, lowering, able)
        able &= live.keys()
        anchors = [step for step in able if lowering.formulas[step.made[0]].is_convolution]
        parts = cut(_producers(live), able, anchors)
        part_of: dict[Step | None, int] = {
            step: index for index, part in enumerate(parts) for step in part.nodes
        }
        fused = {step for step in able if parts[part_of[step]].is_region}
        if fused != candidates:
            candidates = fused
            continue
        leaving = set(values_in(tape.outputs))
        for step, reads in live.items():
            leaving.update(value for value in reads if part_of.get(value.step) != part_of[step])
        order: list[Step | Region] = []
        try:
            for part in parts:
                order += (
                    [Region(part.nodes, leaving, lowering, strategy)]
                    if part.is_region
                    else part.nodes
                )
        except Refused as refusal:
            candidates -= set(refusal.steps)
            refusals[refusal.steps[0]] = str(refusal.reason)
        else:
            return Schedule(lowering, order, refusals)
