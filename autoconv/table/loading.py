"""The predictor for this machine, without parsing megabytes of JSON in every process."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..machine import NoCacheFolderError
from ..runtime.stores import Store
from ..strategies import STRATEGIES
from ..strategies.base import Work
from . import storage
from .prediction import Predictor, digest

DIGESTS = Store("digests", ".autoconv-digest")


def _fingerprint(*paths: Path) -> bytes:
    hashed = hashlib.sha256()
    for path in paths:
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= storage.LARGEST_FILE:
                hashed.update(path.read_bytes())
    return hashed.digest()


def _key(table: Path) -> bytes:
    """It covers the code that makes a digest, so releases that share a folder each keep theirs."""
    here = Path(__file__).parent
    code = _fingerprint(here.parent / "problem.py", *sorted(here.glob("*.py")))
    return code + repr((table.name, list(STRATEGIES), Work._fields)).encode()


def load_predictor() -> Predictor:
    try:
        path = storage.local_path()
    except NoCacheFolderError:
        return Predictor(digest(storage.Table(), storage.reference()))
    tables = path, storage.reference_path()
    key, fingerprint = _key(path), _fingerprint(*tables)
    stored = DIGESTS.load(key)
    if stored and stored.startswith(fingerprint):
        return Predictor(np.frombuffer(stored, offset=len(fingerprint)))
    local = storage.load_or_empty(path, must_be_current=True)
    digested = digest(local, storage.reference())
    if _fingerprint(*tables) == fingerprint:  # or a tuner has just replaced the table
        DIGESTS.save(key, fingerprint + digested.tobytes())
    return Predictor(digested)
