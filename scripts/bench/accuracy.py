"""Each strategy's rounding error beside PyTorch's."""

from typing import Annotated

import numpy as np
from typer import Option

from .layer import Layer
from .options import Dtypes, Float
from .peers import INSTALLED, PEERS
from .report import console, progress, show

LAYERS = [
    Layer(1, 80, 384, 1000, 3),
    Layer(1, 1024, 64, 500, 3),
    Layer(1, 128, 128, 1000, 7),
    Layer(1, 64, 64, 2000, 11),
    Layer(1, 32, 32, 2000, 39),
    Layer(1, 64, 64, 2000, 31, groups=64),
    Layer(1, 1, 1, 12_000, 4001),
]


def accuracy(
    dtype: Dtypes = None,
    variants: Annotated[bool, Option(help="A row for each candidate, not each family.")] = False,
) -> None:
    """The largest error on normal data, in eps times the output's standard deviation."""
    for precision in dtype or Float:
        if np.finfo(np.longdouble).eps >= np.finfo(precision.value).eps:
            console.print(f"This platform has no type wider than {precision} for a reference.")
            continue
        errors = [_errors(layer, precision.value, variants) for layer in progress(LAYERS)]
        names = sorted({name for column in errors for name in column})
        rows = [
            [name, *(f"{e[name]:.1f}" if name in e else None for e in errors)] for name in names
        ]
        columns = [">" + str(layer).replace("_", "\n") for layer in LAYERS]
        title = f"Largest error in {precision}, in eps times the output's standard deviation"
        show(title, ["strategy", *columns], rows)


def _errors(layer: Layer, dtype: str, variants: bool) -> dict[str, float]:
    data = layer.data(dtype)
    wide = np.float64 if dtype == "float32" else np.longdouble
    exact = layer.exact(data, np.arange(layer.out_length), wide)
    unit = np.finfo(dtype).eps * exact.std()
    calls = {name: layer.call(data, strategy=name) for name in layer.explain(data).candidates}
    if "torch" in INSTALLED:
        calls["PyTorch"] = PEERS["torch"].build(layer, data)
    errors: dict[str, float] = {}
    for name, call in calls.items():
        key = name if variants else name.partition(":")[0]
        error = np.abs(np.asarray(call()) - exact).max() / unit
        errors[key] = float(np.maximum(error, errors.get(key, 0)))  # keeps a NaN
    return errors
