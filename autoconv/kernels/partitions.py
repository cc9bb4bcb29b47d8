"""The five launches of one level of a partitioned convolution: see `strategies/partitions.py`.

Every line is transformed in units of its own peak, and every block is summed in units of its
largest pair, so nothing overflows or vanishes on the way.
"""

from ..problem import ZEROS, Problem
from .bilinear import times
from .copy import clear
from .fourier import forward, inverse, load_complex, store_complex
from .language import (
    Record,
    as_bytes,
    as_ints,
    ceil_div,
    greater,
    inline,
    kernel,
    lesser,
    real,
    whole,
)
from .lines import WRITE, transfer
from .records import (
    ACTION,
    BINS_AT_ONCE,
    CELL,
    CHECK,
    CHECK_SPARSE,
    CLEAR,
    CUTOFF,
    END_PIECE,
    ERROR,
    EXPONENT,
    FACTS,
    FIRST_PIECE,
    LEAVE,
    PEAK,
    ROUND,
    TOP,
    VERDICT,
    Ints,
    PartitionJob,
    PartitionOperands,
    Reals,
)
from .register_tile import CACHE_LINE
from .sizes import measure, of_magnitude, power_of_two, root_of_eps, scale_line, scaled
from .values import ONCE, ONE_ROW, Run
from .vectors import Int, Pointer, Variable, Vec, either, repeat, target, when, zeros
from .verdicts import judge

COLUMNS = 4  # vectors of bins that are summed together
SUM_BLOCK = 16  # pairs


@kernel
def read_line(job: PartitionJob, a: PartitionOperands, index: int, line: Reals) -> int:
    """Copy a window or a piece, with zeros beyond its array's ends, and return its length."""
    block = job.fourier.size // 2
    array, samples = a.signal, Run(2 * block, job.start + (index - job.lead - 1) * block)
    if index >= job.windows:
        array, samples = a.kernel, Run(block, (index - job.windows) * block)
    transfer(array, array.data, ZEROS, line, ONCE, ONE_ROW, samples)
    return samples.count


@kernel
def measure_task(
    p: Problem, job: PartitionJob, a: PartitionOperands, line: Reals, index: int, previous: int
) -> None:
    for i in range(index * job.at_once, lesser((index + 1) * job.at_once, a.facts.shape[0])):
        measure(line, read_line(job, a, i, line), a.facts.data + i * FACTS)


@kernel
def judge_task(
    p: Problem, job: PartitionJob, a: PartitionOperands, scratch: Reals, index: int, previous: int
) -> int:
    """Returns the highest action."""
    cells, marks = job.fourier.size // 2 // CELL, as_bytes(a.marks.data)
    highest = 0
    for block in range(index * job.at_once, lesser((index + 1) * job.at_once, a.verdicts.shape[0])):
        verdict = as_ints(a.verdicts.data) + block * VERDICT
        verdict[ACTION] = LEAVE
        for cell in range(block * cells, lesser((block + 1) * cells, a.marks.shape[0])):
            if marks[cell]:
                highest = greater(highest, judge(job, a, block, verdict, scratch))
                break
    return highest


@kernel
def transform_task(
    p: Problem, job: PartitionJob, a: PartitionOperands, line: Reals, index: int, previous: int
) -> None:
    for i in range(index * job.at_once, lesser((index + 1) * job.at_once, a.facts.shape[0])):
        if as_bytes(a.needed.data)[i]:
            count = read_line(job, a, i, line)
            scale_line(line, count, -whole(a.facts.data[i * FACTS + EXPONENT]))
            clear(line + count, job.fourier.size - count)
            forward(job.fourier, line, a.spectra.data + i * job.spectrum_step)


@inline
def bins_together() -> int:
    return COLUMNS * 2 * target.lanes


@inline
def bins_at_once() -> int:
    return BINS_AT_ONCE // target.itemsize


