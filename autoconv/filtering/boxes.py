"""Plans for `kernels/boxes.py`: plain sums with real taps, on any axes, layouts and dtypes."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from .. import dispatch, machine
from ..kernels.filter_records import ROW_SIDE, SIDES, BoxJob, Extent, Side
from ..problem import FLOAT32, FLOAT64, Problem, ceil_div, round_up, top_of
from ..runtime import linker
from ..runtime.launcher import Launcher, Scratch, launcher, odd_lines, tasks_wanted
from ..runtime.threads import pool
from ..specification import Shape
from ..strategies.base import evenly
from .dispatched import SETUP_CYCLES
from .fir import INDEX_MAPS, Fir, Form, Run, merged_axes, real_type

MOST_TAPS = 1024  # one running sum keeps the accuracy rules up to here
TAPS_OF_A_TRANSFORM = 32  # the dispatcher filters a long line in about the time of so many taps
TAPS_OF_A_CONVERSION = 32  # and converting it in blocks adds so many
KERNELS_A_LINE = 8  # transforms are of little use on fewer
MOST_REPEATED = 2  # the work of several filters in one box, over that of each in a box of its own
FLOAT64_NUDGE = (
    2.0**-40
)  # well above the rounding of any strategy, and below a 32-bit integer's unit

CYCLES_A_ROW = 30  # for each kernel that it goes through
CYCLES_A_FAR_ROW = 100  # that does not follow the last one in memory
CYCLES_A_SWEEP = {True: 1, False: 3}  # for each vector, by whether the box is in level 1
CYCLES_A_TERM = {True: 1.0, False: 0.6}  # by whether it runs along rows, where loads straddle lines

_ONE = np.ones(1)
_ONE_PLACE = Extent(1, 1, 0, 0)


class _Filter(NamedTuple):
    """A `Fir` on a side of the box, without its length."""

    side: int
    taps: int
    before: int
    mode: int
    divisor: float


class _Shape(NamedTuple):
    """What decides the size of a box."""

    outputs: Shape
    depth: int
    filters: tuple[_Filter, ...]
    itemsize: int

    def sizes(self, block: Sequence[int]) -> list[int]:
        """With the margins."""
        sizes = list(block)
        for one in self.filters:
            sizes[one.side] += one.taps - 1
        return sizes

    def bytes(self, block: Sequence[int]) -> int:
        return math.prod(self.sizes(block)) * self.depth * self.itemsize

    def boxes(self, block: Sequence[int]) -> int:
        return math.prod(map(ceil_div, self.outputs, block))

    def cycles(self, block: Sequence[int], is_near: bool) -> float:
        """For all boxes. `is_near` says that one stays in the first-level cache."""
        sizes, lanes = self.sizes(block), machine.isa().lanes(self.itemsize)

        def sweep(each_row: float, each_vector: float) -> float:
            vectors = ceil_div(sizes[ROW_SIDE] * self.depth, lanes)
            each_vector += CYCLES_A_SWEEP[is_near]
            return math.prod(sizes[:ROW_SIDE]) * (each_row + vectors * each_vector)

        moving = CYCLES_A_FAR_ROW if block[ROW_SIDE] < self.outputs[ROW_SIDE] else CYCLES_A_ROW
        cycles = sweep(moving, 1)
        for one in self.filters:
            sizes[one.side] -= one.taps - 1
            cycles += sweep(CYCLES_A_ROW, one.taps * CYCLES_A_TERM[one.side == ROW_SIDE])
        return self.boxes(block) * (cycles + sweep(moving, 1))

    def halved(self, block: Shape) -> Shape | None:
        """Along the side where that costs least for the room that it frees."""
        unit, choices = max(1, machine.isa().lanes(self.itemsize) // self.depth), []
        for side, size in enumerate(block):
            half = evenly(self.outputs[side], ceil_div(size, 2), unit if side == ROW_SIDE else 1)
            if half < size:
                choices.append((*block[:side], half, *block[side + 1 :]))
        cycles, size = self.cycles(block, True), self.bytes(block)
        return min(
            choices,
            key=lambda new: (
                math.log(self.cycles(new, True) / cycles) / math.log(size / self.bytes(new))
            ),
            default=None,
        )


@lru_cache(dispatch.PLANS_KEPT)
def _best_block(shape: _Shape, threads: int) -> tuple[Shape, float]:
    """The outputs of one box, and the cycles for all."""
    profile, block = machine.profile(), shape.outputs
    wanted = tasks_wanted(shape.cycles(block, True), threads)
    found: list[tuple[float, Shape]] = []
    for room, is_near in (profile.level_2 // 2, False), (profile.depthwise_rows, True):
        while shape.bytes(block) > room or shape.boxes(block) < wanted:
            if (smaller := shape.halved(block)) is None:
                break
            block = smaller
        found.append((shape.cycles(block, is_near and shape.bytes(block) <= room), block))
    cycles, block = min(found)
    return block, cycles


def _nudge(real: np.dtype, taps: int) -> float:
    """A bound on the relative error of a sum of positive terms, and of its taps."""
    return FLOAT64_NUDGE if real == FLOAT64 else (taps + 2) * float(np.finfo(real).eps) / 2


def truncates_well(dtype: np.dtype, real: np.dtype, taps: int) -> bool:
    """Whether sums in `real` tell a flat region's value from those below it."""
    return dtype.kind not in "iu" or _nudge(real, taps) * np.iinfo(dtype).max <= 0.25


