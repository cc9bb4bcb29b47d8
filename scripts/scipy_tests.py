"""Run SciPy's installed tests with autoconv's functions in place of their namesakes.

It fails if any test does, apart from those that meet a difference which docs/scipy.md lists.
Arguments go to pytest.
"""

import re
import sys
from pathlib import Path

import pytest
import scipy
import scipy.ndimage
import scipy.signal
from scipy._lib import _array_api

from autoconv import ndimage, signal

SCIPY = Path(scipy.__file__).parent
# Each file, and the pattern of its tests that call one of our functions.
TESTS = {
    "signal/tests/test_signaltools.py": (
        r"Test(FFT|OA)?Convolve:|AllFreqConvolves|longdtype|TestResample:|LinearFilter|test_lfilter"
        r"|TestCorrelate(Real|Complex)?:|correlation_lags|LFilterZI|TestFiltFilt|filtfilt_gust"
        r"|TestDecimate"
    ),
    "signal/tests/test_upfirdn.py": "",
    "signal/tests/test_savitzky_golay.py": "",
    "signal/tests/test_result_type.py": "decimate",
    "ndimage/tests/test_filters.py": (
        r"correlate|convolve|gauss|uniform|axes|modes|orders|Threading|origins|ticket|gh_"
    ),
}
# The pattern of some tests, and the listed difference that they meet.
DIFFERENCES = {
    r"TestCorrelateReal::test_rank1_.*int(8|16|32)|TestCorrelateReal::test_rank1_.*uint64": (
        "integer convolutions are int64"
    ),
    r"test_convolve_method_large_input": "a sum beyond int64 is an OverflowError",
    r"test_fft_nan": "a NaN does not spread, so nothing warns that it does",
}


class Swap:
    def pytest_configure(self) -> None:
        # The tests look functions up in this table, to mark the array libraries that they support.
        capabilities = getattr(_array_api, "xp_capabilities_table", {})
        for ours, theirs in (signal, scipy.signal), (ndimage, scipy.ndimage):
            for name in set(vars(ours)) & set(theirs.__all__) - {"windows"}:
                capabilities[getattr(ours, name)] = capabilities.get(getattr(theirs, name))
                setattr(theirs, name, getattr(ours, name))

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [
            item
            for item in items
            if re.search(TESTS[item.path.relative_to(SCIPY).as_posix()], item.nodeid)
        ]
        for item in items:
            for pattern, difference in DIFFERENCES.items():
                if re.search(pattern, item.nodeid):
                    item.add_marker(pytest.mark.xfail(reason=difference))


if __name__ == "__main__":
    options = ["-q", "-p", "no:cacheprovider", "-m", "not slow", f"--rootdir={SCIPY}"]
    files = [str(SCIPY / file) for file in TESTS]
    sys.exit(pytest.main([*options, *files, *sys.argv[1:]], plugins=[Swap()]))
