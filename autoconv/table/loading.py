"""The predictor for this machine, without parsing megabytes of JSON in every process."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..machine import NoCacheFolderError
from ..runtime import code_cache
from ..strategies import STRATEGIES
from ..strategies.base import Work
from . import storage
from .prediction import Predictor, digest


def _fingerprint() -> str:
    """Of everything that the digest is made from."""
    hashed = hashlib.sha256(repr((list(STRATEGIES), Work._fields)).encode())
    sources = sorted(Path(__file__).parent.glob("*.py"))
    for path in (storage.local_path(), storage.reference_path(), *sources):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= storage.LARGEST_FILE:
                hashed.update(path.read_bytes())
    return hashed.hexdigest()


def load_predictor() -> Predictor:
    try:
        path = storage.local_path()
    except NoCacheFolderError:
        return Predictor(digest(storage.Table(), storage.reference()))
    name, fingerprint = f"digest of {path.name}", _fingerprint()
    stored = code_cache.load(name)
    if stored and stored[1] == [fingerprint]:
        return Predictor(np.frombuffer(stored[0]))
    local = storage.load_or_empty(path, must_be_current=True)
    digested = digest(local, storage.reference())
    if _fingerprint() == fingerprint:  # or a tuner has just replaced the table
        code_cache.store(name, digested.tobytes(), [fingerprint])
    return Predictor(digested)
