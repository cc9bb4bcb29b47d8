"""PyTorch's 1-D convolutions, computed by autoconv. Needs the ``torch`` extra."""

from .frozen import freeze
from .functional import conv1d, conv_transpose1d
from .modules import accelerate

__all__ = ["accelerate", "conv1d", "conv_transpose1d", "freeze"]
