"""A transposed convolution by its definition: multiply each sample by every tap, then add.

No padding is multiplied, so it wins where the input is short beside the kernel's span. The sums
over input channels are a pointwise convolution, in which either array can be the signal.
In these problems `pad_left` is what is cropped.
"""

from abc import abstractmethod
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..lazy import cached_property
from ..outline import Outline, stand_ins
from ..problem import FLOAT32, Problem
from ..runtime.arrays import contiguous, copy, empty, native
from ..strategies.base import Plan, evenly
from ..strategies.windows import BLOCK_ELEMENTS
from . import Planner, overlap_add

SAMPLES_SHARING_WEIGHTS = 256  # in one block, which repay fetching them
STEPS_KEPT = 64  # each length has its own last block
CYCLES_A_BLOCK = 18_000  # in Python
CYCLES_TO_TURN = 0.5  # one number of the array that serves as kernels
SLOWER_THAN_PHASES = 1.15  # for the same counts, since the products go through memory


class Block(NamedTuple):
    """The part of a problem whose products are held at one time. It has all groups."""

    items: int
    channels: int
    samples: int


def _block(p: Problem) -> Block:
    """Output channels are divided before samples get few, as each block reads its weights anew."""
    a_channel = p.groups * p.taps
    most = max(1, BLOCK_ELEMENTS // (p.groups * max(p.taps, p.c_in)))
    rows = min(most, max(SAMPLES_SHARING_WEIGHTS, BLOCK_ELEMENTS // (a_channel * p.c_out)))
    samples = evenly(p.length, rows)
    items = evenly(p.batch, rows // samples)
    return Block(items, evenly(p.c_out, BLOCK_ELEMENTS // (items * samples * a_channel)), samples)


def _part(p: Problem, block: Block, start: int = 0) -> Problem:
    """The problem of a block whose first sample is `start`."""
    items, channels, samples = block
    crop = p.pad_left - start * p.stride
    return p._replace(batch=items, c_out=channels, length=samples, pad_left=crop)


class Scatter(Plan):
    """For floats and complex numbers. It keeps no other form of the weights."""

    def __init__(self, p: Problem, planner: Planner, threads: int) -> None:
        self.problem, self.planner, self.threads, self.block = p, planner, threads, _block(p)
        self.dtype, self.sum_dtype = np.promote_types(p.dtype, FLOAT32), overlap_add.sum_dtype(p)
        self.packing = "scatter", self.sum_dtype.char, p.dtype.char
        self._steps: dict[tuple[Block, int], tuple[Plan, overlap_add.Adder]] = {}

    @abstractmethod
    def pointwise(self, part: Problem) -> Problem:
        """The child that makes a block's products."""

    @abstractmethod
    def addition(self, part: Problem) -> Problem:
        """The problem for `overlap_add`, whose taps are the axis that products lie along."""

    @abstractmethod
    def multiply(self, plan: Plan, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """From (item, group, c_in, sample) and (group, c_in, c_out, tap), for `overlap_add`."""

    @cached_property
    def child(self) -> Problem:
        return self.pointwise(_part(self.problem, self.block))

    def cycles(self, cycles_of: Callable[[Problem], float]) -> float:
        """About how long it takes, given that for a child."""
        p, child, (items, channels, samples) = self.problem, self.child, self.block
        blocks = p.batch * p.c_out * p.length / (items * channels * samples)
        turning = CYCLES_TO_TURN * child.groups * child.c_out * child.c_in
        adding = overlap_add.cycles(self.addition(p), self.sum_dtype)
        return blocks * (CYCLES_A_BLOCK + turning + SLOWER_THAN_PHASES * cycles_of(child)) + adding

    def _dtype_for(self, factors: np.ndarray) -> np.dtype:
        """A complex child converts for itself, and keeps real numbers real."""
        return factors.dtype if self.dtype.kind == "c" else self.dtype

    def pack(self, weight: np.ndarray, bias: np.ndarray | None) -> Any:
        p = self.problem
        offsets = np.zeros(p.groups * p.c_out, self.sum_dtype)
        if bias is not None:
            offsets[:] = bias
        weight = contiguous(weight, self._dtype_for(weight))
        grouped = weight.reshape(p.groups, p.c_in, p.c_out, p.taps)
        return grouped, offsets.reshape(p.groups, p.c_out)

    def factors(self, x: np.dtype, weight: np.dtype) -> tuple[np.dtype, np.dtype]:
        """The dtypes of the child's input and weights."""
        return x, weight

    def outline(self, x: np.ndarray, weight: np.ndarray, y: np.ndarray) -> Outline:
        p, dtypes = self.problem.sized(x, y), self.factors(x.dtype, weight.dtype)
        totals = zip((p.batch, p.c_out, p.length), self.block, strict=True)
        sizes = ((min(total, most), total % most or most) for total, most in totals)
        children = dict.fromkeys(
            self.pointwise(_part(p, Block(*block))) for block in product(*sizes)
        )
        parts = (self.planner(child).outline(*stand_ins(child, *dtypes)) for child in children)
        return Outline("transposed, by scattering", (*parts, Outline("add up the products")))

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        p, (weight, bias), (items, channels, _) = self.problem, packed, self.block
        x = x.reshape(p.batch, p.groups, p.c_in, -1)
        y = y.reshape(p.batch, p.groups, p.c_out, -1)
        for item, channel in product(range(0, p.batch, items), range(0, p.c_out, channels)):
            these, those = slice(item, item + items), slice(channel, channel + channels)
            self._fill(y[these, :, those], x[these], weight[:, :, those], bias[:, those])

    def _fill(self, y: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> None:
        sums = y if y.dtype == self.sum_dtype else empty(y.shape, self.sum_dtype)
        for start in range(0, x.shape[3], self.block.samples):
            samples = x[..., start : start + self.block.samples]
            key = Block(len(x), y.shape[2], samples.shape[3]), start
            plan, add = self._steps.get(key) or self._plan_block(*key)
            add(self.multiply(plan, samples, weight), sums, bias)
        if sums is not y:
            with np.errstate(all="ignore"):
                copy(y, sums)

    def _plan_block(self, block: Block, start: int) -> tuple[Plan, overlap_add.Adder]:
        part = _part(self.problem, block, start)
        add = overlap_add.adder(self.addition(part), self.sum_dtype, start > 0, self.threads)
        if len(self._steps) >= STEPS_KEPT:
            self._steps.clear()
        steps = self._steps[block, start] = self.planner(self.pointwise(part)), add
        return steps

    def _solve(self, plan: Plan, signal: np.ndarray, kernels: np.ndarray) -> np.ndarray:
        """`kernels` has the input channels last."""
        rows = contiguous(kernels, self._dtype_for(kernels)).reshape(-1, kernels.shape[-1], 1)
        products = empty((len(signal), len(rows), signal.shape[2]), self.dtype)
        plan.run(signal, plan.pack(rows, None), products)
        return products


class AlongTaps(Scatter):
    """The weights are the signal, and are read as they lie: for a few samples."""

    def pointwise(self, part: Problem) -> Problem:
        length, rows = part.c_out * part.taps, part.batch * part.length
        return Problem(1, part.groups, part.c_in, rows, length, length, 1, dtype=self.dtype)

    def addition(self, part: Problem) -> Problem:
        return part

    def factors(self, x: np.dtype, weight: np.dtype) -> tuple[np.dtype, np.dtype]:
        return weight, x

    def multiply(self, plan: Plan, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        groups, c_in, c_out, taps = weight.shape
        products = self._solve(plan, weight.reshape(1, groups * c_in, -1), x.transpose(1, 0, 3, 2))
        return products.reshape(groups, len(x), -1, c_out, taps).transpose(1, 0, 3, 2, 4)


class AlongTime(Scatter):
    """The input is the signal: for a few taps that a dilation spreads widely."""

    def pointwise(self, part: Problem) -> Problem:
        sizes = part.batch, part.groups, part.c_in, part.c_out * part.taps, part.length, part.length
        return Problem(*sizes, 1, dtype=self.dtype)

    def addition(self, part: Problem) -> Problem:
        return part._replace(
            length=part.taps, taps=part.length, stride=part.dilation, dilation=part.stride
        )

    def multiply(self, plan: Plan, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        items, groups, _, samples = x.shape
        signal = native(x.reshape(items, -1, samples), self._dtype_for(x))
        products = self._solve(plan, signal, weight.transpose(0, 2, 3, 1))
        return products.reshape(items, groups, *weight.shape[2:], samples)
