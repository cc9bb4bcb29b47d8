"""The buckets that `autoconv tune` measures.

A full grid would take days, so these are seeded draws from the kinds of layer that people run, at
sizes of up to a few milliseconds. Kinds take turns, so any prefix is a fair sample.
"""

import math
import random
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

from ..problem import ceil_div
from ..table.buckets import Bucket

MOST_PRODUCTS = 1.2e9  # of the plain sum, with long kernels counted as 48 taps
MOST_ELEMENTS = 6e6
CHANNELS_LAST_SHARE = 0.3  # of the buckets
ONE_SIDED_SHARE = 0.05  # have only the input so, and as many only the output


class _Draws(random.Random):
    def size(self, low: float, high: float) -> int:
        """Evenly on a logarithmic scale."""
        return int(math.exp(self.uniform(math.log(low), math.log(high + 1))))

    def channels(self, low: int, high: int) -> int:
        size = self.size(low, high)
        return size if size < 12 or self.random() < 0.4 else 8 * round(size / 8)

    def sometimes(self, chance: float, low: int, high: int) -> int:
        return self.size(low, high) if self.random() < chance else 1


Sizes = dict[str, int]  # channels are those of one group


def _dense(d: _Draws) -> Sizes:
    c_in = d.channels(12, 768)
    kernel = d.choice([2, 3, 3, 3, 4, 5, 5, 7, 7, 9, 11, d.size(8, 64), d.size(8, 64)])
    return {
        "c_in": c_in,
        "c_out": d.channels(max(8, c_in // 4), min(1024, 4 * c_in)),
        "kernel": kernel,
        "outputs": d.size(30, 40_000),
        "dilation": d.sometimes(0.25, 2, 128),
        "groups": d.sometimes(0.08, 2, 16),
    }


def _dilated(d: _Draws) -> Sizes:
    """The deep layers of a WaveNet or a TCN, whose residues fill whole vectors."""
    kernel, c_in = d.choice([2, 3, 3, 3, 5, 7, 7, 11]), d.channels(16, 256)
    dilation = d.choice([2 ** d.randint(4, 10), 2 ** d.randint(4, 10), d.size(16, 1024)])
    sizes = {"c_in": c_in, "c_out": d.channels(c_in // 2, 2 * c_in), "kernel": kernel}
    return sizes | {"dilation": dilation, "outputs": d.size(2 * kernel * dilation, 60_000)}


def _strided(d: _Draws) -> Sizes:
    stride = d.choice([2, 2, 2, 3, 4, 4, 5, 8])
    kernel = d.choice([3, 2 * stride, 2 * stride, d.size(2, 48)])
    return _dense(d) | {"stride": stride, "kernel": kernel, "dilation": 1}


def _transposed(d: _Draws) -> Sizes:
    phases, sizes = d.choice([2, 2, 3, 4, 5, 8]), _dense(d)
    c_out = phases * d.channels(1, sizes["c_in"])
    kernel = d.choice([1, 2, 2, 2, 3, 4])
    sizes |= {"interleave": phases, "c_out": c_out, "kernel": kernel, "dilation": 1}
    return sizes | {"outputs": d.size(2, 20_000)}


def _pointwise(d: _Draws) -> Sizes:
    return _dense(d) | {"kernel": 1, "dilation": 1, "outputs": d.size(2, 20_000)}


def _depthwise(d: _Draws) -> Sizes:
    return {
        "groups": d.channels(1, 1536),
        "kernel": d.size(2, 130),
        "outputs": d.size(1, 30_000),
        "stride": d.sometimes(0.2, 2, 4),
        "dilation": d.sometimes(0.2, 2, 32),
    }


def _thin(d: _Draws) -> Sizes:
    few, many = d.size(1, 8), d.channels(1, 512)
    c_in, c_out = (few, many) if d.random() < 0.65 else (many, few)
    return _depthwise(d) | {"groups": 1, "c_in": c_in, "c_out": c_out, "outputs": d.size(50, 2e5)}


def _framed(d: _Draws) -> Sizes:
    """Spectrograms and resamplers: one channel, and a stride near the kernel's length."""
    stride = d.size(2, 512)
    sizes = {"c_out": d.size(1, 1024), "stride": stride, "kernel": int(stride * d.uniform(1, 8))}
    return sizes | {"outputs": d.size(2, 20_000)}


def _long(d: _Draws) -> Sizes:
    kernel = d.choice([d.size(48, 1000), d.size(48, 1000), d.size(1000, 500_000)])
    channels = d.choice(
        [
            {},
            {"groups": d.channels(2, 512)},
            {"c_out": d.size(2, 64)},
            {"c_in": d.size(2, 96), "c_out": d.size(1, 96)},
        ]
    )
    options = {"stride": d.sometimes(0.1, 2, 8), "dilation": d.sometimes(0.1, 2, 4)}
    return channels | options | {"kernel": kernel, "outputs": d.size(max(100, kernel // 8), 1e6)}


def _short(d: _Draws) -> Sizes:
    """Steps of a stream, and other calls with few outputs."""
    sizes = {"c_in": d.channels(1, 512), "c_out": d.channels(1, 512), "kernel": d.size(1, 16)}
    return sizes | {"outputs": d.size(1, 64), "stride": d.sometimes(0.25, 2, 4)}


def _heavy(d: _Draws) -> Sizes:
    """The deep end of a model, where the weights outgrow the cache and the signal."""
    sizes = d.choice([_dense, _strided, _transposed])(d)
    c_in = d.channels(256, 1024)
    c_out = d.channels(c_in // 2, c_in) * sizes.get("interleave", 1)
    outputs = d.choice([d.size(1, 64), d.size(64, 4000), d.size(64, 4000)])
    return sizes | {"c_in": c_in, "c_out": c_out, "outputs": outputs, "n": 1, "groups": 1}


def _tiny(d: _Draws) -> Sizes:
    sizes = {"c_in": d.size(1, 8), "c_out": d.size(1, 8), "kernel": d.size(1, 12)}
    return sizes | {"outputs": d.size(1, 300), "n": d.size(1, 1000)}


def _weight_gradient(d: _Draws) -> Sizes:
    sizes = d.choice([_dense, _thin, _depthwise])(d)
    return sizes | {
        "n": sizes.get("c_in", 1),
        "c_in": d.sometimes(0.5, 2, 32),
        "kernel": d.size(100, 30_000),
        "outputs": sizes["kernel"],
        "dilation": d.sometimes(0.2, 2, 4),
    }


KINDS: tuple[Callable[[_Draws], Sizes], ...] = (
    *(_dense, _thin, _depthwise, _long, _short, _dense, _strided, _transposed, _tiny),
    *(_dense, _thin, _long, _pointwise, _depthwise, _dilated, _framed, _weight_gradient),
    *(_heavy, _strided),
)


def _draw(d: _Draws, kind: Callable[[_Draws], Sizes], dtype: str, threads: int) -> Bucket:
    while True:
        sizes = dict.fromkeys(("c_in", "c_out", "stride", "dilation", "groups", "interleave"), 1)
        sizes |= {"n": d.sometimes(0.45, 2, 64)} | kind(d)
        pairs, results = (
            sizes["groups"] * sizes["c_in"] * sizes["c_out"],
            sizes["n"] * sizes["outputs"],
        )
        sizes["c_in"] *= sizes["groups"]
        sizes["c_out"] *= sizes["groups"]
        span = (sizes["kernel"] - 1) * sizes["dilation"] + 1
        padded = sizes["outputs"] > 8 and sizes["outputs"] * 4 > span and d.random() < 0.6
        length = (sizes["outputs"] - 1) * sizes["stride"] + (1 if padded else span)
        taps = min(
            sizes["kernel"], 48 * sizes["stride"] + ceil_div(sizes["kernel"], sizes["outputs"])
        )
        elements = sizes["n"] * sizes["c_in"] * (length + span) + results * sizes["c_out"]
        scale = (2 if dtype == "float64" else 1) / (2 if kind is _heavy else 1)
        if (
            scale * pairs * results * taps <= MOST_PRODUCTS
            and scale * (elements + 2 * pairs * sizes["kernel"]) <= MOST_ELEMENTS
        ):
            fields: dict[str, Any] = {**sizes, "length": length, "dtype": dtype}
            return Bucket(**fields, threads=threads)


def standard_buckets(threads: int) -> Iterator[Bucket]:
    """An endless sequence, the same on every machine but for the number of threads."""
    draws = _Draws(0)
    usual, double = ("float32", threads), ("float64", threads)
    classes = usual, double, ("float32", 1), usual, ("float64", 1), usual, double, ("float32", 1)
    for kind, (dtype, count) in zip(cycle(KINDS), cycle(classes)):
        bucket = _draw(draws, kind, dtype, count)
        if kind is not _weight_gradient and (luck := draws.random()) < CHANNELS_LAST_SHARE:
            # One channel lies the same either way. Mostly both arrays have the layout.
            inward = bucket.c_in > 1 and luck > ONE_SIDED_SHARE
            outward = (
                bucket.c_out > bucket.interleave and luck < CHANNELS_LAST_SHARE - ONE_SIDED_SHARE
            )
            bucket = bucket._replace(channels_last_input=inward, channels_last_output=outward)
        yield bucket
