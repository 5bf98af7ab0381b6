"""The fallback over bitsets: `bitwise_count` for surveys, matrix products for sweeps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.blocks import best_trees
from gpuodt.backends.lattice import Effort, Fill, Lattice
from gpuodt.backends.numpy.lattice import effort, fill
from gpuodt.backends.numpy.products import CountedParent, SummedParent
from gpuodt.backends.numpy.sweep import Parent, sweep_parent
from gpuodt.backends.protocol import (
    ILLEGAL,
    ILLEGAL_TICKS,
    Blocks,
    Stop,
    Subtrees,
    Survey,
    Sweep,
    Trees,
)
from gpuodt.data.bitsets import Bitsets, distinct_columns, unpack
from gpuodt.objectives.leaves import POISSON
from gpuodt.objectives.sums import Sums

Indices = NDArray[np.intp]
Words = NDArray[np.uint64]

_PRODUCT_CELLS = 1 << 20


class NumpyBackend:
    """A `BitsetBackend` for counted errors. Other losses override `_count` and `_parent`."""

    name = "numpy"
    kernels = "NumPy matrix products"
    streams = 1
    batch_seconds = 0.01
    _count_type: type = np.int32
    _illegal: np.integer[Any] = np.int32(ILLEGAL)

    def __init__(self, data: Bitsets, min_leaf: int) -> None:
        self._data, self._min_leaf, self._channels = data, min_leaf, data.n_classes
        segment = np.repeat(np.arange(len(data.segment_class)), np.diff(data.segment_start))
        self._word_class = data.segment_class[segment]
        self._word_weight = data.segment_weight[segment]

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[Any]:
        totals: NDArray[Any] = np.zeros((len(itemsets), 1, self._channels), self._count_type)
        for index, words, cover in self._covers(itemsets):
            self._count(cover[None], words, totals[index])
        return totals[:, 0]

    def survey(self, itemsets: NDArray[np.int32]) -> Survey:
        columns = self._data.columns
        found = Survey(
            np.zeros((len(itemsets), len(columns), self._channels), self._count_type),
            np.zeros((len(itemsets), len(columns) - 1), np.bool_),
        )
        for index, words, cover in self._covers(itemsets):
            masked = columns.take(words, axis=1) & cover
            self._count(masked, words, found.counts[index])
            found.distinct[index] = distinct_columns(masked[:-1], cover)
        return found

    def sweep(self, job: Sweep, stop: Stop) -> Subtrees:
        errors, top = np.full(job.shape, self._illegal), np.zeros(job.shape[:2], np.int32)
        for index, words, cover in self._covers(job.itemsets):
            parent = self._parent(words, cover, job.tests[index, : job.n_tests[index]], stop)
            sweep_parent(parent, job, Subtrees(errors[index], top[index]), stop)
        return Subtrees(errors, top)

    def solve(self, job: Blocks, stop: Stop) -> Trees:
        return best_trees(job, self.sweep(job, stop))

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        stored = n_rows * self._data.n_stored / self._data.n_rows
        channels = self._data.n_classes - (self._min_leaf == 1)
        return 2e-5 / n_tests + n_tests * (1e-8 * channels + 1e-11 * stored)

    def fill(self, job: Fill, stop: Stop) -> NDArray[Any]:
        return fill(job, stop)

    def fill_effort(self, lattice: Lattice) -> Effort | None:
        return effort(lattice)

    def close(self) -> None:
        """There is nothing to release."""

    def _count(self, masked: Words, words: Indices, out: NDArray[Any]) -> None:
        """Fill zeroed [columns, channels] from the columns within a cover, which comes first."""
        classes, first = np.unique(self._word_class[words], return_index=True)
        weighted = np.bitwise_count(masked) * self._word_weight[words]
        out[:, classes] = np.add.reduceat(weighted, first, axis=1)

    def _parent(self, words: Indices, cover: Words, tests: NDArray[np.int32], stop: Stop) -> Parent:
        answers, word = self._answers(words, cover, tests, stop), _members(words, cover) // 64
        classes, weights = self._word_class[word], self._word_weight[word]
        return CountedParent(answers, classes, weights, self._min_leaf, stop)

    def _answers(
        self, words: Indices, cover: Words, tests: NDArray[np.int32], stop: Stop
    ) -> NDArray[np.bool_]:
        """[rows of the cover, positions]."""
        rows = np.flatnonzero(unpack(cover))
        answers = np.empty((len(rows), len(tests)), np.bool_)
        step = max(1, _PRODUCT_CELLS // (64 * len(words)))
        for at in range(0, len(tests), step):
            stop.check()
            bits = unpack(self._data.columns[tests[at : at + step]].take(words, axis=1))
            answers[:, at : at + step] = bits.take(rows, axis=1).T
        return answers

    def _covers(self, itemsets: NDArray[np.int32]) -> Iterator[tuple[int, Indices, Words]]:
        """Each cover that has rows: its index, the numbers of its non-zero words, and those."""
        columns = self._data.columns
        for index, itemset in enumerate(itemsets.tolist()):
            cover = columns[0].copy()
            for literal in itemset:
                cover &= columns[literal >> 1] if literal & 1 else ~columns[literal >> 1]
            if len(words := np.flatnonzero(cover)):
                yield index, words, cover[words]


class NumpySums(NumpyBackend):
    """For `Sums`, with any leaf function."""

    _count_type, _illegal = np.float64, np.int64(ILLEGAL_TICKS)

    def __init__(self, data: Bitsets, sums: Sums, min_leaf: int) -> None:
        super().__init__(data, min_leaf)
        self._sums, self._channels = sums, sums.channels

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        inputs = self._sums.channels - self._sums.first_input
        scoring = 4e-7 if self._sums.leaf.kind == POISSON else 6e-8 * (1 + inputs)
        stored = min(n_rows, self._data.n_stored)
        return 6e-4 / n_tests + n_tests * (scoring + 2e-11 * inputs * stored)

    def _count(self, masked: Words, words: Indices, out: NDArray[Any]) -> None:
        by_word = self._sums.statistics.reshape(self._data.n_words, 64, -1)
        step = max(1, _PRODUCT_CELLS // (64 * len(masked)))
        for at in range(0, len(words), step):
            statistics = by_word[words[at : at + step]].reshape(-1, self._channels)
            out += unpack(masked[:, at : at + step].copy()) @ statistics

    def _parent(self, words: Indices, cover: Words, tests: NDArray[np.int32], stop: Stop) -> Parent:
        answers = self._answers(words, cover, tests, stop)
        statistics = self._sums.statistics[_members(words, cover)]
        return SummedParent(answers, statistics, self._sums, self._min_leaf, stop)


def _members(words: Indices, cover: Words) -> Indices:
    """The stored rows of a cover."""
    bits = np.flatnonzero(unpack(cover))
    return words[bits // 64] * 64 + bits % 64
