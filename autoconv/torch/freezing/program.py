"""A schedule as one Python function, which costs far less than a loop over its steps."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...network.sizes import Size, evaluator
from .region import Region
from .schedule import Schedule
from .sizes import symbols_in
from .tape import Step, Tape, Value, values_in
from .watch import Watch

MISS: Any = object()  # the result for inputs that would lead the model down another path


class Program:
    """`run` takes the input tensors, and gives the model's result or `MISS`."""

    def __init__(self, tape: Tape, schedule: Schedule, watch: Watch) -> None:
        self.watch = watch
        # The sizes that the model turned into Python's own numbers, as by `int` or `range`.
        self.pinned = tuple(
            step.expected for step in tape.steps if type(step.expected) in (int, float)
        )
        self.inputs, self.outputs, self.assemble = tape.inputs, tape.outputs, tape.assemble
        self.order, self.refusals = schedule.order, schedule.refusals
        self.regions = [item for item in self.order if isinstance(item, Region)]
        self.ideal_margins = evaluator(schedule.lowering.sizes.margins(ideal=True))
        self.sources = schedule.lowering.sizes.sources
        writer = _Writer(tape, schedule)
        exec(compile(writer.text, "<frozen program>", "exec"), writer.names)
        self.run: Callable[..., Any] = writer.names["run"]
        # A result may be a view of a constant, and the caller may write to it.
        watch.add_tensors(thing for thing in writer.names.values() if isinstance(thing, Tensor))
        for step in tape.steps:
            for value in step.made:
                value.tensor = None  # layers have their own copies of folded weights


def _forgiving(step: Step) -> Callable[..., Any]:
    """A region's result may have other strides than PyTorch's, and no step writes to a view."""
    if step.function is Tensor.view and not step.kwargs:
        return Tensor.view if isinstance(step.args[1], torch.dtype) else Tensor.reshape
    return Tensor.reshape_as if step.function is Tensor.view_as else step.function


class _Writer:
    """The text holds only names that are made here. Everything of the model's is in `names`."""

    def __init__(self, tape: Tape, schedule: Schedule) -> None:
        self.names: dict[str, Any] = {"MISS": MISS, "generator": torch.default_generator}
        self._has_drawn = False
        self._lowering = schedule.lowering
        self._variables: dict[Value, str] = {}
        self._lines: list[str] = []
        self._last_use: dict[str, int] = {}
        self._written: set[Step | None] = set()
        self._readers = Counter(values_in(tape.outputs))
        margins = self._lowering.sizes.margins()
        numbers = [*margins]
        for item in schedule.order:
            self._readers.update(item.inputs if isinstance(item, Region) else item.reads)
            numbers += item.numbers if isinstance(item, Region) else []
        numbers += filter(None, map(self._lowering.whole_number, self._readers))
        self._unread = defaultdict(list)  # the symbols that each value gives
        for index in sorted(symbols_in(numbers)):
            value, dim = self._lowering.sizes.sources[index]
            self._unread[value].append((index, dim))
        self._untested = {margin: symbols_in([margin]) for margin in margins}
        self._known: set[int] = set()

        head = f"def run({self._declare(tape.inputs)}):"
        self._read_sizes(tape.inputs)
        for item in schedule.order:
            self._region(item) if isinstance(item, Region) else self._step(item)
        self._lines.append(f"return {self._name(tape.assemble)}({self._text(tape.outputs, True)})")
        assert not self._untested
        # Free each tensor as early as the model would.
        for variable, line in self._last_use.items():
            if line < len(self._lines) - 1:
                self._lines[line] += f"\n    del {variable}"
        self.text = "\n    ".join([head, "sizes = {}", *self._lines])

    def _name(self, thing: Any) -> str:
        name = f"given{len(self.names)}"
        self.names[name] = thing
        return name

    def _declare(self, values: Any) -> str:
        for value in filter(None, values):
            self._variables[value] = f"value{len(self._variables)}"
        return "".join(f"{self._variable(value) if value else '_'}, " for value in values)

    def _text(self, thing: Any, is_output: bool = False) -> str:
        kind = type(thing)
        if kind in (tuple, list):
            items = "".join(f"{self._text(item, is_output)}, " for item in thing)
            return f"({items})" if kind is tuple else f"[{items}]"
        if kind is dict:
            items = "".join(f"{self._name(k)}: {self._text(v)}, " for k, v in thing.items())
            return f"{{{items}}}"
        if kind is slice:
            return f"slice{self._text((thing.start, thing.stop, thing.step))}"
        if kind is not Value:
            return self._name(thing)
        if thing.tensor is not None:  # the caller may write to a result
            return self._name(thing.tensor) + (".clone()" if is_output and thing.step else "")
        if (size := self._lowering.whole_number(thing)) is not None:
            return self._size(size)
        return self._variable(thing)

    def _variable(self, value: Value) -> str:
        self._last_use[self._variables[value]] = len(self._lines)
        return self._variables[value]

    def _size(self, size: Size) -> str:
        return str(size) if isinstance(size, int) else f"{self._name(evaluator([size]))}(sizes)[0]"

    def _read_sizes(self, values: list[Value]) -> None:
        """Then test each condition as soon as its symbols are known."""
        for value in values:
            for index, dim in self._unread.pop(value, ()):
                name = self._variable(value)
                size = f"int({name})" if dim is None else f"{name}.shape[{dim}]"
                self._lines.append(f"sizes[{index}] = {size}")
                if dim is None:  # the algebra takes it to be so
                    self._expect(f"sizes[{index}] >= 0")
                self._known.add(index)
        if ready := [margin for margin, needs in self._untested.items() if needs <= self._known]:
            self._expect(f"min({self._name(evaluator(ready))}(sizes)) >= 0")
            for margin in ready:
                del self._untested[margin]

    def _expect(self, test: str) -> None:
        rewind = "generator.set_state(undrawn); " if self._has_drawn else ""
        self._lines.append(f"if not ({test}): {rewind}return MISS")

    def _region(self, region: Region) -> None:
        arguments = ", ".join([*map(self._text, region.inputs), *map(self._size, region.numbers)])
        self._lines.append(f"{self._declare(region.outputs)}= {self._name(region)}({arguments})")

    def _step(self, step: Step) -> None:
        if step.is_random and not self._has_drawn:  # the next path will draw the same numbers
            self._lines.append("undrawn = generator.get_state()")
            self._has_drawn = True
        function = self._name(_forgiving(step))
        arguments = list(step.args)
        if step.writes:
            first, (arguments[0],) = step.args[0], step.made
            is_own_copy = first.step in self._written and self._readers[first] == 1
            target = self._text(first) + ("" if is_own_copy else ".clone()")
            self._lines.append(f"{self._declare(step.made)}= {target},")
            self._written.add(step)
        keywords = f", **{self._text(step.kwargs)}" if step.kwargs else ""
        call = f"{function}(*{self._text(tuple(arguments))}{keywords})"
        if step.expected is not None:
            self._expect(f"{call} == {self._name(step.expected)}")
        elif step.writes or not step.made:
            self._lines.append(call)
        elif step.gives_sequence:
            self._lines.append(f"results = {call}")
            self._expect(f"len(results) == {len(step.results)}")
            self._lines.append(f"{self._declare(step.results)}= results; del results")
        else:
            self._lines.append(f"{self._declare(step.made)}= {call},")
        if step.squeezes:  # before its sizes are read
            self._expect(f"{self._variable(step.made[0])}.ndim == {step.made[0].ndim}")
        self._read_sizes(step.made)
