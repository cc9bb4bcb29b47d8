"""What `winograd` and `spectral` share: planning the fused pipeline for a bilinear algorithm."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from .. import machine
from ..kernels.bilinear import ALGORITHMS
from ..kernels.records import TAKEN, Across, TiledJob, TileWeightsJob, Tiling
from ..lazy import cached_property
from ..problem import Problem, ceil_div, round_up, split
from ..runtime import linker
from ..runtime.launcher import Scratch, launcher, odd_lines, tasks_wanted
from ..runtime.memory import allocator
from . import costs
from .base import Plan, Work, evenly, sum_block, traffic, turning, work_of
from .guard import GuardedPlan, Transform, Transformed, guarded_phases
from .register_tile import FMAS_A_CYCLE, bands, tile_cycles

USUAL_WIDTH = 96  # tiles in a block with many terms
MANY_VECTORS = 4  # of residues, beside which a few left over cost little
RULE_1_OCTAVES = 10  # above eps
SUM_BLOCK = 256  # terms; short, since the inverse transform magnifies a sum's rounding
QUAD_OVERRUN = 3  # samples past a tile's end that its last transposed load may read
NEARLY_AS_FULL = 1.04  # a smaller block is taken if it fills at most so many times the lanes
LINE_BYTES = 1024  # of one channel's outputs in a block, where the weights stay in cache
ROW_BYTES = 192  # of one term's tiles, where they do not
ROWS_FOR_A_FAR_BLOCK = 48  # at least, where each set of rows rereads `u` from beyond level 2
STAGED_TOGETHER, MOST_PHASES_STAGED = 4, 16  # channels; whole sets of phases are stored sooner

# Counts for `Work`, in cycles.
VECTORS_A_BLOCK = 6  # of tiles, usually
GATHERING = 3  # times a plain copy's cost, for samples that are not neighbours
A_RUN = 10  # to start copying one channel's run of samples
A_PRODUCT, A_PRODUCT_ROW = 30, 8  # to start one of a block's matrix products, and each row of it
TURNING_A_WEIGHT, A_WEIGHT_PIECE = 0.6, 80
PACKING_CALL = 10_000


class Cut(NamedTuple):
    """How a kernel is divided to fit a tile."""

    phases: int
    pieces: int  # of a phase
    taps: int  # of a piece
    hop: int  # outputs of a tile
    terms: int  # of each product


class BlockSize(NamedTuple):
    items: int
    tiles: int
    residues: int


@cache
def weight_matrix(strategy: "Tiles", taps: int, dtype: np.dtype) -> np.ndarray:
    algorithm = ALGORITHMS[strategy.family](strategy.size)
    return np.ascontiguousarray(algorithm.weight_matrix(taps), dtype)


def _runs_across(p: Problem) -> bool:
    """Whether blocks have whole vectors of residues, which lie side by side."""
    lanes = machine.isa().lanes(p.dtype.itemsize)
    fills = p.dilation % lanes == 0 or p.dilation >= MANY_VECTORS * lanes
    ordinary = not p.channels_last_input and not p.channels_last_output
    return fills and ordinary and p.stride == 1 and p.outputs >= p.dilation


class Tiles(Transform):
    """A subclass names the algorithm and says what it costs."""

    safe_octaves: int  # see `records.Phases`
    transform_cycles: float  # for one vector of tiles, either way

    def __init__(self, family: str, size: int, most_taps: int) -> None:
        self.name, self.size, self.most_taps = f"{family}:{size}", size, most_taps
        self.products = ALGORITHMS[family](size).products

    @lru_cache(1024)  # noqa: B019 - strategies last as long as the process
    def _pieces(self, taps: int) -> tuple[int, int]:
        """Into how many pieces, of how many taps, a phase is cut for the fewest products."""
        fewest = ceil_div(taps, self.most_taps)
        most = max(fewest, ceil_div(2 * taps, self.size))
        counts = {fewest, most, (fewest + most) // 2, max(fewest, most - 1)}
        count = min(sorted(counts), key=lambda n: n / (self.size + 1 - ceil_div(taps, n)))
        return ceil_div(taps, ceil_div(taps, count)), ceil_div(taps, count)

    def cut(self, p: Problem) -> Cut:
        phases, _, _, taps, _ = split(p.taps, p.stride, p.dilation)
        pieces, taps = self._pieces(taps)
        return Cut(phases, pieces, taps, self.size + 1 - taps, pieces * phases * p.c_in)

    def line_step(self, cut: Cut, tiles: int) -> int:
        """Room for the samples of so many tiles, and for what their last quad overruns."""
        return tiles * cut.hop + max(cut.pieces * cut.taps, self.size) + QUAD_OVERRUN

    def kernels(self, module: str, itemsize: int) -> tuple[int, int]:
        """The addresses of the forward and the inverse transform."""
        forward, inverse = (
            linker.address(f"{module}.{way}", itemsize, self.family, self.size)
            for way in ("forward", "inverse")
        )
        return forward, inverse

    def idle_terms(self, p: Problem, cut: Cut) -> int:
        """How many terms at the end of the last product have no weight."""
        return 0

    def footprint(self, p: Problem) -> tuple[int, int]:
        row_bytes = self.products * self.cut(p).terms * p.dtype.itemsize
        return row_bytes * p.groups * p.c_out, USUAL_WIDTH * row_bytes

    def whole_work(self, p: Problem) -> Work:
        itemsize = p.dtype.itemsize
        lanes = machine.isa().lanes(itemsize)
        _, residues, step, _, _ = split(p.taps, p.stride, p.dilation)
        _, pieces, piece_taps, hop, terms = cut = self.cut(p)
        products = self.products * terms - self.idle_terms(p, cut)
        lines = p.batch * min(residues, p.outputs)
        vectors = ceil_div(lines * ceil_div(p.outputs, residues * hop), lanes)
        blocks, channels = ceil_div(vectors, VECTORS_A_BLOCK), p.groups * p.c_out
        weight_bytes = self.products * channels * terms * itemsize

        copying = hop * (1 if step == 1 or _runs_across(p) else GATHERING)
        a_vector = self.transform_cycles + copying  # of tiles, on its way in or out
        a_channel = A_RUN * (lines / lanes if _runs_across(p) else lines)
        turning_in, turning_out = turning(p)
        a_block = costs.A_BLOCK + self.products * (A_PRODUCT + A_PRODUCT_ROW * p.c_out)
        a_weight = TURNING_A_WEIGHT + self.products / (FMAS_A_CYCLE * lanes)
        return Work(
            call=costs.GUARDED_CALL,
            arithmetic=p.groups * products * tile_cycles(p.c_out, vectors),
            reading=p.groups * (vectors * terms * a_vector + a_channel * p.c_in) + turning_in,
            writing=channels * (vectors * a_vector + a_channel) + turning_out,
            steps=p.groups * (blocks * a_block + costs.A_SCREENED_LINE * lines),
            **traffic(p, weight_bytes, blocks),
            packing=channels * (terms * piece_taps * a_weight + A_WEIGHT_PIECE * pieces),
            packing_memory=costs.packing_memory(weight_bytes),
            packing_call=PACKING_CALL,
        )

    def whole_plan(self, p: Problem, threads: int) -> Plan:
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
    return next(count for count in counts if lanes_used(count) <= NEARLY_AS_FULL * least)


def block_of_tiles(
    p: Problem, cut: Cut, width: int, tile: int, unit: int = 1
) -> tuple[BlockSize, int]:
    """The items, tiles and residues of a block of about `width` tiles, and the number of blocks.

    The register tile takes `tile` of them at a time. Residues come in whole `unit`s.
    """
    apart = split(p.taps, p.stride, p.dilation).residues
    all_tiles, all_residues = ceil_div(p.outputs, apart * cut.hop), min(apart, p.outputs)
    items, tiles, residues = 1, all_tiles, all_residues
    if residues > 2 * width:
        tiles, residues = 1, _fullest(1, residues, width, tile)
    elif residues * tiles > width + width // 2:  # whatever the batch, which must not change bits
        tiles = _fullest(residues, tiles, width, tile)
    else:
        items = _fullest(residues * tiles, p.batch, width, tile)
    residues -= residues % unit
    blocks = ceil_div(p.batch, items) * ceil_div(all_tiles, tiles)
    return BlockSize(items, tiles, residues), blocks * p.groups * ceil_div(all_residues, residues)


def tiling_of(strategy: Tiles, p: Problem, block: BlockSize, rows: int, scratch: Scratch) -> Tiling:
    cut, (items, tiles, residues) = strategy.cut(p), block
    line_step, safe = strategy.line_step(cut, tiles), strategy.safe_octaves
    plane = odd_lines(items * residues * line_step, p.dtype.itemsize)
    return Tiling(
        split=guarded_phases(p, safe, RULE_1_OCTAVES - safe),
        products=strategy.products,
        hop=cut.hop,
        pieces=cut.pieces,
        piece_taps=cut.taps,
        last_terms=cut.terms - strategy.idle_terms(p, cut),
        items=items,
        tiles=tiles,
        residues=residues,
        rows=rows,
        line_step=line_step,
        plane=plane,
        peaks_at=scratch.take(plane),
        covered_at=scratch.take(2 * plane),
        taken_at=scratch.take_words(TAKEN * items * residues),
    )


def _across(strategy: Tiles, itemsize: int) -> Across:
    forward, inverse = strategy.kernels("channel_transforms", itemsize)
    return Across(
        transform=linker.address("across.transform_across", itemsize),
        finish=linker.address("across.finish_across", itemsize),
        forward=forward,
        inverse=inverse,
    )


class TiledPlan(GuardedPlan):
    def __init__(self, strategy: Tiles, p: Problem, threads: int) -> None:
        isa, profile, itemsize = machine.isa(), machine.profile(), p.dtype.itemsize
        lanes, products, l2 = isa.lanes(itemsize), strategy.products, profile.level_2
        self.strategy, self.work, self.cut = strategy, work_of(strategy, p), strategy.cut(p)
        self.packing = strategy.name, itemsize, p.open_ends
        phases, _, _, hop, terms = self.cut
        # Wide blocks reread the weights less often; narrow ones keep their tiles in cache.
        weights_stay = products * terms * p.c_out * itemsize <= l2 // 2
        tile = isa.tile_columns(isa.tile_rows) * lanes
        row_bytes = LINE_BYTES // hop if weights_stay else ROW_BYTES
        wanted = round_up(max(1, row_bytes // itemsize), tile)
        block, blocks = block_of_tiles(p, self.cut, wanted, tile, lanes if _runs_across(p) else 1)
        items, tiles, residues = block
        width = round_up(items * tiles * residues, lanes)

        rows = l2 // 4 // (products * width * itemsize)  # so that `z` takes a quarter of level 2
        if products * terms * width * itemsize > l2 // 2:
            rows = max(rows, ROWS_FOR_A_FAR_BLOCK)
        rows = min(rows, ceil_div(p.c_out * blocks, tasks_wanted(self.work.cycles, threads)))
        rows = min(p.c_out, evenly(p.c_out, rows, isa.tile_rows))

        plane = odd_lines(items * residues * strategy.line_step(self.cut, tiles), itemsize)
        room = profile.staged_runs if _runs_across(p) else profile.staged_lines
        planes = max(1, room // (plane * itemsize))
        channels = min(p.c_in, round_up(ceil_div(planes, phases), STAGED_TOGETHER))
        whole_sets = max(STAGED_TOGETHER, min(p.interleave, MOST_PHASES_STAGED))
        rows_staged = min(rows, round_up(planes, whole_sets))
        u_step, z_step = odd_lines(terms * width, itemsize), odd_lines(rows * width, itemsize)
        scratch = Scratch()
        scratch.take(max(channels * phases, rows_staged) * plane)
        forward, inverse = strategy.kernels("time_transforms", itemsize)
        job = TiledJob(
            tiling=tiling_of(strategy, p, block, rows, scratch),
            forward=forward,
            inverse=inverse,
            across=_across(strategy, itemsize) if _runs_across(p) else Across(),
            bands=bands(p.c_out, itemsize, sum_block(terms, SUM_BLOCK)),
            channels=channels,
            rows_staged=rows_staged,
            width=width,
            offsets_at=scratch.take_words(terms),
            lanes_at=scratch.take_words(width),
            u_at=scratch.take(products * u_step),
            u_step=u_step,
            z_at=scratch.take(products * z_step),
            z_step=z_step,
        )
        tasks = blocks * ceil_div(p.c_out, rows)
        launch = launcher("time_tiles.task", p, job, tasks, self.work.cycles, threads, scratch.size)
        super().__init__(p, threads, launch)

    @cached_property
    def _transformer(self) -> tuple[Callable[..., int], Callable[[], np.ndarray]]:
        p, products = self.problem, self.strategy.products
        itemsize, channels = p.dtype.itemsize, p.groups * p.c_out
        phases, pieces, piece_taps, _, terms = self.cut
        rows = evenly(
            channels, 2 * machine.profile().staged_lines // (piece_taps * terms * itemsize)
        )
        line_step = odd_lines(rows * terms, itemsize)
        job = TileWeightsJob(
            bands=bands(products, itemsize, piece_taps),
            products=products,
            phases=phases,
            pieces=pieces,
            piece_taps=piece_taps,
            rows=rows,
            line_step=line_step,
            offsets=np.arange(piece_taps) * line_step,
        )
        tasks, cycles = ceil_div(channels, rows), self.work.packing + self.work.packing_memory
        scratch = piece_taps * line_step
        return (
            launcher("time_tiles.weights_task", p, job, tasks, cycles, self.threads, scratch),
            allocator((products, odd_lines(channels * terms, itemsize)), p.dtype),
        )

    def transform_weights(self, weight: np.ndarray, bias: np.ndarray) -> Transformed:
        launch, allocate = self._transformer
        transformed = allocate()
        launch(weight, transformed, weight_matrix(self.strategy, self.cut.taps, weight.dtype))
        return Transformed(transformed, bias)
