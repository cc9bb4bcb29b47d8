"""Folders of files that save later processes work, and are read only if whole and trusted."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from .. import machine
from ..system.access import others_can_write
from .files import make_folder, write_atomically

LARGEST_FILE = 1 << 26


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name, so that one file cannot pass for another."""
    return hashlib.sha256(os.fsencode(path.name) + content).digest()


def exposed_part(folder: Path) -> Path | None:
    """The first level of a folder's path that others could change. OSError if one is missing.

    Levels are checked from the root down, so none can be swapped once it has passed.
    """
    for level in (*reversed(folder.parents), folder):
        if others_can_write(level, sticky_is_enough=level != folder):
            return level
    return None


def _content(path: Path) -> bytes | None:
    """What a file holds, if it is whole and nobody else could have written it."""
    with suppress(OSError):
        if path.is_file() and not others_can_write(path) and path.stat().st_size <= LARGEST_FILE:
            stored = path.read_bytes()
            checksum, content = stored[:32], stored[32:]
            if checksum == _checksum(path, content):
                return content
    return None


class Store:
    """One kind of file, in a folder of its own inside the cache folder."""

    def __init__(self, folder_name: str, suffix: str) -> None:
        self.folder_name, self.suffix = folder_name, suffix

    def folder(self) -> Path:
        return machine.cache_dir() / self.folder_name

    def resolved_folder(self) -> Path:
        return Path(os.path.realpath(self.folder()))

    def _path(self, key: bytes) -> Path:
        return self.resolved_folder() / (hashlib.sha256(key).hexdigest()[:32] + self.suffix)

    def load(self, key: bytes) -> bytes | None:
        """What was saved under `key`, unless it is missing, damaged or not trusted."""
        with suppress(OSError):
            path = self._path(key)
            if not exposed_part(path.parent):
                return _content(path)
        return None

    def save(self, key: bytes, content: bytes) -> None:
        """Failing costs later processes only the time to make it again, so it is not an error."""
        with suppress(OSError):
            path = self._path(key)
            make_folder(path.parent)
            if not exposed_part(path.parent):
                write_atomically(path, _checksum(path, content) + content)

    def paths(self) -> list[Path]:
        return list(self.folder().glob(f"*{self.suffix}"))

    def count_unusable(self) -> int:
        return sum(_content(path) is None for path in self.paths())
