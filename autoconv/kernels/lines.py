"""Move samples between a user's array and contiguous lines in scratch memory.

`read` is the one way into a kernel and `write` the one way out. Padding, stride, dilation,
interleaving and memory layout are all the one index map that `transfer` follows. A kernel that can
use an array where it lies asks `sample_at` and `result_at` for the place.
"""

from ..problem import CIRCULAR, REPLICATE, SYMMETRIC, ZEROS, Problem
from .copy import copy, zero
from .language import Record, ceil_div, greater, inline, kernel, lesser, require, step
from .records import Array, Reals
from .values import ONCE, Axis, Channels, Rows, Run, Spaced
from .vectors import Int

WRITE = -1  # in place of a padding mode: copy the other way, and drop what falls outside

landing = inline(Problem.landing)


@inline
def signal_of(array: Record, item: Int, channel: Int) -> Reals:
    return array.data + (item * step(array, 0) + channel * step(array, 1))


@inline
def sample_at(p: Record, x: Record, item: Int, channel: Int, position: Int) -> Reals:
    """Where a position of the padded signal is, or would be if it were not padding."""
    return signal_of(x, item, channel) + (position - p.pad_left) * step(x, 2)


@inline
def is_unpadded(p: Record, first: Int, last: Int) -> Int:
    """Whether these positions of the padded signal are all in the array."""
    return (first >= p.pad_left) & (last - p.pad_left < p.length)


