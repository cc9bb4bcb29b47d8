"""SciPy's windows, so that imports from this module need no second change."""

from scipy.signal.windows import *  # noqa: F403
from scipy.signal.windows import __all__ as __all__
