"""Switching a model's convolution modules in place.

A module's class is replaced by a subclass that has ours just above PyTorch's in its order of
methods. So its parameters and hooks stay where they are, and a subclass's own `forward` still runs
first and reaches us through `super()`.
"""

import warnings
from functools import cache
from types import FunctionType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..dispatch import check_name
from .captured import has_captured_convolution
from .eligibility import is_ours
from .functional import checked_layer, convolve
from .snapshot import Snapshot

_Model = TypeVar("_Model", bound=nn.Module)

# Not attributes, so that they are neither saved nor copied.
_snapshots: WeakKeyDictionary[nn.Module, Snapshot] = WeakKeyDictionary()


def _are_valid(*arguments: Any) -> bool:
    try:
        checked_layer(*arguments)
    except ValueError:
        return False
    return True


class _Switched:
    _original: type
    _autoconv_strategy: Any = None  # unless the module has its own, which is saved with it

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (self._original,), self.__getstate__()

    def _snapshot(self: Any) -> Snapshot | None:
        if torch.compiler.is_compiling():
            return None
        return _snapshots.get(self) or _snapshots.setdefault(self, Snapshot())

    def _attempt(
        self, input: Tensor, weight: Tensor, bias: Tensor | None, options: tuple[Any, ...]
    ) -> Tensor | None:
        """None leaves the call to PyTorch, which may raise the error that callers already catch."""
        if not is_ours(input, weight, bias):
            return None
        try:
            return convolve(input, weight, bias, options, self._autoconv_strategy, self._snapshot())
        except ValueError:
            if _are_valid(input, weight, bias, options):  # so the fault is ours
                raise
            return None


def _as_by_torch(method: Any) -> Any:
    """PyTorch's method under another name, since TorchScript has no `super()`."""
    return FunctionType(method.__code__, method.__globals__, "_by_torch")


class _Conv1d(_Switched, nn.Conv1d):
    _by_torch = _as_by_torch(nn.Conv1d._conv_forward)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not torch.jit.is_scripting():
            return self._by_us(input, weight, bias)
        return self._by_torch(input, weight, bias)

    def _by_us(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":  # what PyTorch pads by, which models may have edited
            padding = tuple(self._reversed_padding_repeated_twice)
        options = self.stride, padding, self.dilation, self.groups, self.padding_mode, None
        y = self._attempt(input, weight, bias, options)
        return self._by_torch(input, weight, bias) if y is None else y


class _ConvTranspose1d(_Switched, nn.ConvTranspose1d):
    _by_torch = _as_by_torch(nn.ConvTranspose1d.forward)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not torch.jit.is_scripting():
            return self._by_us(input, output_size)
        return self._by_torch(input, output_size)

    def _by_us(self, input: Tensor, output_size: list[int] | None) -> Tensor:
        weight, bias = self.weight, self.bias  # read once: a parametrization may have a state
        stride, padding, dilation, groups = self.stride, self.padding, self.dilation, self.groups
        settings: Any = stride, padding, self.kernel_size, 1, dilation
        (extra,) = self._output_padding(input, output_size, *settings)
        theirs: Any = input, weight, bias, stride, padding, extra, groups, dilation
        y = self._attempt(input, weight, bias, (stride, padding, dilation, groups, "zeros", extra))
        return nn.functional.conv_transpose1d(*theirs) if y is None else y


@cache
def _switched(original: type) -> type:
    ours = _Conv1d if issubclass(original, nn.Conv1d) else _ConvTranspose1d
    bases = (ours,) if original in ours.__bases__ else (original, ours)
    namespace: dict[str, Any] = {"_original": original, "__module__": original.__module__}
    if becomes := getattr(original, "cls_to_become", None):  # a lazy module, at its first call
        namespace["cls_to_become"] = _switched(becomes)
    return type(original.__name__, bases, namespace)


def _blank(original: type) -> Any:
    """An empty switched module to unpickle into. Saved models refer to this function by name."""
    return object.__new__(_switched(original))


def _switch(module: nn.Module) -> bool:
    """False if its class refuses subclasses."""
    original: Any = parametrize.type_before_parametrizations(module)
    try:
        switched = _switched(original)
    except TypeError:
        return False
    if original is type(module):
        module.__class__ = switched
    else:  # PyTorch has given it a class of its own, and will restore that class's base
        module.__class__ = type(type(module).__name__, (switched,), dict(vars(type(module))))
    return True


def _warn_of_leaving(names: list[str], reason: str) -> None:
    if names:
        listed = ", ".join(f"model.{name}" if name else "model" for name in names)
        warnings.warn(f"The convolutions of {listed} stay with PyTorch: {reason}.", stacklevel=3)


def accelerate(model: _Model, *, strategy: str | None = None) -> _Model:
    """Switch every ``nn.Conv1d`` and ``nn.ConvTranspose1d`` of `model` to autoconv, and return it.

    Parameters
    ----------
    strategy : str, optional
        Forced wherever it applies, in the gradients too, until the next `accelerate`.
        "direct" applies everywhere, and is the plain sum.

    Raises
    ------
    TypeError
        If the model's only convolutions are in a scripted, traced or exported graph.

    Examples
    --------
    >>> model = accelerate(nn.Sequential(nn.Conv1d(2, 8, 3), nn.ReLU()))
    >>> model(torch.ones(1, 2, 10)).shape
    torch.Size([1, 8, 8])
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if strategy is not None:
        check_name(strategy)
    modules = dict(model.named_modules())
    layers = {n: m for n, m in modules.items() if isinstance(m, nn.Conv1d | nn.ConvTranspose1d)}
    captured = [name for name, module in modules.items() if has_captured_convolution(module)]
    if captured and not layers:
        raise TypeError(
            "model has its convolutions in a scripted, traced or exported graph, where they "
            "cannot be switched; accelerate the module that the graph was made from"
        )
    _warn_of_leaving(captured, "they are in a scripted, traced or exported graph")
    refused = []
    for name, layer in layers.items():
        if isinstance(layer, _Switched) or _switch(layer):
            vars(layer)["_autoconv_strategy"] = strategy
        else:
            refused.append(name)
    _warn_of_leaving(refused, "their classes refuse subclasses")
    return model
