"""Finding the Python state that a module's code can reach, with a copy of each piece of it."""

import array
import inspect
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import IOBase
from logging import Logger
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

OBJECTS_DEEP = 4  # how far to follow functions, and the attributes of objects other than modules
LARGEST_ARRAY = 2**24  # bytes; a larger one is taken to be data, and is not copied
SETTING_ARRAY = 2**12  # bytes, up to which an array is compared at every call
SIMPLE = int, float, str, bytes
BOOKKEEPING = set(vars(nn.Module())) - {"training"}
_READ_BY_CALLS = {"_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"}
_CONTAINERS = OrderedDict, dict, list, set, deque
_LIBRARIES = "torch", "autoconv"  # whose own state is no part of a model


class Container(NamedTuple):
    name: str
    live: Any
    kept: Any
    attribute: str | None  # of the module that holds it


class Variable(NamedTuple):
    name: str
    get: Callable[[], Any]
    put: Callable[[Any], Any]
    kept: Any


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "")
    return str(name).partition(".")[0]


def is_library(thing: Any) -> bool:
    return _package(thing) in _LIBRARIES


def base_of(container: Any) -> Any:
    """Containers are read and written as this, since a subclass's methods may do anything."""
    return next(kind for kind in _CONTAINERS if isinstance(container, kind))


def contents(container: Any) -> Any:
    base = base_of(container)
    return (
        dict(dict.items(container))
        if isinstance(container, dict)
        else base(base.__iter__(container))
    )


def joined(name: str, key: Any) -> str:
    return name if key in _READ_BY_CALLS else f"{name}.{key}".strip(".")


def _names(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names, inner))


def names_in(function: Any) -> set[str]:
    """The globals and attributes that its code mentions."""
    return _names(getattr(inspect.unwrap(function), "__code__", function.__code__))


