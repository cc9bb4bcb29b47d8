"""`winograd` and `spectral` with vectors along channels.

They win on channels-last arrays, which they need not copy, and at wide dilations.
"""

from collections.abc import Callable
from math import gcd
from typing import Any

import numpy as np

from .. import machine
from ..kernels.records import ANY_TRAITS, BY_CHANNEL, ChannelTilesJob, ColumnWeightsJob
from ..lazy import cached_property
from ..outline import Outline
from ..problem import Problem, ceil_div, round_up, split
from ..runtime.launcher import (
    TASKS_A_THREAD,
    Scratch,
    launcher,
    odd_lines,
    tasks_wanted,
    useful_threads,
)
from ..runtime.steps import Steps
from ..runtime.threads import MOST_THREADS
from . import costs
from .base import Plan, Work, evenly, sum_block, traffic, turning, work_of
from .columns import column_bias, column_shape, columns_job, weight_packer
from .guard import GuardedPlan, Transform, Transformed
from .register_tile import FMAS_A_CYCLE, bands
from .tiles import (
    SUM_BLOCK,
    USUAL_WIDTH,
    BlockSize,
    Tiles,
    block_of_tiles,
    tiling_of,
    weight_matrix,
)

TILES = 48  # in a block
TURNED_TILES = 96  # where it moves runs of neighbouring residues, which must be long

# Counts for `Work`, in cycles.
UNSHUFFLED = 0.5  # of a transform along time, which also transposes
A_PEAK = 2  # at one position
A_REGISTER_TILE = 40.0  # to start it and to store it
TURNING_A_WEIGHT, STORING_A_WEIGHT = 0.5, 0.15  # before and after it is transformed
PACKING_CALL = 16_000


