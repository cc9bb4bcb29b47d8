"""Object code on disk, stored under a hash of everything that shaped it, with a checksum."""

import contextlib
import hashlib
import os
import stat
import sys
from functools import cache
from pathlib import Path

import llvmlite

from .. import machine
from .files import write_atomically

SUFFIX = ".autoconv-kernel"
LARGEST_FILE = 1 << 24


def folder() -> Path:
    return machine.cache_dir() / "kernels"


@cache
def _source_digest() -> bytes:
    package = Path(__file__).parent.parent
    sources = [package / name for name in ("machine.py", "problem.py", "runtime/compiler.py")]
    sources += sorted((package / "kernels").glob("*.py"))
    setting = (machine.isa(), llvmlite.__version__, sys.platform, object.__basicsize__)
    return hashlib.sha256(
        b"".join([repr(setting).encode(), *map(Path.read_bytes, sources)])
    ).digest()


def _key(symbol: str) -> bytes:
    return hashlib.sha256(_source_digest() + symbol.encode()).digest()


def _path(symbol: str) -> Path:
    return Path(os.path.realpath(folder())) / (_key(symbol).hex()[:32] + SUFFIX)


def exposed_part(path: Path) -> Path | None:
    """The first part of `path` that another unprivileged user could change, if there is one."""
    if os.name != "posix":
        return None
    kernels = Path(os.path.realpath(folder()))
    for part in (path, *path.parents):
        with contextlib.suppress(FileNotFoundError):
            status = part.lstat()
            # Others may add names to a sticky parent, but not replace ours.
            sheltered = status.st_mode & stat.S_ISVTX and part in kernels.parents
            shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not sheltered
            if shared or status.st_uid not in (0, os.geteuid()):
                return part
    return None


def load(symbol: str) -> tuple[bytes, list[str]] | None:
    """A kernel's code and the symbols that it needs, unless missing, damaged or not trusted."""
    path = _path(symbol)
    try:
        if not path.is_file() or exposed_part(path):
            return None
        with path.open("rb") as file:
            checksum, content = file.read(32), file.read(LARGEST_FILE)
    except OSError:
        return None
    if hashlib.sha256(_key(symbol) + content).digest() != checksum:
        return None
    needs, _, code = content.partition(b"\n")
    return code, needs.decode().split()


def store(symbol: str, code: bytes, needs: list[str]) -> None:
    """Keep a kernel for later processes. Failing to costs them only the time to compile it."""
    path, content = _path(symbol), " ".join(needs).encode() + b"\n" + code
    with contextlib.suppress(OSError):
        if not exposed_part(path.parent):
            write_atomically(path, hashlib.sha256(_key(symbol) + content).digest() + content)
