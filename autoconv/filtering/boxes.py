"""Plans for `kernels/boxes.py`: plain sums with real taps, on any axes, layouts and dtypes."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from .. import dispatch, machine
from ..kernels.filter_records import ROW_SIDE, SIDES, BoxJob, Extent, Side, Sweep
from ..problem import FLOAT32, FLOAT64, ZEROS, Problem, top_of
from ..runtime import linker
from ..runtime.launcher import Launcher, Scratch, launcher, odd_lines
from ..runtime.threads import pool
from .box_sizes import Boxes, Filter, best_block, digits_of, terms_of
from .dispatched import SETUP_CYCLES
from .fir import INDEX_MAPS, Fir, Form, Run, along, merged_axes, real_type

MOST_TERMS = 2048  # one running sum keeps the accuracy rules up to here
MOST_TAPS = 1 << 16  # of a mean; a box holds a few windows
LARGEST_BOX = 1 << 24  # bytes, which only a long mean across many lines would pass
MOST_REPEATED = 2  # the work of several filters in one box, over that of each in a box of its own
SHORTEST_ROW = 8  # numbers; a row of fewer costs more than gathering them one by one
SLIDING_PAYS = 150  # vectors times taps, from which cells are better taken as rows
FLOAT64_NUDGE = 2.0**-40  # above any strategy's rounding, and below a 32-bit integer's unit

# Numbers of terms at which boxes beat the dispatcher, whose time hardly grows with long filters.
ON_LONG_LINES = range(21, 97)  # fewer have no loads to share, and it copies nothing
WITH_A_COPY = 96  # at most, where it converts the lines or turns a few; half again if boxes slide
ACROSS_LINES = 400  # at most, where many lines lie side by side
ON_SHORT_LINES = 32  # at most, beside the products that it is behind on each of them
SHORT_LINE, PRODUCTS_A_LINE = 1024, 16_000
LINES_A_KERNEL = 4  # from which a transform is mostly of padding

_ONE_PLACE = Extent(1, 1, 0, 0)
_ROW_LENGTH = ROW_SIDE, Extent._fields.index("length")
_ROW_OUTPUTS = ROW_SIDE, Extent._fields.index("outputs")


def nudge(real: np.dtype, taps: int) -> float:
    """A bound on the relative error of a sum of positive terms, and of its taps."""
    return FLOAT64_NUDGE if real == FLOAT64 else (taps + 2) * float(np.finfo(real).eps) / 2


def _range(dtype: np.dtype) -> tuple[float, float]:
    """Of an integer type, as floats that are inside it."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    info = np.iinfo(dtype)
    return info.min, math.floor(math.nextafter(info.max + 1, 0))


Term = tuple[int, float]  # a sample's offset in the box, and its tap if the filter is a mean


def _terms_by_sweep(one: Filter, pitch: int, copy: int, scale: float) -> list[list[Term]]:
    """Copy `level` of the box, so many times `copy` further on, has sums of `radix**level`."""
    radix, levels = one.terms[0], len(one.terms) - 1

    def runs(level: int, first: int, count: int) -> list[Term]:
        starts = range(first, first + count * radix**level, radix**level)
        return [(level * copy + start * pitch, 1.0 if level else scale) for start in starts]

    last: list[Term] = []
    covered = 0
    for level, count in enumerate(digits_of(one.taps, radix, levels)):
        last += runs(level, covered, count)
        covered += count * radix**level
    return [*(runs(level, 0, radix) for level in range(levels)), last]


def _sweeps(
    boxes: Boxes, pitches: Sequence[int], copy: int, narrows: bool, truncates: bool
) -> tuple[list[Sweep], list[Term], list[float]]:
    """With all their terms, and each side's divisor."""
    sweeps, divisors, filters = [], [1.0] * SIDES, boxes.filters
    all_terms: list[Term] = []
    for one in filters:
        # A power of two leaves sums of whole numbers exact, and keeps all sums in range.
        scale = 0.5 ** (one.taps - 1).bit_length() if one.divisor > 1 else 1.0
        divisors[one.side] = one.divisor * scale
        for level, terms in enumerate(_terms_by_sweep(one, pitches[one.side], copy, scale)):
            sweep = Sweep(
                side=one.side,
                terms=len(terms),
                first_term=len(all_terms),
                reach=len(terms) ** (level + 1) - 1,
                slides=level == 0 and boxes.slides(one),
                fills=level == 0 and one.mode == ZEROS,
                to=(level + 1) * copy,
            )
            sweeps.append(sweep)
            all_terms += terms
        sweeps[-1] = sweep._replace(
            reach=one.taps - 1,
            to=0,
            divides=one.divisor > 1,
            narrows=narrows and one is not filters[-1],
            truncates=truncates,
        )
    return sweeps, all_terms, divisors


