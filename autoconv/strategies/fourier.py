"""The long transform as plans see it: its tables, its least size and its cost."""

from functools import lru_cache

import numpy as np

from .. import machine
from ..kernels.layouts import Fourier
from ..runtime.memory import aligned_empty
from .base import beyond


def least_size(itemsize: int) -> int:
    lanes = machine.isa().lanes(itemsize)
    return max(2 * lanes * lanes, 64)


@lru_cache(16)
def fourier(size: int, dtype: np.dtype) -> Fourier:
    """The twiddle factors of `kernels.fourier`, level by level from the modulus x**M - i."""
    lanes = machine.isa().lanes(dtype.itemsize)
    leaves = size // (2 * lanes)
    radix = first_radix = 4 if leaves.bit_length() % 2 else 8
    turns, levels = np.array([0.25]), []  # each node's modulus is x**n - exp(2 pi i turns)
    while len(turns) < leaves:
        levels.append(np.exp(2j * np.pi * np.outer(turns / radix, np.arange(1, radix))).ravel())
        turns, radix = (np.add.outer(turns, np.arange(radix)) / radix).ravel(), 4
    angles = 2 * np.pi * turns.reshape(-1, 1, lanes) / lanes * np.arange(lanes)[:, None]
    leaf_twiddles = aligned_empty(size, dtype).reshape(-1, lanes, 2, lanes)
    leaf_twiddles[:, :, 0], leaf_twiddles[:, :, 1] = np.cos(angles), np.sin(angles)
    twiddles = np.concatenate(levels).view(np.float64).astype(dtype)
    return Fourier(size, first_radix, twiddles, leaf_twiddles)


def transform_cycles(size: int, itemsize: int) -> float:
    passes = size.bit_length() * (
        1 + beyond(4 * size * itemsize, machine.l2_bytes()) / (8 * size * itemsize)
    )
    return 0.7 * passes * size / machine.isa().lanes(itemsize) + 100
