"""With AUTOCONV_CHECKED set, kernels test what they `require` and end the process if it fails."""

import signal

import numpy as np
from problems import channels_last, make, random_case
from processes import calling, run

from autoconv import dispatch, machine
from autoconv.problem import Problem
from autoconv.strategies.direct import DIRECT

# What small random problems seldom reach: several blocks, whole vectors of channels or residues.
LARGER = [
    ((2, 16, 32, 700, 3), {"padding": 1}),
    ((1, 19, 70, 300, 7), {"dilation": 3, "padding": 9, "padding_mode": "reflect"}),
    ((1, 16, 16, 900, 3), {"dilation": 64, "padding": 64}),
    ((1, 32, 32, 200, 4), {"groups": 32, "stride": 2}),
    ((1, 16, 16, 150, 8), {"stride": 4, "padding": 2, "transposed": True}),
]


def sweep():
    assert machine.is_checked()
    cases = [random_case(seed, dtype="float32") for seed in range(60)]
    for case in cases + [make(shape, **options) for shape, options in LARGER]:
        print(case, flush=True)
        case.check_all()
        turned = case.map(channels_last)
        for strategy in case.strategies():
            case.check(turned.run(strategy, out=channels_last(case.blank())), strategy)


def test_every_candidate_meets_the_kernels_requirements():
    assert run(calling(sweep), AUTOCONV_CHECKED="1").stdout


def run_without_outputs():
    """A stream's short window may hold no output of some phases of a transposed layer."""
    for groups in 1, 16:
        case = make((2, 16, 16, 50, 3), groups=groups)
        p = Problem(2, groups, 16 // groups, 16 // groups, 50, 48, 3, channels_last_output=1)
        for strategy in dispatch.applicable(p):
            plan, around = strategy.plan(p, 1), channels_last(case.blank())
            packed = plan.pack(case.w, case.bias)
            if plan.steps(packed):
                plan.run(case.x, packed, around[..., 9:9])
                assert np.isnan(around).all()
                print(strategy.name, flush=True)


def test_tasks_take_a_problem_without_outputs():
    ran = run(calling(run_without_outputs), AUTOCONV_CHECKED="1").stdout.split()
    assert {"loops", "direct:channels", "spectral:16:channels", "fft:2x"} <= set(ran)


def read_a_channel_too_many():
    """The memory is there, so only a requirement can tell."""
    p = Problem(1, 1, c_in=3, c_out=2, length=20, outputs=9, taps=3, stride=2)
    plan, x = DIRECT.plan(p, 1), np.ones((1, 3, 20), np.float32)
    packed = plan.pack(np.ones((2, 3, 3), np.float32), None)
    plan.run(x[:, :2], packed, np.empty((1, 2, 9), np.float32))


def test_a_broken_requirement_names_its_line():
    broken = calling(read_a_channel_too_many)
    error = run(broken, -signal.SIGABRT, AUTOCONV_CHECKED="1").stderr
    assert "lines.py" in error and "channels.last < x.shape[1]" in error
    run(broken, AUTOCONV_CHECKED="")  # the same cache serves the kernel without its test


def print_code_of_read():
    from autoconv.runtime.compiler import optimised_module

    print(optimised_module("lines.read", (), 4, machine.isa(), "read"))


def test_requirements_leave_no_code_by_default():
    checked, usual = (run(calling(print_code_of_read), AUTOCONV_CHECKED=on) for on in ("1", ""))
    assert "Py_FatalError" in checked.stdout
    assert "icmp" not in usual.stdout
