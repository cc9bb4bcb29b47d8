"""Toom-Cook tiles of at most 8 points: the fewest multiplications for dense layers of 2 to 5 taps.

More points would lose too many digits. Even these magnify rounding up to 60 times, so the guard
is strict.
"""

from ..problem import Problem
from .tiles import Cut, Tiles


class Winograd(Tiles):
    safe_octaves = 3

    def __init__(self, size: int) -> None:
        super().__init__("winograd", size, most_taps=size // 2 + 1)
        self.transform_cycles = 4.0 * size

    def idle_terms(self, p: Problem, cut: Cut) -> int:
        """The last product takes each piece's last tap alone, which may be a filled-in zero."""
        return min(cut.phases, cut.phases * cut.pieces * cut.taps - p.taps) * p.c_in
