"""Windows copied out in bounded blocks, times BLAS: for when its matrix product beats our tile."""

import numpy as np

from .. import machine
from ..problem import Problem
from .base import Work, sum_block
from .blockwise import BlockwiseStrategy, tap_view


class Im2col(BlockwiseStrategy):
    name = "im2col"
    uses_blas = True

    def elements_an_output(self, p: Problem) -> int:
        return super().elements_an_output(p) + p.groups * p.terms

    def work(self, p: Problem) -> Work:
        lanes, columns = machine.isa().lanes(p.dtype.itemsize), p.batch * p.groups * p.outputs
        return self.copying(p, 3 + 2 * p.terms / sum_block(p.terms))._replace(
            arithmetic=0.6 * p.results * p.terms / lanes,
            weights=float(p.batch * p.groups * (p.c_out * p.terms + 500)),
            memory=2.0 * columns * p.terms,
        )

    def convolve(
        self, p: Problem, window: np.ndarray, weight: np.ndarray, count: int
    ) -> np.ndarray:
        columns = tap_view(p, window).swapaxes(3, 4).reshape(len(window), p.groups, p.terms, count)
        # Always a fresh layout: BLAS picks its kernel, and so its rounding, by the strides.
        columns, matrix = np.ascontiguousarray(columns), weight.reshape(p.groups, p.c_out, p.terms)
        block = sum_block(p.terms)
        total = matrix[..., :block] @ columns[:, :, :block]
        for first in range(block, p.terms, block):
            total += matrix[..., first : first + block] @ columns[:, :, first : first + block]
        return total
