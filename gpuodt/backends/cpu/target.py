"""Which instructions the kernels are compiled for, and how they are compiled and cached."""

from __future__ import annotations

import hashlib
import os
import platform
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core import codegen, config

from gpuodt.backends.numba_cache import cached


class Flavour(NamedTuple):
    name: str
    vector_bytes: int
    # AVX2 has no vector popcount, but looks up 4 bits in one instruction. The others count 8.
    rows_per_byte: int


_FLAVOURS = {
    "avx512": Flavour("AVX-512 vector popcount", 64, 8),
    "avx2": Flavour("AVX2 table popcount", 32, 4),
    "neon": Flavour("NEON vector popcount", 16, 8),
    "portable": Flavour("portable popcount", 16, 8),
}


def _choose() -> Flavour:
    features = config.CPU_FEATURES
    found = (codegen.get_host_cpu_features() if features is None else features).split(",")
    # Every 64-bit Arm processor has NEON, but LLVM does not report it on every system.
    if features is None and platform.machine().lower() in ("aarch64", "arm64"):
        found.append("+neon")
    needs = {"avx512": "+avx512bitalg", "avx2": "+avx2", "neon": "+neon"}
    best = next((name for name, feature in needs.items() if feature in found), "portable")
    # Only "avx2" names a machine instruction. LLVM compiles the others for any processor, so the
    # tests can ask for them anywhere.
    asked = os.environ.get("GPUODT_CPU_KERNELS", best)
    if asked not in _FLAVOURS or (asked == "avx2" and "+avx2" not in found):
        raise ImportError(f"GPUODT_CPU_KERNELS={asked} does not name kernels that run here")
    if config.DISABLE_JIT:
        raise ImportError("NUMBA_DISABLE_JIT is set")
    return _FLAVOURS[asked]


FLAVOUR = _choose()

# The kernels allocate nothing, so they need no reference counting.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_IMPORT = re.compile(rb"^from gpuodt\.backends\.cpu([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def inner(function: Callable[..., Any]) -> Any:
    """A function that only other kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


def inline(function: Callable[..., Any]) -> Any:
    """The same, for one whose vectors must stay in registers."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def entry(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. It compiles on first use, and is cached on disk if it can be."""
    # Numba notices changes to the function's own file only, so its name carries the rest.
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename))}"
    return cached(numba.njit(function, **_OPTIONS))


@cache
def _digest(source: Path) -> str:
    """Of a file, the flavour, and every file of this package that it imports, directly or not."""
    text = source.read_bytes()
    digest = hashlib.sha256(repr(FLAVOUR).encode() + text)
    for dotted, names in _IMPORT.findall(text):
        place = Path(__file__).parent.joinpath(*dotted.decode().split("."))
        modules = [place / name for name in re.findall(r"\w+", names.decode())]
        for module in modules if place.is_dir() else [place]:
            if module.with_suffix(".py").exists():
                digest.update(_digest(module.with_suffix(".py")).encode())
    return digest.hexdigest()[:12]
