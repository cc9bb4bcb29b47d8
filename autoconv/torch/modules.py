"""Switching a model's convolution modules in place.

A module's class is replaced by a subclass that has ours just above PyTorch's in its order of
methods. So its parameters and hooks stay where they are, and a subclass's own `forward` still runs
first and reaches us through `super()`.
"""

from functools import cache
from types import FunctionType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .eligibility import is_ours
from .functional import convolve
from .snapshot import Snapshot

_Model = TypeVar("_Model", bound=nn.Module)

# Not attributes, so that they are neither saved nor copied.
_snapshots: WeakKeyDictionary[nn.Module, Snapshot] = WeakKeyDictionary()


class _Switched:
    _original: type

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
        try:
            ours = is_ours(input, weight, bias)
            return convolve(input, weight, bias, options, self._snapshot()) if ours else None
        except ValueError:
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
            try:
                switched = _switched(original)
            except TypeError:  # a class that refuses subclasses stays with PyTorch
                continue
            if original is type(module):
                module.__class__ = switched
            else:  # PyTorch has given it a class of its own, and will restore that class's base
                members = dict(vars(type(module)))
                module.__class__ = type(type(module).__name__, (switched,), members)
    return model
