"""Source of the compiled code. Only records, `bilinear` and `coefficients` import without numba."""
