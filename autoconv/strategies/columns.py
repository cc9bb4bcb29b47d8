"""Output channels as the columns of the register tile: their blocks, weights and bias."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .. import machine
from ..kernels.records import Columns, ColumnWeightsJob
from ..problem import Problem, ceil_div, round_up
from ..runtime import linker
from ..runtime.launcher import launcher, odd_lines
from ..runtime.memory import allocator
from .base import evenly

MOST_VECTORS = 4  # across a register tile
MOST_HEIGHT = 12  # a row takes an address register


class Shape(NamedTuple):
    width: int  # columns in a block
    height: int  # rows of the register tile
    cycles: float  # for one term of one row, across all blocks


@lru_cache(256)
def column_shape(c_out: int, itemsize: int) -> Shape:
    isa = machine.isa()
    lanes = isa.lanes(itemsize)
    vectors = ceil_div(c_out, lanes)
    across = evenly(vectors, MOST_VECTORS if isa.registers > 16 else 2)
    height = min((isa.registers - 1 - across) // across, MOST_HEIGHT)
    # Two multiplications start in a cycle, but a lone vector needs a load for each.
    return Shape(across * lanes, height & -2, max(round_up(vectors, across) / 2, 0.7))


def columns_job(p: Problem, sum_block: int) -> Columns:
    itemsize, (width, height, _) = p.dtype.itemsize, column_shape(p.c_out, p.dtype.itemsize)
    vectors = width // machine.isa().lanes(itemsize)
    return Columns(
        width=width,
        height=height,
        stack=linker.address("register_tile.stack", itemsize, height, vectors),
        half_stack=linker.address("register_tile.stack", itemsize, height // 2, vectors),
        sum_block=sum_block,
        zeros=np.zeros(width, p.dtype),
    )


def column_bias(p: Problem, bias: np.ndarray | None) -> np.ndarray:
    width = column_shape(p.c_out, p.dtype.itemsize).width
    padded = np.zeros((p.groups, ceil_div(p.c_out, width) * width), p.dtype)
    if bias is not None:
        by_phase = bias[: p.groups * p.c_out].reshape(p.groups, -1, p.interleave).swapaxes(1, 2)
        padded[:, : p.c_out] = by_phase.reshape(p.groups, -1)
    return padded


def weight_packer(
    p: Problem, job: ColumnWeightsJob, terms: int, cycles: float, threads: int
) -> Callable[..., np.ndarray]:
    """A function from weights, and any matrix that transforms them, to their packed form."""
    itemsize, blocks = p.dtype.itemsize, p.groups * ceil_div(p.c_out, job.width)
    channels = evenly(p.c_in, machine.profile().turned_weights // (p.taps * job.width * itemsize))
    tasks, scratch = blocks * ceil_div(p.c_in, channels), channels * p.taps * job.width
    job = job._replace(channels=channels)
    launch = launcher("columns.weights_task", p, job, tasks, cycles, threads, scratch)
    shape = blocks, max(1, job.products), odd_lines(terms * job.width, itemsize)
    allocate = allocator(shape, p.dtype, aligned=True)

    def pack(weight: np.ndarray, *matrix: np.ndarray) -> np.ndarray:
        packed = allocate()
        launch(weight, packed, *matrix)
        return packed

    return pack
