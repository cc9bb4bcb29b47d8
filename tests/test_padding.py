"""Every candidate pads as `numpy.pad` does, in the mode that only filters ask for too."""

import numpy as np
import pytest
from problems import Case, make, shape_id

from autoconv import dispatch
from autoconv.problem import SYMMETRIC, Problem


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 2, 1, 3), {}),
        ((1, 2, 3, 2, 5), {}),
        ((1, 1, 1, 7, 40), {}),
        ((2, 3, 3, 50, 7), {"stride": 2}),
        ((1, 16, 16, 19, 3), {"dilation": 3}),
        ((1, 16, 16, 9, 4), {"groups": 16, "stride": 3}),
    ],
    ids=shape_id,
)
def test_symmetric_padding(shape, options):
    case, (batch, c_in, c_out, length, taps) = make(shape, **options), shape
    groups, widths = options.get("groups", 1), (45, 38)
    padded = Case(np.pad(case.x, ((0, 0), (0, 0), widths), "symmetric"), case.w, case.bias, options)
    p = Problem(
        *(batch, groups, c_in // groups, c_out // groups, length, padded.blank().shape[2], taps),
        *(options.get("stride", 1), options.get("dilation", 1), widths[0], SYMMETRIC),
    )
    for strategy in dispatch.applicable(p):
        plan, y = strategy.plan(p, 1), padded.blank()
        plan.run(case.x, plan.pack(case.w, case.bias), y)
        padded.check(y, strategy.name)
