"""The Numba kernels for every cut."""

from gpuodt.backends.cpu.cuts.backend import CpuCuts, compiled_survey

__all__ = ["CpuCuts", "compiled_survey"]
