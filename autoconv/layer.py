"""A layer whose weights are live arrays, for networks written and trained in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .arguments import Integer, Padding, describe, integer
from .functional import conv1d
from .gradients import conv1d_backward


class Conv1d:
    """A convolution layer. Change `kernel` and `bias` as you like; each call reads them afresh.

    They start uniform within ``1 / sqrt(in_channels / groups * kernel_size)``, as in PyTorch,
    drawn from `rng`, which is a seed or a ``numpy.random.Generator``.

    Examples
    --------
    >>> layer = Conv1d(1, 1, 3)
    >>> layer.kernel[...] = 1
    >>> layer(np.arange(10).reshape(1, 1, 10))
    array([[[ 3.,  6.,  9., 12., 15., 18., 21., 24.]]])
    """

    def __init__(
        self,
        in_channels: Integer,
        out_channels: Integer,
        kernel_size: Integer,
        stride: Integer = 1,
        padding: Padding = 0,
        dilation: Integer = 1,
        groups: Integer = 1,
        bias: bool = False,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike = np.float32,
        rng: Any = None,
    ) -> None:
        c_in, c_out = integer("in_channels", in_channels), integer("out_channels", out_channels)
        taps, groups = integer("kernel_size", kernel_size), integer("groups", groups)
        if c_in % groups or c_out % groups:
            raise ValueError(
                f"groups={groups} must divide in_channels={c_in} and out_channels={c_out}"
            )
        if np.dtype(dtype).kind not in "fc":
            raise TypeError(f"dtype must be a float or complex type, not {np.dtype(dtype)}")
        if not isinstance(bias, int | np.bool_):
            raise TypeError(
                f"bias must be True or False, not {type(bias).__name__}; set .bias later"
            )
        generator, bound = np.random.default_rng(rng), (c_in // groups * taps) ** -0.5
        self.kernel = generator.uniform(-bound, bound, (c_out, c_in // groups, taps)).astype(dtype)
        self.bias = generator.uniform(-bound, bound, c_out).astype(dtype) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self.padding_mode = padding_mode
        describe(self.kernel, self.bias, **self._options())

    def _options(self) -> dict[str, Any]:
        names = "stride", "padding", "dilation", "groups", "padding_mode"
        return {name: getattr(self, name) for name in names}

    def __call__(self, input: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        return conv1d(input, self.kernel, self.bias, **self._options(), out=out)

    def backward(
        self, grad_output: ArrayLike, input: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The gradients for `input`, `kernel` and `bias`; the last is None if there is no bias."""
        *both, grad_bias = conv1d_backward(grad_output, input, self.kernel, **self._options())
        return both[0], both[1], None if self.bias is None else grad_bias

    def __repr__(self) -> str:
        c_out, c_in, taps = np.shape(self.kernel)
        options = ", ".join(f"{name}={value!r}" for name, value in self._options().items())
        sizes = f"{c_in * self.groups}, {c_out}, {taps}"
        return f"Conv1d({sizes}, {options}, bias={self.bias is not None})"
