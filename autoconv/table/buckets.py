"""What a table entry stands for, and how near two of them are."""

from math import log2
from typing import NamedTuple

import numpy as np

from ..problem import Problem, split

DTYPES = "float32", "float64"
CHANNELS_LAST = {
    "none": (False, False),
    "input": (True, False),
    "output": (False, True),
    "both": (True, True),
}
DIMENSIONS = 14  # of `Bucket.coordinates`


class Bucket(NamedTuple):
    """The part of a Problem that its time depends on. Channels are totals, as users give them."""

    n: int
    c_in: int
    c_out: int
    length: int
    kernel: int
    outputs: int
    stride: int
    dilation: int
    groups: int
    interleave: int  # phases, if this is the convolution that a transposed one reduces to
    dtype: str
    threads: int
    channels_last_input: bool = False
    channels_last_output: bool = False

    @classmethod
    def of(cls, p: Problem, threads: int) -> "Bucket":
        sizes = p.batch, p.groups * p.c_in, p.groups * p.c_out, p.length, p.taps, p.outputs
        dtype = DTYPES[p.dtype.itemsize > 4]
        layouts = bool(p.channels_last_input), bool(p.channels_last_output)
        return cls(*sizes, p.stride, p.dilation, p.groups, p.interleave, dtype, threads, *layouts)

    def rounded(self) -> "Bucket":
        """With the length to four binary digits, so that similar lengths share their neighbours."""
        dropped = max(0, self.outputs.bit_length() - 4)
        return self._replace(length=0, outputs=self.outputs >> dropped << dropped)

    def numbers(self) -> tuple[int, ...]:
        return (*self[:10], DTYPES.index(self.dtype), *self[11:])

    @classmethod
    def from_numbers(cls, numbers: np.ndarray) -> "Bucket":
        *sizes, dtype, threads, inward, outward = map(int, numbers)
        return cls._make((*sizes, DTYPES[dtype], threads, bool(inward), bool(outward)))

    def problem(self) -> Problem:
        """A problem in this bucket, with zeros padded equally on both sides."""
        channels = self.c_in // self.groups, self.c_out // self.groups
        reach = (self.outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return Problem(
            *(self.n, self.groups, *channels, self.length, self.outputs, self.kernel),
            *(self.stride, self.dilation, max(0, reach - self.length) // 2),
            interleave=self.interleave,
            out_step=self.interleave,
            out_shift=int(self.interleave > 1),
            channels_last_input=int(self.channels_last_input),
            channels_last_output=int(self.channels_last_output),
            dtype=np.dtype(self.dtype),
        )

    def coordinates(self) -> list[float]:
        """A point in a space where nearby problems favour the same candidates."""
        phases, residues, _, taps, _ = split(self.kernel, self.stride, self.dilation)
        c_in, c_out = log2(self.c_in / self.groups), log2(self.c_out / self.groups)
        outputs, batch, taps_a_phase = log2(self.outputs), log2(self.n), log2(taps)
        return [
            0.35 * batch,
            0.25 * log2(self.groups),
            0.8 * c_in,
            0.8 * c_out,
            0.4 * outputs + 0.5 * min(outputs, 7),
            0.7 * taps_a_phase + 1.3 * min(taps_a_phase, 3),
            0.5 * log2(phases) + (phases > 1),
            0.3 * log2(residues) + (residues > 1),
            0.3 * (batch + log2(self.groups) + outputs + max(c_in, c_out)),
            1.0 * (self.interleave > 1),
            1.5 * (self.dtype == "float64"),
            1.0 * (self.threads > 1),
            2.0 * self.channels_last_input,
            2.0 * self.channels_last_output,
        ]

    def options(self) -> dict[str, int]:
        """Those that are not 1."""
        return {name: n for name, n in zip(self._fields[6:10], self[6:10], strict=True) if n > 1}

    @property
    def channels_last(self) -> str:
        """Which arrays are, as a key of `CHANNELS_LAST`."""
        layouts = self.channels_last_input, self.channels_last_output
        return next(name for name, meant in CHANNELS_LAST.items() if meant == layouts)

    def __str__(self) -> str:
        words = [",".join(map(str, self[:5])), *(f"{k}={n}" for k, n in self.options().items())]
        words += [f"channels_last={self.channels_last}"] * (self.channels_last != "none")
        return " ".join([*words, self.dtype, f"{self.threads} thread{'s' * (self.threads > 1)}"])
