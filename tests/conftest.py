"""Set-up and fixtures shared by all tests."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

# Leaves the user's own cache alone, yet compiled kernels last from one run to the next. Not in the
# checkout, which may belong to another user: no kernel would be trusted there.
os.environ.setdefault(
    "AUTOCONV_CACHE_DIR", str(Path(tempfile.gettempdir()) / f"autoconv-tests-{os.getuid()}")
)

# No deadline: an example may have to compile a kernel.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
