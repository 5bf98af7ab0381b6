"""The Numba back end. Importing it imports Numba; kernels compile when first called."""

from gpuodt.backends.cpu.backend import CpuBackend, CpuSums
from gpuodt.backends.cpu.sums.absolute import compiled_deviations

__all__ = ["CpuBackend", "CpuSums", "compiled_deviations"]
