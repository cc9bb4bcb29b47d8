"""How a network would run, for people to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..explanation import duration
from ..problem import FLOAT64, PADDING_MODES, ZEROS
from .graph import BATCH, Node
from .pacing import Pacing
from .schedule import Schedule
from .sizes import Assumptions
from .stages import Run, Stage

PLAINER = {"leaky": "leaky ReLU", "scaled_maximum": "leaky ReLU", "where_positive": "where"}


class StepExplanation(NamedTuple):
    text: str  #: the layer, or the operations that are fused
    shape: tuple[int, int, int]  #: of its result: batch, channels and time
    strategy: str | None
    channels_last: bool
    seconds: float  #: expected
    bytes: int  #: of the arena that its results take


class RunExplanation(NamedTuple):
    text: str  #: how it goes through the signal
    steps: list[StepExplanation]


def size_text(size: int) -> str:
    return f"{size / 2**20:.3g} MiB" if size >= 1000 << 10 else f"{size / 2**10:.3g} KiB"


@dataclass(frozen=True, repr=False)
class NetworkExplanation:
    """Print it, or read its attributes."""

    runs: list[RunExplanation]
    seconds: float  #: the whole call's expected time
    bytes: int  #: of the arena, without the kernels' scratch memory
    notes: list[str]

    @property
    def steps(self) -> list[StepExplanation]:
        return [step for run in self.runs for step in run.steps]

    def __repr__(self) -> str:
        def cells(step: StepExplanation) -> list[str]:
            shape = "x".join(map(str, step.shape)) + " channels-last" * step.channels_last
            memory = size_text(step.bytes) if step.bytes else "-"
            return [step.strategy or "-", shape, duration(step.seconds), memory, step.text]

        heads = ["strategy", "result", "time", "memory", "step"]
        widths = [
            max(map(len, column)) for column in zip(heads, *map(cells, self.steps), strict=True)
        ]

        def row(texts: list[str]) -> str:
            return "  " + "  ".join(map(str.ljust, texts, widths)).rstrip()

        lines = [
            f"Expected: {duration(self.seconds)}, in an arena of {size_text(self.bytes)}",
            row(heads),
        ]
        for run in self.runs:
            lines += [run.text, *(row(cells(step)) for step in run.steps)]
        return "\n".join(lines + self.notes)


def _text(node: Node) -> str:
    if node.operation == "cast":
        return f"to {node.dtype}"
    if node.operation != "layer":
        return PLAINER.get(node.operation, node.operation) if node.is_elementwise else node.name
    layer, window = node.setting[0], node.window
    options = {name: getattr(layer, name) for name in ("stride", "dilation", "groups")}
    words = [node.name, "{}->{}".format(*layer.channels), f"K={layer.weight_shape[2]}"]
    words += [f"{name}={value}" for name, value in options.items() if value > 1]
    words += [PADDING_MODES[window.mode]] * (window.mode != ZEROS)
    return " ".join(words) + f", with {', '.join(node.folded)} folded in" * bool(node.folded)


def _run_text(pacing: Pacing) -> str:
    _, sharers, groups, spans, threads = pacing.team
    way = "Depth first, a stretch at a time" if pacing.stretch or groups > 1 else "Whole"
    if threads > 1:
        return f"{way}; {threads} threads take {groups * spans} separate parts:"
    return f"{way}; up to {sharers} threads share each step:" if sharers > 1 else f"{way}:"


def explained(schedule: Schedule, symbols: Sequence[int]) -> NetworkExplanation:
    value, runs, scratch = Assumptions(symbols).value, [], 0
    usual = Assumptions(schedule.usual).value

    def explained_run(run: Run, pacing: Pacing) -> tuple[RunExplanation, int]:
        local = schedule.local_memory(run, pacing)

        def step(stage: Stage) -> StepExplanation:
            node, choice = stage.last, schedule.choices.get(stage)
            places = [(m.get(n), times) for n in stage.writes for m, times in memories]
            return StepExplanation(
                ", ".join(map(_text, stage.nodes)),
                (symbols[BATCH] if node.batched else 1, node.channels, value(node.length)),
                choice.strategy if choice else None,
                schedule.layouts[node],
                schedule.nanoseconds(stage)
                * 1e-9
                * value(node.length)
                / max(1, usual(node.length)),
                sum(place[2].size * times for place, times in places if place),
            )

        memories = (
            (local.places, pacing.team.threads),
            (local.homes, pacing.team.threads),
            (schedule.store.places, 1),
        )
        return RunExplanation(
            _run_text(pacing), list(map(step, run.stages))
        ), pacing.team.threads * local.size

    for run, pacing in schedule.runs:
        explanation, size = explained_run(run, pacing)
        runs.append(explanation)
        scratch = max(scratch, size)
    widening = (n for n in schedule.graph.nodes if n.operation == "cast" and n.dtype == FLOAT64)
    notes = [
        f"{name} promotes float32 to float64, which makes all that follows about half as fast. A "
        "float64 array or NumPy scalar does that, as numpy.sqrt(2) is; a Python float does not."
        for name in dict.fromkeys(node.name for node in widening)
        if name != "astype"
    ]
    seconds = sum(step.seconds for run in runs for step in run.steps)
    return NetworkExplanation(runs, seconds, scratch + schedule.store.size, notes)
