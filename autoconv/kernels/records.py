"""Records that Python fills in and kernels read. Every field takes eight bytes.

Sizes, steps and places in scratch memory are counted in elements unless named otherwise.
"""

from typing import Annotated, Any, NamedTuple

Reals = Annotated[Any, "real"]  # a pointer to numbers of the kernel's dtype
Ints = Annotated[Any, "int"]
Bytes = Annotated[Any, "byte"]
Function = int  # the address of a kernel
Word = Annotated[Any, "word"]  # an integer, which is an `Int` in traced code

SYMBOL_PREFIX = "autoconv."
CELL = 16  # outputs that share one of the guard's marks
REDO_CAPACITY = 128  # ranges that one FFT task may hold open
RANGE = 4  # words that describe one
ITEM, FIRST, COUNT, KIND = range(RANGE)
ORDINARY, STRICT, SILENT = range(3)

# What a transform took in: the traits of any of its outputs, and bounds on its samples' sizes.
TAKEN = 4
COVERS, PEAK_TAKEN, NORM_TAKEN, ENERGY_TAKEN = range(TAKEN)
FINDINGS = TAKEN + 2  # about an FFT range; see `redo.screen`
RELIEVED, SHIFT = range(TAKEN, FINDINGS)
MOST_BLOCKS = 4  # that an FFT task transforms together
ROOT_RADICES = 3, 4, 6, 8  # of a long transform's first pass; all others have radix 4
MOST_RELIEF = 16  # octaves
MOST_TAPS = 2048  # that `direct` packs at a time

# The traits that accuracy rules 5 and 6 ask of all that an output reads, as bits.
NON_NEGATIVE, WHOLE = 1, 2

# The facts about a line of numbers. Its peak, its norm (the sum of absolute values) and its energy
# (the root of the sum of squares) are in units of 2**exponent, so that products stay in range.
FACTS = 6
EXPONENT, PEAK, NORM, ENERGY, LEAST, TRAITS = range(FACTS)  # LEAST: the least exponent but zero's

# A survey of weights is a summary, then each input channel's share, then a few words for each row.
SUMMARY = 7
(
    ANY_TRAITS,  # that some row has
    TOO_LARGE,  # the size of a sample from which no whole row's sum need be exact
    ANY_FAINT,  # whether some channel's share is under 1
    BY_CHANNEL,  # whether some row ignores a channel that others read
    FIRST_TAPS,  # an output that reads only so many at either end, or in between, may have
    LAST_TAPS,  # a trait that its row lacks, or be far smaller than the row's others
    INNER_TAPS,
) = range(SUMMARY)
ROW = 4
ROW_TRAITS, ROW_PEAK, ROW_NORM, ROW_ENERGY = range(ROW)
SURVEYED_AT_ONCE = 2048  # weights
FAINT_OCTAVES = 10  # below a row's largest weight


def symbol_of(kernel: str, itemsize: int, *variant: Any) -> str:
    return SYMBOL_PREFIX + ".".join(map(str, (kernel, *variant, itemsize)))


class Array(NamedTuple):
    """The start of NumPy's PyArrayObject, after the header that all objects have."""

    data: Reals
    ndim: int
    shape: Ints
    byte_strides: Ints


class Operands(NamedTuple):
    """The arguments of a convolution. Tasks read only those that their plan passes."""

    workspace: Array
    x: Array
    y: Array
    w: Array
    bias: Array
    marks: Array  # (batch, groups, cells) bytes: the outputs that must be done again
    survey: Array  # of the weights


class FftOperands(Operands):
    limits: Array  # the size from which samples overflow a transform, then the relief
    norms: Array  # (output channels, c_in): the sum of each pair's absolute weights


class ChannelTilesOperands(Operands):
    column_bias: Array  # in the order of the columns, and filled up to whole blocks


class PackingOperands(NamedTuple):
    workspace: Array
    w: Array
    packed: Array
    matrix: Array  # (products, taps of a piece), if the weights are transformed


class FftWeightsOperands(NamedTuple):
    workspace: Array
    w: Array
    spectra: Array
    norms: Array  # as in `FftOperands`


class CopyOperands(NamedTuple):
    workspace: Array
    source: Array
    to: Array


