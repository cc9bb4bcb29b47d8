"""The cache's files, written so that nobody meets half of one."""

import os
import tempfile
from pathlib import Path

PARTIAL_PREFIX = ".autoconv-partial-"


def make_folder(folder: Path) -> None:
    """Like `mkdir -p`, but no new level is writable by others, whatever the umask."""
    for level in reversed((folder, *folder.parents)):
        if not level.is_dir():
            level.mkdir(mode=0o755, exist_ok=True)


def write_atomically(path: Path, content: bytes, durable: bool = False) -> None:
    """With `durable`, not even a power cut leaves `path` short."""
    make_folder(path.parent)
    descriptor, partial = tempfile.mkstemp(prefix=PARTIAL_PREFIX, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.chmod(partial, 0o644)  # an image built by root is run by other users
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
