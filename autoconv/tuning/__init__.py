"""Measuring this machine. Loaded only by `tune` and the commands."""

from .search import TuneResult, tune

__all__ = ["TuneResult", "tune"]