@inline
def fetch_bins(spectrum: Pointer) -> None:
    for i in range(0, COLUMNS * 2 * target.lanes, CACHE_LINE // target.itemsize):
        (spectrum + i).prefetch()


@inline
def sum_pairs(job: Record, a: Record, spectra: Pointer, block: Int, verdict: Pointer) -> None:
    """A few bins of one block. `spectra` is the first of those bins in the first line."""
    apart, facts = job.spectrum_step, a.facts.data
    own, window, piece = a.facts.shape[0] + block, block + job.lead, job.windows
    columns = range(0, COLUMNS * 2 * target.lanes, 2 * target.lanes)
    top, cutoff, end, totals = verdict[TOP], verdict[CUTOFF], verdict[END_PIECE], zeros(COLUMNS, 2)
    for first in repeat(verdict[FIRST_PIECE], end, SUM_BLOCK):
        sums = zeros(COLUMNS, 2)
        for k in repeat(first, end.at_most(first + SUM_BLOCK)):
            pair = window - k, piece + k
            one, other = (facts + line * FACTS for line in pair)
            exponent = whole(one[EXPONENT] + other[EXPONENT])
            with when((exponent >= cutoff) & ((one[PEAK] * other[PEAK]).magnitude() > 0)):
                factor = power_of_two(exponent - top).spread()
                for parts, i in zip(sums, columns, strict=True):
                    product = times(*(load_complex(spectra + (line * apart + i)) for line in pair))
                    for part, value in zip(parts, product, strict=True):
                        part.add(value * factor)
        for parts, added in zip(totals, sums, strict=True):
            for part, value in zip(parts, added, strict=True):
                part.add(value.get())
    for (re, im), i in zip(totals, columns, strict=True):
        store_complex(spectra + (own * apart + i), (re.get(), im.get()))


@kernel
def multiply_task(
    p: Problem, job: PartitionJob, a: PartitionOperands, scratch: Reals, index: int, previous: int
) -> None:
    """A few bins of all lines stay in cache while every block takes its sum of products."""
    lines, apart = a.facts.shape[0], job.spectrum_step
    stop = lesser((index + 1) * bins_at_once(), job.fourier.size)
    for first in range(index * bins_at_once(), stop, bins_together()):
        spectra = a.spectra.data + first
        for line in range(lines):
            if as_bytes(a.needed.data)[line]:
                fetch_bins(spectra + line * apart + bins_together())
        for block in range(a.verdicts.shape[0]):
            verdict = as_ints(a.verdicts.data) + block * VERDICT
            if verdict[ACTION] > CLEAR:
                sum_pairs(job, a, spectra, block, verdict)


@inline
def round_line(line: Pointer, count: Int) -> None:
    for i in repeat(0, count, target.lanes):
        (line + i).store((line + i).load().rounded())


@inline
def check_cell(cell: Pointer, zero_under: Vec, floor: Vec, unreached: Pointer, known: Int) -> Int:
    """Clear what is smaller than `zero_under`. Returns a bit for each other value under `floor`.

    It also clears those of the first `known` values that are flagged in `unreached`.
    """
    doubtful = Variable(Int.constant(0))
    for has_flags in either(known > 0):
        for i in range(0, CELL, target.lanes):
            values, limit = (cell + i).load(), zero_under.spread()
            if has_flags:
                flags = (unreached + i).load_first((known - i).at_most(target.lanes))
                flagged = Vec.constant(0).less(flags)
                values = flagged.choose(Vec.constant(0), values)
                limit = flagged.choose(floor.spread(), limit)
            cleared = abs(values).less(limit)
            (cell + i).store(cleared.choose(Vec.constant(0), values))
            doubtful.add((abs(values).less(floor.spread()).bits() - cleared.bits()) * 2**i)
    return doubtful.get()


@kernel
def settle(
    job: PartitionJob, a: PartitionOperands, block: int, verdict: Ints, results: Reals
) -> None:
    """Store the marked cells of a block that prove right, and take their marks away.

    A cell whose mark is above 1 holds a 1 for each output that has no term but zeros.
    """
    size, marks = job.fourier.size // 2, as_bytes(a.marks.data)
    zero_under = floor = real(0)
    if verdict[ACTION] == CHECK or verdict[ACTION] == CHECK_SPARSE:
        error = of_magnitude(verdict[ERROR])
        floor = scaled(error / root_of_eps(job.result_bits), verdict[TOP])
        underflows = floor < power_of_two(job.result_least)
        if verdict[ACTION] == CHECK_SPARSE or underflows:
            zero_under = scaled(error, verdict[TOP])
        if underflows:
            floor = zero_under

    first, count = block * size, lesser(size, a.y.shape[2] - block * size)
    unstored = 0
    for i in range(0, ceil_div(count, CELL) * CELL + 1, CELL):
        right = i < count and marks[(first + i) // CELL] != 0
        if right and real(0) < floor:
            present = (1 << lesser(count - i, CELL)) - 1
            flags, known = a.y.data + first + i, (count - i) * (marks[(first + i) // CELL] > 1)
            right = not check_cell(results + i, zero_under, floor, flags, known) & present
        if right:
            marks[(first + i) // CELL] = 0
            continue
        if unstored < i:
            outputs = Run(i - unstored, first + unstored)
            transfer(a.y, a.y.data, WRITE, results + unstored, ONCE, ONE_ROW, outputs)
        unstored = i + CELL


@kernel
def finish_task(
    p: Problem, job: PartitionJob, a: PartitionOperands, line: Reals, index: int, previous: int
) -> None:
    size = job.fourier.size // 2
    results = line + size  # the first half has wrapped round
    for block in range(index * job.at_once, lesser((index + 1) * job.at_once, a.verdicts.shape[0])):
        verdict = as_ints(a.verdicts.data) + block * VERDICT
        if verdict[ACTION] == CLEAR:
            clear(results, size)
        elif verdict[ACTION] != LEAVE:
            spectrum = a.spectra.data + (a.facts.shape[0] + block) * job.spectrum_step
            inverse(job.fourier, line, spectrum, real(1) / real(size), real(0))
            scale_line(results, size, verdict[TOP])
        if verdict[ACTION] >= ROUND:
            round_line(results, size)
        if verdict[ACTION] != LEAVE:
            settle(job, a, block, verdict, results)
