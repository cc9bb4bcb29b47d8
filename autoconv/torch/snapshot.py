"""Packed weights for a module, kept for as long as the weights' bytes stay the same.

Writes through `.data` or NumPy leave no trace on a tensor, so only its bytes can tell.
"""

import ctypes

import numpy as np

from ..strategies.base import Weights
from ..system.process import c_function

_memcmp = c_function("memcmp")
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
SMALL = 1 << 14  # bytes, up to which copying them out is quicker than finding their address


def _same(kept: np.ndarray | None, live: np.ndarray | None) -> bool:
    if kept is None or live is None:
        return kept is live
    if kept.shape != live.shape or kept.dtype != live.dtype:
        return False
    if live.nbytes <= SMALL or not live.flags.c_contiguous:
        return kept.tobytes() == live.tobytes()
    return not _memcmp(kept.ctypes.data, live.ctypes.data, live.nbytes)


class Snapshot:
    def __init__(self) -> None:
        self._state: tuple[object, Weights | None] = None, None

    def of(self, weight: np.ndarray, bias: np.ndarray | None, options: object) -> Weights:
        key, kept = self._state
        if (
            kept is None
            or key != options
            or not (_same(kept.weight, weight) and _same(kept.bias, bias))
        ):
            kept = Weights(weight.copy(), None if bias is None else bias.copy())
            self._state = options, kept
        return kept
