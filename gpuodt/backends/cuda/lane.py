"""A stream with its pinned buffer: the checked way to put work on a device."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.seam import Buffer, Card, Grid, Stream
from gpuodt.backends.cuda.signatures import KERNELS, Encoded, encode

MAX_GRID_YZ = 65535
STAGING_BYTES = 16 << 20
FETCH_BYTES_PER_SECOND = 3e9  # from the device into a fresh array


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def blocks(kernel: str, threads: int) -> int:
    """The blocks that give `kernel` that many threads."""
    return ceil_div(threads, KERNELS.data[kernel].threads)


class Lane:
    """Serves one thread at a time. What it allocates lives at least until `drain`."""

    def __init__(self, stream: Stream, card: Card) -> None:
        self.stream, self.card = stream, card
        with stream.activate():
            self._staging = stream.pinned(STAGING_BYTES)
        self._staged = 0  # the bytes of `_staging` that queued uploads may still read
        self._is_idle = True  # nothing has been queued since the last wait
        self._held: list[Buffer] = []
        self._encoded: Encoded = {}

    def allocate(self, nbytes: int) -> Buffer:
        self._held.append(self.stream.allocate(max(nbytes, 1)))
        return self._held[-1]

    def zeros(self, nbytes: int) -> Buffer:
        buffer = self.allocate(nbytes)
        self.clear(buffer, nbytes)
        return buffer

    def clear(self, buffer: Buffer, nbytes: int) -> None:
        self._is_idle = False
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
            self._is_idle = False
            self.stream.copy_in(buffer.address + at, staged)
            self._staged += len(piece)
        return buffer

    def upload_all(self, *arrays: NDArray[Any]) -> list[Buffer]:
        """Small arrays as 32-bit integers, in one copy."""
        whole, starts = self.upload(np.concatenate(arrays, axis=None)), [0]
        for array in arrays[:-1]:
            starts.append(starts[-1] + 4 * array.size)
        return list(map(whole.after, starts))

    def download(self, buffer: Buffer, *outs: NDArray[Any]) -> None:
        """Wait for the stream, and fill arrays that lie one after another in the buffer."""
        if not all(out.flags.c_contiguous for out in outs):
            raise ValueError("A download needs a contiguous array.")
        left, staged = sum(out.nbytes for out in outs), self._staging[:0]
        for out in outs:
            target = out.reshape(-1).view(np.uint8)
            while len(target):
                if not len(staged):
                    # The stream is ordered, so queued uploads read these bytes before this writes.
                    staged, self._is_idle = self._staging[:left], False
                    self.stream.copy_out(staged, buffer.address)
                    self.synchronize()
                    buffer, left = buffer.after(len(staged)), left - len(staged)
                count = min(len(target), len(staged))
                target[:count] = staged[:count]
                target, staged = target[count:], staged[count:]

    def launch(self, kernel: str, grid: Grid, *arguments: Any, shared: int = 0) -> None:
        # CuPy would run an empty grid as one block.
        if min(grid) < 1 or grid[0] >= 2**31 or max(grid[1:]) > MAX_GRID_YZ:
            raise ValueError(f"{kernel} cannot run on a grid of {grid}.")
        if shared > self.card.shared_bytes:
            raise ValueError(f"{kernel} asks for {shared} bytes of shared memory.")
        encoded = encode(kernel, arguments, self.card.number, self._encoded)
        self._is_idle = False
        self.stream.launch(kernel, grid, KERNELS.data[kernel].threads, shared, encoded)

    def synchronize(self) -> None:
        if not self._is_idle:
            self.stream.synchronize()
        self._staged, self._is_idle = 0, True

    def drain(self) -> None:
        """Wait until nothing runs, then let go of the buffers."""
        try:
            self.synchronize()
        finally:
            self._held.clear()
            self._encoded.clear()
