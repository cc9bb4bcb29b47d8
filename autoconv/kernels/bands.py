"""Convolve bands of magnitude: see `strategies/bands.py`. `partitions` multiplies their spectra."""

from ..problem import ZEROS, Problem
from .copy import copy_matrix
from .fourier import forward, inverse
from .language import as_bytes, as_ints, inline, kernel, lesser, real, step, whole
from .lines import transfer
from .records import (
    ACCEPT,
    ACTION,
    CLEAR,
    END_PIECE,
    ERROR,
    EXPONENT,
    FACTS,
    OUTPUTS_A_TASK,
    PEAK,
    TOP,
    VERDICT,
    BandJob,
    PartitionOperands,
    Reals,
)
from .sizes import factors_of, magnitude, measure, of_magnitude, scale_line
from .values import ONCE, ONE_ROW, Axis, Run
from .vectors import Int, Pointer, Vec, repeat, target
from .verdicts import weigh_pairs


@inline
def _keep_band(line: Pointer, count: Int, bounds: Pointer) -> None:
    low, high, nought = bounds[0].spread(), bounds[1].spread(), Vec.constant(0)
    for i in repeat(0, count, target.lanes):
        values = (line + i).load()
        (line + i).store(values.less(low).choose(nought, values.less(high).choose(values, nought)))


@kernel
def transform_task(
    p: Problem, job: BandJob, a: PartitionOperands, line: Reals, index: int, previous: int
) -> None:
    """Measure and transform one band, if it is needed."""
    if as_bytes(a.needed.data)[index]:
        size, facts = job.parts.fourier.size, a.facts.data + index * FACTS
        array = a.signal
        if index >= job.parts.windows:
            array = a.kernel
        transfer(array, array.data, ZEROS, line, ONCE, ONE_ROW, Run(size, 0))
        _keep_band(line, array.shape[2], job.bounds + 2 * index)
        measure(line, array.shape[2], facts)
        if magnitude(facts[PEAK]):
            scale_line(line, array.shape[2], -whole(facts[EXPONENT]))
            forward(job.parts.fourier, line, a.spectra.data + index * job.parts.spectrum_step)


@kernel
def judge_task(
    p: Problem, job: BandJob, a: PartitionOperands, scratch: Reals, index: int, previous: int
) -> None:
    verdict = as_ints(a.verdicts.data) + index * VERDICT
    weigh_pairs(job.parts, a, index, verdict, as_ints(scratch))
    verdict[ACTION] = ACCEPT if verdict[END_PIECE] else CLEAR


@kernel
def invert_task(
    p: Problem, job: BandJob, a: PartitionOperands, line: Reals, index: int, previous: int
) -> None:
    """Replace the spectrum of one rank with its outputs."""
    if as_ints(a.verdicts.data)[index * VERDICT + ACTION] == ACCEPT:
        parts = job.parts
        spectrum = a.spectra.data + (a.facts.shape[0] + index) * parts.spectrum_step
        inverse(parts.fourier, line, spectrum, real(2) / real(parts.fourier.size), real(0))
        copy_matrix(spectrum, line + parts.start, ONCE, Axis(a.y.shape[2], 1, 1))


@inline
def _add_rank(
    sums: Pointer, errors: Pointer, outputs: Pointer, count: Int, error: Vec, unit: Int
) -> None:
    """An output within the error is zero, and exactly so. `unit` is the rank's, as an exponent."""
    nought, bound, (first, second) = Vec.constant(0), error.spread(), factors_of(unit)
    for i in repeat(0, count, target.lanes):
        some = (count - i).at_most(target.lanes)
        values = (outputs + i).load_first(some)
        reached = bound.less(values)
        for total, term in (sums + i, values), (errors + i, bound):
            added = reached.choose(term, nought) * first.spread() * second.spread()
            total.store_first(total.load_first(some) + added, some)


@kernel
def add_task(
    p: Problem, job: BandJob, a: PartitionOperands, scratch: Reals, index: int, previous: int
) -> None:
    """Add the ranks to the two rows of `y`: the sums, and the bounds on their errors."""
    first = index * OUTPUTS_A_TASK
    count, sums = lesser(OUTPUTS_A_TASK, a.y.shape[2] - first), a.y.data + first
    for rank in range(a.verdicts.shape[0]):
        verdict = as_ints(a.verdicts.data) + rank * VERDICT
        if verdict[ACTION] == ACCEPT:
            outputs = a.spectra.data + (a.facts.shape[0] + rank) * job.parts.spectrum_step + first
            error = of_magnitude(verdict[ERROR])
            _add_rank(sums, sums + step(a.y, 1), outputs, count, error, verdict[TOP])
