"""Seeded random networks, as plain functions, which are their own reference."""

from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from unittest import mock

import numpy as np
from scipy.special import erf, expit

import autoconv
from autoconv.network import pacing, stages, teams

SHORTEST = 12  # samples that every value keeps of the shortest input
CHANNELS = 1, 2, 3, 8, 16, 20, 32
UNARY = [
    lambda x: np.maximum(x, 0),
    lambda x: np.maximum(x, 0.1 * x),
    lambda x: np.where(x > 0, x, x * 0.2),
    lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    lambda x: 0.5 * x * (1 + erf(x / 2**0.5)),
    lambda x: x * expit(x),
    lambda x: x + np.sin(np.clip(x, -9, 9)) ** 2,
    lambda x: np.log(abs(x) + 1) - np.cos(np.tanh(x)),
    lambda x: np.sqrt(np.minimum(x * x, 9) + 1) * (x >= x),
    lambda x: -x / 3 + 0.25,
    np.tanh,
]
BINARY = [np.add, np.subtract, np.maximum, lambda a, b: a * expit(b)]


@dataclass
class Known:
    """A value of the graph, for the shortest input."""

    example: np.ndarray
    rate: Fraction


def cropped(*values):
    length = values[0].shape[-1]
    for value in values[1:]:
        length = np.minimum(length, value.shape[-1])
    return [value[..., :length] for value in values]


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1)


