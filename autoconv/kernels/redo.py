"""The guard of overlap-save: which outputs of a transformed range are done again, and how.

A loud sample spoils the outputs of its block that do not read it. Those come in runs:

    samples   . . . . . . . . . . . . . X . . . . . . . . . . . . . .
    outputs   [ at risk: a run ][ read X: fine ][ at risk: another ]

A run goes on the task's stack of ranges. Transformed again from only the samples that it reads,
it is held to its own peak. A silent run needs no transform. A run that is short, or that falls
through many levels of loudness as a decay does, is marked for `strategies/repair.py` instead.
stack[0] is the stack's height.

A transform's error follows its largest output and the filter's largest gain, which for a noise-like
filter are both far below peak * sum|w|. The relief is how many octaves below that the gain is.
Outputs may be that much quieter, provided that the range's largest output proves as low.
"""

from ..problem import Problem
from .exactness import cover, find_covered
from .guard import first_at_risk, first_loud, last_loud, mark, quiet_below
from .language import kernel, lesser, real, whole
from .lines import bias_from
from .records import (
    ANY_TRAITS,
    CELL,
    COUNT,
    COVERS,
    ENERGY,
    ENERGY_TAKEN,
    EXPONENT,
    FIRST,
    ITEM,
    KIND,
    MOST_TAPS,
    NORM,
    NORM_TAKEN,
    ORDINARY,
    PEAK_TAKEN,
    RANGE,
    REDO_CAPACITY,
    RELIEVED,
    SHIFT,
    SILENT,
    STRICT,
    FftJob,
    FftOperands,
    Ints,
    Reals,
)
from .sizes import (
    exponent_of,
    infinity,
    magnitude,
    measure,
    norm_of,
    of_magnitude,
    peak_of,
    scaled,
    square_root,
)
from .values import Outputs, Spaced

BY_MARKS = -1  # in place of a range's kind
MOST_LEVELS = 3  # of loudness in a run, each of which would take another transform


@kernel
def again(
    p: Problem,
    job: FftJob,
    a: FftOperands,
    group: int,
    span: Ints,
    stack: Ints,
    start: int,
    stop: int,
    kind: int,
) -> int:
    """Push or mark some outputs of a range. Returns 1 if they were marked."""
    first, apart = span[FIRST] + start * job.split.residues, job.split.residues
    if stop <= start:
        return 0
    if kind == BY_MARKS or stack[0] == REDO_CAPACITY:
        return mark(p, a, span[ITEM], group, first, first + (stop - start - 1) * apart)
    top = stack + 1 + stack[0] * RANGE
    top[ITEM], top[FIRST], top[COUNT], top[KIND] = span[ITEM], first, stop - start, kind
    stack[0] += 1
    return 0


@kernel
def cheaper_kind(job: FftJob, peaks: Reals, start: int, stop: int, level: int) -> int:
    """How to redo a run, where one transform deals with `level` octaves."""
    taps = job.split.taps
    end = stop + taps - 1
    extent = last_loud(peaks, start, end, 1) - first_loud(peaks, start, end, 1)
    summed = lesser(taps, extent + 2 * MOST_TAPS)  # direct sums skip long stretches of zeros
    if (stop - start) * summed <= job.worth_transform * taps:
        return BY_MARKS
    far_below = quiet_below(peak_of(peaks + start, end - start), MOST_LEVELS * level)
    deep = first_at_risk(peaks, start, stop, taps, far_below)
    return BY_MARKS if deep + CELL < first_at_risk(peaks, deep, stop, taps, 1) else ORDINARY


