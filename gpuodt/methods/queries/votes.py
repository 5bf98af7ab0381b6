"""For each row of a table, the share of a set's trees that predict each class."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.conforming import read_rows
from gpuodt.data.schema import is_missing
from gpuodt.methods.queries.places import Indices, Marks
from gpuodt.methods.queries.subject import Subject
from gpuodt.methods.queries.tree_set import Paths, Steer, TreeSet
from gpuodt.objectives.leaves import Reals

_CELLS = 1 << 22  # paths times rows, at a time
_TIE = 1e-12  # relative, between the weights of two sides


def class_shares(trees: TreeSet, subject: Subject, X: Any, owner: str) -> Reals:
    """[rows, classes]. `owner` is the estimator that errors speak of."""
    assert subject.labelled
    prepared, tests = subject.prepared, trees.tests()
    asked = [prepared.condition(source) for source in prepared.bits.sources(tests).tolist()]
    rows = read_rows(prepared.schema, X, [condition.column for condition, _ in asked], owner)
    # Rows that answer alike are counted once. A missing value that training never saw is a third
    # answer, since it follows the heavier side of each split.
    answers = np.zeros((rows.n_rows, len(tests) + 1), np.uint8)
    negated, by_default = np.zeros((2, prepared.bits.n_tests + 1), np.bool_)
    for at, (condition, is_negated) in enumerate(asked):
        values, test = rows.values[condition.column], tests[at]
        answers[:, at] = condition.holds(values) != is_negated
        negated[test], by_default[test] = is_negated, condition.missing
        if not prepared.schema.columns[condition.column].has_missing:
            answers[is_missing(values), at] = 2
    distinct, row_of = _distinct(answers)
    patterns, pattern_of = _distinct(distinct // 2)
    shares = np.zeros((len(distinct), len(subject.labelled.classes)))
    for number, pattern in enumerate(patterns):
        members, unseen = np.flatnonzero(pattern_of == number), np.zeros_like(negated)
        unseen[tests] = pattern[:-1]
        passes = np.ones((len(negated), 2, len(members)), np.bool_)
        passes[tests] = distinct[members, :-1].T[:, None] != np.array([[1], [0]])
        literals = np.packbits(passes.reshape(-1, len(members)), axis=1)
        steer = _steering(subject, unseen, negated, by_default) if unseen.any() else None
        for paths, labels, amounts in trees.reached(steer):
            by_class = (labels[:, None] == np.arange(shares.shape[1])) * amounts[:, None]
            for part, inside in _covers(paths, literals, len(members)):
                shares[members] += inside.T @ by_class[part]
    # Sums of shares miss 1 by their rounding, and a row on which all trees agree should show it.
    return (shares / shares.sum(axis=1, keepdims=True))[row_of]


def _steering(subject: Subject, unseen: Marks, negated: Marks, by_default: Marks) -> Steer:
    """As `build_tree` sends a missing value, for the tests marked `unseen`."""
    assert subject.labelled
    bits, weights = subject.prepared.bits, subject.labelled.weights
    stored, columns = bits.add_up(weights), bits.columns[:-1]
    sides = np.stack([columns ^ columns[0], columns], axis=1).reshape(2 * len(columns), -1)
    order = np.packbits(np.unpackbits(sides.view(np.uint8), axis=1, bitorder="little"), axis=1)

    def weigh(paths: Paths, last: NDArray[np.integer]) -> Reals:
        parts = _covers(np.column_stack([paths, last]), order, len(stored))
        return np.concatenate([np.empty(0), *(inside @ stored for _, inside in parts)])

    def steer(paths: Paths, literals: NDArray[np.integer]) -> Marks:
        is_open, at = np.ones(len(literals), np.bool_), np.flatnonzero(unseen[literals >> 1])
        test = literals[at] >> 1
        holds = 2 * test + ~negated[test]  # the literal of the rows that meet the condition
        yes, no = weigh(paths[at], holds), weigh(paths[at], holds ^ 1)
        goes = (yes > no * (1 + _TIE)) | by_default[test]
        is_open[at] = (literals[at] == holds) == goes
        return is_open

    return steer


def _covers(
    paths: Paths, literals: NDArray[np.uint8], n_rows: int
) -> Iterator[tuple[slice, Reals]]:
    """Some paths at a time, with [path, row] of ones for their rows. `literals` are packed."""
    step = max(1, _CELLS // max(n_rows, 1))
    for first in range(0, len(paths), step):
        part = slice(first, first + step)
        inside = np.bitwise_and.reduce(literals[paths[part]], axis=1)
        yield part, np.unpackbits(inside, axis=1, count=n_rows).astype(np.float64)


def _distinct(rows: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], Indices]:
    """The different rows, and each row's place among them."""
    names = np.ascontiguousarray(rows).view(f"V{rows.shape[1]}").ravel()
    _, first, place = np.unique(names, return_index=True, return_inverse=True)
    return rows[first], place
