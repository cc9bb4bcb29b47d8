"""One signal on its way through a stream's program: the clock, and the history of each value."""

from collections.abc import Sequence
from operator import sub
from typing import Any, NamedTuple

import numpy as np

from .. import dispatch
from ..kernels import network_records as records
from ..problem import top_of
from .arena import Arena
from .program import Program
from .run_launch import WORD
from .streaming import Streaming

Arrays = Sequence[np.ndarray]
Counts = tuple[int, ...]  # of each output

SHORT_CHUNKS = 16  # in a row, after which the plans are made for their size
MUCH_SHORTER = 4


class State(NamedTuple):
    """What any program of the same streaming needs to go on."""

    stops: list[int]  # of each stage
    histories: list[np.ndarray]  # the last samples of each local value


class Flow:
    def __init__(self, streaming: Streaming, batch: int, held: Sequence[np.ndarray]) -> None:
        self.streaming, self.batch, self.held = streaming, batch, held
        self.clock, self.given = 0, (0,) * len(streaming.outputs)
        self.longest = self.last_count = self.threads = self._short_chunks = 0
        self.program: Any = None
        self._waiting: State | None = None  # for a program

    def _words(self) -> np.ndarray:
        return self._arena.workspace[
            self.program.launches[0].description.head.scratch_start // WORD :
        ]

    def _progress(self) -> np.ndarray:
        words = self._words()[records.STAGE_STATES_AT :]
        return words[: records.STAGE_WORDS * len(self.streaming.run.stages)].reshape(
            -1, records.STAGE_WORDS
        )

    def _homes(self) -> list[tuple[np.ndarray, np.ndarray, int]]:
        """For each local value: its home, its words, and its producer."""
        found, words, (launch,) = [], self._words(), self.program.launches
        for node in self.streaming.run.producers:  # one that has a host holds nothing of its own
            buffer = launch.buffers[number := launch.numbers[node]]
            at, samples, *strides = buffer.home
            shape = self.batch if node.batched else 1, node.channels, samples
            home = np.ndarray(shape, node.dtype, words, at, strides)
            holding = words[launch.job.buffer_states_at + records.BUFFER_WORDS * number :]
            found.append((home, holding, buffer.producer))
        return found

    def state(self) -> State | None:
        if self.program is None:
            return self._waiting
        stops, histories = self._progress()[:, records.STOP].tolist(), []
        rooms = self.program.schedule.runs[0][1].rooms
        for node, (home, holding, producer) in zip(
            self.streaming.run.producers, self._homes(), strict=True
        ):
            held = min(stops[producer] - holding[records.BASE], home.shape[2])
            histories.append(home[..., max(0, held - rooms[node].history) : held].copy())
        return State(stops, histories)

    def go_on_from(self, clock: int, given: Counts, state: State | None) -> None:
        self.clock, self.given, self._waiting = clock, given, state
        self.program, self.longest, self.last_count = None, 0, 0

    def _adopt(self, program: Program) -> None:
        state, self.program, self._arena = self.state(), program, Arena(program.needs)
        self.sizes_so_far = program.sizes_so_far
        self._words()[: program.launches[0].job.views_at] = 0
        if state:
            self._progress()[:, records.STOP] = state.stops
            for (home, holding, producer), history in zip(
                self._homes(), state.histories, strict=True
            ):
                held = min(history.shape[2], home.shape[2])
                home[..., :held] = history[..., :held]
                holding[records.BASE] = state.stops[producer] - held

    def plan_for(self, count: int, threads: int) -> None:
        """Plans grow by at least half, so that chunks of uneven size soon share them."""
        is_short = MUCH_SHORTER * count <= self.longest
        self._short_chunks = self._short_chunks + 1 if is_short else 0
        limit, longest = self.streaming.longest_step(self.batch, threads), self.longest
        if count > longest or self._short_chunks >= SHORT_CHUNKS:
            wanted = max(count, longest + longest // 2 if count > longest else 0)
            longest = min(limit, top_of(wanted))
        if (max(longest, 1), threads) != (self.longest, self.threads):
            longest = max(longest, 1)
            self._adopt(self.streaming.program(self.batch, longest, threads, dispatch.predictor()))
            self.longest, self.threads, self._short_chunks = longest, threads, 0
        self.last_count = 0 if self._short_chunks else count  # which needs no second look

    def counts(self, sizes: Sequence[int]) -> Counts:
        """Of the outputs that are still to come. Their totals are the first sizes."""
        return tuple(map(sub, sizes, self.given))

    def take(
        self, count: int, chunks: Arrays, outputs: Arrays, sizes: Counts, closing: bool
    ) -> None:
        """Move the clock on by `count`, to where it gives `sizes`, and fill the outputs."""
        if count > self.longest:
            return self._take_in_pieces(count, chunks, outputs)
        self.program.run(self._arena, self.batch, closing, (*chunks, *self.held, *outputs), sizes)
        self.clock += count
        self.given = sizes[: len(outputs)]

    def _take_in_pieces(self, count: int, chunks: Arrays, outputs: Arrays) -> None:
        rates, before = self.streaming.rates, self.given
        for first in range(0, count, self.longest):
            piece = min(self.longest, count - first)
            parts = [
                x[..., first * rate :] if rate else x for x, rate in zip(chunks, rates, strict=True)
            ]
            rooms = [
                y[..., done:] for y, done in zip(outputs, map(sub, self.given, before), strict=True)
            ]
            self.take(
                piece, parts, rooms, self.sizes_so_far((self.batch, self.clock + piece)), False
            )
