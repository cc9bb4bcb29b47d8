"""Which calls we may compute straight from their tensors' memory."""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

_PLAIN = Tensor, torch.nn.Parameter
_DTYPES = torch.float32, torch.float64
_is_batched = torch._C._functorch.is_legacy_batchedtensor  # as under `is_grads_batched=True`


def _has_function_mode() -> bool:
    """Other than the one that `torch.set_default_device` leaves on."""
    return torch._C._is_torch_function_mode_enabled() and not all(
        isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()
    )


def is_ours(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Plain float32 or float64 CPU tensors, outside tracers that need PyTorch's own operators."""
    for tensor in (input, weight) if bias is None else (input, weight, bias):
        if type(tensor) not in _PLAIN or not tensor.is_cpu or tensor.dtype is not input.dtype:
            return False
        if tensor.layout is not torch.strided:
            return False
    if input.dtype not in _DTYPES or input.is_nested:
        return False
    if torch.compiler.is_compiling():
        watched = torch.compiler.is_exporting()
    else:  # a dispatch mode would not see the call, and make_fx would record a constant
        watched = torch.jit.is_tracing() or torch._C._len_torch_dispatch_stack() > 0
        watched = watched or _is_batched(input) or _is_batched(weight) or _has_function_mode()
    return not (
        watched
        or torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def needs_gradient(a: Tensor, b: Tensor, bias: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)
    )
