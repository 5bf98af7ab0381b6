"""The training rows as ranks: every cut of every column, in two integers a cell."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data import threads
from gpuodt.data.bitsets import Bitsets, check_size
from gpuodt.data.features import Feature, Test
from gpuodt.data.schema import Condition, is_missing

MAX_CUTS = 2**30 - 2  # a literal is 32 bits wide
_BLOCK_CELLS = 1 << 14


@dataclass(frozen=True, kw_only=True)
class Ranks(Bitsets):
    """Rows in the order of each *axis*. As `Bitsets` it stores every row once, and keeps no test.

    An ordered column is one axis, or two if it has missing values: these come first on one, and
    last on the other. A test of categories is an axis of two values.

    The cuts of all axes are numbered from 1, and take the place of the bitsets' columns in
    literals and plans. An axis's ranks begin at the number of its first cut, so a row answers yes
    to a cut if its rank is no greater.
    """

    ranks: NDArray[np.int32]  # [axes, rows]
    # [axes, rows], by rising rank: twice the row, plus 1 if its rank is above the previous row's.
    order: NDArray[np.int32]
    first_cut: NDArray[np.int32]  # [axes + 1]
    labels: NDArray[np.uint8] | None = None  # where the search itself counts the classes

    @property
    def n_cuts(self) -> int:
        return int(self.first_cut[-1]) - 1

    def axis_of(self, cuts: Any) -> Any:
        """-1 for 0, which stands for no cut."""
        return self.first_cut.searchsorted(cuts, "right") - 1

    def answers(self, columns: Any) -> NDArray[np.bool_]:
        cuts = np.asarray(columns)[..., None]
        return (self.ranks[self.axis_of(columns)] <= cuts) | (cuts == 0)

    def answers_of(self, rows: NDArray[np.intp], column: int) -> NDArray[np.bool_]:
        assert self.slots is not None
        return self.ranks[self.axis_of(column)].take(self.slots.take(rows)) <= column

    def twins(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Rows that share all their ranks with another, and a rising number for each such group.

        A hash collision can only cut a group in two.
        """
        keys = np.zeros(self.n_rows, np.int64)
        if self.n_rows - 1 in (self.first_cut[1:] - self.first_cut[:-1]).tolist():
            return keys[:0], keys[:0]
        for ranks in self.ranks:
            keys += ranks
            keys *= 0x1E3779B97F4A7C15
        rows = _nearly_sorted(keys.copy())
        pairs = np.flatnonzero(np.diff(keys.take(rows)) == 0)
        for ranks in self.ranks:
            pairs = pairs.compress(ranks.take(rows.take(pairs)) == ranks.take(rows.take(pairs + 1)))
        follows = np.zeros(self.n_rows + 1, np.bool_)
        follows[pairs + 1] = True
        places = np.flatnonzero(follows[:-1] | follows[1:])
        return rows[places], np.cumsum(~follows[places]) - 1

    def groups(self) -> NDArray[np.intp]:
        """A number for each row that those of equal ranks share, in any order of the rows."""
        return np.unique(self.ranks, axis=1, return_inverse=True)[1].ravel()

    def sources(self, columns: Any) -> NDArray[np.intp]:
        return np.asarray(columns, np.intp) - 1

    def column_of(self, sources: Any) -> NDArray[np.intp]:
        return np.asarray(sources, np.intp) + 1


@dataclass(frozen=True)
class _Columns:
    """Stands in for `Bitsets.columns`, and packs one column when it is asked for."""

    ranks: NDArray[np.int32]
    first_cut: NDArray[np.int32]
    shape: tuple[int, int]

    def __getitem__(self, cut: int | slice) -> NDArray[np.uint64]:
        if isinstance(cut, slice):  # the tests that are kept, which are none
            return np.empty((0, self.shape[1]), np.uint64)
        marks, n_rows = np.zeros(64 * self.shape[1], np.bool_), self.ranks.shape[1]
        marks[:n_rows] = (
            cut == 0 or self.ranks[self.first_cut.searchsorted(cut, "right") - 1] <= cut
        )
        return np.packbits(marks, bitorder="little").view(np.uint64)


