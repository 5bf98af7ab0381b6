"""All that the host code asks of a GPU. CuPy implements it, and so does the tests' emulator.

A full device raises `MemoryError`, from whichever call meets it. Any other failure of a device
raises `RuntimeError`. Only a `Stream` opens a context, and only on its own device.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Grid = tuple[int, int, int]


class CompilerError(RuntimeError):
    """The kernels cannot be built for a device, which is a fault of the installation."""


class Card(NamedTuple):
    number: int
    name: str
    capability: int  # 90 for sm_90
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    memory_bytes: int


class Buffer(NamedTuple):
    """Device memory, which stays allocated as long as `owner` lives."""

    address: int
    device: int | None
    owner: object

    def after(self, nbytes: int) -> Buffer:
        return Buffer(self.address + nbytes, self.device, self.owner)


NULL = Buffer(0, None, None)


class Stream(Protocol):
    """An ordered queue on one device. Copies, clears and launches return before they are done."""

    def activate(self) -> AbstractContextManager[object]:
        """Bind the calling thread to this stream. The other methods need that.

        This and `Driver.stream` leave the stream's device as the thread's current one.
        """

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int) -> Buffer: ...

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        """Host memory, page-locked if the system allows. Copies go from and to slices of it."""

    def copy_in(self, address: int, source: NDArray[np.uint8]) -> None: ...

    def copy_out(self, target: NDArray[np.uint8], address: int) -> None: ...

    def clear(self, address: int, nbytes: int) -> None: ...

    def load(self, kernel: str) -> None:
        """Compile a kernel now, and not at its first launch."""

    def launch(
        self, kernel: str, grid: Grid, threads: int, shared: int, arguments: tuple[Any, ...]
    ) -> None:
        """Run a kernel of `signatures.KERNELS`, on arguments that `signatures.encode` made."""

    def synchronize(self) -> None: ...

    def synchronize_device(self) -> None:
        """Wait for every stream of the device, those of other libraries too."""


class Driver(Protocol):
    def count(self) -> int: ...

    def current(self) -> int:
        """The calling thread's current device, which is 0 until it chooses one."""

    def card(self, number: int) -> Card: ...

    def stream(self, number: int, urgent: bool) -> Stream: ...

    def locate(self, array: Any) -> int:
        """The device that holds the caller's array."""

    def cuda_version(self) -> int:
        """The newest CUDA that the driver runs: 12040 for 12.4."""

    def versions(self) -> dict[str, str]: ...
