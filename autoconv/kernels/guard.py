"""The accuracy guard's parts: find the outputs that a transform would spoil.

A transform spreads the rounding error of its largest sample over all its outputs. An output is at
risk if every sample that it reads is quiet: far below that peak. Sizes are compared as the bits of
absolute values, which order as the values do and put Inf and then NaN above them all.
"""

from ..problem import Problem
from .language import as_bytes, greater, inline, kernel, lanes, lesser
from .layouts import CELL, Operands, Reals
from .vectors import I1, I64, Int, Pointer, Variable, Vec, call, repeat, target, when


def _mantissa_bits() -> int:
    return 23 if target.itemsize == 4 else 52


@inline
def infinity() -> int:
    return 2 ** (8 * target.itemsize - 1) - 2 ** _mantissa_bits()


@inline
def magnitude(number: Vec) -> Int:
    return number.magnitude()


@inline
def of_magnitude(size: Int) -> Vec:
    return Vec(target.builder.bitcast(target.builder.trunc(size.value, target.bits), target.real))


@inline
def quiet_below(peak: Int, octaves: Int) -> Int:
    """The size under which a sample is quiet beside `peak`. Zero always is, unless all are zero."""
    threshold = peak - octaves * 2 ** _mantissa_bits()
    return (threshold > 0).choose(threshold, peak.at_most(1))


@inline
def octaves_between(small: Int, large: Int) -> Int:
    """At most log2(large / (small * sqrt(2)))."""
    return (large - small - 5 * 2 ** (_mantissa_bits() - 3)) >> _mantissa_bits()


@inline
def norm_of(line: Pointer, count: Int) -> Vec:
    """The sum of absolute values."""
    total = Variable(Vec.constant(0))
    for i in repeat(0, count, target.lanes):
        total.add(abs((line + i).load_first((count - i).at_most(target.lanes))))
    return total.get().fold(Vec.__add__)


@inline
def _peak_of(line: Pointer, count: Int) -> Int:
    lanes = target.lanes
    peaks = [Variable(Vec.constant(0)) for _ in range(4)]
    whole = count & -4 * lanes
    for i in repeat(0, whole, 4 * lanes):
        for j, peak in enumerate(peaks):
            peak.set(peak.get().peak(abs((line + (i + j * lanes)).load())))
    a, b, c, d = peaks
    for i in repeat(whole, count, lanes):
        a.set(a.get().peak(abs((line + i).load_first((count - i).at_most(lanes)))))
    return a.get().peak(b.get()).peak(c.get().peak(d.get())).fold(Vec.peak).magnitude()


@kernel
def peak_of(line: Reals, count: int) -> int:
    return _peak_of(line, count)


@inline
def raise_peaks(
    peaks: Pointer, lines: Pointer, count: Int, step: Int, length: Int, keep: Int
) -> None:
    """Set `peaks` to the largest absolute value across lines, and across itself if `keep`."""
    for i in repeat(0, length, target.lanes):
        peak = Variable(Vec.constant(0))
        with when(keep > 0):
            peak.set((peaks + i).load())
        for line in repeat(0, count):
            peak.set(peak.get().peak(abs((lines + (line * step + i)).load())))
        (peaks + i).store(peak.get())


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
    """Have outputs `first` to `last` summed directly afterwards. Returns 1, for the launch."""
    marks = as_bytes(a.marks.data) + (item * p.groups + group) * a.marks.shape[2]
    for cell in range(first // CELL, lesser(last, p.outputs - 1) // CELL + 1):
        marks[cell] = 1
    return 1
