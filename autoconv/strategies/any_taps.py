"""A strategy for a range of kernel lengths, which a weight gradient has for a range of inputs."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..problem import Problem
from .base import Plan, Strategy
from .direct import DIRECT

EXACT_PLANS_KEPT = 128  # few, since their tables grow with the kernel


@lru_cache(EXACT_PLANS_KEPT)
def _exact_plan(strategy: Strategy, p: Problem, threads: int) -> Plan:
    return (strategy if strategy.applies(p) else DIRECT).plan(p, threads)


class _ForEachKernel(Plan):
    """The choice is made already, but the plan waits for the weights."""

    def __init__(self, strategy: Strategy, p: Problem, threads: int) -> None:
        self.strategy, self.problem, self.threads = strategy, p, threads

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        p = self.problem._replace(taps=weight.shape[2])
        plan = _exact_plan(self.strategy, p, self.threads)
        return plan, plan.pack(weight, bias)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        plan, own = packed
        plan.run(x, own, y)


def plan_for_any_taps(strategy: Strategy, p: Problem, threads: int) -> Plan:
    """A plan that also takes weights with fewer taps."""
    if strategy.takes_fewer_taps:
        return strategy.plan(p, threads)
    return _ForEachKernel(strategy, p, threads)
