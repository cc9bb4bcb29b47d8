"""Overlap-save, for long kernels. A variant is the least ratio of block size to kernel length."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .. import machine
from ..kernels.layouts import MOST_BLOCKS, MOST_RELIEF, RANGE, REDO_CAPACITY, FftJob, Fourier
from ..lazy import cached_property
from ..problem import Problem, ceil_div, split
from ..runtime.arrays import contiguous, copy, empty
from ..runtime.launcher import Scratch, launcher, odd_lines, tasks_wanted
from ..runtime.memory import aligned_empty, allocator
from .base import LARGEST_PACKING, LARGEST_SCRATCH, Plan, Strategy, Work, beyond, traffic, work_of
from .direct import evenly, tile_cycles
from .guard import GuardedPlan, guarded_phases, transformable

SAFE_OCTAVES = 6
LARGEST_TURNED = 26 << 20  # bytes
LARGEST = {size: float(np.finfo(f"f{size}").max) for size in (4, 8)}


@lru_cache(16)
def _fourier(size: int, dtype: np.dtype) -> Fourier:
    """The twiddle factors of `kernels.fourier`, level by level from the modulus x**M - i."""
    lanes = machine.isa().lanes(dtype.itemsize)
    leaves = size // (2 * lanes)
    radix = first_radix = 4 if leaves.bit_length() % 2 else 8
    turns, levels = np.array([0.25]), []  # each node's modulus is x**n - exp(2 pi i turns)
    while len(turns) < leaves:
        levels.append(np.exp(2j * np.pi * np.outer(turns / radix, np.arange(1, radix))).ravel())
        turns, radix = (np.add.outer(turns, np.arange(radix)) / radix).ravel(), 4
    angles = 2 * np.pi * turns.reshape(-1, 1, lanes) / lanes * np.arange(lanes)[:, None]
    leaf_twiddles = aligned_empty(size, dtype).reshape(-1, lanes, 2, lanes)
    leaf_twiddles[:, :, 0], leaf_twiddles[:, :, 1] = np.cos(angles), np.sin(angles)
    twiddles = np.concatenate(levels).view(np.float64).astype(dtype)
    return Fourier(size, first_radix, twiddles, leaf_twiddles)


def _transform_cycles(size: int, itemsize: int) -> float:
    passes = size.bit_length() * (
        1 + beyond(4 * size * itemsize, machine.l2_bytes()) / (8 * size * itemsize)
    )
    return 0.7 * passes * size / machine.isa().lanes(itemsize) + 100


def _worth_turning(signals: np.ndarray) -> bool:
    """Tasks take one channel at a time, and would use little of each channels-last cache line."""
    return signals.strides[2] > 16 >= signals.strides[1] and signals.nbytes <= LARGEST_TURNED


class Fft(Strategy):
    def __init__(self, ratio: int) -> None:
        self.name, self.ratio = f"fft:{ratio}x", ratio

    def size(self, p: Problem) -> int:
        _, residues, _, taps, _ = split(p.taps, p.stride, p.dilation)
        needed = min(self.ratio * taps, ceil_div(p.outputs, residues) + taps - 1)
        lanes = machine.isa().lanes(p.dtype.itemsize)
        return max(1 << (needed - 1).bit_length(), 2 * lanes * lanes, 64)

    def applies(self, p: Problem) -> bool:
        terms = p.c_in * split(p.taps, p.stride, p.dilation).phases
        size = self.size(p) * p.dtype.itemsize
        fits = p.groups * p.c_out * terms * size <= LARGEST_PACKING
        return transformable(p) and fits and (2 * terms + 2) * size <= LARGEST_SCRATCH

    def work(self, p: Problem) -> Work:
        itemsize, size = p.dtype.itemsize, self.size(p)
        phases, residues, step, taps, _ = split(p.taps, p.stride, p.dilation)
        terms, vectors = p.c_in * phases, size / machine.isa().lanes(itemsize)
        blocks = (
            p.batch * min(residues, p.outputs) * ceil_div(p.outputs, residues * (size - taps + 1))
        )
        transform = _transform_cycles(size, itemsize)
        spectra = p.groups * p.c_out * terms
        return Work(
            8000,
            1.5 * blocks * spectra * vectors,
            p.groups * blocks * terms * (transform + (2 * vectors if step == 1 else size)),
            p.groups * blocks * p.c_out * (transform + (vectors if residues == 1 else size)),
            p.groups * blocks * (300.0 + 100 * (p.c_in + p.c_out)),
            *traffic(
                p, spectra * size * itemsize, ceil_div(blocks, MOST_BLOCKS if terms > 1 else 1)
            ),
            spectra * (transform + taps + 100),
            beyond(spectra * size * itemsize, machine.l2_bytes()) / 4,
            15_000,
        )

    def plan(self, p: Problem, threads: int) -> Plan:
        return FftPlan(p, threads, self.size(p), work_of(self, p))


class FftPlan(GuardedPlan):
    refuses_non_finite = True

    def __init__(self, p: Problem, threads: int, size: int, work: Work) -> None:
        itemsize, l2 = p.dtype.itemsize, machine.l2_bytes()
        lanes, phases = machine.isa().lanes(itemsize), guarded_phases(p, SAFE_OCTAVES)
        terms, hop = p.c_in * phases.phases, size - phases.taps + 1
        apart = odd_lines(size, itemsize)
        blocks = ceil_div(p.outputs, phases.residues * hop)
        all_blocks = p.batch * blocks * min(phases.residues, p.outputs)
        wanted = tasks_wanted(work.cycles, threads)

        # With many channels both ways, each vector of bins is a matrix product, and lies together.
        dense = min(terms, p.c_out) >= 4
        together = rows_together = 1
        steps = 2 * lanes, terms * size, size
        if dense:
            steps = p.c_out * terms * 2 * lanes, terms * 2 * lanes, 2 * lanes
            fitting = LARGEST_SCRATCH // 8 // (terms * size * itemsize)
            together = evenly(all_blocks, min(MOST_BLOCKS, fitting))
            in_cache = l2 // 2 // (together * size * itemsize)
            rows_together = evenly(p.c_out, min(16, max(4, in_cache)))
        tasks = p.groups * ceil_div(all_blocks, together)
        if p.c_out <= 8 * terms:  # tasks that split the rows repeat costly input transforms
            wanted = min(wanted, max(threads, wanted // 4))
        rows = evenly(p.c_out, ceil_div(p.c_out, ceil_div(wanted, tasks)))

        transforms = (terms + p.c_out) * _transform_cycles(size, itemsize)
        one_block = transforms + terms * p.c_out * size / lanes
        one_sum = p.terms * tile_cycles(p.c_out, 8) / (8 * lanes) * phases.residues
        scratch = Scratch()
        scratch.take(phases.phases * apart)
        self.job = FftJob(
            split=phases,
            fourier=_fourier(size, p.dtype),
            hop=hop,
            blocks=blocks,
            together=together,
            rows=rows,
            rows_together=rows_together,
            spectrum_step=apart,
            bin_step=steps[0],
            row_step=steps[1],
            term_step=steps[2],
            worth_transform=int(one_block / one_sum),
            peaks_at=scratch.take(apart) if terms > 1 else 0,
            ranges_at=scratch.take(2 * (1 + MOST_BLOCKS + RANGE * (MOST_BLOCKS + REDO_CAPACITY))),
            spectra_at=scratch.take(together * terms * apart),
            sums_at=scratch.take(together * rows_together * apart),
        )
        self.work, self.terms, self.packing = work, terms, ("fft", size, itemsize)
        tasks *= ceil_div(p.c_out, rows)
        launch = launcher(
            "overlap_save.task", p, self.job, tasks, work.cycles, threads, scratch.size
        )
        super().__init__(p, threads, launch)

    def run(self, x: np.ndarray, packed: Any, y: np.ndarray) -> None:
        if _worth_turning(x):
            x = contiguous(x, x.dtype)
        if _worth_turning(y) and self.problem.stores_plainly:
            results = empty(y.shape, y.dtype)
            super().run(x, packed, results)
            copy(y, results)
        else:
            super().run(x, packed, y)

    @cached_property
    def _transformer(self) -> tuple[Callable[..., int], Callable[[], np.ndarray]]:
        p, job = self.problem, self.job
        tasks, cycles = p.groups * p.c_out * p.c_in, self.work.packing + self.work.packing_memory
        scratch, shape = 2 * job.spectrum_step, (p.groups, p.c_out * self.terms * job.fourier.size)
        launch = launcher("overlap_save.weights_task", p, job, tasks, cycles, self.threads, scratch)
        return launch, allocator(shape, p.dtype)

    def transform_weights(self, weight: np.ndarray) -> tuple[np.ndarray, ...] | None:
        launch, allocate = self._transformer
        p, spectra = self.problem, allocate()
        norms = np.empty((len(weight), p.c_in), p.dtype)
        relief = MOST_RELIEF - launch(weight, spectra, norms)
        # No value on the way can exceed the input's peak by more than this.
        growth = 4.0 * self.job.fourier.size**2 * (float(norms.max()) + 1) * p.c_in
        limit = LARGEST[p.dtype.itemsize] / growth
        return (spectra, np.array([limit, relief], p.dtype), norms) if limit > 1e-3 else None
