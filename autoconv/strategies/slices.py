"""A problem past a strategy's limits, as slices within them.

Slices of groups or of output channels need nothing more than views. Slices of input channels or of
taps have their results added up.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np

from ..outline import Outline
from ..problem import FLOAT64, Problem, ceil_div, round_up
from ..runtime.arrays import empty
from .base import LARGEST_PACKING, LARGEST_SCRATCH, MOST_TERMS, Plan, Strategy, Work, evenly
from .windows import BLOCK_ELEMENTS, store

MOST_GROWTH = 4  # of a layer's weights as they are kept, past LARGEST_PACKING
AXES = "groups", "c_out", "c_in", "taps"


class Sliceable(Strategy):
    """A strategy with limits. A subclass deals only with problems that are within them."""

    def footprint(self, p: Problem) -> tuple[int, int]:
        """The bytes of its transformed weights, and of a thread's scratch memory."""
        return 0, 0

    @abstractmethod
    def whole_work(self, p: Problem) -> Work: ...

    @abstractmethod
    def whole_plan(self, p: Problem, threads: int) -> Plan: ...

    def _row_is_too_large(self, p: Problem) -> bool:
        return self.footprint(p)[1] > LARGEST_SCRATCH or p.terms > MOST_TERMS

    def _is_too_large(self, p: Problem) -> bool:
        packing, scratch = self.footprint(p)
        return packing > LARGEST_PACKING or scratch > LARGEST_SCRATCH or p.terms > MOST_TERMS

    def _fewer_channels(self, p: Problem, part: Problem) -> Problem:
        """`part` with its channels cut until it is within the limits, or can be cut no more."""
        while self._row_is_too_large(part) and part.c_in > 1:
            part = _smaller(p, part, "c_in")
        for axis in "groups", "c_out", "c_in":
            while self.footprint(part)[0] > LARGEST_PACKING and _can_cut(part, axis):
                part = _smaller(p, part, axis)
        return part

    def slice_of(self, p: Problem) -> Problem:
        """The sizes of the largest slice: `p` itself if it is within the limits."""
        if not self._is_too_large(p):
            return p
        part = item = p._replace(batch=1)  # slices set the order of sums, which the batch must not
        choices = [self._fewer_channels(item, part)]
        while self._row_is_too_large(part) and _can_cut(part, "taps"):
            part = _smaller(item, part, "taps")
            choices.append(self._fewer_channels(item, part))
        best = min(choices, key=lambda c: (self._is_too_large(c), sum(self._sliced_work(item, c))))
        return best._replace(batch=p.batch)

    def _sliced_work(self, p: Problem, part: Problem) -> Work:
        slices = prod(getattr(p, axis) / getattr(part, axis) for axis in AXES)
        work = Work._make(slices * count for count in self.whole_work(part))
        unkept = max(0, 1 - _kept_bytes(p) / (slices * self.footprint(part)[0] + 1))
        additions = p.results * (p.terms / part.terms - 1)
        return work._replace(
            reading=work.reading + unkept * (work.packing + work.packing_memory),
            memory=work.memory + additions * p.dtype.itemsize / 4,
            packing=(1 - unkept) * work.packing,
            packing_memory=(1 - unkept) * work.packing_memory,
        )

    def work(self, p: Problem) -> Work:
        part = self.slice_of(p)
        return self.whole_work(p) if part is p else self._sliced_work(p, part)

    def stages(self, p: Problem) -> tuple[Outline, ...]:
        part = self.slice_of(p)
        sizes = ", ".join(f"{axis}={getattr(part, axis)}" for axis in AXES)
        return () if part is p else (Outline(f"in slices of {sizes}"),)

    def plan(self, p: Problem, threads: int) -> Plan:
        part = self.slice_of(p)
        plan = self.whole_plan(p, threads) if part is p else Sliced(self, p, part, threads)
        plan.packed_bytes = self.footprint(p)[0]
        return plan


def _kept_bytes(p: Problem) -> int:
    return max(LARGEST_PACKING, MOST_GROWTH * p.groups * p.c_out * p.terms * p.dtype.itemsize)


def _unit(p: Problem, axis: str) -> int:
    """Interleaved channels stay together, and a transform needs two taps in a stride phase."""
    return {"c_out": p.interleave, "taps": 2 * p.stride}.get(axis, 1)


def _can_cut(p: Problem, axis: str) -> bool:
    return bool(getattr(p, axis) > _unit(p, axis))


