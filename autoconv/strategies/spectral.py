"""Real DFT tiles in registers: about 1.5 products a sample, for dense layers from 5 taps."""

from math import log2

from .tiles import Tiles


class Spectral(Tiles):
    safe_octaves = 5

    def __init__(self, size: int) -> None:
        super().__init__("spectral", size, most_taps=size * 3 // 4)
        self.transform_cycles = 1.5 * size * log2(size)
