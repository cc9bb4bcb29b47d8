"""Test problems: seeded random ones, edge sizes, awkward data and awkward memory layouts."""

from dataclasses import dataclass, field, replace

import numpy as np
import reference

import autoconv
from autoconv.lazy import cached_property

MODES = tuple(reference.NUMPY_MODES)
NAMED_PADDINGS = ("valid", "causal", "full", "same")


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """The arguments of one call, forward or transposed."""

    x: np.ndarray
    w: np.ndarray
    bias: np.ndarray | None = None
    options: dict = field(default_factory=dict)
    transposed: bool = False

    def __repr__(self):
        form = "transposed" if self.transposed else "forward"
        bias = "no bias" if self.bias is None else "bias"
        return f"{form} {self.x.dtype} x{self.x.shape} w{self.w.shape} {bias} {self.options}"

    def run(self, strategy=None, **extra):
        function = autoconv.conv_transpose1d if self.transposed else autoconv.conv1d
        return function(self.x, self.w, self.bias, **self.options, strategy=strategy, **extra)

    def prepare(self, strategy=None):
        function = autoconv.prepare_transpose if self.transposed else autoconv.prepare
        return function(self.w, self.bias, **self.options, strategy=strategy)

    def explain(self):
        function = autoconv.explain_transpose if self.transposed else autoconv.explain
        return function(self.x, self.w, self.bias, **self.options)

    def strategies(self):
        """The dispatcher's own choice, then every candidate in an order that no table changes."""
        return [None, *sorted(self.explain().candidates)]

    def map(self, function):
        """The same problem with a function applied to each array."""
        bias = None if self.bias is None else function(self.bias)
        return replace(self, x=function(self.x), w=function(self.w), bias=bias)

    @cached_property
    def expected(self):
        return reference.expect(self.x, self.w, self.bias, self.transposed, **self.options)

    def blank(self):
        """An array for out=, filled so that an output left unwritten shows."""
        return np.full(self.expected.exact.shape, np.nan, self.expected.dtype)

    def check(self, result, label=""):
        reference.check(result, self.expected, f"{label} on {self}")

    def check_all(self):
        for strategy in self.strategies():
            result = self.run(strategy)
            self.check(result, strategy)
            # The next candidate is likely to get this memory: leave no right answers in it.
            result.fill(np.nan)


