"""Switching a model's convolution modules in place.

A module's class is replaced by a subclass that has ours just above PyTorch's in its order of
methods. So its parameters and hooks stay where they are, and a subclass's own `forward` still runs
first and reaches us through `super()`.
"""

import copy
from functools import cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .functional import convolve, is_ours
from .snapshot import Snapshot

_Model = TypeVar("_Model", bound=nn.Module)

# Not attributes, so that they are neither saved nor copied.
_snapshots: WeakKeyDictionary[nn.Module, Snapshot] = WeakKeyDictionary()


def _snapshot(module: nn.Module) -> Snapshot | None:
    if torch.compiler.is_compiling():
        return None
    return _snapshots.get(module) or _snapshots.setdefault(module, Snapshot())


class _Switched:
    _original: type

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (self._original,), self.__getstate__()

    def __prepare_scriptable__(self) -> Any:
        """TorchScript gets PyTorch's own module, with the same parameters."""
        plain = copy.copy(self)
        plain.__class__ = self._original
        return plain


class _Conv1d(_Switched, nn.Conv1d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not is_ours(input, weight, bias):
            return super()._conv_forward(input, weight, bias)
        options = self.stride, self.padding, self.dilation, self.groups, self.padding_mode, None
        return convolve(input, weight, bias, options, _snapshot(self))


class _ConvTranspose1d(_Switched, nn.ConvTranspose1d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        weight, bias = self.weight, self.bias  # read once: a parametrization may have a state
        settings: Any = self.stride, self.padding, self.kernel_size, 1, self.dilation
        (extra,) = self._output_padding(input, output_size, *settings)
        if not is_ours(input, weight, bias):
            return nn.functional.conv_transpose1d(
                input, weight, bias, self.stride, settings[1], extra, self.groups, self.dilation
            )
        options = self.stride, self.padding, self.dilation, self.groups, "zeros", extra
        return convolve(input, weight, bias, options, _snapshot(self))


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


def accelerate(model: _Model) -> _Model:
    """Switch every ``nn.Conv1d`` and ``nn.ConvTranspose1d`` of `model` to autoconv, and return it.

    Examples
    --------
    >>> model = accelerate(nn.Sequential(nn.Conv1d(2, 8, 3), nn.ReLU()))
    >>> model(torch.ones(1, 2, 10)).shape
    torch.Size([1, 8, 8])
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.ConvTranspose1d) and not isinstance(module, _Switched):
            original: Any = parametrize.type_before_parametrizations(module)
            switched = _switched(original)
            if original is type(module):
                module.__class__ = switched
            else:  # PyTorch has given it a class of its own, and will restore that class's base
                members = dict(vars(type(module)))
                module.__class__ = type(type(module).__name__, (switched,), members)
    return model
