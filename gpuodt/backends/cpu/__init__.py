"""The Numba back end. Importing it imports Numba; kernels compile when first called."""

from importlib import import_module
from pkgutil import walk_packages

from numba.extending import is_jitted

from gpuodt.backends import compiling
from gpuodt.backends.cpu.backend import CpuBackend
from gpuodt.backends.cpu.sums.absolute import compiled_deviations
from gpuodt.backends.cpu.sums.backend import CpuSums

__all__ = ["CpuBackend", "CpuSums", "compiled_deviations"]


def _supervise_kernels() -> None:
    """No compile of this package is charged to a time limit, or holds up Ctrl-C."""
    modules = [import_module(found.name) for found in walk_packages(__path__, f"{__name__}.")]
    values = [value for module in modules for value in vars(module).values()]
    for kernel in set(filter(is_jitted, values)):
        compiling.supervise(kernel)


_supervise_kernels()
