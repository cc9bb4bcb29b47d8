"""NumPy broadcasting over batch, channels and taps. It needs no compiler, and takes any float."""

import numpy as np

from ..problem import Problem
from .base import Work
from .blockwise import BlockwiseStrategy, tap_view


class Broadcast(BlockwiseStrategy):
    name = "broadcast"

    def elements_an_output(self, p: Problem) -> int:
        return super().elements_an_output(p) + p.groups * p.terms * (p.c_out + 1)

    def applies(self, p: Problem) -> bool:
        return p.dtype.char not in "fd" or super().applies(p)  # no other takes longdouble

    def work(self, p: Problem) -> Work:
        return self.copying(p, 3)._replace(arithmetic=p.results * (3.0 * p.terms + 60))

    def convolve(
        self, p: Problem, window: np.ndarray, weight: np.ndarray, count: int
    ) -> np.ndarray:
        read = tap_view(p, window).swapaxes(2, 3).reshape(len(window), p.groups, 1, count, p.terms)
        # Along a contiguous last axis NumPy sums pairwise, which keeps long sums accurate.
        products = np.multiply(read, weight.reshape(p.groups, p.c_out, 1, p.terms), order="C")
        return products.sum(axis=-1)
