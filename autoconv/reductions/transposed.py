"""A transposed convolution as ordinary ones, with no multiplying of inserted zeros.

Taps `p`, `p + phases`, ... all land on outputs a stride apart, so each such phase is a stride-1
convolution, and the phases are more output channels, interleaved as they are stored.
"""

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..problem import FLOAT32, Problem, ceil_div, split
from ..runtime.arrays import contiguous, native
from ..strategies.base import Plan, Weights
from ..strategies.blockwise import BLOCK_ELEMENTS
from . import Planner

LONGEST_RUNNING_SUM = 256
FEW_WEIGHTS = 12_000  # are rearranged through a list of their places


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


def children(p: Problem) -> dict[int, Problem]:
    """The problem for each phase set that reaches the output. `p.pad_left` is what is cropped."""
    residues, found = split(p.taps, p.stride, p.dilation).residues, {}
    for index, (first, count, taps) in enumerate(phase_sets(p.taps, p.stride, p.dilation)):
        origin = first * p.dilation - p.pad_left
        start = ceil_div(-origin - (count - 1) * p.dilation, p.stride)
        stop = ceil_div(p.outputs - origin, p.stride)
        if stop > start:
            found[index] = p._replace(
                c_out=p.c_out * count,
                outputs=stop - start,
                taps=taps,
                stride=1,
                dilation=residues if taps > 1 else 1,
                pad_left=(taps - 1) * residues - start,
                interleave=count,
                out_first=origin + start * p.stride,
                out_step=p.stride,
                out_shift=p.dilation if count > 1 else 0,
            )
    return found


def _all_finite(values: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size  # quicker than `all` on few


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
    finite: bool | None = None  # until it matters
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
    """`planner` plans children that read the input, `scatter_planner` one that reads weights."""

    packing = "transposed"

    def __init__(
        self, p: Problem, planner: Planner, scatter_planner: Planner, scatter: bool
    ) -> None:
        self.problem, self.planner, self.scatter_planner = p, planner, scatter_planner
        self.scatter = scatter
        self.has_gaps = split(p.taps, p.stride, p.dilation).phases < p.stride

    @cached_property
    def plans(self) -> list[tuple[int, Plan]]:
        return [(index, self.planner(child)) for index, child in children(self.problem).items()]

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return _TransposedWeights(weight, bias)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        if self.scatter or packed.finite is False or not self._run_phases(x, packed, y):
            with np.errstate(all="ignore"):
                self._scatter(x, packed.weight, packed.bias, y)

    def _run_phases(self, x: np.ndarray, packed: Any, y: np.ndarray) -> bool:
        """False if a weight is not finite, so that the children's padding has spread it."""
        seen_before = packed.by_phase is not None
        by_phase = packed.by_phase or packed.rearrange(self.problem)
        if self.has_gaps:
            y[...] = 0 if packed.bias is None else packed.bias[:, None]
        for index, plan in self.plans:
            plan.run(x, by_phase[index].packed_for(plan), y)
        if packed.finite is None:
            # Such a weight spoils every output of its phase, and there are fewer phases to look at.
            if not seen_before and _all_finite(y[0, :, : self.problem.stride]):
                return True
            packed.finite = _all_finite(packed.weight)
        return packed.finite

    def _scatter(
        self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, y: np.ndarray
    ) -> None:
        """The definition: multiply each sample by every tap, then add the products in place."""
        p = self.problem
        phases, residues, _, taps, _ = split(p.taps, p.stride, p.dilation)
        dtype = np.promote_types(p.dtype, FLOAT32)
        wide = np.promote_types(dtype, np.longdouble) if taps > LONGEST_RUNNING_SUM else dtype
        left = max(0, -p.pad_left)
        length = left + max((p.length - 1) * p.stride + p.span, p.pad_left + p.outputs)
        total = np.zeros((p.groups, p.batch, p.c_out, length), wide)
        signal = native(weight, dtype).reshape(1, p.groups * p.c_in, -1)
        width = max(1, BLOCK_ELEMENTS // (p.batch * p.groups * p.c_out * p.taps))
        for start in range(0, p.length, width):
            block = x[..., start : start + width]
            count = block.shape[2]
            child = scatter_child(p, count)._replace(dtype=dtype)
            rows = block.reshape(p.batch, p.groups, p.c_in, count).transpose(1, 0, 3, 2)
            products = np.empty((1, p.groups * child.c_out, child.outputs), dtype)
            plan = self.scatter_planner(child)
            plan.run(signal, plan.pack(rows.reshape(-1, p.c_in, 1), None), products)
            products = products.reshape(p.groups, p.batch, count, p.c_out, p.taps).swapaxes(2, 3)
            steps = (*total.strides[:3], p.stride * wide.itemsize, p.dilation * wide.itemsize)
            for j in range(taps):  # the taps of different phases never meet
                part = products[..., j * phases : (j + 1) * phases]
                first = left + (start + j * residues) * p.stride
                as_strided(total[..., first:], part.shape, steps)[...] += part
        kept = total[..., left + p.pad_left :][..., : p.outputs].swapaxes(0, 1).reshape(y.shape)
        y[...] = kept if bias is None else kept + bias[:, None]


def scatter_child(p: Problem, samples: int) -> Problem:
    """The products of `samples` with all taps: the weights are the signal, read as they lie."""
    length = p.c_out * p.taps
    return Problem(1, p.groups, p.c_in, p.batch * samples, length, length, 1, dtype=p.dtype)


def scatter_is_cheaper(p: Problem) -> bool:
    """Whether one call has too few samples to repay rearranging the weights."""
    few = p.batch * p.length <= min(p.c_in // 8, 128) and p.taps <= 16 * p.stride
    return few and p.dtype.kind == "f" and p.c_out * p.terms >= 1 << 15 and p.dilation == 1