class Axis(NamedTuple):
    feature: Feature
    test: Test  # of categories; for an ordered column only its side for missing values counts

    @property
    def n_cuts(self) -> int:
        feature = self.feature
        return feature.n_values - 1 + feature.column.has_missing if feature.ordered else 1


class Questions:
    """What each cut asks, by its number from 0. Of an ordered column it keeps each value once."""

    def __init__(self, axes: list[Axis], first_cut: NDArray[np.int32]) -> None:
        self._first_cut: list[int] = first_cut.tolist()
        self._axes = [Axis(_without_rows(feature), test) for feature, test in axes]

    def features(self, ranks: Ranks) -> list[Feature]:
        """The columns that `ranks` were made from, whole again."""
        features = {}
        for at, (feature, test) in enumerate(self._axes):
            if feature.ordered:
                parts = feature.distinct, feature.values
                values = np.concatenate(parts[::-1] if test.missing else parts)
                feature = replace(feature, values=values[ranks.ranks[at] - self._first_cut[at]])
            features[feature.number] = feature
        return list(features.values())

    def test(self, number: int) -> Test:
        """A test that parts the rows as the cut does."""
        return self._find(number)[1]

    def number(self, test: Test) -> int:
        """The inverse of `test`."""
        for first, (feature, own) in zip(self._first_cut, self._axes, strict=False):
            if own == (test._replace(position=-1) if feature.ordered else test):
                return first - 1 + (test.position + test.missing) * feature.ordered
        raise ValueError(f"No axis has {test}.")

    def condition(self, number: int) -> tuple[Condition, bool]:
        """The cut in a reader's terms, and whether that negates it."""
        feature, test, is_negated = self._find(number)
        condition, negates = feature.question(test).condition()
        return condition, negates != is_negated

    def _find(self, number: int) -> tuple[Feature, Test, bool]:
        """The cut's column and test, and whether the cut gives the opposite answers."""
        at = bisect(self._first_cut, number + 1) - 1
        feature, test = self._axes[at]
        if not feature.ordered:
            return feature, test, False
        position = number + 1 - self._first_cut[at] - test.missing
        if position == feature.n_values - 1:
            return feature, Test(feature.number, missing=True), True
        return feature, Test(feature.number, position, (), test.missing), False


def _without_rows(feature: Feature) -> Feature:
    """An ordered column is left with one missing value, if it has any. Ranks hold the rest."""
    if not feature.ordered:
        return feature
    values = feature.values
    kept = values[is_missing(values)][:1] if feature.column.has_missing else values[:0]
    return Feature(feature.number, feature.column, kept.copy(), np.asarray(feature.distinct))


def axes_of(features: list[Feature], of_categories: list[Test]) -> list[Axis]:
    """In the order of the columns."""
    axes = []
    for feature in features:
        if not feature.ordered:
            axes += [Axis(feature, test) for test in of_categories if test.column == feature.number]
            continue
        if feature.column.has_missing:
            axes.append(Axis(feature, Test(feature.number, missing=True)))
        if feature.n_values > 1:
            axes.append(Axis(feature, Test(feature.number)))
    return axes


