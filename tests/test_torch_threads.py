"""Whose threads a switched model runs on, in a new process so that they can be counted."""

import os
import subprocess
import sys

import pytest
from processes import run

from autoconv import machine

pytest.importorskip("torch")

SCRIPT = """
import os, signal
import numpy as np, torch
from autoconv.runtime.threads import pool
from autoconv.torch import accelerate, team

signal.alarm(240)
torch.set_grad_enabled(False)
torch.set_num_threads(2)
torch.manual_seed(0)
model, x = torch.nn.Conv1d(32, 32, 3), torch.randn(32, 8000)
wanted = model(x).numpy()

def is_right():
    return np.abs(model(x).numpy() - wanted).max() < 1e-4

accelerate(model)
assert is_right()
assert pool.workers == (0 if team.openmp else 1), "our pool competes with OpenMP"

def in_worker(_):
    signal.alarm(240)
    return is_right(), pool.workers

workers = torch.utils.data.DataLoader(
    range(2), num_workers=2, collate_fn=in_worker, multiprocessing_context="fork"
)
assert list(workers) == [(True, 0)] * 2, "DataLoader workers have one thread each"

if not os.fork():  # here OpenMP's threads are gone, so it would hang
    signal.alarm(240)
    os._exit(0 if is_right() and pool.workers == 1 else 1)
assert os.wait()[1] == 0, "after a plain fork"
assert is_right()
"""


def test_openmp_threads_data_loader_workers_and_fork():
    environment = os.environ | {"AUTOCONV_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


BOUND = """
import os, sys
{before}
import torch
{after}
import numpy as np, autoconv

mine, others = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
default = autoconv.get_num_threads()
autoconv.set_num_threads(2)
y = autoconv.conv1d(np.ones((32, 8000), "f"), np.ones((32, 32, 3), "f"), strategy="direct:time")
assert (y == 96).all() and os.sched_getaffinity(0) == mine and len(mine) == 1
(worker,) = set(os.listdir("/proc/self/task")) - others
print(default, *sorted(os.sched_getaffinity(int(worker))))
"""
CPUS = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs affinity, and CPUs to choose from")


def threads_and_their_cpus(before="", after="", **binding):
    script = BOUND.format(before=before, after=after)
    done = run(
        [sys.executable, "-c", script], AUTOCONV_NUM_THREADS="", OMP_NUM_THREADS="", **binding
    )
    return list(map(int, done.stdout.split()))


@needs_two_cpus
@pytest.mark.parametrize(
    ("before", "binding"),
    [
        ("", {"OMP_PROC_BIND": "true"}),
        ("import autoconv", {"OMP_PROC_BIND": "true"}),
        ("", {"OMP_PLACES": "threads"}),
        ("", {"GOMP_CPU_AFFINITY": " ".join(map(str, CPUS))}),
    ],
)
def test_openmp_binds_the_caller_but_not_our_workers(before, binding):
    assert threads_and_their_cpus(before, **binding) == [machine.usable_cpus(), *CPUS]


@needs_two_cpus
@pytest.mark.parametrize(
    ("when", "cpu", "binding"),
    [
        ("before", -1, {"OMP_PROC_BIND": "true"}),
        ("after", -1, {"OMP_PROC_BIND": "true"}),
        ("before", 0, {"GOMP_CPU_AFFINITY": " ".join(map(str, CPUS))}),
    ],
)
def test_the_users_own_affinity_is_kept(when, cpu, binding):
    narrowing = {when: f"os.sched_setaffinity(0, [{CPUS[cpu]}])"}
    assert threads_and_their_cpus(**narrowing, **binding) == [1, CPUS[cpu]]


LIMITED = """
import torch
from autoconv import dispatch
from autoconv.runtime.threads import pool
from autoconv.torch import accelerate, team

def choose(p, settings, choose=dispatch.choose):
    planned_for.add(settings.threads)
    return choose(p, settings)

planned_for, dispatch.choose = set(), choose
team.openmp = 0  # so that a launch on more threads would start a worker
torch.set_num_threads(1)
layers = torch.nn.Conv1d(64, 64, 3, groups=2), torch.nn.ConvTranspose1d(64, 128, 8, 4)
model = accelerate(torch.nn.Sequential(*layers), strategy="direct")
model(torch.randn(4, 64, 2000, requires_grad=True)).sum().backward()
print(*planned_for, pool.workers)
"""


def test_gradients_and_copies_keep_to_pytorchs_limit():
    assert run([sys.executable, "-c", LIMITED], AUTOCONV_NUM_THREADS="2").stdout == "1 0\n"
