"""One fit's data on one device, uploaded once."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.devices import Device
from gpuodt.backends.cuda.lane import Lane, blocks
from gpuodt.backends.cuda.plan import Planner, Tuning
from gpuodt.backends.cuda.seam import Buffer
from gpuodt.backends.cuda.signatures import Channels, Data
from gpuodt.backends.protocol import BackendError
from gpuodt.data.bitsets import Bitsets

SWEEPS_PER_DEVICE = 2


class Batch(Protocol):
    @property
    def nbytes(self) -> int: ...


B = TypeVar("B", bound=Batch)


def size_text(nbytes: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes / 2**10:.1f} KiB"


class Resident:
    count_type: type[np.signedinteger[Any]] = np.int32  # of surveys and errors

    def __init__(self, device: Device, data: Bitsets, min_leaf: int, tuning: Tuning) -> None:
        self.device, self.tuning = device, tuning
        self.planner = Planner(data, min_leaf, device.card, device.mma, tuning)
        self.survey_channels = data.n_classes
        self._move_in(data, data.columns.nbytes)

    def _move_in(self, data: Bitsets, nbytes: int) -> None:
        device = self.device
        self._oversize = threading.Lock()
        # The data, and the compacted copy that a sweep of the whole table makes.
        needed, free = nbytes + self.planner.root_bytes, 0

        def upload(lane: Lane) -> None:
            nonlocal free
            if (free := lane.stream.free_bytes()) < needed:
                raise MemoryError
            self._upload(lane, data)

        try:
            device.run(upload)
        except MemoryError:
            raise BackendError(
                f"The data needs {size_text(needed)} on GPU {device.card.number}, which has "
                f'{size_text(free)} free. Free some, lower max_thresholds or pass backend="cpu".'
            ) from None
        # The sweeps and a survey run together, and one more share is left to fragmentation.
        share = (free - nbytes) // (SWEEPS_PER_DEVICE + 2)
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

    def covers(self, lane: Lane, itemsets: NDArray[np.int32]) -> Buffer:
        """[itemsets, words] on the device."""
        count, literals = itemsets.shape
        covers = lane.allocate(8 * count * self.data.words)
        grid = blocks("make_covers", count * self.data.words), 1, 1
        lane.launch("make_covers", grid, self.data, lane.upload(itemsets), literals, count, covers)
        return covers

    def add_up(
        self, lane: Lane, covers: Buffer, n_covers: int, columns: int, rows: Buffer
    ) -> Buffer:
        """A survey's counts, given its `rows` by class."""
        return rows

    def _upload(self, lane: Lane, data: Bitsets) -> None:
        classes, weights = data.segment_class, data.segment_weight
        self.data = Data(
            lane.upload(data.columns, np.uint64),
            lane.upload(data.segment_start),
            lane.upload(classes),
            lane.upload(weights),
            data.n_words,
            len(classes),
            data.n_classes,
        )
        self._upload_channels(lane, data)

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
    return Channels(lane.upload(steps), lane.upload(channel.searchsorted(range(size + 1))), size)
