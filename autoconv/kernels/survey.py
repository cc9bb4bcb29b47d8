"""What the guard must know about a layer's weights. Trained ones are dismissed after a few values.

`records` describes the result. A row is the weights and the bias of one output channel.
"""

from ..problem import Problem
from .copy import copy_matrix
from .language import greater, kernel, lanes, lesser, real, step, whole
from .lines import bias_from
from .records import (
    ANY_FAINT,
    ANY_TRAITS,
    BY_CHANNEL,
    ENERGY,
    EXPONENT,
    FAINT_OCTAVES,
    FIRST_TAPS,
    INNER_TAPS,
    LAST_TAPS,
    NON_NEGATIVE,
    NORM,
    PEAK,
    ROW,
    ROW_ENERGY,
    ROW_NORM,
    ROW_PEAK,
    ROW_TRAITS,
    SUMMARY,
    SURVEYED_AT_ONCE,
    TOO_LARGE,
    TRAITS,
    WHOLE,
    Array,
    Reals,
    SurveyOperands,
)
from .sizes import (
    infinity,
    magnitude,
    mantissa_bits,
    measure,
    of_magnitude,
    peak_of,
    power_of_two,
    scaled,
    square_root,
    traits_of,
)
from .values import Axis, Span

GLANCE = 32  # weights; random ones pass for non-negative once in 2**32 glances
FEW_CHANNELS = 16  # among more, one that is silent by itself is usual, and does no harm
END_OCTAVES = 4  # by which the taps that an output reads may sum to less than a row's energy


@kernel
def shared_traits(w: Array, o: int, taps: Span, channels: int, traits: int) -> int:
    """Those of `traits` that hold for some taps of row `o`, in at most so many channels."""
    for c in range(lesser(w.shape[1], channels)):
        pair = w.data + o * step(w, 0) + c * step(w, 1)
        for k in range(taps.first, taps.stop):
            traits &= traits_of(pair[k * step(w, 2)])
            if not traits:
                return 0
    return traits


