"""The accuracy rules, for every candidate."""

import numpy as np
import pytest
import reference
from problems import DATA, Case, make, shape_id

TRANSPOSED = {"transposed": True}
SHAPES = [
    ((2, 3, 4, 250, 3), {"padding": 1}),
    ((1, 4, 6, 300, 11), {"groups": 2, "padding": "same", "padding_mode": "reflect"}),
    ((1, 2, 3, 400, 7), {"stride": 3, "padding": (4, 2)}),
    ((2, 2, 2, 300, 5), {"dilation": 4, "padding": "causal"}),
    ((1, 3, 3, 600, 39), {"groups": 3, "stride": 2, "dilation": 3}),
    ((9, 2, 2, 12, 4), {"padding": 2, "padding_mode": "circular"}),
    ((1, 1, 1, 3000, 400), {"padding": 100}),
    ((1, 2, 3, 150, 5), TRANSPOSED | {"stride": 2, "padding": 1, "output_padding": 1}),
    ((1, 4, 2, 120, 7), TRANSPOSED | {"stride": 3, "dilation": 2, "groups": 2}),
    ((1, 1, 2, 600, 201), TRANSPOSED | {"stride": 2}),
]


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize(("shape", "options"), SHAPES, ids=shape_id)
def test_awkward_data(shape, options, data, dtype):
    # Without a bias, whose share of the bound would hide errors in the quiet outputs.
    make(shape, dtype, data=data, bias=False, **options).check_all()


@pytest.mark.parametrize(("shape", "options"), SHAPES, ids=shape_id)
def test_redone_outputs_get_the_bias_once(shape, options, dtype):
    make(shape, dtype, data="mixed", **options).check_all()


@pytest.mark.parametrize(
    ("shape", "options"),
    [((2, 12, 14, 4001, 5), {"padding": 2}), ((1, 1, 1, 60_000, 130), {})],
    ids=shape_id,
)
def test_awkward_data_across_blocks_and_threads(shape, options, dtype):
    make(shape, dtype, data="mixed", bias=False, **options).check_all()


@pytest.mark.parametrize("octaves", [5, 7, 9, 11])
@pytest.mark.parametrize("kind", ["noise", "chirp", "tone", "constant"])
def test_quiet_stretch_in_a_signal_that_matches_its_filter(kind, octaves, rng):
    """Matched, the outputs are as large as peak * sum|w|, and so is a transform's error."""
    k = np.arange(700)
    w = {
        "noise": rng.standard_normal(len(k)),
        "chirp": np.cos(np.pi * k * k / (2 * len(k))),
        "tone": np.cos(2 * np.pi * k / 20),
        "constant": np.ones(len(k)),
    }[kind]
    x = np.resize(np.sign(w), 9000)
    x[4000:5200] = rng.choice([-1.01, 1.01], 1200) * 2.0**-octaves
    Case(np.float32([x]), np.float32([[w]])).check_all()


@pytest.mark.parametrize("value", [1e12, np.nan, -np.inf])
@pytest.mark.parametrize("options", [{}, {"stride": 2}, TRANSPOSED | {"stride": 2}], ids=shape_id)
def test_one_bad_sample_at_every_place_in_a_tile(value, options, dtype):
    case = make((70, 1, 2, 70, 5), dtype, bias=False, padding=2, **options)
    np.fill_diagonal(case.x[:, 0], value)
    case.check_all()


@pytest.mark.parametrize("options", [{}, TRANSPOSED | {"stride": 4}], ids=shape_id)
def test_non_finite_bias_stays_in_its_channel(options, dtype):
    case = make((1, 2, 5, 100, 3), dtype, data="inf", **options)
    case.bias[1:4] = np.nan, np.inf, -np.inf
    case.check_all()


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1, 1, 40_030, 40_000), {}),
        ((1, 1200, 1, 70, 33), {}),
        ((1, 10_000, 1, 20, 3), {}),
        ((1, 1200, 1, 40, 66), TRANSPOSED | {"stride": 2}),
    ],
    ids=shape_id,
)
def test_long_sums_of_constants(shape, options, dtype):
    """Equal terms round the same way each time, so a plain running sum drifts past rule 1."""
    make(shape, dtype, data="constant", **options).check_all()


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1024, 4, 200, 3), {}),
        ((1, 512, 3, 200, 5), {}),
        ((1, 2048, 2, 100, 1), {}),
        ((2, 16, 16, 500, 2), {}),
        ((1, 32, 8, 400, 39), {}),
        ((1, 64, 8, 600, 8), {"stride": 2, "dilation": 3, "groups": 2}),
        ((2, 8, 8, 2000, 7), {"groups": 8}),
        ((1, 1, 1, 6000, 4097), {}),
        ((1, 256, 4, 150, 8), TRANSPOSED | {"stride": 2}),
    ],
    ids=shape_id,
)
def test_error_on_normal_data(shape, options, dtype):
    case = make(shape, dtype, bias=False, **options)
    for strategy in case.strategies():
        reference.check_spread(case.run(strategy), case.expected, strategy)


@pytest.mark.parametrize("data", ["normal", "mixed"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 16, 16, 2000, 5), {"padding": 2}),
        ((1, 2, 1, 12_000, 200), {}),
        ((1, 16, 8, 1500, 8), TRANSPOSED | {"stride": 2}),
    ],
    ids=shape_id,
)
def test_same_call_gives_same_bits(shape, options, data, dtype):
    case = make(shape, dtype, data=data, **options)
    first = {strategy: case.run(strategy).tobytes() for strategy in case.strategies()}
    # In another order, so that each finds different leftovers in its scratch memory.
    assert [s for s in reversed(first) if case.run(s).tobytes() != first[s]] == []


@pytest.mark.parametrize(
    ("index", "value"),
    [(0, 1e-44), (1, 1.001), (1, np.nan), (1, np.inf), (2, -np.inf), (2, np.nan), (3, np.inf)],
)
def test_the_checker_notices_one_wrong_output(index, value):
    case = Case(np.float32([[0, 1, np.inf, np.nan]]), np.float32([[[1]]]))
    result = case.x.copy()
    case.check(result)
    result[0, index] = value
    with pytest.raises(AssertionError, match="1 of 4"):
        case.check(result)
