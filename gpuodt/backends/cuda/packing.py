"""Zeros and ones that are already on a GPU come to the host as bits."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda import devices
from gpuodt.backends.cuda.lane import Lane, blocks, ceil_div
from gpuodt.backends.cuda.resident import size_text
from gpuodt.backends.cuda.seam import Buffer
from gpuodt.backends.cuda.signatures import Matrix
from gpuodt.backends.protocol import BackendError


def pack_on_device(X: Any) -> NDArray[np.uint8] | None:
    """`np.packbits(X, axis=1, bitorder="little")` of a device matrix, or None if it is not 0/1.

    X is read where it lies. To wrap it in a CuPy array would copy it to the current device.
    """
    driver = devices.runtime.driver()
    interface = X.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if len(shape) != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {shape}.")
    if dtype.kind not in "biuf" or not dtype.isnative or interface.get("mask") is not None:
        return None
    rows, columns = shape
    packed = np.empty((rows, ceil_div(columns, 8)), np.uint8)
    if not packed.size:
        return packed
    try:
        number = driver.locate(X)
    except (RuntimeError, MemoryError) as error:
        raise BackendError(f"The GPU array cannot be read: {error}.") from error

    size = dtype.itemsize
    one = int(np.ones(1, dtype).view(f"u{size}")[0])
    magnitude = 2 ** (8 * size - 1) - 1 if dtype.kind == "f" else -1
    down, across = interface.get("strides") or (columns * size, size)
    values = Buffer(interface["data"][0], number, X)
    matrix = Matrix(values, down, across, one, magnitude, rows, columns, size)

    def pack(lane: Lane) -> NDArray[np.uint8] | None:
        lane.stream.synchronize_device()  # the caller's own streams may still be writing X
        other = np.zeros(1, np.int32)
        bits, flag = lane.allocate(packed.nbytes), lane.zeros(other.nbytes)
        lane.launch("pack_bits", (blocks("pack_bits", packed.size), 1, 1), matrix, bits, flag)
        lane.download(flag, other)
        if other[0]:
            return None
        lane.download(bits, packed)
        return packed

    (device,) = devices.runtime.open((number,))
    try:
        return device.run(pack)
    except MemoryError:
        raise BackendError(
            f"Packing X needs {size_text(packed.nbytes)} more on GPU {number}. Free some, or pass "
            "a NumPy array."
        ) from None