class RandomGraph:
    """Call it as the function. With `local`, it can be streamed."""

    def __init__(self, seed, dtype=np.float32, local=False, length=60):
        self.rng, self.dtype, self.local = np.random.default_rng(seed), dtype, local
        self.channels, self.shortest, self.steps = self.pick(CHANNELS), length, []
        self.known = [Known(np.zeros((1, self.channels, length), dtype), Fraction(1))]
        kinds = [*[self.conv] * 4, *[self.unary] * 3, *[self.binary] * 3, self.transposed]
        kinds += [self.pool, self.pad, self.cut, self.regroup, self.affine, self.matrix, self.norm]
        kinds += [self.join] + [self.whole] * (not local)
        for _ in range(self.rng.integers(3, 16)):
            self.add(self.pick(kinds))
        extra = self.rng.integers(len(self.known), size=self.pick([0, 0, 1, 2]))
        self.outputs = [len(self.known) - 1, *extra]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def normal(self, *shape, scale=1.0):
        return (scale * self.rng.standard_normal(shape)).astype(self.dtype)

    def add(self, kind):
        first = len(self.known) - 1 - self.pick([0, 0, 0, self.rng.integers(len(self.known))])
        function, rate, *others = kind(self.known[first])
        sources, rate = [first, *others], self.known[first].rate * rate
        try:
            example = function(*(self.known[source].example for source in sources))
        except ValueError:  # too short
            return
        if example.shape[-1] >= SHORTEST and rate <= 8:
            self.steps.append((function, sources))
            self.known.append(Known(example, rate))

    def __call__(self, x):
        values = [x]
        for function, sources in self.steps:
            values.append(function(*(values[source] for source in sources)))
        return tuple(values[output] for output in self.outputs)

    def input(self, batch, length):
        return self.normal(batch, self.channels, length)

    def conv(self, source):
        c_in, taps = source.example.shape[1], self.pick([1, 2, 3, 3, 5, 7, 11])
        groups = self.pick([1, 1, 1, c_in, 2 - c_in % 2])
        c_out = groups * self.pick(CHANNELS if groups == 1 else [1, 2])
        stride, dilation = self.pick([1, 1, 1, 2, 3]), self.pick([1, 1, 2, 5])
        paddings = [0, "causal", "full", (1, 4), "same" if stride == 1 or not self.local else 2]
        modes = ["zeros", "zeros", "reflect", "replicate", "zeros" if self.local else "circular"]
        weight = self.normal(c_out, c_in // groups, taps, scale=(c_in // groups * taps) ** -0.5)
        options = stride, self.pick(paddings), dilation, groups
        bias = self.pick([None, self.normal(c_out)])
        layer = autoconv.prepare(weight, bias, *options, padding_mode=self.pick(modes))
        return layer, Fraction(1, stride)

    def transposed(self, source):
        c_in, c_out, taps = source.example.shape[1], self.pick(CHANNELS), self.pick([2, 3, 4, 8])
        stride, dilation = self.pick([1, 2, 2, 4]), self.pick([1, 1, 1, 3])
        weight, padding = (
            self.normal(c_in, c_out, taps, scale=c_in**-0.5),
            self.pick([0, 1, (0, 3)]),
        )
        options = stride, padding, self.rng.integers(stride), 1, dilation
        return autoconv.prepare_transpose(weight, self.normal(c_out), *options), stride

    def pool(self, _):
        pool = self.pick([autoconv.max_pool1d, autoconv.avg_pool1d])
        size, stride, padding = self.pick([2, 3, 5]), self.pick([1, 2]), self.pick([0, 1])
        ceil_mode = self.pick([False, True])
        return lambda x: pool(x, size, stride, padding, ceil_mode=ceil_mode), Fraction(1, stride)

    def unary(self, _):
        return self.pick(UNARY), 1

    def partner(self, source, channels=None):
        fitting = [
            index
            for index, other in enumerate(self.known)
            if other.rate == source.rate and (not channels or other.example.shape[1] in channels)
        ]
        return self.pick(fitting)

    def binary(self, source):
        function, partner = self.pick(BINARY), self.partner(source, (1, source.example.shape[1]))
        return lambda a, b: function(*cropped(a, b)), 1, partner

    def join(self, source):
        return lambda a, b: np.concatenate(cropped(a, b), 1)[:, :40], 1, self.partner(source)

    def pad(self, _):
        widths = (0, 0), (0, 0), tuple(self.rng.integers(7, size=2).tolist())
        modes = [{}, {"constant_values": 0.5}, {"mode": "reflect"}, {"mode": "edge"}]
        options = self.pick(modes + [{"mode": "wrap"}] * (not self.local))
        return lambda x: np.pad(x, widths, **options), 1

    def cut(self, _):
        if self.rng.random() < 0.3:
            return lambda x: np.repeat(x, 2, -1), 2
        part = slice(self.pick([None, 1, 5]), self.pick([None, -1, -4]), self.pick([1, 1, 2]))
        return lambda x: x[..., part], Fraction(1, part.step)

    def regroup(self, source):
        channels = source.example.shape[1]
        ways = [lambda x: x[:, ::-1], lambda x: np.repeat(x[:, :5], 3, 1)]
        if channels % 2 == 0:
            ways.append(lambda x: np.multiply(*np.split(np.tanh(x), 2, 1)))
            ways.append(
                lambda x: (
                    x.reshape(x.shape[0], 2, channels // 2, -1).swapaxes(1, 2).reshape(x.shape)
                )
            )
        return self.pick(ways), 1

    def affine(self, source):
        scale, shift = self.normal(2, source.example.shape[1], 1)
        return lambda x: (x - shift) * scale + 0.5, 1

    def matrix(self, source):
        channels = source.example.shape[1]
        matrix = self.normal(self.pick(CHANNELS), channels, scale=channels**-0.5)
        return self.pick([lambda x: matrix @ x, lambda x: (x.mT @ matrix.T).mT]), 1

    def norm(self, _):
        ways = [lambda x: standardized(x, 1), lambda x: x - x.max(1, keepdims=True)]
        return self.pick(ways), 1

    def whole(self, source):
        groups = 2 - source.example.shape[1] % 2
        ways = [
            lambda x: standardized(x, -1),
            lambda x: standardized(x, (1, 2)),
            lambda x: standardized(x.reshape(x.shape[0], groups, -1), -1).reshape(x.shape),
            lambda x: x * expit(x.mean(-1)[..., None] + x.min(-1, keepdims=True)),
            lambda x: x - x[..., -1:],
            lambda x: np.concatenate([x[..., -3:], x], -1),
        ]
        return self.pick(ways), 1


@contextmanager
def short_stretches(outputs):
    """Makes a short signal go as a long one does: in many stretches, and on separate threads."""
    with (
        mock.patch.multiple(
            pacing, FEWEST_OUTPUTS=outputs, MOST_OUTPUTS=outputs, SPANS_A_STRETCH=0
        ),
        mock.patch.object(teams, "useful_threads", lambda cycles, threads: threads),
        mock.patch.object(teams, "_cycles_of_a_span", lambda extents, spans: 0),
        mock.patch.object(stages, "is_short", lambda node, tops: False),
    ):
        yield


def check_close(found, expected, eps=2000):
    """Each of a tuple's arrays, to so many eps of its largest finite value."""
    assert isinstance(found, type(expected))
    for got, wanted in zip(
        *((a,) if isinstance(a, np.ndarray) else a for a in (found, expected)), strict=True
    ):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype == bool:
            np.testing.assert_array_equal(got, wanted)
            continue
        scale = max(1, abs(wanted[np.isfinite(wanted)]).max(initial=0))
        np.testing.assert_allclose(got, wanted, 0, eps * np.finfo(wanted.dtype).eps * scale)


def streamed(stream, x, sizes):
    """Its results joined, for chunks whose sizes are drawn from sizes()."""
    parts, seen = [], 0
    while seen < x.shape[-1]:
        chunk = x[..., seen : seen + sizes()].copy()
        parts.append(stream(chunk))
        seen += chunk.shape[-1]
        chunk.fill(np.nan)  # callers reuse their buffers
    parts.append(stream.flush())
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, -1)
    return tuple(np.concatenate(each, -1) for each in zip(*parts, strict=True))
