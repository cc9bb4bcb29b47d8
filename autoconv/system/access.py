"""Who else can change a file or a folder: other users at all, and other processes just now."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def _group_is_private(path: Path, gid: int) -> bool:
    """Many systems give each user a group of their own, and let it write to all that they make."""
    import grp
    import pwd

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


@contextmanager
def folder_locked(folder: Path) -> Iterator[None]:
    """Wait for other holders. The lock leaves no file, and a killed holder lets go."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have none; renames are still whole
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
