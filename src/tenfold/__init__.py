"""A lazy tensor engine: NumPy code in, fused native kernels out."""
