"""Channels-last arrays turned a block at a time, for a strategy that is slow on them."""

from collections.abc import Callable
from math import sqrt
from typing import Any

import numpy as np

from ..problem import Problem
from ..runtime.arrays import contiguous, copy
from .dtypes import Lowered

NANOSECONDS_A_BYTE = 0.09  # to turn it, on one thread
NANOSECONDS_A_BLOCK = 15_000  # in Python


class Turned(Lowered):
    kernels_a_block = 8  # a transform is of little use on fewer

    @classmethod
    def nanoseconds(cls, p: Problem, threads: int, of_child: Callable[[Problem], float]) -> float:
        """About how long it takes, given that for a child."""
        items, _, count = next(cls.blocks(p))
        batch = min(p.batch, items.stop)
        child = p._replace(
            channels_last_input=0, channels_last_output=0, batch=batch, outputs=count
        )
        child = child._replace(length=min(p.length, (count - 1) * p.stride + p.span))
        samples = batch * p.groups * p.c_in * child.length * p.channels_last_input
        turned = (samples + child.results * p.channels_last_output) * p.dtype.itemsize
        a_block = (
            NANOSECONDS_A_BLOCK + NANOSECONDS_A_BYTE * turned / sqrt(threads) + of_child(child)
        )
        return a_block * p.results / child.results

    def summary(self, x: np.dtype, weight: np.dtype) -> str:
        return "channels-last arrays turned"

    def solved_as(self, child: Problem, x: np.dtype, weight: np.dtype) -> Problem:
        return child._replace(channels_last_input=0, channels_last_output=0)

    def convolve(self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        if self.problem.channels_last_input:
            x = contiguous(x, x.dtype)
        if self.problem.channels_last_output:
            copy(y, self.solve(child, x, packed))
        else:
            self.solve(child, x, packed, y)
