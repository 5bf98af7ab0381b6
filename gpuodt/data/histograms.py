"""Sums by bin for all features at once: what CART scans instead of sorted rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from gpuodt.data import threads
from gpuodt.data.distinct import Outline, Prefix
from gpuodt.data.features import Feature
from gpuodt.data.schema import is_missing
from gpuodt.data.tallies import Tallies

_MAX_CELLS = 1 << 21  # in one histogram
_CHUNK = 1 << 16
_LOOK_UP_FROM = 1 << 15  # rows


class Histograms:
    """Each feature owns a run of slots, the last of them for missing values.

    The others are, for an ordered feature, ascending bins of values; for a category, its levels
    and then OTHER. A histogram is [slots, channels]. Bins depend on the values alone, never on the
    order of the rows.
    """

    def __init__(self, features: list[Feature], tallies: Tallies) -> None:
        self.features, self.tallies = features, tallies
        # With about sqrt(rows) rows to a bin, even the chance gains of noise rule most bins out.
        n_bins = max(256, 2 * math.isqrt(tallies.size))
        n_bins = max(16, min(n_bins, 16000, _MAX_CELLS // (len(features) * tallies.n_outputs)))
        most = max(min(f.n_values, n_bins) if f.ordered else f.n_values for f in features) + 2
        # A key is a row's slot and, if it has one, its class.
        self._stride = 1 if tallies.labels is None else tallies.n_outputs
        key_type = np.min_scalar_type(most * self._stride)
        self._keys = np.empty((len(features), tallies.n_rows), key_type)

        def fill(at: int) -> NDArray[np.intp]:
            keys = self._keys[at]
            edges = _fill_slots(keys, features[at], n_bins, tallies.size)
            if tallies.labels is not None:
                keys *= self._stride
                keys += tallies.labels
            return np.append(edges, -1)

        edges = threads.each(fill, range(len(features)), tallies.n_rows)
        sizes = [len(each) for each in edges]
        self.start = np.cumsum([0, *sizes])  # [features + 1]
        self.owner = np.repeat(np.arange(len(features)), sizes)  # [slots]
        self.edge = np.concatenate(edges)  # [slots]: the position of a bin's largest value
        self.is_bin = np.array([f.ordered for f in features])[self.owner] & (self.edge >= 0)
        self.is_wide = self.is_bin & (np.diff(self.edge, prepend=-1) > 1)  # of several values

    def count(self, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        if self.tallies.labels is None:
            return self._add_up(rows)
        cells = self._by_class(rows, self.tallies.weights)
        if self.tallies.counts_rows:
            return np.column_stack((cells, self._by_class(rows, None).sum(axis=1)))
        return cells

    def _add_up(self, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        table, width = self.tallies.table, len(self.features)
        step = max(1, _MAX_CELLS // max(width, table.shape[1]))
        starts, n_shares = range(0, len(rows), step), threads.count(len(rows))

        def add(share: int) -> NDArray[np.int64]:
            cells = np.zeros((self.start[-1], table.shape[1]), np.int64)
            for at in starts[share::n_shares]:
                some = rows[at : at + step]
                slots = np.add(self._keys.take(some, axis=1).T, self.start[:-1], order="C").ravel()
                members = np.ones(len(slots), np.int64), slots, np.arange(len(some) + 1) * width
                cells += csc_array(members, (len(cells), len(some))) @ table.take(some, axis=0)
            return cells

        first, *others = threads.each(add, range(n_shares), len(rows))
        return sum(others, first)

    def _by_class(
        self, rows: NDArray[np.intp], weights: NDArray[np.int64] | None
    ) -> NDArray[np.int64]:
        first_cell = self.start * self._stride
        cells = np.zeros(first_cell[-1], np.int64)
        step = max(1, _CHUNK // len(rows))
        weights = None if weights is None else weights.take(rows)

        def count(first: int) -> None:
            offsets = first_cell[first : first + step + 1]
            into = cells[offsets[0] : offsets[-1]]
            for at in range(0, len(rows), _CHUNK):
                keys = self._keys[first : first + step].take(rows[at : at + _CHUNK], axis=1)
                if len(keys) > 1:
                    keys = keys + (offsets[:-1, None] - offsets[0])
                each = None if weights is None else np.tile(weights[at : at + _CHUNK], len(keys))
                into += np.bincount(keys.ravel(), each, len(into)).astype(np.int64, copy=False)

        threads.each(count, range(0, len(self.features), step), len(rows))
        return cells.reshape(-1, self._stride)

    def rows_in(
        self, feature: int, slots: NDArray[np.intp], rows: NDArray[np.intp]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Those of `rows` that fall into some of one feature's slots, and their slots."""
        first, last = self.start[feature : feature + 2]
        chosen = np.zeros((last - first, self._stride), np.bool_)
        chosen[slots - first] = True
        keys = self._keys[feature]
        chunks = (rows[at : at + _CHUNK] for at in range(0, len(rows), _CHUNK))
        rows = np.concatenate([chunk[chosen.take(keys.take(chunk))] for chunk in chunks])
        return rows, keys[rows].astype(np.intp) // self._stride + first


