"""The histogram sweep of `backends/histograms.py`, in Numba."""
