"""A schedule with its plans made and written out for the kernels, ready to run in an arena."""

from collections.abc import Callable, Sequence
from struct import Struct
from typing import Any

import numpy as np

from ..kernels import network_records as records
from ..kernels.launch_records import INHERITED, SLOT, VIEW_WORDS
from ..problem import FLOAT32, INT64, Problem, ceil_div, round_up
from ..runtime.launcher import Description, describe_launch, words_of
from ..runtime.steps import Steps, needs_of
from ..runtime.threads import caller, pool
from ..table.prediction import NANOSECONDS_A_CYCLE
from .arena import Arena, Needs, Shape
from .choices import problem_of
from .graph import Node, View
from .pacing import Pacing
from .schedule import Memory, Schedule
from .sizes import Size, evaluator
from .stage_steps import layer_steps, plain_steps
from .stages import Run, Stage

WORD = INT64.itemsize
TEAM = slice(len(INHERITED))
NO_PROBLEM = Problem(0, 0, 0, 0, 0, 0, 0, dtype=FLOAT32)

Progress = Callable[[Stage | View], Size]  # how much of each a stream has, before its end


def _place(at: int, found: tuple[int, int, Shape] | None) -> records.Place:
    if found is None:
        return records.Place(0)
    offset, samples, shape = found
    return records.Place(at + offset, samples, shape.item_step, shape.channel_step, shape.time_step)


