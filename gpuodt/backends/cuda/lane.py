"""A stream with its pinned buffer: the checked way to put work on a device."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.seam import Buffer, Card, Grid, Stream
from gpuodt.backends.cuda.signatures import KERNELS, encode

MAX_GRID_YZ = 65535
STAGING_BYTES = 16 << 20
FETCH_BYTES_PER_SECOND = 3e9  # from the device into a fresh array


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def blocks(kernel: str, threads: int) -> int:
    """The blocks that give `kernel` that many threads."""
    return ceil_div(threads, KERNELS[kernel].threads)


class Lane:
    """Serves one thread at a time. What it allocates lives at least until `drain`."""

    def __init__(self, stream: Stream, card: Card) -> None:
        self.stream, self.card = stream, card
        with stream.activate():
            self._staging = stream.pinned(STAGING_BYTES)
        self._staged = 0  # the bytes of `_staging` that queued uploads may still read
        self._held: list[Buffer] = []

    def allocate(self, nbytes: int) -> Buffer:
        self._held.append(self.stream.allocate(max(nbytes, 1)))
        return self._held[-1]

    def zeros(self, nbytes: int) -> Buffer:
        buffer = self.allocate(nbytes)
        self.clear(buffer, nbytes)
        return buffer

    def clear(self, buffer: Buffer, nbytes: int) -> None:
        self.stream.clear(buffer.address, nbytes)

    def upload(self, array: NDArray[Any], dtype: type = np.int32) -> Buffer:
        source = np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)
        buffer = self.allocate(len(source))
        for at in range(0, len(source), len(self._staging)):
            piece = source[at : at + len(self._staging)]
            if self._staged + len(piece) > len(self._staging):
                self.synchronize()
            staged = self._staging[self._staged : self._staged + len(piece)]
            staged[:] = piece
            self.stream.copy_in(buffer.address + at, staged)
            self._staged += len(piece)
        return buffer

    def download(self, buffer: Buffer, out: NDArray[Any]) -> None:
        """Wait for the stream, and fill `out`."""
        if not out.flags.c_contiguous:
            raise ValueError("A download needs a contiguous array.")
        target = out.reshape(-1).view(np.uint8)
        for at in range(0, len(target), len(self._staging)):
            piece = target[at : at + len(self._staging)]
            # The stream is ordered, so queued uploads have read the buffer before this writes it.
            self.stream.copy_out(self._staging[: len(piece)], buffer.address + at)
            self.synchronize()
            piece[:] = self._staging[: len(piece)]

    def launch(self, kernel: str, grid: Grid, *arguments: Any, shared: int = 0) -> None:
        # CuPy would run an empty grid as one block.
        if min(grid) < 1 or grid[0] >= 2**31 or max(grid[1:]) > MAX_GRID_YZ:
            raise ValueError(f"{kernel} cannot run on a grid of {grid}.")
        if shared > self.card.shared_bytes:
            raise ValueError(f"{kernel} asks for {shared} bytes of shared memory.")
        encoded = encode(kernel, arguments, self.card.number)
        self.stream.launch(kernel, grid, KERNELS[kernel].threads, shared, encoded)

    def synchronize(self) -> None:
        self.stream.synchronize()
        self._staged = 0

    def drain(self) -> None:
        """Wait until nothing runs, then let go of the buffers."""
        try:
            self.synchronize()
        finally:
            self._held.clear()
