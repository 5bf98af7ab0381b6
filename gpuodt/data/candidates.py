"""Tests beyond CART's own, the most promising first."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.cart import Cart
from gpuodt.data.features import Feature, Test
from gpuodt.data.histograms import Histograms

SINGLE_LEVELS = 32


def candidates(
    cart: Cart, bins: Histograms, features: dict[int, Feature], n_first: int, n_each: int
) -> Iterator[Test]:
    """Up to `n_first` splits that came close at CART's nodes, then an even spread of up to
    `n_each` tests a feature, densest where those splits were. A test may come twice.
    """
    ranked = sorted(cart.proposals, key=lambda test: (-cart.proposals[test], test))
    ranked = [test for test in ranked if test.column in features]
    merit = dict.fromkeys(features, 0.0)
    for test in ranked:
        merit[test.column] += cart.proposals[test]
    # Every column gets a share, since a test of no gain alone may be half of an XOR.
    floor = bins.tallies.row_gain + sum(merit.values()) / len(merit) / 16
    spreads, histogram = [], cart.histogram
    if bins is not cart.bins:
        histogram = bins.count(np.arange(bins.tallies.n_rows))
    for feature, first, last in zip(bins.features, bins.start, bins.start[1:], strict=False):
        if feature.number in features:
            weight = math.sqrt(merit[feature.number] + floor)
            sizes = bins.tallies.weight_of(histogram[first:last].T)
            spread = _spread(feature, weight, sizes, bins.edge[first:last])
            spreads.append(itertools.islice(spread, n_each))
    yield from ranked[:n_first]
    yield from (test for _, test in heapq.merge(*spreads))
    yield from ranked[n_first:]


def _spread(
    feature: Feature, weight: float, sizes: NDArray[np.int64], edges: NDArray[np.intp]
) -> Iterator[tuple[float, Test]]:
    """Tests by falling priority, which is negated: the commonest levels, or ever finer cuts."""
    if not feature.ordered:
        shares = sizes[:-2] / sizes.sum()
        for code in np.argsort(-shares, kind="stable")[:SINGLE_LEVELS].tolist():
            yield -2 * weight * shares[code], Test(feature.number, codes=(code,))
        return
    # A range of values is cut at its median, and ranges are taken by their share of the rows.
    last = np.append(-1, edges[:-1])
    below = np.append(0, sizes[:-1].cumsum())
    ranges = [(-weight, 0, feature.n_values - 1)]
    while ranges:
        priority, low, high = heapq.heappop(ranges)
        start, end = np.interp([low - 1, high], last, below)
        cut = min(max(int(np.interp((start + end) / 2, below, last)), low), high - 1)
        yield priority, Test(feature.number, cut)
        middle = np.interp(cut, last, below)
        for rows, first, final in ((middle - start, low, cut), (end - middle, cut + 1, high)):
            if first < final:
                heapq.heappush(ranges, (-weight * rows / below[-1], first, final))
