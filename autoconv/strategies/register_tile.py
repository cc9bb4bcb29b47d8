"""The register tile as plans see it: its kernels and its cost."""

from functools import lru_cache

import numpy as np

from .. import machine
from ..kernels.records import CELL, Bands
from ..runtime import linker

FMAS_A_CYCLE = 2
FMA_LATENCY = 4.0  # cycles; a tile with few sums waits for each
A_LOAD = 0.8  # cycles for a vector that serves only a few rows
LONG_RUN = 8  # vectors, which is enough to hide the latency


@lru_cache(1024)
def bands(rows: int, itemsize: int, sum_block: int) -> Bands:
    """Kernels for the full bands among `rows` channels, and for the rows left over."""
    full = machine.isa().tile_rows
    heights = min(rows, full), rows % full or full
    first, last = (linker.address("register_tile.band", itemsize, height) for height in heights)
    return Bands(full=first, last=last, sum_block=sum_block)


def tile_cycles(rows: int, vectors: float) -> float:
    """Cycles a term for `rows` channels by `vectors`: bound by FMAs, loads or FMA latency."""
    full = machine.isa().tile_rows
    whole, rest = divmod(rows, full)
    cycles = whole * max(FMA_LATENCY, full * vectors / FMAS_A_CYCLE)
    if rest:
        cycles += max(FMA_LATENCY, rest * vectors / FMAS_A_CYCLE, A_LOAD * vectors)
    return cycles


def marked_cycles(marks: np.ndarray, rows: int, itemsize: int) -> float:
    """Cycles a term for the marked cells of one line. Each run of them starts with a part tile."""
    vectors = np.count_nonzero(marks) * CELL / machine.isa().lanes(itemsize)
    runs = np.count_nonzero(marks[1:] > marks[:-1]) + 1
    return float(runs * tile_cycles(rows, 0) + vectors * tile_cycles(rows, LONG_RUN) / LONG_RUN)
