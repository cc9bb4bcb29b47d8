"""Noticing that something which a module's code can read has changed.

After a recorded run, that means that the module keeps state. Before a later call, it means that
the user has changed a setting, and that the recording is out of date.
"""

import inspect
import pickle
import random
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from logging import Logger
from operator import attrgetter, call, itemgetter
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

OBJECTS_DEEP = 4  # how far to follow the attributes of objects that are not modules
LARGEST_ARRAY = 2**24  # bytes; a larger one is taken to be data, and is not copied
_CONTAINERS = dict, list, set, deque
_SIMPLE = int, float, str
_READ_BY_CALLS = {"_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"}
_BOOKKEEPING = set(vars(nn.Module())) - {"training"}
_UNREAD = _BOOKKEEPING - _READ_BY_CALLS
# Half of a typical model's modules are PyTorch's own, with no attributes but these.
_WITHOUT_EFFECT = _BOOKKEEPING | {
    "training",
    "forward",
    "inplace",
    "unsafe",
    "is_tensor",
    "ntensors",
}
_LIBRARIES = "torch.", "autoconv."  # whose globals are no part of a model
_version = attrgetter("_version")


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _is_same(before: Any, after: Any) -> bool:
    kind = type(before)
    return before is after or (kind in _SIMPLE and kind is type(after) and before == after)


def _is_library(thing: Any) -> bool:
    return str(thing.__module__).startswith(_LIBRARIES)


def _names(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names, inner))


def _restore(live: Any, kept: Any) -> None:
    if isinstance(live, dict):  # never emptied, since other threads may be reading it
        for key in live.keys() - kept.keys():
            del live[key]
    else:
        live.clear()
    (live.extend if isinstance(live, list | deque) else live.update)(kept)


