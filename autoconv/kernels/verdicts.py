"""Judge a block of a partitioned convolution from the facts about its lines, before computing it.

Each pair of a window and a piece adds rounding error in proportion to their sizes. The accuracy
rules allow error in proportion to what an output reads, which is at least the lines that every
output of the block reads whole.
"""

from .language import as_bytes, as_ints, greater, kernel, lesser, real, whole
from .records import (
    ACCEPT,
    ACTION,
    CHECK,
    CHECK_SPARSE,
    CLEAR,
    CUTOFF,
    END_PIECE,
    ENERGY,
    ERROR,
    EXPONENT,
    FACTS,
    FIRST_PIECE,
    LEAST,
    LEAVE,
    MODULUS,
    NON_NEGATIVE,
    NORM,
    PEAK,
    ROUND,
    ROUND_ROUGHLY,
    TOP,
    TRAITS,
    WHOLE,
    Ints,
    PartitionJob,
    PartitionOperands,
    Reals,
)
from .sizes import exponent_of, magnitude, mantissa_bits, of_magnitude, scaled

FAR = 1 << 20  # beyond any sum of two exponents
ALLOWED_OCTAVES = 9  # rule 1 allows 2**10 eps; the rest is for sums over channels
TRANSFORM_ERROR = 20  # eps of a pair's largest possible sum; twice the most that is known
PAIRS_AN_EPS = 32  # what summing the pairs adds to that
FEW_PRODUCTS = 256  # of the largest size; among more, few outputs of a block escape them


@kernel
def floor_log2(count: int) -> int:
    return exponent_of(magnitude(real(count)))


@kernel
def read_whole(job: PartitionJob, a: PartitionOperands, block: int, reach: Reals) -> int:
    """The traits of the lines that all of a block's outputs read.

    reach[0] * 2**reach[1] becomes the signal's peak among those times the kernel's norm.
    """
    size, length, taps = job.fourier.size // 2, a.signal.shape[2], a.kernel.shape[2]
    first = job.start + block * size
    last = job.start + lesser((block + 1) * size, a.y.shape[2]) - 1
    traits, peak, norm = NON_NEGATIVE | WHOLE, 0, real(0)
    unit = -FAR
    for k in range(job.pieces):
        window = block - k + job.lead
        low = job.start + (block - k - 1) * size
        inside = last - greater(low, 0) < taps and lesser(low + 2 * size, length) - 1 <= first
        if 0 <= window < job.windows and inside:
            facts = a.facts.data + window * FACTS
            traits &= whole(facts[TRAITS])
            peak = greater(peak, magnitude(scaled(facts[PEAK], whole(facts[EXPONENT]))))
        if last - k * size < length and lesser((k + 1) * size, taps) - 1 <= first:
            facts = a.facts.data + (job.windows + k) * FACTS
            traits &= whole(facts[TRAITS])
            if magnitude(facts[PEAK]):
                exponent = whole(facts[EXPONENT])
                larger = greater(unit, exponent)
                norm = scaled(norm, unit - larger) + scaled(facts[NORM], exponent - larger)
                unit = larger
    exponent = exponent_of(peak) if peak else 0
    reach[0], reach[1] = scaled(of_magnitude(peak), -exponent) * norm, real(unit + exponent)
    return traits


