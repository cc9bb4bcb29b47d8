"""The table from PyTorch's functions to NumPy formulas. Each module adds its rules on import."""

from . import elementwise, layers, norms, shapes
from .base import RULES, Along, Formula, Scope, Unsupported

__all__ = [
    "RULES",
    "Along",
    "Formula",
    "Scope",
    "Unsupported",
    "elementwise",
    "layers",
    "norms",
    "shapes",
]
