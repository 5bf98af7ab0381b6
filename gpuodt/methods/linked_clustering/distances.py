"""Distances between rows, in blocks, and their classes.

Classes are numbered from 1. Every distance comes from `between`, so that one pair always gives
the same bits, and with them the same class.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from gpuodt.methods.linked_clustering.points import Ints, Poll

Reals = NDArray[np.float64]

_BLOCK_CELLS = 1 << 19
_BLOCK_WORK = 1 << 25  # cells times columns
_KEPT_ROWS = 5_000  # up to here the whole matrix is kept, in 200 MB


class Pairs(NamedTuple):
    rows: Ints  # [pairs, 2]
    lengths: Reals

    def take(self, which: Any) -> Pairs:
        return Pairs(self.rows[which], self.lengths[which])


class Distances:
    def __init__(self, scaled: Reals, epsilon: float, poll: Poll) -> None:
        self._scaled, self._poll = scaled, poll
        self.rows = np.arange(len(scaled))
        self._matrix: Reals | None = None
        if len(scaled) <= _KEPT_ROWS:
            matrix = np.empty((len(scaled), len(scaled)))
            for part, block in self.blocks(self.rows, self.rows):
                matrix[part] = block
            self._matrix = matrix
        self._starts = self._class_starts(epsilon)
        self.n_classes = len(self._starts)

    def between(self, some: Ints, others: Ints) -> Reals:
        self._poll()
        if self._matrix is None:
            return np.asarray(cdist(self._scaled[some], self._scaled.take(others, axis=0)))
        return self._matrix[some].take(others, axis=1)

    def blocks(self, some: Ints, others: Ints) -> Iterator[tuple[Ints, Reals]]:
        cells = min(_BLOCK_CELLS, _BLOCK_WORK // self._scaled.shape[1])
        step = max(cells // len(self.rows), 1)
        for first in range(0, len(some), step):
            part = some[first : first + step]
            yield part, self.between(part, others)

    def all_pairs(self) -> Iterator[Pairs]:
        for row in self.rows[:-1]:
            later = self.rows[row + 1 :]
            lengths = self.between(self.rows[row : row + 1], later)[0]
            yield Pairs(np.column_stack([np.full(len(later), row), later]), lengths)

    def class_of(self, lengths: Any) -> Any:
        return np.searchsorted(self._starts, lengths, "right")

    def _sort(self, lengths: Reals) -> None:
        """In place, and in steps between which the work can stop."""
        self._poll()
        if len(lengths) <= 4 * _BLOCK_CELLS:
            lengths.sort()
            return
        lengths.partition(half := len(lengths) // 2)
        self._sort(lengths[:half])
        self._sort(lengths[half:])

    def _class_starts(self, epsilon: float) -> Reals:
        lengths, filled = np.empty(len(self.rows) * (len(self.rows) - 1) // 2), 0
        for row in self.rows[:-1]:
            more = self.between(self.rows[row : row + 1], self.rows[row + 1 :])[0]
            lengths[filled : filled + len(more)] = more
            filled += len(more)
        self._sort(lengths)
        opens = np.zeros(len(lengths), np.bool_)
        at = 0
        while at < len(lengths):
            self._poll()
            # Where classes are many, one search for a whole block finds where each would end.
            block = lengths[at : at + 1024]
            if lengths[at] + epsilon >= block[-1]:
                opens[at] = True
                at = int(lengths.searchsorted(lengths[at] + epsilon, "right"))
            elif not epsilon:
                last = int(lengths.searchsorted(lengths[at:][:_BLOCK_CELLS][-1], "right"))
                opens[at:last] = np.diff(lengths[at:last], prepend=-1) > 0
                at = last
            else:
                ends, step = block.searchsorted(block + epsilon, "right").tolist(), 0
                while ends[step] < len(ends):
                    opens[at + step], step = True, ends[step]
                at += step
        return lengths[opens]

    @cached_property
    def spanning_tree(self) -> Pairs:
        """A minimum one, shortest edge first. Every clustering's split is one of its edges."""
        left, newest = self.rows[1:], self.rows[:1]
        nearest, reach = np.zeros(len(left), np.intp), np.full(len(left), np.inf)
        edges = Pairs(np.empty((len(left), 2), np.intp), np.empty(len(left)))
        for edge in range(len(left)):
            lengths = self.between(newest, left)[0]
            nearest[lengths < reach] = newest[0]
            at = int(np.minimum(reach, lengths, out=reach).argmin())
            edges.rows[edge], edges.lengths[edge] = (nearest[at], left[at]), reach[at]
            newest = left[at : at + 1]
            left, nearest, reach = (np.delete(each, at) for each in (left, nearest, reach))
        return edges.take(np.argsort(edges.lengths, kind="stable"))

    def farthest(self, labels: Ints) -> Pairs:
        """Each row with the farthest row of its cluster, longest first. Lone rows are left out."""
        pairs = Pairs(np.column_stack([self.rows, self.rows]), np.full(len(labels), -1.0))
        for label in np.flatnonzero(np.bincount(labels) > 1):
            members = np.flatnonzero(labels == label)
            for part, block in self.blocks(members, members):
                block[np.arange(len(part)), members.searchsorted(part)] = -1
                pairs.rows[part, 1] = members[block.argmax(axis=1)]
                pairs.lengths[part] = block.max(axis=1)
        order = np.argsort(-pairs.lengths, kind="stable")
        return pairs.take(order[pairs.lengths[order] >= 0])

    def split(self, labels: Ints) -> float | None:
        """The least distance between clusters; None if there is only one."""
        edges = self.spanning_tree
        cut = labels[edges.rows[:, 0]] != labels[edges.rows[:, 1]]
        return float(edges.lengths[cut.argmax()]) if cut.any() else None

    def far_apart(self, count: int) -> tuple[Ints, float]:
        """Rows picked farthest first, and the least distance between two of them."""
        picked, least = [int(self.between(self.rows[:1], self.rows).argmax())], np.inf
        reach = np.full(len(self.rows), np.inf)
        while len(picked) < count:
            np.minimum(reach, self.between(np.array(picked[-1:]), self.rows)[0], out=reach)
            reach[picked[-1]] = -1
            picked.append(int(reach.argmax()))
            least = reach[picked[-1]]
        return np.array(picked), float(least)