def _range(dtype: np.dtype) -> tuple[float, float]:
    """Of an integer type, as floats that are inside it."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    info = np.iinfo(dtype)
    return info.min, math.floor(math.nextafter(info.max + 1, 0))


@lru_cache(dispatch.PLANS_KEPT)
def _launcher(
    shape: _Shape,
    dtypes: tuple[np.dtype, np.dtype, np.dtype],
    backward: bool,
    checks_taps: bool,
    cval: float,
    threads: int,
) -> Launcher:
    """`dtypes` are the real types of the input, the result and the taps."""
    (x, y, taps), itemsize, filters = dtypes, shape.itemsize, shape.filters
    isa, real = machine.isa(), FLOAT32 if itemsize == 4 else FLOAT64
    block, cycles = _best_block(shape, threads)
    sizes, scratch = shape.sizes(block), Scratch()
    row = odd_lines(sizes[ROW_SIDE] * shape.depth, itemsize)
    plane = odd_lines(row * sizes[2], itemsize)
    pitches = odd_lines(plane * sizes[1], itemsize), plane, row, shape.depth
    scratch.take_words(3 * SIDES)
    sides = [
        Side(*side) for side in zip(block, pitches, map(scratch.take_words, sizes), strict=True)
    ]

    tile, divisors = isa.tile_columns(1) * isa.lanes(itemsize), [1.0] * SIDES
    for one, first_tap in zip(filters, accumulate((0, *(f.taps for f in filters))), strict=False):
        fitting = machine.profile().panel // (one.taps * itemsize * tile)
        sides[one.side] = sides[one.side]._replace(
            taps=one.taps,
            first_tap=first_tap,
            before=one.before,
            mode=one.mode,
            strip=round_up(row, tile) if one.side == ROW_SIDE else max(1, fitting) * tile,
            divides=int(one.divisor != 1),
            narrows=int(y == FLOAT32 != real and one is not filters[-1]),
        )
        divisors[one.side] = one.divisor
    nudge = _nudge(real, max(one.taps for one in filters))
    offsets = np.concatenate([np.arange(one.taps) * pitches[one.side] for one in filters])
    job = BoxJob(
        sides=np.array(sides),
        passes=len(filters),
        order=np.array([one.side for one in filters]),
        band=linker.address("register_tile.band", itemsize, 1),
        read=linker.address("boxes.mover", itemsize, x.name, False),
        write=linker.address("boxes.mover", itemsize, y.name, True),
        read_taps=linker.address("boxes.mover", itemsize, taps.name, False),
        backward=int(backward),
        checks_taps=int(checks_taps),
        truncates=int(y.kind != "f"),
        numbers=np.array([cval, nudge, *_range(y), *divisors], real),
        offsets=offsets,
        taps_at=scratch.take(len(offsets)),
        box_at=scratch.take(sizes[0] * pitches[0]),
    )
    p = Problem(0, 0, 0, 0, 0, 0, 0, dtype=real)
    return launcher("boxes.task", p, job, shape.boxes(block), cycles, threads, scratch.size)


def _can_read(dtype: np.dtype) -> bool:
    return dtype.isnative and dtype.char in "?bBhHiIlLqQfdFD"


def _applies(x: Form, y: Form, taps: Form, firs: Sequence[Fir], sums: np.dtype) -> bool:
    is_complex = x.dtype.kind == "c"
    return (
        sums.char in "fdFD"
        and all(_can_read(form.dtype) for form in (x, y, taps))
        and taps.dtype.kind != "c"
        and is_complex == (y.dtype.kind == "c")
        and len(firs) <= SIDES
        and all(fir.taps <= MOST_TAPS and fir.up == fir.down == 1 for fir in firs)
        and all(fir.boundary in INDEX_MAPS and not (is_complex and fir.cval) for fir in firs)
    )


def beat_the_dispatcher(x: Form, y: Form, fir: Fir, sums: np.dtype) -> bool:
    """Whether plain sums in boxes are expected to be quicker than its choice."""
    vectors = math.prod(y.shape) / machine.isa().lanes(sums.itemsize if sums.itemsize <= 16 else 16)
    if vectors * fir.taps < SETUP_CYCLES or x.shape[fir.axis] < KERNELS_A_LINE * fir.taps:
        return True
    is_plain = x.dtype == y.dtype == real_type(sums) and fir.is_index_map and fir.divisor == 1
    return not is_plain and fir.taps <= TAPS_OF_A_TRANSFORM + TAPS_OF_A_CONVERSION


def _thinned(form: Form, axis: int) -> Form:
    return form._replace(shape=(*form.shape[:axis], 1, *form.shape[axis + 1 :]))


def _slice_by_slice(inner: Run, axis: int, x: np.ndarray, y: np.ndarray, taps: np.ndarray) -> bool:
    """For arrays with more axes that do not merge than a box has sides."""
    slices = zip(x.swapaxes(0, axis), y.swapaxes(0, axis), strict=True)
    return any(inner(source, to, taps) for source, to in slices)


def plan(
    x: Form, y: Form, taps: Form, firs: Sequence[Fir], sums: np.dtype, threads: int
) -> Run | None:
    """None if boxes cannot do the job, or if they would repeat too much of it in their margins.

    The run returns true if the ends are open and a tap is not finite.
    """
    if not _applies(x, y, taps, firs, sums):
        return None
    itemsize, filtered = real_type(sums).itemsize, {fir.axis: fir for fir in firs}
    long = [axis for axis, size in enumerate(y.shape) if size > 1 or axis in filtered]
    runs = merged_axes(x, y, long, filtered.get)
    extents = [
        Extent(x.count(run), y.count(run), x.strides[run[-1]], y.strides[run[-1]]) for run in runs
    ]
    x_real, y_real = real_type(x.dtype), real_type(y.dtype)
    parts = x.dtype.itemsize // x_real.itemsize
    cell, last = Extent(parts, parts, x_real.itemsize, y_real.itemsize), extents[-1]
    if runs[-1][0] not in filtered and len(runs) > 1:
        # A short innermost axis is the numbers of a cell, which makes rows long.
        reach = filtered[runs[-2][0]].taps if runs[-2][0] in filtered else 1
        fits = reach * last.length * parts * itemsize <= machine.profile().depthwise_rows
        is_dense = (last.x_step, last.y_step) == (x.dtype.itemsize, y.dtype.itemsize)
        if fits and is_dense:
            cell = cell._replace(length=parts * last.length)
            runs, extents = runs[:-1], extents[:-1]
    if parts == 1 == cell.length:
        cell = Extent(1, 1, extents[-1].x_step, extents[-1].y_step)
    if len(runs) > SIDES:
        plain = min((axis for axis in long if axis not in filtered), key=y.shape.__getitem__)
        inner = plan(_thinned(x, plain), _thinned(y, plain), taps, firs, sums, threads)
        return inner and partial(_slice_by_slice, inner, plain)

    extents = [_ONE_PLACE] * (SIDES - len(runs)) + extents
    sides = {run[0]: side for side, run in enumerate(runs, SIDES - len(runs))}
    shape = _Shape(
        tuple([top_of(extent.outputs) for extent in extents]),
        cell.length,
        tuple(
            [
                _Filter(
                    sides[fir.axis], fir.taps, fir.before, INDEX_MAPS[fir.boundary], fir.divisor
                )
                for fir in firs
            ]
        ),
        itemsize,
    )
    if len(firs) > 1:
        apart = sum(_best_block(shape._replace(filters=(f,)), threads)[1] for f in shape.filters)
        block, cycles = _best_block(shape, threads)
        if cycles > MOST_REPEATED * apart or shape.bytes(block) > machine.profile().level_2:
            return None
    cval = next((fir.cval for fir in firs if fir.cval), 0)  # they have the same, or none
    first, dtypes = firs[0], (x_real, y_real, taps.dtype)
    launch = _launcher(shape, dtypes, first.backward, first.boundary == "open", cval, threads)
    table = np.array([*extents, cell])
    return lambda x, y, taps: launch(x, y, taps, table)


@lru_cache(dispatch.PLANS_KEPT)
def _copier(x: Form, y: Form, sums: np.dtype, divisor: float, threads: int) -> Run | None:
    axis = y.outermost_first(range(len(y.shape)))[-1]
    nothing = Fir(axis, 1, 0, y.shape[axis], divisor=divisor)
    return plan(x, y, Form.of(_ONE), (nothing,), sums, threads)


def converted(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy that lies as `x` does."""
    y = np.empty_like(x, dtype)
    if copy := _copier(Form.of(x), Form.of(y), dtype, 1.0, pool.threads):
        copy(x, y, _ONE)
    else:
        y[...] = x
    return y


def finish(sums: np.ndarray, y: np.ndarray, divisor: float) -> None:
    """Store sums from elsewhere as a box's would be."""
    store = _copier(Form.of(sums), Form.of(y), sums.dtype, divisor, pool.threads)
    assert store
    store(sums, y, _ONE)
