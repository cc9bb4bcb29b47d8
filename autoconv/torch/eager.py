"""One convolution of tensors, computed at once and unseen by autograd."""

import math

import numpy as np
import torch
from torch import Tensor

from ..arguments import layouts
from ..calls import call_for
from ..specification import Layer, variant
from ..strategies.base import PlainPlan
from .arrays import readable, writable
from .snapshot import Snapshot

# PyTorch's allocator gives storage that can be resized, but from about this many bytes it also
# gives fresh pages each time, and zeroing those takes longer than many layers.
OUR_MEMORY_FROM = 1 << 24


def compute(
    threads: int,
    layer: Layer,
    input: Tensor,
    weight: np.ndarray,
    bias: np.ndarray | None,
    snapshot: Snapshot | None = None,
) -> Tensor:
    x = readable("input", input)
    # A model's strategy is for all of its layers, so one that it does not fit chooses freely.
    planned = layer if layer.strategy is None else variant(layer, insists=False)
    call = call_for(planned, x.shape, x.dtype, x.flags.aligned, threads, layouts(x, None))
    if 0 < math.prod(call.shape) * x.itemsize < OUR_MEMORY_FROM:
        result = input.new_empty(size=call.shape)  # by keyword, it is parsed more quickly
        y = writable(result, call.shape, call.dtype)
    else:
        y = call.allocate()
        result = torch.from_numpy(y)
    kept = None
    if snapshot is not None and not isinstance(call.plan, PlainPlan):  # which needs no copy
        kept = snapshot.of(weight, bias, layer)
    call.compute(x, weight, bias, kept, y)
    return result
