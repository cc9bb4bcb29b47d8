"""Streaming a frozen model whose whole `forward` is one region."""

import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from ..eligibility import is_plain
from ..team import on_torch_threads
from .layout import Layout
from .method import Method, RecordingFailed, refuse_gradients
from .program import Program
from .recorder import Uncapturable
from .region import Region
from .rules.base import ROWS, TIME
from .tape import Step, Value

# A chunk may be too short for the model, so it is captured on silence of these lengths in turn.
TRIAL_LENGTHS = 64, 1024, 16_384, 262_144
MOST_TRIAL_VALUES = 2**25
# A model may treat short signals apart, but must take one path for all of these lengths.
LONGEST_SPECIAL_CASE = 16_384
LONG = *range(2**20, 2**20 + 64), *range(2**20, 2**30, 2**24 + 4099)


def _only_region(program: Program) -> Region:
    for item in program.order:
        if isinstance(item, Step):
            raise ValueError(
                f"model cannot be streamed: {item.name} in {item.place} runs in PyTorch"
            )
    region, *others = program.regions
    if others or region.rulers or set(program.outputs) != set(region.outputs):
        raise ValueError("model cannot be streamed: not all of its results come from one network")
    if not all(TIME in layout.dims for layout in region.exits):
        raise ValueError("model cannot be streamed: it reduces over time, or picks one instant")
    return region


class Stream:
    """Made by ``frozen.stream()``. Joined along time, its results are the whole signal's."""

    def __init__(self, model: nn.Module) -> None:
        self._method: Method = vars(model)["forward"]
        self._stream: Any = None
        programs = [program for found in self._method.programs.values() for program in found]
        if programs:  # refuse now, if the calls so far tell
            _only_region(max(programs, key=lambda p: math.prod(p.inputs[0].shape)))

    def __call__(self, *chunks: Tensor) -> Any:
        """The outputs that these samples complete. Give a chunk for each of the model's inputs."""
        if not chunks or not all(isinstance(c, Tensor) and is_plain(c) for c in chunks):
            raise TypeError("chunks must be tensors on the CPU, one for each input of the model")
        refuse_gradients(chunks)
        if self._stream is None:
            self._start(chunks)
        program, region = self._program, self._region
        if len(chunks) != len(program.inputs):
            raise TypeError(f"the stream takes {len(program.inputs)} chunks, not {len(chunks)}")
        given = dict(zip(program.inputs, chunks, strict=True))
        for value, chunk in given.items():
            time = self._time.get(value)
            shape = tuple(
                n if dim != time else value.shape[dim] for dim, n in enumerate(chunk.shape)
            )
            if shape != value.shape or chunk.dtype != value.dtype:
                wanted = ", ".join(
                    "any" if d == time else str(n) for d, n in enumerate(value.shape)
                )
                raise ValueError(
                    f"chunk is {chunk.dtype} of shape {tuple(chunk.shape)}, but this signal's are "
                    f"{value.dtype} of shape ({wanted})"
                )
        for value, time in self._time.items():
            self._seen[value] += given[value].shape[time]
        arrays = map(Layout.array, region.entries, map(given.__getitem__, region.inputs))
        return self._result(self._stream, *arrays)

    def flush(self) -> Any:
        """The remaining outputs. The stream is then ready for another signal."""
        if self._stream is None:
            raise ValueError("there is nothing to flush: the stream has had no chunk")
        stream, self._stream = self._stream, None
        if not _fits(self._program, self._time, self._seen):
            length = max(self._seen.values())
            raise ValueError(f"model treats a signal of {length} samples apart, or refuses it")
        return self._result(stream.flush)

    def _result(self, function: Any, *arrays: Any) -> Any:
        region = self._region
        results = on_torch_threads(lambda threads: function(*arrays))
        tensors = {
            value: exit.tensor(y, value.shape[exit.dims[ROWS]] if ROWS in exit.dims else 1)
            for value, exit, y in zip(region.outputs, region.exits, results, strict=True)
        }
        return self._program.assemble([tensors[value] for value in self._program.outputs])

    def _start(self, chunks: tuple[Tensor, ...]) -> None:
        failures = []
        for dim in reversed(range(chunks[0].ndim)):  # which of them is time?
            for silence in _silences(chunks, dim):
                try:
                    program = self._captured(silence)
                except RecordingFailed as failure:
                    failures.append(failure.__cause__)
                    continue
                region = _only_region(program)
                layouts = zip(region.inputs, region.entries, strict=True)
                time = {value: entry.dims[TIME] for value, entry in layouts if TIME in entry.dims}
                if time.get(program.inputs[0]) != dim:
                    break
                if all(_fits(program, time, dict.fromkeys(time, length)) for length in LONG):
                    self._program, self._region, self._time = program, region, time
                    self._seen, self._stream = dict.fromkeys(time, 0), region.network.stream()
                    return
                if silence[0].shape[dim] >= LONGEST_SPECIAL_CASE:
                    raise ValueError("model cannot be streamed: its path depends on the length")
        raise ValueError(f"model refuses signals like this chunk: {next(iter(failures), None)}")

    def _captured(self, silence: tuple[Tensor, ...]) -> Program:
        key = tuple((tensor.shape, tensor.dtype) for tensor in silence)
        program = self._method.for_streams.get(key)
        if program is None or program.watch.is_out_of_date():
            try:
                program = self._method.capture(silence, {})
            except Uncapturable as reason:
                raise ValueError(f"model cannot be streamed: it {reason}") from None
            if program is None:
                raise ValueError("model cannot be streamed: it has no convolution")
            self._method.for_streams[key] = program
        return program


def _silences(chunks: tuple[Tensor, ...], dim: int) -> Iterator[tuple[Tensor, ...]]:
    for length in TRIAL_LENGTHS:
        shapes = [list(chunk.shape) for chunk in chunks]
        for shape in shapes:
            if shape[dim : dim + 1] == [chunks[0].shape[dim]]:
                shape[dim] = length
        if math.prod(shapes[0]) <= MOST_TRIAL_VALUES:
            yield tuple(c.new_zeros(s) for c, s in zip(chunks, shapes, strict=True))


def _fits(program: Program, time: dict[Value, int], lengths: dict[Value, int]) -> bool:
    """Whether whole signals of these lengths would take the program's path."""
    sizes = [
        value.number
        if dim is None
        else lengths[value]
        if time.get(value) == dim
        else value.shape[dim]
        for value, dim in program.sources
    ]
    return min(program.ideal_margins(sizes), default=0) >= 0