@lru_cache(dispatch.PLANS_KEPT)
def _launcher(
    boxes: Boxes,
    dtypes: tuple[np.dtype, np.dtype, np.dtype],
    backward: bool,
    checks_taps: bool,
    checks_sums: bool,
    cval: float,
    threads: int,
) -> tuple[Launcher, np.ndarray | None]:
    """With the taps, for means. `dtypes` are the real types of the input, result and taps."""
    (x, y, taps), itemsize, filters = dtypes, boxes.itemsize, boxes.filters
    real = FLOAT32 if itemsize == 4 else FLOAT64
    block, cycles = best_block(boxes, threads)
    sizes, scratch = boxes.sizes(block), Scratch()
    row = odd_lines(sizes[ROW_SIDE] * boxes.depth, itemsize)
    plane = odd_lines(row * sizes[2], itemsize)
    pitches = odd_lines(plane * sizes[1], itemsize), plane, row, boxes.depth
    whole = odd_lines(sizes[0] * pitches[0], itemsize)
    scratch.take_words(3 * SIDES)
    places = map(scratch.take_words, sizes)
    sides = [Side(*side) for side in zip(block, pitches, places, strict=True)]
    for one in filters:
        padded = {"margin": one.taps - 1, "before": one.before, "mode": one.mode}
        sides[one.side] = sides[one.side]._replace(**padded)

    narrows, truncates = y == FLOAT32 != real, y.kind != "f"
    sweeps, terms, divisors = _sweeps(boxes, pitches, whole, narrows, truncates)
    offsets, own_taps = map(np.array, zip(*terms, strict=True))
    of_taps = nudge(FLOAT32, 0) * (taps == FLOAT32)  # which may not quite add up to one
    error = max(nudge(real, max(sum(one.terms) for one in filters)), of_taps)
    spread = len(offsets) * machine.isa().lanes(itemsize)
    job = BoxJob(
        sides=np.array(sides),
        sweeps=np.array(sweeps),
        sweep_count=len(sweeps),
        band=linker.address("register_tile.band", itemsize, 1),
        read=linker.address("boxes.mover", itemsize, x.name, False),
        write=linker.address("boxes.mover", itemsize, y.name, True),
        read_taps=linker.address("boxes.mover", itemsize, taps.name, False),
        backward=int(backward),
        checks_taps=int(checks_taps),
        checks_sums=int(checks_sums),
        numbers=np.array([cval, error, *_range(y), *divisors], real),
        offsets=offsets,
        taps_at=scratch.take(len(offsets)),
        spread_at=scratch.take(spread) if any(sweep.slides for sweep in sweeps) else 0,
        box_at=scratch.take(whole * boxes.copies),
    )
    p = Problem(0, 0, 0, 0, 0, 0, 0, dtype=real)
    launch = launcher("boxes.task", p, job, boxes.count(block), cycles, threads, scratch.size)
    return launch, own_taps.astype(taps) if any(one.divisor > 1 for one in filters) else None


def _can_read(dtype: np.dtype) -> bool:
    return dtype.isnative and dtype.char in "?bBhHiIlLqQfdFD"


def _terms(fir: Fir) -> int:
    return sum(terms_of(fir.taps, fir.divisor == fir.taps <= MOST_TAPS))


def _applies(x: Form, y: Form, taps: Form, firs: Sequence[Fir], sums: np.dtype) -> bool:
    is_complex = x.dtype.kind == "c"
    return (
        sums.char in "fdFD"
        and all(_can_read(form.dtype) for form in (x, y, taps))
        and taps.dtype.kind != "c"
        and is_complex == (y.dtype.kind == "c")
        and len(firs) <= SIDES
        and all(fir.taps <= MOST_TAPS and _terms(fir) <= MOST_TERMS for fir in firs)
        and all(fir.up == fir.down == 1 for fir in firs)
        and all(fir.boundary in INDEX_MAPS and not (is_complex and fir.cval) for fir in firs)
    )


