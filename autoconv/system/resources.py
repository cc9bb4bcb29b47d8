"""What the hardware has, and how much of it a container may use."""

import os
from collections.abc import Iterator
from pathlib import Path

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def l2_cache_bytes() -> int | None:
    """The size of one core's level 2 cache, if the system says."""
    kibibytes = _read("/sys/devices/system/cpu/cpu0/cache/index2/size").removesuffix("K")
    return int(kibibytes) * 1024 if kibibytes.isdigit() else None


def physical_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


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


def cpu_quotas() -> list[float]:
    """Each limit on this process's time, as a number of CPUs."""
    limits = _group_limits("cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max")
    return [quota / period for quota, period in limits]


def memory_quotas() -> list[int]:
    """Each limit on this process's memory, in bytes."""
    return [limit for (limit,) in _group_limits("memory", ("memory.limit_in_bytes",), "memory.max")]
