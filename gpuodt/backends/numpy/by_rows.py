"""The back end for losses that cost each leaf from its rows. It runs on the CPU alone."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.numpy.backend import Indices, NumpyBackend, Words
from gpuodt.backends.numpy.sweep import Parent, answers_to
from gpuodt.backends.protocol import ILLEGAL_TICKS, Stop
from gpuodt.data.bitsets import unpack
from gpuodt.objectives.by_rows import NO, PASSING, YES, ByRows, LeafErrors
from gpuodt.objectives.leaves import Reals

_MARKS = 1 << 22  # in one call of the loss


class RowsBackend(NumpyBackend):
    """For `ByRows`. Its rows are numbered by their places in the loss's `order`."""

    _count_type, _illegal = np.int64, np.int64(ILLEGAL_TICKS)

    def __init__(
        self, loss: ByRows, min_leaf: int, errors: LeafErrors, name: str, kernels: str
    ) -> None:
        super().__init__(loss.data, min_leaf)
        assert loss.data.slots is not None
        self.name, self.kernels, self._channels = name, kernels, loss.channels
        self._loss, self._errors, self._slots = loss, errors, loss.data.slots[loss.order]
        columns = np.arange(loss.data.n_tests + 1)
        self._table = loss.data.answers(columns).T[loss.order]  # [rows, columns]

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        return 3e-4 + 4 * n_tests * self._loss.leaf_seconds

    def sides(self, rows: Indices, answers: NDArray[np.bool_]) -> Reals:
        """[answer, column]: errors as a leaf. Column 0, which all pass, is the only idle split."""
        errors = np.full((2, answers.shape[1]), np.inf)
        if len(rows) < self._min_leaf:
            errors[:, 0] = 0 if self._min_leaf == 1 else np.inf
            return errors
        passing = np.count_nonzero(answers, axis=0)
        legal = np.flatnonzero(np.minimum(passing, len(rows) - passing) >= self._min_leaf)
        errors[:, 0] = 0, self._errors(rows, answers[:, :1])[0]
        step = max(1, _MARKS // len(self._table))
        for at in range(0, len(legal), step):
            marks = answers.take(legal[at : at + step], axis=1)
            found = self._errors(rows, np.hstack([~marks, marks]))
            errors[:, legal[at : at + step]] = found.reshape(2, -1)
        return errors

    def _rows(self, words: Indices, cover: Words) -> Indices:
        whole = np.zeros(self._data.n_words, np.uint64)
        whole[words] = cover
        return np.flatnonzero(unpack(whole).take(self._slots))

    def _count(self, masked: Words, words: Indices, out: NDArray[Any]) -> None:
        rows = self._rows(words, masked[0])
        answers = self._table[rows, : len(out)]
        found = out[: answers.shape[1]]  # the last column of a survey is no test
        found[:, PASSING] = np.count_nonzero(answers, axis=0)
        found[:, NO], found[:, YES] = np.nan_to_num(self.sides(rows, answers), posinf=0)

    def _parent(self, words: Indices, cover: Words, tests: NDArray[np.int32], stop: Stop) -> Parent:
        rows = self._rows(words, cover)
        return _Parent(self, rows, self._table[rows][:, tests], stop)


class _Parent:
    """A `Parent` whose scores are errors, negated."""

    illegal = np.float64(-np.inf)
    batch_size = 256

    def __init__(
        self, owner: RowsBackend, rows: Indices, answers: NDArray[np.bool_], stop: Stop
    ) -> None:
        self._owner, self._rows, self._answers, self._stop = owner, rows, answers, stop
        self.width = answers.shape[1]

    def singles(self) -> tuple[Reals, Reals]:
        found = np.full((2, 2, self.width), self.illegal)
        found[0, 1, 0] = -self._owner.sides(self._rows, self._answers[:, :1])[1, 0]
        found[..., 1:] = self._stumps(self._rows, self._answers, 1)
        return found[0], found[1]

    def pairs(self, a: int) -> Reals:
        leaves = [
            -self._owner.sides(self._rows[inside], self._answers[inside, :1])[1, 0]
            for b in range(a + 1, self.width)
            for inside in self._cells(a, b)
        ]
        return np.reshape(leaves, (self.width - a - 1, -1, 2)).transpose(1, 2, 0)

    def triples(self, a: int, batch: range) -> tuple[Reals, Reals]:
        rows, answers = self._rows, self._answers
        by_b = [
            [self._stumps(rows[inside], answers[inside], b + 1) for inside in self._cells(a, b)]
            for b in batch
        ]
        found = np.concatenate(by_b, axis=-1)
        found = found.reshape(-1, 2, *found.shape[1:])
        return found[:, :, 0], found[:, :, 1]

    def errors(self, scores: Reals) -> Reals:
        return -scores

    def _cells(self, a: int, b: int) -> list[NDArray[np.bool_]]:
        """The rows of the pair's cells, by the answer to a and then by that to b."""
        self._stop.check()
        first, second = self._answers[:, a], self._answers[:, b]
        return [x & y for x in (~first, first)[answers_to(a)] for y in (~second, second)]

    def _stumps(self, rows: Indices, answers: NDArray[np.bool_], start: int) -> Reals:
        """[leaf / best stump, answer to i, i] within some rows, for each i from `start` on."""
        found = np.empty((2, 2, self.width - start))
        for at, column in enumerate(answers.T[start:]):
            self._stop.check()
            for answer, side in enumerate((~column, column)):
                no, yes = self._owner.sides(rows[side], answers[side])
                found[:, answer, at] = yes[0], (no + yes).min()
        return -found
