"""The rows as the candidates see them: bitsets to count on, and the points of the beta rows.

A point is one answer to every test, with no label. The literal `2 * test + side` names the points
or rows that a test sends left (0) or right (1).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets, by_row, pack
from gpuodt.data.features import Test
from gpuodt.methods.column_generation.candidates import Path, ancestors
from gpuodt.methods.column_generation.training import Splits, Training

MERGE_FROM = 5000  # rows
_CHUNK_WORDS = 1 << 17


class Problem:
    def __init__(self, data: Training, lists: list[list[Test]], preprocess: bool) -> None:
        self.lists, self.n_rows, self.n_classes = lists, data.n_rows, data.n_classes
        self.n_leaves, self.depth = len(lists) + 1, len(lists).bit_length()
        self.tests = sorted({test for tests in lists for test in tests})
        number = {test: at for at, test in enumerate(self.tests)}
        self.offered = [np.array([number[test] for test in tests]) for tests in lists]
        self.sizes = np.array([len(tests) for tests in lists])
        self.ancestors = np.array([ancestors(leaf, self.depth) for leaf in range(self.n_leaves)])
        # [leaves, depth, picks]: what sends a row towards the leaf. Short lists repeat.
        padded = np.array([np.resize(tests, self.sizes.max()) for tests in self.offered])
        sides = (np.arange(self.n_leaves)[:, None] >> np.arange(self.depth)[::-1]) & 1
        self._literals = 2 * padded[self.ancestors] + sides[:, :, None]

        # [tests, words]: the table's rows that go left
        self.left = np.array([as_bits(data.goes_left(test, slice(None))) for test in self.tests])
        counted = self.left
        if preprocess:
            relevant, useful = self._reach()
            # An answer at a node that a row cannot reach decides nothing, so it is made "no".
            masked = by_row(self.left & relevant)[: self.n_rows]
            keys = masked[useful].view(f"V{masked.shape[1]}").ravel()
            first = np.sort(np.unique(keys, return_index=True)[1])
            points = masked[useful][first]
            if self.n_rows >= MERGE_FROM:
                counted = self.left & relevant
        else:
            points = by_row(self.left)[: self.n_rows]
        self.points = points  # [points, bytes]: the rows that may become beta rows
        labels = data.labels.numbers
        bits = pack(by_row(counted)[: self.n_rows], len(self.tests), labels, self.n_classes)
        self.rows = _literal_columns(bits, counted, self.n_rows)  # [literals, words]
        self.segments = bits.segment_start, bits.segment_class, bits.segment_weight

    def _reach(self) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
        """The rows that can meet each test, and those that can reach more than two leaves."""
        relevant = np.zeros_like(self.left)
        reach = {0: as_bits(np.ones(self.n_rows, np.bool_))}
        for node, tests in enumerate(self.offered):
            here = reach.pop(node)
            relevant[tests] |= here
            reach[2 * node + 1] = here & np.bitwise_or.reduce(self.left[tests])
            reach[2 * node + 2] = here & ~np.bitwise_and.reduce(self.left[tests])
        once, twice, thrice = np.zeros((3, relevant.shape[1]), np.uint64)
        for rows in reach.values():
            thrice |= twice & rows
            twice |= once & rows
            once |= rows
        return relevant, from_bits(thrice, self.n_rows)

    def choices(self, leaf: int) -> list[NDArray[np.intp]]:
        """For each ancestor, its candidates' literals towards the leaf."""
        sizes = self.sizes[self.ancestors[leaf]]
        return [each[:size] for each, size in zip(self._literals[leaf], sizes, strict=True)]

    def literals(self, paths: Sequence[Path]) -> NDArray[np.intp]:
        """[paths, depth]"""
        leaves, picks = (np.array(field, np.intp) for field in zip(*paths, strict=True))
        return self._literals[leaves[:, None], np.arange(self.depth), picks]

    def correct(self, literals: NDArray[np.intp]) -> NDArray[np.int64]:
        """The rows that follow each path and have its majority class."""
        start, label, weight = self.segments
        first_of_class = np.flatnonzero(np.diff(label, prepend=-1))
        correct = np.empty(len(literals), np.int64)
        step = max(1, _CHUNK_WORDS // self.rows.shape[1])
        for at in range(0, len(literals), step):
            counts = np.bitwise_count(follow(self.rows, literals[at : at + step]))
            counts = np.add.reduceat(counts, start[:-1], axis=1, dtype=np.int64) * weight
            correct[at : at + step] = np.add.reduceat(counts, first_of_class, axis=1).max(axis=1)
        return correct

    def splits(self, picks: dict[int, int]) -> Splits:
        return {node: self.lists[node][pick] for node, pick in picks.items()}

    def answers(self, points: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """[literals, points], from points that are packed by row."""
        left = from_bits(points, len(self.tests)).T
        return np.stack((left, ~left), axis=1).reshape(2 * len(left), len(points))


def follow(sets: NDArray[Any], literals: NDArray[np.intp]) -> NDArray[Any]:
    """Intersect each path's sets, which are [literals, ...] and either bits or booleans."""
    cover = sets[literals[:, 0]]
    for level in literals.T[1:]:
        cover &= sets[level]
    return cover


def as_bits(marks: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Pack the last axis into words."""
    packed = np.packbits(marks, axis=-1, bitorder="little")
    words = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    words[..., : packed.shape[-1]] = packed
    return words.view(np.uint64)


def from_bits(bits: NDArray[np.generic], count: int) -> NDArray[np.bool_]:
    return np.unpackbits(bits.view(np.uint8), -1, count, "little").view(np.bool_)


def _literal_columns(bits: Bitsets, left: NDArray[np.uint64], n_rows: int) -> NDArray[np.uint64]:
    """Every literal's stored rows. `pack` keeps no constant test, copy or complement."""
    everyone, stored = as_bits(np.ones(n_rows, np.bool_)), bits.columns[0]
    known = {}
    for table_rows, column in zip([everyone, *left[bits.source]], bits.columns, strict=False):
        known[table_rows.tobytes()] = column, column ^ stored
        known[(table_rows ^ everyone).tobytes()] = column ^ stored, column
    return np.array([column for rows in left for column in known[rows.tobytes()]])