@inline
def result_at(p: Record, y: Record, item: Int, channel: Int, output: Int) -> Reals:
    time = landing(p, output, channel % p.interleave)
    return signal_of(y, item, channel // p.interleave) + time * step(y, 2)


@inline
def all_land(p: Record, y: Record, first: Int, last: Int) -> Int:
    """Whether no phase of outputs `first` to `last` is dropped."""
    return (landing(p, first, 0) >= 0) & (landing(p, last, p.interleave - 1) < y.shape[2])


@inline
def bias_from(a: Record, channel: Int) -> Spaced:
    """The bias of an output channel and those after it. Every sum starts from it."""
    return Spaced(a.bias.data + channel * step(a.bias, 0), step(a.bias, 0))


@inline
def backward(axis: Axis) -> Axis:
    return Axis(axis.count, to=axis.source, source=axis.to)


@kernel
def period(length: int, mode: int) -> int:
    """After how many samples a padded signal repeats: the signal, and then any mirror image."""
    if mode == CIRCULAR:
        return length
    return 2 * length if mode == SYMMETRIC else 2 * length - 2


@kernel
def padded_position(position: int, length: int, mode: int) -> int:
    """Where a position outside the signal takes its value from, as in `numpy.pad`."""
    if mode == REPLICATE or length == 1:
        return 0 if position < 0 else length - 1
    repeats = period(length, mode)
    folded = position % repeats
    return folded if folded < length else repeats - folded - (1 if mode == SYMMETRIC else 0)


@kernel
def pad(array: Array, signal: Reals, mode: int, line: Reals, channels: Axis, samples: Run) -> None:
    """Fill in samples that lie outside the signal, as many at a time as are evenly spaced in it."""
    length, time = array.shape[2], step(array, 2)
    count, position, hop = samples.count, samples.first, samples.hop
    require(length > 0 or count == 0)
    while count > 0:
        source, direction, run = padded_position(position, length, mode), 0, count
        if mode != REPLICATE and length > 1:
            rises = position % period(length, mode) < length
            direction = 1 if rises else -1
            run = lesser(ceil_div(length - source if rises else source + 1, hop), count)
        along = Axis(run, samples.step, direction * hop * time)
        copy(line, signal + source * time, ONCE, channels, along)
        line, count, position = line + run * samples.step, count - run, position + run * hop


@kernel
def move(lines: Reals, signal: Reals, mode: int, a: Axis, b: Axis, c: Axis) -> None:
    """`copy` from the signal to the lines, or the other way."""
    if mode == WRITE:
        copy(signal, lines, backward(a), backward(b), backward(c))
    else:
        copy(lines, signal, a, b, c)


@kernel
def transfer(
    array: Array, signal: Reals, mode: int, lines: Reals, channels: Axis, rows: Rows, samples: Run
) -> None:
    """Set lines[c, r, i] to signal[c, first + r * shift + i * hop], or the reverse.

    `signal` is the start of one of the array's rows, and the source of the axis `channels`.
    """
    length, time = array.shape[2], step(array, 2)
    count, first, hop, spacing = samples.count, samples.first, samples.hop, samples.step
    require(count >= 0 and hop > 0 and rows.count > 0 and rows.shift >= 0)
    start = lesser(greater(ceil_div(-first, hop), 0), count)
    stop = ceil_div(length - first - (rows.count - 1) * rows.shift, hop)
    stop = greater(lesser(stop, count), start)
    if stop > start:  # these samples are inside the signal in every row
        inside = signal + (first + start * hop) * time
        across = Axis(rows.count, rows.step, rows.shift * time)
        along = Axis(stop - start, spacing, hop * time)
        move(lines + start * spacing, inside, mode, channels, across, along)
    if stop - start == count:
        return

    for side in range(2):
        begin, end = (0, start) if side == 0 else (stop, count)
        if begin == end:
            continue
        if mode == ZEROS:
            each, across = Axis(channels.count, channels.to, 0), Axis(rows.count, rows.step, 0)
            copy(lines + begin * spacing, zero(), each, across, Axis(end - begin, spacing, 0))
        for row in range(rows.count):
            line, origin = lines + row * rows.step, first + row * rows.shift
            low = lesser(greater(ceil_div(-origin, hop), begin), end)
            high = greater(lesser(ceil_div(length - origin, hop), end), low)
            if high > low:
                inside = signal + (origin + low * hop) * time
                along = Axis(high - low, spacing, hop * time)
                move(line + low * spacing, inside, mode, ONCE, channels, along)
            if mode > ZEROS:
                before = Run(low - begin, origin + begin * hop, hop, spacing)
                after = Run(end - high, origin + high * hop, hop, spacing)
                pad(array, signal, mode, line + begin * spacing, channels, before)
                pad(array, signal, mode, line + high * spacing, channels, after)


@kernel
def read(
    p: Problem, x: Array, item: int, lines: Reals, channels: Channels, rows: Rows, samples: Run
) -> None:
    """Fill lines from the input. Positions are counted from the start of its padding."""
    require(0 <= item < x.shape[0] and p.length == x.shape[2])
    require(channels.first >= 0 and channels.last < x.shape[1])
    across = Axis(channels.count, channels.step, channels.hop * step(x, 1))
    along = Run(samples.count, samples.first - p.pad_left, samples.hop, samples.step)
    transfer(x, signal_of(x, item, channels.first), p.mode, lines, across, rows, along)


@kernel
def write(
    p: Problem, y: Array, item: int, lines: Reals, channels: Channels, rows: Rows, outputs: Run
) -> None:
    """Store lines of results through the problem's index map."""
    require(0 <= item < y.shape[0])
    require(channels.first >= 0 and channels.last < y.shape[1] * p.interleave)
    left, channel, hop = channels.count, channels.first, outputs.hop * p.out_step
    if channels.hop % p.interleave == 0:  # all are of one phase
        to, phase = divmod(channel, p.interleave)
        across = Axis(left, channels.step, channels.hop // p.interleave * step(y, 1))
        down = Rows(rows.count, rows.step, rows.shift * p.out_step)
        along = Run(outputs.count, landing(p, outputs.first, phase), hop, outputs.step)
        transfer(y, signal_of(y, item, to), WRITE, lines, across, down, along)
        return

    require(channels.hop == 1)
    while left > 0:
        # Whole sets of interleaved channels go together; a set cut by the block goes alone.
        to, phase = divmod(channel, p.interleave)
        phases = Rows(lesser(left, p.interleave - phase), channels.step, p.out_shift)
        sets = left // p.interleave if phases.count == p.interleave else 1
        across = Axis(sets, phases.count * channels.step, step(y, 1))
        for row in range(rows.count):
            first = landing(p, outputs.first + row * rows.shift, phase)
            along = Run(outputs.count, first, hop, outputs.step)
            line = lines + row * rows.step
            transfer(y, signal_of(y, item, to), WRITE, line, across, phases, along)
        done = sets * phases.count
        lines, channel, left = lines + done * channels.step, channel + done, left - done
