"""Which CPUs threads may run on, and whether they had to give one up."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .maps import mapped_paths

OPENMP_BINDING = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"


def _loaded_gnu_openmp() -> Iterator[ctypes.CDLL]:
    """Every copy in this process: each wheel brings its own."""
    for path in mapped_paths():
        if os.path.basename(path).startswith("libgomp"):
            with suppress(OSError):
                yield ctypes.CDLL(path, os.RTLD_NOLOAD)


def _places(openmp: ctypes.CDLL) -> Iterator[set[int]]:
    for place in range(openmp.omp_get_num_places() if hasattr(openmp, "omp_get_num_places") else 0):
        cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cpus)
        yield set(cpus)


def _cpus_lost_to_openmp() -> set[int]:
    """Those that this thread had until GNU OpenMP, as it loaded, bound it to its first place."""
    lost: set[int] = set()
    if any(map(os.environ.get, OPENMP_BINDING)):
        for openmp in _loaded_gnu_openmp():
            places = list(_places(openmp))
            cpus = set().union(*places)
            # Any other affinity is the user's, and GOMP_CPU_AFFINITY may reach beyond a taskset.
            if places[:1] == [os.sched_getaffinity(0)] and len(cpus) <= openmp.omp_get_num_procs():
                lost |= cpus - places[0]
    return lost


def allowed_cpus() -> int:
    """How many CPUs the user lets this process run on."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return len(os.sched_getaffinity(0) | _cpus_lost_to_openmp())


@contextmanager
def on_all_allowed_cpus() -> Iterator[None]:
    """New threads inherit their starter's affinity, which OpenMP may have cut to one core."""
    lost = _cpus_lost_to_openmp()
    if not lost:
        yield
        return
    bound = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, bound | lost)
        yield
    finally:
        os.sched_setaffinity(0, bound)


def preemptions() -> int:
    """How often one of this process's threads has had its CPU taken away."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
