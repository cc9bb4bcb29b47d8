"""What every strategy is, and what every plan is."""

import sys
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from math import isqrt
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .. import machine
from ..outline import Outline
from ..problem import FLOAT32, FLOAT64, Problem, ceil_div, round_up
from ..runtime.arrays import contiguous
from ..runtime.launcher import Launcher
from ..runtime.steps import Steps

TURNING_CYCLES = 4  # for each vector
SCATTERED = 4  # times that, where phases leave the runs too short for vectors
LARGEST_PACKING = 1 << 30  # bytes of transformed weights
MOST_TERMS = 1 << 24  # two levels of sums hold the accuracy rules up to here
LARGEST_SCRATCH = 1 << 27  # bytes a thread
OLDER_FORMS = 1 << 25  # bytes, over all layers, of packed forms that are not a layer's newest
MOST_OLDER_FORMS = 1024
_NO_BIAS = {dtype: np.broadcast_to(np.zeros(1, dtype), 2**31) for dtype in (FLOAT32, FLOAT64)}


class Work(NamedTuple):
    """A strategy's operation counts for a problem, each scaled to roughly cycles on one core.

    Tuning fits a coefficient to each, so only their shapes matter, and their sum within a factor.
    """

    call: float  # Python's share, which threads do not divide
    arithmetic: float
    reading: float = 0  # packing or transforming the input
    writing: float = 0  # inverting or storing the output
    steps: float = 0  # loop and call overheads
    weights: float = 0  # streaming them from beyond the level 2 cache
    memory: float = 0  # all traffic beyond the last level
    packing: float = 0  # of weights, paid by `conv1d` alone
    packing_memory: float = 0
    packing_call: float = 0

    @property
    def cycles(self) -> float:
        """Of a run with packed weights."""
        return sum(self[1:7])


