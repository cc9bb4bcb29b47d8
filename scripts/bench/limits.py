"""What the machine can do at best, with the threads now set."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import autoconv

from .timing import race


def gemm_rate(dtype: str = "float32") -> float:
    """Operations a second in a large BLAS matrix product."""
    size = 1536
    a, b, out = np.random.default_rng(0).standard_normal((3, size, size)).astype(dtype)
    return 2 * size**3 / race({"gemm": lambda: np.matmul(a, b, out=out)}, rounds=8)["gemm"]


def bandwidth() -> float:
    """Bytes read and written a second, in a copy too large for the caches."""
    threads = autoconv.get_num_threads()
    arrays = np.ones((2, threads, 2**28 // threads), np.uint8)
    with ThreadPoolExecutor(threads) as pool:
        return arrays.nbytes / race({"copy": lambda: list(pool.map(np.copyto, *arrays))})["copy"]
