"""Terms of `Work` that several compiled strategies share, in rough cycles.

The reference tables are fitted to every strategy's counts. Make them again after changing one.
"""

from .. import machine
from .base import beyond

PLAIN_CALL = 3000  # Python's share of one launch
GUARDED_CALL = 8000  # the same, with the guard's marks
BYTES_A_CYCLE = 4  # of packed weights that are written past level 2

# Of both tile pipelines.
A_BLOCK = 600  # to find a block of tiles and set it up
A_SCREENED_LINE = 200  # for the guard to pass one line of tiles


def packing_memory(packed_bytes: float) -> float:
    return beyond(packed_bytes, machine.profile().level_2) / BYTES_A_CYCLE
