"""What Python tells `kernels/pooling.py`. Like `records`, this imports without numba."""

from typing import NamedTuple

from .records import Function

# Results that cannot be stored as vectors are staged in scratch memory, a tile at a time.
STAGED_ROWS, STAGED_COLUMNS = 64, 64


class PoolJob(NamedTuple):
    combine: Function  # `pooling.combiner`, for maxima or for means
    items: int  # of a task, as are the next two
    channels: int
    width: int
    sum_block: int  # a multiple of 4
    counts_padding: int  # whether a mean's divisor does
    right_padding: int
