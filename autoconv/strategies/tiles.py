"""What `winograd` and `spectral` share: planning the fused pipeline for a bilinear algorithm."""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache

import numpy as np

from .. import machine
from ..kernels.bilinear import ALGORITHMS
from ..kernels.layouts import TiledJob, TileWeightsJob
from ..problem import Problem, ceil_div, round_up, split
from ..runtime import linker
from ..runtime.launcher import Scratch, launcher, odd_lines, tasks_wanted
from ..runtime.memory import allocator
from .base import (
    LARGEST_PACKING,
    LARGEST_SCRATCH,
    Plan,
    Strategy,
    Work,
    beyond,
    sum_block,
    traffic,
    work_of,
)
from .direct import bands, evenly, tile_cycles
from .guard import GuardedPlan, guarded_phases, transformable

STAGED = 12 << 10  # bytes of lines on their way in or out


@cache
def _weight_matrix(family: str, size: int, taps: int, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(ALGORITHMS[family](size).weight_matrix(taps), dtype)


@lru_cache(64)
def _term_offsets(terms: int, lanes: int, width: int) -> np.ndarray:
    return np.arange(lanes, width + 1, lanes)[:, None] * np.arange(terms)


class Tiles(Strategy):
    """A subclass names the algorithm and says what it costs."""

    safe_octaves: int  # see `layouts.Phases`
    sum_block: int
    transform_cycles: float  # for one vector of tiles, either way

    def __init__(self, family: str, size: int, most_taps: int) -> None:
        self.name, self.size, self.most_taps = f"{family}:{size}", size, most_taps
        self.products = ALGORITHMS[family](size).products

    @lru_cache(1024)  # noqa: B019 - strategies last as long as the process
    def pieces(self, taps: int) -> tuple[int, int]:
        """Into how many pieces, of how many taps, a phase is cut for the fewest products."""
        fewest = ceil_div(taps, self.most_taps)
        most = max(fewest, ceil_div(2 * taps, self.size))
        counts = {fewest, most, (fewest + most) // 2, max(fewest, most - 1)}
        count = min(sorted(counts), key=lambda n: n / (self.size + 1 - ceil_div(taps, n)))
        return ceil_div(taps, ceil_div(taps, count)), ceil_div(taps, count)

    def applies(self, p: Problem) -> bool:
        if not transformable(p):
            return False
        phases, _, _, taps, _ = split(p.taps, p.stride, p.dilation)
        row_bytes = self.products * self.pieces(taps)[0] * phases * p.c_in * p.dtype.itemsize
        return (
            row_bytes * p.groups * p.c_out <= LARGEST_PACKING and 96 * row_bytes <= LARGEST_SCRATCH
        )

    def work(self, p: Problem) -> Work:
        itemsize = p.dtype.itemsize
        lanes = machine.isa().lanes(itemsize)
        phases, residues, step, taps, _ = split(p.taps, p.stride, p.dilation)
        pieces, piece_taps = self.pieces(taps)
        hop, terms = self.size + 1 - piece_taps, pieces * phases * p.c_in
        lines = p.batch * min(residues, p.outputs)
        vectors = ceil_div(lines * ceil_div(p.outputs, residues * hop), lanes)
        blocks, channels = ceil_div(vectors, 6), p.groups * p.c_out
        weight_bytes = self.products * channels * terms * itemsize
        scattered = hop * (1 if step == 1 else 3)
        return Work(
            8000,
            p.groups * self.products * terms * tile_cycles(p.c_out, vectors),
            p.groups
            * (vectors * terms * (self.transform_cycles + scattered) + 10 * lines * p.c_in),
            channels * (vectors * (self.transform_cycles + scattered) + 10 * lines),
            p.groups * (blocks * (600 + self.products * (30 + 8 * p.c_out)) + 200 * lines),
            *traffic(p, weight_bytes, blocks),
            channels * (terms * piece_taps * (0.6 + self.products / (2 * lanes)) + 80 * pieces),
            beyond(weight_bytes, machine.l2_bytes()) / 4,
            10_000,
        )

    def plan(self, p: Problem, threads: int) -> Plan:
        return TiledPlan(self, p, threads)


def _fullest(unit: int, units: int, width: int, tile: int) -> int:
    """How many of `units` sets of `unit` tiles make a block of about `width` that wastes least."""
    if unit * units <= width + width // 2:
        return units
    counts = [max(1, (width + extra) // unit) for extra in (0, tile, 2 * tile)]

    def lanes_used(count: int) -> int:
        whole, rest = divmod(units, count)
        return whole * round_up(count * unit, tile) + round_up(rest * unit, tile)

    least = min(map(lanes_used, counts))
    return next(count for count in counts if lanes_used(count) <= 1.04 * least)


class TiledPlan(GuardedPlan):
    def __init__(self, strategy: Tiles, p: Problem, threads: int) -> None:
        isa, itemsize, l2 = machine.isa(), p.dtype.itemsize, machine.l2_bytes()
        lanes, band, products = isa.lanes(itemsize), isa.tile_rows, strategy.products
        phases = guarded_phases(p, strategy.safe_octaves)
        pieces, piece_taps = strategy.pieces(phases.taps)
        hop, terms = strategy.size + 1 - piece_taps, pieces * phases.phases * p.c_in
        self.strategy, self.work, self.packing = (
            strategy,
            work_of(strategy, p),
            (strategy.name, itemsize),
        )
        self.phases, self.pieces, self.piece_taps = phases.phases, pieces, piece_taps

        # Wide blocks reread the weights less often; narrow ones keep their tiles in cache.
        tile = isa.tile_columns(band) * lanes
        lane_bytes = products * terms * itemsize
        weights_stay = lane_bytes * p.c_out <= l2 // 2
        width = (
            max(tile, round_up(1024 // itemsize // hop, tile)) if weights_stay else 192 // itemsize
        )
        width = round_up(width, tile)
        items, tiles = 1, ceil_div(p.outputs, phases.residues * hop)
        all_residues = residues = min(phases.residues, p.outputs)
        all_tiles = tiles
        if residues > 2 * width:
            tiles, residues = 1, _fullest(1, residues, width, tile)
        elif residues * tiles > 2 * width or p.batch == 1:
            tiles = _fullest(residues, tiles, width, tile)
        else:
            items = _fullest(residues * tiles, p.batch, width, tile)
        width = round_up(items * tiles * residues, lanes)
        blocks = ceil_div(p.batch, items) * ceil_div(all_tiles, tiles)
        blocks *= p.groups * ceil_div(all_residues, residues)

        rows = l2 // 4 // (products * width * itemsize)
        if lane_bytes * width > l2 // 2:  # each set of rows rereads the tiles from afar
            rows = max(rows, 48)
        rows = min(rows, ceil_div(p.c_out * blocks, tasks_wanted(self.work.cycles, threads)))
        rows = min(p.c_out, evenly(p.c_out, rows, band))

        line_step = tiles * hop + max(pieces * piece_taps, strategy.size) + 3
        plane = odd_lines(items * residues * line_step, itemsize)
        staged = max(1, STAGED // (plane * itemsize))
        channels = min(p.c_in, round_up(ceil_div(staged, phases.phases), 4))
        rows_staged = min(rows, round_up(staged, max(4, min(p.interleave, 16))))
        u_step, z_step = odd_lines(terms * width, itemsize), odd_lines(rows * width, itemsize)
        scratch = Scratch()
        scratch.take(max(channels * phases.phases, rows_staged) * plane)
        job = TiledJob(
            phases,
            linker.address("transforms.forward", itemsize, strategy.family, strategy.size),
            linker.address("transforms.inverse", itemsize, strategy.family, strategy.size),
            *bands(p.c_out, itemsize),
            sum_block(terms, strategy.sum_block),
            products,
            hop,
            pieces,
            piece_taps,
            items,
            tiles,
            residues,
            rows,
            channels,
            rows_staged,
            line_step,
            plane,
            width,
            _term_offsets(terms, lanes, width),
            scratch.take(plane),
            scratch.take(2 * width),
            scratch.take(products * u_step),
            u_step,
            scratch.take(products * z_step),
            z_step,
        )
        tasks = blocks * ceil_div(p.c_out, rows)
        launch = launcher("tiled.task", p, job, tasks, self.work.cycles, threads, scratch.size)
        super().__init__(p, threads, launch)

    @cached_property
    def _transformer(self) -> tuple[Callable[..., int], Callable[[], np.ndarray]]:
        p, products = self.problem, self.strategy.products
        itemsize, channels, terms = (
            p.dtype.itemsize,
            p.groups * p.c_out,
            self.pieces * self.phases * p.c_in,
        )
        rows = evenly(channels, 2 * STAGED // (self.piece_taps * terms * itemsize))
        line_step = odd_lines(rows * terms, itemsize)
        sizes = products, self.phases, self.pieces, self.piece_taps, rows, line_step
        job = TileWeightsJob(
            *bands(products, itemsize), *sizes, np.arange(self.piece_taps) * line_step
        )
        tasks, cycles = ceil_div(channels, rows), self.work.packing + self.work.packing_memory
        scratch = self.piece_taps * line_step
        return (
            launcher("tiled.weights_task", p, job, tasks, cycles, self.threads, scratch),
            allocator((products, odd_lines(channels * terms, itemsize)), p.dtype),
        )

    def transform_weights(self, weight: np.ndarray) -> tuple[np.ndarray, ...]:
        launch, allocate = self._transformer
        strategy, transformed = self.strategy, allocate()
        matrix = _weight_matrix(strategy.family, strategy.size, self.piece_taps, self.problem.dtype)
        launch(weight, transformed, matrix)
        return (transformed,)
