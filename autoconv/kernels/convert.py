"""Convert rows of numbers to or from a working dtype, which NumPy does slowly and on one thread."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from ..problem import Problem
from .copy import covering
from .language import as_bytes, ceil_div, inline, lanes, lesser
from .records import ConvertJob, CopyOperands, Reals
from .vectors import Int, Pointer, Vec, target

ROUNDER = 1.5 * 2**52  # added to a float64 under 2**51, it leaves the nearest integer in the bits
LOW_BITS = 32  # larger numbers are rounded in two parts, of which the lower has this many


def _vector_type(dtype: np.dtype) -> Any:
    floats = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
    element = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(element, target.lanes)


def _rounded(number: Vec) -> Any:
    """The nearest int64. Before AVX-512, x86 has no vector instruction for it."""
    builder, kind = target.builder, _vector_type(np.dtype(np.int64))
    fine, coarse = Vec.constant(ROUNDER), Vec.constant(ROUNDER * 2**LOW_BITS)
    high = number + coarse
    low = number - (high - coarse) + fine
    high_bits, low_bits, fine_bits = (builder.bitcast(v.value, kind) for v in (high, low, fine))
    # The shift also drops the bits of `coarse`.
    upper = builder.shl(high_bits, ir.Constant(kind, [LOW_BITS] * target.lanes))
    return builder.add(upper, builder.sub(low_bits, fine_bits))


def _converted(value: Any, source: np.dtype, to: np.dtype) -> Any:
    builder, kind = target.builder, _vector_type(to)
    if to.kind == "i":
        return _rounded(Vec(value))
    if source.kind == "i":
        return builder.sitofp(value, kind)
    return (builder.fpext if to.itemsize > source.itemsize else builder.fptrunc)(value, kind)


def task(source_name: str, to_name: str) -> Callable[..., Any]:
    """A kernel that converts a block. Rows are contiguous, and a vector or more."""
    source, to = np.dtype(source_name), np.dtype(to_name)

    @inline
    def convert_row(line: Pointer, origin: Pointer, start: Int, count: Int) -> None:
        for i in covering(count, target.lanes):
            place = (origin + (start + i) * source.itemsize).cast(_vector_type(source))
            value = _converted(target.builder.load(place, align=1), source, to)
            (line + (start + i) * to.itemsize).store(Vec(value))

    def convert_block(
        p: Problem, job: ConvertJob, a: CopyOperands, scratch: Reals, index: int, previous: int
    ) -> None:
        x, y = a.source, a.to
        first, start = divmod(index, ceil_div(x.shape[2], job.width))
        first, start = first * job.rows, lesser(start * job.width, x.shape[2] - lanes())
        for row in range(first, lesser(first + job.rows, x.shape[0] * x.shape[1])):
            i, j = divmod(row, x.shape[1])
            convert_row(
                as_bytes(y.data) + i * y.byte_strides[0] + j * y.byte_strides[1],
                as_bytes(x.data) + i * x.byte_strides[0] + j * x.byte_strides[1],
                start,
                lesser(job.width, x.shape[2] - start),
            )

    return convert_block