def _smaller(p: Problem, part: Problem, axis: str) -> Problem:
    """A part that takes about a quarter more slices along one axis."""
    total, size, unit = getattr(p, axis), getattr(part, axis), _unit(p, axis)
    slices = ceil_div(total, size)
    less: Any = round_up(ceil_div(total, slices + 1 + slices // 4), unit)
    return part._replace(**{axis: min(less, (size - 1) // unit * unit)})


def _ranges(p: Problem, part: Problem, axis: str) -> list[range]:
    total, size = getattr(p, axis), getattr(part, axis)
    starts = range(0, max(1, total - _unit(p, axis) + 1), size)  # the last is never under a unit
    return [range(start, stop) for start, stop in pairwise([*starts, total])]


def _within(groups: range, channels: range, each: int) -> slice:
    """Where some channels of some groups lie: all of them, if the groups are several."""
    return slice(groups.start * each + channels.start, (groups.stop - 1) * each + channels.stop)


@dataclass
class _SlicedWeights:
    weight: np.ndarray
    bias: np.ndarray | None
    kept: dict[Hashable, Any] = field(default_factory=dict)
    used: bool = False


class Sliced(Plan):
    """Each slice is packed as it is needed. From their second use, as many as fit are kept."""

    def __init__(self, strategy: Sliceable, p: Problem, part: Problem, threads: int) -> None:
        self.strategy, self.problem, self.threads = strategy, p, threads
        self.adds_up = part.terms < p.terms
        if self.adds_up:  # the sums take memory, so they are made for a stretch at a time
            outputs = max(BLOCK_ELEMENTS // (p.batch * part.c_out), 16 * part.taps)
            part = part._replace(groups=1, outputs=evenly(p.outputs, outputs))
        self.part = part
        self.kept = _kept_bytes(p) // max(1, strategy.footprint(part)[0])
        self.packing = "sliced", strategy.name, part._replace(batch=0, length=0, outputs=0)

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return _SlicedWeights(weight, bias)

    def _solve(
        self, child: Problem, where: tuple[range, ...], x: np.ndarray, packed: Any, y: np.ndarray
    ) -> None:
        """Run the slice of the weights at `where`, which has a range for each of `AXES`."""
        p, (groups, c_out, c_in, taps) = self.problem, where
        weight, bias, kept = packed.weight, packed.bias, packed.kept
        child = child._replace(groups=len(groups), c_out=len(c_out), c_in=len(c_in), taps=len(taps))
        child = child._replace(pad_left=child.pad_left - taps.start * p.dilation)
        plan, rows = self.strategy.whole_plan(child, self.threads), _within(groups, c_out, p.c_out)
        if (own := kept.get((where, plan.packing))) is None:
            part = weight[rows, c_in.start : c_in.stop, taps.start : taps.stop]
            own = plan.pack(part, None if bias is None or c_in.start or taps.start else bias[rows])
            if packed.used and len(kept) < self.kept:
                kept[where, plan.packing] = own
        plan.run(x[:, _within(groups, c_in, p.c_in)], own, y)

    def _added_up(
        self, p: Problem, groups: range, c_out: range, x: np.ndarray, packed: Any
    ) -> Iterator[Any]:
        """The first output and the results of each stretch."""
        part = self.part
        plain = p.unmapped()
        for outputs in _ranges(p, part, "outputs"):
            pad_left = p.pad_left - outputs.start * p.stride
            child = plain._replace(outputs=len(outputs), pad_left=pad_left)
            shape = p.batch, len(c_out), len(outputs)
            total, sums = np.zeros(shape, FLOAT64), empty(shape, p.dtype)
            for terms in product(*(_ranges(p, part, axis) for axis in AXES[2:])):
                self._solve(child, (groups, c_out, *terms), x, packed, sums)
                total += sums
            yield outputs.start, total

    @np.errstate(all="ignore")
    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p = self.problem
        for groups, c_out in product(*(_ranges(p, self.part, axis) for axis in AXES[:2])):
            rows = _within(groups, c_out, p.c_out)
            to = y[:, rows.start // p.interleave : ceil_div(rows.stop, p.interleave)]
            if self.adds_up:
                for start, results in self._added_up(p.sized(x, y), groups, c_out, x, packed):
                    store(p, to, start, results)
            else:
                self._solve(p, (groups, c_out, range(p.c_in), range(p.taps)), x, packed, to)
        packed.used = True
