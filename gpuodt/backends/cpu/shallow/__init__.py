"""The Numba kernels for many shallow fits."""
