"""The one problem that strategies solve. Every public operation is reduced to it."""

from functools import lru_cache
from math import gcd
from typing import NamedTuple

import numpy as np

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")
# SYMMETRIC mirrors the end samples too (b a | a b c). Only filters ask for it, so it has no name.
ZEROS, REFLECT, REPLICATE, CIRCULAR, SYMMETRIC = range(5)
RANGE_DIGITS = 4  # binary; so an octave of lengths has eight ranges
FLOAT32, FLOAT64, INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)


class Problem(NamedTuple):
    """A grouped cross-correlation of a padded signal. With channels counted inside one group::

        result[n, o, t] = bias[o] + sum over c, k of
                          w[o, c, k] * padded[n, c, t * stride + k * dilation - pad_left]

    Any position outside the signal is padding, so `outputs` stands in for the right padding.
    With `open_ends` there is nothing there rather than zeros, and an output near an end reads only
    some of the weights.

    The result is stored through an index map, which only transposed convolutions use.
    `interleave` consecutive channels share one channel of `y`, and what falls outside is dropped::

        y[n, o // interleave, out_first + t * out_step + o % interleave * out_shift]

    An array counts as channels-last unless its samples lie side by side. A plan takes any input,
    and for a channels-last output any output, but is quickest on the layouts that it was made for.

    A plan also takes shorter arrays, and finds `length` and `outputs` from them as `sized` does.

    Kernels read these fields in this order, so all but the last are integers.
    """

    batch: int
    groups: int
    c_in: int
    c_out: int
    length: int
    outputs: int
    taps: int
    stride: int = 1
    dilation: int = 1
    pad_left: int = 0
    mode: int = ZEROS
    interleave: int = 1
    out_first: int = 0
    out_step: int = 1
    out_shift: int = 0
    open_ends: int = 0
    channels_last_input: int = 0
    channels_last_output: int = 0
    dtype: np.dtype = FLOAT32

    @property
    def terms(self) -> int:
        """The products summed for each output."""
        return self.c_in * self.taps

    @property
    def span(self) -> int:
        """The distance that the kernel covers, in samples."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def stores_plainly(self) -> bool:
        """Whether the index map is the identity."""
        return self.interleave == self.out_step == 1 and self.out_first == 0

    @property
    def results(self) -> int:
        return self.batch * self.groups * self.c_out * self.outputs

    def landing(self, output: int, phase: int) -> int:
        """The index map: where along `y` an output goes. Kernels trace this very function."""
        return self.out_first + output * self.out_step + phase * self.out_shift

    def unmapped(self) -> "Problem":
        """This problem with the identity for its index map."""
        return self._replace(interleave=1, out_first=0, out_step=1, out_shift=0)

    def for_arrays(self, x: np.ndarray, y: np.ndarray) -> "Problem":
        """This problem with the layouts of an input and an output."""
        return self._replace(
            channels_last_input=int(abs(x.strides[-1]) > x.itemsize),
            channels_last_output=int(y.strides[-1] != y.itemsize),
        )

    def outputs_in(self, y: np.ndarray) -> int:
        """How many of the outputs land before the end of `y`."""
        outputs = -((self.out_first - y.shape[2]) // self.out_step)
        return outputs if outputs < self.outputs else self.outputs

    def sized(self, x: np.ndarray, y: np.ndarray) -> "Problem":
        """This problem with the lengths of an input and an output."""
        return self._replace(length=x.shape[2], outputs=self.outputs_in(y))


def top_of(size: int, digits: int = RANGE_DIGITS) -> int:
    """The largest size in the fixed range that this one is in."""
    spare_digits = size.bit_length() - digits
    return size + -size % (1 << spare_digits) if spare_digits > 0 else size


def range_top(length: int, outputs: int, stride: int, transposed: bool) -> tuple[int, int]:
    """The largest length and outputs of the fixed range that these are in.

    Ranges are measured in strides of the shorter array, so neither grows by more than an eighth.
    """
    if transposed:
        steps = min(length, outputs // stride)
    elif length < stride:
        return length, outputs
    else:
        steps = min(outputs, -(-length // stride))
    more = top_of(steps) - steps
    if transposed:
        return length + more, outputs + more * stride
    return length + -length % stride + more * stride, outputs + more


class Split(NamedTuple):
    """Stride and dilation as an index map to problems that have neither.

    Output `i * residues + r` with tap `j * phases + p` reads sample
    `r * stride + p * dilation + (i + j) * step`. So each residue is an independent signal, and
    each phase acts as one more input channel.
    """

    phases: int
    residues: int
    step: int
    taps: int  # of the longest phase
    common_taps: int  # that every phase has


@lru_cache(1024)
def split(taps: int, stride: int, dilation: int) -> Split:
    shared = gcd(stride, dilation)
    phases, residues = min(stride // shared, taps), dilation // shared
    return Split(phases, residues, stride * residues, -(-taps // phases), taps // phases)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return -(-a // multiple) * multiple
