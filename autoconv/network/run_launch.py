"""One run, with its plans made, as the records that `kernels/runs.py` reads."""

from typing import Any

import numpy as np

from ..kernels import network_records as records
from ..kernels.launch_records import SLOT, VIEW_WORDS
from ..problem import FLOAT32, INT64, Problem, ceil_div, round_up
from ..runtime.launcher import describe_launch, words_of
from ..runtime.steps import Steps, needs_of
from ..table.prediction import NANOSECONDS_A_CYCLE
from .arena import Shape
from .call_table import CallTable
from .choices import problem_of
from .graph import Node, View
from .pacing import Pacing
from .schedule import Schedule
from .stage_steps import layer_steps, plain_steps
from .stages import Run, Stage

WORD = INT64.itemsize
NO_PROBLEM = Problem(0, 0, 0, 0, 0, 0, 0, dtype=FLOAT32)


def _steps_of(stage: Stage, schedule: Schedule) -> Steps:
    place, node = schedule.places[stage], stage.last
    p = problem_of(stage, place.items, place.outputs, schedule.layouts)
    if node.operation != "layer":
        return plain_steps(stage, p, schedule.layouts, place.threads)
    strategy = choice.strategy if (choice := schedule.choices.get(stage)) else None
    return layer_steps(node, schedule.chooser.layer_of(node), p, strategy, place.threads)


def _place(at: int, found: tuple[int, int, Shape] | None) -> records.Place:
    if found is None:
        return records.Place(0)
    offset, samples, shape = found
    return records.Place(at + offset, samples, shape.item_step, shape.channel_step, shape.time_step)


class RunLaunch:
    """A thread's scratch memory has, in this order: the words of the task, of each stage and of
    each buffer; the views of one stage's ports; a workspace for its launches; the local values."""

    def __init__(self, run: Run, pacing: Pacing, schedule: Schedule, table: CallTable) -> None:
        self._run, self._pacing, self._schedule, self._table = run, pacing, schedule, table
        self._local, team = schedule.local_memory(run, pacing), pacing.team
        self._steps = {stage: _steps_of(stage, schedule) for stage in run.stages}
        self._ports: list[records.Port] = []
        self._readers: dict[Node, list[int]] = {node: [] for node in run.producers}
        self._producers = {node: i for i, stage in enumerate(run.stages) for node in stage.writes}
        self.numbers: dict[Node, int] = {}  # of the buffers
        stages = [self._stage(*pair) for pair in enumerate(run.stages)]

        buffer_states_at = records.STAGE_STATES_AT + records.STAGE_WORDS * len(stages)
        views_at = buffer_states_at + records.BUFFER_WORDS * len(self.numbers)
        most_ports = max(stage.reads + stage.writes for stage in stages)
        team_at = round_up(views_at + VIEW_WORDS * most_ports, SLOT)
        inner = needs_of(step[0] for steps in self._steps.values() for step in steps)
        values_at = WORD * round_up(team_at + max(inner.workspace_words, SLOT), SLOT)

        self.buffers = [self._buffer(node, values_at) for node in self.numbers]
        self.job = records.RunJob(
            stages=np.array(stages, INT64),
            stage_count=len(stages),
            ports=np.array(self._ports, INT64),
            buffers=np.array([words_of(buffer, []) for buffer in self.buffers], INT64),
            batched=int(any(stage.batched for stage in stages)),
            groups=team.groups,
            spans=team.spans,
            stretch=pacing.stretch,
            resumes=int(table.progress is not None),
            buffer_states_at=buffer_states_at,
            views_at=views_at,
            team_at=team_at,
        )
        cycles = team.threads * sum(map(schedule.nanoseconds, run.stages)) / NANOSECONDS_A_CYCLE
        scratch = ceil_div(values_at + self._local.size, NO_PROBLEM.dtype.itemsize)
        tasks = team.groups * team.spans
        self.description = describe_launch(
            "runs.task", NO_PROBLEM, self.job, tasks, cycles, team.threads, scratch
        )
        self.threads = max(self.description.head.threads, inner.head.threads)

    def _add_port(self, stage: int, view: View, length: int, is_last: bool = False) -> None:
        port = records.Port(
            stage=stage,
            buffer=self.numbers.setdefault(view.node, len(self.numbers)),
            first=view.first,
            step=view.step,
            channels=view.channels,
            shift=self._table.slot(view.shift),
            length=length,
            moves=int(view.moves),
            is_last=int(is_last),
        )
        self._ports.append(port)

    def _stage(self, index: int, stage: Stage) -> records.Stage:
        """It adds the stage's ports."""
        slot, window, first_port = self._table.slot, stage.window, len(self._ports)
        length, goes_on = slot(stage.length, stage), self._pacing.stretch or self._table.progress
        for view in stage.reads:
            self._readers.get(view.node, []).append(len(self._ports))
            leaves_home = goes_on and view.node in self._local.places
            is_last = leaves_home and self._run.readers[view.node][-1] == (stage, view)
            self._add_port(index, view, slot(view.length, view), bool(is_last))
        for node in stage.writes:
            self._add_port(index, node.whole, length)
        return records.Stage(
            steps=id(self._steps[stage]),
            first_port=first_port,
            reads=len(stage.reads),
            writes=len(stage.writes),
            batched=int(stage.last.batched),
            is_stored=int(stage.last in self._run.stored),
            length=length,
            left=slot(window.left),
            reach=window.reach,
            down=window.down,
            up=window.up,
            start_margin=window.margins[0],
            end_margin=window.margins[1],
            **self._pacing.paces[stage]._asdict(),
        )

    def _whereabouts(self, node: Node, values_at: int) -> dict[str, Any]:
        local, table = self._local, self._table
        if node in self._readers:
            return {
                "kind": records.LOCAL,
                "place": _place(values_at, local.places.get(node)),
                "home": _place(values_at, local.homes.get(node)),
                "is_shared": int(node in local.places),
                "producer": self._producers[node],
                "readers": np.array(self._readers[node], INT64),
                "reader_count": len(self._readers[node]),
            }
        if node.operation == "constant":
            return {"kind": records.CONSTANT, "place": records.Place(id(node.setting))}
        if node in table.array_slots:
            is_chunk = table.progress and not isinstance(node.length, int)
            kind = records.CHUNK if is_chunk else records.GIVEN
            return {"kind": kind, "place": records.Place(table.array_slots[node])}
        return {"kind": records.STORED, "place": _place(0, self._schedule.store.places[node])}

    def _buffer(self, node: Node, values_at: int) -> records.Buffer:
        host, first_channel = self._local.hosts.get(node, (node, 0))
        return records.Buffer(
            batched=int(node.batched),
            channels=node.channels,
            itemsize=node.dtype.itemsize,
            host=self.numbers[host],
            first_channel=first_channel,
            **self._whereabouts(node, values_at),
        )
