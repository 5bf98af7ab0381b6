"""Sums of row statistics in NumPy: matrix products, then the leaf function on whole arrays."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.numpy.backend import covers
from gpuodt.backends.numpy.pair_sweep import sweep_pairs
from gpuodt.backends.protocol import Stop, Subtrees, Survey, Sweep
from gpuodt.data.bitsets import Bitsets, distinct_columns, unpack
from gpuodt.objectives.leaves import POISSON, Reals
from gpuodt.objectives.sums import BASE, ROWS, Sums

_PRODUCT_CELLS = 1 << 20
_BATCH_SUMS = 1 << 16
_STORE_BYTES = 1 << 27


class NumpySums:
    """Implements `Backend` for `Sums`, with any leaf function."""

    name = "numpy"
    kernels = "NumPy matrix products"
    streams = 1
    batch_seconds = 0.01

    def __init__(self, data: Bitsets, sums: Sums, min_leaf: int) -> None:
        self._data, self._sums, self._min_leaf = data, sums, min_leaf

    def totals(self, itemsets: NDArray[np.int32]) -> Reals:
        totals = np.zeros((len(itemsets), self._sums.channels))
        for total, (words, cover) in zip(totals, covers(self._data, itemsets), strict=True):
            total[:] = self._sums.statistics[_members(words, cover)].sum(axis=0)
        return totals

    def survey(self, itemsets: NDArray[np.int32]) -> Survey:
        data = self._data
        counts = np.zeros((len(itemsets), data.n_tests + 2, self._sums.channels))
        distinct = np.zeros((len(itemsets), data.n_tests + 1), np.bool_)
        by_word = self._sums.statistics.reshape(data.n_words, 64, -1)
        step = max(1, _PRODUCT_CELLS // (64 * len(data.columns)))
        for index, (words, cover) in enumerate(covers(data, itemsets)):
            if len(words):
                masked = data.columns.take(words, axis=1) & cover
                distinct[index] = distinct_columns(masked[:-1], cover)
                for at in range(0, len(words), step):
                    statistics = by_word[words[at : at + step]].reshape(-1, counts.shape[2])
                    counts[index] += unpack(masked[:, at : at + step].copy()) @ statistics
        return Survey(counts, distinct)

    def sweep(self, job: Sweep, stop: Stop) -> Subtrees:
        return sweep_pairs(job, self._parents(job, stop), stop)

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        inputs = self._sums.channels - self._sums.first_input
        scoring = 4e-7 if self._sums.leaf.kind == POISSON else 6e-8 * (1 + inputs)
        stored = min(n_rows, self._data.n_stored)
        return 6e-4 / n_tests + n_tests * (scoring + 2e-11 * inputs * stored)

    def close(self) -> None:
        """There is nothing to release."""

    def _parents(self, job: Sweep, stop: Stop) -> Iterator[_Parent]:
        for index, (words, cover) in enumerate(covers(self._data, job.itemsets)):
            tests = job.tests[index, : job.n_tests[index]]
            answers = unpack(self._data.columns[tests].take(words, axis=1)).T[unpack(cover)]
            statistics = self._sums.statistics[_members(words, cover)]
            yield _Parent(answers, statistics, self._sums, self._min_leaf, stop)


def _members(words: NDArray[np.intp], cover: NDArray[np.uint64]) -> NDArray[np.intp]:
    bits = np.flatnonzero(unpack(cover))
    return words[bits // 64] * 64 + bits % 64


class _Parent:
    """Sums are arrays [channel, ..., i, j], over the rows that pass the tests i and j."""

    def __init__(
        self, answers: NDArray[np.bool_], statistics: Reals, sums: Sums, min_leaf: int, stop: Stop
    ) -> None:
        self._answers, self._leaf, self._min_leaf, self._stop = answers, sums.leaf, min_leaf, stop
        first = ROWS if min_leaf > 1 else sums.first_input
        self._inputs = sums.first_input - first
        self._statistics, self._row_base = statistics[:, first:], statistics[:, BASE]
        rows = np.arange(len(answers))
        self._everything = self._count(rows, 0, self._statistics)
        self._base = self._count(rows, 0, statistics[:, BASE, None])[0]
        self._store = {0: self._everything[:, 1:]}

    def cells(self, a: int, b: int) -> Reals:
        sums, base = self._everything, self._base
        scores = self._scores(_cells(sums[:, a, b], sums[:, a, 0], sums[:, b, 0], sums[:, 0, 0]))
        return _cells(*base[[a, a, b, 0], [b, 0, 0, 0], None])[0] - scores

    def triples(self, a: int, b: int) -> Reals:
        everything, width = self._everything, self._answers.shape[1]
        within_b = within_both = self._within(b) if b else everything[:, 1:]
        row_b, within_a = everything[:, b], everything[:, b + 1 :]
        if a:
            row_b, within_a = self._within(a)[:, b - a - 1], self._within(a)[:, b - a :]
            both = np.flatnonzero(self._answers[:, a] & self._answers[:, b])
            within_both = self._count(both, b + 1, self._statistics)
        cells = _cells(row_b, everything[:, a], everything[:, b], everything[:, 0])
        matrices = within_both, within_a, within_b, everything[:, b + 1 :]
        # The cells that answer no to position 0 are empty.
        live = slice(not a, 2), slice(not b, 2)
        found = np.zeros((2, 2, 2, 2, width - b - 1))
        step = max(1, _BATCH_SUMS // (8 * width * len(everything)))
        for at in range(0, width - b - 1, step):
            self._stop.check()
            passing = _cells(*(matrix[:, at : at + step] for matrix in matrices))[:, *live]
            yes = np.stack([cells[:, *live, None] - passing, passing], axis=3)
            scores = self._scores(yes)
            splits = (scores + self._scores(yes[..., :1] - yes)).max(axis=-1)
            found[0, *live, :, at : at + step] = scores[..., 0]
            found[1, *live, :, at : at + step] = np.maximum(scores[..., 0], splits)
        return self._bases(a, b) - found

    def _bases(self, a: int, b: int) -> Reals:
        """[answer to a, answer to b, answer to i, i]: the additive part of the errors."""
        base, later = self._base, slice(b + 1, None)
        both = self._answers[:, a] & self._answers[:, b]
        triple = self._row_base[both] @ self._answers[both, later]
        passing = _cells(triple[None], base[None, a, later], base[None, b, later], base[:1, later])
        whole = _cells(*base[[a, a, b, 0], [b, 0, 0, 0], None, None])
        return np.stack([whole[0] - passing[0], passing[0]], axis=2)

    def _scores(self, sums: Reals) -> Reals:
        scores = self._leaf.scores(sums[self._inputs :])
        if self._min_leaf > 1:
            scores[sums[0] < self._min_leaf] = -np.inf
        return scores

    def _within(self, x: int) -> Reals:
        """The sums within test x, for each i > x."""
        sums = self._store.get(x)
        if sums is None:
            sums = self._count(np.flatnonzero(self._answers[:, x]), x + 1, self._statistics)
            if len(self._store) * self._everything.nbytes < _STORE_BYTES:
                self._store[x] = sums
        return sums

    def _count(self, rows: NDArray[np.intp], start: int, statistics: Reals) -> Reals:
        width = self._answers.shape[1]
        sums = np.zeros((statistics.shape[1], width - start, width))
        step = max(64, _PRODUCT_CELLS // (width * len(sums)))
        for at in range(0, len(rows), step):
            self._stop.check()
            part = rows[at : at + step]
            bits = self._answers[part].astype(np.float64)
            sums += (statistics[part].T[:, None] * bits[:, start:].T) @ bits
        return sums


def _cells(both: Reals, first: Reals, second: Reals, whole: Reals) -> Reals:
    """[channel, answer to the first test, answer to the second, ...] by subtraction."""
    cells = np.empty((len(both), 2, 2, *both.shape[1:]))
    cells[:, 1, 1] = both
    cells[:, 1, 0] = first - both
    cells[:, 0, 1] = second - both
    cells[:, 0, 0] = whole - first - cells[:, 0, 1]
    return cells
