"""One pass over a tape, which gives each tensor symbolic sizes and each step a formula if it can.

What PyTorch computes has a new symbol for each size, which is read when the program runs. What a
formula computes has expressions of those, since it may never exist as a tensor.
"""

import inspect
import operator
from collections.abc import Collection
from functools import cache

from torch import Tensor

from ...network.sizes import Size
from .arithmetic import Comparison, Known, Ratio, expression
from .roles import Assignment, Roles
from .rules import RULES, Along, Formula, Scope, Unsupported
from .rules.base import AXES, CHANNELS, DTYPES, require
from .tape import Depends, Step, Tape, Value, run

_signature = cache(inspect.signature)


def fold_constants(tape: Tape) -> list[Step]:
    """Compute what depends on no input, weight norm for one, and return the other steps."""
    others = []
    for step in tape.steps:
        if step.made and step.made[0].depends is Depends.NOTHING:
            for value, tensor in zip(
                step.results, run(step, lambda read: read.tensor), strict=True
            ):
                if value is not None:
                    value.tensor = tensor
        else:
            others.append(step)
    return others


class Lowering:
    """Only the `candidates` are given formulas, since a formula may assume things of the sizes."""

    def __init__(
        self, inputs: list[Value], steps: list[Step], candidates: Collection[Step]
    ) -> None:
        self.scope = Scope()
        self.sizes = self.scope.sizes
        self.formulas: dict[Value, Formula] = {}
        self.roles: dict[Value, Roles] = {}  # of each formula's dimensions, if it can run
        self.steps: list[Step] = []  # without the checks that became conditions
        for value in inputs:
            self._name_sizes(value)
        for step in steps:
            if step.expected is not None and self._becomes_condition(step):
                continue
            self.steps.append(step)
            if not self._is_arithmetic(step) and not (step in candidates and self._translate(step)):
                for value in step.made:
                    self._name_sizes(value)
        assignment = Assignment(self.formulas)
        self.roles_of_values = assignment.of_values
        for result, formula in self.formulas.items():
            if (roles := assignment.of_formula(result, formula)) is not None:
                self.roles[result] = roles

    def _name_sizes(self, value: Value) -> None:
        if value.is_tensor:
            self.scope.shapes[value] = [self.sizes.new(value, dim) for dim in range(value.ndim)]
        if type(value.number) is int and value.number >= 0:
            self.scope.numbers[value] = Ratio(self.sizes.new(value, None))

    def _is_arithmetic(self, step: Step) -> bool:
        if len(step.results) != 1 or (value := step.made[0]).number is None:
            return False
        if step.function is Tensor.size:
            size: Known = Ratio(self.scope.shapes[step.args[0]][step.args[1]])
        else:
            size = expression(step, self.scope.known, self.sizes)
        if size is not None:
            self.scope.numbers[value], self.scope.shapes[value] = size, []
        return size is not None

    def _becomes_condition(self, step: Step) -> bool:
        known = self.scope.known(step.args[0])
        if len(step.args) == 2:
            known = expression(step, self.scope.known, self.sizes)
        elif step.function is bool and isinstance(known, Ratio):
            known = Comparison(known.size, operator.ne, 0)
        if isinstance(known, Comparison):
            self.sizes.holds(*known)
        elif known is not None:
            self.sizes.pinned(known.size)
        return known is not None

    def _translate(self, step: Step) -> bool:
        rule, results = RULES.get(step.function), step.made
        if rule is None or not results or step.is_random or results[0].depends is not Depends.DATA:
            return False
        try:
            _signature(rule).bind(self.scope, *step.args, **step.kwargs)
        except TypeError:  # another overload, or an option that has no formula
            return False
        self.scope.result = results[0]
        try:
            require(all(value.dtype in DTYPES for value in results))
            require(all(0 not in value.shape for value in (*step.reads, *results)))
            made = rule(self.scope, *step.args, **step.kwargs)
            formulas = dict(zip(results, made if isinstance(made, list) else [made], strict=True))
            for result, formula in formulas.items():
                varying = [value for value in formula.operands if value.tensor is None]
                require(varying and all(value.dtype in DTYPES for value in varying))
                require(tuple(map(self.sizes.value, formula.shape)) == result.shape)
        except Unsupported:
            return False
        self.formulas |= formulas
        for result, formula in formulas.items():
            self.scope.shapes[result] = formula.shape
            self.scope.shape(result)  # for its assumptions
        return True

    def whole_number(self, value: Value) -> Size | None:
        """The expression of a Python int, which then needs no step of its own."""
        known = self.scope.numbers.get(value)
        is_int = not value.is_tensor and type(value.number) is int
        return known.size if is_int and isinstance(known, Ratio) else None

    def can_fuse(self, step: Step) -> bool:
        return bool(step.made) and all(value in self.roles for value in step.made)

    def along(self, result: Value) -> dict[int, Along]:
        """For its formula. Bounds on the channels are numbers, as `fuse` needs them."""
        formula, found = self.formulas[result], {}
        for dim in formula.acts_on:
            role, bounds = self.roles[result][dim], formula.bounds.get(dim, ())
            pinned = tuple(map(self.sizes.pinned, bounds)) if role == CHANNELS else bounds
            found[dim] = Along(AXES[role], pinned)
        return found
