"""The few columns of a wide table that hold a node's best cuts.

Histograms cost some Python and a run of bins for every column, which is too much when the columns
outnumber the rows. Here a node's rows are sorted in a block of columns at once, and every cut is
scored as in `gini`. Only the best columns then get histograms.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.features import Feature
from gpuodt.data.schema import is_missing
from gpuodt.data.tallies import Tallies

WIDE = 1024  # ordered columns

_BLOCK_CELLS = 1 << 15  # few enough for the passes over a block to stay in the cache
_LAST = np.iinfo(np.int64).max  # the key of a missing value


def is_wide(features: list[Feature], n_rows: int) -> bool:
    return sum(feature.ordered for feature in features) > max(WIDE, n_rows)


class Screen:
    """A cell's key rises with its value, and holds its row in the lowest bits."""

    def __init__(self, features: list[Feature], tallies: Tallies, min_leaf: int) -> None:
        self._ordered = [feature for feature in features if feature.ordered]
        self._categories = [feature for feature in features if not feature.ordered]
        self._tallies, self._min_leaf = tallies, min_leaf
        self._row_bits = (1 << tallies.n_rows.bit_length()) - 1
        self._has_missing = np.array([f.column.has_missing for f in self._ordered])
        self._keys = np.empty((len(self._ordered), tallies.n_rows), np.int64)
        for block in self._blocks(tallies.n_rows):
            self._keys[block] = self._keys_of(self._ordered[block])
        self._at_root = self._gains(np.arange(tallies.n_rows))

    def cost(self, rows: NDArray[np.intp]) -> int:
        """The cells that `best` adds up."""
        return len(rows) * len(self._ordered) * max(self._tallies.n_outputs - 1, 1)

    def best(self, rows: NDArray[np.intp], count: int) -> list[Feature]:
        """So many ordered columns whose best cuts gain most, and the categories; all in order."""
        gains = self._at_root if len(rows) == self._tallies.n_rows else self._gains(rows)
        chosen = [self._ordered[at] for at in np.argsort(-gains, kind="stable")[:count].tolist()]
        return sorted(chosen + self._categories, key=lambda feature: feature.number)

    def _blocks(self, n_rows: int) -> list[slice]:
        step = max(1, _BLOCK_CELLS // n_rows)
        return [slice(first, first + step) for first in range(0, len(self._ordered), step)]

    def _keys_of(self, features: list[Feature]) -> NDArray[np.int64]:
        values = np.array([_as_numbers(feature) for feature in features], np.float64)
        values += 0  # so that -0.0 is 0.0
        keys = values.view(np.int64)
        keys = (keys ^ (keys >> 63 & _LAST)) & ~self._row_bits
        keys[np.isnan(values)] = _LAST & ~self._row_bits
        # Values so close that they have lost their difference are replaced by their ranks.
        in_order = np.sort(keys, axis=1)
        n_keys = 1 + np.count_nonzero(in_order[:, 1:] != in_order[:, :-1], axis=1)
        for at, (feature, count) in enumerate(zip(features, n_keys.tolist(), strict=True)):
            if count < len(feature.distinct) + feature.column.has_missing:
                known = ~np.isnan(values[at])
                ranks = feature.distinct.searchsorted(feature.values[known])
                keys[at, known] = ranks * (self._row_bits + 1)
        return keys | np.arange(values.shape[1])

    def _gains(self, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """For each column, a fixed multiple of the gain of its best legal cut."""
        tallies = self._tallies
        weights = np.ones(len(rows)) if tallies.weights is None else tallies.weights[rows] * 1.0
        outputs = np.array(list(tallies.outputs(rows, np.arange(tallies.n_outputs))), np.float64)
        outputs = outputs[outputs.any(axis=1)]
        if tallies.labels is not None and len(outputs) == 2:
            outputs = outputs[:1]  # the other class gains just as much
        by_row = np.zeros((len(outputs) + 1, tallies.n_rows))
        by_row[:-1, rows] = outputs - outputs.sum(axis=1, keepdims=True) / weights.sum() * weights
        by_row[-1, rows] = weights
        gains = np.empty(len(self._ordered))
        for block in self._blocks(len(rows)):
            keys = self._keys[block].take(rows, axis=1)
            gains[block] = self._gains_along(keys, by_row)
            if self._has_missing[block].any():
                keys[keys >= _LAST & ~self._row_bits] ^= ~self._row_bits  # missing values first
                gains[block] = np.maximum(gains[block], self._gains_along(keys, by_row))
        # The order of the rows changes the last digits, which must not decide between equal gains.
        gains /= gains.max() or 1
        return gains.round(9)

    def _gains_along(self, keys: NDArray[np.int64], by_row: NDArray[np.float64]) -> Any:
        """`by_row` has each output less its mean, and then the weight. Sorts `keys`."""
        keys.sort(axis=1)
        n_rows, least = keys.shape[1], self._min_leaf
        order, legal = keys & self._row_bits, slice(least - 1, n_rows - least)
        spread = np.zeros(order[:, legal].shape)
        for excess in by_row[:-1]:
            spread += np.square(excess.take(order).cumsum(axis=1)[:, legal])
        sizes: Any = np.arange(1.0, n_rows + 1)
        if self._tallies.weights is not None:
            sizes = by_row[-1].take(order).cumsum(axis=1)
        spread /= sizes[..., legal] * (sizes[..., -1:] - sizes[..., legal])
        values = keys.view(np.uint64)
        spread *= values[:, legal] ^ values[:, least : n_rows - least + 1] > self._row_bits
        return spread.max(axis=1, initial=0)


def _as_numbers(feature: Feature) -> NDArray[Any]:
    """Numbers in the order of the values, with NaN for the missing ones."""
    if feature.values.dtype.kind in "biuf":
        return feature.values
    known, ranks = ~is_missing(feature.values), np.full(len(feature.values), np.nan)
    ranks[known] = feature.distinct.searchsorted(feature.values[known])
    return ranks
