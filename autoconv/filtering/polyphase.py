"""Plans for `kernels/polyphase.py`, which resamples with real taps and zeros beyond the ends."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from .. import dispatch, machine
from ..kernels.filter_records import PolyphaseJob
from ..problem import Problem, ceil_div, round_up, top_of
from ..runtime.launcher import Launcher, Scratch, launcher, tasks_wanted
from ..strategies.base import evenly, sum_block
from ..strategies.register_tile import bands
from .dispatched import SETUP_CYCLES, as_signals
from .fir import Fir, Form, Run, real_type

KERNELS_A_STRETCH = 4  # so that little of a panel is the overlap of neighbouring stretches
SHORTEST_STRETCH = 48  # samples and outputs, so that both are turned in whole vectors
CYCLES_A_ROW = 40  # of the register tile, beside its products
CYCLES_TO_TURN = 6  # a vector

Signals = tuple[np.ndarray, np.ndarray, int]  # x and y, and the lines interleaved in their rows


def _cycles(fir: Fir, results: int, lanes: int, width: int) -> float:
    vector = ceil_div(fir.taps, fir.up) * 0.6 + CYCLES_TO_TURN * (1 + fir.down / fir.up)
    return results * (vector / lanes + CYCLES_A_ROW / width)


def beats_the_dispatcher(x: Form, y: Form, taps: Form, fir: Fir) -> bool:
    """For a filter that only drops outputs, which the dispatcher takes as a stride."""
    if x.dtype != y.dtype or taps.dtype.kind == "c" or fir.boundary != "constant":
        return False
    lanes = machine.isa().lanes(y.dtype.itemsize)
    return _cycles(fir, math.prod(y.shape), lanes, lanes) < SETUP_CYCLES


@lru_cache(dispatch.PLANS_KEPT)
def _launcher(
    fir: Fir, batch: int, lines: int, depth: int, turned: bool, dtype: np.dtype, threads: int
) -> Launcher:
    """For up to `fir.outputs`. `turned` says that the lines lie inside time."""
    isa, shared = machine.isa(), math.gcd(fir.up, fir.down)
    lanes, period, hop = isa.lanes(dtype.itemsize), fir.up // shared, fir.down // shared
    phase_taps = ceil_div(fir.taps, fir.up)
    room = machine.profile().level_2 // 4 // dtype.itemsize
    widest = min(isa.tile_columns(1) * lanes, room // (2 * phase_taps)) // depth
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

    scratch = Scratch()
    scratch.take(min(fir.up, fir.taps) * phase_taps)
    job = PolyphaseJob(
        bands=bands(1, dtype.itemsize, sum_block(phase_taps)),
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
        offsets=np.arange(phase_taps) * -(depth * width),
        panel_at=scratch.take((phase_taps + 1 + (part - 1) * fir.down // fir.up) * depth * width),
        results_at=scratch.take(part * depth * width),
    )
    p = Problem(batch, lines, 1, 1, 0, 0, fir.taps, dtype=dtype)
    tasks = blocks * ceil_div(stretch, part)
    return launcher("polyphase.task", p, job, tasks, cycles, threads, scratch.size)


def _lie_together(axis: int, *arrays: np.ndarray) -> bool:
    return all(array.strides[axis] == array.itemsize for array in arrays)


def _as_reals(x: np.ndarray, y: np.ndarray) -> Iterator[Signals]:
    """Views in which a few lines that lie inside time, or complex parts, share one row."""
    real, lines = real_type(x.dtype), x.shape[1]
    parts = x.itemsize // real.itemsize
    if lines > 1 and _lie_together(1, x, y):
        x, y = (array.swapaxes(1, 2).view(real) for array in (x, y))
        is_dense = x.strides[1] == y.strides[1] == x.shape[2] * real.itemsize
        if is_dense and x.shape[2] < machine.isa().lanes(real.itemsize):
            yield x.reshape(len(x), 1, -1), y.reshape(len(y), 1, -1), lines * parts
        else:
            yield x.swapaxes(1, 2), y.swapaxes(1, 2), 1
    elif parts == 1 or _lie_together(2, x, y):
        yield x.view(real), y.view(real), parts
    else:
        yield from ((x.real, y.real, 1), (x.imag, y.imag, 1))


def plan(x: Form, y: Form, fir: Fir, threads: int) -> Run:
    """Both arrays are aligned, and have one dtype. The taps are backward."""
    real, ranged = real_type(y.dtype), fir._replace(outputs=top_of(fir.outputs))
    if len(x.shape) == 1 and real == y.dtype:  # planned ahead, which shows on short signals
        launch = _launcher(ranged, 1, 1, 1, False, real, threads)
        return lambda x, y, taps: launch(
            x[None, None], y[None, None], np.ascontiguousarray(taps, real)
        )

    def run(x: np.ndarray, y: np.ndarray, taps: np.ndarray) -> None:
        taps = np.ascontiguousarray(taps, real)
        for signals, results, _ in as_signals(x, y, taps, fir.axis):
            for source, to, depth in _as_reals(signals, results):
                if source.shape[1] == 1:  # then items can share a vector
                    source, to = source.swapaxes(0, 1), to.swapaxes(0, 1)
                turned = abs(source.strides[1]) < abs(source.strides[2])
                _launcher(ranged, *source.shape[:2], depth, turned, real, threads)(source, to, taps)

    return run
