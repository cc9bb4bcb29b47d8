"""The guard of overlap-save: which outputs of a transformed range are done again, and how.

A run of outputs at risk goes on the task's stack of ranges: transformed again without its loud
neighbours, it is held to its own peak. Silent runs need no transform, and short ones are marked to
be summed directly. stack[0] is the stack's height.

A transform's error follows its largest output and the filter's largest gain, which for a noise-like
filter are both far below peak * sum|w|. The relief is how many octaves below that the gain is.
Outputs may be that much quieter, provided that the range's largest output proves as low.
"""

from ..problem import Problem
from .guard import (
    first_at_risk,
    first_loud,
    infinity,
    last_loud,
    magnitude,
    mark,
    norm_of,
    of_magnitude,
    peak_of,
    quiet_below,
)
from .language import kernel, lesser, step, whole
from .layouts import (
    COUNT,
    FIRST,
    ITEM,
    KIND,
    MOST_TAPS,
    ORDINARY,
    RANGE,
    REDO_CAPACITY,
    SILENT,
    STRICT,
    FftJob,
    Ints,
    Operands,
    Reals,
    Triple,
)

DIRECTLY = -1  # in place of a range's kind


@kernel
def again(
    p: Problem, job: FftJob, a: Operands, group: int, span: Ints, stack: Ints, run: Triple
) -> int:
    """Push or mark outputs (start, stop, kind) of a range. Returns 1 if they were marked."""
    start, stop, kind = run
    first, apart = span[FIRST] + start * job.split.residues, job.split.residues
    if stop <= start:
        return 0
    if kind == DIRECTLY or stack[0] == REDO_CAPACITY:
        return mark(p, a, span[ITEM], group, first, first + (stop - start - 1) * apart)
    top = stack + 1 + stack[0] * RANGE
    top[ITEM], top[FIRST], top[COUNT], top[KIND] = span[ITEM], first, stop - start, kind
    stack[0] += 1
    return 0


@kernel
def cheaper_kind(job: FftJob, peaks: Reals, start: int, stop: int) -> int:
    """How to redo a run. Direct sums skip long stretches of zeros at either end."""
    taps = job.split.taps
    end = stop + taps - 1
    extent = last_loud(peaks, start, end, 1) - first_loud(peaks, start, end, 1)
    summed = lesser(taps, extent + 2 * MOST_TAPS)
    return ORDINARY if (stop - start) * summed > job.worth_transform * taps else DIRECTLY


@kernel
def screen(
    p: Problem,
    job: FftJob,
    a: Operands,
    peaks: Reals,
    group: int,
    span: Ints,
    stack: Ints,
    relieved: Ints,
) -> int:
    """Push or mark the runs that a range's transform gets wrong. Returns 1 if any was marked.

    relieved[0] becomes the largest size that an output may have, for a norm of 1; or else 0.
    """
    split, count = job.split, span[COUNT]
    taps, common = split.taps, split.common_taps
    peak, limit = peak_of(peaks, count + taps - 1), magnitude(a.limits.data[0])
    threshold, relief = quiet_below(peak, split.safe_octaves), whole(a.limits.data[1])
    overflows = limit <= peak <= infinity()
    relieved[0] = 0
    if peak > infinity():
        threshold = infinity() + 1  # the outputs that read a NaN rightly come out as NaN
    elif overflows:
        threshold = limit
    elif first_at_risk(peaks, 0, count, common, threshold) == count:
        return 0
    elif relief and span[KIND] != STRICT:
        threshold = quiet_below(peak, split.safe_octaves + relief)
        relieved[0] = quiet_below(peak, relief)

    marked = done = 0
    while done < count:
        start = first_at_risk(peaks, done, count, common, threshold)
        if overflows:
            marked |= again(p, job, a, group, span, stack, (done, start, DIRECTLY))
        if start == count:
            break
        done = first_loud(peaks, start + common, count + common - 1, threshold) - common + 1
        stop = done - (taps - common)  # a longer phase reads one sample further
        silence = first_at_risk(peaks, start, stop, taps, 1)
        if silence == start < stop:
            done = stop = first_loud(peaks, start + taps, stop + taps - 1, 1) - taps + 1
        elif silence < stop and cheaper_kind(job, peaks, start, silence) == DIRECTLY:
            done = stop = silence  # what leads up to a silence is often short
        kind = SILENT if silence == start else cheaper_kind(job, peaks, start, stop)
        marked |= again(p, job, a, group, span, stack, (start, stop, kind))
        marked |= again(p, job, a, group, span, stack, (stop, done, DIRECTLY))
    return marked


@kernel
def is_too_loud(p: Problem, job: FftJob, a: Operands, line: Reals, o: int, allowed: int) -> int:
    """Whether channel `o`'s results are larger than the relief took them to be."""
    norm = norm_of(a.norms.data + o * p.c_in, p.c_in)
    most = of_magnitude(allowed) * norm + abs(a.bias.data[o * step(a.bias, 0)])
    return peak_of(line, job.fourier.size) > magnitude(most)
