"""`scipy.ndimage.correlate1d` for each pair of channels. It needs no compiler."""

from functools import cache
from importlib import import_module
from itertools import product
from types import ModuleType

import numpy as np

from ..problem import FLOAT32, Problem, split
from ..system.process import uninterrupted
from .base import Work
from .blockwise import BlockwiseStrategy

PIECE = 512  # taps in one running sum


@cache
def _ndimage() -> ModuleType:
    with uninterrupted():
        return import_module("scipy.ndimage")


def _add_correlation(total: np.ndarray, line: np.ndarray, taps: np.ndarray) -> None:
    # SciPy takes an odd number of tiny or non-finite taps for symmetric, so it gets even numbers.
    count, even = total.shape[-1], len(taps) & -2
    for first in range(0, even, PIECE):
        piece = taps[first : min(first + PIECE, even)]
        samples = line[:, first : first + count + len(piece) - 1]
        sums = _ndimage().correlate1d(samples, piece, output=np.float64, origin=-(len(piece) // 2))
        total += sums[:, :count]
    if even < len(taps):
        total += line[:, even : even + count] * total.dtype.type(taps[-1])


class Correlate(BlockwiseStrategy):
    name = "correlate"

    def work(self, p: Problem) -> Work:
        phases, residues, *_ = split(p.taps, p.stride, p.dilation)
        pairs = p.groups * p.c_out * p.c_in * phases * min(residues, p.outputs)
        arithmetic = p.results * p.c_in * (2.0 * p.taps + 20 * phases)
        return self.copying(p, 12 * pairs)._replace(arithmetic=arithmetic)

    def convolve(
        self, p: Problem, window: np.ndarray, weight: np.ndarray, count: int
    ) -> np.ndarray:
        phases, residues, step, *_ = split(p.taps, p.stride, p.dilation)
        wider = np.float64 if p.dtype == FLOAT32 else np.longdouble  # for sums over many channels
        total = np.zeros((len(window), p.groups, p.c_out, count), wider)
        sizes = p.groups, p.c_out, p.c_in, min(residues, count), phases
        for g, o, c, r, phase in product(*map(range, sizes)):
            line = window[:, g, c, r * p.stride + phase * p.dilation :: step]
            _add_correlation(total[:, g, o, r::residues], line, weight[g, o, c, phase::phases])
        return total
