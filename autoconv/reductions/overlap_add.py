"""The sums of a scatter: each sample's products are added to the outputs that they land on.

Arrays have the axes of `records.OverlapAddOperands`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .. import machine
from ..kernels.records import OverlapAddJob
from ..problem import FLOAT32, FLOAT64, Problem, ceil_div, split
from ..runtime.launcher import launcher, tasks_wanted
from ..strategies.base import evenly

Adder = Callable[[np.ndarray, np.ndarray, np.ndarray], object]  # of products, sums and bias

LONGEST_RUNNING_SUM = 512  # as in `direct`; longer ones are made in a wider type
ROWS_IN_CACHE = 8  # which may all fall in one set of the cache
CYCLES_A_VECTOR, CYCLES_A_NUMBER, CYCLES_AN_OUTPUT, CYCLES_A_CALL = 2.0, 0.9, 0.15, 20.0
NUMPY_CYCLES_A_PRODUCT, NUMPY_CYCLES_A_ROW, NUMPY_CYCLES_A_CALL = 3.0, 30.0, 5000.0


def sum_dtype(p: Problem) -> np.dtype:
    dtype = np.promote_types(p.dtype, FLOAT32)
    if min(p.length, split(p.taps, p.stride, p.dilation).taps) <= LONGEST_RUNNING_SUM:
        return dtype
    return np.promote_types(dtype, FLOAT64 if np.finfo(dtype).bits == 32 else np.longdouble)


def _has_kernel(p: Problem, sums: np.dtype) -> bool:
    return sums in (FLOAT32, FLOAT64) and sums == np.promote_types(p.dtype, FLOAT32)


def _rows_together(p: Problem) -> int:
    fitting = machine.profile().overlapped_sums // (p.outputs * p.dtype.itemsize)
    return evenly(p.c_out, max(ROWS_IN_CACHE, fitting))


def cycles(p: Problem, sums: np.dtype) -> float:
    samples = p.batch * p.groups * p.length
    if not _has_kernel(p, sums):
        a_row = NUMPY_CYCLES_A_ROW + NUMPY_CYCLES_A_PRODUCT * p.taps
        return samples * p.c_out * a_row + NUMPY_CYCLES_A_CALL * p.length
    vectors, rest = divmod(p.taps, machine.isa().lanes(sums.itemsize))
    a_row = CYCLES_A_VECTOR * (vectors + rest.bit_count())
    if p.dilation > 1 or p.channels_last_output:
        a_row = CYCLES_A_VECTOR + CYCLES_A_NUMBER * p.taps
    calls = ceil_div(p.c_out, _rows_together(p))
    a_sample = p.c_out * a_row + CYCLES_A_CALL * calls
    return samples * a_sample + CYCLES_AN_OUTPUT * p.results


@np.errstate(all="ignore")
def _add_in_numpy(
    p: Problem, accumulate: bool, products: np.ndarray, sums: np.ndarray, bias: np.ndarray
) -> None:
    if not accumulate:
        sums[...] = bias[..., None]
    for sample in range(p.length):
        origin = sample * p.stride - p.pad_left
        cropped = max(0, ceil_div(-origin, p.dilation))
        places = sums[..., origin + cropped * p.dilation :: p.dilation]
        kept = products[..., sample, cropped : cropped + places.shape[-1]]
        places[..., : kept.shape[-1]] += kept


def adder(p: Problem, sums: np.dtype, accumulate: bool, threads: int) -> Adder:
    """Adds onto the bias or, with `accumulate`, onto the sums so far."""
    if not _has_kernel(p, sums):
        return partial(_add_in_numpy, p, accumulate)
    work, signals, rows = cycles(p, sums), p.batch * p.groups, _rows_together(p)
    together = ceil_div(signals, tasks_wanted(work, threads)) if rows == p.c_out else 1
    job = OverlapAddJob(signals=together, rows=rows, accumulate=int(accumulate))
    tasks = ceil_div(signals, together) * ceil_div(p.c_out, rows)
    return launcher("overlap_add.task", p._replace(dtype=sums), job, tasks, work, threads)
