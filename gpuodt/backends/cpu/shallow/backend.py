"""Many shallow fits in three compiled calls: pack the samples, sweep them, and pick the trees."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.backend import CpuBackend
from gpuodt.backends.cpu.shallow.samples import LANES, Packed, Room, pack
from gpuodt.backends.cpu.shallow.trees import pick
from gpuodt.backends.cpu.target import FLAVOUR
from gpuodt.backends.protocol import Stop, Subtrees, Sweep
from gpuodt.backends.shallow.protocol import DEPTH, LEAVES, SPLIT, SPLITS, Fits, Trees
from gpuodt.data.bitsets import Bitsets
from gpuodt.data.threads import thread_count

# The sweep reads every sample's words to find one sample's, so only so many are stacked.
_STACKED_WORDS = 768


class CpuShallow:
    """A `ShallowBackend`."""

    name, kernels, batch_seconds = "cpu", FLAVOUR.name, 0.02

    def __init__(self, n_jobs: int | None = None) -> None:
        self.streams = thread_count(n_jobs)

    def seconds(self, steps: float) -> float:
        return 1e-9 * steps

    def solve(self, job: Fits, stop: Stop) -> Trees:
        words = len(job.rows) // (64 * len(job.sizes)) + job.sizes.shape[1]
        return job.in_parts(max(1, _STACKED_WORDS // words), lambda part: _solve(part, stop))


def _solve(job: Fits, stop: Stop) -> Trees:
    stop.check()
    (n_samples, n_classes), width = job.sizes.shape, (job.n_tests + LANES) & -LANES
    words = -(-job.sizes // 64)
    own, stacked = _starts(words), _starts(words.T)
    n_words, longest = int(own[-1]), int(words.sum(axis=1).max())
    packed = Packed(
        np.empty((n_words, width), np.int64),
        own,
        np.zeros((n_samples, width), np.int32),
        np.empty(n_samples, np.int32),
        np.empty(n_samples, np.int32),
    )
    room = Room(
        np.empty((3, n_classes, width), np.int64),
        np.empty(width + LANES, np.int64),
        np.empty(width),
        np.empty((SPLITS + 1, longest), np.int64),
    )
    # Each sample is one more column, which holds its own rows: a cover, as the sweep sees it.
    columns = np.zeros((width + n_samples + 1, n_words), np.int64)
    slots = np.zeros(64 * longest + 64 + n_classes, np.int32)
    pack(job._replace(answers=job.answers.view(np.int32)), packed, room, slots, columns, stacked)
    subtrees = _sweep(job, packed, columns, stacked[::n_samples], stop)
    out = Trees.blank(len(job.sample), n_classes)
    scratch = np.empty(4 * SPLITS + 8, np.int64)
    pick(job.sample, job.limits, job.min_leaf, packed, *subtrees, room, scratch, out)
    return out


def _sweep(
    job: Fits, packed: Packed, columns: NDArray[np.int64], by_class: NDArray[Any], stop: Stop
) -> Subtrees:
    if job.depth < 2:
        return Subtrees(np.empty((1,) * 6, np.int32), np.empty((1, 1), np.int32))
    present = np.flatnonzero(by_class[1:] > by_class[:-1]).astype(np.int32)
    data = Bitsets(
        columns.view(np.uint64),
        np.append(by_class[present], by_class[-1]).astype(np.int32),
        present,
        np.ones_like(present),
        job.sizes.shape[1],
        len(job.rows),
        np.arange(len(columns) - 2),
    )
    n_samples, limits = len(job.sizes), job.limits
    covers = np.arange(len(columns) - 1 - n_samples, len(columns) - 1, dtype=np.int32)
    sweep = Sweep(
        (2 * covers + 1)[:, None],
        np.arange(packed.n_ranked.max(), dtype=np.int32)[None].repeat(n_samples, axis=0),
        packed.n_ranked,
        job.sizes.sum(axis=1, dtype=np.int32),
        job.depth,
        0,
        1,
        bool(limits[:, SPLIT].any() or (limits[:, LEAVES] < 1 << limits[:, DEPTH]).any()),
    )
    return CpuBackend(data, job.min_leaf, 1).sweep(sweep, stop)


def _starts(words: NDArray[np.int64]) -> NDArray[np.int64]:
    starts = np.zeros(words.size + 1, np.int64)
    words.cumsum(out=starts[1:])
    return starts
