"""Weights that are not finite, in a problem that has nothing beyond its signal's ends.

Strategies put zeros there, which such a weight turns into NaN. So the ends are done again.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ..outline import Outline
from ..problem import Problem, ceil_div
from ..runtime.arrays import empty, native
from ..runtime.steps import Steps
from ..strategies.base import Plan
from ..strategies.nonfinite import all_finite, with_non_finite
from ..strategies.partitioned import solve_outputs
from ..strategies.windows import store
from . import Planner

LONG = 4096  # taps, from which a look at the weights costs little beside the convolution


def ends(p: Problem) -> list[range]:
    """The outputs whose kernel reaches beyond the signal."""
    left = min(max(ceil_div(p.pad_left, p.stride), 0), p.outputs)
    right = min(max((p.length + p.pad_left - p.span) // p.stride + 1, left), p.outputs)
    found = [range(p.outputs)] if left == right else [range(left), range(right, p.outputs)]
    return [outputs for outputs in found if outputs]


def _spoilt_groups(weight: np.ndarray, groups: int, known: dict[str, Any]) -> np.ndarray:
    """Those with a weight that is not finite. `known` lasts as long as the packed form."""
    if "spoilt" not in known:
        rows = np.isfinite(weight).all(axis=(1, 2))
        known["spoilt"] = np.flatnonzero(~rows.reshape(groups, -1).all(axis=1))
    return known["spoilt"]


class OpenEnds(Plan):
    """`inner` solves `p` with zeros beyond its ends, as do the plans that `planner` makes."""

    def __init__(self, p: Problem, inner: Plan, planner: Planner, threads: int) -> None:
        self.problem, self.inner, self.planner, self.threads = p, inner, planner, threads
        self.packing, self.packed_bytes = ("open", inner.packing), inner.packed_bytes
        self.one_row = p.groups * p.c_out == p.out_step == 1
        self.two_long_lines = p.groups * p.c_in * p.c_out == 1 and p.taps >= LONG

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return self.inner.pack(weight, bias), weight, bias, {}

    def outline(self, x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> Outline:
        mend = Outline("if a weight is not finite: do the ends again")
        return Outline("nothing beyond the signal's ends", (self.inner.outline(x, weight, y), mend))

    def steps(self, packed: Any) -> Steps | None:
        inner, weight, _, known = packed
        is_spoilt = len(_spoilt_groups(weight, self.problem.groups, known))
        return None if is_spoilt else self.inner.steps(inner)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p, (inner, weight, bias, known) = self.problem, packed
        if self.two_long_lines and len(_spoilt_groups(weight, 1, known)):
            w = native(weight, p.dtype)
            for item in range(p.batch):  # partitions need no mending
                place = item, 0, range(p.outputs_in(y))
                solve_outputs(p, x, w, bias, y, place, self.threads, padded=False)
            return
        self.inner.run(x, inner, y)
        # Such a weight spoils every output of its row, which is quicker to see.
        if self.one_row and math.isfinite(y.item(0)):
            return
        if not known:
            known["used"] = True
            if all_finite(y[0, :, : p.out_step]):
                return
        if len(spoilt := _spoilt_groups(weight, p.groups, known)):
            self._mend(x, native(weight, y.dtype), bias, spoilt, y)

    @np.errstate(all="ignore")
    def _mend(
        self,
        x: np.ndarray,
        w: np.ndarray,
        bias: np.ndarray | None,
        spoilt: np.ndarray,
        y: np.ndarray,
    ) -> None:
        p = self.problem.sized(x, y)
        inputs, rows = ((spoilt[:, None] * n + np.arange(n)).ravel() for n in (p.c_in, p.c_out))
        plain = p.unmapped()._replace(groups=len(spoilt))
        for outputs in ends(p):
            origin = outputs.start * p.stride - p.pad_left
            reach = origin + (len(outputs) - 1) * p.stride + p.span
            samples = x[:, inputs, max(origin, 0) : max(reach, 0)]
            length, pad_left = samples.shape[2], max(-origin, 0)
            child = plain._replace(length=length, outputs=len(outputs), pad_left=pad_left)
            sums = with_non_finite(partial(self._solve, child), samples, w[rows])
            if bias is not None:
                sums += bias[rows, None]
            for group, results in zip(spoilt, np.split(sums, len(spoilt), axis=1), strict=True):
                each = p.c_out // p.interleave
                store(p, y[:, group * each : (group + 1) * each], outputs.start, results)

    def _solve(self, child: Problem, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        y = empty((len(x), len(weight), child.outputs), child.dtype)
        plan = self.planner(child.for_arrays(x, y))
        plan.run(x, plan.pack(weight, None), y)
        return y