def beat_the_dispatcher(x: Form, y: Form, fir: Fir, sums: np.dtype) -> bool:
    """Whether plain sums in boxes are expected to be quicker than its choice."""
    if sums.char not in "fdFD":
        return False
    lanes, terms = machine.isa().lanes(sums.itemsize), _terms(fir)
    inside, length = x.lines_inside(fir.axis), x.shape[fir.axis]
    if math.prod(y.shape) * terms < 2 * SETUP_CYCLES * lanes:
        return True
    is_plain = x.dtype == y.dtype == real_type(sums) and fir.is_index_map and fir.divisor == 1
    if inside >= lanes:  # its own sums slide too, and copy nothing until it turns to transforms
        is_copied = not is_plain or terms > ACROSS_LINES // 2
        return is_copied and (terms <= ACROSS_LINES or length * LINES_A_KERNEL < terms)
    if length <= SHORT_LINE and length * (terms - ON_SHORT_LINES) <= PRODUCTS_A_LINE:
        return True
    if is_plain and inside == 1:
        is_dense = x.strides[fir.axis] == y.strides[fir.axis] == sums.itemsize
        return is_dense and terms in ON_LONG_LINES
    copies = 2 if fir.divisor > 1 else 1 if lanes % inside else 1.5  # a mean is widened too
    return terms <= WITH_A_COPY * copies


def _thinned(form: Form, axis: int) -> Form:
    return form._replace(shape=(*form.shape[:axis], 1, *form.shape[axis + 1 :]))


def _slice_by_slice(inner: Run, axis: int, x: np.ndarray, y: np.ndarray, taps: np.ndarray) -> bool:
    """For arrays with more axes that do not merge than a box has sides."""
    slices = (along(axis, slice(i, i + 1)) for i in range(y.shape[axis]))
    return any(inner(x[part], y[part], taps) for part in slices)


