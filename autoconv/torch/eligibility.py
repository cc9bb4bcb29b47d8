"""Which calls we may compute straight from their tensors' memory."""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

PLAIN = Tensor, torch.nn.Parameter
_DTYPES = torch.float32, torch.float64
_has_storage, _is_functional = torch._C._has_storage, torch._is_functional_tensor
_saving_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)


def _has_function_mode() -> bool:
    """Other than the one that `torch.set_default_device` leaves on."""
    return torch._C._is_torch_function_mode_enabled() and not all(
        isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack()
    )


def is_plain(tensor: Tensor) -> bool:
    """Whether its values lie in the CPU's memory, for anybody to read."""
    if type(tensor) not in PLAIN or not tensor.is_cpu or tensor.is_nested:
        return False
    if torch.compiler.is_compiling():
        return tensor.layout is torch.strided
    # Not sparse, batched by `is_grads_batched`, or in a wrapper that outlived its transform.
    return _has_storage(tensor) and not _is_functional(tensor)


def is_watched() -> bool:
    """Whether a tracer or a transform is at work, which needs PyTorch's own operators."""
    if torch.compiler.is_compiling():
        watched = torch.compiler.is_exporting()
    else:  # a dispatch mode would not see the call, and make_fx would record a constant
        watched = torch._C._is_tracing() or torch._C._len_torch_dispatch_stack() > 0
        watched = watched or _has_function_mode()
    return (
        watched
        or torch.is_autocast_enabled("cpu")
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_ours(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Plain float32 or float64 tensors, in a call that nothing watches."""
    for tensor in (input, weight) if bias is None else (input, weight, bias):
        if not is_plain(tensor) or tensor.dtype is not input.dtype:
            return False
    return input.dtype in _DTYPES and not is_watched()


def may_be_replayed() -> bool:
    """Whether hooks may take what autograd saves now, as checkpointing's do. 2.7 cannot tell.

    PyTorch's operators may then stand in for ours in one of the passes, so both must save alike.
    """
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return False
    return _saving_hooks is None or _saving_hooks(False) is not None


def needs_gradient(a: Tensor, b: Tensor, bias: Tensor | None) -> bool:
    return torch.is_grad_enabled() and (
        a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)
    )