class Program:
    """Its arrays are the inputs, then the sizes that it uses as numbers, then the outputs."""

    def __init__(
        self,
        schedule: Schedule,
        inputs: int,
        progress: Progress | None = None,
        totals: Sequence[tuple[Size, Size]] = (),
    ) -> None:
        """With `progress` it is a stream's, and goes on from where the last call stopped.

        `totals` are then the lengths of its outputs, which become its first sizes.
        """
        self.schedule, self._progress, graph = schedule, progress, schedule.graph
        self.numbers = [node for node in graph.nodes if node.operation == "number"]
        later = [*self.numbers, *(view.node for view in graph.outputs)]
        self._arrays = {node: node.setting for node in graph.nodes if node.operation == "input"}
        self._arrays |= {node: inputs + index for index, node in enumerate(later)}
        self._first_size = records.FIRST_ARRAY_SLOT + inputs + len(later)
        self._slots = list(totals)  # each a size when the signal has ended, and before
        self._known_slots: dict[tuple[Size, Size], int] = {}
        self._most_threads = 1
        self._kept: list[Any] = []  # that the records point to
        self.buffers: dict[Node, tuple[int, records.Buffer]] = {}  # of the last run

        described = [self._describe(run, pacing) for run, pacing in schedule.runs]
        self._steps: Steps = tuple((each,) for each in described)
        self._workers = self._most_threads - 1
        needs = needs_of(described)
        self._enter = needs.as_builtin("steps.enter")
        words = self._first_size + len(self._slots)
        self._write_table: Callable[..., None] = Struct(f"{words}q").pack_into
        self.needs = Needs(words, needs.workspace_words, ceil_div(schedule.store.size, WORD))
        self.sizes = evaluator([size for size, _ in self._slots])
        if progress:
            self.sizes_so_far = evaluator([size for _, size in self._slots])

    def _slot(self, size: Size, of: Stage | View | None = None) -> int:
        so_far = self._progress(of) if self._progress and of else size
        if (size, so_far) not in self._known_slots:
            self._known_slots[size, so_far] = self._first_size + len(self._slots)
            self._slots.append((size, so_far))
        return self._known_slots[size, so_far]

    def run(
        self,
        arena: Arena,
        batch: int,
        closing: bool,
        arrays: Sequence[np.ndarray],
        sizes: Sequence[int],
    ) -> None:
        self._write_table(arena.table_bytes, 0, batch, closing, *map(id, arrays), *sizes)
        if self._workers:
            arena.workspace[TEAM] = caller.workspace[TEAM]
            if pool.workers < self._workers and not caller.openmp:
                pool.grow(self._workers)
        self._enter(arena.workspace, arena.table, arena.store, self._steps)

    def _stage_steps(self, stage: Stage) -> Steps:
        schedule = self.schedule
        place, chooser = schedule.places[stage], schedule.chooser
        p = problem_of(stage, place.items, place.outputs, schedule.layouts)
        if stage.last.operation != "layer":
            return plain_steps(stage, p, schedule.layouts, place.threads)
        choice = schedule.choices.get(stage)
        strategy = choice.strategy if choice else None
        return layer_steps(stage.last, chooser.layer_of(stage.last), p, strategy, place.threads)

    def _buffer(self, node: Node, run: Run, local: Memory, at: int) -> records.Buffer:
        """Without its readers. Local values lie from `at` in a thread's scratch memory."""
        sizes = int(node.batched), node.channels, node.dtype.itemsize
        if node in local.hosts:
            return records.Buffer(records.LOCAL, *sizes, records.Place(0))
        if node in run.producers:
            places = _place(at, local.places.get(node)), _place(at, local.homes[node])
            return records.Buffer(
                records.LOCAL, *sizes, *places, is_shared=int(node in local.places)
            )
        if node.operation == "constant":
            return records.Buffer(records.CONSTANT, *sizes, records.Place(id(node.setting)))
        if node in self._arrays:
            is_chunk = self._progress and not isinstance(node.length, int)
            slot = records.Place(records.FIRST_ARRAY_SLOT + self._arrays[node])
            return records.Buffer(records.CHUNK if is_chunk else records.GIVEN, *sizes, slot)
        return records.Buffer(records.STORED, *sizes, _place(0, self.schedule.store.places[node]))

    def _stage(
        self, stage: Stage, run: Run, pacing: Pacing, steps: Steps, port: int
    ) -> records.Stage:
        window = stage.window
        return records.Stage(
            steps=id(steps),
            first_port=port,
            reads=len(stage.reads),
            writes=len(stage.writes),
            batched=int(stage.last.batched),
            is_stored=int(stage.last in run.stored),
            length=self._slot(stage.length, stage),
            left=self._slot(window.left),
            reach=window.reach,
            down=window.down,
            up=window.up,
            start_margin=window.margins[0],
            end_margin=window.margins[1],
            **pacing.paces[stage]._asdict(),
        )

    def _describe(self, run: Run, pacing: Pacing) -> Description:
        """The launch whose tasks take the run through their spans."""
        all_steps = list(map(self._stage_steps, run.stages))
        numbers: dict[Node, int] = {}
        stages, ports, producers = [], list[records.Port](), dict[Node, int]()
        readers: dict[Node, list[int]] = {node: [] for node in run.producers}
        for index, (stage, steps) in enumerate(zip(run.stages, all_steps, strict=True)):
            stages.append(self._stage(stage, run, pacing, steps, len(ports)))
            producers |= dict.fromkeys(stage.writes, index)
            for i, view in enumerate([*stage.reads, *(node.whole for node in stage.writes)]):
                if i < len(stage.reads) and view.node in readers:
                    readers[view.node].append(len(ports))
                number = numbers.setdefault(view.node, len(numbers))
                length = self._slot(view.length, view if i < len(stage.reads) else stage)
                channels = view.first, view.step, view.channels
                ports.append(
                    records.Port(
                        index, number, *channels, self._slot(view.shift), length, int(view.moves), 0
                    )
                )
        local, self.buffers = self.schedule.local_memory(run, pacing), {}
        for node in local.places if pacing.stretch or self._progress else ():
            ports[readers[node][-1]] = ports[readers[node][-1]]._replace(is_last=1)

        buffer_states_at = records.STAGE_STATES_AT + records.STAGE_WORDS * len(stages)
        views_at = buffer_states_at + records.BUFFER_WORDS * len(numbers)
        most_ports = max(stage.reads + stage.writes for stage in stages)
        team_at = round_up(views_at + VIEW_WORDS * most_ports, SLOT)
        inner = needs_of(step[0] for steps in all_steps for step in steps)
        values_at = WORD * round_up(team_at + max(inner.workspace_words, SLOT), SLOT)

        for node, number in numbers.items():
            buffer = self._buffer(node, run, local, values_at)
            host, offset = local.hosts.get(node, (node, 0))
            buffer = buffer._replace(host=numbers[host], first_channel=offset)
            if node in readers:
                listed = np.array(readers[node], INT64)
                buffer = buffer._replace(
                    producer=producers[node], readers=listed, reader_count=len(listed)
                )
            self.buffers[node] = number, buffer
        self._kept += all_steps
        self._most_threads = max(self._most_threads, pacing.team.threads, inner.head.threads)
        self.job = records.RunJob(
            stages=np.array(stages, INT64),
            stage_count=len(stages),
            ports=np.array(ports, INT64),
            buffers=np.array(
                [words_of(buffer, self._kept) for _, buffer in self.buffers.values()], INT64
            ),
            batched=int(any(stage.batched for stage in stages)),
            groups=pacing.team.groups,
            spans=pacing.team.spans,
            stretch=pacing.stretch,
            resumes=int(self._progress is not None),
            buffer_states_at=buffer_states_at,
            views_at=views_at,
            team_at=team_at,
        )
        cycles = (
            pacing.team.threads
            * sum(map(self.schedule.nanoseconds, run.stages))
            / NANOSECONDS_A_CYCLE
        )
        tasks, scratch = (
            pacing.team.groups * pacing.team.spans,
            ceil_div(values_at + local.size, FLOAT32.itemsize),
        )
        launch = describe_launch(
            "runs.task", NO_PROBLEM, self.job, tasks, cycles, pacing.team.threads, scratch
        )
        self.scratch_start = launch.head.scratch_start // WORD
        return launch
