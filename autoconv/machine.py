"""What this computer is: its CPU, instruction sets, caches, and the limits set on it."""

import math
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs
from llvmlite import binding

from .system import resources, scheduling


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
def is_checked() -> bool:
    """Whether kernels test what they `require`, as they do in some tests."""
    return bool(os.environ.get("AUTOCONV_CHECKED"))


@cache
def cpu_model() -> str:
    """LLVM's name for the CPU's microarchitecture, such as "znver3"."""
    return str(binding.get_host_cpu_name())


class Profile(NamedTuple):
    """The numbers that depend on the CPU. They change speed, and at most the last bits of a sum.

    Sizes are in bytes. The defaults were measured on Zen 5, whose first-level cache has 48 KiB.
    """

    level_2: int  # one core's cache, within the range that blocking is designed for
    last_level: int = 16 << 20  # what a call can count on, since other programs share it

    # These stay in the first-level cache, beside whatever streams past them.
    panel: int = 20 << 10  # samples that a few bands of the register tile sweep
    dot_columns: int = 24 << 10  # the same for `direct:dot`
    dot_chunk: int = 4 << 10  # of one such column
    staged_lines: int = 12 << 10  # on their way into or out of a tile transform
    turned_weights: int = 24 << 10  # on their way into blocks of columns
    depthwise_rows: int = 32 << 10  # samples, weights and results of one task
    elementwise_block: int = 8 << 10  # of each operand of a network's elementwise work
    fourier_chunk: int = 16 << 10  # bins that finish all their remaining passes together
    overlapped_sums: int = 8 << 10  # that one sample's products are added to

    # These stay in the outer caches, and are of float64.
    widened_stretch: int = 1 << 20  # one thread's samples and results, in a repair of float32
    partitioned_stretch: int = 2 << 20  # outputs whose spectra are kept together

    # These are runs of memory long enough for the hardware to fetch ahead.
    widest_row: int = 8 << 10  # of one task's outputs along time; more gains nothing
    widest_turned_row: int = 1 << 10  # the same, where many channels are turned together
    widest_groups: int = 2 << 10  # of a depthwise task's row
    staged_runs: int = 64 << 10  # lines that are copied in short runs, which must be many
    write_ahead: int = 256  # how far ahead of its stores a band fetches, to cover level 3's delay

    cycles_a_thread: int = 12_000  # less work than this does not repay handing it over
    spins_before_sleep: int = 8192  # about 0.3 ms, which bridges the gap between two layers


@cache
def profile() -> Profile:
    reported = resources.l2_cache_bytes()
    return Profile(512 << 10 if reported is None else min(max(reported, 256 << 10), 2048 << 10))


def usable_cpus() -> int:
    """The CPUs that this process may use, given its affinity and its container's quota."""
    return max(1, math.ceil(min([scheduling.allowed_cpus(), *resources.cpu_quotas()])))


def usable_memory() -> int:
    """The bytes of memory in the machine, or its container's limit if that is less."""
    return min([resources.physical_memory(), *resources.memory_quotas()])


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
