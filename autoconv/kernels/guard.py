"""The accuracy guard's parts: find the outputs that a transform would spoil.

A transform spreads the rounding error of its largest sample over all its outputs. An output is at
risk if every sample that it reads is quiet: far below that peak. Peaks and thresholds are the
magnitudes of `sizes`.
"""

from collections.abc import Callable

from ..problem import Problem
from .language import as_bytes, ceil_div, greater, inline, kernel, lanes, lesser, require, whole
from .records import (
    ANY_FAINT,
    CELL,
    FIRST_TAPS,
    INNER_TAPS,
    LAST_TAPS,
    SUMMARY,
    Operands,
    Phases,
    Reals,
)
from .sizes import magnitude, peak_of
from .values import Lines, Outputs
from .vectors import I1, I64, Int, Pointer, Variable, Vec, call, either, repeat, target, when

LONE_OCTAVES = 8  # how far one channel may fall below its own peak, where rows ignore channels


@inline
def quiet_below(peak: Int, octaves: Int) -> Int:
    """The size under which a sample is quiet beside `peak`. Zero always is, unless all are zero."""
    threshold = peak - octaves * 2**target.mantissa_bits
    return (threshold > 0).choose(threshold, peak.at_most(1))


@inline
def octaves_between(small: Int, large: Int) -> Int:
    """At most log2(large / (small * sqrt(2)))."""
    return (large - small - 5 * 2 ** (target.mantissa_bits - 3)) >> target.mantissa_bits


def gather_peaks(peaks: Pointer, lines: Lines, keep: Int, of: Callable[[Int, Vec], Vec]) -> None:
    """Set `peaks` to the largest `of(line, values)` across lines, and across itself if `keep`."""
    for i in repeat(0, lines.length, target.lanes):
        peak = Variable(Vec.constant(0))
        with when(keep > 0):
            peak.set((peaks + i).load())
        for line in repeat(0, lines.count):
            peak.set(peak.get().peak(of(line, (lines.data + (line * lines.step + i)).load())))
        (peaks + i).store(peak.get())


@inline
def _raise_peaks(peaks: Pointer, lines: Lines, keep: Int, shares: Pointer, share_step: Int) -> None:
    def weighted(line: Int, values: Vec) -> Vec:
        return abs(values * (shares + line * share_step).broadcast())

    for plain in either(share_step < 0):
        gather_peaks(peaks, lines, keep, (lambda _, v: abs(v)) if plain else weighted)


@kernel
def raise_peaks(
    a: Operands, peaks: Reals, lines: Lines, keep: int, channel: int, step: int
) -> None:
    """Gather the peaks of lines that hold `channel`, and channels `step` apart from there.

    A channel that the weights all but ignore counts only by its share, and so hides nothing.
    """
    share_step = step if magnitude(a.survey.data[ANY_FAINT]) else -1
    _raise_peaks(peaks, lines, keep, a.survey.data + SUMMARY + channel, share_step)


@inline
def _loud_lanes(place: Pointer, threshold: Int) -> Int:
    return place.load().reaching(threshold)


@inline
def _lowest_bit(bits: Int) -> Int:
    return Int(call("llvm.cttz.i64", I64, bits.value, I1(0)))


@inline
def _highest_bit(bits: Int) -> Int:
    return Int(call("llvm.ctlz.i64", I64, bits.value, I1(0))) * -1 + 63


@kernel
def first_loud(peaks: Reals, start: int, stop: int, threshold: int) -> int:
    """The first sample from `start` that is not quiet, or `stop`. It reads whole vectors."""
    for i in range(start, stop, lanes()):
        loud = _loud_lanes(peaks + i, threshold)
        if loud:
            return lesser(i + _lowest_bit(loud), stop)
    return stop


@kernel
def last_loud(peaks: Reals, start: int, stop: int, threshold: int) -> int:
    """The last sample before `stop` that is not quiet, or `start - 1`."""
    while stop > start:
        first = greater(stop - lanes(), start)
        loud = _loud_lanes(peaks + first, threshold) & (1 << stop - first) - 1
        if loud:
            return first + _highest_bit(loud)
        stop = first
    return start - 1


@kernel
def first_at_risk(peaks: Reals, start: int, stop: int, taps: int, threshold: int) -> int:
    """The first output from `start` that reads only quiet samples, or `stop`.

    Windows are tested from their ends, so ordinary data costs one comparison in `taps` samples.
    """
    while start < stop:
        sample = start + taps - 1
        if magnitude(peaks[sample]) < threshold:
            sample = last_loud(peaks, start, sample, threshold)
            if sample < start:
                return start
        start = sample + 1
    return stop


@kernel
def mark(p: Problem, a: Operands, item: int, group: int, first: int, last: int) -> int:
    """Have outputs `first` to `last` done again afterwards. Returns 1, for the launch."""
    require(0 <= item < a.marks.shape[0] and 0 <= group < p.groups and first >= 0)
    require(p.outputs <= a.marks.shape[2] * CELL)
    marks = as_bytes(a.marks.data) + (item * p.groups + group) * a.marks.shape[2]
    for cell in range(first // CELL, lesser(last, p.outputs - 1) // CELL + 1):
        marks[cell] = 1
    return 1


@kernel
def mark_part(p: Problem, split: Phases, a: Operands, line: Outputs, start: int, stop: int) -> int:
    """`mark` a line's outputs from `start` up to `stop`."""
    first, last = line.first + start * split.residues, line.first + (stop - 1) * split.residues
    return mark(p, a, line.item, line.group, first, last)


@kernel
def ends_task(p: Problem, job: int, a: Operands, scratch: Reals, index: int, previous: int) -> int:
    """Mark the outputs that read only a part of the weights unlike the whole. Returns 1 if any."""
    summary, left, right, marked = a.survey.data, 0, p.outputs, 0
    first_taps, last_taps = whole(summary[FIRST_TAPS]), whole(summary[LAST_TAPS])
    if last_taps:
        left = ceil_div(p.pad_left - (p.taps - last_taps - 1) * p.dilation, p.stride)
    if first_taps:
        right = ceil_div(p.length + p.pad_left - first_taps * p.dilation, p.stride)
    is_short, inner_taps = p.length <= (p.taps - 1) * p.dilation, whole(summary[INNER_TAPS])
    if is_short and p.length // p.dilation <= inner_taps:
        left = p.outputs
    for item in range(p.batch):
        for group in range(p.groups):
            if left > 0:
                marked = mark(p, a, item, group, 0, left - 1)
            if right < p.outputs:
                marked = mark(p, a, item, group, greater(right, 0), p.outputs - 1)
    return marked


@kernel
def screen_channel(p: Problem, split: Phases, a: Operands, line: Reals, outputs: Outputs) -> int:
    """Mark the outputs at risk from one line by itself. Returns 1 if there are any.

    A loud sample in another channel does not excuse them in a row that ignores that channel.
    """
    taps, count = split.common_taps, outputs.count
    threshold = quiet_below(peak_of(line, count + split.taps - 1), LONE_OCTAVES)
    start, marked = first_at_risk(line, 0, count, taps, threshold), 0
    while start < count:
        stop = first_loud(line, start + taps, count + taps - 1, threshold) - taps + 1
        marked = mark_part(p, split, a, outputs, start, stop)
        start = first_at_risk(line, stop, count, taps, threshold)
    return marked