@kernel
def measure_row(p: Problem, w: Array, o: int, line: Reals, row: Reals) -> int:
    """Set a row's peak, norm and energy, and return the traits of its weights."""
    facts, traits = line + SURVEYED_AT_ONCE, NON_NEGATIVE | WHOLE
    norm = energy = real(0)
    peak = 0
    at_once = greater(1, SURVEYED_AT_ONCE // p.taps)
    for c in range(0, p.c_in, at_once):
        for k in range(0, p.taps, SURVEYED_AT_ONCE):
            channels, taps = lesser(at_once, p.c_in - c), lesser(SURVEYED_AT_ONCE, p.taps - k)
            source = w.data + o * step(w, 0) + c * step(w, 1) + k * step(w, 2)
            copy_matrix(line, source, Axis(channels, taps, step(w, 1)), Axis(taps, 1, step(w, 2)))
            measure(line, channels * taps, facts)
            traits &= whole(facts[TRAITS])
            peak = greater(peak, magnitude(scaled(facts[PEAK], whole(facts[EXPONENT]))))
            norm += scaled(facts[NORM], whole(facts[EXPONENT]))
            more = scaled(facts[ENERGY], whole(facts[EXPONENT]))
            if magnitude(norm):  # in units of the norm, squares neither overflow nor vanish
                before, added = energy / norm, more / norm
                energy = norm * square_root(before * before + added * added)
    row[ROW_PEAK], row[ROW_NORM], row[ROW_ENERGY] = of_magnitude(peak), norm, energy
    return traits


@kernel
def unlike_end(p: Problem, w: Array, o: int, direction: int, traits: int, least: float) -> int:
    """How many taps from one end of a row have one of `traits`, or sum to less than `least`."""
    total = real(0)
    for count in range(p.taps):
        k = count if direction > 0 else p.taps - 1 - count
        total += abs(w.data[o * step(w, 0) + k * step(w, 2)])
        if traits:
            traits = shared_traits(w, o, Span(k, 1), p.c_in, traits)
        if not traits and not total < least:
            return count
    return p.taps


@kernel
def unlike_stretch(p: Problem, w: Array, o: int, traits: int) -> int:
    """At least the most consecutive inner taps of a row that have one of `traits`."""
    part = greater(1, GLANCE // p.c_in)
    longest = run = 0
    for k in range(1, p.taps - 1, part):
        taps = Span(k, lesser(part, p.taps - 1 - k))
        run = run + 1 if shared_traits(w, o, taps, p.c_in, traits) else 0
        longest = greater(longest, run)
    return longest * part + 2 * (part - 1)


@kernel
def survey_row(p: Problem, a: SurveyOperands, o: int, line: Reals) -> None:
    summary = a.survey.data
    row = summary + SUMMARY + p.groups * p.c_in + o * ROW
    of_bias = traits_of(bias_from(a, o).data[0])
    traits = shared_traits(a.w, o, Span(0, lesser(p.taps, GLANCE)), GLANCE, of_bias)
    # A lone channel's weights are one of two signals, and may hold a spike as the other may.
    lone = p.open_ends and p.c_in == 1
    if traits or lone:
        traits &= measure_row(p, a.w, o, line, row)
        if not magnitude(row[ROW_NORM]):  # every transform gives such a row's bias exactly
            traits = of_bias = 0
    row[ROW_TRAITS] = real(traits)
    summary[ANY_TRAITS] = real(whole(summary[ANY_TRAITS]) | traits)
    if traits & WHOLE:
        too_large = magnitude(power_of_two(mantissa_bits() + 2) / row[ROW_NORM])
        summary[TOO_LARGE] = of_magnitude(greater(magnitude(summary[TOO_LARGE]), too_large))
    if p.open_ends:
        lacking = of_bias & ~traits
        least = scaled(row[ROW_ENERGY], -END_OCTAVES) if lone else real(0)
        first = unlike_end(p, a.w, o, 1, lacking, least)
        last = unlike_end(p, a.w, o, -1, lacking, least)
        inner = unlike_stretch(p, a.w, o, lacking) if lacking else 0
        summary[FIRST_TAPS] = real(greater(whole(summary[FIRST_TAPS]), first))
        summary[LAST_TAPS] = real(greater(whole(summary[LAST_TAPS]), last))
        summary[INNER_TAPS] = real(greater(whole(summary[INNER_TAPS]), inner))


@kernel
def pair_peak(w: Array, o: int, c: int) -> int:
    taps, count, apart = w.data + o * step(w, 0) + c * step(w, 1), w.shape[2], step(w, 2)
    if count >= lanes() and abs(apart) == 1:
        return peak_of(taps + lesser(0, (count - 1) * apart), count)
    peak = 0
    for k in range(count):
        peak = greater(peak, magnitude(taps[k * apart]))
    return peak


@kernel
def find_shares(p: Problem, w: Array, group: int, shares: Reals) -> None:
    """Each input channel's share: 1, unless it is faint in every row beside a leading channel."""
    first = group * p.c_out
    leader = loudest = 0
    for c in range(p.c_in):
        peak = pair_peak(w, first, c) if p.c_in > 1 else 0
        shares[c] = real(p.c_in == 1)
        if peak > loudest:
            leader, loudest = c, peak
    for c in range(p.c_in):
        o, share = first, magnitude(shares[c])
        while o < first + p.c_out and share < magnitude(real(1)):
            lead = of_magnitude(loudest if o == first else pair_peak(w, o, leader))
            peak = pair_peak(w, o, c)
            if peak:
                ratio = magnitude(scaled(of_magnitude(peak) / lead, FAINT_OCTAVES))
                share = greater(share, greater(ratio, 1))
            o += 1
        shares[c] = of_magnitude(lesser(share, magnitude(real(1))))


@kernel
def has_faint_pair(p: Problem, w: Array, o: int, shares: Reals) -> int:
    """Whether row `o` hardly reads a channel whose share makes it count."""
    loudest, faintest = 0, infinity()
    for c in range(p.c_in):
        peak = of_magnitude(pair_peak(w, o, c))
        loudest = greater(loudest, magnitude(peak))
        if magnitude(shares[c]):
            faintest = lesser(faintest, magnitude(peak / shares[c]))
    return magnitude(scaled(of_magnitude(faintest), FAINT_OCTAVES + 1)) < loudest


@kernel
def task(p: Problem, job: int, a: SurveyOperands, line: Reals, index: int, previous: int) -> None:
    summary = a.survey.data
    for word in range(SUMMARY):
        summary[word] = real(0)
    for group in range(p.groups):
        shares = summary + SUMMARY + group * p.c_in
        find_shares(p, a.w, group, shares)
        for c in range(p.c_in):
            if shares[c] < real(1):
                summary[ANY_FAINT] = real(1)
        for o in range(group * p.c_out, (group + 1) * p.c_out):
            survey_row(p, a, o, line)
            if 1 < p.c_in <= FEW_CHANNELS and has_faint_pair(p, a.w, o, shares):
                summary[BY_CHANNEL] = real(1)
