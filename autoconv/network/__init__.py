"""Whole networks in one native call. docs/architecture.md has the way through these files."""