@kernel
def weigh_pairs(
    job: PartitionJob, a: PartitionOperands, block: int, verdict: Ints, least: Ints
) -> int:
    """Fill in a verdict but for its action. Returns the traits of all pairs that are not zero.

    least[0] becomes the exponent of the least product but zero.
    """
    first = greater(block + job.lead - job.windows + 1, 0)
    end = lesser(block + job.lead + 1, job.pieces)
    top, least[0], traits = -FAR, FAR, NON_NEGATIVE | WHOLE
    for k in range(first, end):
        window = a.facts.data + (block - k + job.lead) * FACTS
        piece = a.facts.data + (job.windows + k) * FACTS
        if magnitude(window[PEAK]) and magnitude(piece[PEAK]):
            top = greater(top, whole(window[EXPONENT] + piece[EXPONENT]))
            least[0] = lesser(least[0], whole(window[LEAST] + piece[LEAST]))
            traits &= whole(window[TRAITS]) & whole(piece[TRAITS])

    # All the products under the cutoff together are less than one eps of the largest.
    cutoff = top - mantissa_bits() - floor_log2(a.kernel.shape[2]) - 3
    verdict[TOP], verdict[CUTOFF], verdict[FIRST_PIECE], verdict[END_PIECE] = top, cutoff, end, 0
    total, pairs = real(0), 0
    for k in range(first, end):
        window = a.facts.data + (block - k + job.lead) * FACTS
        piece = a.facts.data + (job.windows + k) * FACTS
        exponent = whole(window[EXPONENT] + piece[EXPONENT])
        if magnitude(window[PEAK]) and magnitude(piece[PEAK]) and exponent >= cutoff:
            by_peaks = magnitude(window[PEAK] * piece[NORM]), magnitude(window[NORM] * piece[PEAK])
            by_energies = magnitude(window[ENERGY] * piece[ENERGY])
            largest_sum = of_magnitude(lesser(lesser(by_peaks[0], by_peaks[1]), by_energies))
            total, pairs = total + scaled(largest_sum, exponent - top), pairs + 1
            verdict[FIRST_PIECE], verdict[END_PIECE] = lesser(verdict[FIRST_PIECE], k), k + 1
    error = total * real(TRANSFORM_ERROR + pairs // PAIRS_AN_EPS)
    verdict[ERROR] = magnitude(scaled(error, -mantissa_bits()))
    return traits


@kernel
def choose_action(
    job: PartitionJob, a: PartitionOperands, block: int, verdict: Ints, scratch: Reals
) -> int:
    least, reach = as_ints(scratch), scratch + 2
    of_all = weigh_pairs(job, a, block, verdict, least)
    top, error = verdict[TOP], of_magnitude(verdict[ERROR])
    if top + floor_log2(a.kernel.shape[2]) + 4 < job.result_least - job.result_bits:
        return CLEAR
    if of_all & WHOLE and scaled(error, top + 1) < real(1):
        return ROUND
    # Where two fill values meet, the error alone would make the outputs beside theirs overflow.
    sparse = scaled(error, mantissa_bits()) < real(TRANSFORM_ERROR * FEW_PRODUCTS)
    if sparse and top + exponent_of(verdict[ERROR]) >= -job.result_least:
        return LEAVE

    possible = read_whole(job, a, block, reach)  # the traits that some output may have
    if possible & WHOLE and scaled(reach[0], whole(reach[1]) - job.result_bits - 2) < real(1):
        is_double = mantissa_bits() > 23  # or the residues' own sums would not be exact
        near = scaled(error, top + 1) < real(MODULUS - 2)
        return ROUND_ROUGHLY if of_all & WHOLE and near and is_double else LEAVE
    if not error <= scaled(reach[0], whole(reach[1]) - top + ALLOWED_OCTAVES - job.result_bits):
        return LEAVE
    if not possible & NON_NEGATIVE:
        return ACCEPT
    return CHECK_SPARSE if scaled(error, top + 1 - least[0]) < real(1) else CHECK


@kernel
def judge(
    job: PartitionJob, a: PartitionOperands, block: int, verdict: Ints, scratch: Reals
) -> int:
    """Fill in a block's verdict, note the lines that it needs, and return its action."""
    verdict[ACTION] = choose_action(job, a, block, verdict, scratch)
    needed = as_bytes(a.needed.data)
    if verdict[ACTION] > CLEAR:
        for k in range(verdict[FIRST_PIECE], verdict[END_PIECE]):
            needed[block - k + job.lead] = needed[job.windows + k] = 1
    return verdict[ACTION]
