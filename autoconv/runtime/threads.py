"""How many threads to use, the pool of workers, and each calling thread's workspace."""

import ctypes
import operator
import os
import threading
import warnings

import numpy as np

from .. import machine
from ..kernels import launch_records as records
from ..problem import INT64
from ..system.process import in_forked_child
from ..system.scheduling import on_all_allowed_cpus
from . import linker
from .memory import aligned_empty, recycled

MOST_THREADS = 1024
KEPT_WORKSPACE = 1 << 26  # bytes; a larger one is recycled, as results are
_WORD = ctypes.c_void_p


def _default_count() -> int:
    for name in ("AUTOCONV_NUM_THREADS", "OMP_NUM_THREADS"):
        outermost = os.environ.get(name, "").split(",")[0].strip()  # OpenMP allows a nested list
        if outermost.isdecimal() and int(outermost) > 0:
            return min(int(outermost), MOST_THREADS)
        if outermost and name == "AUTOCONV_NUM_THREADS":
            warnings.warn(f"{name} must be a positive integer, not {outermost!r}", stacklevel=1)
    return min(machine.usable_cpus(), MOST_THREADS)


class Pool:
    """Native threads that run `launch.serve`. They start when first needed and never end."""

    def __init__(self) -> None:
        self.threads = _default_count()
        self.words = linker.immortal(aligned_empty(records.SLOT * MOST_THREADS, np.int64))
        self.forget_workers()

    def forget_workers(self) -> None:
        self.workers, self.lock = 0, threading.Lock()
        self.words[: records.SLOT] = 0

    def grow(self, workers: int) -> None:
        serve = linker.address("launch.serve", 4)
        new_lock = ctypes.PYFUNCTYPE(_WORD)(("PyThread_allocate_lock", ctypes.pythonapi))
        start = ctypes.PYFUNCTYPE(ctypes.c_long, _WORD, _WORD)(
            ("PyThread_start_new_thread", ctypes.pythonapi)
        )
        with self.lock, on_all_allowed_cpus():
            for rank in range(int(self.words[records.WORKERS]) + 1, workers + 1):
                slot = self.words[records.SLOT * rank :]
                slot[records.STATE], slot[records.WAKE_LOCK] = records.IDLE, new_lock()
                ctypes.pythonapi.PyThread_acquire_lock(_WORD(int(slot[records.WAKE_LOCK])), 0)
                if start(serve, slot.ctypes.data) == -1:
                    break  # the system allows no more; the others take over their shares
                self.words[records.WORKERS] = rank
            self.workers = max(self.workers, workers)


pool = Pool()
in_forked_child(pool.forget_workers)


class Caller(threading.local):
    """The memory that one calling thread's launches use: the team's words, then scratch."""

    def __init__(self) -> None:
        self.limit = MOST_THREADS
        self.workspace = np.zeros(records.SLOT, np.int64)
        self.workspace[records.POOL] = pool.words.ctypes.data

    def enlarged(self, words: int) -> np.ndarray:
        kept = 8 * words <= KEPT_WORKSPACE
        workspace = aligned_empty(words + words // 4, INT64) if kept else recycled((words,), INT64)
        workspace[: records.SLOT] = self.workspace[: records.SLOT]
        if kept:
            self.workspace = workspace
        return workspace

    def threads(self) -> int:
        """The most that this thread's launches may use."""
        limit = self.limit
        return limit if limit < pool.threads else pool.threads  # quicker than `min`

    def use_team(self, parallel: int, threads: int) -> None:
        """Keep to `threads`, run by the `GOMP_parallel` at an address, or by the pool if 0."""
        self.limit, workspace = threads, self.workspace
        workspace[records.OPENMP], workspace[records.OPENMP_THREADS] = parallel, threads

    def leave_team(self) -> None:
        self.limit, self.workspace[records.OPENMP] = MOST_THREADS, 0

    @property
    def openmp(self) -> bool:
        return bool(self.workspace[records.OPENMP])


caller = Caller()


def get_num_threads() -> int:
    """The most threads that one call uses, the calling thread included."""
    return pool.threads


def set_num_threads(n: int) -> None:
    """Set the most threads that one call uses, for the whole process.

    The default is ``AUTOCONV_NUM_THREADS``, then ``OMP_NUM_THREADS``, then the CPUs that the
    process may use.
    """
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"n must be an integer, not {n!r}")
    if not 1 <= operator.index(n) <= MOST_THREADS:
        raise ValueError(f"n must be from 1 to {MOST_THREADS} threads, not {n}")
    pool.threads = operator.index(n)
