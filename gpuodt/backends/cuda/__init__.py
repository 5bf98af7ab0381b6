"""The CUDA back end. Importing it does not import CuPy."""

from gpuodt.backends.cuda.backend import CudaBackend
from gpuodt.backends.cuda.cuts import CudaCuts
from gpuodt.backends.cuda.devices import installed
from gpuodt.backends.cuda.packing import pack_on_device
from gpuodt.backends.cuda.shares import CudaShares
from gpuodt.backends.cuda.sums import CudaSums

__all__ = ["CudaBackend", "CudaCuts", "CudaShares", "CudaSums", "installed", "pack_on_device"]
