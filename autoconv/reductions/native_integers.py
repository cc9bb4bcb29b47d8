"""Integer sums of few terms in integer arithmetic, which is quicker than going through floats."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .. import machine
from ..kernels.records import INTEGER_VECTORS, IntegersJob
from ..lazy import cached_property
from ..outline import Outline
from ..problem import FLOAT64, INT64, Problem, ceil_div, round_up, split
from ..runtime.launcher import Scratch, launcher, odd_lines, tasks_wanted
from . import Planner
from .integers import Integers, IntegerWeights, fits

UINT64 = np.dtype(np.uint64)
LINE_SAMPLES = 1024  # of all a task's lines, where the layer allows: they then stay in cache
FEW_SAMPLES = 1 << 14
CYCLES_A_VECTOR, CYCLES_AN_OUTPUT = 1.5, 1.5
# What the other ways cost, in vector steps of the kernel: for a call, and for each result.
THROUGH_FLOATS, THROUGH_DIGITS = (30_000, 1), (150_000, 20)
_NO_BIAS = np.broadcast_to(np.zeros(1, INT64), 2**31)


def _lanes() -> int:
    return machine.isa().lanes(INT64.itemsize)


def _steps(p: Problem) -> int:
    """Each adds one term to a vector of outputs."""
    vectors = round_up(ceil_div(p.outputs, _lanes()), INTEGER_VECTORS)
    return p.batch * p.groups * p.c_out * vectors * p.terms


def _beats(p: Problem, other_way: tuple[int, int]) -> bool:
    a_call, a_result = other_way
    return _steps(p) <= a_call + a_result * p.results


def is_worthwhile(p: Problem) -> bool:
    """Whether the kernel wins at least on numbers that floats must cut into digits."""
    return _beats(p, THROUGH_DIGITS)


@lru_cache(256)
def sums_launcher(p: Problem, unsigned: bool, threads: int) -> Callable[..., int]:
    """The launch returns whether any sum may not fit."""
    tile, cycles = INTEGER_VECTORS * _lanes(), CYCLES_A_VECTOR * _steps(p)
    cycles += CYCLES_AN_OUTPUT * p.results
    phases, apart, _, taps, _ = split(p.taps, p.stride, p.dilation)
    width = round_up(min(p.outputs, ceil_div(LINE_SAMPLES, p.c_in * phases)), tile)
    if apart > width:  # no two taps read the same samples, so each has its own line
        phases, taps = p.taps, 1
    overhang = round_up((taps - 1) * apart, _lanes())
    line_step = odd_lines(width + overhang, INT64.itemsize)
    channel, tap = np.divmod(np.arange(p.terms), p.taps)
    offsets = (channel * phases + tap % phases) * line_step + tap // phases * apart

    scratch, lines = Scratch(), p.c_in * phases * line_step
    _, floats_at, sums_at = map(scratch.take, (lines, lines, width))
    blocks = p.batch * p.groups * ceil_div(p.outputs, width)
    rows = ceil_div(p.c_out, ceil_div(tasks_wanted(cycles, threads), blocks))
    job = IntegersJob(
        rows, width, phases, overhang, line_step, offsets, floats_at, sums_at, int(unsigned)
    )
    tasks, as_bits = blocks * ceil_div(p.c_out, rows), p._replace(dtype=FLOAT64)
    return launcher("integers.task", as_bits, job, tasks, cycles, threads, scratch.size)


class NativeIntegers(Integers):
    """Floats still take small numbers where they are quicker, and decide what is near the limit."""

    def __init__(self, p: Problem, planner: Planner, threads: int) -> None:
        super().__init__(p, planner)
        self.packing, self.threads = "native integers", threads
        self.beats_floats = _beats(p, THROUGH_FLOATS)

    @cached_property
    def launch(self) -> Callable[..., int]:
        return sums_launcher(self.problem, False, self.threads)

    def outline(self, x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> Outline:
        floats = super().outline(x, weight, y)
        if not self._sums_at_once(x):
            return floats._replace(text=f"{floats.text}; large ones in integer arithmetic")
        near_the_limit = floats._replace(text=f"if a sum may not fit: {floats.text}")
        return Outline("integer arithmetic", (near_the_limit,))

    def _sums_at_once(self, x: np.ndarray) -> bool:
        """Many narrow integers go in blocks, and are converted to floats sooner than to int64."""
        at_once = x.size <= FEW_SAMPLES or (x.dtype in (INT64, UINT64) and x.flags.aligned)
        return self.beats_floats and at_once

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        if not fits(weight) or (bias is not None and not fits(bias)):
            return IntegerWeights(weight, bias)
        return IntegerWeights(
            np.ascontiguousarray(weight, INT64),
            None if bias is None else np.ascontiguousarray(bias, INT64),
            are_native=True,
        )

    def _summed(self, p: Problem, x: np.ndarray, packed: Any, y: np.ndarray) -> bool:
        """Try the kernel, and say whether its sums stand."""
        if not packed.are_native or y.dtype != INT64:
            return False
        launch = self.launch if p is self.problem else None
        if launch is None or x.dtype is not INT64 or not x.flags.aligned:
            unsigned = x.dtype.kind == "u"
            x = np.require(x, UINT64 if unsigned else INT64, "A")
            launch = sums_launcher(p, unsigned, self.threads)
        return not launch(x, y, packed.weight, _NO_BIAS if packed.bias is None else packed.bias)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        if not (self._sums_at_once(x) and self._summed(self.problem, x, packed, y)):
            super().run(x, packed, y)

    def convolve_large(self, child: Problem, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        if not self._summed(child._replace(batch=len(x), length=x.shape[2]), x, packed, y):
            super().convolve_large(child, x, packed, y)
