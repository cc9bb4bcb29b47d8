"""What runs where in a session, and why anything was left to ONNX Runtime."""

from collections import Counter
from dataclasses import dataclass
from textwrap import indent
from typing import Any, NamedTuple

from ..explanation import counted, plain

OPERATORS_SHOWN = 6


class PartOutline(NamedTuple):
    engine: str  #: "autoconv" or "ONNX Runtime"
    operators: Counter[str]  #: its nodes, less those that compute constants and shapes
    plan: Any = None  #: given inputs, a region's explanation from `fuse`

    def __str__(self) -> str:
        ranked = sorted(self.operators.most_common(), key=lambda item: "Conv" not in item[0])
        listed = [f"{count} {plain(op)}" for op, count in ranked[:OPERATORS_SHOWN]]
        listed += ["..."] * (len(ranked) > OPERATORS_SHOWN)
        line = f"{self.engine:13} {counted(self.operators.total(), 'node')}: {', '.join(listed)}"
        line = line if listed else f"{self.engine:13} outputs that are constants, shapes or inputs"
        return line if self.plan is None else f"{line}\n{indent(str(self.plan), '    ')}"


class Leftover(NamedTuple):
    operator: str
    name: str
    reason: str


@dataclass(frozen=True, repr=False)
class SessionExplanation:
    """Print it, or read its attributes."""

    parts: list[PartOutline]  #: in the order in which they run; none if the model was not cut
    left: list[Leftover]  #: the convolutions that ONNX Runtime runs, and nodes that end a region
    reason: str | None = None  #: why ONNX Runtime runs the whole model, if it does

    @property
    def convolutions(self) -> int:
        """How many autoconv runs."""
        ours = [part.operators for part in self.parts if part.engine == "autoconv"]
        return sum(operators["Conv"] + operators["ConvTranspose"] for operators in ours)

    def __repr__(self) -> str:
        if self.reason is None:
            regions = sum(part.engine == "autoconv" for part in self.parts)
            taken = counted(self.convolutions, "convolution")
            lines = [f"autoconv runs {taken} in {counted(regions, 'region')}.", ""]
            lines += [indent(str(part), "  ") for part in self.parts]
        else:
            lines = [f"ONNX Runtime runs the whole model: {plain(self.reason)}."]
        alike: dict[tuple[str, str], list[str]] = {}
        for operator, name, reason in sorted(self.left, key=lambda n: "Conv" not in n.operator):
            alike.setdefault((operator, reason), []).append(name)
        if alike:
            lines += ["", "Left to ONNX Runtime:"]
        for (operator, reason), (first, *others) in alike.items():
            more = f" and {len(others)} more" if others else ""
            lines.append(plain(f"  {operator} {first}{more}: {reason}"))
        return "\n".join(lines)
