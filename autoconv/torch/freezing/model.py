"""Copying a model, and putting frozen methods on its modules."""

import re
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from .copying import own_copy
from .method import CONVOLUTIONS, OPAQUE, ROOT, Method, refuse_training
from .reach import is_library, names_in
from .report import Report, methods_of, report
from .stream import Stream
from .tape import rebuilt
from .watch import is_only_thread

# Methods that start like this are captured. Rehearsing any other could repeat its effects.
COMPUTING = re.compile(
    "forward|encode|decode|generate|infer|predict|synthesi|extract|embed|enhance|separate"
)


def frozen_copy(model: nn.Module, strategy: str | None) -> Any:
    refuse_training(ROOT, model)
    frozen = own_copy(model)
    for place, module in frozen.named_modules(prefix=ROOT):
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
    with torch.no_grad(), torch.random.fork_rng([], enabled=is_only_thread()):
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
    own = [vars(base) for base in type(module).__mro__ if not is_library(base)]
    functions = {k: f for members in own for k, f in members.items() if isinstance(f, FunctionType)}
    names = {
        k
        for k, f in functions.items()
        if COMPUTING.match(k) or (k[0] != "_" and names_in(f) & CONVOLUTIONS)
    }
    for name in sorted(names | {"forward"}):
        original = getattr(module, name, None)
        if isinstance(original, Method):
            original = original.original
        if isinstance(original, MethodType | FunctionType | partial | torch.ScriptMethod):
            vars(module)[name] = Method(module, original, place, name, strategy)
