"""`gpuodt doctor`: what works on this machine, and how to get the rest."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np
import typer

from gpuodt.backends import choose_backend
from gpuodt.backends.cuda import CudaBackend, devices
from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.cuda.resident import size_text
from gpuodt.backends.cuda.seam import CompilerError
from gpuodt.backends.numpy import NumpyBackend
from gpuodt.backends.protocol import BackendError, BitsetBackend, Stop, Sweep
from gpuodt.cli.console import DEVICE_FAILED
from gpuodt.data.bitsets import Bitsets, pack

Build = Callable[[Bitsets, int], BitsetBackend]

_CUDA_13_DRIVER, _CUDA_12_DRIVER, _CUDA_13_CAPABILITY = 580, 525, 7.5
# The fused kernels, then counts that are stored and split over rows.
_TUNINGS = Tuning(), Tuning(fuse_chunks=0, slice_chunks=1)


def doctor() -> None:
    """Report on each back end. Only a failed self-test is an error: a missing GPU is not."""
    _say("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    _say("NumPy", np.__version__)
    passed = [_report_cpu(), _report_cuda()]
    if not all(passed):
        raise typer.Exit(DEVICE_FAILED)


def _say(label: str, text: str) -> None:
    print(f"{label:<10} {text}", flush=True)


def _cause(error: BackendError) -> str:
    return str(error).removesuffix(devices.WAY_OUT).rstrip()


def _report_cpu() -> bool:
    def build(data: Bitsets, min_leaf: int) -> BitsetBackend:
        return choose_backend("cpu", data, min_leaf, 4, None, None)

    try:
        with closing(build(*next(_problems()))) as backend:
            _say("CPU", f"{backend.kernels}, {backend.streams} of {os.cpu_count()} threads")
    except BackendError as error:
        _say("CPU", str(error))
        return True
    return _self_test([build])


def _report_cuda() -> bool:
    runtime = devices.runtime
    try:
        driver = runtime.driver()
        versions, count = driver.versions(), driver.count()
    except devices.NoGpu as error:
        _say("GPU", str(error))
        return True
    except BackendError:
        _say("CuPy", f"cannot run: {runtime.failure}" if runtime.installed() else "not installed")
        _advise()
        return True
    for label, version in versions.items():
        _say(label, version)
    passed = True
    for number in range(count):
        try:
            (device,) = runtime.open((number,))
        except BackendError as error:
            _say(f"GPU {number}", _cause(error).removeprefix(f"GPU {number} "))
            # The driver has answered, so only a compiler's failure calls for installing anything.
            if isinstance(error.__cause__, CompilerError):
                _advise_cupy(driver.cuda_version() >= 13000, driver.card(number).capability / 10)
            passed = False
            continue
        card = device.card
        _say(f"GPU {number}", f"{card.name}, sm_{card.capability}, {size_text(card.memory_bytes)}")
        short = "; __popc for short covers" if device.mma else ""
        _say("Kernels", devices.COUNTING[device.mma] + short)
        passed &= _self_test([partial(CudaBackend, devices=(number,), tuning=t) for t in _TUNINGS])
    return passed


def _advise() -> None:
    found = _ask_nvidia_smi()
    if found is None:
        _say("Driver", "no NVIDIA driver answers, so fits run on the CPU")
        _say("For a GPU", f"install a driver, {_CUDA_13_DRIVER} or later, then:")
        _say("", devices.INSTALL_LINE.format(13))
        return
    name, version, capability = found
    _say("Driver", f"{version}, {name}")
    if version < _CUDA_12_DRIVER:
        _say("Needed", f"a driver numbered {_CUDA_12_DRIVER} or later")
    _advise_cupy(version >= _CUDA_13_DRIVER, capability)


def _advise_cupy(driver_runs_cuda_13: bool, capability: float) -> None:
    major = 13 if driver_runs_cuda_13 and capability >= _CUDA_13_CAPABILITY else 12
    if devices.installed():
        _say("Remove", "pip uninstall cupy cupy-cuda12x cupy-cuda13x")
    _say("Install", devices.INSTALL_LINE.format(major))


def _ask_nvidia_smi() -> tuple[str, int, float] | None:
    """The first card's name, driver series and compute capability, without CuPy's help."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return None
    query = [program, "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
        name, version, capability = answer.stdout.splitlines()[0].rsplit(", ", 2)
        return name, int(version.split(".")[0]), float(capability)
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None


def _problems() -> Iterator[tuple[Bitsets, int]]:
    rng = np.random.default_rng(0)
    for n_rows, n_classes, min_leaf in ((700, 2, 1), (700, 3, 4), (50, 2, 1), (50, 3, 2)):
        answers = rng.integers(256, size=(n_rows, 2), dtype=np.uint8)
        yield pack(answers, 16, rng.integers(n_classes, size=n_rows), n_classes), min_leaf


def _answers(build: Build, data: Bitsets, min_leaf: int) -> list[np.ndarray]:
    width = data.n_tests + 1
    root, tests = np.ones((1, 1), np.int32), np.arange(width, dtype=np.int32)[None]
    n_tests, n_rows = np.array([[width], [data.n_rows]], np.int32)
    job = Sweep(root, tests, n_tests, n_rows, 4, 0, width, sized=True)
    with closing(build(data, min_leaf)) as backend:
        return [*backend.survey(root + 2), *backend.sweep(job, Stop())]


def _self_test(builds: list[Build]) -> bool:
    try:
        for problem in _problems():
            expected = _answers(NumpyBackend, *problem)
            for build in builds:
                if not all(map(np.array_equal, _answers(build, *problem), expected)):
                    raise BackendError("its answers differ from NumPy's")
    except BackendError as error:
        _say("Self-test", f"FAILED: {_cause(error)}")
        return False
    _say("Self-test", "passed: the same answers as NumPy")
    return True