@kernel
def find_traits(
    p: Problem,
    job: FftJob,
    a: FftOperands,
    peaks: Reals,
    covered: Reals,
    outputs: Outputs,
    found: Ints,
) -> int:
    """Note what `keep_exact` needs of a range. Returns 1 if any output was marked."""
    marked = find_covered(p, job.split, a, Spaced(covered, job.spectrum_step), outputs, found)
    if found[COVERS]:
        facts = covered + job.fourier.size  # lines are a little further apart than they are long
        measure(peaks, outputs.count + job.split.taps - 1, facts)
        lines, exponent = real(p.c_in * job.split.phases), whole(facts[EXPONENT])
        found[NORM_TAKEN] = magnitude(scaled(facts[NORM] * lines, exponent))
        found[ENERGY_TAKEN] = magnitude(scaled(facts[ENERGY] * square_root(lines), exponent))
    return marked


@kernel
def screen(
    p: Problem,
    job: FftJob,
    a: FftOperands,
    peaks: Reals,
    covered: Reals,
    group: int,
    span: Ints,
    stack: Ints,
    found: Ints,
) -> int:
    """Push or mark the runs that a range's transform gets wrong. Returns 1 if any was marked.

    It leaves these findings:
      RELIEVED      the largest size that an output may have, for a norm of 1; or 0 for any
      SHIFT         by how many octaves the samples must shrink, or the transform overflows
      COVERS        the traits of any output, and the other words of TAKEN
    """
    split, count, marked = job.split, span[COUNT], 0
    taps, common = split.taps, split.common_taps
    peak, limit = peak_of(peaks, count + taps - 1), magnitude(a.limits.data[0])
    threshold, relief = quiet_below(peak, split.safe_octaves), whole(a.limits.data[1])
    found[RELIEVED], found[SHIFT], found[COVERS], found[PEAK_TAKEN] = 0, 0, 0, peak
    if limit <= peak < infinity():
        found[SHIFT] = exponent_of(peak) - exponent_of(limit) + 1
    if magnitude(a.survey.data[ANY_TRAITS]) and peak < infinity():
        outputs = Outputs(span[ITEM], group, span[FIRST], count)
        marked = find_traits(p, job, a, peaks, covered, outputs, found)

    if peak >= infinity():
        threshold = lesser(peak, infinity() + 1)  # outputs that read a NaN rightly come out as NaN
    elif first_at_risk(peaks, 0, count, common, threshold) == count:
        return marked
    elif relief and span[KIND] != STRICT and not found[SHIFT]:
        threshold = quiet_below(peak, split.safe_octaves + relief)
        found[RELIEVED] = quiet_below(peak, relief)

    done, level = 0, split.safe_octaves + relief
    while done < count:
        start = first_at_risk(peaks, done, count, common, threshold)
        if peak == infinity():  # those that read an Inf come out as NaN too, and may be Inf
            marked |= again(p, job, a, group, span, stack, done, start, BY_MARKS)
        if start == count:
            break
        done = first_loud(peaks, start + common, count + common - 1, threshold) - common + 1
        stop = done - (taps - common)  # a longer phase reads one sample further
        silence = first_at_risk(peaks, start, stop, taps, 1)
        if silence == start < stop:
            done = stop = first_loud(peaks, start + taps, stop + taps - 1, 1) - taps + 1
        elif silence < stop and cheaper_kind(job, peaks, start, silence, level) == BY_MARKS:
            done = stop = silence  # what leads up to a silence is often short
        kind = SILENT if silence == start else cheaper_kind(job, peaks, start, stop, level)
        marked |= again(p, job, a, group, span, stack, start, stop, kind)
        marked |= again(p, job, a, group, span, stack, stop, done, BY_MARKS)
        if found[COVERS]:  # what is done again is checked again
            cover(covered, start, done, 0)
            cover(covered + job.spectrum_step, start, done, 0)
    return marked


@kernel
def is_too_loud(p: Problem, job: FftJob, a: FftOperands, line: Reals, o: int, allowed: int) -> int:
    """Whether channel `o`'s results are larger than the relief took them to be."""
    norm = norm_of(a.norms.data + o * p.c_in, p.c_in)
    most = of_magnitude(allowed) * norm + abs(bias_from(a, o).data[0])
    return peak_of(line, job.fourier.size) > magnitude(most)
