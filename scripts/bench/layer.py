"""One description of a convolution: its sizes, its data, autoconv's calls and the right answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import autoconv

NUMPY_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Data(NamedTuple):
    x: np.ndarray
    w: np.ndarray
    b: np.ndarray | None


@dataclass(frozen=True)
class Layer:
    """A row of layers.csv. For the kind "transposed" the pads are crops."""

    n: int
    c_in: int
    c_out: int
    length: int
    kernel: int
    stride: int = 1
    pad_left: int = 0
    pad_right: int = 0
    padding_mode: str = "zeros"
    dilation: int = 1
    groups: int = 1
    bias: int = 0
    kind: str = "dense"
    name: str = ""

    def __str__(self) -> str:
        """The name, or else N x C_in - C_out x F, K and the options that are not 1."""
        options = {"s": self.stride, "d": self.dilation, "g": self.groups}
        suffix = "".join(f"{key}{value}" for key, value in options.items() if value > 1)
        shape = f"{self.n}x{self.c_in}-{self.c_out}x{self.length}_k{self.kernel}{suffix}"
        return self.name or shape + "T" * self.transposed

    @property
    def transposed(self) -> bool:
        return self.kind == "transposed"

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def out_length(self) -> int:
        pads = self.pad_left + self.pad_right
        if self.transposed:
            return (self.length - 1) * self.stride + self.span - pads
        return (self.length + pads - self.span) // self.stride + 1

    @property
    def steps(self) -> int:
        """How many times the kernel is applied, over the whole batch."""
        return self.n * (self.length if self.transposed else self.out_length)

    @property
    def weights(self) -> int:
        return self.c_in * self.c_out // self.groups * self.kernel

    @property
    def flops(self) -> int:
        """Operations of the plain sum, whatever a strategy really spends."""
        return 2 * self.steps * self.weights

    @property
    def elements(self) -> int:
        """Values that any method must read or write."""
        return self.n * (self.c_in * self.length + self.c_out * self.out_length) + self.weights

    @property
    def options(self) -> dict[str, Any]:
        """Keyword arguments for autoconv; like a user, it leaves out the defaults."""
        options = {
            "stride": (self.stride, 1),
            "padding": ((self.pad_left, self.pad_right), (0, 0)),
            "padding_mode": (self.padding_mode, "zeros"),
            "dilation": (self.dilation, 1),
            "groups": (self.groups, 1),
        }
        return {key: value for key, (value, default) in options.items() if value != default}

    def data(self, dtype: DTypeLike = "float32") -> Data:
        """Seeded normal arrays, with weights scaled so that outputs are of order 1."""
        rng, dtype = np.random.default_rng(0), np.dtype(dtype)

        def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
            values = rng.standard_normal(shape, np.float64 if dtype == np.float64 else np.float32)
            if dtype.kind == "c":
                values = values + 1j * rng.standard_normal(shape)
            return (values * (100 if dtype.kind == "i" else scale)).astype(dtype, copy=False)

        rows, columns = (self.c_in, self.c_out) if self.transposed else (self.c_out, self.c_in)
        scale = (self.c_out / self.weights) ** 0.5
        w = normal(rows, columns // self.groups, self.kernel, scale=scale)
        b = normal(self.c_out) if self.bias else None
        return Data(normal(self.n, self.c_in, self.length), w, b)

    def prepare(self, data: Data, **extra: Any) -> Any:
        prepare = autoconv.prepare_transpose if self.transposed else autoconv.prepare
        return prepare(data.w, data.b, **self.options, **extra)

    def call(self, data: Data, prepared: bool = False, **extra: Any) -> Callable[..., np.ndarray]:
        """autoconv's call on this data, with every argument bound."""
        if prepared:
            return partial(self.prepare(data, **extra), data.x)
        convolve = autoconv.conv_transpose1d if self.transposed else autoconv.conv1d
        return partial(convolve, *data, **self.options, **extra)

    def explain(self, data: Data, prepared: bool = False) -> Any:
        explain = autoconv.explain_transpose if self.transposed else autoconv.explain
        return explain(*data, **self.options, prepared=prepared)

    def pad(self, x: np.ndarray) -> np.ndarray:
        pads = (self.pad_left, self.pad_right)
        return np.pad(x, ((0, 0), (0, 0), pads), NUMPY_MODES[self.padding_mode]) if any(pads) else x

    def exact(self, data: Data, positions: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """The definition, summed in `dtype`, at some positions of the output."""
        x = data.x if self.transposed else self.pad(data.x)
        x = x.reshape(self.n, self.groups, -1, x.shape[-1])
        w = data.w.astype(dtype).reshape(self.groups, -1, *data.w.shape[1:])
        offsets = np.arange(self.kernel) * self.dilation
        y = np.empty((self.n, self.c_out, len(positions)), dtype)
        for i, position in enumerate(positions):
            if self.transposed:
                source, phase = np.divmod(position + self.pad_left - offsets, self.stride)
                hit = (phase == 0) & (source >= 0) & (source < self.length)
                sums = np.einsum("ngik,giok->ngo", x[..., source[hit]], w[..., hit])
            else:
                window = x[..., position * self.stride :][..., : self.span : self.dilation]
                sums = np.einsum("ngik,goik->ngo", window.astype(dtype), w)
            y[..., i] = sums.reshape(self.n, -1)
        return y if data.b is None else y + data.b[:, None]

    def checker(self, data: Data) -> Callable[[Any], bool]:
        """A test of an output: every row, at both ends and at some positions between."""
        inner = np.random.default_rng(0).integers(self.out_length, size=14)
        positions = np.unique([0, *inner, self.out_length - 1])
        expected = self.exact(data, positions, np.result_type(data.x, np.float64))
        shape = (self.n, self.c_out, self.out_length)
        return lambda y: y.shape == shape and close(np.asarray(y)[..., positions], expected)


def close(result: np.ndarray, expected: np.ndarray) -> bool:
    """Loose enough for any order of summing, tight enough to catch a lower precision."""
    tolerance = {"float16": 1e-2, "float32": 2e-4, "complex64": 2e-4}.get(result.dtype.name, 1e-11)
    if result.shape != expected.shape:
        return False
    return bool(np.abs(result - expected).max() <= tolerance * np.abs(expected).max())


def require(right: bool, what: object) -> None:
    if not right:
        raise SystemExit(f"autoconv's output is wrong on {what}")
