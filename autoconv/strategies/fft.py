"""Overlap-save, for long kernels. A variant is the least ratio of block size to kernel length."""

from collections.abc import Callable

import numpy as np

from .. import machine
from ..kernels.records import FINDINGS, MOST_BLOCKS, MOST_RELIEF, RANGE, REDO_CAPACITY, FftJob
from ..lazy import cached_property
from ..problem import Problem, ceil_div, split
from ..runtime.launcher import Scratch, launcher, odd_lines, tasks_wanted
from ..runtime.memory import allocator
from . import costs
from .base import LARGEST_SCRATCH, Plan, Work, evenly, traffic, work_of
from .fourier import fourier, size_for, spill_cycles, transform_cycles
from .guard import GuardedPlan, Transform, Transformed, guarded_phases
from .register_tile import LONG_RUN, tile_cycles

SAFE_OCTAVES = 6
ERROR_OCTAVES = 4  # constants and tones under one large tap come to 10 eps
FINER_SIZES_FROM = 1 << 18  # samples; below, a power of two repays itself in fewer blocks
LEAST_LIMIT = 2.0**20  # weights that leave samples less room than this are not transformed
MOST_SCATTERED_CYCLES = 3  # for a sample
LARGEST = {size: float(np.finfo(f"f{size}").max) for size in (4, 8)}


class Fft(Transform):
    def __init__(self, ratio: int) -> None:
        self.name, self.ratio = f"fft:{ratio}x", ratio

    def size(self, p: Problem) -> int:
        _, residues, _, taps, _ = split(p.taps, p.stride, p.dilation)
        samples = self.ratio * taps
        if samples <= FINER_SIZES_FROM:
            samples = 1 << (samples - 1).bit_length()
        return size_for(min(samples, ceil_div(p.outputs, residues) + taps - 1), p.dtype.itemsize)

    def footprint(self, p: Problem) -> tuple[int, int]:
        terms = p.c_in * split(p.taps, p.stride, p.dilation).phases
        size = self.size(p) * p.dtype.itemsize
        return p.groups * p.c_out * terms * size, (2 * terms + 2) * size

    def _blocks(self, p: Problem, size: int) -> int:
        """Of one group."""
        _, residues, _, taps, _ = split(p.taps, p.stride, p.dilation)
        lines = p.batch * min(residues, p.outputs)
        return lines * ceil_div(p.outputs, residues * (size - taps + 1))

    def most_threads(self, p: Problem) -> tuple[int, int]:
        """Threads do not share a transform."""
        rows = p.groups * p.c_out
        return rows * self._blocks(p, self.size(p)), rows * p.c_in

    def whole_work(self, p: Problem) -> Work:
        itemsize, size = p.dtype.itemsize, self.size(p)
        phases, residues, step, taps, _ = split(p.taps, p.stride, p.dilation)
        terms, vectors = p.c_in * phases, size / machine.isa().lanes(itemsize)
        blocks = self._blocks(p, size)
        transform = transform_cycles(size, itemsize)
        spectra = p.groups * p.c_out * terms
        # A line that is not contiguous moves a sample at a time, each from its own cache line.
        inward = 2 * vectors if step == 1 else size
        outward = vectors if residues == 1 else size
        if p.channels_last_input:
            inward = size * min(p.groups * p.c_in, MOST_SCATTERED_CYCLES)
        if p.channels_last_output:
            outward = size * min(p.groups * p.c_out, MOST_SCATTERED_CYCLES)
        passes = ceil_div(blocks, MOST_BLOCKS if terms > 1 else 1)
        moved = traffic(p, spectra * size * itemsize, passes)
        moved["memory"] += p.groups * blocks * (terms + p.c_out) * spill_cycles(size, itemsize)
        return Work(
            call=costs.GUARDED_CALL,
            arithmetic=1.5 * blocks * spectra * vectors,
            reading=p.groups * blocks * terms * (transform + inward),
            writing=p.groups * blocks * p.c_out * (transform + outward),
            steps=p.groups * blocks * (300.0 + 100 * (p.c_in + p.c_out)),
            **moved,
            packing=spectra * (transform + taps + 100),
            packing_memory=costs.packing_memory(spectra * size * itemsize),
            packing_call=15_000,
        )

    def whole_plan(self, p: Problem, threads: int) -> Plan:
        return FftPlan(p, threads, self.size(p), work_of(self, p))