def value_slots(feature: Feature) -> NDArray[Any]:
    """A slot for each value: every row's rank or level, then OTHER, then missing."""
    values, n_values = feature.values, feature.n_values
    dtype = np.min_scalar_type(n_values + 1)
    if not feature.ordered:
        return np.where(values < 0, n_values, np.fmin(values, n_values + 1)).astype(dtype)
    slots, known = np.full(len(values), n_values + 1, dtype), ~is_missing(values)
    if n_values <= 1024:
        slots[known] = np.searchsorted(feature.distinct, values[known])
    else:  # one sort is several times faster than so many bisections
        slots[known] = np.unique(values[known], return_inverse=True)[1]
    return slots


def _fill_slots(into: NDArray[Any], feature: Feature, n_bins: int, size: int) -> NDArray[np.intp]:
    """Write each row's slot. Returns the edge of each slot but the last."""
    values, distinct = feature.values, feature.distinct
    if not feature.ordered:
        into[:] = value_slots(feature)
        return np.arange(feature.n_values + 1)
    n_bins = min(n_bins, len(distinct))
    edges = np.arange(n_bins)
    if n_bins < len(distinct):
        # Narrower towards the ends, where a few rows change a cut's gain most.
        step = np.arange(1, n_bins + 1) / n_bins
        edges = np.unique((step * step * (3 - 2 * step) * (len(distinct) - 1)).astype(np.intp))
    if isinstance(distinct, Outline):
        edges = _look_up(into, feature, edges, distinct.prefix, distinct.prefixes_at)
    elif values.dtype.kind in "bi" and int(distinct[-1]) - int(distinct[0]) < n_bins:
        np.subtract(values, distinct[0], out=into, dtype=np.int64, casting="unsafe")  # none skipped
    elif size >= _LOOK_UP_FROM and values.dtype.kind != "O" and n_bins:
        prefix = Prefix(distinct)
        edges = _look_up(into, feature, edges, prefix, lambda at: prefix.of(distinct[at]))
    elif feature.column.has_missing:
        known = ~is_missing(values)
        into[known] = np.searchsorted(distinct[edges], values[known])
    else:
        into[:] = np.searchsorted(distinct[edges], values)
    if feature.column.has_missing:
        into[is_missing(values)] = len(edges)
    return edges


def _look_up(
    into: NDArray[Any],
    feature: Feature,
    edges: NDArray[np.intp],
    prefix: Prefix,
    prefixes_at: Callable[[NDArray[np.intp]], NDArray[np.int32]],
) -> NDArray[np.intp]:
    """Bin by the values' prefixes. Edges move to where those can cut."""
    ends = np.unique(prefixes_at(edges))
    prefix.bin(into, feature.values, ends)
    last = np.zeros(len(ends), np.intp)
    for bit in reversed(range(feature.n_values.bit_length())):
        probe = np.minimum(last + (1 << bit), feature.n_values - 1)
        last = np.where(prefixes_at(probe) <= ends, probe, last)
    return last
