"""Kernels of any length, by `partitions` for each pair of an input and an output line.

No pair shares a transform with another, so it wins only where one block for the whole kernel would
outgrow the cache or leave threads idle. It is also the guard's way of repairing long runs.
"""

from itertools import product
from typing import Any

import numpy as np

from ..problem import FLOAT64, ZEROS, Problem, ceil_div, split
from ..runtime.arrays import native
from .base import LARGEST_SCRATCH, Plan, Strategy, Work
from .nonfinite import all_finite
from .partitions import LEVEL_CYCLES, convolve_lines, level_cycles, stretch
from .windows import padded_window, store_phase

FEWEST_TAPS = 512  # of a stride phase
LEVELS = 3  # the first, and a small one for each end


def pairs_work(p: Problem, outputs: int) -> Work:
    """The work for so many outputs of one item and group."""
    phases, residues, step, taps, _ = split(p.taps, p.stride, p.dilation)
    pairs, count = p.c_out * p.c_in * phases * min(residues, outputs), ceil_div(outputs, residues)
    stretches, length = ceil_div(count, stretch(taps)), min(count + taps, ceil_div(p.length, step))
    samples = length + (2 * stretches - 1) * taps
    transforms, products = level_cycles(samples, max(1, min(length, taps)), count, p.dtype.itemsize)
    return Work(
        call=pairs * (stretches * LEVELS * LEVEL_CYCLES + samples + (p.c_in * step > 1) * count),
        arithmetic=pairs * products,
        reading=pairs * transforms,
        memory=pairs * (samples + count) * p.dtype.itemsize / 2,
    )


def _row(
    p: Problem, x: np.ndarray, weight: np.ndarray, first: int, count: int, threads: int
) -> np.ndarray:
    """`count` outputs that are a stride's residues apart, the first of which reads from `first`."""
    phases, _, step, _, _ = split(p.taps, p.stride, p.dilation)
    total = None
    for c, phase in product(range(p.c_in), range(phases)):
        taps = weight[c, phase::phases]
        place, offset = divmod(first + phase * p.dilation, step)
        line = x[c, offset::step][max(place, 0) : max(place + count + len(taps) - 1, 0)]
        sums = convolve_lines(line, taps[::-1], min(place, 0) + len(taps) - 1, count, threads)
        total = sums if total is None else np.add(total, sums, dtype=FLOAT64)
    assert total is not None
    return total


@np.errstate(all="ignore")
def solve_outputs(
    p: Problem,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    y: np.ndarray,
    place: tuple[int, int, range],
    threads: int,
    padded: bool = True,
) -> None:
    """Compute and store the outputs at `place`: of one item and group, in a range.

    Unless `padded`, there is nothing beyond the signal's ends.
    """
    (item, group, outputs), residues = place, split(p.taps, p.stride, p.dilation).residues
    x, rows = x[item, group * p.c_in :][: p.c_in], range(group * p.c_out, (group + 1) * p.c_out)
    # Zeros are as good as nothing, unless a weight that is not finite multiplies them.
    unpadded = p.mode == ZEROS and (not padded or all_finite(weight[rows.start : rows.stop]))
    width = residues * stretch(p.taps)
    for start in outputs[::width]:
        count, first = min(width, outputs.stop - start), start * p.stride - p.pad_left
        window = x
        if not unpadded:
            end = first + (count - 1) * p.stride + p.span
            window, first = padded_window(x, first, end, p.mode), 0
        for o, residue in product(rows, range(min(residues, count))):
            size = ceil_div(count - residue, residues)
            sums = _row(p, window, weight[o], first + residue * p.stride, size, threads)
            channel, phase = divmod(o, p.interleave)
            origin, hop = p.landing(start + residue, phase), residues * p.out_step
            store_phase(y[item, channel], origin, hop, sums, None if bias is None else bias[o])


class PartitionedPlan(Plan):
    def __init__(self, p: Problem, threads: int) -> None:
        self.problem, self.threads, self.packing = p, threads, ("lines", p.dtype.char)

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return native(weight, self.problem.dtype), bias

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p, (weight, bias) = self.problem.sized(x, y), packed
        for item, group in product(range(p.batch), range(p.groups)):
            solve_outputs(p, x, weight, bias, y, (item, group, range(p.outputs)), self.threads)


class Partitioned(Strategy):
    name = "fft:partitioned"

    def applies(self, p: Problem) -> bool:
        """A window may be padded whole, however few of its samples a dilated kernel reads."""
        padding = p.c_in * (p.span - p.length - p.taps) * p.dtype.itemsize
        long = split(p.taps, p.stride, p.dilation).taps >= FEWEST_TAPS
        return long and padding <= LARGEST_SCRATCH

    def work(self, p: Problem) -> Work:
        return Work._make(p.batch * p.groups * count for count in pairs_work(p, p.outputs))

    def plan(self, p: Problem, threads: int) -> Plan:
        return PartitionedPlan(p, threads)


PARTITIONED = Partitioned()