class Watch:
    """Everything that can be reached from some objects, as it is now. Tensors are not copied."""

    def __init__(self, *roots: Any) -> None:
        self._seen: dict[Any, Any] = {}
        self._containers: list[tuple[str, Any, Any]] = []
        self._variables: list[tuple[str, Callable[[], Any], Callable[[Any], None], Any]] = []
        self._hidden: list[tuple[str, Callable[[], Any], Callable[[Any], None], Any]] = []
        self._modules: list[dict[str, Any]] = []  # their attributes
        self._settable: list[dict[str, Any]] = []  # those of them that hold settings
        self._tensors: list[Tensor] = []
        self._versions: list[int] = []
        self.names: dict[int, str] = {}  # of the tensors
        for root in roots:
            self._visit("", root, OBJECTS_DEEP)
        self._add_hidden("the state of Python's random", random.getstate, random.setstate)
        self._add_hidden("the state of NumPy's random", np.random.get_state, np.random.set_state)
        # Every call pays for the comparison, and most of a module's attributes are bookkeeping.
        self._getters = [itemgetter(*(found.keys() - _BOOKKEEPING)) for found in self._settable]
        self._settings = self._settings_now()
        of_modules = set(map(id, self._modules))
        others = [(live, kept) for _, live, kept in self._containers if id(live) not in of_modules]
        self._empty = [live for live, kept in others if not kept]
        self._live = [live for live, kept in others if kept]
        self._kept = [kept for _, kept in others if kept]

    def _settings_now(self) -> list[Any]:
        return [*map(call, self._getters, self._settable), sum(map(len, self._modules))]

    def add_tensors(self, tensors: Iterable[Tensor]) -> None:
        known = set(map(id, self._tensors))
        self._tensors += [t for t in tensors if id(t) not in known and not t.is_inference()]
        self._versions = list(map(_version, self._tensors))

    def _visit(self, name: str, thing: Any, depth: int) -> None:
        if thing is None or type(thing) in _SIMPLE or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, Tensor):
            self.names[id(thing)] = name
        elif isinstance(thing, (*_CONTAINERS, tuple)):
            self._visit_container(name, thing, depth)
        elif isinstance(thing, nn.Module):
            self._seen.update((id(vars(thing).get(key)), None) for key in _UNREAD)
            self._visit_container(name, vars(thing), OBJECTS_DEEP)
            self._modules.append(vars(thing))
            if not (_is_library(type(thing)) and vars(thing).keys() <= _WITHOUT_EFFECT):
                self._settable.append(vars(thing))
            self._visit_member(type(thing), "forward")
        elif isinstance(thing, MethodType):
            self._visit_member(type(thing.__self__), thing.__name__)
        elif isinstance(thing, random.Random):
            self._add_hidden(name, thing.getstate, thing.setstate)
        elif isinstance(thing, np.random.RandomState):
            self._add_hidden(name, thing.get_state, thing.set_state)
        elif isinstance(thing, np.random.Generator):
            bits = thing.bit_generator
            self._add_hidden(name, lambda: bits.state, lambda state: setattr(bits, "state", state))
        elif isinstance(thing, np.ndarray) and thing.nbytes <= LARGEST_ARRAY:
            self._add_hidden(name, thing.copy, lambda kept: np.copyto(thing, kept))
        elif isinstance(thing, FunctionType):
            self._visit_function(thing, depth)
        elif isinstance(thing, type | ModuleType | Logger) or _is_library(type(thing)):
            return
        elif depth and type(getattr(thing, "__dict__", None)) is dict:
            self._visit_container(name, vars(thing), depth - 1)

    def _visit_container(self, name: str, container: Any, depth: int) -> None:
        if not isinstance(container, tuple):
            kind = next(kind for kind in _CONTAINERS if isinstance(container, kind))
            self._containers.append((name, container, kind(container)))
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            self._visit(_joined(name, key), item, depth)

    def _visit_member(self, kind: type, key: str) -> None:
        """A method, with the members that it names, or an attribute that instances share."""
        owner = next((base for base in kind.__mro__ if key in vars(base)), object)
        if (kind, key) in self._seen or owner is object or _is_library(owner):
            return
        self._seen[kind, key] = None
        member = vars(owner)[key]
        function = getattr(member, "__func__", getattr(member, "fget", member))
        if isinstance(function, FunctionType):
            self._visit(key, function, OBJECTS_DEEP)
            for named in _names(getattr(inspect.unwrap(function), "__code__", function.__code__)):
                self._visit_member(kind, named)
        elif not hasattr(member, "__get__"):
            self._add_variable(f"{kind.__name__}.{key}", owner, key, OBJECTS_DEEP)

    def _visit_function(self, function: Any, depth: int) -> None:
        """Its globals and closure, and those of the functions of its module that it names."""
        function = inspect.unwrap(function)
        if not depth or not isinstance(function, FunctionType) or _is_library(function):
            return
        scope, code = function.__globals__, function.__code__
        for key in scope.keys() & _names(code):
            found = scope[key]
            if not callable(found) and not isinstance(found, ModuleType | Logger):
                self._add_variable(f"the global {key}", _Scope(scope), key, depth - 1)
            elif getattr(found, "__globals__", None) is scope or isinstance(found, nn.Module):
                self._visit(key, found, depth - 1)
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                self._add_variable(f"the variable {key}", cell, "cell_contents", depth - 1)

    def _add_variable(self, name: str, owner: Any, key: str, depth: int) -> None:
        kept = getattr(owner, key)
        if callable(kept) and not isinstance(kept, nn.Module | FunctionType):
            return
        self._variables.append(
            (name, lambda: getattr(owner, key, None), lambda old: setattr(owner, key, old), kept)
        )
        self._visit(name, kept, depth)

    def _add_hidden(self, name: str, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        """State that takes too long to compare at every call."""
        self._hidden.append((name, get, put, get()))

    def is_out_of_date(self) -> bool:
        try:
            if (
                any(self._empty)
                or self._live != self._kept
                or self._settings_now() != self._settings
            ):
                return True
        except (KeyError, RuntimeError, ValueError):  # gone, or one tensor in another's place
            return True
        for _, get, _, kept in self._variables:
            if not _is_same(kept, get()):
                return True
        return list(map(_version, self._tensors)) != self._versions

    def undo(self) -> list[str]:
        """Put back whatever has changed, other than the contents of tensors, and name it."""
        changed = []
        for name, live, kept in self._containers:
            if len(live) != len(kept) or not all(map(_is_same, _items(kept), _items(live))):
                if isinstance(kept, set) and kept == live:  # only in another order
                    continue
                if isinstance(kept, dict):
                    keys = (k for k in {**kept, **live} if not _is_same(kept.get(k), live.get(k)))
                    name = _joined(name, next(keys, ""))
                changed.append(name)
                _restore(live, kept)
        for name, get, put, kept in self._variables:
            if not _is_same(kept, get()):
                changed.append(name)
                put(kept)
        for name, get, put, kept in self._hidden:
            if pickle.dumps(kept) != pickle.dumps(get()):
                changed.append(name)
                put(kept)
        self._hidden, self._seen = [], {}
        return changed


class _Scope:
    """A function's globals, as attributes."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.__dict__ = scope


def _joined(name: str, key: Any) -> str:
    return name if key in _READ_BY_CALLS else f"{name}.{key}".strip(".")
