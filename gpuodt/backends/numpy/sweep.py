"""The sweep of one parent cover in NumPy.

Counts are arrays [channel, j, n]: the rows that pass test j, within the n-th of many covers. Since
position 0 passes every row, j = 0 holds the covers' totals. A channel is a class, except that two
classes with no minimum leaf size share one signed channel.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import ILLEGAL, Stop, Subtrees, Sweep

Counts = NDArray[np.signedinteger[Any]]

_BATCH_COUNTS = 1 << 17  # small enough for the selection to work in the processor's cache
_PRODUCT_CELLS = 1 << 21
_STORE_BYTES = 1 << 27


class _Counter:
    """Pair counts within parts of one parent, as products of its 0/1 matrix."""

    def __init__(
        self,
        answers: NDArray[np.bool_],
        classes: NDArray[np.int32],
        weights: NDArray[np.int32],
        min_leaf: int,
        stop: Stop,
    ) -> None:
        self.answers, self.stop = answers, stop
        total = int(weights.sum())
        self.whole = np.int16 if total < 2**15 else np.int32
        self.real = np.float32 if total <= 2**24 else np.float64
        self.weights: NDArray[Any] = weights.astype(self.real)
        edges = np.concatenate(([0], np.flatnonzero(np.diff(classes)) + 1, [len(classes)]))
        self.signed = len(edges) <= 3 and min_leaf == 1
        self.signs = self.weights.copy()
        if self.signed:
            self.signs[: edges[1]] *= -1
            edges = edges[[0, -1]]
        self.edges = edges
        self.everything = self.count(np.arange(len(answers)), 0, self.signs)
        self._store: dict[int, Counts] = {0: self.everything[:, :, 1:]}

    def count(self, rows: NDArray[np.intp], start: int, weights: NDArray[Any]) -> Counts:
        """The counts within `rows` and test i, for each i from `start` on."""
        width = self.answers.shape[1]
        counts: Counts = np.zeros((len(self.edges) - 1, width, width - start), self.whole)
        step = max(64, _PRODUCT_CELLS // width)
        for channel, (low, high) in enumerate(pairwise(rows.searchsorted(self.edges).tolist())):
            for at in range(low, high, step):
                self.stop.check()
                part = rows[at : min(at + step, high)]
                bits = self.answers.take(part, axis=0).astype(self.real)
                product = bits.T @ (bits[:, start:] * weights[part, None])
                counts[channel] += product.astype(self.whole)
        return counts

    def within(self, x: int) -> Counts:
        """The counts within tests x and i, for each i > x."""
        counts = self._store.get(x)
        if counts is None:
            counts = self.count(np.flatnonzero(self.answers[:, x]), x + 1, self.signs)
            if len(self._store) * self.everything.nbytes < _STORE_BYTES:
                self._store[x] = counts
        return counts


def sweep_parent(
    answers: NDArray[np.bool_],
    classes: NDArray[np.int32],
    weights: NDArray[np.int32],
    min_leaf: int,
    job: Sweep,
    out: Subtrees,
    stop: Stop,
) -> None:
    """Fill in one parent's share of the answer. Its rows come ordered by class."""
    counter = _Counter(answers, classes, weights, min_leaf, stop)
    width = answers.shape[1]
    # Margins, which are right rows less wrong rows, add up without knowing a cell's size.
    margins = np.full(out.errors.shape, -ILLEGAL, np.int32)
    if job.first == 0:
        _sweep_whole_parent(counter, min_leaf, margins, out.top)
    if job.depth > 2:
        for a in range(job.first, min(job.last, width)):
            _sweep_root(counter, a, min_leaf, margins)

    n_a, n_b = min(job.shape[-2], width), min(job.shape[-1], width)
    if counter.signed:
        both = counter.count(np.arange(len(answers)), 0, counter.weights)[0]
    else:
        both = counter.everything.sum(axis=0)
    both = both[:n_a, :n_b].astype(np.int32)
    sizes = _cells(both, both[:, :1], both[:1], both[0, 0])
    margins = margins[..., :n_a, :n_b]
    out.errors[..., :n_a, :n_b] = np.where(margins > -ILLEGAL // 2, (sizes - margins) // 2, ILLEGAL)
    out.errors[:, 0, :, 0] = out.errors[:, :, 0, 0, 0] = ILLEGAL


def _cells(both: Counts, first: Counts, second: Counts, total: Counts) -> Counts:
    """[answer to the first test, answer to the second, ...] by inclusion and exclusion."""
    cells = np.empty((2, 2, *both.shape), both.dtype)
    cells[1, 1] = both
    np.subtract(first, both, out=cells[1, 0])
    np.subtract(second, both, out=cells[0, 1])
    np.subtract(total - first, cells[0, 1], out=cells[0, 0])
    return cells


def _leaves(totals: Counts, signed: bool, min_leaf: int) -> Counts:
    """The margins of leaves, from totals [..., channel, n]."""
    if signed:
        return np.abs(totals[..., 0, :]).astype(np.int32)
    rows = totals.sum(axis=-2, dtype=np.int32)
    margins = 2 * totals.max(axis=-2).astype(np.int32) - rows
    return margins if min_leaf == 1 else np.where(rows >= min_leaf, margins, -ILLEGAL)


def _stumps(counts: Counts, signed: bool, min_leaf: int) -> tuple[Counts, Counts]:
    """The margins of the leaves and the best stumps, from counts [..., channel, j, n]."""
    totals = counts[..., 0, :]
    leaves = _leaves(totals, signed, min_leaf)
    if signed:
        total = totals[..., 0, :].astype(np.int32)
        high = counts.max(axis=-2)[..., 0, :].astype(np.int32)
        low = counts.min(axis=-2)[..., 0, :].astype(np.int32)
        return leaves, np.maximum(leaves, np.maximum(2 * high - total, total - 2 * low))
    right = counts.max(axis=-3) + (totals[..., None, :] - counts).max(axis=-3)
    passing = counts.sum(axis=-3, dtype=counts.dtype)
    rows = passing[..., 0, :]
    if min_leaf > 1:
        right *= np.minimum(passing, rows[..., None, :] - passing) >= min_leaf
    split = 2 * right.max(axis=-2).astype(np.int32) - rows
    return leaves, np.where(leaves > -ILLEGAL, np.maximum(leaves, split), leaves)


def _join(leaves: Counts, stumps: Counts, axis: int, sized: bool) -> Counts:
    """[sizes, ...]: the margins of a test over the two covers along `axis`."""
    stump_no, stump_yes = np.moveaxis(stumps, axis, 0)
    if not sized:
        return (stump_no + stump_yes)[None]
    leaf_no, leaf_yes = np.moveaxis(leaves, axis, 0)
    three = np.maximum(leaf_no + stump_yes, stump_no + leaf_yes)
    one = np.full_like(three, -ILLEGAL)
    return np.stack([one, leaf_no + leaf_yes, three, stump_no + stump_yes])


def _sweep_whole_parent(
    counter: _Counter, min_leaf: int, margins: Counts, top: NDArray[np.int32]
) -> None:
    passing = counter.everything
    halves = np.stack([passing[:, :, :1] - passing, passing])
    leaves, stumps = _stumps(halves, counter.signed, min_leaf)
    by_top = _join(leaves, stumps, 0, len(margins) > 1)
    by_top[:, 0] = leaves[1, 0]
    top[:] = by_top.argmax(axis=1)
    margins[:, 1, 1, 0, 0] = by_top.max(axis=1)


def _batches(first: int, width: int, limit: int) -> Iterator[range]:
    """Runs of positions b that have about `limit` later positions i between them."""
    triples = 0
    for b in range(first, width - 1):
        triples += width - 1 - b
        if triples >= limit or b == width - 2:
            yield range(first, b + 1)
            first, triples = b + 1, 0


def _sweep_root(counter: _Counter, a: int, min_leaf: int, margins: Counts) -> None:
    """Credit the leaves of the pairs (a, b) and the triples a < b < i."""
    everything, within_a = counter.everything, counter.within(a)
    channels, width, _ = everything.shape
    totals = everything[:, 0]
    pairs = _cells(within_a[:, 0], totals[:, a, None], totals[:, a + 1 :], totals[:, :1])
    row = margins[..., a, a + 1 : width]
    np.maximum(row, _leaves(pairs, counter.signed, min_leaf), out=row)

    rows_a = np.flatnonzero(counter.answers[:, a])
    sized = len(margins) > 1
    for batch in _batches(a + 1, width, _BATCH_COUNTS // (8 * channels * width) * 4):
        counter.stop.check()
        lengths = width - 1 - np.array(batch)
        b = np.repeat(batch, lengths)
        i = np.concatenate([np.arange(x + 1, width) for x in batch])
        within_b = np.concatenate([counter.within(x) for x in batch], axis=2)
        within_ab = within_b
        if a > 0:
            covers = (rows_a[counter.answers[rows_a, x]] for x in batch)
            within_ab = np.concatenate(
                [
                    counter.count(rows, x + 1, counter.signs)
                    for x, rows in zip(batch, covers, strict=True)
                ],
                axis=2,
            )
        passing = _cells(
            within_ab,
            np.concatenate([within_a[:, :, x - a :] for x in batch], axis=2),
            within_b,
            np.concatenate([everything[:, :, x + 1 :] for x in batch], axis=2),
        )
        failing = np.repeat(
            _cells(
                within_a[:, :, batch.start - a - 1 : batch.stop - a - 1],
                everything[:, :, a, None],
                everything[:, :, batch.start : batch.stop],
                everything[:, :, :1],
            ),
            lengths,
            axis=-1,
        )
        failing -= passing
        found = [_stumps(counts, counter.signed, min_leaf) for counts in (failing, passing)]
        # [answer to a, answer to b, answer to i, triple]
        leaves, stumps = (np.stack(pair, axis=2) for pair in zip(*found, strict=True))

        under_i = _join(leaves, stumps, 2, sized)
        best = np.maximum.reduceat(under_i, np.cumsum(lengths) - lengths, axis=-1)
        row = margins[..., a, batch.start : batch.stop]
        np.maximum(row, best, out=row)
        under_b = np.full((*under_i.shape[:3], len(batch), width), -ILLEGAL, np.int32)
        under_b[..., b - batch.start, i] = _join(leaves, stumps, 1, sized)
        row = margins[..., a, :width]
        np.maximum(row, under_b.max(axis=-2), out=row)
        if a > 0:
            margins[..., b, i] = np.maximum(margins[..., b, i], _join(leaves, stumps, 0, sized))
