"""One fit's data on one device, uploaded once."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends import compiling
from gpuodt.backends.cuda.devices import Device
from gpuodt.backends.cuda.lane import Lane, blocks
from gpuodt.backends.cuda.plan import Planner
from gpuodt.backends.cuda.seam import Buffer
from gpuodt.backends.cuda.signatures import Channels, Data
from gpuodt.backends.protocol import BackendError, Stop
from gpuodt.data.bitsets import Bitsets

SWEEPS_PER_DEVICE = 2


class Batch(Protocol):
    @property
    def nbytes(self) -> int: ...


class OnDevice(Protocol):
    @property
    def device(self) -> Device: ...


B = TypeVar("B", bound=Batch)
T = TypeVar("T")
R = TypeVar("R", bound=OnDevice)


def size_text(nbytes: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes / 2**10:.1f} KiB"


def move_in(device: Device, upload: Callable[[Lane], T], needed: int, what: str) -> tuple[T, int]:
    """Upload if `needed` bytes are free. Returns the result, and the bytes that were free."""
    free = 0

    def work(lane: Lane) -> T:
        nonlocal free
        if (free := lane.stream.free_bytes()) < needed:
            raise MemoryError
        return upload(lane)

    try:
        return device.run(work), free
    except MemoryError:
        raise BackendError(
            f"{what} needs {size_text(needed)} on GPU {device.card.number}, which has "
            f'{size_text(free)} free. Free some, lower max_thresholds or pass backend="cpu".'
        ) from None


class Replicas(Generic[R]):
    """A copy of the data on each device. A sweep goes to whichever has a stream free."""

    def __init__(self, copies: list[R]) -> None:
        self._copies, self.streams = copies, SWEEPS_PER_DEVICE * len(copies)
        self._slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(self.streams):
            self._slots.put(slot % len(copies))

    def __getitem__(self, index: int) -> R:
        if not (copies := self._copies):
            raise BackendError("This cuda back end has been closed.")
        return copies[index]

    @contextmanager
    def for_sweep(self, stop: Stop) -> Iterator[R]:
        slot = self._slots.get()
        try:
            with compiling.heeding(stop.check):
                yield self[slot]
        finally:
            self._slots.put(slot)

    def load(self, kernels: list[str], stop: Stop) -> None:
        for copy, kernel in product(self._copies, kernels):
            stop.check()
            copy.device.load(kernel)

    def close(self) -> None:
        """Memory goes back to CuPy's pool, once the calls that still use it have returned."""
        self._copies = []


class Resident:
    """Bitsets on a device, and their weights as channels."""

    count_type: type[np.signedinteger[Any]] = np.int32  # of surveys

    def __init__(self, device: Device, data: Bitsets, planner: Planner) -> None:
        self.device, self.planner, self.tuning = device, planner, planner.tuning
        self._oversize = threading.Lock()
        # The data, and the compacted copy that a sweep of the whole table makes.
        needed = planner.data_bytes + planner.root_bytes
        self.data, free = move_in(device, partial(self._upload, data), needed, "The data")
        # The sweeps and a survey run together, and one more share is left to fragmentation.
        share = (free - planner.data_bytes) // (SWEEPS_PER_DEVICE + 2)
        self.budget = min(self.tuning.batch_bytes, share)

    def run(self, plan: Callable[[int], B], work: Callable[[B, Lane], None], urgent: bool) -> B:
        """Do the batch that `plan` makes of a memory budget, halving that until the batch fits."""
        batch = plan(self.budget)
        while True:
            # Batches that cannot shrink to their share take turns, lest they starve each other.
            turn = self._oversize if batch.nbytes > self.budget and not urgent else nullcontext()
            try:
                with turn:
                    self.device.run(partial(work, batch), urgent)
                return batch
            except MemoryError:
                failed = batch.nbytes
            self.budget = min(self.budget, failed // 2)
            batch = plan(self.budget)
            if batch.nbytes >= failed:
                raise BackendError(
                    f"The smallest batch needs {size_text(failed)} on GPU "
                    f"{self.device.card.number} besides the data, and that much is not free. Free "
                    'some, lower max_thresholds or pass backend="cpu".'
                )

    def covers(self, lane: Lane, itemsets: NDArray[np.int32], sent: Buffer | None = None) -> Buffer:
        """[itemsets, words] on the device. `sent` holds the itemsets, if they are there already."""
        count, literals = itemsets.shape
        covers, sent = lane.allocate(8 * count * self.data.words), sent or lane.upload(itemsets)
        grid = blocks("make_covers", count * self.data.words), 1, 1
        lane.launch("make_covers", grid, self.data, sent, literals, count, covers)
        return covers

    def add_up(
        self, lane: Lane, covers: Buffer, n_covers: int, columns: int, rows: Buffer
    ) -> Buffer:
        """A survey's counts, given its `rows` by class."""
        return rows

    def _upload(self, data: Bitsets, lane: Lane) -> Data:
        self._upload_channels(lane, data)
        segments = lane.upload_all(data.segment_start, data.segment_class, data.segment_weight)
        shape = data.n_words, len(data.segment_class), data.n_classes
        return Data(lane.upload(data.columns, np.uint64), *segments, *shape)

    def _upload_channels(self, lane: Lane, data: Bitsets) -> None:
        classes, weights = data.segment_class, data.segment_weight
        together = np.zeros_like(classes)
        self.unsigned = _channels(lane, together, weights, 1)
        if self.planner.signed:
            self.channels = _channels(lane, together, weights * (2 * classes - 1), 1)
        else:
            self.channels = _channels(lane, classes, weights, data.n_classes)


def _channels(
    lane: Lane, channel: NDArray[np.int32], weight: NDArray[np.int32], size: int
) -> Channels:
    """Horner's rule for each channel. Weights are signed powers of two, so they divide."""
    order = np.lexsort((-np.abs(weight), channel))
    channel, weight = channel[order], weight[order]
    following = np.append(np.where(channel[1:] == channel[:-1], weight[1:], 1), 1)
    steps = np.stack([order, weight // following], axis=1)
    return Channels(*lane.upload_all(steps, channel.searchsorted(range(size + 1))), size)
