"""The table, read once, and a fit's rows and labels as the shallow kernels take them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.shallow.protocol import Fits
from gpuodt.data.binary import binary_condition, binary_schema, pack_binary
from gpuodt.data.bitsets import MAX_TESTS, Bitsets, by_row, distinct_columns, unpack
from gpuodt.data.labels import Labels, read_labels
from gpuodt.data.prepare import ClassTarget, Prepared, prepare_for
from gpuodt.data.schema import Kind
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.series import Series
from gpuodt.data.table import Table, numeric_matrix, open_table, take_rows
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.many.requests import Requests, Rows
from gpuodt.estimators.many.trees import Tests
from gpuodt.estimators.many.variants import Shape

_MEAN_WEIGHT = 8  # whole weights are repeated rows up to this


class Sample(NamedTuple):
    """Rows of the table, and the fits that share them and a minimum leaf size."""

    rows: Rows
    labels: Labels  # of the whole table
    weights: NDArray[np.intp] | None  # of `rows`, from 1
    fits: list[int]
    shapes: list[Shape]

    @property
    def weight(self) -> int:
        return len(self.rows) if self.weights is None else int(self.weights.sum())


class Binary(NamedTuple):
    """A table of zeros and ones, without the columns that are constant or repeat another."""

    tests: Tests
    answers: NDArray[np.uint8]
    n_tests: int


def _binary(matrix: Any, names: tuple[str, ...] | None) -> Binary | None:
    if (packed := pack_binary(matrix)) is None:
        return None
    n_rows, n_columns = matrix.shape
    kind: Kind = "boolean" if matrix.dtype.kind == "b" else "number"
    columns = by_row(packed.view(np.uint64)).view(np.uint64)[:n_columns]
    every_row = np.packbits(np.arange(64 * columns.shape[1]) < n_rows, bitorder="little")
    kept = np.flatnonzero(distinct_columns(columns, every_row.view(np.uint64))).tolist()
    schema = binary_schema(n_columns, names, kind)
    tests = Tests(
        schema, "every 0/1 column", False, lambda test: binary_condition(kind, kept[test])
    )
    return (
        Binary(tests, by_row(columns[kept])[:n_rows], len(kept)) if len(kept) <= MAX_TESTS else None
    )


class Source:
    """A table of zeros and ones has its columns as tests, whichever rows a fit takes.

    In any other, the tests depend on the rows and may depend on their labels. So each sample is
    prepared as a table of its own, from columns that are read once.
    """

    def __init__(self, requests: Requests) -> None:
        self._requests, self._table = requests, open_table(requests.X)
        self.n_columns = self._table.shape[1]
        self._matrix = numeric_matrix(requests.X, self._table)
        self._labels: tuple[Any, Labels] | None = None
        self.binary = None if self._matrix is None else _binary(self._matrix, self._table.names)

    def sample(self, rows: Any, y: Any, weights: Any) -> Sample | None:
        """None if only the whole search can weigh these rows. What is wrong with them is raised."""
        requests = self._requests
        rows, y = requests.positions(rows), requests.y if y is None else y
        if self._labels is None or self._labels[0] is not y:
            self._labels = y, read_labels(y, requests.n_rows)
        if weights is not None:
            rows, weights = requests.checked(rows), read_weights(weights, requests.n_rows)
            weights = weights[rows]
            rows, weights = rows[weights > 0], weights[weights > 0]
            if not len(rows) or weights.min() != 1 or weights.sum() > _MEAN_WEIGHT * len(rows):
                return None
            if weights.max() == 1:
                weights = None
            elif self.binary and (weights == (whole := weights.astype(np.intp))).all():
                weights = whole
            else:
                return None
        return Sample(rows, self._labels[1], weights, [], [])

    def prepare(self, sample: Sample, wanted: CandidateOptions) -> Prepared:
        """As a single fit of these rows would, which sees no other row."""
        rows, (classes, numbers) = self._requests.checked(sample.rows), sample.labels
        own = read_labels(numbers.take(rows), len(rows))
        target = ClassTarget(Labels(classes[own.classes], own.numbers))
        if (columns := self._columns) is None:
            X = take_rows(self._requests.X, rows)
            return prepare_for(X, open_table(X), target, wanted)

        def read(column: int, name: str) -> Series:
            return columns[column]._replace(values=columns[column].values.take(rows))

        matrix = None if self._matrix is None else self._matrix.take(rows, axis=0)
        table = Table((len(rows), self.n_columns), self._table.names, read, matrix)
        return prepare_for(None, table, target, wanted)

    @cached_property
    def _columns(self) -> list[Series] | None:
        """None where there is text, since what it spells depends on which rows are there."""
        table, columns = self._table, []
        if not isinstance(self._matrix, np.ndarray | None):
            return None
        for column in range(self.n_columns):
            columns.append(series := table.read(column, table.name(column)))
            if series.levels is not None or series.values.dtype.kind == "O":
                return None
        return columns


def entries_of(data: Bitsets) -> tuple[NDArray[np.uint8], Rows, NDArray[np.uint8]]:
    """The answers of its stored rows, and those rows with their labels, as often as they count."""
    stored = np.flatnonzero(unpack(data.columns[0]))
    segment = data.segment_start.searchsorted(stored // 64, side="right") - 1
    copies = data.segment_weight[segment]
    labels = data.segment_class[segment].repeat(copies).astype(np.uint8)
    return by_row(data.columns[1:-1]), stored.repeat(copies), labels


def as_job(
    answers: NDArray[np.uint8],
    n_tests: int,
    rows: NDArray[Any],
    labels: NDArray[np.uint8],
    lengths: Sequence[int],
    shapes: Sequence[list[Shape]],
) -> Fits:
    """From the entries of all samples, one after the other, and each one's length and fits."""
    first_entry = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=first_entry[1:])
    n_classes = int(labels.max()) + 1
    sizes = np.empty((len(lengths), n_classes), np.int64)
    for label in range(1, n_classes):
        sizes[:, label] = np.add.reduceat(labels == label, first_entry[:-1], dtype=np.int32)
    sizes[:, 0] = lengths - sizes[:, 1:].sum(axis=1)
    return Fits(
        answers,
        n_tests,
        shapes[0][0].problem.min_leaf,
        first_entry,
        rows.astype(np.int32, copy=False),
        labels,
        sizes,
        np.arange(len(shapes), dtype=np.int64).repeat(list(map(len, shapes))),
        np.array([shape.limits for each in shapes for shape in each], np.int64),
    )
