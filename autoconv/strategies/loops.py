"""The plain loops. With nothing to pack or set up, they win on tiny calls."""

from ..kernels.records import LoopsJob
from ..problem import Problem, ceil_div
from ..runtime.launcher import launcher, tasks_wanted
from . import costs
from .base import PlainPlan, Plan, Strategy, Work, sum_block, work_of


class Loops(Strategy):
    name = "loops"

    def work(self, p: Problem) -> Work:
        rows, block = p.batch * p.groups * p.c_out, sum_block(p.terms)
        inside = max(0, min(p.outputs, (p.length - p.span) // p.stride + 1)) * (p.terms <= block)
        return Work(
            call=costs.PLAIN_CALL,
            arithmetic=2.0 * p.results * p.terms,
            reading=2.0 * rows * (p.outputs - inside) * p.terms,
            writing=6.0 * p.results,
            steps=3.0 * p.results * p.c_in + 8.0 * rows,
        )

    def plan(self, p: Problem, threads: int) -> Plan:
        cycles = work_of(self, p).cycles
        wanted, all_rows = tasks_wanted(cycles, threads), p.batch * p.groups * p.c_out
        rows, width = ceil_div(all_rows, wanted), ceil_div(p.outputs, ceil_div(wanted, all_rows))
        job = LoopsJob(
            sum_block=sum_block(p.terms),
            rows=rows,
            width=width,
            time_blocks=ceil_div(p.outputs, width),
        )
        tasks = ceil_div(all_rows, rows) * job.time_blocks
        return PlainPlan(p.dtype, launcher("loops.task", p, job, tasks, cycles, threads))
