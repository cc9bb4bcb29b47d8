"""Plans that rewrite a problem and ask a planner for the child problem's plan."""

from collections.abc import Callable

from ..problem import Problem
from ..strategies.base import Plan

Planner = Callable[[Problem], Plan]
