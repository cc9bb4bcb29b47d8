"""A container's quotas are respected, and what cannot fit in memory is refused at once."""

import os
import time

import numpy as np
import pytest
from processes import calling, run

import autoconv
from autoconv import machine
from autoconv.system import resources

pytest_plugins = "caches"


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    """Put this process in made-up control groups, on a machine with eight CPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")

    def write(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return write


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/the/host's/name", {"cpu.max": "20000 100000"}, 1),
        ("4:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "30", "cpu/a/cpu.cfs_period_us": "10"}, 3),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, 8),
        ("nonsense", {"cpu.max": "100000"}, 8),
    ],
)
def test_cpu_quota(membership, files, cpus, control_groups):
    control_groups(membership, files)
    assert machine.usable_cpus() == cpus


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/memory.max": "100000000", "a/b/memory.max": "max"}),
        ("3:memory:/a", {"memory/a/memory.limit_in_bytes": "100000000"}),
    ],
)
def test_tuner_refuses_a_shape_past_the_memory_limit(
    membership, files, control_groups, empty_cache
):
    control_groups(membership, files)
    assert machine.usable_memory() == 10**8
    with pytest.raises(MemoryError, match="over half of the memory"):
        autoconv.tune([(1, 1, 1, 10**7, 3)])


def oversized_calls():
    """Small enough for a system that overcommits to grant, and to kill the process later."""
    length = 4 * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for dtype in ("float32", "float16", "complex64", "int16"):
        w = np.ones((1, 1, 3), dtype)
        x = np.broadcast_to(w[..., :1], (1, 1, length))
        for function, *arguments in (
            (autoconv.conv1d, x, w),
            (autoconv.conv_transpose1d, x, w),
            (autoconv.prepare(w), x),
            (autoconv.conv1d_backward, x[..., 2:], x, w),
        ):
            start = time.thread_time()
            with pytest.raises(MemoryError, match=r"the output, of shape \(1, 1, \d+\), needs"):
                function(*arguments)
            assert time.thread_time() - start < 1


def test_output_too_large_is_refused_at_once(cache):
    run(calling(oversized_calls))
