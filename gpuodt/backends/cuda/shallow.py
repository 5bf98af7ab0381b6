"""Many shallow fits on one or several GPUs: five launches for a job, and only trees come back."""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gpuodt.backends.cuda import devices as gpus
from gpuodt.backends.cuda.lane import Lane, blocks
from gpuodt.backends.cuda.resident import Replicas, size_text
from gpuodt.backends.cuda.seam import Buffer
from gpuodt.backends.protocol import BackendError, Stop
from gpuodt.backends.shallow.protocol import Fits, Trees

_BATCH_BYTES = 1 << 29
# A cautious time for a step on one multiprocessor, from instruction counts. It only sizes jobs.
_STEP_SECONDS = 1e-8


class Samples(NamedTuple):
    """The struct of `kernels/shallow.cu`."""

    columns: Buffer
    first_word: Buffer
    pairs: Buffer
    cells: Buffer
    size: int
    classes: int
    width: int
    heads: int
    min_leaf: int


class _Card(NamedTuple):
    """No data stays on it, since each job brings its own."""

    device: gpus.Device


class CudaShallow:
    """A `ShallowBackend`."""

    name, batch_seconds = "cuda", 0.025

    def __init__(self, devices: tuple[int, ...] | None = None) -> None:
        opened = gpus.runtime.open(devices)
        self._devices = Replicas(list(map(_Card, opened)))
        self._multiprocessors = min(device.card.multiprocessors for device in opened)
        self.streams = self._devices.streams
        self.kernels = "; ".join(f"__popc on {device.card.name}" for device in opened)

    def seconds(self, steps: float) -> float:
        return steps * _STEP_SECONDS / self._multiprocessors

    def solve(self, job: Fits, stop: Stop) -> Trees:
        with self._devices.for_sweep(stop) as (device,):
            size = min(len(job.sizes), max(1, _BATCH_BYTES // _sample_bytes(job)))
            while True:
                try:
                    return job.in_parts(size, lambda part: device.run(partial(_solve, part, stop)))
                except MemoryError:
                    size //= 2
                if not size:
                    raise BackendError(
                        f"One fit needs {size_text(_sample_bytes(job))} on GPU "
                        f"{device.card.number}, and that much is not free."
                    )


def _heads(job: Fits) -> int:
    return job.n_tests + 1 if job.depth == 3 else 1


def _sample_bytes(job: Fits) -> int:
    (n_samples, n_classes), width = job.sizes.shape, job.n_tests + 1
    rows = len(job.rows) // n_samples + 32 * n_classes
    return rows * (9 + width // 8) + width * (4 * n_classes * width + 32 * _heads(job))


def _solve(job: Fits, stop: Stop, lane: Lane) -> Trees:
    stop.check()
    (size, classes), width, heads = job.sizes.shape, job.n_tests + 1, _heads(job)
    first_word = np.append(0, -(-job.sizes // 32)).cumsum()
    n_words, n_fits = int(first_word[-1]), len(job.sample)
    samples = Samples(
        lane.allocate(4 * n_words * width),
        lane.upload(first_word),
        lane.allocate(4 * size * classes * width * width),
        lane.allocate(32 * size * heads * width),
        *(size, classes, width, heads, job.min_leaf),
    )

    def launch(kernel: str, threads: int, *arguments: object) -> None:
        lane.launch(kernel, (blocks(kernel, threads), 1, 1), samples, *arguments)

    slots, answers = lane.zeros(128 * n_words), job.answers.view(np.uint32)
    entries = lane.upload(job.first_entry, np.int64), lane.upload(job.rows)
    launch("shallow_sort", 32 * size * classes, *entries, lane.upload(job.labels, np.uint8), slots)
    table = lane.upload(answers, np.uint32), answers.shape[1]
    launch("shallow_pack", n_words * width, slots, *table, n_words)
    launch("shallow_pairs", size * width * width)
    if job.depth > 1:
        launch("shallow_cells", size * heads * width)

    # All of the answer lies in one buffer, so that it takes one copy and one wait.
    out = Trees.blank(n_fits, classes)
    fields = out.cost, out.tests, out.counts, out.n_tests
    *starts, nbytes = accumulate((field.nbytes for field in fields), initial=0)
    trees = lane.zeros(nbytes)
    fits = lane.upload(job.sample), lane.upload(job.limits, np.int64), n_fits
    launch("shallow_pick", 32 * n_fits, *fits, *map(trees.after, starts))
    lane.download(trees, *fields)
    return out
