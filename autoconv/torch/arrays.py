"""Arrays that share a tensor's memory.

Not `Tensor.numpy`, which marks the tensor's storage as never to be resized again.
"""

import ctypes
from operator import mul
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.dlpack import to_dlpack

_Memory: Any = ctypes.c_char * 2**62  # one type for all sizes, since making a type is slow


class _Exported:
    """Skips the checks of `Tensor.__dlpack__`, which are slow and refuse parameters."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **wishes: Any) -> Any:
        return to_dlpack(self.tensor)


def _bytes_reached(tensor: Tensor) -> int:
    """From the start of its storage."""
    shape, steps = tensor.shape, tensor.stride()
    last = sum(map(mul, shape, steps)) - sum(steps)
    return 0 if 0 in shape else (int(tensor.storage_offset()) + last + 1) * tensor.itemsize


def readable(name: str, tensor: Tensor) -> np.ndarray:
    """A view of a CPU tensor in any layout. Only values that are not in memory yet are copied."""
    if tensor._is_zerotensor():
        tensor = tensor.clone()
    stored = tensor.untyped_storage().nbytes()  # sharded training frees storage under its tensors
    is_whole = stored == tensor.nbytes and tensor.is_contiguous() and not tensor.storage_offset()
    if not is_whole and stored < (needed := _bytes_reached(tensor)):
        raise RuntimeError(
            f"{name} of shape {tuple(tensor.shape)} needs {needed} bytes of storage, "
            f"but its storage has been resized to {stored}"
        )
    return np.from_dlpack(_Exported(tensor.clone() if tensor.is_neg() else tensor))


def writable(tensor: Tensor, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A view of a new, contiguous tensor, which the caller must keep alive."""
    return np.ndarray(shape, dtype, _Memory.from_address(tensor.data_ptr()))
