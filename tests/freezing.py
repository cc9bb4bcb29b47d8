"""What the tests of `freeze` share."""

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn


class Model(nn.Module):
    """`function(self, *inputs)` as a module in evaluation mode, with `parts` as its attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def norm(channels, kind=nn.BatchNorm1d):
    """With parameters and statistics that all matter."""
    module = kind(channels)
    with torch.no_grad():
        for tensor in module.weight, module.bias, module.running_mean, module.running_var:
            tensor.uniform_(0.5, 1.5)
    return module


def assert_close(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        assert_close(list(got.values()), list(expected.values()))
    elif isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, torch.Tensor) and expected.is_floating_point():
        tolerance = 2e-5 if expected.dtype == torch.float32 else 1e-12
        peak = float(expected.nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
        torch.testing.assert_close(got, expected, rtol=0, atol=tolerance * peak, equal_nan=True)
    else:
        torch.testing.assert_close(got, expected, rtol=0, atol=0)


@torch.no_grad()
def check(frozen, model, *args, **kwargs):
    assert_close(frozen(*args, **kwargs), model(*args, **kwargs))


def programs(module, method="forward"):
    return [each for some in vars(module)[method].programs.values() for each in some]


def assert_fused_whole(frozen, captures=1):
    report = frozen.explain()
    assert "PyTorch" not in str(report) and not report.eager, report
    assert report.regions == captures, report
