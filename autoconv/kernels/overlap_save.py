"""Overlap-save with channels summed in the frequency domain.

A task works through a stack of ranges of outputs: at first its blocks, then what `redo` adds.
"""

from ..problem import Problem
from .bilinear import times
from .copy import clear, copy_matrix, zero
from .exactness import keep_exact, note_traits, reads_an_end
from .fourier import forward, inverse, load_complex, store_complex
from .guard import mark, octaves_between, raise_peaks, screen_channel
from .language import (
    Record,
    as_ints,
    ceil_div,
    greater,
    inline,
    kernel,
    lanes,
    lesser,
    real,
    require,
    step,
)
from .lines import bias_from, read, write
from .records import (
    ANY_TRAITS,
    BY_CHANNEL,
    COUNT,
    COVERS,
    FINDINGS,
    FIRST,
    ITEM,
    KIND,
    MOST_BLOCKS,
    MOST_RELIEF,
    ORDINARY,
    RANGE,
    RELIEVED,
    SHIFT,
    SILENT,
    STRICT,
    SUMMARY,
    FftJob,
    FftOperands,
    FftWeightsOperands,
    Ints,
    Reals,
)
from .redo import again, is_too_loud, screen
from .sizes import magnitude, norm_of, peak_of, scale_line, scaled
from .values import ONCE, ONE_ROW, Axis, Channels, Lines, Outputs, Product, Rows, Run, Spaced
from .vectors import Int, Pointer, either, repeat, target, when, zeros

SUM_BLOCK = 128


def _sum_products(
    job: Record, w: Pointer, spectra: list[Pointer], terms: Int, sums: list[Pointer]
) -> None:
    """One vector of bins, for one output channel of several blocks."""
    term_step, spectrum_step = job.term_step, job.spectrum_step
    for first in repeat(0, terms, SUM_BLOCK):
        totals = zeros(len(spectra), 2)
        for term in repeat(first, terms.at_most(first + SUM_BLOCK)):
            a, b = load_complex(w + term * term_step)
            for (re, im), spectrum in zip(totals, spectra, strict=True):
                c, d = load_complex(spectrum + term * spectrum_step)
                re.set(re.get() + a * c - b * d)
                im.set(im.get() + a * d + b * c)
        with when(first > 0):
            for total, place in zip(totals, sums, strict=True):
                for part, earlier in zip(total, load_complex(place), strict=True):
                    part.add(earlier)
        for (re, im), place in zip(totals, sums, strict=True):
            store_complex(place, (re.get(), im.get()))


@inline
def multiply_spectra(
    job: Record, w: Pointer, spectra: Pointer, sums: Pointer, product: Product
) -> None:
    """sums[row, block] = sum over terms of w[row, term] * spectra[block, term]."""
    rows, terms, blocks = product.rows, product.terms, product.columns
    bin_step, row_step, apart, size = (
        job.bin_step,
        job.row_step,
        job.spectrum_step,
        job.fourier.size,
    )
    shift = target.lanes.bit_length()
    for single in either(terms.equals(1)):
        if single:
            for row in repeat(0, rows):
                for block in repeat(0, blocks):
                    for i in repeat(0, size, 2 * target.lanes):
                        factors = w + (row * row_step + i), spectra + (block * apart + i)
                        bins = times(*map(load_complex, factors))
                        store_complex(sums + ((row * blocks + block) * apart + i), bins)
            continue
        for i in repeat(0, size, 2 * target.lanes):
            for row in repeat(0, rows):
                weights = w + ((i >> shift) * bin_step + row * row_step)
                for count in range(1, MOST_BLOCKS + 1):
                    with when(blocks.equals(count)):
                        sources = [spectra + (terms * apart * b + i) for b in range(count)]
                        places = [sums + ((row * count + b) * apart + i) for b in range(count)]
                        _sum_products(job, weights, sources, terms, places)


