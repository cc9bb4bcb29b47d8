"""Register tiles with vectors along time: the plain sum at the speed of a matrix product.

It wins where a transform has too few channels to repay it, and it is the guard's way of redoing
outputs. Weights are read where they lie, so `conv1d` pays nothing to pack them.
"""

from collections.abc import Callable
from functools import lru_cache
from math import gcd

import numpy as np

from .. import machine
from ..kernels.layouts import DirectJob
from ..problem import Problem, ceil_div, round_up
from ..runtime import linker
from ..runtime.launcher import Scratch, launcher, odd_lines, tasks_wanted
from .base import PlainPlan, Plan, Strategy, Work, sum_block, traffic, work_of

MOST_TERMS = 1 << 24  # two levels of sums hold the accuracy rules up to here
L1_PANEL = 20 << 10  # bytes
WIDEST = 8 << 10  # bytes of one row of outputs
MOST_TAPS = 2048  # packed at a time


@lru_cache(1024)
def bands(rows: int, itemsize: int) -> tuple[int, int]:
    """Kernels for the full bands among `rows` channels, and for the rows left over."""
    full = machine.isa().tile_rows
    heights = min(rows, full), rows % full or full
    first, last = (linker.address("tile.band", itemsize, height) for height in heights)
    return first, last


def tile_cycles(rows: int, vectors: float) -> float:
    """Cycles a term for `rows` channels by `vectors`: bound by FMAs, loads or FMA latency."""
    full = machine.isa().tile_rows
    whole, rest = divmod(rows, full)
    cycles = whole * max(4.0, full * vectors / 2)
    return cycles + (max(4.0, rest * vectors / 2, 0.8 * vectors) if rest else 0.0)


def evenly(total: int, most: int, unit: int = 1) -> int:
    """The size, a multiple of `unit`, that divides `total` evenly into parts of about `most`."""
    return round_up(ceil_div(total, ceil_div(total, max(most, unit))), unit)


@lru_cache(256)
def _offsets(channels: int, taps: int, phases: int, line_step: int, shift: int) -> np.ndarray:
    """Where in a panel each term's samples start."""
    within = [k % phases * line_step + k // phases * shift for k in range(taps)]
    starts = range(0, channels * phases * line_step, phases * line_step)
    if channels * taps <= 256:  # NumPy would take longer to get going
        return np.array([start + offset for start in starts for offset in within])
    return np.add.outer(starts, within)


def direct_launcher(p: Problem, threads: int, only_marked: bool = False) -> Callable[..., int]:
    isa, itemsize = machine.isa(), p.dtype.itemsize
    lanes, band = isa.lanes(itemsize), isa.tile_rows
    tile = isa.tile_columns(min(p.c_out, band)) * lanes
    cycles = work_of(DIRECT, p).cycles
    wanted = tasks_wanted(cycles, threads)

    # A panel that many bands sweep may fill part of level 2; otherwise it should stay in level 1.
    reused = p.c_out > 2 * band
    room = (machine.l2_bytes() * 3 // 8 if reused else L1_PANEL) // itemsize
    phases = min(p.stride // gcd(p.stride, p.dilation), p.taps)
    narrowest = max(tile, 768 // itemsize if reused else min(p.span // p.stride, 1024))
    width = max(narrowest, min(room // (p.c_in * phases), WIDEST // itemsize))
    width = evenly(p.outputs, width, tile)

    rows, signals = p.c_out, p.batch * p.groups
    if p.interleave > 1 or p.c_out * width * itemsize > 1 << 20:  # what may have to be staged
        rows = evenly(p.c_out, (machine.l2_bytes() // 4) // (width * itemsize), 4 * band)
    lacking = ceil_div(wanted, signals * ceil_div(p.outputs, width))
    if lacking > 1:  # splitting rows repeats the packing, and splitting time rereads the weights
        rows = min(rows, evenly(p.c_out, max(ceil_div(p.c_out, lacking), 8 * band), band))
        lacking = ceil_div(wanted, signals * ceil_div(p.c_out, rows))
        width = min(width, evenly(p.outputs, ceil_div(p.outputs, lacking), tile))
        lacking = ceil_div(wanted, signals * ceil_div(p.outputs, width))
        rows = min(rows, evenly(p.c_out, ceil_div(p.c_out, lacking), band))
    rows, width = min(rows, p.c_out), min(width, round_up(p.outputs, lanes))

    shift = phases * p.dilation // p.stride  # between the taps that share a line
    taps = min(p.taps, MOST_TAPS, max(1, 4 * room // min(width, max(1, shift))))
    if shift > width or phases > min(taps, 2 * room // width):  # then each tap has its own line
        phases = taps = evenly(p.taps, min(taps, max(16, room // width)))
    elif taps < p.taps:
        taps -= taps % phases
    line_step = odd_lines(width + (taps - 1) // phases * shift, itemsize)
    per_channel = phases * line_step
    channels = groups = 1
    if taps == p.taps:
        channels = evenly(p.c_in, min(room // per_channel, 4 * MOST_TAPS // taps))
        if channels == p.c_in and rows == p.c_out:
            fitting = room // (p.c_in * per_channel)
            groups = evenly(p.groups, min(fitting, signals // wanted))

    tasks = ceil_div(p.groups, groups) * ceil_div(p.outputs, width) * ceil_div(p.c_out, rows)
    items = max(1, min(p.batch, p.batch * tasks // (4 * wanted)))
    scratch, staged_step = Scratch(), odd_lines(width, itemsize)
    scratch.take(groups * channels * per_channel)
    job = DirectJob(
        items,
        groups,
        width,
        rows,
        *bands(p.c_out, itemsize),
        sum_block(p.terms),
        channels,
        taps,
        phases,
        line_step,
        _offsets(channels, taps, phases, line_step, shift),
        scratch.take(groups * rows * staged_step),
        staged_step,
        int(only_marked),
    )
    tasks *= ceil_div(p.batch, items)
    return launcher("direct.task", p, job, tasks, cycles, threads, scratch.size)


class Direct(Strategy):
    name = "direct:time"

    def applies(self, p: Problem) -> bool:
        return p.terms <= MOST_TERMS

    def work(self, p: Problem) -> Work:
        isa = machine.isa()
        vectors, signals = ceil_div(p.outputs, isa.lanes(p.dtype.itemsize)), p.batch * p.groups
        phases = min(p.stride // gcd(p.stride, p.dilation), p.taps)
        lines = signals * p.c_in * phases
        halo = min(p.span // p.stride / p.outputs, p.taps / phases)
        band_count = signals * ceil_div(p.c_out, isa.tile_rows)
        weight_bytes = p.groups * p.c_out * p.terms * p.dtype.itemsize
        return Work(
            3000,
            signals * p.terms * tile_cycles(p.c_out, vectors),
            lines * (vectors * (1 + halo) * (1.5 if p.stride == 1 else 4) + 8),
            signals * p.c_out * vectors * (1.5 if p.interleave == 1 else 5),
            60.0 * band_count + 150.0 * p.batch * (1 + p.groups / 8),
            *traffic(p, weight_bytes, p.batch * ceil_div(p.outputs, 256)),
        )

    def plan(self, p: Problem, threads: int) -> Plan:
        return PlainPlan(p.dtype, direct_launcher(p, threads))


DIRECT = Direct()
