"""Run our tasks on PyTorch's OpenMP threads.

Those keep spinning between operators, so a pool of our own would compete with them for the cores.
"""

import ctypes
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ..runtime.subnormals import flushing, unflushed
from ..runtime.threads import caller

_Result = TypeVar("_Result")

# Looked up through PyTorch's own library, so it is the runtime that PyTorch uses, if it has one.
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
openmp = ctypes.cast(_parallel or 0, ctypes.c_void_p).value or 0
_forked: list[bool] = []
os.register_at_fork(after_in_child=lambda: _forked.append(True))


def on_torch_threads(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Call `function` with the number of threads to plan for, and then `arguments`."""
    if flushing():
        return unflushed(on_torch_threads, function, *arguments)
    threads = torch.get_num_threads()
    # After a fork, GNU OpenMP waits for ever for threads that are gone.
    caller.use_team(0 if _forked and threads > 1 else openmp, threads)
    try:
        return function(caller.threads(), *arguments)
    finally:
        caller.leave_team()