def rank(axes: list[Axis], n_rows: int, labels: NDArray[np.uint8] | None, n_classes: int) -> Ranks:
    check_size(n_rows, 0, n_classes)
    first_cut: Any = list(accumulate([axis.n_cuts for axis in axes], initial=1))
    if first_cut[-1] > MAX_CUTS:
        raise ValueError(
            f"max_thresholds=None makes {first_cut[-1] - 1:,} cuts; the limit is {MAX_CUTS:,}. "
            "Round the values, or fit on a sample."
        )
    ranks, order = np.empty((2, len(axes), n_rows), np.int32)

    def fill(own: list[int]) -> None:
        for at, (rows, rises) in zip(own, _sorted_rows([axes[at] for at in own]), strict=True):
            steps = np.concatenate(([0], rises), dtype=np.int32)
            np.add(2 * rows, steps, out=order[at], casting="unsafe")
            steps[0] = first_cut[at]
            ranks[at, rows] = steps.cumsum(dtype=np.int32)

    first_cut, words = np.array(first_cut, np.int32), -(-n_rows // 64)
    if (values := _as_block(axes, n_rows)) is not None:
        _rank_block(values, first_cut, ranks, order)
    else:
        by_column = groupby(range(len(axes)), lambda at: axes[at].feature.number)
        threads.each(fill, [list(own) for _, own in by_column], n_rows)
    columns: Any = _Columns(ranks, first_cut, (first_cut[-1] + 1, words))
    return Ranks(
        columns,
        np.array([0, words], np.int32),
        np.zeros(1, np.int32),
        np.ones(1, np.int32),
        n_classes,
        n_rows,
        np.empty(0, np.intp),
        np.arange(n_rows, dtype=np.int32),
        ranks=ranks,
        order=order,
        first_cut=first_cut,
        labels=labels,
    )


def _as_block(axes: list[Axis], n_rows: int) -> NDArray[Any] | None:
    """[axes, rows], for a table so small that a call for each column takes longer than its work."""
    features = [feature for feature, _ in axes]
    if n_rows * len(axes) > _BLOCK_CELLS or len({each.values.dtype for each in features}) != 1:
        return None
    is_plain = all(
        each.column.kind == "number" and not each.column.has_missing for each in features
    )
    return np.array([each.values for each in features]) if is_plain else None


def _rank_block(values: NDArray[Any], first_cut: Any, ranks: Any, order: Any) -> None:
    rows = values.argsort(axis=1)
    cells = rows + np.arange(0, values.size, values.shape[1])[:, None]
    values, steps = values.take(cells), np.zeros(values.shape, np.int32)
    steps[:, 1:] = values[:, 1:] != values[:, :-1]
    order[:] = 2 * rows + steps
    steps[:, 0] = first_cut[:-1]
    ranks.reshape(-1)[cells.ravel()] = np.add.accumulate(steps, axis=1, out=steps).ravel()


def _sorted_rows(axes: list[Axis]) -> Iterator[tuple[NDArray[np.intp], NDArray[np.bool_]]]:
    """For each axis its rows in order, and whether each but the first is above the one before."""
    known = -1
    for feature, test in axes:
        if not feature.ordered:
            yield _sort(~feature.answers(test, slice(None)))
        elif not feature.column.has_missing:
            yield _sort(feature.values)
        else:
            if known != feature.number:
                known, missing = feature.number, is_missing(feature.values)
                absent, present = np.flatnonzero(missing), np.flatnonzero(~missing)
                places, rises = _sort(feature.values[present])
                parts = (present[places], rises), (absent, np.zeros(len(absent) - 1, np.bool_))
            low, high = parts[::-1] if test.missing else parts
            yield np.concatenate((low[0], high[0])), np.concatenate((low[1], [True], high[1]))


def _sort(values: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    if values.dtype.kind == "M":
        values = values.view(np.int64)
    if values.dtype.kind == "O" or values.itemsize <= 2:
        rows = values.argsort(kind="stable")
    else:
        bits = values.astype(np.float64).view(np.int64)
        rows = _nearly_sorted(bits ^ (bits >> 63 & (2**63 - 1)))
    values = values[rows]
    if (values[1:] < values[:-1]).any():
        places = values.argsort(kind="stable")  # fast on what is nearly in order
        rows, values = rows[places], values[places]
    return rows, values[1:] != values[:-1]


def _nearly_sorted(keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """The order of the keys' high bits. The low ones give way to the row: `argsort` is slower."""
    mask = (1 << len(keys).bit_length()) - 1
    keys &= ~mask
    keys |= np.arange(len(keys))
    keys.sort()
    return keys & mask
