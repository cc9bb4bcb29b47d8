"""Plans for `kernels/polyphase.py`, which resamples with real taps."""

import math
from functools import lru_cache, partial

import numpy as np

from .. import dispatch, machine
from ..kernels.filter_records import PolyphaseJob
from ..problem import Problem, ceil_div, round_up, top_of
from ..runtime import linker
from ..runtime.launcher import Launcher, Scratch, launcher, tasks_wanted
from ..strategies.base import evenly, sum_block
from .dispatched import SETUP_CYCLES, as_signals
from .fir import INDEX_MAPS, Fir, Form, Run, real_type

KERNELS_A_STRETCH = 4  # so that little of a panel is the overlap of neighbouring stretches
SHORTEST_STRETCH = 48  # samples and outputs, so that both are turned in whole vectors
FEWEST_TERMS = 32  # at a time, which repay reading and writing the sums
CYCLES_A_ROW = 40  # of the register tile, beside its products
CYCLES_TO_TURN = 6  # a vector
LONGEST_PHASE = 96  # taps; with no outputs to drop, the dispatcher's transforms win from here


def _cycles(fir: Fir, results: int, lanes: int, width: int) -> float:
    vector = ceil_div(fir.taps, fir.up) * 0.6 + CYCLES_TO_TURN * (1 + fir.down / fir.up)
    return results * (vector / lanes + CYCLES_A_ROW / width)


def beats_the_dispatcher(x: Form, y: Form, taps: Form, fir: Fir) -> bool:
    """Which takes `down` as a stride, or else `up` as that of a transposed layer with zeros."""
    lanes = machine.isa().lanes(real_type(y.dtype).itemsize)
    is_short = _cycles(fir, math.prod(y.shape), lanes, lanes) < SETUP_CYCLES
    if fir.up == 1:
        return is_short and taps.dtype.kind != "c"
    is_transposed = fir.down == 1 and fir.boundary == "constant"
    return is_short or not is_transposed or fir.taps <= LONGEST_PHASE * fir.up