class OverlapAddOperands(NamedTuple):
    workspace: Array
    products: Array  # (item, group, channel, sample, tap), with contiguous taps
    sums: Array  # (item, group, channel, output)
    bias: Array  # (group, channel)


class SurveyOperands(NamedTuple):
    workspace: Array
    w: Array
    bias: Array
    survey: Array


class CopyJob(NamedTuple):
    axis: int  # along which tasks divide the arrays
    length: int  # of a task along it


class ConvertJob(NamedTuple):
    rows: int
    width: int


class LoopsJob(NamedTuple):
    sum_block: int
    rows: int  # (item, output channel) pairs a task
    width: int
    time_blocks: int


class Bands(NamedTuple):
    """The register tile with vectors along time."""

    full: Function = 0
    last: Function = 0  # for the rows left over
    sum_block: int = 0  # terms that may go into one running sum


class DirectJob(NamedTuple):
    items: int
    groups: int
    width: int
    rows: int
    bands: Bands
    channels: int  # packed at a time
    taps: int  # packed at a time
    phases: int
    line_step: int
    offsets: Ints
    unpacked_at: int  # room for the offsets of terms in the input itself; 0 to always pack
    staged_at: int
    staged_step: int  # 0 if there is no room to stage results
    only_marked: int
    skips_zeros: int  # which is right only if all weights are finite


class DotJob(NamedTuple):
    items: int
    width: int
    rows: int
    channels: int  # packed at a time
    taps: int  # packed at a time
    column_step: int
    sums_at: int


class DepthwiseJob(NamedTuple):
    phases: int
    residues: int
    step: int
    groups: int  # of a task
    width: int  # outputs of one residue
    row_step: int
    weights_at: int
    results_at: int


class Phases(NamedTuple):
    """`problem.Split`, and how the guard compares peaks."""

    phases: int
    residues: int
    step: int
    taps: int
    common_taps: int
    safe_octaves: int  # an output's own peak may be this many powers of two below its tile's
    error_octaves: int  # the transform's error is at most 2**this * eps * the largest possible sum


class Tiling(NamedTuple):
    """How a bilinear algorithm cuts a problem, whichever way its vectors run."""

    split: Phases
    products: int
    hop: int
    pieces: int
    piece_taps: int
    last_terms: int  # of the last product
    items: int  # a block of tiles is items by tiles by residues
    tiles: int
    residues: int
    rows: int  # output channels of a task
    line_step: int  # between the guard's lines, of which each item and residue has one
    plane: int  # all those lines
    peaks_at: int
    covered_at: int  # a plane for each trait
    taken_at: int  # TAKEN words for each line

    @property
    def halo(self) -> int:
        """The samples that a line has beyond its outputs."""
        return self.pieces * self.piece_taps - 1


class Across(NamedTuple):
    """The kernels of `kernels/across.py`, which are compiled only for the plans that use them."""

    transform: Function = 0
    finish: Function = 0
    forward: Function = 0
    inverse: Function = 0


class TiledJob(NamedTuple):
    tiling: Tiling
    forward: Function
    inverse: Function
    across: Across
    bands: Bands
    channels: int  # staged at a time, each as a plane for each phase
    rows_staged: int
    width: int  # lanes, rounded up to whole vectors
    offsets_at: int  # a word for each term: its place in `u`
    lanes_at: int
    u_at: int
    u_step: int
    z_at: int
    z_step: int


class Columns(NamedTuple):
    """Output channels in blocks that fill a register tile's vectors: see `kernels/columns.py`."""

    width: int  # of a block
    height: int  # of the register tile
    stack: Function
    half_stack: Function  # half as high, for the rows left over
    sum_block: int
    zeros: Reals  # a block of them


class ColumnWeightsJob(NamedTuple):
    width: int
    channels: int = 0  # input channels of a task, which `weight_packer` fills in
    products: int = 0  # 0 for weights that are not transformed, which need none of the rest
    phases: int = 0
    pieces: int = 0
    piece_taps: int = 0
    bands: Bands = Bands()
    offsets: Ints = 0


