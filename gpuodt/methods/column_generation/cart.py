"""CART with each split at its node: once on all rows, and hundreds of times on subsamples."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.cart import CELLS_PER_SCAN, distinct_splits
from gpuodt.data.features import Test
from gpuodt.data.gini import Node, leading_classes, subset_test
from gpuodt.data.grower import Grower
from gpuodt.data.guide import Guide
from gpuodt.data.histograms import Histograms, value_slots
from gpuodt.data.tallies import Tallies, Weighing
from gpuodt.methods.column_generation.training import Reached, Splits, Training

_SPARE_SCANS = 256  # the work allowed for following ties


def full_cart(data: Training, depth: int, out_of_time: Callable[[], bool]) -> Splits:
    """CART on all rows. Implementations break ties as they please, so the best tie is kept."""
    tallies = Tallies(Guide(data.labels.numbers, None, None), Weighing.of(None), data.n_rows, 1)
    bins = Histograms(list(data.features.values()), tallies)
    spare = float(_SPARE_SCANS)

    def grow(node: int, rows: NDArray[np.intp], is_spare: bool) -> tuple[int, Splits]:
        nonlocal spare
        errors, splits = len(rows) - int(data.counts(rows).max()), Splits()
        # The root is always scanned, so that even the shortest time limit leaves a split.
        if not errors or node >= 2**depth - 1 or (node and out_of_time()):
            return errors, splits
        spare -= is_spare * (1 + len(rows) * len(data.features) / CELLS_PER_SCAN)
        ties = Node(bins, rows, bins.count(rows), 1).scan(subsets=True).best
        for is_tie, test, left in distinct_splits(ties, data.goes_left, rows):
            if is_tie and (spare <= 0 or not errors):
                break
            one, yes = grow(2 * node + 1, rows[left], is_spare or is_tie)
            other, no = grow(2 * node + 2, rows[~left], is_spare or is_tie)
            if not is_tie or one + other < errors:
                errors, splits = one + other, {node: test} | yes | no
        return errors, splits

    return grow(0, np.arange(data.n_rows), False)[1]


class Sampler:
    """Grows CART on subsamples, with ties broken at random. The columns are sorted only once."""

    def __init__(self, data: Training, depth: int, poll: Callable[[], None]) -> None:
        from gpuodt.methods.column_generation.scan import best_cuts

        self._data, self._depth, self._poll, self._best_cuts = data, depth, poll, best_cuts
        features = data.features.values()
        # A column with missing values is seen twice: with those last, and with those first.
        self._views = [
            (feature, missing)
            for feature in features
            if feature.ordered
            for missing in (False, True)[: 1 + feature.column.has_missing]
        ]
        self._orders, self._ranks = np.empty((2, len(self._views), data.n_rows), np.int32)
        for view, (feature, missing) in enumerate(self._views):
            poll()
            ranks = value_slots(feature).astype(np.int32)
            ranks[ranks > feature.n_values] = -1 if missing else feature.n_values
            self._orders[view] = np.argsort(ranks, kind="stable")
            self._ranks[view] = ranks[self._orders[view]]
        self._categories = [(each, value_slots(each)) for each in features if not each.ordered]

    def grow(self, share: float, rng: np.random.Generator) -> Splits:
        data, splits = self._data, Splits()
        size = max(1, round(share * data.n_rows))
        root = 0, rng.choice(data.n_rows, size, replace=False, shuffle=False)
        grower = Grower([root], lambda level: self._best_splits(level, rng))
        for level in grower.batches(2**self._depth):
            for leaf, test in level:
                splits[leaf[0]] = test
                if 2 * leaf[0] + 1 < 2**self._depth - 1:
                    grower.new_leaves += data.children(leaf, test)
        return splits

    def _best_splits(
        self, level: list[Reached], rng: np.random.Generator
    ) -> list[tuple[float, Test] | None]:
        """A level is split whole, so the gains decide nothing and are left at 0."""
        counts = {node: self._data.counts(rows) for node, rows in level}
        mixed = {node: rows for node, rows in level if counts[node].max() < len(rows)}
        if not mixed:
            return [None] * len(level)
        self._poll()
        totals = np.array([counts[node] for node in mixed], np.int64)
        tests = dict(zip(mixed, self._best(list(mixed.values()), totals, rng), strict=True))
        return [(0.0, test) if (test := tests.get(node)) else None for node, _ in level]

    def _best(
        self, nodes: list[NDArray[np.intp]], totals: NDArray[np.int64], rng: np.random.Generator
    ) -> list[Test | None]:
        labels = self._data.labels.numbers
        slots = np.full(len(labels), -1, np.int32)
        for slot, rows in enumerate(nodes):
            slots[rows] = slot
        scores, cuts = np.zeros(len(nodes)), np.full((len(nodes), 3), -1, np.int64)
        scratch = np.empty_like(totals), np.zeros((len(nodes), 5), np.int64)
        views = rng.permutation(len(self._views))
        self._best_cuts(
            self._orders, self._ranks, views, slots, labels, totals, *scratch, scores, cuts
        )
        tests = [self._cut(*cut) if cut[0] >= 0 else None for cut in cuts.tolist()]

        rows = np.concatenate(nodes)
        for feature, levels in self._categories:
            shape = (len(nodes), feature.n_values + 2, totals.shape[1])
            cells = np.ravel_multi_index((slots[rows], levels[rows], labels[rows]), shape)
            counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
            sizes = counts.sum(axis=2)
            for score, side in _subsets(counts, totals):
                for slot in np.flatnonzero(score > scores).tolist():
                    used = np.flatnonzero(sizes[slot])
                    scores[slot] = score[slot] * (1 + 1e-14)
                    tests[slot] = subset_test(
                        feature.number, feature.n_values, used, sizes[slot, used], side[slot, used]
                    )
        return tests

    def _cut(self, view: int, low: int, high: int) -> Test:
        feature, missing = self._views[view]
        if low < 0 or high == feature.n_values:
            return Test(feature.number, missing=True)
        return Test(feature.number, (low + high - 1) // 2, missing=missing)


def _subsets(
    counts: NDArray[np.int64], totals: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.bool_]]]:
    """For each node, the best single level, and the best prefixes of the levels by a class's share.

    `counts` is [nodes, levels, classes]. Yields scores [nodes] and sides [nodes, levels].
    """

    def score(left: NDArray[np.int64]) -> NDArray[np.float64]:
        sides = np.stack((left, totals[:, None] - left))
        sizes = sides.sum(axis=3)
        return (np.square(sides).sum(axis=3) / np.maximum(sizes, 1)).sum(axis=0) * sizes.all(axis=0)

    nodes, levels = np.arange(len(counts)), np.arange(counts.shape[1])
    scores = score(counts)
    yield scores.max(axis=1), levels == scores.argmax(axis=1)[:, None]
    for labels in leading_classes(totals).T:
        shares = counts[nodes, :, labels] / np.maximum(counts.sum(axis=2), 1)
        order = np.argsort(shares, axis=1, kind="stable")
        scores = score(counts[nodes[:, None], order].cumsum(axis=1))
        yield scores.max(axis=1), order.argsort(axis=1) <= scores.argmax(axis=1)[:, None]
