"""Move samples between a user's array and contiguous lines in scratch memory.

This is where padding, stride, dilation, interleaving and memory layout are dealt with, for every
compiled strategy: all of them are the one index map that `transfer` follows.
"""

from ..problem import CIRCULAR, REPLICATE, SYMMETRIC, ZEROS, Problem
from .copy import copy
from .language import ceil_div, greater, inline, kernel, lesser, step
from .records import Array, Reals, Triple
from .vectors import Int, Pointer, Variable, Vec, target

WRITE = -1  # in place of a padding mode: copy the other way, and drop what falls outside


@inline
def zero() -> Reals:
    return Pointer(Variable(Vec(target.real(0))).slot)


@inline
def backward(axis: list[Int]) -> Triple:
    """An axis of `copy` with source and destination exchanged."""
    return [axis[0], axis[2], axis[1]]  # type: ignore[return-value]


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
def pad(
    line: Reals, signal: Reals, sizes: Triple, channels: Triple, columns: Triple, spacing: int
) -> None:
    """Fill columns that lie outside the signal, a run of evenly spaced samples at a time."""
    (length, time, mode), (count, position, hop) = sizes, columns
    while count > 0:
        source, direction, run = padded_position(position, length, mode), 0, count
        if mode != REPLICATE and length > 1:
            rises = position % period(length, mode) < length
            direction = 1 if rises else -1
            run = lesser(ceil_div(length - source if rises else source + 1, hop), count)
        along = run, spacing, direction * hop * time
        copy(line, signal + source * time, (1, 0, 0), channels, along)
        line, count, position = line + run * spacing, count - run, position + run * hop


@kernel
def transfer(
    array: Array,
    signal: Reals,
    mode: int,
    lines: Reals,
    channels: Triple,
    rows: Triple,
    columns: Triple,
    spacing: int,
) -> None:
    """Set lines[c, r, i] to signal[c, first + r * shift + i * hop], or the reverse.

    `channels` and `rows` are each a count, a step in `lines`, and then the step in the signal:
    in elements for channels, and in samples (`shift`) for rows. `columns` is (count, first, hop),
    and they are `spacing` apart in `lines`: 1 for vectors along time.
    """
    length, time = array.shape[2], step(array, 2)
    height, row_step, shift = rows
    count, first, hop = columns
    start = lesser(greater(ceil_div(-first, hop), 0), count)
    stop = greater(lesser(ceil_div(length - first - (height - 1) * shift, hop), count), start)
    if stop > start:  # these columns are inside the signal in every row
        inside = signal + (first + start * hop) * time
        across, along = (height, row_step, shift * time), (stop - start, spacing, hop * time)
        if mode == WRITE:
            copy(
                inside,
                lines + start * spacing,
                backward(channels),
                backward(across),
                backward(along),
            )
        else:
            copy(lines + start * spacing, inside, channels, across, along)
    if stop - start == count:
        return

    sizes = length, time, mode
    for side in range(2):
        begin, end = (0, start) if side == 0 else (stop, count)
        if begin == end:
            continue
        if mode == ZEROS:
            blank = (channels[0], channels[1], 0), (height, row_step, 0), (end - begin, spacing, 0)
            copy(lines + begin * spacing, zero(), blank[0], blank[1], blank[2])
        for row in range(height):
            line, origin = lines + row * row_step, first + row * shift
            low = lesser(greater(ceil_div(-origin, hop), begin), end)
            high = greater(lesser(ceil_div(length - origin, hop), end), low)
            if high > low:
                inside = signal + (origin + low * hop) * time
                part, along = line + low * spacing, (high - low, spacing, hop * time)
                if mode == WRITE:
                    copy(inside, part, (1, 0, 0), backward(channels), backward(along))
                else:
                    copy(part, inside, (1, 0, 0), channels, along)
            if mode > ZEROS:
                before = low - begin, origin + begin * hop, hop
                after = end - high, origin + high * hop, hop
                pad(line + begin * spacing, signal, sizes, channels, before, spacing)
                pad(line + high * spacing, signal, sizes, channels, after, spacing)


@kernel
def read(
    p: Problem, x: Array, item: int, lines: Reals, channels: Triple, rows: Triple, columns: Triple
) -> None:
    """Fill lines from the padded input. `channels` is (count, step in `lines`, first channel)."""
    signal = x.data + item * step(x, 0) + channels[2] * step(x, 1)
    columns = columns[0], columns[1] - p.pad_left, columns[2]
    transfer(x, signal, p.mode, lines, (channels[0], channels[1], step(x, 1)), rows, columns, 1)


@kernel
def write(
    p: Problem,
    y: Array,
    item: int,
    lines: Reals,
    channels: Triple,
    residues: Triple,
    columns: Triple,
) -> None:
    """Store lines of results; the arguments are as for `read`, with outputs for samples."""
    left, line_step, channel = channels
    count, hop = columns[0], columns[2] * p.out_step
    first = p.out_first + columns[1] * p.out_step
    signal = y.data + item * step(y, 0)
    if p.interleave == 1:
        rows = residues[0], residues[1], residues[2] * p.out_step
        signal += channel * step(y, 1)
        transfer(
            y, signal, WRITE, lines, (left, line_step, step(y, 1)), rows, (count, first, hop), 1
        )
        return
    while left > 0:
        # Whole sets of interleaved channels go together; a set cut by the block goes alone.
        to, phase = divmod(channel, p.interleave)
        phases = lesser(left, p.interleave - phase)
        sets = left // phases if phases == p.interleave else 1
        for r in range(residues[0]):
            transfer(
                y,
                signal + to * step(y, 1),
                WRITE,
                lines + r * residues[1],
                (sets, phases * line_step, step(y, 1)),
                (phases, line_step, p.out_shift),
                (count, first + r * residues[2] * p.out_step + phase * p.out_shift, hop),
                1,
            )
        lines += sets * phases * line_step
        channel, left = channel + sets * phases, left - sets * phases
