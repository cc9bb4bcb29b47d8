"""Layers that own their weights, and so pack and transform them only once."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .arguments import Integer, Padding, arrays, describe, describe_transposed
from .functional import apply
from .lazy import cached_property
from .problem import PADDING_MODES
from .runtime.memory import aligned_empty
from .specification import Layer
from .strategies.base import Weights

if TYPE_CHECKING:
    from .network.layer_stream import LayerStreamings
    from .network.stream import Stream


def _own_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.size, array.dtype.newbyteorder("=")).reshape(array.shape)
    copy[...] = array
    return copy


class Prepared:
    """A layer made by `prepare` or `prepare_transpose`. It is thread-safe and can be pickled."""

    def __init__(self, layer: Layer, weight: np.ndarray, bias: np.ndarray | None) -> None:
        self._layer = layer
        self._weights = Weights(_own_copy(weight), None if bias is None else _own_copy(bias))

    def __call__(self, input: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """Apply the layer to an input of any batch size and length."""
        weights = self._weights
        return apply(self._layer, input, weights.weight, weights.bias, out, weights)

    @cached_property
    def _streamings(self) -> "LayerStreamings":
        from .network.layer_stream import LayerStreamings  # here, to keep start-up short

        return LayerStreamings(self._layer, self._weights)

    def stream(self) -> "Stream":
        """Start applying the layer to a signal that arrives in chunks."""
        return self._streamings.stream()

    def __reduce__(self) -> tuple[Any, ...]:
        # Only public arguments: packed forms are for one CPU, and internals for one release.
        layer, weights = self._layer, self._weights
        options = {
            name: getattr(layer, name)
            for name in ("stride", "padding", "dilation", "groups", "strategy")
        }
        if layer.transposed:
            make = partial(prepare_transpose, **options, output_padding=layer.output_padding)
        else:
            make = partial(prepare, **options, padding_mode=PADDING_MODES[layer.mode])
        return make, (weights.weight, weights.bias)

    def __repr__(self) -> str:
        layer = self._layer
        kind = "transposed convolution" if layer.transposed else "convolution"
        return f"<prepared {kind}, {layer.dtypes[0]} weights of shape {layer.weight_shape}>"


def prepare(
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integer = 1,
    padding: Padding = 0,
    dilation: Integer = 1,
    groups: Integer = 1,
    *,
    padding_mode: str = "zeros",
    strategy: str | None = None,
) -> Prepared:
    """Make a layer that computes `conv1d` with a copy of these weights.

    The weights are packed at the first call that needs them in a given form, and then kept.

    Examples
    --------
    >>> layer = prepare([[[1.0, 1.0]]], padding="causal")
    >>> layer([[1.0, 2.0, 3.0]])
    array([[1., 3., 5.]])
    """
    w, b = arrays(weight, bias)
    layer = describe(w, b, stride, padding, dilation, groups, padding_mode, None, strategy, True)
    return Prepared(layer, w, b)


def prepare_transpose(
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integer = 1,
    padding: Padding = 0,
    output_padding: Integer = 0,
    groups: Integer = 1,
    dilation: Integer = 1,
    *,
    strategy: str | None = None,
) -> Prepared:
    """Make a layer that computes `conv_transpose1d` with a copy of these weights."""
    w, b = arrays(weight, bias)
    layer = describe_transposed(
        w, b, stride, padding, output_padding, groups, dilation, strategy, True
    )
    return Prepared(layer, w, b)
