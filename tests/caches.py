"""Fixtures for tests that change the cache folder or run the commands."""

import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autoconv import dispatch
from autoconv.cli import app
from autoconv.runtime.code_cache import KERNELS
from autoconv.table import storage
from autoconv.tuning.run import compile_everything


@pytest.fixture
def sample():
    """A small table of format 1."""
    return Path(__file__).parent / "data" / "table-format-1.json"


@pytest.fixture(scope="session")
def compiled_kernels():
    """The suite's own folder of kernels, with none missing."""
    list(compile_everything())
    return KERNELS.folder()


@pytest.fixture
def empty_cache(compiled_kernels, tmp_path, monkeypatch):
    """A cache folder that does not exist yet, for this process and its children."""
    monkeypatch.setenv("AUTOCONV_CACHE_DIR", str(tmp_path / "cache"))
    dispatch.forget()
    yield tmp_path / "cache"
    dispatch.forget()


@pytest.fixture
def cache(empty_cache, compiled_kernels):
    """A cache folder with kernels, but no table."""
    for folder in (empty_cache, KERNELS.folder()):
        folder.mkdir(mode=0o755)
    for kernel in compiled_kernels.glob(f"*{KERNELS.suffix}"):
        shutil.copy(kernel, KERNELS.folder())
    return empty_cache


@pytest.fixture
def table_path(cache, sample):
    """The sample table, stored as though it had been measured on this machine."""
    table = storage.load(sample)
    storage.save(storage.Table(entries=table.entries, model=table.model), storage.local_path())
    return storage.local_path()


@pytest.fixture
def cli():
    """Run `autoconv` in this process, and check its exit status."""

    def invoke(*words, status=0):
        dispatch.forget()  # as in a new process
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
