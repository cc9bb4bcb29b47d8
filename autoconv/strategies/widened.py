"""Outputs of a float32 problem, solved again by overlap-save in float64.

Its error is so much smaller that whole numbers can be rounded and most small outputs stand, and
its own guard sees to the rest. Unlike partitions, it shares each transform between channels.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import machine
from ..kernels.records import MOST_BLOCKS
from ..problem import FLOAT32, FLOAT64, Problem, ceil_div, split
from ..runtime.arrays import contiguous, empty
from .base import Plan, Weights
from .stretches import samples_read, window_for
from .windows import store

if TYPE_CHECKING:
    from .fft import Fft

RATIOS = 2, 4, 8  # of block size to kernel length
START_CYCLES = 400_000  # Python's share of choosing, planning and packing
STRETCH_CYCLES = 60_000  # and of each stretch
CONVERSION_CYCLES = 0.5  # for a sample or a result
SMALL_OUTPUTS = 2.6  # times the work, unless numbers are whole: the guard then has outputs to redo
GLANCE = 64  # values of a line, to guess whether all are whole


class Widening(NamedTuple):
    """How to solve a run of outputs."""

    cycles: float
    strategy: "Fft"
    hop: int  # the outputs of one block


def _child(p: Problem, length: int, outputs: int, pad_left: int = 0) -> Problem:
    """One item and group in float64, stored plainly."""
    sizes = p.c_in, p.c_out, length, outputs, p.taps, p.stride, p.dilation, pad_left
    return Problem(1, 1, *sizes, open_ends=p.open_ends, dtype=FLOAT64)


def _width(p: Problem, hop: int, threads: int) -> int:
    """The outputs of a stretch: whole blocks, and enough to share each pass over the weights."""
    in_cache = machine.profile().widened_stretch // FLOAT64.itemsize
    fitting = in_cache // (hop * (p.c_in * p.stride + p.c_out))
    return hop * threads * max(fitting, min(MOST_BLOCKS, p.c_in * p.c_out))


def can_widen(p: Problem) -> bool:
    return p.dtype == FLOAT32


@lru_cache(64)
def _cheapest(p: Problem, outputs: int) -> Widening:
    """For so many outputs of one item and group, of a problem that a transform applies to."""
    from .fft import Fft  # whose plans are repaired by this module

    child = _child(p, samples_read(p, outputs), outputs)
    _, residues, _, taps, _ = split(p.taps, p.stride, p.dilation)
    converting = CONVERSION_CYCLES * (p.c_in * child.length + p.c_out * outputs)

    def by(strategy: Fft) -> Widening:
        hop = residues * (strategy.size(child) - taps + 1)
        python = START_CYCLES + STRETCH_CYCLES * ceil_div(outputs, _width(p, hop, 1))
        return Widening(python + converting + sum(strategy.work(child)), strategy, hop)

    return min(map(by, map(Fft, RATIOS)), key=lambda widening: widening.cycles)


def _looks_whole(lines: np.ndarray) -> bool:
    some = lines[0, :, :: ceil_div(lines.shape[2], GLANCE)]
    return not np.count_nonzero(abs(some - np.rint(some)) > 0)


@np.errstate(all="ignore")
def widened_cycles(p: Problem, x: np.ndarray, weight: np.ndarray, outputs: range) -> float:
    """The cost of `solve_widened`, for the arrays of one item and group."""
    whole = _looks_whole(weight) and _looks_whole(window_for(p, x, outputs)[0])
    return _cheapest(p._replace(batch=1), len(outputs)).cycles * (1 if whole else SMALL_OUTPUTS)


@lru_cache(16)
def _plan(strategy: "Fft", child: Problem, threads: int) -> Plan:
    return strategy.plan(child, threads)


def _stretches(outputs: range, width: int, hop: int) -> Iterator[range]:
    """The last has a whole block too, or it would need the weights in another size."""
    for start in outputs[::width]:
        stop = min(start + width, outputs.stop)
        yield range(max(outputs.start, min(start, stop - hop)), stop)


def widened_weights(weight: np.ndarray, bias: np.ndarray) -> Weights:
    return Weights(contiguous(weight, FLOAT64), bias.astype(FLOAT64))


@np.errstate(all="ignore")
def solve_widened(
    p: Problem, x: np.ndarray, weights: Weights, y: np.ndarray, outputs: range, threads: int
) -> None:
    """Compute and store a run of outputs. The arrays are those of one item and group."""
    _, strategy, hop = _cheapest(p._replace(batch=1), len(outputs))
    for stretch in _stretches(outputs, _width(p, hop, threads), hop):
        window, pad_left = window_for(p, x, stretch)
        plan = _plan(strategy, _child(p, window.shape[2], len(stretch), pad_left), threads)
        results = empty((1, p.c_out, len(stretch)), FLOAT64)
        plan.run(contiguous(window, FLOAT64), weights.packed_for(plan), results)
        store(p, y, stretch.start, results)
