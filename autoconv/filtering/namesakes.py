"""SciPy's own modules, which design filters and take whatever is no 1-D FIR job.

Arguments that SciPy would refuse go to it as well, so that its errors are the ones raised.
"""

import importlib
import sys
from typing import Any

import numpy as np

INTEGERS = int, np.integer
REALS = int, float, np.integer, np.floating


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("autoconv.")


class Namesakes:
    """A package of SciPy's, imported at its first use, since that takes up to a second."""

    def __init__(self, package: str, *definers: str) -> None:
        self._package, self._definers = package, definers

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools probe modules for such names
            raise AttributeError(name)
        found = getattr(importlib.import_module(self._package), name)
        if not _is_ours(found):
            return found
        # A program has put ours in its place. The module that defines it still has the original.
        modules = (sys.modules[f"{self._package}.{definer}"] for definer in self._definers)
        return next(vars(module)[name] for module in modules if name in vars(module))


scipy_signal = Namesakes("scipy.signal", "_upfirdn", "_savitzky_golay", "_signaltools")
scipy_ndimage = Namesakes("scipy.ndimage", "_filters")
