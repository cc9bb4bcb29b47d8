"""A network's copies: padding, striding, repeating, joining channels and changing dtype."""

from llvmlite import ir

from ..problem import Problem
from .elementwise import port_view, share_of
from .language import address_of, ceil_div, greater, inline, kernel, lesser, recast, step
from .lines import transfer
from .network_records import GatherJob
from .records import Operands, Reals
from .values import ONE_ROW, Axis, Run
from .vectors import Int, Pointer, Vec, repeat, target


@kernel
def task(
    p: Problem, job: GatherJob, a: Operands, scratch: Reals, index: int, previous: int
) -> None:
    """Each sample is stored `p.out_step` times. The inputs are views that lie side by side."""
    blocks = ceil_div(p.outputs, job.width)
    share = share_of(p.batch * blocks, index, job.tasks)
    for number in range(share.first, share.stop):
        item, block = divmod(number, blocks)
        for origin in range(p.out_first, p.out_first + p.out_step):
            first = greater(block * job.width, ceil_div(-origin, p.out_step))
            stop = lesser((block + 1) * job.width, ceil_div(a.y.shape[2] - origin, p.out_step))
            to = a.y.data + item * step(a.y, 0) + (origin + first * p.out_step) * step(a.y, 2)
            samples = Run(
                stop - first, first * p.stride - p.pad_left, p.stride, p.out_step * step(a.y, 2)
            )
            joined = 0  # channels; some may have been computed in their place
            for port in range(job.reads if stop > first else 0):
                x = port_view(a.x, port)
                channels = Axis(x.shape[1], step(a.y, 1), step(x, 1))
                in_place = address_of(x.data) == address_of(a.y.data + joined * step(a.y, 1))
                if not (in_place and x.shape[2]):
                    transfer(x, x.data + item * step(x, 0), p.mode, to, channels, ONE_ROW, samples)
                to, joined = to + x.shape[1] * step(a.y, 1), joined + x.shape[1]


@inline
def convert(to: Pointer, source: Int, axis: Axis) -> None:
    """From the other float. The source is an address, and its step is in bytes."""
    narrows = target.itemsize == 4
    change = target.builder.fptrunc if narrows else target.builder.fpext
    for i in repeat(0, axis.count):
        number = recast(source + i * axis.source, ir.DoubleType() if narrows else ir.FloatType())[0]
        to[i * axis.to] = Vec(change(number.value, target.real))


@kernel
def cast_task(
    p: Problem, job: GatherJob, a: Operands, scratch: Reals, index: int, previous: int
) -> None:
    x, y = a.x, a.y
    along = 1 if step(y, 1) == 1 else 2
    across = 3 - along
    share = share_of(p.batch * y.shape[across], index, job.tasks)
    for number in range(share.first, share.stop):
        item, row = divmod(number, y.shape[across])
        source = address_of(x.data) + item * x.byte_strides[0] + row * x.byte_strides[across]
        axis = Axis(y.shape[along], step(y, along), x.byte_strides[along])
        convert(y.data + item * step(y, 0) + row * step(y, across), source, axis)
