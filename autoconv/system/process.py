"""This process: its forks, Ctrl-C, and the C functions that are loaded in it."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

INTERRUPTED_STATUS = 130  # of a command that Ctrl-C ended: 128 + SIGINT


def in_forked_child(action: Callable[[], object]) -> None:
    """Run `action` first in each forked child, on systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def hold_during_fork(lock: "threading.RLock") -> None:
    """Make forks wait for `lock`, so that no child starts in the middle of what it guards."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back for a short while: a package whose import was cut short stays broken."""
    import signal  # here, since calls with cached kernels never need it

    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


def c_function(name: str, library: str | None = None) -> Any:
    """A function of the interpreter or the C library; or of `library`, or one that it links to.

    AttributeError if there is none.
    """
    return ctypes.CDLL(library)[name]


def c_address(name: str, library: str | None = None) -> int:
    """The address of `c_function`, for kernels to call."""
    return ctypes.cast(c_function(name, library), ctypes.c_void_p).value or 0
