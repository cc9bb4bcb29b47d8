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
        if name.startswith("_") and name != "__all__":  # tools probe modules for such names
            raise AttributeError(name)
        found = getattr(importlib.import_module(self._package), name)
        if _is_ours(found):  # a program has put ours in its place, but not where it is defined
            modules = (sys.modules[f"{self._package}.{definer}"] for definer in self._definers)
            found = next(vars(module)[name] for module in modules if name in vars(module))
        setattr(self, name, found)
        return found


scipy_signal = Namesakes("scipy.signal", "_upfirdn", "_savitzky_golay", "_signaltools")
scipy_ndimage = Namesakes("scipy.ndimage", "_filters")
