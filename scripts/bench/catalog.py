"""Where layers come from: a CSV file, or a seeded generator."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import typer

from .layer import Layer

CSV = Path(__file__).parent.parent / "layers.csv"
KINDS = ("dense", "pointwise", "thin", "small", "long", "transposed")


def read_layers(file: Path = CSV) -> list[Layer]:
    with file.open(newline="", encoding="utf-8") as lines:
        return [
            Layer(**{f.name: f.type(row[f.name]) for f in fields(Layer) if f.name in row})
            for row in csv.DictReader(lines)
        ]


def matches(text: str, patterns: str) -> bool:
    return any(pattern in text for pattern in patterns.split(","))


def select(layers: Iterable[Layer], kind: str = "", name: str = "") -> list[Layer]:
    chosen = [layer for layer in layers if matches(layer.kind, kind) and matches(str(layer), name)]
    if not chosen:
        raise typer.BadParameter(f"no layer matches the kind {kind!r} and the name {name!r}")
    return chosen


def random_layers(count: int, seed: int, kinds: Sequence[str], flops: float = 3e9) -> list[Layer]:
    """Shapes with odd channel counts and lengths, taking the kinds in turn."""
    rng = np.random.default_rng(seed)
    layers: list[Layer] = []
    while kinds and len(layers) < count:
        layer = _draw(rng, kinds[len(layers) % len(kinds)])
        # Long kernels go through transforms, which spend far less than the plain sum.
        limit = flops * (4 if layer.kind == "long" else 1)
        if layer.out_length > 0 and layer.flops <= limit and layer.elements <= flops / 400:
            layers.append(layer)
    return layers


def _draw(rng: np.random.Generator, kind: str) -> Layer:
    def size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def odd(low: int, high: int) -> int:
        return size(low, high) | 1

    def pick(*values: int) -> int:
        return int(rng.choice(values))

    n, c_in, c_out, length = pick(1, 1, 1, 2, 4, 16), odd(24, 512), odd(24, 512), odd(100, 30_000)
    kernel, stride, dilation, groups = 1, 1, 1, 1
    if kind == "dense":
        kernel, stride = pick(3, 3, 3, 4, 5, 5, 7, 7, 9, 11, 16, 31), pick(1, 1, 1, 2)
        dilation = pick(1, 1, 1, 2, 3, 8) if stride == 1 else 1
    elif kind == "transposed":
        stride = pick(1, 2, 2, 4, 5, 8)
        kernel, length = 2 * stride + pick(0, 0, 1), odd(10, 10_000)
    elif kind == "small":
        n, c_in, c_out, length, kernel = (
            pick(1, 1, 4),
            odd(1, 64),
            odd(1, 64),
            odd(1, 100),
            size(2, 9),
        )
    elif kind in ("thin", "long"):
        few = odd(1, 4)
        if kind == "thin":
            kernel, stride, length = size(3, 63), pick(1, 1, 1, 2, 4), odd(300, 100_000)
        else:
            kernel, c_in, c_out = size(64, 20_000), odd(3, 128), odd(3, 16)
            length = odd(max(2 * kernel, 2000), 500_000)
        depthwise, bank, mix, single = (
            (c_in, c_in, c_in),
            (few, c_out, 1),
            (c_in, few, 1),
            (1, 1, 1),
        )
        c_in, c_out, groups = (depthwise, bank, mix, single)[pick(0, 0, 1, 1, 2, 3)]
    layer = Layer(n, c_in, c_out, length, kernel, stride, dilation=dilation, groups=groups)
    pads = max(layer.span - stride, 0) * pick(0, 1, 1)
    return replace(
        layer, kind=kind, bias=pick(0, 1), pad_left=pads // 2, pad_right=pads - pads // 2
    )