@lru_cache(dispatch.PLANS_KEPT)
def _launcher(
    fir: Fir, batch: int, lines: int, depth: int, turned: bool, dtype: np.dtype, threads: int
) -> Launcher:
    """For up to `fir.outputs`. `turned` says that the lines lie inside time."""
    isa, shared = machine.isa(), math.gcd(fir.up, fir.down)
    lanes, period, hop = isa.lanes(dtype.itemsize), fir.up // shared, fir.down // shared
    phase_taps = ceil_div(fir.taps, fir.up)
    room = machine.profile().level_2 // 4 // dtype.itemsize
    widest = min(isa.tile_columns(1) * lanes, room // phase_taps) // depth
    widest = max(lanes, widest - widest % lanes)

    # An odd number of periods keeps stretches from sharing cache sets.
    samples = max(KERNELS_A_STRETCH * phase_taps, SHORTEST_STRETCH)
    periods = max(ceil_div(samples, hop), ceil_div(SHORTEST_STRETCH, period)) | 1
    all_periods = ceil_div(fir.outputs, period)
    by_lines = lines >= lanes and (turned or all_periods < periods * widest)
    if by_lines:
        channels, stretches, periods = evenly(lines, widest, lanes), 1, all_periods
    else:
        periods = min(periods, ceil_div(all_periods, lanes))
        channels, stretches = 1, evenly(ceil_div(all_periods, periods), widest, lanes)
    width, stretch = round_up(channels * stretches, lanes), periods * period

    cycles = _cycles(fir, batch * lines * depth * fir.outputs, lanes, width * depth)
    blocks = batch * ceil_div(lines, channels) * ceil_div(fir.outputs, stretch * stretches)
    rows = max(room // (width * depth), 2 * phase_taps)
    fitting = min(rows, (rows - phase_taps) * fir.up // fir.down)
    sharing = ceil_div(stretch, ceil_div(tasks_wanted(cycles, threads), blocks))
    part = evenly(stretch, min(fitting, max(sharing, SHORTEST_STRETCH)))

    in_level_1 = machine.profile().depthwise_rows // (width * depth * dtype.itemsize)
    terms = evenly(phase_taps, sum_block(phase_taps, max(in_level_1, FEWEST_TERMS)))
    scratch = Scratch()
    scratch.take(min(fir.up, fir.taps) * phase_taps)
    job = PolyphaseJob(
        band=linker.address("register_tile.band", dtype.itemsize, 1),
        terms=terms,
        up=fir.up,
        down=fir.down,
        origin=fir.taps - 1 - fir.before,
        phase_taps=phase_taps,
        depth=depth,
        stretch=stretch,
        hop=periods * hop,
        part=part,
        stretches=stretches,
        channels=channels,
        width=width,
        offsets=np.arange(terms) * -(depth * width),
        panel_at=scratch.take((phase_taps + 1 + (part - 1) * fir.down // fir.up) * depth * width),
        results_at=scratch.take(part * depth * width),
    )
    p = Problem(batch, lines, 1, 1, 0, 0, fir.taps, mode=INDEX_MAPS[fir.boundary], dtype=dtype)
    tasks = blocks * ceil_div(stretch, part)
    return launcher("polyphase.task", p, job, tasks, cycles, threads, scratch.size)


def _numbers_a_sample(x: Form, y: Form, axis: int) -> int:
    """How many real numbers lie side by side at each position; 0 if the arrays have gaps there."""
    outer, rest = range(axis), range(axis, len(x.shape))
    for form in x, y:
        dense = Form.in_c_order(form.shape, form.dtype)
        has_gaps = any(form.strides[a] != dense.strides[a] for a in rest if form.shape[a] > 1)
        if has_gaps or not form.merges(*outer):
            return 0
    return x.count(rest[1:]) * (x.dtype.itemsize // real_type(x.dtype).itemsize)


def _depth(x: Form, y: Form, axis: int) -> int:
    """Those numbers share a row of the kernel's, if they are too few to fill a vector."""
    numbers = _numbers_a_sample(x, y, axis)
    return numbers if 0 < numbers < machine.isa().lanes(real_type(x.dtype).itemsize) else 1


def can_pad(x: Form, y: Form, fir: Fir) -> bool:
    """With other than zeros: the index map knows nothing of lines that share a row."""
    return _depth(x, y, fir.axis) == 1


def _on_any_layout(fir: Fir, threads: int, x: np.ndarray, y: np.ndarray, taps: np.ndarray) -> None:
    taps = np.ascontiguousarray(taps, x.real.dtype)
    parts = [(x.real, y.real), (x.imag, y.imag)] if x.dtype.kind == "c" else [(x, y)]
    for part in parts:
        for source, to, _ in as_signals(*part, taps, fir.axis):
            if source.shape[1] == 1:  # then items can share a vector
                source, to = source.swapaxes(0, 1), to.swapaxes(0, 1)
            turned = abs(source.strides[1]) < abs(source.strides[2])
            _launcher(fir, *source.shape[:2], 1, turned, taps.dtype, threads)(source, to, taps)


def plan(x: Form, y: Form, fir: Fir, threads: int) -> Run:
    """Both arrays are aligned, and have one dtype. The taps are backward."""
    real, fir = real_type(y.dtype), fir._replace(outputs=top_of(fir.outputs))
    numbers, outer = _numbers_a_sample(x, y, fir.axis), x.count(range(fir.axis))
    if not numbers:
        return partial(_on_any_layout, fir, threads)
    if numbers == _depth(x, y, fir.axis):
        launch = _launcher(fir, 1, outer, numbers, False, real, threads)
        shape, order = (1, outer, -1), (0, 1, 2)
    else:
        launch = _launcher(fir, outer, numbers, 1, True, real, threads)
        shape, order = (outer, -1, numbers), (0, 2, 1)

    def signals(array: np.ndarray) -> np.ndarray:
        return (
            (array if array.dtype == real else array[..., None].view(real))
            .reshape(shape)
            .transpose(order)
        )

    return lambda x, y, taps: launch(signals(x), signals(y), np.ascontiguousarray(taps, real))
