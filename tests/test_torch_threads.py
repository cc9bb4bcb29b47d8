"""Whose threads a switched model runs on, in a new process so that they can be counted."""

import os
import subprocess
import sys

import pytest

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
