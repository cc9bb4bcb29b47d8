"""The cache's files: written so that nobody meets half of one, and checked for who can write."""

import grp
import os
import pwd
import stat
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


def _group_is_private(path: Path, gid: int) -> bool:
    """Many systems give each user a group of their own, and let it write to all that they make."""
    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(gid)
        # With an access control list, the group's bits stand for everyone on it.
        listed = not hasattr(os, "listxattr") or "system.posix_acl_access" in os.listxattr(path)
    except (KeyError, OSError):
        return False
    members = {group.gr_name, *group.gr_mem}
    # Containers often run unprivileged users in root's group.
    return gid == user.pw_gid != 0 and members == {user.pw_name} and not listed


def others_can_write(path: Path, sticky_is_enough: bool = False) -> bool:
    """Whether another unprivileged user can. In a sticky folder they can only add new names."""
    status = path.lstat()
    mode = status.st_mode
    if status.st_uid not in (0, os.geteuid()) or stat.S_ISLNK(mode):
        return True
    if sticky_is_enough and mode & stat.S_ISVTX:
        return False
    by_group = mode & stat.S_IWGRP and not _group_is_private(path, status.st_gid)
    return bool(by_group or mode & stat.S_IWOTH)
