"""Everything that differs between operating systems. Nothing outside may ask them directly.

Modules that only POSIX has are imported where they are used, so that this package loads anywhere.
"""
