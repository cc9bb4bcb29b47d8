"""The plain sum of 64-bit integers, twice over.

In integers that wrap round, the sum is exact if it fits at all. In floats it is near enough to show
that it does. Integers travel through `lines` as the bits of floats.
"""

from typing import Any

from llvmlite import ir

from ..problem import Problem
from .language import as_ints, ceil_div, greater, inline, kernel, lanes, lesser, real, step
from .layouts import INTEGER_VECTORS, IntegersJob, Operands, Reals
from .lines import read, write
from .vectors import I64, Int, Pointer, Variable, Vec, either, repeat, target

INT64_END = 2.0**63
EPSILON = 2.0**-52
OTHER_ROUNDINGS = 4  # beside one a term: of a sample, a weight, the bias and the last comparison


def _integers(bits: Vec) -> Any:
    return target.builder.bitcast(bits.value, ir.VectorType(I64, target.lanes))


def _spread(number: Int) -> tuple[Any, Vec]:
    """A number in every lane, as an integer and as a float."""
    return Vec(number.value).spread().value, real(number).spread()


def _first_lanes(vector: Vec, count: Int) -> Vec:
    """With zeros in the other lanes."""
    order = ir.Constant(ir.VectorType(I64, target.lanes), list(range(target.lanes)))
    wanted = target.builder.icmp_signed("<", order, Vec(count.value).spread().value)
    return Vec(target.builder.select(wanted, vector.value, Vec.constant(0).value))


@inline
def as_floats(floats: Pointer, line: Pointer, count: Int, unsigned: Int) -> Vec:
    """Convert a line, and return its peak."""
    peak = Variable(Vec.constant(0))
    for is_unsigned in either(unsigned > 0):
        convert = target.builder.uitofp if is_unsigned else target.builder.sitofp
        for i in repeat(0, count, target.lanes):
            samples = Vec(convert(_integers((line + i).load()), target.vector))
            (floats + i).store(samples)
            peak.set(peak.get().peak(abs(samples)))
    return peak.get().fold(Vec.peak)


@inline
def sum_row(
    sums: Pointer,
    lines: Pointer,
    floats: Pointer,
    offsets: Pointer,
    weights: Pointer,
    terms: Int,
    bias: Int,
    count: Int,
) -> Vec:
    """Store the wrapped sums of `count` outputs, and return the peak of their float sums."""
    builder, peak = target.builder, Variable(Vec.constant(0))
    exact_bias, rough_bias = _spread(bias)
    for first in repeat(0, count, INTEGER_VECTORS * target.lanes):
        places = [first + vector * target.lanes for vector in range(INTEGER_VECTORS)]
        tile = [(place, Variable(Vec(exact_bias)), Variable(rough_bias)) for place in places]
        for term in repeat(0, terms):
            (exact_weight, rough_weight), offset = _spread(weights[term]), offsets[term]
            for place, exact, rough in tile:
                product = builder.mul(_integers((lines + offset + place).load()), exact_weight)
                exact.set(Vec(builder.add(exact.get().value, product)))
                rough.add((floats + offset + place).load() * rough_weight)
        for place, exact, rough in tile:
            (sums + place).store(exact.get())
            peak.set(peak.get().peak(abs(_first_lanes(rough.get(), count - place))))
    return peak.get().fold(Vec.peak)


@kernel
def task(
    p: Problem, job: IntegersJob, a: Operands, scratch: Reals, index: int, previous: int
) -> int:
    """Returns whether any sum may not fit in int64."""
    block, first_row = divmod(index, ceil_div(p.c_out, job.rows))
    signal, start = divmod(block, ceil_div(p.outputs, job.width))
    item, group = divmod(signal, p.groups)
    first_row, start = first_row * job.rows, start * job.width
    count, terms = lesser(job.width, p.outputs - start), p.c_in * p.taps
    floats, sums = scratch + job.floats_at, scratch + job.sums_at

    tile = INTEGER_VECTORS * lanes()
    samples = ceil_div(count, tile) * tile + job.overhang
    channels = p.c_in, job.phases * job.line_step, group * p.c_in
    phases = job.phases, job.line_step, p.dilation
    read(p, a.x, item, scratch, channels, phases, (samples, start * p.stride, p.stride))
    peak = real(0)
    for line in range(p.c_in * job.phases):
        at = line * job.line_step
        line_peak = as_floats(floats + at, scratch + at, samples, job.unsigned)
        peak = line_peak if line_peak > peak else peak

    doubtful = 0
    for row in range(first_row, lesser(first_row + job.rows, p.c_out)):
        channel = group * p.c_out + row
        weights = as_ints(a.w.data) + channel * terms
        bias = as_ints(a.bias.data)[channel * step(a.bias, 0)]
        largest = sum_row(sums, scratch, floats, job.offsets, weights, terms, bias, count)
        write(p, a.y, item, sums, (1, 0, channel), (1, 0, 0), (count, start, 1))
        reach = real(0)
        for term in range(terms):
            reach += abs(real(weights[term]))
        error = real(terms + OTHER_ROUNDINGS) * EPSILON * (peak * reach + abs(real(bias)))
        doubtful = greater(doubtful, largest + error >= INT64_END)
    return doubtful
