"""Layers that release 0.1.0 pickled still load, with their weights and options.

The files hold `values` as weights and bias, with the options below, in pickle's protocol 4.
They stand for users' files, so they are never made again.
"""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from reference import check, expect

from autoconv import Conv1d, Prepared

FORWARD = {"stride": 2, "dilation": 3, "groups": 2}
TRANSPOSED = {"stride": 3, "padding": (2, 1), "output_padding": 1, "groups": 2, "dilation": 4}
LAYERS = {
    "prepared": (
        Prepared,
        (6, 2, 5),
        np.float32,
        FORWARD | {"padding": (4, 1), "padding_mode": "reflect"},  # and strategy="direct"
    ),
    "prepared-transposed": (Prepared, (4, 3, 5), np.float64, TRANSPOSED | {"transposed": True}),
    "conv1d": (
        Conv1d,
        (6, 2, 5),
        np.float32,
        FORWARD | {"padding": "causal", "padding_mode": "replicate"},
    ),
}


def values(shape, dtype):
    return ((np.arange(math.prod(shape)) * 7 % 23 - 11) / 8).astype(dtype).reshape(shape)


@pytest.mark.parametrize("name", LAYERS)
def test_pickle_of_an_earlier_release(name, rng):
    kind, weight_shape, dtype, options = LAYERS[name]
    layer = pickle.loads((Path(__file__).parent / "data" / f"{name}-0.1.0.pickle").read_bytes())
    assert type(layer) is kind
    x = rng.standard_normal((2, 4, 90), dtype)
    check(layer(x), expect(x, values(weight_shape, dtype), values((6,), dtype), **options), name)
