"""No candidate touches a byte outside the user's arrays, under any instruction set.

Each array lies against an inaccessible page, so a stray access kills the process. The sweep
therefore runs in a process of its own, and names each call before making it.
"""

import ctypes
import mmap
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from problems import EDGES, make
from processes import calling, run

from autoconv import machine

PAGE = mmap.PAGESIZE
PROT_NONE = 0

# Paths that the edge sizes alone do not reach: filled padding, redone outputs, several blocks.
EXTRA = [
    *[
        ((2, 2, 3, length, 5), {"padding": (9, 6), "padding_mode": mode})
        for mode in ("reflect", "replicate", "circular")
        for length in (1, 7, 67)
    ],
    *[((2, 3, 3, length, 6), {"data": "mixed", "padding": 2}) for length in (9, 131)],
    ((1, 1, 1, 2003, 301), {"data": "mixed"}),
    ((1, 13, 15, 2001, 3), {}),
]
# Whole vectors of channels, which are read and written where they lie, up to the very ends.
CHANNELS_LAST = [
    *[((1, 16, 32, length, 3), {}) for length in (6, 8, 14, 26, 50, 290, 578)],
    *[((1, 19, 16, length, 6), {"stride": 2}) for length in (16, 28, 52, 149)],
    *[((1, 32, 32, length, 4), {"groups": 32}) for length in (4, 7, 15, 51)],
    *[((1, 16, 16, length, 3), {"dilation": 16}) for length in (48, 128, 131)],
    *[((1, 16, 16, n, 4), {"stride": 2, "transposed": True}) for n in (1, 6, 11, 47)],
]


class Fence:
    """Memory between two inaccessible pages."""

    def __init__(self, size=1 << 20):
        whole = np.frombuffer(mmap.mmap(-1, size + 2 * PAGE), np.uint8)
        mprotect = ctypes.CDLL(None).mprotect
        mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        for page in (whole[:PAGE], whole[-PAGE:]):
            assert mprotect(page.ctypes.data, PAGE, PROT_NONE) == 0
        self.memory = whole[PAGE:-PAGE]

    def place(self, array, at_end, channels_last=False):
        """A copy of the array that touches the first fence or the last."""
        if channels_last:
            return self.place(array.swapaxes(1, 2), at_end).swapaxes(1, 2)
        memory = self.memory[-array.nbytes :] if at_end else self.memory[: array.nbytes]
        placed = memory.view(array.dtype).reshape(array.shape)
        placed[...] = array
        return placed


def sweep(isa):
    assert machine.isa().name == isa
    fences = {name: Fence() for name in ("x", "w", "bias", "out")}
    problems = [problem for sizes in EDGES.values() for problem in sizes] + EXTRA + CHANNELS_LAST
    for index, (shape, options) in enumerate(problems):
        turned_too = index % 7 == 0 or (shape, options) in CHANNELS_LAST
        swaps = (False, True) if turned_too else (False,)
        for dtype in ("float32", "float64"):
            case = make(shape, dtype, **options)
            strategies, blank = case.strategies(), case.blank()
            for at_end, swap in product((False, True), swaps):
                fenced = replace(
                    case,
                    x=fences["x"].place(case.x, at_end, swap),
                    w=fences["w"].place(case.w, at_end),
                    bias=fences["bias"].place(case.bias, at_end),
                )
                for strategy in strategies:
                    print(f"{strategy} on {case}, {at_end=}, channels_last={swap}", flush=True)
                    case.check(fenced.run(strategy, out=fences["out"].place(blank, at_end, swap)))

    # Large enough for kernels to convert other dtypes, and with an odd tail.
    for dtype, at_end in product(("float16", "int16", "complex64"), (False, True)):
        case = make((2, 3, 3, 401, 3), dtype)
        print(f"{case}, {at_end=}", flush=True)
        expected = case.run()
        out = fences["out"].place(np.zeros_like(expected), at_end)
        replace(case, x=fences["x"].place(case.x, at_end)).run(out=out)
        assert np.array_equal(out, expected)


@pytest.mark.parametrize("isa", machine.runnable_isas())
def test_arrays_against_inaccessible_pages(isa):
    assert run(calling(sweep, isa), AUTOCONV_ISA=isa).stdout