@kernel
def watch(
    p: Problem, job: FftJob, a: FftOperands, lines: Reals, channel: int, span: Ints, covered: Reals
) -> int:
    """Show the guard the lines of one input channel. Returns 1 if it marked any output."""
    split, apart, share = job.split, job.spectrum_step, a.survey.data + SUMMARY + channel
    group, c = divmod(channel, p.c_in)
    staged = Lines(lines, split.phases, apart, span[COUNT] + split.taps - 1)
    last, marked = span[FIRST] + (span[COUNT] - 1) * split.residues, 0
    if job.peaks_at:  # a lone line is its own peaks
        raise_peaks(a, lines + job.peaks_at, staged, keep=c, channel=channel, step=0)
    if magnitude(a.survey.data[ANY_TRAITS]):
        at_end = reads_an_end(p, span[FIRST], last)
        note_traits(a, Spaced(covered, apart), staged, keep=c, at_end=at_end)
    for phase in range(split.phases):
        line, outputs = lines + phase * apart, Outputs(span[ITEM], group, span[FIRST], span[COUNT])
        if magnitude(a.survey.data[BY_CHANNEL]) and magnitude(share[0]):
            marked |= screen_channel(p, split, a, line, outputs)
        # The peaks understate a faint channel, which may overflow the transform all the same.
        if share[0] < real(1) and peak_of(line, staged.length) >= magnitude(a.limits.data[0]):
            marked = mark(p, a, span[ITEM], group, span[FIRST], last)
    return marked


@kernel
def transform_range(
    p: Problem,
    job: FftJob,
    a: FftOperands,
    lines: Reals,
    group: int,
    span: Ints,
    block: int,
    shift: int,
) -> int:
    """Transform the samples that a range reads, and no others. Returns 1 if any output was marked.

    With a `shift` they are that many octaves smaller, and the guard has seen them already.
    """
    split, size, apart = job.split, job.fourier.size, job.spectrum_step
    length, marked = span[COUNT] + split.taps - 1, 0
    spectra = lines + job.spectra_at + block * p.c_in * split.phases * apart
    require(length <= size and block < job.together)
    copy_matrix(lines + length, zero(), Axis(split.phases, apart, 0), Axis(size - length, 1, 0))
    phases = Rows(split.phases, apart, p.dilation)
    samples = Run(length, span[FIRST] * p.stride, split.step)
    for c in range(p.c_in):
        channel = group * p.c_in + c
        read(p, a.x, span[ITEM], lines, Channels(1, 0, channel), phases, samples)
        if not shift:
            covered = lines + job.covered_at + 2 * block * apart
            marked |= watch(p, job, a, lines, channel, span, covered)
        for phase in range(split.phases):
            line = lines + phase * apart
            if shift:
                scale_line(line, length, -shift)
            forward(job.fourier, line, spectra + (c * split.phases + phase) * apart)
    return marked


@kernel
def store_range(p: Problem, job: FftJob, a: FftOperands, span: Ints, o: int, line: Reals) -> None:
    outputs = Run(span[COUNT], span[FIRST], job.split.residues)
    write(p, a.y, span[ITEM], line, Channels(1, 0, o), ONE_ROW, outputs)


