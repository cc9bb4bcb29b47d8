"""Source of the compiled code. Only `records` and `bilinear` import without numba."""
