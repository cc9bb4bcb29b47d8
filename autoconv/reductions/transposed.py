"""A transposed convolution as ordinary ones, with no multiplying of inserted zeros.

Taps `p`, `p + phases`, ... all land on outputs a stride apart, so each such phase is a stride-1
convolution, and the phases are more output channels, interleaved as they are stored.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..lazy import cached_property
from ..outline import Outline
from ..problem import INT64, Problem, ceil_div, split
from ..runtime.arrays import contiguous
from ..runtime.steps import Step, Steps
from ..strategies.base import Plan, Weights
from . import Planner
from .integers import fits, narrowed

FEW_WEIGHTS = 12_000  # are rearranged through a list of their places
CYCLES_A_CALL = 5000  # in Python
CYCLES_A_WEIGHT = 1.5  # to rearrange it


class PhaseSet(NamedTuple):
    """Consecutive phases with the same number of taps."""

    first: int
    phases: int
    taps: int


def phase_sets(taps: int, stride: int, dilation: int) -> list[PhaseSet]:
    """One set, or two if the first phases have a tap more: a filled-in zero would spread NaN."""
    phases, _, _, most, _ = split(taps, stride, dilation)
    longer = taps - (most - 1) * phases
    sets = PhaseSet(0, longer, most), PhaseSet(longer, phases - longer, most - 1)
    return [found for found in sets if found.phases]


def _with_taps(p: Problem, child: Problem, taps: int) -> Problem:
    """`child` with the kernel of one of `p`'s phases."""
    residues = split(p.taps, p.stride, p.dilation).residues
    return child._replace(taps=taps, stride=1, dilation=residues if taps > 1 else 1)


def children(p: Problem) -> dict[int, Problem]:
    """The problem for each phase set that reaches the output. `p.pad_left` is what is cropped."""
    residues, found = split(p.taps, p.stride, p.dilation).residues, {}
    for index, (first, count, taps) in enumerate(phase_sets(p.taps, p.stride, p.dilation)):
        origin = first * p.dilation - p.pad_left
        start = ceil_div(-origin - (count - 1) * p.dilation, p.stride)
        stop = ceil_div(p.outputs - origin, p.stride)
        if stop > start:
            child = p._replace(
                c_out=p.c_out * count,
                outputs=stop - start,
                pad_left=(taps - 1) * residues - start,
                interleave=count,
                out_first=origin + start * p.stride,
                out_step=p.stride,
                out_shift=p.dilation if count > 1 else 0,
                open_ends=1,
            )
            found[index] = _with_taps(p, child, taps)
    return found


def main_child(p: Problem) -> Problem:
    """With the taps of the longest phase, even if that one misses a stream's short window."""
    first = next(iter(children(p).values()), p)
    return _with_taps(p, first, split(p.taps, p.stride, p.dilation).taps)


def cycles(p: Problem, cycles_of: Callable[[Problem], float], prepared: bool) -> float:
    """About how long it takes, given that for a child."""
    rearranging = CYCLES_A_CALL + CYCLES_A_WEIGHT * p.groups * p.c_out * p.terms
    return CYCLES_A_CALL + sum(map(cycles_of, children(p).values())) + rearranging * (not prepared)


def _by_phase(weight: np.ndarray, groups: int, stride: int, dilation: int) -> list[np.ndarray]:
    """The weights of each phase set's child."""
    c_in, all_taps, found = len(weight) // groups, weight.shape[2], []
    phases = split(all_taps, stride, dilation).phases
    # Channels go last first: two copies that use vectors are far quicker than one that cannot.
    matrices = weight.reshape(groups, c_in, -1).swapaxes(1, 2)
    rows = contiguous(matrices, matrices.dtype).reshape(-1, all_taps, c_in)
    tap = c_in * rows.itemsize
    steps = all_taps * tap, tap, rows.itemsize, -phases * tap
    for first, count, taps in phase_sets(all_taps, stride, dilation):
        last_tap = (first + (taps - 1) * phases) * tap
        view = np.ndarray((len(rows), count, c_in, taps), rows.dtype, rows, last_tap, steps)
        found.append((contiguous(view, view.dtype) if count > 1 else view).reshape(-1, c_in, taps))
    return found


@lru_cache(64)
def _places(shape: tuple[int, ...], groups: int, stride: int, dilation: int) -> list[np.ndarray]:
    return _by_phase(np.arange(math.prod(shape)).reshape(shape), groups, stride, dilation)


class _TransposedWeights(Weights):
    by_phase: list[Weights] | None = None

    def rearrange(self, p: Problem) -> list[Weights]:
        weight, bias, options = self.weight, self.bias, (p.groups, p.stride, p.dilation)
        if weight.size <= FEW_WEIGHTS:
            sets = [weight.take(places) for places in _places(weight.shape, *options)]
        else:
            sets = _by_phase(weight, *options)
        channels = p.groups * p.c_out
        self.by_phase = [
            Weights(rows, None if bias is None else bias.repeat(len(rows) // channels))
            for rows in sets
        ]
        return self.by_phase


class Transposed(Plan):
    packing = "transposed"

    def __init__(self, p: Problem, planner: Planner) -> None:
        self.problem, self.planner = p, planner
        self.has_gaps = split(p.taps, p.stride, p.dilation).phases < p.stride

    @cached_property
    def plans(self) -> list[tuple[int, Plan]]:
        return [(index, self.planner(child)) for index, child in children(self.problem).items()]

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return _TransposedWeights(weight, bias)

    def outline(self, x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> Outline:
        gaps = [Outline("fill the outputs that no tap reaches")] * self.has_gaps
        phases = (plan.outline(x, weight, y) for _, plan in self.plans)
        return Outline("transposed, by phases", (*gaps, *phases))

    def steps(self, packed: Any) -> Steps | None:
        by_phase, steps = packed.by_phase or packed.rearrange(self.problem), list[Step]()
        for index, plan in self.plans:
            if self.has_gaps or (own := plan.steps(by_phase[index].packed_for(plan))) is None:
                return None
            steps += own
        return tuple(steps)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p = self.problem
        by_phase = packed.by_phase or packed.rearrange(p)
        if self.has_gaps:
            if y.dtype == INT64 and packed.bias is not None and not fits(packed.bias):
                wide = np.empty(y.shape, object)  # the gaps may all be cropped
                self.run(x, packed, wide)
                y[...] = narrowed(wide, INT64)
                return
            y[...] = 0 if packed.bias is None else packed.bias[:, None]
        for index, plan in self.plans:
            plan.run(x, by_phase[index].packed_for(plan), y)
