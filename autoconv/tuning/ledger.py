"""Adding to this machine's table, safely beside other tuners."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from .. import machine
from ..runtime.files import PARTIAL_PREFIX, make_folder
from ..system.access import folder_locked
from ..table import storage
from ..table.buckets import Bucket
from ..table.storage import Entry, Table, TableError
from .fitting import refit


@contextmanager
def _locked() -> Iterator[None]:
    """Keep other tuners out of the cache folder, and name it in any failure."""
    folder = machine.cache_dir()
    try:
        make_folder(folder)
        with folder_locked(folder):
            yield
    except OSError as error:
        raise type(error)(
            f"cannot write the table in {folder}: {error.strerror}. "
            "AUTOCONV_CACHE_DIR chooses another folder."
        ) from error


def _current(notes: list[str]) -> Table:
    """The table to add to. One that cannot be used is kept under another name."""
    path = storage.local_path()
    if not path.exists():
        return Table()
    try:
        table = storage.load(path)
        if (reason := table.outdated()) is None:
            return table
    except TableError as error:
        if isinstance(error.__cause__, OSError):  # it may well be a good table
            raise error.__cause__ from None
        reason = str(error)
    stem = path.name.removesuffix(storage.SUFFIX)
    names = (path.with_name(f"{stem}-old{number}{storage.SUFFIX}") for number in count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    notes.append(f"The table could not be used: {reason}. It is now {aside}.")
    return Table()


def start(notes: list[str]) -> Table:
    """The table so far. Fails now, rather than minutes later, if it cannot be added to."""
    with _locked(), tempfile.TemporaryFile(prefix=PARTIAL_PREFIX, dir=machine.cache_dir()) as probe:
        os.write(probe.fileno(), b"room")
        return _current(notes)


def add(entries: dict[Bucket, Entry], reference: Table, notes: list[str]) -> None:
    """Merge entries into the stored table."""
    with _locked():
        table = _current(notes)
        for bucket, entry in entries.items():
            earlier = table.entries.pop(bucket, entry)  # so that the newest come last
            table.entries[bucket] = Entry(dict(entry.timings), entry.own or earlier.own)
        refit(table, reference)
        storage.save(table, storage.local_path())


def outdated_own_buckets() -> list[Bucket]:
    """The user's own shapes in this machine's stale tables."""
    buckets = []
    for path in sorted(set(storage.stored_paths()) - {storage.local_path()}):
        with suppress(TableError):
            table = storage.load(path)
            if table.outdated() and not table.is_foreign():
                buckets += [bucket for bucket, entry in table.entries.items() if entry.own]
    return buckets
