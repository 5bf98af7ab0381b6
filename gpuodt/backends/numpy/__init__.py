"""The NumPy back end, which needs no compiler. It also runs objectives written in Python."""

from gpuodt.backends.numpy.backend import NumpyBackend, NumpySums
from gpuodt.backends.numpy.by_rows import RowsBackend
from gpuodt.backends.numpy.cuts import NumpyCuts

__all__ = ["NumpyBackend", "NumpyCuts", "NumpySums", "RowsBackend"]
