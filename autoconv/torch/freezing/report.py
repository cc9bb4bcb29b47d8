"""Saying what runs where in a frozen model."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from torch import nn

from .method import CONVOLUTIONS, Method, holds_filters
from .program import Program
from .region import Region
from .rules.base import DTYPES
from .tape import Depends, Step

INDENT = "  "


@dataclass(frozen=True)
class Report:
    """Print it."""

    text: str
    regions: int
    eager: dict[str, str]  # the reason, for each method that is not captured

    def __repr__(self) -> str:
        return self.text


def _counted(steps: list[Step]) -> str:
    counts = Counter(step.name.strip("_") for step in steps if any(v.is_tensor for v in step.made))
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def _lines(program: Program) -> Iterator[str]:
    for is_region, items in groupby(program.order, lambda item: isinstance(item, Region)):
        group: list[Any] = list(items)
        if is_region:
            for region in group:
                yield f"autoconv: {_counted(region.steps)}"
                yield from (INDENT + line for line in str(region.explanation).splitlines())
        elif counted := _counted(group):
            yield f"PyTorch: {counted}"
            for step in group:
                if step in program.refusals or step.name in CONVOLUTIONS:
                    reason = program.refusals.get(step) or _why(step)
                    yield f"{INDENT}{step.name} in {step.place}: {reason}"


def _why(convolution: Step) -> str:
    if any(value.depends is Depends.DATA for value in convolution.reads[1:]):
        return "its weights come from the input"
    if convolution.made[0].dtype not in DTYPES:
        return f"it is in {convolution.made[0].dtype}"
    return "it is not along time alone"


def report(model: nn.Module) -> Report:
    lines, regions, eager = [], 0, {}
    for method in methods_of(model):
        matters = method.module is model or holds_filters(method.module)
        for reason in dict.fromkeys(method.reasons.values()) if matters else ():
            eager[method.label] = reason
            lines.append(f"{method.label} runs eagerly: it {reason}")
        for program in (program for programs in method.programs.values() for program in programs):
            regions += len(program.regions)
            shapes = ", ".join(str(value.shape) for value in program.inputs)
            lines += [
                f"{method.label}, captured at {shapes}",
                *(INDENT + line for line in _lines(program)),
            ]
    return Report("\n".join(lines) or "No convolution has run.", regions, eager)


def methods_of(model: nn.Module) -> list[Method]:
    return [m for module in model.modules() for m in vars(module).values() if isinstance(m, Method)]
