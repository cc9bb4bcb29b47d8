"""Toom-Cook tiles of at most 8 points: the fewest multiplications for dense layers of 2 to 5 taps.

More points would lose too many digits. Even these magnify rounding up to 60 times, so the guard
is strict and sums are short.
"""

from .tiles import Tiles


class Winograd(Tiles):
    safe_octaves = 3
    sum_block = 256

    def __init__(self, size: int) -> None:
        super().__init__("winograd", size, most_taps=size // 2 + 1)
        self.transform_cycles = 4.0 * size
