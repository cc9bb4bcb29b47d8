"""A transposed convolution by its definition: multiply each sample by every tap, then add."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..problem import FLOAT32, FLOAT64, Problem, split
from ..runtime.arrays import native
from ..strategies.base import Weights
from ..strategies.blockwise import BLOCK_ELEMENTS
from . import Planner

LONGEST_RUNNING_SUM = 256


def child(p: Problem, samples: int) -> Problem:
    """The products of `samples` with all taps: the weights are the signal, read as they lie."""
    length = p.c_out * p.taps
    return Problem(1, p.groups, p.c_in, p.batch * samples, length, length, 1, dtype=p.dtype)


def is_cheaper(p: Problem) -> bool:
    """Whether one call has too few samples to repay rearranging the weights."""
    few = p.batch * p.length <= min(p.c_in // 8, 128) and p.taps <= 16 * p.stride
    return few and p.dtype.kind == "f" and p.c_out * p.terms >= 1 << 15 and p.dilation == 1


def _products(p: Problem, planner: Planner, x: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Sums over input channels, as (group, item, output channel, sample, tap)."""
    count = x.shape[2]
    problem = child(p, count)._replace(dtype=signal.dtype)
    rows = x.reshape(p.batch, p.groups, p.c_in, count).transpose(1, 0, 3, 2)
    products = np.empty((1, p.groups * problem.c_out, problem.outputs), signal.dtype)
    plan = planner(problem)
    plan.run(signal, plan.pack(rows.reshape(-1, p.c_in, 1), None), products)
    return products.reshape(p.groups, p.batch, count, p.c_out, p.taps).swapaxes(2, 3)


def _add(p: Problem, total: np.ndarray, products: np.ndarray) -> None:
    """In as few steps as can be, each of products that never meet."""
    phases, _, _, taps, _ = split(p.taps, p.stride, p.dilation)
    steps = *total.strides[:3], p.stride * total.itemsize, p.dilation * total.itemsize
    places = as_strided(total, products.shape, steps)
    if products.shape[3] < taps:
        for sample in range(products.shape[3]):
            places[..., sample, :] += products[..., sample, :]
    else:
        for tap in range(0, p.taps, phases):
            places[..., tap : tap + phases] += products[..., tap : tap + phases]


@np.errstate(all="ignore")
def scatter(p: Problem, planner: Planner, x: np.ndarray, weights: Weights, y: np.ndarray) -> None:
    """`p.pad_left` is what is cropped."""
    wide = dtype = np.promote_types(p.dtype, FLOAT32)
    if split(p.taps, p.stride, p.dilation).taps > LONGEST_RUNNING_SUM:
        wide = np.promote_types(dtype, FLOAT64 if np.finfo(dtype).bits == 32 else np.longdouble)
    left = max(0, -p.pad_left)
    length = left + max((p.length - 1) * p.stride + p.span, p.pad_left + p.outputs)
    total = np.zeros((p.groups, p.batch, p.c_out, length), wide)
    signal = native(weights.weight, dtype).reshape(1, p.groups * p.c_in, -1)
    width = max(1, BLOCK_ELEMENTS // (p.batch * p.groups * p.c_out * p.taps))
    for start in range(0, p.length, width):
        products = _products(p, planner, x[..., start : start + width], signal)
        _add(p, total[..., left + start * p.stride :], products)
    kept = total[..., left + p.pad_left :][..., : p.outputs].swapaxes(0, 1).reshape(y.shape)
    y[...] = kept if weights.bias is None else kept + weights.bias[:, None]
