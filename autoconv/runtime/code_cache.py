"""Object code on disk, stored under a hash of everything that shaped it, with a checksum."""

import contextlib
import hashlib
import os
import sys
from functools import cache
from pathlib import Path

import llvmlite

from .. import machine
from ..system.access import others_can_write
from .files import make_folder, write_atomically

SUFFIX = ".autoconv-kernel"
LARGEST_FILE = 1 << 26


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


def _path(symbol: str) -> Path:
    key = hashlib.sha256(_source_digest() + symbol.encode()).hexdigest()
    return Path(os.path.realpath(folder())) / (key[:32] + SUFFIX)


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name, so that one kernel cannot pass for another."""
    return hashlib.sha256(os.fsencode(path.name) + content).digest()


def _exposed_part(kernels: Path) -> Path | None:
    """The first level of a folder's path that others could change. OSError if one is missing.

    Levels are checked from the root down, so none can be swapped once it has passed.
    """
    for level in (*reversed(kernels.parents), kernels):
        if others_can_write(level, sticky_is_enough=level != kernels):
            return level
    return None


def _content(path: Path) -> bytes | None:
    """What a file holds, if it is whole and nobody else could have written it."""
    with contextlib.suppress(OSError):
        if path.is_file() and not others_can_write(path) and path.stat().st_size <= LARGEST_FILE:
            stored = path.read_bytes()
            checksum, content = stored[:32], stored[32:]
            if checksum == _checksum(path, content):
                return content
    return None


def load(symbol: str) -> tuple[bytes, list[str]] | None:
    """A kernel's code and the symbols that it needs, unless missing, damaged or not trusted."""
    with contextlib.suppress(OSError):
        path = _path(symbol)
        if not _exposed_part(path.parent) and (content := _content(path)):
            needs, _, code = content.partition(b"\n")
            return code, needs.decode().split()
    return None


def store(symbol: str, code: bytes, needs: list[str]) -> None:
    """Keep a kernel for later processes. Failing to costs them only the time to compile it."""
    content = " ".join(needs).encode() + b"\n" + code
    with contextlib.suppress(OSError):
        path = _path(symbol)
        make_folder(path.parent)
        if not _exposed_part(path.parent):
            write_atomically(path, _checksum(path, content) + content)


def stored_paths() -> list[Path]:
    return list(folder().glob(f"*{SUFFIX}"))


def warnings() -> list[str]:
    """Why later processes may have to compile, for the commands to report."""
    try:
        kernels, found = Path(os.path.realpath(folder())), []
    except machine.NoCacheFolderError as error:
        return [f"Kernels are compiled anew in each process: {error}."]
    with contextlib.suppress(OSError):
        if exposed := _exposed_part(kernels):
            return [f"Kernels are compiled anew in each process: others can write to {exposed}."]
    nearest = next(level for level in (kernels, *kernels.parents) if os.path.exists(level))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        found.append(f"No new kernel can be stored: {nearest} is not a writable folder.")
    if damaged := sum(_content(path) is None for path in stored_paths()):
        found.append(f"Damaged or untrusted files in {kernels}: {damaged}. They are made anew.")
    return found