def _arranged(
    x: Form, y: Form, filtered: dict[int, Fir], itemsize: int
) -> tuple[list[list[int]], list[Extent], Extent]:
    """The axes that merge into each side, outermost first; their extents; and that of a cell."""
    long = [axis for axis, size in enumerate(y.shape) if size > 1 or axis in filtered]
    runs = merged_axes(x, y, long, filtered.get)
    extents = [
        Extent(x.count(run), y.count(run), x.strides[run[-1]], y.strides[run[-1]]) for run in runs
    ]
    parts, last = 2 if x.dtype.kind == "c" else 1, extents[-1]
    cell = Extent(parts, parts, x.dtype.itemsize // parts, y.dtype.itemsize // parts)
    if runs[-1][0] not in filtered and len(runs) > 1:
        # A short innermost axis is the numbers of a cell, which makes rows long.
        reach = filtered[runs[-2][0]].taps if runs[-2][0] in filtered else 1
        vectors = last.length * parts / machine.isa().lanes(itemsize)
        fits = vectors < 1 or vectors * reach < SLIDING_PAYS
        is_dense = (last.x_step, last.y_step) == (x.dtype.itemsize, y.dtype.itemsize)
        if fits and is_dense:
            cell = cell._replace(length=parts * last.length)
            runs, extents = runs[:-1], extents[:-1]
    if extents[-1].outputs * cell.length <= SHORTEST_ROW:  # then rows run along a longer axis
        row = max(range(len(runs)), key=lambda i: (extents[i].outputs > 4 * SHORTEST_ROW, i))
        runs.append(runs.pop(row))
        extents.append(extents.pop(row))
    if cell.length == 1:  # so that a row is one run of numbers, whatever its step
        cell = Extent(1, 1, extents[-1].x_step, extents[-1].y_step)
    return runs, extents, cell


class _Launch(NamedTuple):
    """Serves all extents that have the same `top_of`."""

    launcher: Launcher
    own_taps: np.ndarray | None
    extents: np.ndarray  # a row for each side, and one for a cell

    def run_on(self, extents: np.ndarray) -> Run:
        launch, own_taps = self.launcher, self.own_taps
        if own_taps is None:
            return lambda x, y, taps: launch(x, y, taps, extents)
        return lambda x, y, taps: launch(x, y, own_taps, extents)


def _launch(
    x: Form,
    y: Form,
    taps: Form,
    firs: Sequence[Fir],
    sums: np.dtype,
    threads: int,
    checks_sums: bool,
) -> _Launch | None:
    itemsize = real_type(sums).itemsize
    runs, extents, cell = _arranged(x, y, {fir.axis: fir for fir in firs}, itemsize)
    extents = [_ONE_PLACE] * (SIDES - len(runs)) + extents
    sides = {run[0]: side for side, run in enumerate(runs, SIDES - len(runs))}
    filters = [
        Filter(sides[fir.axis], fir.taps, fir.before, INDEX_MAPS[fir.boundary], fir.divisor)
        for fir in firs
    ]
    outputs = tuple([top_of(extent.outputs) for extent in extents])
    boxes = Boxes(outputs, cell.length, tuple(filters), itemsize)
    block, cycles = best_block(boxes, threads)
    if boxes.bytes(block) > (machine.profile().level_2 if len(firs) > 1 else LARGEST_BOX):
        return None
    apart = (best_block(boxes._replace(filters=(one,)), threads)[1] for one in filters)
    if len(firs) > 1 and cycles > MOST_REPEATED * sum(apart):
        return None
    cval = next((fir.cval for fir in firs if fir.cval), 0)  # they have the same, or none
    dtypes, is_open = (
        (real_type(x.dtype), real_type(y.dtype), taps.dtype),
        firs[0].boundary == "open",
    )
    launch, own_taps = _launcher(
        boxes, dtypes, firs[0].backward, is_open, checks_sums, cval, threads
    )
    return _Launch(launch, own_taps, np.array([*extents, cell]))


def plan(
    x: Form,
    y: Form,
    taps: Form,
    firs: Sequence[Fir],
    sums: np.dtype,
    threads: int,
    checks_sums: bool = False,
) -> Run | None:
    """None if boxes cannot do the job, or if they would repeat too much of it in their margins.

    The run returns true if the job must be done another way: if the ends are open and a tap is not
    finite, or if it `checks_sums` and one is infinite.
    """
    if not _applies(x, y, taps, firs, sums):
        return None
    filtered = {fir.axis: fir for fir in firs}
    runs = _arranged(x, y, filtered, real_type(sums).itemsize)[0] if len(x.shape) > SIDES else []
    if len(runs) > SIDES:
        plain = min((run[0] for run in runs if run[0] not in filtered), key=y.shape.__getitem__)
        inner = plan(_thinned(x, plain), _thinned(y, plain), taps, firs, sums, threads, checks_sums)
        return inner and partial(_slice_by_slice, inner, plain)

    launch = _launch(x, y, taps, firs, sums, threads, checks_sums)
    return launch and launch.run_on(launch.extents)


@lru_cache(dispatch.PLANS_KEPT)
def _for_range_of_lines(
    x: tuple, y: tuple, taps: Form, fir: tuple, sums: np.dtype, threads: int
) -> _Launch | None:
    forms, firs = (Form(*x), Form(*y)), (Fir(*fir),)
    if beat_the_dispatcher(*forms, *firs, sums) and _applies(*forms, taps, firs, sums):
        return _launch(*forms, taps, firs, sums, threads, False)
    return None


def plan_if_quicker(
    x: Form, y: Form, taps: Form, fir: Fir, sums: np.dtype, threads: int
) -> Run | None:
    """`plan`, unless the dispatcher would win. Lines of about one length share the planning."""
    if len(x.shape) > 1:
        is_quicker = beat_the_dispatcher(x, y, fir, sums)
        return plan(x, y, taps, (fir,), sums, threads) if is_quicker else None
    # Plain tuples are quicker to make than forms.
    (length,), (axis, count, before, outputs, *rest) = x.shape, fir
    longest, most = top_of(length), top_of(outputs)
    tops = ((longest,), x.strides, x.dtype), ((most,), y.strides, y.dtype)
    launch = _for_range_of_lines(*tops, taps, (axis, count, before, most, *rest), sums, threads)
    if launch is None:
        return None
    extents = launch.extents.copy()
    extents[_ROW_LENGTH], extents[_ROW_OUTPUTS] = length, outputs
    return launch.run_on(extents)


@lru_cache(dispatch.PLANS_KEPT)
def _copier(x: Form, y: Form, one: Form, sums: np.dtype, divisor: int, threads: int) -> Run | None:
    axis = y.outermost_first(range(len(y.shape)))[0]
    return plan(x, y, one, (Fir(axis, 1, 0, y.shape[axis], divisor=divisor),), sums, threads)


def converted(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy that lies as `x` does."""
    y, one = np.empty_like(x, dtype), np.ones(1)
    if copy := _copier(*map(Form.of, (x, y, one)), dtype, 1, pool.threads):
        copy(x, y, one)
    else:
        y[...] = x
    return y


def finish(sums: np.ndarray, y: np.ndarray, taps: np.dtype, divisor: int) -> None:
    """Store sums from elsewhere as a box's would be, under taps of that dtype."""
    one = np.ones(1, FLOAT32 if taps == FLOAT32 else FLOAT64)
    store = _copier(*map(Form.of, (sums, y, one)), sums.dtype, divisor, pool.threads)
    assert store
    store(sums, y, one)
