"""The lattice in Numba. It has its own folder, so that its cache and the sweeps' stay apart."""
