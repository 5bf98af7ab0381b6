"""Trees as splits by path, and the order that monotone columns put on their leaves."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.monotone import isotonic
from gpuodt.backends.cpu.monotone.isotonic import Order, Pools
from gpuodt.data.bitsets import Bitsets
from gpuodt.data.features import Test
from gpuodt.data.schema import Column, Schema
from gpuodt.objectives.leaves import Reals
from gpuodt.search.result import Nodes

Path = tuple[int, ...]  # literals from the root down
Splits = dict[Path, int]  # a tree: the column of the bitsets that each inner node asks

MAX_LEAVES = 1024  # of a tree that the search starts from, since leaves are compared in pairs


def leaves_of(splits: Splits, root: Path = ()) -> list[Path]:
    below = ((*path, 2 * test + answer) for path, test in splits.items() for answer in (0, 1))
    return [path for path in below if path not in splits] or [root]


def below(prefix: Path, splits: Splits) -> Splits:
    return {(*prefix, *path): test for path, test in splits.items()}


def as_rows(paths: Sequence[Path], length: int = 0) -> NDArray[np.int32]:
    """Padded with 1, to at least that length."""
    length = max(length, 1, *map(len, paths))
    return np.array([path + (1,) * (length - len(path)) for path in paths], np.int32).reshape(
        -1, length
    )


def paths_of(data: Bitsets, nodes: Nodes) -> list[Path]:
    """By node."""
    paths: list[Path] = [()] * len(nodes.test)
    for node, test in enumerate(data.column_of(nodes.test).tolist()):
        for answer, child in enumerate(nodes.children[node].tolist()):
            if child >= 0:
                paths[child] = (*paths[node], 2 * test + answer)
    return paths


def from_nodes(data: Bitsets, nodes: Nodes) -> Splits:
    tests = zip(paths_of(data, nodes), data.column_of(nodes.test).tolist(), strict=True)
    return {path: test for (path, test), asks in zip(tests, nodes.test >= 0, strict=True) if asks}


def order_of(schema: Schema, tests: Sequence[Test], signs: NDArray[np.int8]) -> Order:
    """`tests` are those of the bitsets' columns from 1 on, sorted; `signs` are by table column."""
    column = np.array([-1, *(test.column for test in tests)], np.int32)
    rank = np.zeros((len(column), 2), np.int8)
    # An ordered test holds for the lower values. "Is missing" orders nothing.
    rank[1:, 0] = [signs[test.column] * (test.position >= 0) for test in tests]
    rank[:, 1] = -rank[:, 0]
    by_column = [
        _answers(schema.columns[number], list(own))
        for number, own in groupby(tests, lambda test: test.column)
    ]
    width = -(-max((answers.shape[1] for answers in by_column), default=1) // 64) * 64
    atoms, at = np.zeros((len(column), 3, width), np.bool_), 1
    for answers in by_column:
        own = atoms[at : (at := at + len(answers)), :, : answers.shape[1]]
        own[:, 0], own[:, 1], own[:, 2] = ~answers, answers, True
        own[:, 2, -1] = not schema.columns[column[at - 1]].has_missing
    words = np.packbits(atoms, axis=2, bitorder="little").view(np.int64)
    return Order(
        column, rank.ravel(), words[:, :2].reshape(2 * len(column), -1).copy(), words[:, 2].copy()
    )


def _answers(column: Column, tests: list[Test]) -> NDArray[np.bool_]:
    """[tests, atoms]. If the column had missing values, the last atom is theirs."""
    answers: NDArray[Any]
    if any(test.codes for test in tests):
        # One more category stands for the rare ones, and for those that training did not see.
        answers = np.zeros((len(tests), len(column.levels) + 1), np.bool_)
        for row, test in zip(answers, tests, strict=True):
            row[list(test.codes)] = True
        answers = np.unique(answers, axis=1)
    else:
        cuts = np.array([test.position for test in tests])
        answers = cuts[:, None] >= np.unique(np.append(cuts[cuts >= 0], cuts.max() + 1))
    missing = [[test.missing] * column.has_missing for test in tests]
    return np.hstack([answers, np.array(missing, np.bool_)])


def project(order: Order, paths: Sequence[Path], means: Reals, weights: Reals) -> Reals:
    """The values in order that are closest to the leaves' means, in weighted squares.

    They are also the best for the log loss, and their cheapest classes are the best in order.
    """
    pools = Pools.empty(len(paths))
    pools.slot[:], pools.mean[:], pools.weight[:] = (
        range(len(paths)),
        means,
        weights / weights.max(),
    )
    np.maximum(pools.weight, np.finfo(np.float64).tiny, out=pools.weight)
    isotonic.project(order, as_rows(paths), pools)
    values: Reals = pools.value
    return values
