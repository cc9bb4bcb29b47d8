"""Keep subnormal numbers in NumPy's steps, on a thread that is set to flush them to zero.

Every public function that computes does so under `unflushed`, so no code below them need care.
"""

import ctypes
import platform
import struct
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

from . import linker

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# Made from its bits, since a literal could itself be flushed. Only x86's mode is ours to set.
(_SUBNORMAL,) = struct.unpack("d", struct.pack("q", 1))
_PROBE: float = _SUBNORMAL if platform.machine() == "x86_64" else 1.0
_CALL_OBJECT = ctypes.cast(ctypes.pythonapi.PyObject_CallObject, ctypes.c_void_p).value


def flushing() -> bool:
    """Whether this thread flushes operands or results. Python's floats follow its mode too."""
    return not _PROBE + _PROBE


@cache
def _native_call() -> Any:
    anything = ctypes.py_object
    signature = ctypes.PYFUNCTYPE(anything, ctypes.c_void_p, anything, anything)
    return signature(linker.address("launch.call_in_default_mode", 4))


def unflushed(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Call `function` in the default mode. Native code restores the caller's, even on Ctrl-C."""
    return _native_call()(_CALL_OBJECT, function, arguments)


def keeps_subnormals(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A decorator. Where its extra call would show, ask `flushing` in the function itself."""

    @wraps(function)
    def keeping(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if flushing():
            return unflushed(partial(function, *arguments, **keywords))
        return function(*arguments, **keywords)

    return keeping
