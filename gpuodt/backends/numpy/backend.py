"""The fallback: `bitwise_count` for surveys, matrix products for sweeps."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.numpy.sweep import sweep_parent
from gpuodt.backends.protocol import ILLEGAL, Stop, Subtrees, Survey, Sweep
from gpuodt.data.bitsets import Bitsets, distinct_columns, unpack


class NumpyBackend:
    """Implements `Backend` with NumPy alone."""

    name = "numpy"
    kernels = "NumPy matrix products"
    streams = 1
    batch_seconds = 0.01

    def __init__(self, data: Bitsets, min_leaf: int) -> None:
        self._data = data
        self._min_leaf = min_leaf
        segment = np.repeat(np.arange(len(data.segment_class)), np.diff(data.segment_start))
        self._word_class = data.segment_class[segment]
        self._word_weight = data.segment_weight[segment]

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[np.int32]:
        totals = np.zeros((len(itemsets), self._data.n_classes), np.int32)
        for index, (words, cover) in enumerate(covers(self._data, itemsets)):
            totals[index] = self._count(cover[None], words)[0]
        return totals

    def survey(self, itemsets: NDArray[np.int32]) -> Survey:
        data = self._data
        counts = np.zeros((len(itemsets), data.n_tests + 2, data.n_classes), np.int32)
        distinct = np.zeros((len(itemsets), data.n_tests + 1), np.bool_)
        for index, (words, cover) in enumerate(covers(self._data, itemsets)):
            if len(words):
                masked = data.columns.take(words, axis=1) & cover
                counts[index] = self._count(masked, words)
                distinct[index] = distinct_columns(masked[:-1], cover)
        return Survey(counts, distinct)

    def sweep(self, job: Sweep, stop: Stop) -> Subtrees:
        errors = np.full(job.shape, ILLEGAL, np.int32)
        top = np.zeros(job.shape[:2], np.int32)
        for index, (words, cover) in enumerate(covers(self._data, job.itemsets)):
            rows = np.flatnonzero(unpack(cover))
            tests = job.tests[index, : job.n_tests[index]]
            answers = np.empty((len(rows), len(tests)), np.bool_)
            for position, test in enumerate(tests):
                stop.check()
                answers[:, position] = unpack(self._data.columns[test, words])[rows]
            word = words[rows // 64]
            sweep_parent(
                answers,
                self._word_class[word],
                self._word_weight[word],
                self._min_leaf,
                job,
                Subtrees(errors[index], top[index]),
                stop,
            )
        return Subtrees(errors, top)

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        stored = n_rows * self._data.n_stored / self._data.n_rows
        channels = self._data.n_classes - (self._min_leaf == 1)
        return 2e-5 / n_tests + n_tests * (1e-8 * channels + 1e-11 * stored)

    def close(self) -> None:
        """There is nothing to release."""

    def _count(self, masked: NDArray[np.uint64], words: NDArray[np.intp]) -> NDArray[np.int32]:
        counts = np.zeros((len(masked), self._data.n_classes), np.int32)
        classes, first = np.unique(self._word_class[words], return_index=True)
        if len(first):
            weighted = np.bitwise_count(masked) * self._word_weight[words]
            counts[:, classes] = np.add.reduceat(weighted, first, axis=1)
        return counts


def covers(
    data: Bitsets, itemsets: NDArray[np.int32]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.uint64]]]:
    """Each cover as the numbers of its non-zero words, and those words."""
    columns = data.columns
    for itemset in itemsets.tolist():
        cover = columns[0].copy()
        for literal in itemset:
            cover &= columns[literal >> 1] if literal & 1 else ~columns[literal >> 1]
        words = np.flatnonzero(cover)
        yield words, cover[words]
