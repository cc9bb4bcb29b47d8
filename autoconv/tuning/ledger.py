"""Adding to this machine's table, safely beside other tuners."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from .. import machine
from ..runtime.files import make_folder
from ..table import storage
from ..table.buckets import Bucket
from ..table.storage import Entry, Machine, Table, TableError
from .fitting import refit


@contextmanager
def _locked() -> Iterator[None]:
    """The lock is on the folder, so it leaves no file, and a killed holder lets go."""
    make_folder(machine.cache_dir())
    descriptor = os.open(machine.cache_dir(), os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have none; renames are still whole
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _current(notes: list[str]) -> Table:
    """The table to add to. One that is good but not ours is kept under another name."""
    path = storage.local_path()
    if not path.exists():
        return Table()
    try:
        table = storage.load(path)
        if (reason := table.outdated()) is None:
            return table
    except TableError as error:
        reason = str(error)
    stem = path.name.removesuffix(storage.SUFFIX)
    names = (path.with_name(f"{stem}-old{number}{storage.SUFFIX}") for number in count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    notes.append(f"The table could not be used: {reason}. It is now {aside}.")
    return Table()


def add(entries: dict[Bucket, Entry], notes: list[str]) -> Table:
    """Merge entries into the stored table, and return all of it."""
    with _locked():
        table = _current(notes)
        for bucket, entry in entries.items():
            own = entry.own or (bucket in table.entries and table.entries[bucket].own)
            table.entries[bucket] = Entry(dict(entry.timings), own)
        refit(table, storage.reference())
        storage.save(table, storage.local_path())
    return table


def outdated_own_buckets() -> list[Bucket]:
    """The user's own shapes in this machine's stale tables."""
    buckets = []
    for path in storage.stored_paths():
        with suppress(TableError):
            table = storage.load(path)
            if table.machine[:2] == Machine.current()[:2] and table.outdated():
                buckets += [bucket for bucket, entry in table.entries.items() if entry.own]
    return buckets