class _Scope:
    """A function's globals, as attributes."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.__dict__ = scope


class Reach:
    def __init__(self, *roots: Any) -> None:
        self.modules: list[nn.Module] = []
        self.containers: list[Container] = []
        self.variables: list[Variable] = []
        self.bulky: list[Variable] = []  # too slow to compare at every call
        self.iterators: list[str] = []  # which cannot be put back
        self.tensor_names: dict[int, str] = {}
        self.named: set[str] = set()  # by any of the code
        self._seen: dict[Any, Any] = {id(sys.modules): None}  # an import is not to be undone
        self._namespaces: list[Any] = []
        self._attribute: str | None = None
        for root in roots:
            self._visit("", root, OBJECTS_DEEP)
        for space in list(self._namespaces):  # as in `hparams.gain`
            for key in self.named & vars(space).keys():
                member = vars(space)[key]
                if not key.startswith("__") and (
                    inspect.isfunction(member) or not hasattr(member, "__get__")
                ):
                    self._add_variable(f"{space.__name__}.{key}", space, key, 1)

    def _visit(self, name: str, thing: Any, depth: int) -> None:
        if thing is None or type(thing) in SIMPLE or id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        if isinstance(thing, Tensor):
            self.tensor_names[id(thing)] = name
        elif isinstance(thing, (*_CONTAINERS, tuple)):
            self._visit_container(name, thing, depth)
        elif isinstance(thing, nn.Module):
            self._visit_module(name, thing)
        elif isinstance(thing, MethodType | BuiltinMethodType):
            self._visit_member(type(thing.__self__), thing.__name__)
        elif isinstance(thing, partial) and not is_library(thing.func):
            self._visit(name, (thing.func, thing.args, thing.keywords), depth)
        elif isinstance(thing, FunctionType):
            self._visit_function(thing, depth)
        elif isinstance(thing, type | ModuleType):
            if not is_library(thing) and _package(thing) not in sys.stdlib_module_names:
                self._namespaces.append(thing)
        elif isinstance(thing, Logger | IOBase) or is_library(type(thing)):
            pass
        elif isinstance(thing, Iterator | random.SystemRandom):
            self.iterators.append(name)
        elif not self._visit_native(name, thing) and depth:
            if type(getattr(thing, "__dict__", None)) is dict:
                self._visit_container(name, vars(thing), depth - 1)
            for key in _slots(type(thing)):
                if hasattr(thing, key):
                    self._add_variable(joined(name, key), thing, key, depth - 1)

    def _visit_module(self, name: str, module: nn.Module) -> None:
        attributes, outer = vars(module), self._attribute
        self.modules.append(module)
        self.containers.append(Container(name, attributes, dict(attributes), None))
        for key in [key for key in attributes if key not in BOOKKEEPING - _READ_BY_CALLS]:
            self._attribute = None if key in _READ_BY_CALLS else key
            self._visit(joined(name, key), attributes[key], OBJECTS_DEEP)
        self._attribute = None
        self._visit_member(type(module), "forward")
        self._attribute = outer

    def _visit_container(self, name: str, container: Any, depth: int) -> None:
        kept = container if isinstance(container, tuple) else contents(container)
        if kept is not container:
            self.containers.append(Container(name, container, kept, self._attribute))
        for key, item in kept.items() if isinstance(kept, dict) else enumerate(kept):
            self._visit(joined(name, key), item, depth)

    def _visit_native(self, name: str, thing: Any) -> bool:
        """Random generators and arrays, whose state is not in attributes."""
        get: Callable[[], Any]
        put: Callable[[Any], Any]
        if type(thing) is random.Random:
            get, put = thing.getstate, thing.setstate
        elif isinstance(thing, np.random.RandomState):
            get, put = thing.get_state, thing.set_state
        elif isinstance(thing, np.random.Generator):
            bits = thing.bit_generator
            get, put = (lambda: bits.state), (lambda state: setattr(bits, "state", state))
        elif isinstance(thing, np.ndarray | bytearray | array.array):
            size = np.asarray(thing).nbytes
            if size <= LARGEST_ARRAY and not np.asarray(thing).dtype.hasobject:
                variable = Variable(
                    name, partial(_bytes, thing), partial(_refill, thing), _bytes(thing)
                )
                (self.bulky if size > SETTING_ARRAY else self.variables).append(variable)
            return True
        else:
            return False
        self.bulky.append(Variable(name, get, put, get()))
        return True

    def _visit_member(self, kind: type, key: str) -> None:
        """A method, with the members that it names, or an attribute that instances share."""
        if (kind, key) in self._seen:
            return
        self._seen[kind, key] = None
        for owner in kind.__mro__[:-1]:
            if key not in vars(owner) or is_library(owner):
                continue
            member = vars(owner)[key]
            function = getattr(member, "__func__", getattr(member, "fget", member))
            if isinstance(function, FunctionType):
                self._visit(key, function, OBJECTS_DEEP)
                for named in names_in(function):
                    self._visit_member(kind, named)
            elif not hasattr(member, "__get__"):
                self._add_variable(f"{kind.__name__}.{key}", owner, key, OBJECTS_DEEP)

    def _visit_function(self, function: Any, depth: int) -> None:
        """Its globals and closure, and those of the functions of its module that it names."""
        function = inspect.unwrap(function)
        if not isinstance(function, FunctionType) or is_library(function):
            return
        scope, code, named = function.__globals__, function.__code__, names_in(function)
        self.named |= named
        if not depth:
            return
        outer, self._attribute = self._attribute, None
        for key in scope.keys() & named:
            found = scope[key]
            if isinstance(found, FunctionType):
                self._visit(key, found, depth - 1 if found.__globals__ is scope else 0)
            else:
                self._add_variable(f"the global {key}", _Scope(scope), key, depth - 1)
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                self._add_variable(f"the variable {key}", cell, "cell_contents", depth - 1)
        self._attribute = outer

    def _add_variable(self, name: str, owner: Any, key: str, depth: int) -> None:
        kept = getattr(owner, key)
        if isinstance(kept, nn.Module) or not (callable(kept) or isinstance(kept, ModuleType)):
            get, put = partial(getattr, owner, key, None), partial(setattr, owner, key)
            self.variables.append(Variable(name, get, put, kept))
        self._visit(name, kept, 0 if isinstance(owner, ModuleType) and callable(kept) else depth)


def _slots(kind: type) -> list[str]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [
        k for base in bases for k, m in vars(base).items() if isinstance(m, MemberDescriptorType)
    ]


def _bytes(values: Any) -> bytes:
    return np.asarray(values).tobytes()


def _refill(values: Any, kept: bytes) -> None:
    if isinstance(values, np.ndarray):
        values[...] = np.frombuffer(kept, values.dtype).reshape(values.shape)
    else:
        values[:] = array.array(values.typecode, kept) if isinstance(values, array.array) else kept
