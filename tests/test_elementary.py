"""The elementwise kernels, on each instruction set, against NumPy in extended precision."""

import ctypes
from itertools import product

import numpy as np
import pytest
from processes import calling, run
from test_bounds import Fence

from autoconv import machine
from autoconv.runtime import linker

MOST_ULPS = 4
SAMPLES = 1 << 16
SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 2)
PI = 4 * np.arctan(np.longdouble(1))


def erf_by_series(x):
    """Its terms have one sign. From 7 on, the function is 1 to over twenty digits."""
    x = np.clip(x, -7, 7)
    total, twice_square = np.ones_like(x), 2 * x * x
    for odd in range(301, 1, -2):
        total = 1 + total * twice_square / odd
    return 2 / np.sqrt(PI) * np.exp(-x * x) * total * x


UFUNCS = (
    *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.sqrt),
    *(np.maximum, np.minimum, np.less, np.less_equal, np.equal, np.not_equal),
)
EXACT = {
    **{ufunc.__name__: ufunc for ufunc in UFUNCS},
    "copy": np.positive,
    "where": lambda a, b, c: np.where(a != 0, b, c),
    "where_positive": lambda a, b, c: np.where(a > 0, b, c),
    "leaky": lambda a, b: np.where(a > 0, a, a * b),
    "scaled_maximum": lambda a, b: np.maximum(a, a * b),
}
# NumPy's choice between two zeros differs from one CPU to another.
EITHER_ZERO = {"maximum", "minimum", "scaled_maximum"}
ROUNDED = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "erf": erf_by_series,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
}
PLAIN_VALUES = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, 2.5, np.inf, -np.inf, np.nan]


def apply(name, *operands, to=None, moving=0b111):
    to = np.empty_like(operands[0]) if to is None else to
    kernel = SIGNATURE(linker.address("operations.operation", to.itemsize, name))
    addresses = [operand.ctypes.data for operand in operands] + [None] * (3 - len(operands))
    kernel(to.ctypes.data, *addresses, moving, len(to))
    return to


def special_values(dtype):
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.smallest_normal, info.eps, info.max]
    edges = np.array([*ends, *np.log(ends), 1, 1 / info.eps, 2 / info.eps], dtype)
    near = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    return np.concatenate([near, -near, np.array(PLAIN_VALUES, dtype)])


def any_bits(dtype, rng):
    return np.frombuffer(rng.bytes(SAMPLES * dtype.itemsize), dtype)


