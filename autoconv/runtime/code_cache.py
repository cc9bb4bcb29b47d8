"""Object code on disk, stored under a hash of everything that shaped it."""

import contextlib
import hashlib
import os
import sys
from functools import cache
from pathlib import Path

import llvmlite

from .. import machine
from .stores import Store, exposed_part

KERNELS = Store("kernels", ".autoconv-kernel")


def sources() -> list[Path]:
    """The files that shape object code."""
    package = Path(__file__).parent.parent
    others = [package / name for name in ("machine.py", "problem.py", "runtime/compiler.py")]
    return others + sorted((package / "kernels").rglob("*.py"))


@cache
def _source_digest() -> bytes:
    compiled_in = machine.isa(), machine.profile()._replace(level_2=0), machine.is_checked()
    setting = compiled_in, llvmlite.__version__, sys.platform, object.__basicsize__
    return hashlib.sha256(
        b"".join([repr(setting).encode(), *map(Path.read_bytes, sources())])
    ).digest()


def _key(symbol: str) -> bytes:
    return _source_digest() + symbol.encode()


def load(symbol: str) -> tuple[bytes, list[str]] | None:
    """A kernel's code and the symbols that it needs, unless missing, damaged or not trusted."""
    with contextlib.suppress(OSError):  # an installation may have no source to hash
        if content := KERNELS.load(_key(symbol)):
            needs, _, code = content.partition(b"\n")
            return code, needs.decode().split()
    return None


def store(symbol: str, code: bytes, needs: list[str]) -> None:
    """Keep a kernel for later processes, if that can be done."""
    with contextlib.suppress(OSError):
        KERNELS.save(_key(symbol), " ".join(needs).encode() + b"\n" + code)


def warnings() -> list[str]:
    """Why later processes may have to compile, for the commands to report."""
    try:
        kernels, found = KERNELS.resolved_folder(), []
    except machine.NoCacheFolderError as error:
        return [f"Kernels are compiled anew in each process: {error}."]
    with contextlib.suppress(OSError):
        if exposed := exposed_part(kernels):
            return [f"Kernels are compiled anew in each process: others can write to {exposed}."]
    nearest = next(level for level in (kernels, *kernels.parents) if os.path.exists(level))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        found.append(f"No new kernel can be stored: {nearest} is not a writable folder.")
    if damaged := KERNELS.count_unusable():
        found.append(f"Damaged or untrusted files in {kernels}: {damaged}. They are made anew.")
    return found
