"""The plain sum of 64-bit integers.

In integers that wrap round, a sum is exact if it fits at all. Where the numbers' sizes leave that
in doubt, a second sum in floats shows it. Integers travel through `lines` as the bits of floats.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from ..problem import Problem
from .language import as_ints, ceil_div, inline, kernel, lanes, lesser, real, require
from .lines import bias_from, read, write
from .records import INTEGER_VECTORS, IntegersJob, Operands, Reals
from .values import ONE_ROW, Channels, Rows, Run
from .vectors import I64, Int, Pointer, Variable, Vec, either, repeat, target

INT64_END = 2.0**63
EPSILON = 2.0**-52
OTHER_ROUNDINGS = 4  # beside one a term: of a sample, a weight, the bias and the last comparison


def _integers(bits: Vec) -> Any:
    return target.builder.bitcast(bits.value, ir.VectorType(I64, target.lanes))


def _first_lanes(vector: Vec, count: Int) -> Vec:
    """With zeros in the other lanes."""
    order = ir.Constant(ir.VectorType(I64, target.lanes), list(range(target.lanes)))
    wanted = target.builder.icmp_signed("<", order, Vec(count.value).spread().value)
    return Vec(target.builder.select(wanted, vector.value, Vec.constant(0).value))


@inline
def rough_peak(line: Pointer, count: Int, unsigned: Int) -> Vec:
    """From the bits that any sample's size has: at least the peak, and at most twice it."""
    builder, kind = target.builder, ir.VectorType(I64, target.lanes)
    signs = Vec((unsigned > 0).choose(0, -1).value).spread().value
    seen = Variable(Vec(kind(None)))
    for i in repeat(0, count, target.lanes):
        samples = _integers((line + i).load())
        negative = builder.sext(builder.icmp_signed("<", samples, kind(None)), kind)
        sizes = builder.xor(samples, builder.and_(negative, signs))  # one short, if negative
        seen.set(Vec(builder.or_(seen.get().value, sizes)))
    bits = seen.get().fold(lambda a, b: Vec(builder.or_(a.value, b.value)))
    return Vec(builder.uitofp(bits.value, target.real)) + Vec(target.real(1))


@inline
def as_floats(floats: Pointer, line: Pointer, count: Int, unsigned: Int) -> None:
    for is_unsigned in either(unsigned > 0):
        convert = target.builder.uitofp if is_unsigned else target.builder.sitofp
        for i in repeat(0, count, target.lanes):
            (floats + i).store(Vec(convert(_integers((line + i).load()), target.vector)))


def _sums(
    lines: Pointer,
    offsets: Pointer,
    weights: Pointer,
    terms: Int,
    bias: Int,
    count: Int,
    in_floats: bool,
) -> Iterator[tuple[Int, Vec]]:
    """The place and the sums of each vector of outputs."""
    builder = target.builder

    def spread(number: Int) -> Vec:
        return (real(number) if in_floats else Vec(number.value)).spread()

    for first in repeat(0, count, INTEGER_VECTORS * target.lanes):
        tile = [(first + i * target.lanes, Variable(spread(bias))) for i in range(INTEGER_VECTORS)]
        for term in repeat(0, terms):
            weight, line = spread(weights[term]), lines + offsets[term]
            for place, total in tile:
                samples = (line + place).load()
                if in_floats:
                    total.add(samples * weight)
                else:
                    product = builder.mul(_integers(samples), weight.value)
                    total.set(Vec(builder.add(total.get().value, product)))
        for place, total in tile:
            yield place, total.get()


@inline
def wrapped_sums(
    sums: Pointer,
    lines: Pointer,
    offsets: Pointer,
    weights: Pointer,
    terms: Int,
    bias: Int,
    count: Int,
) -> None:
    for place, vector in _sums(lines, offsets, weights, terms, bias, count, in_floats=False):
        (sums + place).store(vector)


@inline
def largest_sum(
    floats: Pointer, offsets: Pointer, weights: Pointer, terms: Int, bias: Int, count: Int
) -> Vec:
    peak = Variable(Vec.constant(0))
    for place, vector in _sums(floats, offsets, weights, terms, bias, count, in_floats=True):
        peak.set(peak.get().peak(abs(_first_lanes(vector, count - place))))
    return peak.get().fold(Vec.peak)


@kernel
def task(
    p: Problem, job: IntegersJob, a: Operands, scratch: Reals, index: int, previous: int
) -> int:
    """Returns whether any sum may not fit in int64."""
    block, first_row = divmod(index, ceil_div(p.c_out, job.rows))
    signal, start = divmod(block, ceil_div(p.outputs, job.width))
    item, group = divmod(signal, p.groups)
    if item >= p.batch:
        return 0
    first_row, start = first_row * job.rows, start * job.width
    count, terms = lesser(job.width, p.outputs - start), p.c_in * p.taps
    floats, sums = scratch + job.floats_at, scratch + job.sums_at

    tile = INTEGER_VECTORS * lanes()
    samples = ceil_div(count, tile) * tile + job.overhang
    require(samples <= job.line_step)
    channels = Channels(p.c_in, job.phases * job.line_step, group * p.c_in)
    phases = Rows(job.phases, job.line_step, p.dilation)
    read(p, a.x, item, scratch, channels, phases, Run(samples, start * p.stride, p.stride))
    lines, peak = p.c_in * job.phases, real(0)
    for line in range(lines):
        line_peak = rough_peak(scratch + line * job.line_step, samples, job.unsigned)
        peak = line_peak if line_peak > peak else peak

    have_floats = False
    for row in range(first_row, lesser(first_row + job.rows, p.c_out)):
        channel = group * p.c_out + row
        weights = as_ints(a.w.data) + channel * terms
        bias = as_ints(bias_from(a, channel).data)[0]
        reach = real(0)
        for term in range(terms):
            reach += abs(real(weights[term]))
        bound = peak * reach + abs(real(bias))
        limit = INT64_END - real(terms + OTHER_ROUNDINGS) * EPSILON * bound
        if bound >= limit:
            if not have_floats:
                for line in range(lines):
                    at = line * job.line_step
                    as_floats(floats + at, scratch + at, samples, job.unsigned)
                have_floats = True
            if largest_sum(floats, job.offsets, weights, terms, bias, count) >= limit:
                return 1
        wrapped_sums(sums, scratch, job.offsets, weights, terms, bias, count)
        write(p, a.y, item, sums, Channels(1, 0, channel), ONE_ROW, Run(count, start))
    return 0