@kernel
def finish(
    p: Problem,
    job: FftJob,
    a: FftOperands,
    lines: Reals,
    sums: Reals,
    o: int,
    block: int,
    stack: Ints,
) -> int:
    """Invert, check and store one channel of a block. Returns 1 if any output was marked."""
    split, apart, marked = job.split, job.spectrum_step, 0
    span = as_ints(lines + job.ranges_at) + block * RANGE
    found = as_ints(lines + job.findings_at) + block * FINDINGS
    gain = scaled(real(2) / real(job.fourier.size), found[SHIFT])
    inverse(job.fourier, lines, sums, gain, bias_from(a, o).data[0])
    if found[RELIEVED] and is_too_loud(p, job, a, lines, o, found[RELIEVED]):
        marked = again(p, job, a, o // p.c_out, span, stack, 0, span[COUNT], STRICT)
        found[RELIEVED] = 0
    results = lines + (split.taps - 1)
    if found[COVERS]:
        covered = Spaced(lines + job.covered_at + 2 * block * apart, apart)
        outputs = Outputs(span[ITEM], o // p.c_out, span[FIRST], span[COUNT])
        marked |= keep_exact(p, split, a, results, covered, outputs, o, found)
    store_range(p, job, a, span, o, results)
    return marked


@kernel
def task(p: Problem, job: FftJob, a: FftOperands, lines: Reals, index: int, previous: int) -> int:
    split, apart = job.split, job.spectrum_step
    residues, terms = lesser(split.residues, p.outputs), p.c_in * split.phases
    all_blocks = p.batch * job.blocks * residues
    index, row = divmod(index, ceil_div(p.c_out, job.rows))
    group, first_block = divmod(index, ceil_div(all_blocks, job.together))
    if group >= p.groups or p.outputs <= 0:
        return 0
    row, first_block = row * job.rows, first_block * job.together
    channel, rows = group * p.c_out + row, lesser(job.rows, p.c_out - row)
    spectra, sums = lines + job.spectra_at, lines + job.sums_at
    taken, findings = as_ints(lines + job.ranges_at), as_ints(lines + job.findings_at)
    stack = taken + MOST_BLOCKS * RANGE

    stack[0] = marked = 0
    for block in range(first_block, lesser(first_block + job.together, all_blocks)):
        rest, residue = divmod(block, residues)
        item, start = divmod(rest, job.blocks)
        first = start * job.hop * split.residues + residue
        span = stack + 1 + stack[0] * RANGE
        span[ITEM], span[FIRST], span[KIND] = item, first, ORDINARY
        span[COUNT] = lesser(job.hop, ceil_div(p.outputs - first, split.residues))
        stack[0] += span[COUNT] > 0

    while stack[0]:
        blocks = 0
        while stack[0] and blocks < job.together:
            stack[0] -= 1
            span = taken + blocks * RANGE
            for word in range(RANGE):
                span[word] = stack[1 + stack[0] * RANGE + word]
            blocks += span[KIND] != SILENT
            for o in range(channel, channel + rows * (span[KIND] == SILENT)):
                copy_matrix(lines, bias_from(a, o).data, ONCE, Axis(span[COUNT], 1, 0))
                store_range(p, job, a, span, o, lines)

        for b in range(blocks):
            span, found = taken + b * RANGE, findings + b * FINDINGS
            covered = lines + job.covered_at + 2 * b * apart
            marked |= transform_range(p, job, a, lines, group, span, b, 0)
            marked |= screen(p, job, a, lines + job.peaks_at, covered, group, span, stack, found)
            if found[SHIFT]:
                transform_range(p, job, a, lines, group, span, b, found[SHIFT])
        for done in range(0, rows if blocks else 0, job.rows_together):
            count = lesser(job.rows_together, rows - done)
            w = a.w.data + group * step(a.w, 0) + (row + done) * job.row_step
            multiply_spectra(job, w, spectra, sums, Product(count, terms, blocks))
            for i in range(count * blocks):
                o, b = channel + done + i // blocks, i % blocks
                marked |= finish(p, job, a, lines, sums + i * apart, o, b, stack)
    return marked


@kernel
def weights_task(
    p: Problem, job: FftJob, a: FftWeightsOperands, line: Reals, index: int, previous: int
) -> int:
    """Transform the reversed taps of one pair of channels, and note its norm.

    Returns by how many octaves its relief falls short of the most.
    """
    split, size, pair = job.split, job.fourier.size, 2 * lanes()
    channel, c = divmod(index, p.c_in)
    group, row = divmod(channel, p.c_out)
    tap_step, total, shortfall = step(a.w, 2), real(0), 0
    if previous < 0:
        clear(line, size)
    for phase in range(split.phases):
        taps = a.w.data + channel * step(a.w, 0) + c * step(a.w, 1) + phase * tap_step
        count = ceil_div(p.taps - phase, split.phases)
        line[0] = real(0)
        copy_matrix(line + (split.taps - 1), taps, ONCE, Axis(count, -1, split.phases * tap_step))
        to = a.spectra.data + group * step(a.spectra, 0) + row * job.row_step
        to += (c * split.phases + phase) * job.term_step
        spectrum = to if job.bin_step == pair else line + job.spectrum_step
        forward(job.fourier, line, spectrum)
        if job.bin_step != pair:
            copy_matrix(to, spectrum, Axis(size // pair, job.bin_step, pair), Axis(pair, 1, 1))
        norm = norm_of(line, split.taps)
        total += norm
        if shortfall < MOST_RELIEF and magnitude(norm):
            relief = octaves_between(peak_of(spectrum, size), magnitude(norm))
            shortfall = greater(shortfall, MOST_RELIEF - relief)
    a.norms.data[index] = total
    return lesser(shortfall, MOST_RELIEF)
