"""Copying a model, and putting frozen methods on its modules."""

import copy
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .method import OPAQUE, ROOT, Method, refuse_training
from .report import Report, methods_of, report
from .stream import Stream
from .tape import rebuilt

# Other methods gain through the modules that they call. Rehearsing one could repeat its effects.
COMPUTING = "forward", "encode", "decode", "generate", "infer", "inference", "predict"


def _own_copy(model: nn.Module) -> Any:
    """Its tensors count their writes, which those made in inference mode do not."""
    with torch.inference_mode(False), torch.no_grad():
        attributes = (found for part in model.modules() for found in vars(part).values())
        # `deepcopy` refuses these, and the hook form of weight norm leaves one on its module.
        computed = {
            id(t): t.detach().clone() for t in attributes if isinstance(t, Tensor) and not t.is_leaf
        }
        return copy.deepcopy(model, computed)


def frozen_copy(model: nn.Module, strategy: str | None) -> Any:
    refuse_training(ROOT, model)
    frozen = _own_copy(model)
    for place, module in frozen.named_modules(prefix=ROOT):
        with torch.inference_mode(False):
            for key, hook in list(module._forward_pre_hooks.items()):
                if isinstance(hook, WeightNorm | SpectralNorm | BasePruningMethod):
                    hook.remove(module)
                    del module._forward_pre_hooks[key]
        if module is frozen or _may_convolve(module):
            _freeze_methods(module, place, strategy)
    for tensor in (*frozen.parameters(), *frozen.buffers()):
        tensor.requires_grad, tensor.grad = False, None
    additions: dict[str, Any] = {"explain": explain, "stream": Stream}
    for name, added in additions.items():
        present = getattr(frozen, name, None)
        if present is None or getattr(present, "func", None) is added:
            vars(frozen)[name] = partial(added, frozen)
    return frozen


def explain(model: nn.Module, *args: Any, **kwargs: Any) -> Report:
    """What autoconv runs, what PyTorch runs, and what runs eagerly and why.

    With arguments, for that call, which is made on a copy. Without, for all calls so far.
    """
    if not args and not kwargs:
        return report(model)
    trial = frozen_copy(model, next((method.strategy for method in methods_of(model)), None))
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for _ in range(2):  # a cache is told from state at the second call
            copies = rebuilt((args, kwargs), lambda a: a.clone() if isinstance(a, Tensor) else a)
            trial(*copies[0], **copies[1])
            if not any(method.is_undecided for method in methods_of(trial)):
                break
    return report(trial)


def _may_convolve(module: nn.Module) -> bool:
    is_builtin = type(module).__module__.startswith("torch.nn.")
    return not is_builtin or isinstance(module, (_ConvNd, nn.Sequential, *OPAQUE))


def _freeze_methods(module: nn.Module, place: str, strategy: str | None) -> None:
    for name in COMPUTING:
        original = getattr(module, name, None)
        if isinstance(original, Method):
            original = original.original
        if isinstance(original, MethodType | torch.ScriptMethod):
            vars(module)[name] = Method(module, original, place, name, strategy)
