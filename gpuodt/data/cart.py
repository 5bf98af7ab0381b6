"""CART on the raw columns, grown to learn which tests are worth offering to the search."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.features import Test
from gpuodt.data.gini import Node, Scan
from gpuodt.data.grower import Grower
from gpuodt.data.histograms import Histograms
from gpuodt.data.screen import Screen

# The work allowed for following ties: a scan counts one, and one more for so many table cells.
_SPARE_SCANS = 512
CELLS_PER_SCAN = 100_000
_SCREENED = 24  # columns that get histograms at a node of a wide table
# What a screen may still add up once time is out. It is a fraction of a second's work, and usually
# finishes CART's first levels, without which nearly all of a wide table's columns would go unseen.
_GRACE_CELLS = 2.0**25
_MIN_CELLS = 1 << 19  # that a node counts for
_PART = 1 << 17  # rows


class TooManySplits(Exception):
    """The tree outgrew the tests that there is room for."""


class _Grown(NamedTuple):
    errors: NDArray[np.float64]  # the least `Leaf.cost` with at most 1, 2, ... leaves
    tests: frozenset[Test]  # enough for each of those trees
    is_pure: bool = False


class Cart:
    """Grows trees by Gini or squared error. Splits that came close are kept in `proposals`.

    With a `screen`, each node looks at the columns that this picks, and not at those of `bins`.
    """

    def __init__(
        self,
        bins: Histograms,
        min_leaf: int,
        out_of_time: Callable[[], bool],
        screen: Screen | None = None,
        penalty: float = 0.0,
    ) -> None:
        """A node whose `Tallies.loss` is within the `penalty` is not split, as no split can pay."""
        self._penalty = penalty
        self.proposals: dict[Test, float] = {}
        self.stopped = False  # whether time ran out
        self.reached_depth = False  # whether the depth kept `to_depth` from splitting a node
        self.bins, self._min_leaf, self._out_of_time = bins, min_leaf, out_of_time
        self._features = {feature.number: feature for feature in bins.features}
        self._screen, self._grace, self._is_late = screen, _GRACE_CELLS, False
        n_rows = bins.tallies.n_rows
        # Narrow numbers are widened for each look-up, so only a long table's are worth it.
        self._rows: NDArray[Any] = np.arange(n_rows, dtype=np.int32 if n_rows > _PART else np.intp)
        self.histogram = bins.count(self._rows)
        self._subsets = False
        self._splits_left = 0
        self._spare = 0.0

    def to_depth(self, depth: int, subsets: bool, max_splits: int) -> frozenset[Test]:
        """Tests that match or beat CART to this depth, at every number of leaves.

        Implementations break ties as they please, so tied splits are each grown, and kept where
        they lead to fewer errors. `subsets` lets CART split on categories too.
        """
        self._subsets, self._splits_left, self._spare = subsets, max_splits, _SPARE_SCANS
        self.reached_depth = False
        tests = self._grow(self._rows, self.histogram, depth, is_spare=False).tests
        if len(tests) > max_splits:
            raise TooManySplits
        return tests

    def best_first(self, depth: int, subsets: bool, max_splits: int) -> frozenset[Test]:
        """The tests of CART with a budget of leaves: it splits the leaf that gains most."""
        self._subsets = subsets

        def best_split(leaf: tuple[NDArray[np.intp], int]) -> tuple[float, Test] | None:
            rows, below = leaf
            can_split = self._can_split(rows, below, self.bins.tallies.leaf(rows).is_pure)
            if can_split and (scan := self._scan(rows, None)).best:
                return scan.gain, scan.best[0]
            return None

        tests = set()
        grower = Grower([(self._rows, depth)], lambda leaves: map(best_split, leaves), max_splits)
        for (rows, below), test in grower:
            tests.add(test)
            yes = self._answers(test, rows)
            grower.new_leaves += (_those(rows, yes), below - 1), (_those(rows, ~yes), below - 1)
        return frozenset(tests)

    def _answers(self, test: Test, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        feature = self._features[test.column]
        return _in_parts(lambda part: feature.answers(test, rows[part]), len(rows))

    def _can_split(self, rows: NDArray[np.intp], depth: int, is_pure: bool) -> bool:
        if not depth or is_pure or len(rows) < 2 * self._min_leaf:
            return False
        # The root is always scanned, so that even the shortest time limit leaves some tests.
        if len(rows) == len(self._rows):
            return True
        if self._penalty and self.bins.tallies.loss(rows) <= self._penalty:
            return False
        self._is_late = self._is_late or self._out_of_time()
        if self._is_late:
            self._grace -= max(self._screen.cost(rows), _MIN_CELLS) if self._screen else math.inf
        self.stopped = self._grace < 0
        return not self.stopped

    def _scan(self, rows: NDArray[np.intp], histogram: NDArray[np.int64] | None) -> Scan:
        bins = self.bins
        if self._screen:
            bins, histogram = Histograms(self._screen.best(rows, _SCREENED), bins.tallies), None
            self._features.update((feature.number, feature) for feature in bins.features)
        histogram = bins.count(rows) if histogram is None else histogram
        scan = Node(bins, rows, histogram, self._min_leaf).scan(self._subsets)
        for merit, test in [*scan.proposals, *((scan.gain, test) for test in scan.best[:1])]:
            self.proposals[test] = max(merit, self.proposals.get(test, 0.0))
        return scan

    def _grow(
        self,
        rows: NDArray[np.intp],
        histogram: NDArray[np.int64] | None,
        depth: int,
        is_spare: bool,
    ) -> _Grown:
        tallies = self.bins.tallies
        cost, is_pure = tallies.leaf(rows)
        best = _Grown(np.array([cost]), frozenset(), is_pure)
        if not self._can_split(rows, depth, is_pure):
            self.reached_depth |= not is_pure and not depth
            return best
        if is_spare:
            cells = tallies.size_of(rows) * len(self._features)
            self._spare -= 1 + (self._screen.cost(rows) if self._screen else cells) / CELLS_PER_SCAN
        elif (splits_left := self._splits_left - 1) < 0:
            raise TooManySplits
        else:
            self._splits_left = splits_left

        as_leaf, ties = best.errors, self._scan(rows, histogram).best
        for is_tie, test, yes in distinct_splits(ties, self._answers, rows):
            if is_tie and depth > 1 and (self._spare <= 0 or (self._screen and self._is_late)):
                break
            small, large = sorted((_those(rows, yes), _those(rows, ~yes)), key=tallies.size_of)
            of_small = of_large = None
            if depth > 1 and histogram is not None and len(large) > len(histogram):
                of_small = self.bins.count(small)
                of_large = histogram - of_small
            one = self._grow(small, of_small, depth - 1, is_spare or is_tie)
            other = self._grow(large, of_large, depth - 1, is_spare or is_tie)
            errors = np.concatenate((as_leaf, _together(one.errors, other.errors)))
            best = _better(best, _Grown(errors, one.tests | other.tests | {test}))
            if one.is_pure and other.is_pure:
                break
        return best


def distinct_splits(
    tests: list[Test], answers: Callable[..., NDArray[np.bool_]], rows: NDArray[np.intp]
) -> Iterator[tuple[bool, Test, NDArray[np.bool_]]]:
    """Each test that parts the rows in a new way: whether one came before, it, and its answers."""
    seen: set[bytes] = set()
    for test in tests:
        yes = answers(test, rows)
        if (parts := np.packbits(yes ^ yes[0]).tobytes()) not in seen:
            yield bool(seen), test, yes
            seen.add(parts)


def _in_parts(work: Callable[[slice], NDArray[Any]], size: int) -> NDArray[Any]:
    """So that the temporaries stay small."""
    if size <= _PART:
        return work(slice(None))
    return np.concatenate([work(slice(at, at + _PART)) for at in range(0, size, _PART)])


def _those(rows: NDArray[np.intp], marks: NDArray[np.bool_]) -> NDArray[np.intp]:
    return _in_parts(lambda part: rows[part].compress(marks[part]), len(rows))


def _together(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    """The fewest errors of two sibling subtrees with 2, 3, ... leaves between them."""
    a, b = sorted((a, b), key=len)
    total = np.full(len(a) + len(b) - 1, a[0] + b[0])
    for at, errors in enumerate(a.tolist()):
        np.minimum(total[at : at + len(b)], errors + b, out=total[at : at + len(b)])
    return total


def _better(old: _Grown, new: _Grown) -> _Grown:
    sizes = np.arange(max(len(old.errors), len(new.errors)))
    was, now = old.errors.take(sizes, mode="clip"), new.errors.take(sizes, mode="clip")
    if old.tests and (was <= now).all():
        return old
    if (now <= was).all():
        return new
    return _Grown(np.minimum(was, now), old.tests | new.tests)