class ChannelSumsJob(NamedTuple):
    columns: Columns
    items: int
    width: int  # outputs of one item
    rows: int  # output channels
    window_step: int  # between the staged samples of neighbouring outputs
    overlaps: int  # whether those are one stretch of the signal, rather than a copy each
    staged_at: int


class ChannelTilesJob(NamedTuple):
    tiling: Tiling
    columns: Columns
    forward: Function
    inverse: Function
    position_step: int  # in the staged samples
    term_step: int  # between tiles in `u`
    shares_at: int
    staged_at: int  # of the results
    u_at: int
    u_step: int  # between products
    z_at: int
    z_step: int  # between tiles


class TileWeightsJob(NamedTuple):
    bands: Bands
    products: int
    phases: int
    pieces: int
    piece_taps: int
    rows: int
    line_step: int
    offsets: Ints


class Fourier(NamedTuple):
    """One size of long transform."""

    size: int  # real samples
    first_radix: int
    twiddles: Reals
    leaf_twiddles: Reals


class PartitionJob(NamedTuple):
    """One level of `strategies/partitions.py`. A block is half the transform's size."""

    fourier: Fourier
    start: int  # the first output's place in the full convolution
    windows: int  # of the signal: two blocks long, and one apart
    pieces: int  # of the kernel: one block long
    lead: int  # block j of the result takes piece k times window j - k + lead
    spectrum_step: int
    at_once: int  # lines or blocks in a task
    result_bits: int  # in the mantissa of the result's dtype, which may be narrower than ours
    result_least: int  # its least normal exponent


class PartitionOperands(NamedTuple):
    """The lines are the windows and then the pieces."""

    workspace: Array
    signal: Array
    kernel: Array
    y: Array
    marks: Array  # a byte for each cell of `y` that is still to do
    facts: Array  # (lines, FACTS)
    verdicts: Array  # (blocks, VERDICT) integers
    needed: Array  # a byte for each line that some verdict uses
    spectra: Array  # of the lines, and then of the blocks


# A verdict says what to do with a block of outputs, and with which pieces. Its error is a
# magnitude, in units of 2**TOP. Pairs of lines whose exponents sum to under CUTOFF are left out.
VERDICT = 6
ACTION, TOP, CUTOFF, FIRST_PIECE, END_PIECE, ERROR = range(VERDICT)
(
    LEAVE,  # to a finer level, if any of it is marked
    CLEAR,  # all is zero
    ACCEPT,
    CHECK,  # outputs that are small beside the error stay marked
    CHECK_SPARSE,  # the same, but those within the error are zero, as no product is that small
    ROUND,
    ROUND_ROUGHLY,  # to within half of MODULUS; the caller corrects that from residues
) = range(7)
MODULUS = 256
BINS_AT_ONCE = 4096  # bytes of every spectrum in one task


OUTPUTS_A_TASK = 1 << 12  # of `bands.add_task`


class BandJob(NamedTuple):
    """Bands of the signal are the windows, those of the kernel the pieces, and ranks the blocks."""

    parts: PartitionJob
    bounds: Reals  # two for each band: its values are at least the first, and under the second


class FftJob(NamedTuple):
    split: Phases
    fourier: Fourier
    hop: int
    blocks: int  # of one signal
    together: int  # blocks that share one pass over the weights
    rows: int  # a task
    rows_together: int
    spectrum_step: int
    bin_step: int  # in the packed weights, as are the next two
    row_step: int
    term_step: int
    worth_transform: int  # outputs from which a transform is cheaper than direct sums
    peaks_at: int
    covered_at: int  # a line for each block and trait
    ranges_at: int  # the blocks at hand, then the stack
    findings_at: int
    spectra_at: int
    sums_at: int


INTEGER_VECTORS = 4  # of outputs that the integer kernel sums at a time


class IntegersJob(NamedTuple):
    rows: int  # a task
    width: int
    phases: int  # lines for each input channel
    overhang: int  # samples in a line beyond its outputs
    line_step: int
    offsets: Ints  # of the terms in the lines
    floats_at: int  # the lines again, as floats
    sums_at: int
    unsigned: int  # whether the input is


class OverlapAddJob(NamedTuple):
    signals: int  # (item, group) pairs a task
    rows: int  # output channels a task
    accumulate: int  # onto what `y` holds, instead of onto the bias