class FftPlan(GuardedPlan):
    def __init__(self, p: Problem, threads: int, size: int, work: Work) -> None:
        itemsize, l2 = p.dtype.itemsize, machine.profile().level_2
        lanes = machine.isa().lanes(itemsize)
        phases = guarded_phases(p, SAFE_OCTAVES, ERROR_OCTAVES)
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

        transforms = (terms + p.c_out) * transform_cycles(size, itemsize)
        one_block = transforms + terms * p.c_out * size / lanes
        one_sum = p.terms * tile_cycles(p.c_out, LONG_RUN) / (LONG_RUN * lanes) * phases.residues
        scratch = Scratch()
        scratch.take(phases.phases * apart)
        self.job = FftJob(
            split=phases,
            fourier=fourier(size, p.dtype),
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
            covered_at=scratch.take(2 * together * apart),
            ranges_at=scratch.take_words(1 + RANGE * (MOST_BLOCKS + REDO_CAPACITY)),
            findings_at=scratch.take_words(MOST_BLOCKS * FINDINGS),
            spectra_at=scratch.take(together * terms * apart),
            sums_at=scratch.take(together * rows_together * apart),
        )
        self.work, self.terms = work, terms
        self.packing = "fft", size, itemsize, p.open_ends
        tasks *= ceil_div(p.c_out, rows)
        launch = launcher(
            "overlap_save.task", p, self.job, tasks, work.cycles, threads, scratch.size
        )
        super().__init__(p, threads, launch)

    @cached_property
    def _transformer(self) -> tuple[Callable[..., int], Callable[[], np.ndarray]]:
        p, job = self.problem, self.job
        tasks, cycles = p.groups * p.c_out * p.c_in, self.work.packing + self.work.packing_memory
        scratch, shape = 2 * job.spectrum_step, (p.groups, p.c_out * self.terms * job.fourier.size)
        launch = launcher("overlap_save.weights_task", p, job, tasks, cycles, self.threads, scratch)
        return launch, allocator(shape, p.dtype)

    def transform_weights(self, weight: np.ndarray, bias: np.ndarray) -> Transformed:
        launch, allocate = self._transformer
        p, spectra = self.problem, allocate()
        norms = np.empty((len(weight), p.c_in), p.dtype)
        relief = MOST_RELIEF - launch(weight, spectra, norms)
        # No value on the way can exceed the input's peak by more than this for a norm of 1.
        growth = 4.0 * self.job.fourier.size**2 * p.c_in
        room, largest, refused = (
            LARGEST[p.dtype.itemsize] / growth,
            norms.item(norms.argmax()),
            None,
        )
        if not largest < room / LEAST_LIMIT:
            largest, bias, refused = _without_outliers(p, norms, bias, room / LEAST_LIMIT)
        limits = np.array([room / (largest + 1), relief], p.dtype)
        return Transformed(spectra, bias, (limits, norms), refused, refused is None)


def _without_outliers(
    p: Problem, norms: np.ndarray, bias: np.ndarray, too_large: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The largest ordinary norm, the bias and the refused groups, if some weights are outliers.

    A NaN rightly spoils its whole row, and as the bias it reaches the silent outputs too.
    """
    rows = norms.max(axis=1)
    usable, spoilt = rows < too_large, np.isnan(rows)
    refused = (~usable & ~spoilt).reshape(p.groups, p.c_out).any(axis=1)
    bias = np.where(spoilt, np.nan, bias[: len(rows)])
    return float(rows.max(initial=0, where=usable)), bias, refused
