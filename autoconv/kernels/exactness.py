"""Accuracy rules 5 and 6 inside a transform: non-negative data, and whole numbers.

Nothing here runs unless the survey found a row of weights with one of those traits. Then each
trait has a line beside the guard's peaks. It first holds what rules the trait out at each
position, and then 1 for each output that reads nothing of that sort, and 0 for the others.
Those outputs are rounded, or checked against the transform's error, or marked.
"""

from collections.abc import Callable

from ..problem import Problem
from .guard import first_at_risk, first_loud, gather_peaks, mark_part
from .language import inline, kernel, lanes, lesser, real, whole
from .lines import bias_from
from .records import (
    ANY_TRAITS,
    COVERS,
    ENERGY_TAKEN,
    NON_NEGATIVE,
    NORM_TAKEN,
    PEAK_TAKEN,
    ROW,
    ROW_ENERGY,
    ROW_NORM,
    ROW_PEAK,
    ROW_TRAITS,
    SUMMARY,
    TOO_LARGE,
    WHOLE,
    Ints,
    Operands,
    Phases,
    Reals,
)
from .sizes import (
    fractional_part,
    infinity,
    magnitude,
    mantissa_bits,
    negative_part,
    of_magnitude,
    root_of_eps,
    scaled,
)
from .values import Lines, Outputs, Spaced
from .vectors import Int, Pointer, Vec, repeat, target


@inline
def _note_negatives(noted: Pointer, lines: Lines, keep: Int) -> None:
    gather_peaks(noted, lines, keep, lambda line, values: negative_part(values))


def _unless_whole_below(too_large: Vec) -> Callable[[Int, Vec], Vec]:
    limit = too_large.spread()
    return lambda line, values: abs(values).less(limit).choose(fractional_part(values), limit)


@inline
def _note_fractions(noted: Pointer, lines: Lines, keep: Int, too_large: Vec) -> None:
    gather_peaks(noted, lines, keep, _unless_whole_below(too_large))


@kernel
def reads_an_end(p: Problem, first: int, last: int) -> int:
    """Whether outputs `first` to `last` include one that reads only some of the weights."""
    reach = last * p.stride + (p.taps - 1) * p.dilation - p.pad_left
    return p.open_ends and (first * p.stride < p.pad_left or reach >= p.length)


@kernel
def note_traits(a: Operands, noted: Spaced, lines: Lines, keep: int, at_end: int) -> None:
    """Gather what rules out each trait, as `raise_peaks` gathers peaks."""
    traits = whole(a.survey.data[ANY_TRAITS])
    if traits & NON_NEGATIVE:
        _note_negatives(noted.data, lines, keep)
    if traits & WHOLE:
        too_large = of_magnitude(infinity()) if at_end else a.survey.data[TOO_LARGE]
        _note_fractions(noted.data + noted.step, lines, keep, too_large)


@inline
def _fill(line: Pointer, count: Int, number: Int) -> None:
    for i in repeat(0, count, target.lanes):
        (line + i).store_first(real(number).spread(), (count - i).at_most(target.lanes))


@kernel
def cover(line: Reals, start: int, stop: int, covered: int) -> None:
    _fill(line + start, stop - start, covered)


@kernel
def find_covered(
    p: Problem, split: Phases, a: Operands, noted: Spaced, outputs: Outputs, taken: Ints
) -> int:
    """Turn what was noted into the outputs that each rule covers. Returns 1 if any was marked.

    Traits found join taken[COVERS].
    """
    marked, common, count = 0, split.common_taps, outputs.count
    for trait in range(NON_NEGATIVE, WHOLE + 1):
        line, done = noted.data + noted.step * (trait == WHOLE), 0
        while whole(a.survey.data[ANY_TRAITS]) & trait and done < count:
            start = first_at_risk(line, done, count, common, 1)
            if start == count and not done:
                break
            spoiler = first_loud(line, start + common, count + split.taps - 1, 1)
            stop = lesser(spoiler - common + 1, count)
            if trait == WHOLE and start < stop and spoiler < stop + split.taps - 1:
                # Only the longer phases reach that far, and the fraction may be in a shorter one.
                marked = mark_part(p, split, a, outputs, stop - 1, stop)
            cover(line, done, start, 0)
            cover(line, start, stop, 1)
            taken[COVERS], done = taken[COVERS] | trait, stop
    return marked


@inline
def _round_covered(results: Pointer, covered: Pointer, count: Int) -> None:
    for i in repeat(0, count, target.lanes):
        some = (count - i).at_most(target.lanes)
        values, chosen = (results + i).load(), Vec.constant(0).less((covered + i).load_first(some))
        (results + i).store(chosen.choose(values.rounded(), values))


@inline
def _doubtful(
    results: Pointer, covered: Pointer, rounded: Pointer, rounds: Int, count: Int, floor: Vec
) -> Int:
    """Whether any of a vector of results is covered, was not rounded, and is not above `floor`."""
    exempt = (rounds > 0).choose(rounded.load(), Vec.constant(0))
    liable = exempt.less(covered.load_first(count.at_most(target.lanes)))
    return (liable & results.load().less(floor.spread())).bits()


@kernel
def keep_exact(
    p: Problem,
    split: Phases,
    a: Operands,
    results: Reals,
    covered: Spaced,
    outputs: Outputs,
    o: int,
    taken: Ints,
) -> int:
    """Round or mark the results of channel `o`. Returns 1 if any was marked.

    `records` describes `taken`.
    """
    count, whole_ones = outputs.count, covered.data + covered.step
    row = a.survey.data + SUMMARY + p.groups * p.c_in + o * ROW
    traits = taken[COVERS] & whole(row[ROW_TRAITS])
    if not traits:
        return 0
    # Each of these bounds every sum, whichever way the samples line up with the weights.
    by_peak = magnitude(of_magnitude(taken[PEAK_TAKEN]) * row[ROW_NORM])
    by_norm = magnitude(of_magnitude(taken[NORM_TAKEN]) * row[ROW_PEAK])
    by_energy = magnitude(of_magnitude(taken[ENERGY_TAKEN]) * row[ROW_ENERGY])
    largest = lesser(by_peak, lesser(by_norm, by_energy))
    largest_sum = of_magnitude(largest) + abs(bias_from(a, o).data[0])
    error = scaled(largest_sum, split.error_octaves - mantissa_bits())

    rounds = traits & WHOLE and error + error < real(1)
    if rounds:
        _round_covered(results, whole_ones, count)
        traits -= WHOLE
    marked = 0
    for trait in range(NON_NEGATIVE, WHOLE + 1):
        line = whole_ones if trait == WHOLE else covered.data
        floor = of_magnitude(infinity()) if trait == WHOLE else error / root_of_eps(mantissa_bits())
        for i in range(0, count if traits & trait else 0, lanes()):
            if _doubtful(results + i, line + i, whole_ones + i, rounds, count - i, floor):
                marked = mark_part(p, split, a, outputs, i, i + lanes())
    return marked
