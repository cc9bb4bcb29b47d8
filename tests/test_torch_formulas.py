"""The importers' NumPy formulas, against PyTorch's operators."""

import numpy as np
import pytest

from autoconv.importing import formulas as f

torch = pytest.importorskip("torch")
F = torch.nn.functional

# Ours and PyTorch's, of a signal with six channels and four vectors of positive parameters.
PAIRS = {
    "relu": (lambda x, *_: f.relu(x), lambda x, *_: F.relu(x)),
    "leaky": (lambda x, *_: f.leaky_relu(x, 1.5), lambda x, *_: F.leaky_relu(x, 1.5)),
    "prelu": (lambda x, w, *_: f.leaky_relu(x, w[:, None]), lambda x, w, *_: F.prelu(x, w)),
    "elu": (lambda x, *_: f.elu(x, 0.7), lambda x, *_: F.elu(x, 0.7)),
    "celu": (lambda x, *_: f.celu(x, 0.7), lambda x, *_: F.celu(x, 0.7)),
    "selu": (lambda x, *_: f.selu(x), lambda x, *_: F.selu(x)),
    "gelu": (lambda x, *_: f.gelu(x), lambda x, *_: F.gelu(x)),
    "gelu_tanh": (lambda x, *_: f.gelu_tanh(x), lambda x, *_: F.gelu(x, approximate="tanh")),
    "silu": (lambda x, *_: f.silu(x), lambda x, *_: F.silu(x)),
    "softplus": (lambda x, *_: f.softplus(x * 99), lambda x, *_: F.softplus(x * 99)),
    "mish": (lambda x, *_: f.mish(x), lambda x, *_: F.mish(x)),
    "softsign": (lambda x, *_: f.softsign(x), lambda x, *_: F.softsign(x)),
    "hard_sigmoid": (lambda x, *_: f.hard_sigmoid(x), lambda x, *_: F.hardsigmoid(x)),
    "hard_swish": (lambda x, *_: f.hard_swish(x), lambda x, *_: F.hardswish(x)),
    "glu": (lambda x, *_: f.glu(x), lambda x, *_: F.glu(x, 1)),
    "batch": (lambda x, *p: f.batch_norm(x, *p, 0.1), lambda x, *p: F.batch_norm(x, *p, eps=0.1)),
    "instance": (
        lambda x, w, b, *_: f.instance_norm(x, w, b, 0.1),
        lambda x, w, b, *_: F.instance_norm(x, None, None, w, b, eps=0.1),
    ),
    **{
        f"group{n}": (
            lambda x, w, b, *_, n=n: f.group_norm(x, n, w, b, 0.1),
            lambda x, w, b, *_, n=n: F.group_norm(x, n, w, b, 0.1),
        )
        for n in (1, 2, 6)
    },
    "crop": (lambda x, *_: f.pad(x, -2, 3, value=7), lambda x, *_: F.pad(x, (-2, 3), value=7)),
    "channels": (lambda x, *_: f.pad(x, 1, -2, axis=1), lambda x, *_: F.pad(x, (0, 0, 1, -2))),
    "reflect": (
        lambda x, *_: f.pad(x, 3, -1, "reflect"),
        lambda x, *_: F.pad(x, (3, -1), "reflect"),
    ),
    "nearest": (lambda x, *_: f.upsample_nearest(x, 3), lambda x, *_: F.interpolate(x, None, 3)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_formula_equals_pytorchs_operator(name, dtype, rng):
    arrays = [3 * rng.standard_normal((2, 6, 20)), *rng.uniform(0.5, 2, (4, 6))]
    arrays = [array.astype(dtype) for array in arrays]
    ours, theirs = PAIRS[name]
    got, expected = ours(*arrays), theirs(*map(torch.from_numpy, arrays)).numpy()
    assert got.dtype == dtype
    tolerance = 1e-5 if dtype == np.float32 else 1e-9  # PyTorch's softplus is linear from 20
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def test_batch_norm_keeps_small_differences_from_a_large_mean():
    x = np.float32(1e5) + np.arange(8, dtype=np.float32).reshape(1, 1, 8) / 128
    y = f.batch_norm(x, np.float32([1e5]), np.float32([9e-4]), None, None, 0)
    np.testing.assert_allclose(y.ravel(), np.arange(8) / 128 / 0.03, rtol=1e-6)
