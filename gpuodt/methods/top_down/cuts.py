"""Every way to split some rows, on the raw columns, with its gain under any impurity."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.features import Feature, Test
from gpuodt.data.gini import leading_classes, level_subsets, running_sums, subset_test
from gpuodt.data.histograms import value_slots
from gpuodt.data.selection import ALL_SUBSETS_UP_TO
from gpuodt.methods.top_down.impurity import Impurity, Reals

Rows = NDArray[np.intp]
Counts = NDArray[np.int64]

TIE = 1e-12  # gains this close are equal

_CHUNK_CELLS = 1 << 20


class Cuts(NamedTuple):
    """Legal splits of some features, by feature and then by threshold."""

    feature: NDArray[np.intp]  # a position in `Scanner.features`
    gain: Reals
    errors: Counts  # the weight that its two leaves get wrong
    rows: Counts  # that answer yes
    test: Callable[[int], Test]


class Scanner:
    """Holds each value as a slot: its rank or level, then OTHER, then missing."""

    def __init__(
        self,
        features: list[Feature],
        labels: NDArray[np.uint8],
        weights: Counts | None,
        impurity: Impurity,
        min_leaf: int,
        min_share: float = 0.0,
    ) -> None:
        self.features, self.labels, self.weights = features, labels, weights
        self.impurity, self.min_leaf = impurity, min_leaf
        self.n_classes = int(labels.max()) + 1
        self.weight = len(labels) if weights is None else int(weights.sum())
        self.min_weight = min_share * self.weight * (1 - TIE)
        self.place = {feature.number: at for at, feature in enumerate(features)}
        self._sizes = np.array([feature.n_values + 2 for feature in features], np.intp)
        self._ordered = np.flatnonzero([feature.ordered for feature in features])
        self._categories = np.flatnonzero([not feature.ordered for feature in features])
        self._slots: dict[int, NDArray[Any]] = {}

    def slots(self, at: int) -> NDArray[Any]:
        if at not in self._slots:
            self._slots[at] = value_slots(self.features[at])
        return self._slots[at]

    def answers(self, test: Test, rows: Rows) -> NDArray[np.bool_]:
        return self.features[self.place[test.column]].answers(test, rows)

    def counts(self, rows: Rows) -> Counts:
        weights = None if self.weights is None else self.weights.take(rows)
        return np.bincount(self.labels.take(rows), weights, self.n_classes).astype(np.int64)

    def potential(self, counts: Counts) -> Reals:
        """w(l) * G(p(l)), from counts [classes, ...] of leaves that are not empty."""
        weights = counts.sum(axis=0)
        return self.impurity(counts / weights) * (weights / self.weight)

    def best(self, rows: Rows, poll: Callable[[], None]) -> tuple[float, Test] | None:
        """The split of greatest gain; on a tie, the lowest column and then threshold."""
        found = []
        for cuts in self.scan(rows, poll):
            at = int(np.argmax(cuts.gain >= cuts.gain.max() - TIE))
            found.append((float(cuts.gain[at]), cuts.test(at)))
        if not found:
            return None
        floor = max(gain for gain, _ in found) - TIE
        return min((each for each in found if each[0] >= floor), key=lambda each: each[1])

    def scan(self, rows: Rows, poll: Callable[[], None]) -> Iterator[Cuts]:
        """A few features at a time, which bounds the memory. No item is empty."""
        numbers = self.labels.take(rows)
        labels = ((np.bincount(numbers) > 0).cumsum() - 1).take(numbers)
        weights = None if self.weights is None else self.weights.take(rows)
        totals = np.bincount(labels, weights).astype(np.int64)
        step = max(1, _CHUNK_CELLS // (len(rows) * len(totals)))
        groups = [self._ordered[at : at + step] for at in range(0, len(self._ordered), step)]
        for group in [*groups, *self._categories[:, None]]:
            poll()
            owner, slot, cells = self._tally(group, rows, labels, weights, len(totals))
            cutter = self._thresholds if self.features[group[0]].ordered else self._subsets
            feature, left, test = cutter(owner, slot, cells)
            is_legal = np.minimum(left[-1], len(rows) - left[-1]) >= self.min_leaf
            if self.min_weight:
                heavy = left[:-1].sum(axis=0)
                is_legal &= np.minimum(heavy, totals.sum() - heavy) >= self.min_weight
            if not len(legal := np.flatnonzero(is_legal)):
                continue
            left = left.take(legal, axis=1)
            yes, no = left[:-1], totals[:, None] - left[:-1]
            gain = self.potential(totals[:, None]) - self.potential(yes) - self.potential(no)
            errors = totals.sum() - yes.max(axis=0) - no.max(axis=0)
            yield Cuts(feature[legal], gain, errors, left[-1], _among(test, legal))

    def _tally(
        self, group: Rows, rows: Rows, labels: Rows, weights: Counts | None, n_classes: int
    ) -> tuple[Rows, Rows, Counts]:
        """The occupied slots: feature, slot, and [classes + 1, slots] of weights and then rows."""
        start = np.append(0, self._sizes[group].cumsum())
        keys = np.array([self.slots(at).take(rows) for at in group.tolist()], np.intp)
        keys += start[:-1, None]
        if start[-1] <= 4 * keys.size:
            sizes = np.bincount(keys.ravel())
            used = np.flatnonzero(sizes)
            sizes, keys = sizes[used], ((sizes > 0).cumsum() - 1).take(keys)
        else:
            used, inverse, sizes = np.unique(keys, return_inverse=True, return_counts=True)
            keys = inverse.reshape(keys.shape)
        keys += labels * len(used)
        each = None if weights is None else np.tile(weights, len(group))
        sums = np.bincount(keys.ravel(), each, (n_classes + 1) * len(used))
        cells = sums.astype(np.int64, copy=False).reshape(n_classes + 1, -1)
        cells[-1] = sizes
        owner = np.searchsorted(start, used, "right") - 1
        return group[owner], used - start[owner], cells

    def _thresholds(
        self, owner: Rows, slot: Rows, cells: Counts
    ) -> tuple[Rows, Counts, Callable[[int], Test]]:
        """A cut after each value, and again with the missing values answering yes."""
        left = running_sums(cells, owner)
        blank = slot == self._sizes[owner] - 1
        source, missing = np.arange(len(slot)), np.zeros(len(slot), np.bool_)
        if blank.any():
            last = np.searchsorted(owner, owner, "right") - 1
            source = np.repeat(source, np.where(blank, 0, 1 + blank[last]))
            missing = np.diff(source, prepend=-1) == 0
            left = left[:, source] + cells[:, last[source]] * missing

        def test(at: int) -> Test:
            here = source[at]
            column = self.features[owner[here]].number
            if blank[here + 1]:
                return Test(column, missing=True)
            return Test(column, int(slot[here]), missing=bool(missing[at]))

        return owner[source], left, test

    def _subsets(
        self, owner: Rows, slot: Rows, cells: Counts
    ) -> tuple[Rows, Counts, Callable[[int], Test]]:
        """Every subset of a few levels; else single levels, and prefixes by a class's share."""
        feature, n, sizes = self.features[owner[0]], len(slot), cells[:-1].sum(axis=0)
        side: Callable[[int], Any]
        if n <= ALL_SUBSETS_UP_TO:
            sides = np.arange(1, 2 ** (n - 1))[:, None] >> np.arange(n) & 1 == 1
            left, side = cells @ sides.T, sides.__getitem__
        else:
            leading = leading_classes(cells[:-1].sum(axis=1))
            left, side = level_subsets(cells, cells[leading] / sizes)

        def test(at: int) -> Test:
            found = subset_test(feature.number, feature.n_values, slot, sizes, side(at))
            return found if found.codes else Test(feature.number, missing=True)

        return np.full(left.shape[1], owner[0]), left, test


def _among(test: Callable[[int], Test], kept: Rows) -> Callable[[int], Test]:
    return lambda at: test(int(kept[at]))
