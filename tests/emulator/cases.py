"""Problems that between them reach every kernel variant and the edges of its tiles.

python -m tests.emulator.cases [--sanitize] [--kernels FOLDER]
    python -m tests.emulator.cases --gpu
"""

import argparse
from functools import partial
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda import CudaBackend, devices, pack_on_device
from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.cuda.signatures import KERNELS
from tests.emulator import emulated, to_device
from tests.emulator.blocks_cases import BLOCKS_CASES, check_blocks_case
from tests.emulator.cuts_cases import (
    CUTS_CASES,
    REFINEMENT_CHECKS,
    check_cuts_case,
)
from tests.emulator.histogram_cases import HISTOGRAM_CASES, check_histogram_case
from tests.emulator.lattice_cases import LATTICE_CASES, check_lattice_case
from tests.emulator.shallow_cases import SHALLOW_CASES, check_shallow_case
from tests.emulator.sums_cases import SUMS_CASES, check_sums_case
from tests.support.contract import check_backend
from tests.support.shares import check_cuda_shares

POPC = {"popc_rows": 2**30}
MMA = {"popc_rows": 0}
INT8 = MMA | {"int8": True}
STORED = {"fuse_chunks": 0}
SLICED = {"fuse_chunks": 0, "slice_chunks": 1, "slice_words": 3}
TILED = {"batch_bytes": 1}
SHORT_LAUNCHES = {"launch_seconds": 1e-12}

# name: (rows, tests, classes, minimum leaf size, depths, tuning)
CASES = {
    "one_row": (1, 3, 2, 1, (2, 3, 4), {}),
    "one_class": (40, 5, 1, 1, (2, 3, 4), {}),
    "fused_mma_signed": (600, 13, 2, 1, (2, 3, 4, 4), MMA),
    "fused_mma_classes": (600, 13, 3, 1, (2, 3, 4, 4), MMA),
    "fused_popc_signed": (257, 13, 2, 1, (2, 3, 4, 4), POPC),
    "fused_popc_classes": (257, 13, 2, 4, (2, 3, 4, 4), POPC),
    "fused_int8_signed": (600, 10, 2, 1, (2, 4), INT8),
    "fused_int8_classes": (300, 9, 3, 2, (3, 4), INT8),
    "sliced_int8": (3000, 12, 2, 1, (2, 3), SLICED | INT8),
    "fused_wide_signed": (90, 38, 2, 1, (4,), MMA),
    "fused_wide_classes": (90, 22, 4, 3, (4,), MMA),
    # An MMA is itself a warp barrier, so only __popc shows whether the tile's own barriers hold.
    "fused_wide_popc_signed": (90, 38, 2, 1, (4,), POPC),
    "fused_wide_popc_classes": (90, 22, 3, 2, (4,), POPC),
    "stored_signed": (300, 12, 2, 1, (4, 4), STORED),
    "stored_classes": (300, 12, 5, 5, (4, 4), STORED),
    "sliced_mma": (3000, 14, 2, 1, (2, 3, 4), SLICED | MMA),
    "sliced_popc": (3000, 14, 3, 2, (2, 3, 4), SLICED | POPC),
    "tiled_fused": (200, 14, 2, 1, (3, 4, 4, 4), TILED),
    "tiled_stored": (200, 14, 3, 2, (3, 4, 4, 4), TILED | STORED),
    "short_launches": (200, 14, 2, 1, (2, 3, 4, 4), SHORT_LAUNCHES),
    "short_stored_launches": (200, 14, 2, 2, (3, 4, 4), SHORT_LAUNCHES | STORED),
    "two_column_blocks": (150, 76, 2, 1, (2,), {}),
    "two_row_blocks": (150, 30, 3, 1, (3,), {}),
    "weights_signed": (9000, 5, 2, 1, (2, 3, 4), {}),
    "weights_classes": (9000, 5, 3, 40, (2, 3, 4), SLICED),
    "many_words": (17000, 20, 2, 1, (2,), {}),
    "many_classes": (300, 6, 256, 1, (2, 4), {}),
}


def check_case(name, seed=0):
    *shape, depths, tuning = CASES[name]
    (device,), tuning = devices.runtime.open(None), dict(tuning)
    has_int8 = tuning.pop("int8", False) and "int8" in devices.mmas_of(device.card)
    with mock.patch.object(device, "mma", "int8" if has_int8 else device.mma):
        check_backend(partial(CudaBackend, tuning=Tuning(**tuning)), seed, *shape, depths)


def check_packing(dtype, view):
    values = (np.random.default_rng(0).random((45, 38)) < 0.5).astype(dtype)
    expected = np.packbits(view(values) != 0, axis=1, bitorder="little")
    assert_array_equal(pack_on_device(to_device(values, view)), expected)


def check_mma_is_used():
    """The fallback to __popc would keep every answer right, and so hide a wrong MMA."""
    (device,) = devices.runtime.open(None)
    assert device.mma == devices.mmas_of(device.card)[0]


def check_all():
    print("mma_check", flush=True)
    check_mma_is_used()
    print("packing", flush=True)
    for dtype in (bool, np.int16, np.float32, np.int64):
        check_packing(dtype, lambda array: array[::-1, 1:].T)
    for name in CASES:
        print(name, flush=True)
        check_case(name)
    for name in BLOCKS_CASES:
        print(name, flush=True)
        check_blocks_case(name)
    for name in SUMS_CASES:
        print(name, flush=True)
        check_sums_case(name)
    check_cuda_shares()
    for name in CUTS_CASES:
        print(name, flush=True)
        check_cuts_case(name, seed=1)
    for check in REFINEMENT_CHECKS:
        print(check.__name__, flush=True)
        check()
    for name in LATTICE_CASES:
        print(name, flush=True)
        check_lattice_case(name)
    for name in HISTOGRAM_CASES:
        print(name, flush=True)
        check_histogram_case(name)
    for name in SHALLOW_CASES:
        print(name, flush=True)
        check_shallow_case(name)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--sanitize", action="store_true")
    parser.add_argument("--kernels")
    parser.add_argument("--gpu", action="store_true", help="run on the real device")
    options = parser.parse_args()
    if options.gpu:
        import cupy

        # Blocks of a pool hide overruns and stale reads from compute-sanitizer.
        pool = mock.Mock(wraps=cupy.get_default_memory_pool(), malloc=unpooled)
        with mock.patch.object(cupy, "get_default_memory_pool", return_value=pool):
            check_all()
    else:
        with emulated(multiprocessors=8, kernels=options.kernels, sanitize=options.sanitize) as on:
            check_all()
        assert set(on.gpus[0].launches) == set(KERNELS), "a kernel was never run"
    print("all cases passed")


def unpooled(nbytes):
    from cupy.cuda import Memory, MemoryPointer

    return MemoryPointer(Memory(nbytes), 0)


if __name__ == "__main__":
    main()
