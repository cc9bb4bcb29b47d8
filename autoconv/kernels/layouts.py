"""Records that Python fills in and kernels read. Every field takes eight bytes.

Sizes, steps and places in scratch memory are counted in elements unless named otherwise.
"""

from typing import Annotated, Any, NamedTuple

Reals = Annotated[Any, "real"]  # a pointer to numbers of the kernel's dtype
Ints = Annotated[Any, "int"]
Bytes = Annotated[Any, "byte"]
Function = int  # the address of a kernel
Triple = tuple[int, int, int]

SYMBOL_PREFIX = "autoconv."
CELL = 16  # outputs that share one of the guard's marks
REDO_CAPACITY = 128  # ranges that one FFT task may hold open
RANGE = 4  # words that describe one
ITEM, FIRST, COUNT, KIND = range(RANGE)
ORDINARY, STRICT, SILENT = range(3)
MOST_BLOCKS = 4  # that an FFT task transforms together
MOST_RELIEF = 16  # octaves
MOST_TAPS = 2048  # that `direct` packs at a time


def symbol_of(kernel: str, itemsize: int, *variant: Any) -> str:
    return SYMBOL_PREFIX + ".".join(map(str, (kernel, *variant, itemsize)))


class Array(NamedTuple):
    """The start of NumPy's PyArrayObject, after the header that all objects have."""

    data: Reals
    ndim: int
    shape: Ints
    byte_strides: Ints


class Operands(NamedTuple):
    """The arguments of a launch. Tasks read only those that their plan passes."""

    workspace: Array
    x: Array
    y: Array
    w: Array
    bias: Array
    marks: Array  # (batch, groups, cells) bytes: the outputs that must be summed directly
    limits: Array  # the size from which samples overflow a transform, then the relief
    norms: Array  # (output channels, c_in): the sum of each pair's absolute weights


class Launch(NamedTuple):
    """Which tasks to run, and how. The Problem and then the job follow it in memory."""

    runner: Function
    task: Function
    first: int
    stop: int
    threads: int
    scratch_start: int  # bytes into the workspace
    scratch_bytes: int  # for each thread
    release_gil: int


# A workspace opens with words that describe the team, then has a task counter for each thread.
POOL, OPENMP, OPENMP_THREADS, LAUNCH, OPERANDS, JOINED, RESULT = range(7)
SLOT = 16  # words between things that different threads write

# A pool opens with these words, then has a slot for each worker.
BUSY, WORKERS = range(2)
STATE, WAKE_LOCK, TEAM, RANK = range(4)
IDLE, ASLEEP, INVITED, WORKING = range(4)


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


class DirectJob(NamedTuple):
    items: int
    groups: int
    width: int
    rows: int
    band: Function
    last_band: Function
    sum_block: int
    channels: int  # packed at a time
    taps: int  # packed at a time
    phases: int
    line_step: int
    offsets: Ints
    unpacked_at: int  # room for the offsets of terms in the input itself; 0 to always pack
    staged_at: int
    staged_step: int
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


class ChannelsJob(NamedTuple):
    groups: int
    width: int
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


class TiledJob(NamedTuple):
    split: Phases
    forward: Function
    inverse: Function
    band: Function
    last_band: Function
    sum_block: int
    products: int
    hop: int
    pieces: int
    piece_taps: int
    last_terms: int  # of the last product
    items: int  # a block of tiles is items by tiles by residues
    tiles: int
    residues: int
    rows: int
    channels: int  # staged at a time
    rows_staged: int
    line_step: int
    plane: int  # the lines of one channel and phase
    width: int  # lanes, rounded up to whole vectors
    offsets: Ints  # of the terms in `u`, for each number of vectors that a block may have
    peaks_at: int
    lanes_at: int
    u_at: int
    u_step: int
    z_at: int
    z_step: int


class TileWeightsJob(NamedTuple):
    band: Function
    last_band: Function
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
    ranges_at: int
    spectra_at: int
    sums_at: int


class OverlapAddJob(NamedTuple):
    signals: int  # (item, group) pairs a task
    rows: int  # output channels a task
    accumulate: int  # onto what `y` holds, instead of onto the bias
