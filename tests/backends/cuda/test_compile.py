"""NVRTC and ptxas on every kernel. They need no GPU."""

import importlib.util
import os
import re
import shutil
import subprocess
from functools import cache
from typing import NamedTuple

import pytest

from gpuodt.backends.cuda import sources
from gpuodt.backends.cuda.signatures import KERNELS, layout
from tests.emulator import unavailable
from tests.emulator.planted import BUGS

FILES = sorted({signature.file for signature in KERNELS.values()})
ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")


def others(*capabilities):
    return [pytest.param(each, marks=pytest.mark.other_targets) for each in capabilities]


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes
    log: str


@cache
def compiled(file, capability):
    try:
        from cupy.cuda import nvrtc

        version = nvrtc.getVersion()
    except (ImportError, RuntimeError, OSError) as error:
        unavailable(f"compiling the kernels needs CuPy and NVRTC: {error}")
    if capability >= 100 and version < (12, 8):
        unavailable(f"NVRTC {version} predates sm_{capability}")
    program = nvrtc.createProgram(sources.read(file), file, [], [])
    options = [*sources.OPTIONS, *ADDED_BY_CUPY, f"-arch=sm_{capability}", "--ptxas-options=-v"]
    # With a driver present, NVRTC may answer from its cache, and then ptxas reports nothing.
    options += ["--no-cache"] if version >= (12, 9) else []
    try:
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        ptx, cubin = nvrtc.getPTX(program), nvrtc.getCUBIN(program) + b"\0"
        return Compiled(ptx.decode(), cubin, nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


def parameter_sizes(ptx):
    sizes = {}
    for name, listed in re.findall(r"\.entry (\w+)\((.*?)\)", ptx, re.S):
        found = re.findall(r"\.param .*?\.[usbf](\d+) .*?_param_\d+(?:\[(\d+)\])?", listed)
        sizes[name] = [int(bits) // 8 * int(count or 1) for bits, count in found]
    return sizes


@pytest.mark.parametrize("capability", [90, *others(75, 80, 120)])
def test_kernels_compile_cleanly_with_the_declared_parameters(capability):
    found = {}
    for file in FILES:
        assert "warning" not in compiled(file, capability).log
        found |= parameter_sizes(compiled(file, capability).ptx)
    assert found == {
        name: [layout(kind).itemsize for kind in signature.parameters]
        for name, signature in KERNELS.items()
        if ("mma" not in name or capability in (80, 90)) and ("int8" not in name or capability > 75)
    }


@pytest.mark.parametrize("capability", [90, *others(80)])
def test_no_kernel_spills(capability):
    log = "".join(compiled(file, capability).log for file in FILES)
    pattern = r"for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes"
    found = {name: tuple(map(int, sizes)) for name, *sizes in re.findall(pattern, log)}
    assert found == dict.fromkeys(KERNELS, (0, 0, 0))


@pytest.mark.parametrize("capability", [90, *others(75, 80, 120)])
@pytest.mark.parametrize(
    "file", ["sum_select.cu", "sum_finish.cu", "cuts.cu", "lattice.cu", "histograms_sums.cu"]
)
def test_no_operation_on_doubles_may_be_fused(file, capability):
    """ptxas contracts only those that name no rounding mode."""
    found = re.findall(r"\b(?:add|sub|mul|div|fma|mad)[.\w]*\.f64", compiled(file, capability).ptx)
    assert set(found) == {"add.rn.f64", "mul.rn.f64", "div.rn.f64"}


def nvdisasm():
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else []

    folders = [os.path.join(root, "cu13", "bin") for root in roots]
    return shutil.which("nvdisasm", path=os.pathsep.join([*folders, os.environ["PATH"]]))


@pytest.mark.parametrize("capability", [90, *others(80, 120)])
@pytest.mark.parametrize("file", ["count.cu", "fused.cu"])
def test_sass_holds_each_kernels_own_mma(file, capability, tmp_path):
    (tmp_path / "kernels.cubin").write_bytes(compiled(file, capability).cubin)
    if nvdisasm() is None:
        unavailable("reading SASS needs nvdisasm: pip install nvidia-cuda-nvdisasm")
    sass = subprocess.check_output([nvdisasm(), "-c", tmp_path / "kernels.cubin"], text=True)
    _, *parts = re.split(r"^\.text\.(\w+):$", sass, flags=re.M)
    assert len(parts) >= 4
    for name, code in zip(*[iter(parts)] * 2, strict=True):
        assert ("BMMA.168256.AND.POPC" in code) == ("mma" in name)
        assert ("IMMA.16832.U8.U8" in code) == ("int8" in name)


def test_every_source_is_compiled():
    assert sorted(path.name for path in sources.folder().glob("*.cu")) == FILES


@pytest.mark.parametrize("name", BUGS)
def test_planted_bug_still_fits_the_source(name):
    file, right, _ = BUGS[name]
    assert (sources.folder() / file).read_text().count(right) == 1
