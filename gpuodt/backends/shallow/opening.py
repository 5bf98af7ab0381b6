"""The choice among the back ends for shallow fits."""

from __future__ import annotations

from contextlib import suppress

from gpuodt.backends.numpy.shallow import NumpyShallow
from gpuodt.backends.protocol import BackendError
from gpuodt.backends.shallow.protocol import ShallowBackend
from gpuodt.data.threads import thread_count

# Starting CUDA takes about a second, and a core does this many steps in a few.
_SMALL_JOB = 3e9


def open_shallow(
    name: str, steps: float, n_jobs: int | None, devices: tuple[int, ...] | None
) -> ShallowBackend:
    """The named back end, or for "auto" the best that works for so many `steps` in all."""
    if name == "cuda" or (name == "auto" and steps > _SMALL_JOB * thread_count(n_jobs)):
        from gpuodt.backends.cuda.shallow import CudaShallow

        with suppress(() if name == "cuda" else BackendError):  # type: ignore[arg-type]
            return CudaShallow(devices)
    if name == "numpy":
        return NumpyShallow()
    try:
        from gpuodt.backends.cpu.shallow.backend import CpuShallow
    except (ImportError, OSError) as error:
        raise BackendError(f"The cpu back end needs a working Numba ({error}).") from error
    return CpuShallow(n_jobs)
