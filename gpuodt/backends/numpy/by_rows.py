"""The back end for losses that cost each leaf from its rows. It runs on the CPU alone."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.numpy.backend import covers
from gpuodt.backends.numpy.pair_sweep import sweep_pairs
from gpuodt.backends.protocol import Stop, Subtrees, Survey, Sweep
from gpuodt.data.bitsets import distinct_columns
from gpuodt.objectives.by_rows import NO, PASSING, YES, ByRows, LeafErrors
from gpuodt.objectives.leaves import Reals

_MARKS = 1 << 22  # in one call of the loss


class RowsBackend:
    """Implements `Backend` for `ByRows`."""

    streams = 1
    batch_seconds = 0.01

    def __init__(
        self, loss: ByRows, min_leaf: int, errors: LeafErrors, name: str, kernels: str
    ) -> None:
        self.name, self.kernels = name, kernels
        self._loss, self._min_leaf, self._errors = loss, min_leaf, errors
        columns = np.arange(loss.data.n_tests + 1)
        self._answers = loss.data.answers(columns).T[loss.order]  # [rows, columns]

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[np.int64]:
        return self._counts(itemsets, 1)[:, 0]

    def survey(self, itemsets: NDArray[np.int32]) -> Survey:
        data = self._loss.data
        distinct = np.zeros((len(itemsets), data.n_tests + 1), np.bool_)
        for marks, (words, cover) in zip(distinct, covers(data, itemsets), strict=True):
            if len(words):
                marks[:] = distinct_columns(data.columns[:-1].take(words, axis=1) & cover, cover)
        return Survey(self._counts(itemsets, data.n_tests + 1), distinct)

    def sweep(self, job: Sweep, stop: Stop) -> Subtrees:
        def parents() -> Iterator[_Parent]:
            for itemset, tests, width in zip(job.itemsets, job.tests, job.n_tests, strict=True):
                rows = self._rows(itemset)
                yield _Parent(self, rows, self._answers[rows][:, tests[:width]], stop)

        return sweep_pairs(job, parents(), stop)

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        return 3e-4 + 4 * n_tests * self._loss.leaf_seconds

    def close(self) -> None:
        """There is nothing to release."""

    def sides(self, rows: NDArray[np.intp], answers: NDArray[np.bool_]) -> Reals:
        """[answer, column]: errors as a leaf. Column 0, which all pass, is the only idle split."""
        errors = np.full((2, answers.shape[1]), np.inf)
        if len(rows) < self._min_leaf:
            errors[:, 0] = 0 if self._min_leaf == 1 else np.inf
            return errors
        passing = np.count_nonzero(answers, axis=0)
        legal = np.flatnonzero(np.minimum(passing, len(rows) - passing) >= self._min_leaf)
        errors[:, 0] = 0, self._errors(rows, answers[:, :1])[0]
        step = max(1, _MARKS // len(self._answers))
        for at in range(0, len(legal), step):
            marks = answers.take(legal[at : at + step], axis=1)
            found = self._errors(rows, np.hstack([~marks, marks]))
            errors[:, legal[at : at + step]] = found.reshape(2, -1)
        return errors

    def _rows(self, itemset: NDArray[np.int32]) -> NDArray[np.intp]:
        rows = np.arange(len(self._answers))
        for literal in itemset[itemset != 1].tolist():
            rows = rows[self._answers[rows, literal >> 1] == literal & 1]
        return rows

    def _counts(self, itemsets: NDArray[np.int32], columns: int) -> NDArray[np.int64]:
        counts = np.zeros((len(itemsets), columns + 1, 3), np.int64)
        for found, itemset in zip(counts[:, :-1], itemsets, strict=True):
            rows = self._rows(itemset)
            answers = self._answers[rows, :columns]
            found[:, PASSING] = np.count_nonzero(answers, axis=0)
            found[:, NO], found[:, YES] = np.nan_to_num(self.sides(rows, answers), posinf=0)
        return counts


class _Parent:
    def __init__(
        self, owner: RowsBackend, rows: NDArray[np.intp], answers: NDArray[np.bool_], stop: Stop
    ) -> None:
        self._owner, self._rows, self._answers, self._stop = owner, rows, answers, stop

    def cells(self, a: int, b: int) -> Reals:
        errors = np.empty((2, 2))
        for cell, rows, answers in self._cells(a, b):
            errors[cell] = self._owner.sides(rows, answers[:, :1])[1, 0]
        return errors

    def triples(self, a: int, b: int) -> Reals:
        later = range(b + 1, self._answers.shape[1])
        found = np.empty((2, 2, 2, 2, len(later)))
        for cell, rows, answers in self._cells(a, b):
            for at, i in enumerate(later):
                self._stop.check()
                for answer, side in enumerate((~answers[:, i], answers[:, i])):
                    no, yes = self._owner.sides(rows[side], answers[side])
                    found[:, *cell, answer, at] = yes[0], (no + yes).min()
        return found

    def _cells(
        self, a: int, b: int
    ) -> Iterator[tuple[tuple[int, int], NDArray[np.intp], NDArray[np.bool_]]]:
        for cell in ((0, 0), (0, 1), (1, 0), (1, 1)):
            inside = (self._answers[:, a] == cell[0]) & (self._answers[:, b] == cell[1])
            yield cell, self._rows[inside], self._answers[inside]
