"""Run our tasks on PyTorch's OpenMP threads.

Those keep spinning between operators, so a pool of our own would compete with them for the cores.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ..runtime.subnormals import flushing, unflushed
from ..runtime.threads import caller
from ..system.process import c_address, in_forked_child

_Result = TypeVar("_Result")

# Looked up through PyTorch's own library, so it is the runtime that PyTorch uses, if it has one.
try:
    openmp = c_address("GOMP_parallel", torch._C.__file__)
except AttributeError:
    openmp = 0
_forked: list[bool] = []
in_forked_child(lambda: _forked.append(True))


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