def arguments(dtype, rng):
    """All binades, the ranges in which the functions bend, and where their reductions cancel."""
    info, signs = np.finfo(dtype), rng.choice([-1, 1], SAMPLES)
    counts = np.concatenate([np.arange(SAMPLES // 2), rng.integers(2**31, size=SAMPLES // 8)])
    parts = [
        special_values(dtype),
        any_bits(dtype, rng),
        signs * info.smallest_subnormal * 2 ** rng.uniform(0, info.nmant + 2, SAMPLES),
        signs * 2 ** rng.uniform(-info.nmant - 4, 32, SAMPLES),
        signs + rng.permutation(signs) * 2 ** rng.uniform(-info.nmant, 0, SAMPLES),
        *(rng.uniform(-reach, reach, SAMPLES) for reach in (1, 7, info.maxexp)),
        counts * PI / 2,
    ]
    return np.concatenate([part.astype(dtype) for part in parts])


def ulps(found, exact):
    """The error in units of the last place. It is infinite if a special value is wrong."""
    info, rounded = np.finfo(found.dtype), exact.astype(found.dtype)
    unit = np.spacing(np.minimum(abs(rounded), np.nextafter(info.max, 0)))
    errors = np.where(np.isfinite(rounded), abs(found - exact) / unit, np.inf)
    errors[found == rounded] = 0
    errors[np.isnan(found) | (np.signbit(found) != np.signbit(rounded))] = np.inf
    errors[np.isnan(found) & np.isnan(rounded)] = 0
    return errors


def assert_within(most, name, exact, *operands):
    errors = ulps(apply(name, *operands), exact)
    worst = errors.argmax()
    assert errors[worst] <= most, (name, [a[worst] for a in operands], errors[worst])


def check_arithmetic(dtype, rng):
    for name, reference in EXACT.items():
        values = special_values(dtype)
        arity = reference.nin if isinstance(reference, np.ufunc) else reference.__code__.co_argcount
        cases = product(values, repeat=arity)
        operands = np.array(list(cases), dtype).T.copy()
        exact = reference(*operands).astype(dtype)
        if name in EITHER_ZERO:
            np.testing.assert_array_equal(apply(name, *operands), exact, name)
        else:
            assert_within(0, name, exact, *operands)


def check_functions(dtype, rng):
    x = arguments(dtype, rng)
    for name, reference in ROUNDED.items():
        assert_within(MOST_ULPS, name, reference(x.astype(np.longdouble)), x)


def check_landmarks(dtype, rng):
    """Values that networks rely on, where 4 ulp would not do."""
    far = np.array([-np.inf, -1000, 0, 1000, np.inf], dtype)
    for name in "tanh", "erf":
        assert apply(name, far).tolist() == [-1, -1, 0, 1, 1]
    assert apply("expit", far).tolist() == [0, 0, 0.5, 1, 1]
    assert apply("expm1", far).tolist() == [-1, -1, 0, np.inf, np.inf]
    assert apply("exp", far).tolist() == [0, 0, 1, np.inf, np.inf]
    assert apply("cos", far)[2] == 1
    assert apply("log", np.ones(1, dtype)) == 0
    x = arguments(dtype, rng)
    for name in "tanh", "erf", "expit", "sin", "cos":
        assert not (abs(apply(name, x)) > 1).any(), name


def check_power(dtype, rng):
    info, base = np.finfo(dtype), abs(any_bits(dtype, rng))
    near_one = 1 + rng.uniform(-1, 1, SAMPLES) * 2 ** rng.uniform(-info.nmant, 0, SAMPLES)
    result_octaves = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, SAMPLES)
    for pair in (
        np.transpose(list(product(special_values(dtype), repeat=2))),
        (base, result_octaves / np.log2(base)),
        (near_one, result_octaves / np.log2(near_one)),
        (rng.normal(0, 3, SAMPLES), rng.integers(-40, 40, SAMPLES) / 2),
    ):
        a, b = np.array(pair, dtype, order="C")
        assert_within(MOST_ULPS, "power", a.astype(np.longdouble) ** b, a, b)


def check_operands(dtype, rng):
    """Any count, constant operands and work in place, against inaccessible pages."""
    fences, lanes = [Fence() for _ in range(4)], machine.isa().lanes(dtype.itemsize)
    for count, moving, at_end in product(range(1, 9 * lanes + 2), range(8), (False, True)):
        moves = [moving >> k & 1 for k in range(3)]
        arrays = [rng.integers(9, size=count) if m else np.full(lanes, 7) for m in moves]
        operands = [f.place(a.astype(dtype), at_end) for f, a in zip(fences, arrays, strict=False)]
        a, b, c = (array if m else array[0] for array, m in zip(arrays, moves, strict=True))
        fresh = fences[3].place(np.zeros(count, dtype), at_end)
        for to in fresh, operands[moves.index(1)] if moving else fresh:
            found = apply("where_positive", *operands, to=to, moving=moving)
            assert (found == np.where(a > 0, b, c)).all()


def check_neighbours(dtype, rng):
    """A result has the same bits wherever it lies, and whatever lies beside it."""
    x = rng.choice(arguments(dtype, rng), 300)
    for name in ROUNDED:
        alone = [apply(name, x[i : i + 1])[0] for i in range(len(x))]
        np.testing.assert_array_equal(apply(name, x), alone, name)


def check_all(isa, dtype_name):
    assert machine.isa().name == isa
    checks = check_arithmetic, check_functions, check_landmarks, check_power
    with np.errstate(all="ignore"):
        for check in *checks, check_operands, check_neighbours:
            check(np.dtype(dtype_name), np.random.default_rng(0))
    print("checked")


@pytest.mark.parametrize("isa", machine.runnable_isas())
def test_every_operation(isa, dtype):
    assert "checked" in run(calling(check_all, isa, dtype.name), AUTOCONV_ISA=isa).stdout


def test_operations_compile_for_neon(dtype):
    from autoconv.kernels.operations import FORMULAS
    from autoconv.runtime.compiler import compile_kernel

    assert set(FORMULAS) == {*EXACT, *ROUNDED, "power"}
    for name in FORMULAS:
        neon = machine.ISAS["neon"]
        assert compile_kernel("operations.operation", (name,), dtype.itemsize, neon, "kernel")[0]
