"""What plans promise: enough tasks, packed forms that others can use, and bounded memory."""

from itertools import product

import numpy as np
import pytest
from problems import make, shape_id

import autoconv
from autoconv import dispatch
from autoconv.problem import Problem
from autoconv.runtime.threads import pool
from autoconv.strategies.repair import Repair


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


@pytest.mark.parametrize("c_in", [1, 5])
def test_plans_with_equal_packing_can_use_each_others_weights(c_in):
    case = make((2, c_in, 4, 300, 64))
    strided = np.concatenate([case.w, np.nan * case.w], axis=-1)[..., :64]
    p = Problem(2, 1, c_in, 4, 300, 237, 64)
    short = p._replace(batch=1, length=65, outputs=2)
    packers, runners = ([s.plan(q, 1) for s in dispatch.applicable(q)] for q in (short, p))
    for packer, runner in product(packers, runners):
        if packer.packing == runner.packing:
            y = case.blank()
            runner.run(case.x, packer.pack(strided, case.bias), y)
            case.check(y, f"{packer} for {runner}")


def test_no_candidate_pads_the_whole_span_of_a_huge_dilation():
    x, w = np.arange(100, dtype=np.float32).reshape(2, 50), np.ones((1, 2, 3), np.float32)
    options = {"dilation": 2**30, "padding": "same"}
    for strategy in autoconv.explain(x, w, **options).candidates:
        y = autoconv.conv1d(x, w, **options, strategy=strategy)
        np.testing.assert_allclose(y[0], x.sum(axis=0), 1e-4, err_msg=strategy)


def test_an_interrupted_repair_leaves_its_marks_readable(monkeypatch, rng):
    def interrupted(self, x, weight, bias, finite, marks, y):
        raise KeyboardInterrupt(marks)

    monkeypatch.setattr(Repair, "run", interrupted)
    x = np.where(np.arange(999) == 500, np.inf, 1)[None]
    with pytest.raises(KeyboardInterrupt) as caught:
        autoconv.conv1d(x, rng.standard_normal((1, 1, 3)), strategy="winograd:4")
    (marks,) = caught.value.args
    assert marks.flags.owndata and marks.any()
