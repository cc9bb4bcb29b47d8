"""Find a kernel's address: in this process, else in the cache, else by compiling it."""

import ctypes
import threading
from functools import cache
from typing import Any

from llvmlite import binding

from .. import machine
from ..kernels.records import SYMBOL_PREFIX, symbol_of
from ..system.process import c_address, hold_during_fork, uninterrupted
from . import code_cache

_addresses: dict[str, int] = {}
_lock = threading.RLock()
# A child forked in the middle of a compilation would find LLVM's locks held for ever.
hold_during_fork(_lock)


def immortal(value: Any) -> Any:
    """Never free `value`: workers may still be using it while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@cache
def _engine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    host = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    # llvmlite's memory manager keeps an object's sections adjacent, as the small code model needs.
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), host, use_lmm=True)
    return immortal(engine)


def _link(name: str, itemsize: int, variant: tuple[Any, ...], symbol: str) -> int:
    stored = code_cache.load(symbol)
    if stored is None:
        with uninterrupted():
            from .compiler import compile_kernel

            stored = compile_kernel(name, variant, itemsize, machine.isa(), symbol)
            code_cache.store(symbol, *stored)
    code, needs = stored
    for needed in needs:
        if needed.startswith(SYMBOL_PREFIX):
            address(needed.removeprefix(SYMBOL_PREFIX).rpartition(".")[0], itemsize)
        else:
            binding.add_symbol(needed, c_address(needed))
    _engine().add_object_file(binding.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return int(_engine().get_function_address(symbol))


@cache
def address(name: str, itemsize: int, *variant: Any) -> int:
    """The address of kernel `name`, as "module.function", for floats of `itemsize` bytes.

    With `variant`, the function is a factory, and the kernel is what it returns for those values.
    """
    symbol = symbol_of(name, itemsize, *variant)
    with _lock:
        if symbol not in _addresses:
            _addresses[symbol] = _link(name, itemsize, variant, symbol)
        return _addresses[symbol]