def make(shape, dtype="float32", *, transposed=False, bias=True, data="normal", seed=0, **options):
    """A problem of shape (N, C_in, C_out, F, K), with one of the kinds of DATA."""
    batch, c_in, c_out, length, taps = shape
    rng, groups = np.random.default_rng(seed), options.get("groups", 1)

    def normal(*size):
        values = rng.standard_normal(size)
        if np.dtype(dtype).kind == "c":
            values = values + 1j * rng.standard_normal(size)
        return values.astype(dtype)

    x = normal(batch, c_in, length)
    w = normal(c_in, c_out // groups, taps) if transposed else normal(c_out, c_in // groups, taps)
    if data != "normal":
        # With sum|w| at most 1, no finite input overflows the plain sum, in any order.
        w /= np.abs(w).max() * taps * (c_in // groups)
        DATA[data](rng, x, w)
    b = normal(c_out) if bias else None
    if bias and data in PLAIN_DATA:  # most are non-negative or whole too, and some are zero
        b[...] = np.where(rng.random(c_out) < 0.8, np.abs(np.rint(b)), b)
    return Case(x, w, b, options, transposed)


def _sprinkle(rng, array, *values):
    """Put each value in a random place."""
    array.flat[rng.integers(array.size, size=len(values))] = values


def _stretch(rng, x):
    """A random third of the signal, in all channels."""
    start = rng.integers(2 * x.shape[-1] // 3 + 1)
    return x[..., start : start + x.shape[-1] // 3 + 1]


def _scale(array, factor):
    array *= factor


def _near_overflow(rng, x, w):
    loud = _stretch(rng, x)
    loud[...] = np.sign(loud) * (0.9 * np.finfo(x.dtype).max)


def _huge_weights(rng, x, w):
    np.clip(x, -1, 1, out=x)
    w *= 0.9 * np.finfo(w.dtype).max


def _subnormal(rng, x, w):
    for part in (_stretch(rng, x), w.reshape(-1)[::10]):
        part *= np.finfo(x.dtype).tiny / 100


def _inf_by_zero(rng, x, w):
    _sprinkle(rng, x, np.inf, -np.inf)
    w[rng.random(w.shape) < 0.3] = 0


def _inf_weight(rng, x, w):
    _stretch(rng, x).fill(0)
    _sprinkle(rng, w, np.inf, -np.inf)


def _constant(rng, x, w):
    x.fill(0.1)
    w.fill(1 / 3)


def _mixed(rng, x, w):
    for kind in ("decay", "silence", "spikes", "nan", "inf"):
        DATA[kind](rng, x, w)


def _bump(rng, array, sigmas):
    """Gaussians along the last axis, each with its own centre, out to so many deviations."""
    centres = rng.uniform(0.3, 0.7, (*array.shape[:-1], 1))
    array[...] = np.exp(-2 * (sigmas * (np.linspace(0, 1, array.shape[-1]) - centres)) ** 2)


def _mask(rng, x, w):
    x[...], w[...] = rng.random(x.shape) < pick(rng, [0.02, 0.5, 0.99]), 1


def _one_hot(rng, x, w):
    for array in (x, w):
        letters = rng.integers(4, size=array[:, :1].shape)
        array[...] = letters == np.arange(array.shape[1])[:, None] % 4


def _spike_train(rng, x, w):
    x[...] = rng.random(x.shape) * (rng.random(x.shape) < 0.01)
    _bump(rng, w, 8)


def _distribution(rng, x, w):
    _bump(rng, x, pick(rng, [6, 14, 40]))
    _bump(rng, w, pick(rng, [3, 14]))


def _envelope(rng, x, w):
    x[...] = np.abs(x) ** 2 * 10.0 ** (-8 * (rng.random(x.shape[-1]) < 0.98))
    w[...] = np.hanning(w.shape[-1] + 1)[:-1]


def _image(rng, x, w):
    x[...] = np.clip(np.rint(40 * np.cumsum(x.real, -1)), 0, 255)
    w[...] = rng.integers(pick(rng, [-3, 0]), 4, w.shape)


def _counts(rng, x, w):
    """Whole numbers on both sides of the size up to which sums must be exact."""
    w[...] = rng.integers(-9, 10, w.shape)
    largest = 2 / np.finfo(x.dtype).eps / (5 * w[0].size)
    x[...] = np.rint(x * largest * 2 ** rng.uniform(-9, 0, (*x.shape[:-1], 1)))


def _box_on_noise(rng, x, w):
    """Only a few outputs read nothing negative, and those are tiny beside their neighbours."""
    w[...] = np.abs(w)
    quiet = _stretch(rng, x)
    quiet[...] = np.abs(quiet) * 10 ** rng.uniform(-7, 0, quiet.shape)


def _flawed(rng, x, w):
    """A few values rule out each trait, for only the outputs and rows that read them."""
    pick(rng, [_mask, _image, _spike_train])(rng, x, w)
    _sprinkle(rng, x, -1, 0.5, pick(rng, [9.97e36 / max(1, np.abs(w).sum()), np.nan, 0.25]))
    _sprinkle(rng, w, *pick(rng, [(), (-1,), (0.5,)]))


# The kinds that rules 5 and 6 are about.
PLAIN_DATA = {
    "mask": _mask,
    "one_hot": _one_hot,
    "spike_train": _spike_train,
    "distribution": _distribution,
    "envelope": _envelope,
    "image": _image,
    "counts": _counts,
    "box_on_noise": _box_on_noise,
    "flawed": _flawed,
}
# Each changes normally distributed x and w in place.
DATA = PLAIN_DATA | {
    "normal": None,
    "spikes": lambda rng, x, w: _sprinkle(rng, x, 3e2, -1e4, 1e7, -1e12, 1e20),
    "fill": lambda rng, x, w: _stretch(rng, x[0, -1]).fill(9.97e36),
    "near_overflow": _near_overflow,
    "silence": lambda rng, x, w: _stretch(rng, x).fill(0),
    "clicks": lambda rng, x, w: _scale(x, rng.random(x.shape) < 4 / x.size),
    "decay": lambda rng, x, w: _scale(x, np.logspace(0, -15, x.shape[-1])),
    "swell": lambda rng, x, w: _scale(x, np.logspace(-15, 0, x.shape[-1])),
    # Batch items, channels and dilation phases may share a vector, but never an error.
    "uneven_rows": lambda rng, x, w: _scale(x, 10 ** rng.uniform(-9, 9, (*x.shape[:2], 1))),
    "comb": lambda rng, x, w: _scale(x[..., :: rng.integers(2, 5)], 1e9),
    "subnormal": _subnormal,
    "constant": _constant,
    "nan": lambda rng, x, w: _sprinkle(rng, x, np.nan, np.nan),
    "inf": lambda rng, x, w: _sprinkle(rng, x, np.inf, -np.inf, np.inf, -np.inf),
    "inf_by_zero": _inf_by_zero,
    "nan_weight": lambda rng, x, w: _sprinkle(rng, w, np.nan),
    "inf_weight": _inf_weight,
    "huge_weights": _huge_weights,
    "tiny_weights": lambda rng, x, w: _scale(w, 1e-20),
    "mixed": _mixed,
}


def _misaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def _record_field(array):
    """Strides that are no multiple of the item size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


def _interior(array):
    """A slice of a larger array, whose NaN surroundings show if they are used."""
    return np.pad(array, 1, constant_values=np.nan)[(slice(1, -1),) * array.ndim]


def _read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def channels_last(array):
    return array if array.ndim < 2 else array.swapaxes(-1, -2).copy().swapaxes(-1, -2)


# Each gives the same values, stored in another way.
OUT_LAYOUTS = {
    "contiguous": np.ascontiguousarray,
    "channels_last": channels_last,
    "fortran": np.asfortranarray,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "every_other": lambda array: array.repeat(2, axis=-1)[..., ::2],
    "interior": _interior,
    "misaligned": _misaligned,
    "record_field": _record_field,
}
LAYOUTS = OUT_LAYOUTS | {
    "byte_swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "read_only": _read_only,
}


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def random_case(seed, *, dtype=None, transposed=None, data=None, modes=MODES, long=False):
    """A small valid problem. Whatever is left as None is drawn too."""
    rng = np.random.default_rng(seed)

    def size(limit):
        return int((limit + 1) ** rng.random())  # log-uniform: edge cases are mostly small

    def sometimes(limit):
        return int(rng.integers(2, limit + 1)) if rng.random() < 0.35 else 1

    transposed = bool(rng.random() < 0.35) if transposed is None else transposed
    channels, most_taps, most_samples = pick(rng, [(20, 9, 120), (6, 40, 300), (2, 200, 900)])
    groups, stride, dilation, taps = sometimes(4), sometimes(6), sometimes(5), size(most_taps)
    if long:  # enough for partitions
        channels, most_samples, groups, stride = 2, 9000, min(groups, 2), min(stride, 2)
        taps = stride * int(rng.integers(512, 1500)) + int(rng.integers(stride))
    c_in, c_out = groups * size(channels), groups * size(channels)
    if rng.random() < 0.1:
        groups = c_in = c_out = size(2 * channels)
    span = reference.span(taps, dilation)
    widths = [size(span + 3) - 1 for _ in range(2)]
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    paddings = [0, widths[0], tuple(widths)]
    if transposed:
        options["padding"] = pick(rng, paddings)
        options["output_padding"] = int(rng.integers(max(stride, dilation)))
        cropped = sum(reference.pad_widths(options["padding"], 1, taps))
        shortest = 1 + max(0, -((span + options["output_padding"] - cropped - 1) // stride))
    else:
        options["padding"] = pick(rng, [*paddings, *NAMED_PADDINGS])
        options["padding_mode"] = pick(rng, modes)
        shortest = max(
            1, span - sum(reference.pad_widths(options["padding"], 1, taps, 1, dilation))
        )
    extra = size(most_samples) - 1 if rng.random() < 0.5 else int(rng.integers(most_samples))
    return make(
        (size(3), c_in, c_out, shortest + extra, taps),
        dtype or pick(rng, ["float32", "float64"]),
        transposed=transposed,
        bias=rng.random() < 0.4,
        data=data or pick(rng, DATA),
        seed=rng,
        **options,
    )


def _around(*sizes):
    return sorted({size + step for size in sizes for step in (-1, 0, 1)})


_LENGTHS = [*range(1, 15), *_around(16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)]
_CHANNELS = [*range(1, 15), *_around(16, 24, 32, 48, 64)]
_TAPS = [*range(1, 15), *_around(16, 32, 64, 128)]

# Sweeps of one size across the edges of vectors and tiles, as (shape, options of make).
EDGES = {
    "length": [((1, 2, 3, f + 2, 3), {}) for f in _LENGTHS],
    "padded_length": [((2, 2, 2, f, 7), {"padding": 3}) for f in _LENGTHS],
    "strided_length": [((1, 2, 2, f, 5), {"padding": 2, "stride": 2}) for f in _LENGTHS],
    "dilated_length": [((1, 2, 2, f, 3), {"padding": 3, "dilation": 3}) for f in _LENGTHS],
    "transposed_length": [((1, 2, 2, f, 5), {"stride": 2, "transposed": True}) for f in _LENGTHS],
    "batch": [((n, 2, 2, 7, 3), {}) for n in _CHANNELS],
    "c_in": [((1, c, 2, 21, 3), {}) for c in _CHANNELS],
    "c_out": [((1, 2, c, 21, 3), {}) for c in _CHANNELS],
    "transposed_c_out": [((1, 2, c, 9, 4), {"stride": 2, "transposed": True}) for c in _CHANNELS],
    "pointwise": [((1, 3, c, c + 2, 1), {}) for c in _CHANNELS],
    "depthwise": [((1, c, c, 19, 4), {"groups": c}) for c in _CHANNELS],
    "taps": [((1, 2, 2, k + 40, k), {}) for k in _TAPS],
    "single_output": [((1, 3, 2, k, k), {}) for k in _TAPS],
    "stride": [((1, 2, 2, 150, 8), {"stride": s}) for s in range(1, 18)],
}


def shape_id(value):
    """Readable test names for shapes and options."""
    if isinstance(value, dict):
        return ",".join(f"{name}={option}" for name, option in value.items()) or "plain"
    return "x".join(map(str, value)) if isinstance(value, tuple) else None
