"""The splits of one node that lower its squared error most: exact, though found from bins.

With mean outputs p in a node of weight n, a side of weight m with output sums L has the gain
`sum((L - p * m) ** 2) * n / (m * (n - m))`. For classes that is the fall in Gini impurity. The sums
at the two ends of a bin bound the gain of every cut inside it, and only the bins whose bound
reaches the best gain are sorted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.features import Test
from gpuodt.data.histograms import Histograms

MAX_TIES = 64
_RUNNERS_UP = 12  # features whose best cut is proposed, per node and criterion
_ORDERS = 4  # outputs by which a category's levels are ordered
_FEW_ROWS = 256  # past it, unlike splits of real outputs do not tie by chance

Scored = tuple[float, Test]


class Scan(NamedTuple):
    gain: float
    best: list[Test]  # all that tie for the largest gain; none if no split is legal
    proposals: list[Scored]  # the best cuts of the most promising features


class _Cuts(NamedTuple):
    """The cut after each occupied bin, with missing values on one side or the other."""

    slot: NDArray[np.intp]
    missing: NDArray[np.bool_]
    inside: NDArray[np.int64]  # [channels, cuts]: the rows of the bin
    left: NDArray[np.int64]  # [channels, cuts]: the rows that answer yes
    next_slot: NDArray[np.intp]  # the next occupied bin, perhaps of another feature


class Node:
    """Some rows, with their histogram. Outputs that cannot matter in them are left out."""

    def __init__(
        self, bins: Histograms, rows: NDArray[np.intp], histogram: NDArray[np.int64], min_leaf: int
    ) -> None:
        self.bins, self.rows, self.min_leaf = bins, rows, min_leaf
        self.tallies = tallies = bins.tallies
        totals = histogram[: bins.start[1]].sum(axis=0)
        low, span = tallies.extent(rows)
        self.outputs = np.flatnonzero(span if tallies.labels is None else totals[: len(span)])
        self.low, self.span = low[self.outputs], span[self.outputs]
        channels = np.append(self.outputs, np.arange(len(span), len(totals)))
        self.counts = histogram.T[channels]  # [channels, slots]
        self.totals = totals[self.outputs]
        self.weight = float(tallies.weight_of(totals))
        self.n_rows = len(rows) if tallies.counts_rows else self.weight
        self.means = self.totals / self.weight
        self.tolerance = 1e-13 * self.weight  # well above the rounding error of a gain
        if tallies.labels is None:
            above = (self.means - self.low).clip(0, self.span)
            self.tolerance *= (above * (self.span - above)).sum()  # at least the variance
            if (size := tallies.size_of(rows)) <= _FEW_ROWS:
                self.tolerance += 2 * size * self.span.sum()  # what rounding the outputs can do

    def scan(self, subsets: bool) -> Scan:
        """Try every cut of the ordered features and, if asked, subsets of the categories."""
        cuts = self._cuts()
        gains = self._gains_of(cuts.left)
        proposals = self._runners_up(cuts, gains)
        if self.tallies.labels is not None:
            left = cuts.left[: len(self.outputs)]
            saved = left.max(axis=0) + (self.totals[:, None] - left).max(axis=0)
            saved = np.where(gains < 0, 0.0, saved - self.totals.max())
            proposals += self._runners_up(cuts, saved)
        found = [(gains[at], self._test(cuts, at)) for at in self._ties(gains)]
        if subsets:
            for number, feature in enumerate(self.bins.features):
                if not feature.ordered:
                    groups = list(self._subsets(number))
                    found += groups
                    proposals += groups
        best = max((gain for gain, _ in found), default=0.0)

        bounds = self._bounds(cuts)
        owner = self.bins.owner[cuts.slot]
        while len(bounds) and bounds.max() >= (floor := max(best - self.tolerance, 0)):
            mine = owner == owner[bounds.argmax()]
            live = mine & (bounds >= floor)
            for missing in np.unique(cuts.missing[live]).tolist():
                found += self._inside(cuts, np.flatnonzero(live & (cuts.missing == missing)))
            best = max((gain for gain, _ in found), default=0.0)
            bounds[mine] = -1
        ties = sorted({test for gain, test in found if gain >= best - self.tolerance})
        return Scan(best, ties[:MAX_TIES], proposals)

    def _sizes(self, sums: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[Any]]:
        """The weight in [channels, ...], and what a minimum leaf size counts."""
        weights = self.tallies.weight_of(sums).astype(np.float64)
        return weights, sums[-1] if self.tallies.counts_rows else weights

    def _gains_of(self, left: NDArray[np.int64]) -> NDArray[np.float64]:
        return self._gains(left[: len(self.outputs)], *self._sizes(left))

    def _gains(
        self, left: Iterable[NDArray[Any]], sizes: NDArray[np.float64], rows: NDArray[Any]
    ) -> NDArray[np.float64]:
        """-1 where a side is too small."""
        n = self.weight
        spread = np.zeros(len(sizes))
        for mean, sums in zip(self.means, left, strict=True):
            spread += (sums - mean * sizes) ** 2
        legal = np.minimum(rows, self.n_rows - rows) >= self.min_leaf
        return np.where(legal, spread * n / np.maximum(sizes * (n - sizes), 1), -1)

    def _ties(self, gains: NDArray[np.float64]) -> list[int]:
        floor = max(gains.max(initial=0) - self.tolerance, 0)
        return np.flatnonzero(gains >= floor)[:MAX_TIES].tolist()

    def _cuts(self) -> _Cuts:
        bins = self.bins
        slot = np.flatnonzero(self.counts.any(axis=0) & bins.is_bin)
        owner = bins.owner[slot]
        inside = self.counts.take(slot, axis=1)
        left = running_sums(inside, owner)
        cuts = _Cuts(slot, np.zeros(len(slot), np.bool_), inside, left, np.roll(slot, -1))
        missing = self.counts[:, bins.start[1:] - 1]
        again = np.flatnonzero(missing.any(axis=0).take(owner))
        if not len(again):
            return cuts
        twins = _Cuts._make(np.take(field, again, axis=-1) for field in cuts)
        twins = twins._replace(missing=~twins.missing, left=twins.left + missing[:, owner[again]])
        return _Cuts(*(np.concatenate(pair, axis=-1) for pair in zip(cuts, twins, strict=True)))

    def _test(self, cuts: _Cuts, at: int) -> Test:
        bins, slot, next_slot = self.bins, cuts.slot[at], cuts.next_slot[at]
        column = bins.features[bins.owner[slot]].number
        if next_slot <= slot or bins.owner[next_slot] != bins.owner[slot]:
            return Test(column, missing=True)
        # Halfway across the bins that this node leaves empty.
        position = int(bins.edge[slot] + bins.edge[next_slot - 1]) // 2
        return Test(column, position, missing=bool(cuts.missing[at]))

    def _runners_up(self, cuts: _Cuts, merit: NDArray[np.float64]) -> list[Scored]:
        owner = self.bins.owner[cuts.slot]
        top = np.full(len(self.bins.features), self.tolerance)
        np.maximum.at(top, owner, merit)
        peaks = np.flatnonzero(merit == top[owner])
        peaks = peaks[np.unique(owner[peaks], return_index=True)[1]]
        peaks = peaks[np.argsort(-merit[peaks], kind="stable")[:_RUNNERS_UP]]
        return [(merit[at], self._test(cuts, at)) for at in peaks.tolist()]

    def _bounds(self, cuts: _Cuts) -> NDArray[np.float64]:
        """At least the gain of any legal cut inside each bin; -1 if there is no such cut."""
        n, step = self.weight, self.tallies.lightest
        (sizes, rows), (width, own_rows) = self._sizes(cuts.left), self._sizes(cuts.inside)
        fewest = np.maximum(sizes - width + step, self.min_leaf * step)
        most = np.minimum(sizes - step, n - self.min_leaf * step)
        spread = np.zeros(len(sizes))
        outputs = zip(self.means, self.low, self.span, cuts.left, cuts.inside, strict=False)
        for mean, low, span, left, inside in outputs:
            # An output's excess is extreme if all of the bin's weight lies at the two ends of its
            # range, as a class's does, and only that at one end is taken back.
            excess, at_top = left - mean * sizes, (inside - low * width) / span
            least = excess - (low + span - mean) * at_top
            spread += np.maximum(-least, excess + (mean - low) * (width - at_top)) ** 2
        product = np.maximum(np.minimum(fewest * (n - fewest), most * (n - most)), 1)
        has_cuts = self.bins.is_wide[cuts.slot] & (fewest <= most)
        if self.tallies.counts_rows:
            has_cuts &= (rows > self.min_leaf) & (rows - own_rows < self.n_rows - self.min_leaf)
        return np.where(has_cuts, spread * n / product, -1)

    def _inside(self, cuts: _Cuts, chosen: NDArray[np.intp]) -> list[Scored]:
        """The best cuts within some bins of one feature, with missing values on one side."""
        slots = cuts.slot[chosen]
        owner = self.bins.owner[slots[0]]
        feature = self.bins.features[owner]
        rows, slot = self.bins.rows_in(owner, slots, self.rows)
        order = np.argsort(feature.values[rows])
        rows, bin_of = rows[order], np.searchsorted(slots, slot[order])
        values, weights = feature.values[rows], self.tallies.weights
        ends = np.flatnonzero((values[1:] != values[:-1]) & (bin_of[1:] == bin_of[:-1]))
        bin_of = bin_of[ends]
        skipped = cuts.left[:, chosen] - cuts.inside[:, chosen].cumsum(axis=1)
        outputs = zip(self.tallies.outputs(rows, self.outputs), skipped, strict=False)
        left = (np.cumsum(each)[ends] + before[bin_of] for each, before in outputs)
        sizes, counted = self._sizes(skipped)
        sizes = sizes[bin_of] + (ends + 1 if weights is None else weights[rows].cumsum()[ends])
        counted = counted[bin_of] + ends + 1 if self.tallies.counts_rows else sizes
        gains = self._gains(left, sizes, counted)
        found = []
        for at in self._ties(gains):
            low, high = feature.distinct.searchsorted(values[ends[at] : ends[at] + 2]).tolist()
            test = Test(feature.number, (low + high - 1) // 2, (), bool(cuts.missing[chosen[0]]))
            found.append((gains[at], test))
        return found

    def _subsets(self, number: int) -> Iterator[Scored]:
        """The best single level, and the best prefix in each order of the levels."""
        counts = self.counts[:, self.bins.start[number] : self.bins.start[number + 1]]
        used = np.flatnonzero(counts.any(axis=0))
        if len(used) < 2:
            return
        counts = counts[:, used]
        sizes = self.tallies.weight_of(counts)
        if self.tallies.labels is None:
            excess = counts[: len(self.outputs)] - self.means[:, None] * sizes
            leading = np.argsort(-(excess**2 / sizes).sum(axis=1), kind="stable")[:_ORDERS]
        else:
            leading = leading_classes(self.totals)
        left, side = level_subsets(counts, counts[leading] / sizes)
        feature = self.bins.features[number]
        for kind, gains in enumerate(self._gains_of(left).reshape(-1, len(used))):
            if (gain := gains.max()) >= 0:
                yes = side(kind * len(used) + gains.argmax())
                yield gain, subset_test(feature.number, feature.n_values, used, sizes, yes)


def running_sums(sums: NDArray[np.int64], owner: NDArray[np.intp]) -> NDArray[np.int64]:
    """Along [channels, slots], starting afresh at each feature. `owner` [slots] ascends."""
    left = sums.cumsum(axis=1)  # may wrap around, which the subtraction undoes
    left -= (left - sums).take(np.searchsorted(owner, owner), axis=1)
    return left


def level_subsets(
    sums: NDArray[np.int64], means: NDArray[np.float64]
) -> tuple[NDArray[np.int64], Callable[[Any], NDArray[np.bool_]]]:
    """Each level alone, then each prefix of the levels as ordered by each of some outputs' means.

    Takes [channels, levels] and [outputs, levels]. Gives [channels, subsets], and a function from a
    subset to its levels. With two classes or one output, and no minimum leaf size, the best prefix
    is the best of all subsets.
    """
    n, orders = sums.shape[1], np.argsort(means, axis=1, kind="stable")

    def side(subset: Any) -> NDArray[np.bool_]:
        order, last = divmod(subset - n, n)
        return np.isin(np.arange(n), [subset] if subset < n else orders[order, : last + 1])

    return np.hstack([sums, *(sums[:, order].cumsum(axis=1) for order in orders)]), side


def leading_classes(totals: NDArray[np.int64]) -> NDArray[np.intp]:
    """Of [..., classes], the largest few, by whose shares a category's levels are ordered."""
    return np.argsort(-totals, kind="stable")[..., : 1 if totals.shape[-1] == 2 else _ORDERS]


def subset_test(
    column: int, n_levels: int, slots: NDArray[Any], sizes: NDArray[Any], side: NDArray[np.bool_]
) -> Test:
    """The test that parts some of a category's slots from the rest.

    Categories that are not listed answer no. So the side with OTHER is never the listed one, and
    otherwise the smaller side is: what is unseen goes with the majority.
    """
    has_other = slots == n_levels
    if side[has_other].any() if has_other.any() else 2 * sizes[side].sum() > sizes.sum():
        side = ~side
    listed = slots[side]
    return Test(column, -1, tuple(listed[listed < n_levels].tolist()), n_levels + 1 in listed)
