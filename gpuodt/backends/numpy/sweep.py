"""The sweep of one parent cover in NumPy, for any way of scoring leaves.

A tree's *score* is the sum of its leaves' scores, and a higher one means fewer errors.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import Stop, Subtrees, Sweep

Scores = NDArray[Any]


class Parent(Protocol):
    """One parent cover, with its tests by position.

    Every row passes position 0, so where a is 0 the answers to a are just the one answer, yes.
    """

    width: int  # its positions
    illegal: Any  # the score of a leaf that is too small, as a scalar of the scores' type
    batch_size: int  # triples that are best scored together

    def singles(self) -> tuple[Scores, Scores]:
        """The leaves and the best stumps, each [answer to i, i]. A leaf counts as a stump."""

    def pairs(self, a: int) -> Scores:
        """The leaves [answer to a, answer to b, b], for each b > a."""

    def triples(self, a: int, batch: range) -> tuple[Scores, Scores]:
        """Leaves and stumps [answer to a, to b, to i, triple], by b in `batch`, then by i > b."""

    def errors(self, scores: Scores) -> Scores:
        """Turn the scores of cells [..., answer to a, answer to b, a, b] into errors."""


def answers_to(a: int) -> slice:
    return slice(0 if a else 1, 2)


def sweep_parent(parent: Parent, job: Sweep, out: Subtrees, stop: Stop) -> None:
    """Fill in one parent's share of an answer whose errors start as illegal."""
    table = out.errors[..., : parent.width, : parent.width]
    scores = np.full(table.shape, parent.illegal)
    if job.first == 0:
        leaves, stumps = parent.singles()
        by_top = _join(leaves, stumps, 0, job.sized, parent.illegal)
        by_top[:, 0] = leaves[1, 0]
        out.top[:] = by_top.argmax(axis=1)
        scores[:, 1, 1, 0, 0] = by_top.max(axis=1)
    if job.depth > 2:
        for a in range(job.first, min(job.last, parent.width - 1)):
            _sweep_root(parent, a, scores, stop)
    legal = scores > parent.illegal / 2
    table[legal] = np.minimum(table, parent.errors(scores))[legal]


def _join(leaves: Scores, stumps: Scores, axis: int, sized: bool, illegal: Any) -> Scores:
    """[sizes, ...]: the scores of a test over the two covers along `axis`."""
    stump_no, stump_yes = np.moveaxis(stumps, axis, 0)
    if not sized:
        return (stump_no + stump_yes)[None]
    leaf_no, leaf_yes = np.moveaxis(leaves, axis, 0)
    three = np.maximum(leaf_no + stump_yes, stump_no + leaf_yes)
    return np.stack([np.full_like(three, illegal), leaf_no + leaf_yes, three, stump_no + stump_yes])


def _batches(first: int, width: int, limit: int) -> Iterator[range]:
    """Runs of positions b that have about `limit` later positions i between them."""
    triples = 0
    for b in range(first, width - 1):
        triples += width - 1 - b
        if triples >= limit or b == width - 2:
            yield range(first, b + 1)
            first, triples = b + 1, 0


def _sweep_root(parent: Parent, a: int, scores: Scores, stop: Stop) -> None:
    """Credit the leaves of the pairs (a, b) and the triples a < b < i."""
    width, joining = parent.width, (len(scores) > 1, parent.illegal)
    with_a = scores[:, answers_to(a), :, a]
    np.maximum(with_a[..., a + 1 :], parent.pairs(a), out=with_a[..., a + 1 :])
    for batch in _batches(a + 1, width, parent.batch_size):
        stop.check()
        lengths = width - 1 - np.array(batch)
        b = np.repeat(batch, lengths)
        i = np.concatenate([np.arange(x + 1, width) for x in batch])
        leaves, stumps = parent.triples(a, batch)

        under_i = _join(leaves, stumps, 2, *joining)
        best = np.maximum.reduceat(under_i, np.cumsum(lengths) - lengths, axis=-1)
        row = with_a[..., batch.start : batch.stop]
        np.maximum(row, best, out=row)
        under_b = np.full((*under_i.shape[:3], len(batch), width), parent.illegal)
        under_b[..., b - batch.start, i] = _join(leaves, stumps, 1, *joining)
        np.maximum(with_a, under_b.max(axis=-2), out=with_a)
        if a > 0:
            scores[..., b, i] = np.maximum(scores[..., b, i], _join(leaves, stumps, 0, *joining))