class Plan(ABC):
    """A way to solve a Problem, and every shorter one that `Problem.sized` makes of it.

    It keeps no arrays of the caller's, and threads may share it.
    """

    #: Plans for the same weights whose `packing` is equal can use each other's packed form.
    packing: Hashable = None
    #: About the size of a packed form, if it is more than the weights as they are.
    packed_bytes = 0

    @abstractmethod
    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        """Weights and bias in the form that `run` takes, which may refer to the arrays given."""

    @abstractmethod
    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        """Write the result for `x` into `y`. Both have three dimensions and any strides."""

    def steps(self, packed: Any) -> Steps | None:
        """What `run` does, flattened for the native loop. None if it works in Python."""
        return None

    def outline(self, x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> Outline:
        """How it would run, with its children's outlines. Only shapes and dtypes are read."""
        return Outline(type(self).__name__)


def family_of(candidate: str) -> str:
    return candidate.partition(":")[0]


class Strategy(ABC):
    """One candidate: a method, with its variant if it has several, as in "spectral:32"."""

    name: str
    compiled = True  # runs our kernels, on our threads
    uses_blas = False  # whose threads are not ours to limit, and spin for long after a call
    takes_fewer_taps = False  # its plans find the number of taps from the weights, as they run

    @property
    def family(self) -> str:
        return family_of(self.name)

    def applies(self, p: Problem) -> bool:
        """A promise that the plan is right, and needs no absurd amount of memory."""
        return True

    def most_threads(self, p: Problem) -> tuple[int, int]:
        """How many could share a run, and how many the packing of weights."""
        return (sys.maxsize, sys.maxsize) if self.compiled else (1, 1)

    def stages(self, p: Problem) -> tuple[Outline, ...]:
        """What its plan does, if that is more than one pass."""
        return ()

    @abstractmethod
    def work(self, p: Problem) -> Work: ...

    @abstractmethod
    def plan(self, p: Problem, threads: int) -> Plan: ...


@lru_cache(64)
def work_of(strategy: Strategy, p: Problem) -> Work:
    """Remembered from choosing until planning."""
    return strategy.work(p)


class Weights:
    """Weights with their packed forms, each made when a plan first needs it.

    The newest large form is always kept. Older ones share `OLDER_FORMS` with all other layers'.
    """

    _older: ClassVar[deque[tuple["weakref.ref[Weights]", Hashable, int]]] = deque()
    _newest: tuple[Hashable, int] | None = None

    def __init__(self, weight: np.ndarray, bias: np.ndarray | None) -> None:
        self.weight, self.bias = weight, bias
        self._packed: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Packed forms rely on alignment, and on views staying views.
        return vars(self) | {"_packed": {}, "_newest": None}

    def packed_for(self, plan: Plan) -> Any:
        packed = self._packed.get(plan.packing)
        if packed is None:
            if plan.packed_bytes:
                older, self._newest = self._newest, (plan.packing, plan.packed_bytes)
                if older and older != self._newest:
                    self._retire(*older)
            packed = self._packed[plan.packing] = plan.pack(self.weight, self.bias)
        return packed

    def _retire(self, packing: Hashable, size: int) -> None:
        """Count a form among the older ones, and drop the oldest of those that no longer fit."""
        older = self._older
        if size > OLDER_FORMS:
            self._packed.pop(packing, None)
            return
        older.append((weakref.ref(self), packing, max(size, OLDER_FORMS // MOST_OLDER_FORMS)))
        with suppress(IndexError):  # another thread may be dropping them too
            while sum(size for _, _, size in list(older)) > OLDER_FORMS:
                owner, packing, _ = older.popleft()
                if weights := owner():
                    weights._packed.pop(packing, None)


def plain_bias(bias: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    return _NO_BIAS[dtype] if bias is None else np.ascontiguousarray(bias, dtype)


class PlainPlan(Plan):
    """One launch, on weights as they are in a contiguous array."""

    def __init__(self, dtype: np.dtype, launch: Launcher) -> None:
        self.dtype, self.launch, self.packing = dtype, launch, dtype.char

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        return contiguous(weight, self.dtype), plain_bias(bias, self.dtype)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        self.launch(x, y, *packed)

    def steps(self, packed: Any) -> Steps | None:
        return ((self.launch.description, *packed),)


def evenly(total: int, most: int, unit: int = 1) -> int:
    """The size, a multiple of `unit`, that divides `total` evenly into parts of about `most`."""
    return round_up(ceil_div(total, ceil_div(total, max(most, unit))), unit)


def sum_block(terms: int, least: int = 512) -> int:
    """Terms in one running sum. Rounding grows with this, and with the number of such sums."""
    return max(least, isqrt(terms))


def beyond(size: float, cache: float) -> float:
    """The bytes of a repeatedly read block that miss a cache, with a soft edge."""
    share = size / cache
    return size * share * share / (1 + share * share)


def traffic(p: Problem, weight_bytes: float, passes: float) -> dict[str, float]:
    """`Work.weights` and `Work.memory`, where each group's weights are read `passes` times."""
    signals = p.batch * p.groups * (p.c_in * p.length + p.c_out * p.outputs) * p.dtype.itemsize
    each, again, profile = weight_bytes / p.groups, (passes - 1) * p.groups, machine.profile()
    streamed, far = (
        beyond(weight_bytes + signals, cache) + again * beyond(each, cache)
        for cache in (profile.level_2, profile.last_level)
    )
    return {"weights": streamed / 16, "memory": far / 8}


def turning(p: Problem, along_channels: bool = False) -> tuple[float, float]:
    """Cycles to turn the input and the output, where they lie across a kernel's vectors."""
    vectors = p.batch * p.groups / machine.isa().lanes(p.dtype.itemsize)
    inward = p.c_in * p.length * (p.channels_last_input != along_channels)
    outward = p.c_out * p.outputs * (p.channels_last_output != along_channels)
    if along_channels and p.stride > 1:
        inward *= SCATTERED
    if p.interleave > 1:
        outward *= SCATTERED
    return TURNING_CYCLES * vectors * inward, TURNING_CYCLES * vectors * outward
