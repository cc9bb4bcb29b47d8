"""What `strategies/bands.py` tells its kernels, which take `layouts.PartitionOperands`."""

from typing import NamedTuple

from .layouts import PartitionJob, Reals

OUTPUTS_A_TASK = 1 << 12


class BandJob(NamedTuple):
    """Bands of the signal are the windows, those of the kernel the pieces, and ranks the blocks."""

    parts: PartitionJob
    bounds: Reals  # two for each band: its values are at least the first, and under the second
