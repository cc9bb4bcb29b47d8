"""`direct` with vectors across groups, for depthwise layers whose outputs are too few for time."""

from .. import machine
from ..kernels.layouts import ChannelsJob
from ..problem import Problem, ceil_div
from ..runtime.launcher import Scratch, launcher, odd_lines
from .base import PlainPlan, Plan, Strategy, Work, evenly, traffic, work_of

MOST_POSITIONS = 256  # that a task stages
STAGED = 24 << 10  # bytes


class Channels(Strategy):
    name = "direct:channels"

    def applies(self, p: Problem) -> bool:
        return p.c_in == 1 and p.groups > 1 and p.span <= MOST_POSITIONS

    def _width(self, p: Problem) -> int:
        return evenly(p.outputs, min(32, 1 + (MOST_POSITIONS - p.span) // p.stride))

    def work(self, p: Problem) -> Work:
        lanes, width = machine.isa().lanes(p.dtype.itemsize), self._width(p)
        blocks = p.batch * ceil_div(p.outputs, width)
        staged = (width - 1) * p.stride + p.span + p.c_out * (p.taps + 1)
        return Work(
            3000,
            p.batch * p.c_out * p.outputs * (p.taps + 3.0) * 2 * ceil_div(p.groups, 2 * lanes),
            0.6 * blocks * p.groups * staged,
            0.8 * p.results,
            blocks * (1 + p.groups / 128) * (200.0 + 200 * p.c_out + 10 * staged),
            *traffic(p, p.groups * p.c_out * p.taps * p.dtype.itemsize, 1),
        )

    def plan(self, p: Problem, threads: int) -> Plan:
        itemsize, width = p.dtype.itemsize, self._width(p)
        pair = 2 * machine.isa().lanes(itemsize)
        heights = (width - 1) * p.stride + p.span, p.taps + 1, width
        groups = evenly(p.groups, STAGED // (sum(heights) * itemsize), pair)
        row, scratch = odd_lines(groups, itemsize), Scratch()
        _, weights_at, results_at = (scratch.take(height * row) for height in heights)
        job = ChannelsJob(groups, width, row, weights_at, results_at)
        tasks = p.batch * ceil_div(p.groups, groups) * ceil_div(p.outputs, width)
        cycles = work_of(self, p).cycles
        launch = launcher("channels.task", p, job, tasks, cycles, threads, scratch.size)
        return PlainPlan(p.dtype, launch)
