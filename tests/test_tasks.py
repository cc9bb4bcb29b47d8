"""How plans divide their work."""

import pytest
from problems import make, shape_id

import autoconv
from autoconv.runtime.threads import pool


@pytest.fixture
def many_threads():
    usual = autoconv.get_num_threads()
    autoconv.set_num_threads(64)
    yield
    autoconv.set_num_threads(usual)


@pytest.mark.parametrize(
    ("shape", "options", "strategy"),
    [
        ((1, 80, 384, 3000, 3), {}, "winograd"),
        ((1, 256, 256, 3000, 7), {}, "spectral"),
        ((1, 512, 1024, 250, 1), {}, "direct:time"),
        ((1, 512, 512, 3000, 31), {"groups": 512}, "direct:time"),
        ((1, 1024, 4096, 3, 2), {}, "direct:dot"),
        ((1, 1, 1, 2_000_000, 1001), {}, "fft"),
    ],
    ids=shape_id,
)
def test_a_batch_of_one_has_work_for_64_threads(
    shape, options, strategy, many_threads, monkeypatch
):
    case, asked_for = make(shape, **options), []
    monkeypatch.setattr(pool, "workers", 0)
    monkeypatch.setattr(pool, "grow", asked_for.append)  # the threads at hand do all the shares
    result = case.run(strategy)
    assert asked_for[-1] == 63
    autoconv.set_num_threads(1)
    assert abs(result - case.run("direct:time")).max() < 1e-4 * result.std()
