"""A training step: forward plus backward, against PyTorch's autograd."""

from collections.abc import Callable
from functools import partial

import numpy as np

import autoconv

from .catalog import CSV, read_layers, select
from .layer import Layer, close, require
from .options import File, Float, Kinds, Names, Threads
from .peers import need_torch, tensors, torch_forms
from .report import duration, progress, show, summarise, times
from .timing import ALL_THREADS, quickest, race, use_threads


def backward(
    file: File = CSV,
    kind: Kinds = "dense,thin",
    name: Names = "",
    dtype: Float = Float.float32,
    threads: Threads = ALL_THREADS,
) -> None:
    """conv1d plus conv1d_backward, over PyTorch's forward plus backward."""
    need_torch()
    chosen = select((layer for layer in read_layers(file) if not layer.transposed), kind, name)
    use_threads(threads)
    rows, leads = [], []
    for layer in progress(chosen):
        ours, theirs = _measure(layer, dtype.value)
        rows.append((layer, layer.kind, duration(ours), duration(theirs), times(theirs / ours)))
        leads.append((layer.kind, layer, theirs / ours))
    show("Forward plus backward", ["layer", "kind", ">autoconv", ">torch", ">lead"], rows)
    summarise("Over PyTorch", leads)


def _measure(layer: Layer, dtype: str) -> tuple[float, float]:
    import torch

    data, options = layer.data(dtype), layer.options
    shape = (layer.n, layer.c_out, layer.out_length)
    grad = np.random.default_rng(1).standard_normal(shape, dtype)
    forward, arguments = layer.call(data), tensors(data)
    leaves = [tensor.requires_grad_() for tensor in arguments if tensor is not None]

    def ours() -> tuple[np.ndarray, ...]:
        forward()
        return autoconv.conv1d_backward(grad, data.x, data.w, **options)

    def step(form: Callable[..., torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(form(*arguments), leaves, torch.from_numpy(grad))

    theirs = quickest([partial(step, form) for form in torch_forms(layer)])
    # PyTorch has no third gradient where there is no bias.
    pairs = zip(ours(), theirs(), strict=False)
    require(all(close(result, expected.numpy()) for result, expected in pairs), layer)
    seconds = race({"ours": ours, "theirs": theirs}, rounds=3)
    return seconds["ours"], seconds["theirs"]
