"""The long transform as plans see it: its tables, its least size and its cost."""

import math
from functools import lru_cache

import numpy as np

from .. import machine
from ..kernels.records import ROOT_RADICES, Fourier
from ..problem import ceil_div
from ..runtime.memory import aligned_empty
from .base import beyond

LINES_HELD = 4  # the samples, their spectrum, the twiddle factors and the weights


def least_size(itemsize: int) -> int:
    lanes = machine.isa().lanes(itemsize)
    return max(2 * lanes * lanes, 64)


def size_for(samples: int, itemsize: int) -> int:
    """The least size that holds so many: a power of two, or three times one."""
    least = least_size(itemsize)
    return min(n * max(1 << (ceil_div(samples, n) - 1).bit_length(), least) for n in (1, 3))


def _is_power_of_four(number: float) -> bool:
    return math.log2(number) % 2 == 0


@lru_cache(16)
def fourier(size: int, dtype: np.dtype) -> Fourier:
    """The twiddle factors of `kernels.fourier`, level by level from the modulus x**M - i."""
    lanes = machine.isa().lanes(dtype.itemsize)
    leaves = size // (2 * lanes)
    radix = first_radix = next(n for n in ROOT_RADICES if _is_power_of_four(leaves / n))
    turns, levels = np.array([0.25]), []  # each node's modulus is x**n - exp(2 pi i turns)
    while len(turns) < leaves:
        levels.append(np.exp(2j * np.pi * np.outer(turns / radix, np.arange(1, radix))).ravel())
        turns, radix = (np.add.outer(turns, np.arange(radix)) / radix).ravel(), 4
    angles = 2 * np.pi * turns.reshape(-1, 1, lanes) / lanes * np.arange(lanes)[:, None]
    leaf_twiddles = aligned_empty(size, dtype).reshape(-1, lanes, 2, lanes)
    leaf_twiddles[:, :, 0], leaf_twiddles[:, :, 1] = np.cos(angles), np.sin(angles)
    twiddles = np.concatenate(levels).view(np.float64).astype(dtype)
    return Fourier(size, first_radix, twiddles, leaf_twiddles)


def spill_cycles(size: int, itemsize: int) -> float:
    """Of waiting for memory, in a transform whose lines outgrow the last cache."""
    return beyond(LINES_HELD * size * itemsize, machine.profile().last_level) / 4


def transform_cycles(size: int, itemsize: int) -> float:
    held = LINES_HELD * size * itemsize
    missing = (
        0.5 * beyond(held, machine.profile().level_2) + beyond(held, machine.profile().last_level)
    ) / held
    return 0.7 * math.log2(2 * size) * (1 + missing) * size / machine.isa().lanes(itemsize) + 100
