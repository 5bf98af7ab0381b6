"""Blocks of up to four levels over bitsets, as sweeps for the kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np

from gpuodt.backends.blocks import best_trees
from gpuodt.backends.protocol import BitsetBackend, Blocks, Stop, Subtrees, Trees
from gpuodt.search import plan
from gpuodt.search.batch import Answer, Batch, BlockRequest, Listener, PartialBlock
from gpuodt.search.cache import Cache, Entry
from gpuodt.search.frames.binary.blocks import Reader
from gpuodt.search.frames.binary.tuples import is_of_tuples
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import as_array

_LONGEST_PART = 1.0  # seconds: the best tree and the checkpoint move on at least this often
_PARTS_PER_STREAM = 6


@dataclass
class Luck:
    """A running share of the blocks whose first root reached their known bound."""

    share: float = 1.0


class BinaryBatch(Batch):
    """Blocks that go whole come back as trees. Parts come back as tables, which are merged here."""

    backend: BitsetBackend

    def __init__(
        self, space: Space, requests: Sequence[BlockRequest], listener: Listener, luck: Luck
    ) -> None:
        first = requests[0]
        super().__init__(space.backend_for(first.relaxed), requests, listener)
        self._prices, self._luck, self._depth = space.prices, luck, first.node.depth
        self._sized = bool(first.node.leaves or space.prices.split)
        self._width = 1 + max(len(request.node.cover.tests) for request in requests)
        self.n_roots = self._width if self._depth == 4 else 1
        self.nbytes = len(requests) * space.table_bytes(self._width - 1, self._depth, self._sized)
        self._subtrees: Subtrees | None = None  # of the unfinished blocks, so far
        # While it often ends a block, the first root goes alone and the others wait for it.
        is_long = self.n_roots > 8 and self.seconds > space.backend.batch_seconds / 2
        self._tries_first, self._pauses = is_long and luck.share > 0.1, False

    @property
    def is_ready(self) -> bool:
        return super().is_ready and not (self._pauses and not self.roots_done)

    def share(self, first: int, last: int) -> float:
        if self._depth < 4 or self._width < 3:
            return float(last > first)
        return (comb(self._width - first, 3) - comb(self._width - last, 3)) / comb(self._width, 3)

    def sweep(self, job: Blocks, stop: Stop, /) -> Trees | Subtrees:
        if job.first or job.last < self.n_roots or self.reads_tables:
            return self.backend.sweep(job, stop)
        return self.backend.solve(job, stop)

    def save(self) -> PartialBlock:
        assert self._subtrees
        return PartialBlock(self.roots_done, self._subtrees)

    def restore(self, partial: PartialBlock) -> None:
        if is_of_tuples(partial):  # of a histogram sweep, for which there is no room this time
            return
        self.roots_sent = self.roots_done = partial.roots_done
        self._subtrees = Subtrees(*partial.arrays)

    def _next_end(self) -> int:
        if self._tries_first and not self.roots_sent:
            self._pauses = True
            return 2
        backend, seconds = self.backend, self.seconds
        if len(self.requests) > 1 or seconds <= 4 * backend.batch_seconds:
            return self.n_roots
        aim = min(_LONGEST_PART, seconds / (_PARTS_PER_STREAM * backend.streams))
        if backend.streams > 1:
            # Parts shrink towards the end, so that all streams finish together.
            left = seconds * self.share(self.roots_sent, self.n_roots)
            aim = min(aim, left / (2 * backend.streams))
        elif not self.is_early:
            aim = min(_LONGEST_PART, seconds / 2)
        return self.end_after(max(aim, 2 * backend.batch_seconds))

    def _job(self, first: int, last: int) -> Blocks:
        requests, prices = self.requests, self._prices
        covers = [request.node.cover for request in requests]
        tests = np.zeros((len(covers), self._width), np.int32)
        for row, cover in zip(tests, covers, strict=True):
            row[1 : len(cover.tests) + 1] = cover.tests
        sizes = [[len(cover.tests) + 1 for cover in covers], [cover.rows for cover in covers]]
        limits = [(each.node.leaves, each.lower, each.bound) for each in requests]
        n_tests, n_rows = np.array(sizes, np.int32)
        leaves, lower, bound = np.array(limits, np.int64).T
        parents = as_array([cover.itemset for cover in covers]), tests, n_tests, n_rows
        ties = self._depth == 4 and any(request.ties for request in requests)
        roots = self._depth, first, last, self._sized
        return Blocks(*parents, *roots, prices.error, prices.split, leaves, lower, bound, ties)

    def _merge(self, result: Subtrees) -> Subtrees:
        if self._subtrees:
            result = Subtrees(np.minimum(self._subtrees.errors, result.errors), self._subtrees.top)
        self._subtrees = result
        return result

    def _read(self, job: Blocks, result: Any, cache: Cache) -> list[Answer]:
        trees = result if isinstance(result, Trees) else best_trees(job, self._merge(result))
        reader, answers, unfinished = Reader(trees, self._prices), [], []
        for parent, request in enumerate(self.requests):
            entry, is_final = reader.answer(parent, request, job.last)
            if self._depth == 4 and job.first == 0:
                self._luck.share += ((entry.upper <= request.lower) - self._luck.share) / 4
            if request.node.leaves and job.last == self.n_roots:
                for node, other in reader.other_sizes(parent, request.node):
                    cache.put(node.key, self._legal(request, other))
            if not is_final:
                unfinished.append(parent)
            if is_final or not request.relaxed:
                answers.append(Answer(request, self._legal(request, entry), is_final))
        if self._subtrees and 0 < len(unfinished) < len(self.requests):
            self._subtrees = Subtrees._make(part[unfinished] for part in self._subtrees)
        return answers

    def _legal(self, request: BlockRequest, entry: Entry) -> Entry:
        """A relaxed block's tree may be illegal, so only its cost counts, as a bound."""
        if not request.relaxed:
            return entry
        return Entry(entry.lower, self._prices.cost(request.node.cover.errors, 0), plan.LEAF)
