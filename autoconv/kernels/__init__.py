"""Source of the compiled code. Only `layouts` and `bilinear` import without numba."""
