"""Between a tensor's own dimensions, and the batch, channels and time that a region computes on."""

import numpy as np
import torch
from torch import Tensor

from ..arrays import readable
from .roles import Roles
from .rules.base import AXES, BATCH, CHANNELS, DTYPES, ROWS, TIME, Array
from .tape import Value

ORDER = BATCH + ROWS + CHANNELS + TIME


class Layout:
    def __init__(self, value: Value, roles: Roles) -> None:
        self.dims = {role: dim for dim, role in roles.items()}
        self._ndim, self._has_rows = value.ndim, ROWS in self.dims
        wide = [self.dims[role] for role in ORDER if role in self.dims]
        self._to_roles = wide + [dim for dim in range(value.ndim) if dim not in roles]
        self._from_roles = np.argsort(self._to_roles).tolist()
        self._is_plain = (
            value.ndim == 3
            and all(AXES[role] == dim for dim, role in roles.items())
            and not self._has_rows
        )
        # A result lies in memory as PyTorch's did, since the model may take a view of it.
        self._in_memory = sorted(range(value.ndim), key=lambda dim: -value.strides[dim])
        axes = [AXES[roles[dim]] for dim in self._in_memory if dim in roles]
        self._is_turned = axes[-2:] == [AXES[TIME], AXES[CHANNELS]]
        self._is_copied = self._has_rows or (AXES[BATCH] in axes[1:])

    def array(self, tensor: Tensor) -> np.ndarray:
        """Of shape (batch, channels, time)."""
        x = readable("input", tensor)
        if self._is_plain:
            return x
        return x.transpose(self._to_roles).reshape(self._shape(x.shape))

    def array_like(self, value: Value) -> np.ndarray:
        """Of the recorded sizes, and laid out much as it was then. Its memory is never touched."""
        batch, channels, length = self._shape(value.shape)
        shape = (batch, length, channels) if self._is_turned else (batch, channels, length)
        return self.stored(np.empty(shape, DTYPES[value.dtype]))

    def _shape(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        dims = self.dims
        batch, rows, channels, length = [shape[dims[role]] if role in dims else 1 for role in ORDER]
        return batch * rows, channels, length

    def stored(self, x: Array) -> Array:
        """What the fused function returns, for `fuse` to lay out in that order."""
        return x.swapaxes(1, 2) if self._is_turned else x

    def tensor(self, y: np.ndarray, rows: int) -> Tensor:
        """From what `stored` gave."""
        y = self.stored(y)
        if self._is_plain and not self._is_copied:
            return torch.from_numpy(y)
        sizes = zip(ORDER, (len(y) // rows, rows, *y.shape[1:]), strict=True)
        shape = [size for role, size in sizes if role in self.dims]
        y = y.reshape(shape + [1] * (self._ndim - len(shape))).transpose(self._from_roles)
        tensor = torch.from_numpy(y)
        if not self._is_copied:
            return tensor
        return torch.empty_permuted(y.shape, self._in_memory, dtype=tensor.dtype).copy_(tensor)
