"""Taking a model's result apart, and making another of the same type."""

import copy
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import Enum
from itertools import islice
from operator import itemgetter
from types import NoneType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

IMMUTABLE = NoneType, bool, int, float, str, bytes, Enum, torch.dtype, torch.device


def taken_apart(result: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The tensors and plain values in a result, and a function that puts others in their places."""
    if isinstance(result, (Tensor, *IMMUTABLE)):
        return [result], itemgetter(0)
    children, build = _one_level(result)
    branches = [taken_apart(child) for child in children]
    builders = [(len(parts), assemble) for parts, assemble in branches]

    def assembled(parts: list[Any]) -> Any:
        rest = iter(parts)
        return build([assemble(list(islice(rest, count))) for count, assemble in builders])

    return [part for parts, _ in branches for part in parts], assembled


def _one_level(result: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    if type(result) in (tuple, list, torch.Size):
        return list(result), type(result)
    children, structure = pytree.tree_flatten(result, is_leaf=lambda node: node is not result)
    if not structure.is_leaf():
        return children, structure.unflatten
    if isinstance(result, dict) or not (is_dataclass(result) or type(result) is SimpleNamespace):
        raise TypeError(f"returns a {type(result).__name__}, which cannot be rebuilt")
    names = list(getattr(result, "__dict__", None) or getattr(result, "__dataclass_fields__", ()))

    def filled(model: Any, children: list[Any]) -> Any:
        made = copy.copy(model)
        for name, child in zip(names, children, strict=True):
            object.__setattr__(made, name, child)  # the class may be frozen
        return made

    blank = filled(result, [None] * len(names))
    return [getattr(result, name) for name in names], lambda children: filled(blank, children)