class ChannelTiles(Transform):
    """The algorithm of a strategy whose vectors run along time."""

    def __init__(self, along_time: Tiles) -> None:
        self.name, self.along_time = f"{along_time.name}:channels", along_time

    def stages(self, p: Problem) -> tuple[Outline, ...]:
        other = f"if weights are non-negative, whole or ignore channels: {self.along_time.name}"
        return Outline(other), *super().stages(p)

    def footprint(self, p: Problem) -> tuple[int, int]:
        tiles, width = self.along_time, column_shape(p.c_out, p.dtype.itemsize).width
        row_bytes = tiles.products * tiles.cut(p).terms * p.dtype.itemsize
        return row_bytes * p.groups * round_up(p.c_out, width), 2 * USUAL_WIDTH * row_bytes

    def tiles_wanted(self, p: Problem) -> int:
        in_place = p.channels_last_input and p.channels_last_output
        height = column_shape(p.c_out, p.dtype.itemsize).height
        return round_up(TILES if in_place or p.dilation == 1 else TURNED_TILES, height)

    def blocks_for(self, p: Problem, team: int) -> tuple[BlockSize, int]:
        """A block's size and their number, for so many threads.

        Where blocks are few and the weights stay in cache, they are cut shorter to share evenly.
        """
        cut, height = self.along_time.cut(p), column_shape(p.c_out, p.dtype.itemsize).height
        block, blocks = block_of_tiles(p, cut, self.tiles_wanted(p), height)
        weights_stay = self.footprint(p)[0] <= p.groups * machine.profile().level_2
        if team == 1 or blocks >= TASKS_A_THREAD * team or not weights_stay:
            return block, blocks
        all_tiles = ceil_div(p.outputs, split(p.taps, p.stride, p.dilation).residues * cut.hop)
        signals = blocks // ceil_div(all_tiles, block.tiles)
        stretches = round_up(blocks // signals, team // gcd(signals, team))
        unit = ceil_div(height // 2, block.items * block.residues)  # that fill the half tile
        tiles = min(block.tiles, round_up(ceil_div(all_tiles, stretches), unit))
        return block._replace(tiles=tiles), signals * ceil_div(all_tiles, tiles)

    def most_threads(self, p: Problem) -> tuple[int, int]:
        """A task is at least one block of tiles by one band of output channels."""
        width, (_, blocks) = (
            column_shape(p.c_out, p.dtype.itemsize).width,
            self.blocks_for(p, MOST_THREADS),
        )
        return blocks * ceil_div(p.c_out, width), super().most_threads(p)[1]

    def whole_work(self, p: Problem) -> Work:
        tiles, itemsize = self.along_time, p.dtype.itemsize
        lanes, (width, height, a_term) = (
            machine.isa().lanes(itemsize),
            column_shape(p.c_out, itemsize),
        )
        residues = split(p.taps, p.stride, p.dilation).residues
        phases, pieces, piece_taps, hop, terms = cut = tiles.cut(p)
        products = tiles.products * terms - tiles.idle_terms(p, cut)
        lines = p.batch * min(residues, p.outputs)
        count = lines * ceil_div(p.outputs, residues * hop)
        blocks, weight_bytes = ceil_div(count, self.tiles_wanted(p)), self.footprint(p)[0]
        register_tiles = tiles.products * ceil_div(count, height) * ceil_div(p.c_out, width)

        a_vector = UNSHUFFLED * tiles.transform_cycles + hop  # of one tile's channels, in or out
        inward = pieces * ceil_div(phases * p.c_in, lanes) * a_vector + A_PEAK * hop
        outward = ceil_div(p.c_out, lanes) * a_vector
        turning_in, turning_out = turning(p, along_channels=True)
        steps = A_REGISTER_TILE * register_tiles + costs.A_BLOCK * blocks
        a_tap = 1 / (FMAS_A_CYCLE * lanes) + TURNING_A_WEIGHT / tiles.products
        return Work(
            call=costs.GUARDED_CALL,
            arithmetic=p.groups * products * round_up(count, height) * a_term,
            reading=p.groups * count * inward + turning_in,
            writing=p.groups * count * outward + turning_out,
            steps=p.groups * (steps + costs.A_SCREENED_LINE * lines),
            **traffic(p, weight_bytes, blocks),
            packing=weight_bytes / itemsize * (piece_taps * a_tap + STORING_A_WEIGHT),
            packing_memory=costs.packing_memory(weight_bytes),
            packing_call=PACKING_CALL,
        )

    def whole_plan(self, p: Problem, threads: int) -> Plan:
        return ChannelTilesPlan(self, p, threads)


class ChannelTilesPlan(GuardedPlan):
    """Weights that need more of the guard than its peaks go to the plan along time."""

    def __init__(self, strategy: ChannelTiles, p: Problem, threads: int) -> None:
        tiles, itemsize = strategy.along_time, p.dtype.itemsize
        lanes, cut = machine.isa().lanes(itemsize), tiles.cut(p)
        self.tiles, self.cut, self.work = tiles, cut, work_of(strategy, p)
        self.packing = strategy.name, itemsize, p.open_ends
        columns = columns_job(p, sum_block(cut.terms, SUM_BLOCK))
        block, blocks = strategy.blocks_for(p, useful_threads(self.work.cycles, threads))
        lacking = ceil_div(tasks_wanted(self.work.cycles, threads), blocks)
        rows = evenly(p.c_out, ceil_div(p.c_out, lacking), columns.width)

        (items, count, residues), channels = block, cut.phases * p.c_in
        height = round_up(items * count * residues, columns.height)
        position_step = channels if channels < lanes else round_up(channels, lanes)
        term_step = round_up(max(cut.terms, cut.terms - channels + lanes), lanes)
        u_step = odd_lines(height * term_step, itemsize)
        z_step = odd_lines(tiles.products * columns.width, itemsize)
        scratch = Scratch()
        scratch.take(residues * tiles.line_step(cut, count) * position_step)
        forward, inverse = tiles.kernels("channel_transforms", itemsize)
        job = ChannelTilesJob(
            tiling=tiling_of(tiles, p, block, rows, scratch),
            columns=columns,
            forward=forward,
            inverse=inverse,
            position_step=position_step,
            term_step=term_step,
            shares_at=scratch.take(channels),
            staged_at=scratch.take(residues * count * cut.hop * columns.width),
            u_at=scratch.take(tiles.products * u_step),
            u_step=u_step,
            z_at=scratch.take(height * z_step),
            z_step=z_step,
        )
        self.width, tasks = columns.width, blocks * ceil_div(p.c_out, rows)
        launch = launcher(
            "channel_tiles.task", p, job, tasks, self.work.cycles, threads, scratch.size
        )
        super().__init__(p, threads, launch)

    @cached_property
    def _packer(self) -> Callable[..., np.ndarray]:
        p, products = self.problem, self.tiles.products
        phases, pieces, piece_taps, _, terms = self.cut
        job = ColumnWeightsJob(
            width=self.width,
            products=products,
            phases=phases,
            pieces=pieces,
            piece_taps=piece_taps,
            bands=bands(products, p.dtype.itemsize, piece_taps),
            offsets=np.arange(piece_taps) * phases * self.width,
        )
        cycles = self.work.packing + self.work.packing_memory
        return weight_packer(p, job, terms, cycles, self.threads)

    def transform_weights(self, weight: np.ndarray, bias: np.ndarray) -> Transformed:
        matrix = weight_matrix(self.tiles, self.cut.taps, weight.dtype)
        return Transformed(self._packer(weight, matrix), bias, (column_bias(self.problem, bias),))

    @cached_property
    def _along_time(self) -> Plan:
        return self.tiles.whole_plan(self.problem, self.threads)

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        weight, offsets, surveyed = self.survey(weight, bias)
        if surveyed[ANY_TRAITS] or surveyed[BY_CHANNEL]:
            return False, self._along_time.pack(weight, bias)
        return True, (weight, self.transform_weights(weight, offsets), surveyed)

    def steps(self, packed: Any) -> Steps | None:
        return (super().steps if packed[0] else self._along_time.steps)(packed[1])

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        if packed[0]:
            super().run(x, packed, y)
        else:
            self._along_time.run(x, packed[1], y)
