"""Measure the reference table for this instruction set, and put it in tuning_cache/.

Run it on an idle machine. AUTOCONV_ISA=avx2 makes the AVX2 table on a CPU that has more.
"""

import os
import shutil
import tempfile

BUCKETS = 2432  # more than a user waits for

# Where these are set they slow NumPy, which would count against im2col.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AUTOCONV_CACHE_DIR"] = folder
        import autoconv
        from autoconv.table.storage import reference_path
        from autoconv.tuning import search

        search.FULL_BUCKETS = BUCKETS
        result = autoconv.tune(budget=540)
        print(result)
        print("Wrote", shutil.copy(result.path, reference_path()))


if __name__ == "__main__":
    main()
