"""What this computer is: its CPU, instruction sets, caches, and the limits set on it."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs
from llvmlite import binding

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
OPENMP_BINDING = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"


class Isa(NamedTuple):
    """An instruction set that kernels are generated for."""

    name: str
    architecture: str
    vector_bytes: int
    registers: int
    tile_rows: int  # output channels in the main register tile
    features: tuple[str, ...]  # LLVM's names; all must be present

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    def tile_columns(self, rows: int) -> int:
        """The most vectors a row that leave registers for the operands."""
        most = 8 if rows == 1 else 6
        return max(n for n in range(1, most + 1) if rows * n + min(rows, n) < self.registers)


_AVX2 = ("avx2", "fma", "bmi2", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512dq", "avx512bw")
ISAS = {
    isa.name: isa
    for isa in (
        Isa("avx512", "x86_64", 64, 32, 8, _AVX512),
        Isa("avx2", "x86_64", 32, 16, 6, _AVX2),
        Isa("sse2", "x86_64", 16, 16, 4, ("sse2",)),
        Isa("neon", "aarch64", 16, 32, 8, ()),
    )
}


@cache
def runnable_isas() -> tuple[str, ...]:
    """The instruction sets that this CPU runs, widest first."""
    architecture = binding.get_process_triple().split("-")[0].replace("arm64", "aarch64")
    present = binding.get_host_cpu_features()
    return tuple(
        name
        for name, isa in ISAS.items()
        if isa.architecture == architecture and all(present.get(f) for f in isa.features)
    )


@cache
def isa() -> Isa:
    """The instruction set in use: AUTOCONV_ISA, or else the widest."""
    runnable = runnable_isas()
    if not runnable:
        raise RuntimeError(f"autoconv runs on x86-64 and AArch64, not on {platform.machine()}")
    name = os.environ.get("AUTOCONV_ISA") or runnable[0]
    if name not in runnable:
        raise ValueError(f"AUTOCONV_ISA is {name!r}, but this CPU runs only {', '.join(runnable)}")
    return ISAS[name]


@cache
def cpu_model() -> str:
    """LLVM's name for the CPU's microarchitecture, such as "znver3"."""
    return str(binding.get_host_cpu_name())


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


@cache
def l2_bytes() -> int:
    """The size of one core's level 2 cache, within the range that blocking is designed for."""
    kibibytes = _read("/sys/devices/system/cpu/cpu0/cache/index2/size").removesuffix("K")
    return min(max(int(kibibytes) if kibibytes.isdigit() else 512, 256), 2048) * 1024


def _group_limits(controller: str, files_1: tuple[str, ...], file_2: str) -> Iterator[list[int]]:
    """The numbers that limit this process's control group and each above it, in either version."""
    for line in ["0::/", f"1:{controller}:/", *_read(MEMBERSHIP).splitlines()]:
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        root, files = (CGROUPS / controller, files_1) if controllers else (CGROUPS, (file_2,))
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            words = [word for file in files for word in _read(root / level / file).split()]
            if len(words) == len(files_1) and all(map(str.isdecimal, words)):
                yield list(map(int, words))


def _loaded_gnu_openmp() -> Iterator[ctypes.CDLL]:
    """Every copy in this process: each wheel brings its own."""
    paths = {line.split(maxsplit=5)[-1] for line in _read("/proc/self/maps").splitlines()}
    for path in paths:
        if os.path.basename(path).startswith("libgomp"):
            with suppress(OSError):
                yield ctypes.CDLL(path, os.RTLD_NOLOAD)


def _places(openmp: ctypes.CDLL) -> Iterator[set[int]]:
    for place in range(openmp.omp_get_num_places() if hasattr(openmp, "omp_get_num_places") else 0):
        cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cpus)
        yield set(cpus)


def cpus_lost_to_openmp() -> set[int]:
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


def usable_cpus() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cpus = len(affinity(0) | cpus_lost_to_openmp()) if affinity else os.cpu_count() or 1
    limits = _group_limits("cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max")
    return max(1, math.ceil(min([cpus, *(quota / period for quota, period in limits)])))


def usable_memory() -> int:
    """The bytes of memory in the machine, or its container's limit if that is less."""
    limits = _group_limits("memory", ("memory.limit_in_bytes",), "memory.max")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(limit for (limit,) in limits)])


class NoCacheFolderError(OSError):
    """The user has no home, and has named no other folder."""


def cache_dir() -> Path:
    """The folder for tables and compiled kernels."""
    with suppress(RuntimeError):  # without a home, platformdirs raises this or leaves the "~"
        folder = os.environ.get("AUTOCONV_CACHE_DIR") or platformdirs.user_cache_dir("autoconv")
        return Path(folder).expanduser()
    raise NoCacheFolderError(
        "there is no home folder for the cache; set AUTOCONV_CACHE_DIR to an absolute path"
    )
