"""What lies behind this process's addresses: its own memory, files or shared memory."""

import os
import sys
from collections.abc import Hashable, Iterator
from contextlib import suppress

MAPS, PAGEMAP = "/proc/self/maps", "/proc/self/pagemap"
NO_DEVICE = b"00:00"  # in MAPS, for memory that is the process's alone
PAGE_ENTRY = 8  # bytes in PAGEMAP, with these flags
PAGE_IS_PRESENT, PAGE_IS_SHAREABLE = 1 << 63, 1 << 61


def page_is_private(address: int) -> bool:
    """Whether no other address can reach this one's page. False if in doubt, or if it is out."""
    with suppress(OSError), open(PAGEMAP, "rb", buffering=0) as pages:
        place = address // os.sysconf("SC_PAGE_SIZE") * PAGE_ENTRY
        flags = int.from_bytes(os.pread(pages.fileno(), PAGE_ENTRY, place), sys.byteorder)
        return flags & (PAGE_IS_PRESENT | PAGE_IS_SHAREABLE) == PAGE_IS_PRESENT
    return False


def files_between(low: int, high: int) -> Iterator[tuple[Hashable, int]]:
    """Each file or shared memory mapped there, and the address that its first byte would have.

    OSError if the system does not list a process's maps.
    """
    with open(MAPS, "rb") as lines:
        for line in lines:
            addresses, _, details = line.partition(b" ")
            start, stop = (int(address, 16) for address in addresses.split(b"-"))
            if start >= high:
                return
            if stop > low:
                _, offset, device, inode, *_ = details.split()
                if device != NO_DEVICE:
                    yield (device, inode), start - int(offset, 16)


def mapped_paths() -> set[str]:
    """Of all mapped files, loaded libraries among them. Empty if the system lists none."""
    with suppress(OSError), open(MAPS, "rb") as lines:
        rows = (line.rstrip().split(maxsplit=5) for line in lines)
        return {os.fsdecode(path) for row in rows for path in row[5:]}
    return set()
