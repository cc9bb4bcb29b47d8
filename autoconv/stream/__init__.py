"""A prepared layer applied to a signal that arrives in chunks."""

from .stream import Stream

__all__ = ["Stream"]
