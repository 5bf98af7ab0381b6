"""The trees of a batch of fits, as arrays. Each becomes an estimator only when it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.shallow.protocol import ERROR, MAX_DEPTH, NODES, SPLIT, SPLITS, Trees
from gpuodt.data.prepare import Prepared
from gpuodt.data.ranks import Ranks
from gpuodt.data.schema import Condition, Rows, Schema, is_missing
from gpuodt.estimators.classifier import OptimalTreeClassifier
from gpuodt.estimators.fitting.training import describe_scope
from gpuodt.estimators.many.variants import Shape
from gpuodt.search.result import Result, Step
from gpuodt.tree import Tree
from gpuodt.tree.building import build_tree
from gpuodt.tree.outcomes import Classes

_ROUTED_CELLS = 1 << 18


class Origin(NamedTuple):
    """What solved a batch."""

    backend: str
    kernels: str
    seconds: float  # for each of its fits


class Tests(NamedTuple):
    """What the tests of a batch stand for."""

    schema: Schema
    words: str
    has_every_cut: bool  # they are the cuts of `Ranks`, which need not be distinct
    condition: Callable[[int], tuple[Condition, bool]]  # as that of `Prepared`

    @classmethod
    def of(cls, prepared: Prepared) -> Tests:
        bits = prepared.bits
        return cls(
            prepared.schema,
            prepared.words,
            isinstance(bits, Ranks),
            lambda test: prepared.condition(int(bits.sources(test + 1))),
        )


class ShallowTrees(NamedTuple):
    """Fits over one list of tests. It holds no rows. Arrays and lists are by fit."""

    schema: Schema
    words: str
    has_every_cut: bool
    conditions: dict[int, tuple[Condition, bool]]  # of the tests in use
    origin: Origin
    shapes: list[Shape]
    classes: list[NDArray[Any]]  # a sample may lack some of its target's
    trees: Trees
    objectives: NDArray[np.float64]
    class_rows: dict[int, NDArray[np.int32]]  # [nodes, classes], where the counts are weights

    @classmethod
    def of(
        cls,
        tests: Tests,
        origin: Origin,
        shapes: list[Shape],
        classes: list[NDArray[Any]],
        trees: Trees,
    ) -> ShallowTrees:
        used = np.unique(trees.tests).tolist()
        return cls(
            tests.schema,
            tests.words,
            tests.has_every_cut,
            {test: tests.condition(test) for test in used if test >= 0},
            origin,
            shapes,
            classes,
            trees,
            _objectives(trees, shapes, origin),
            {},
        )

    @property
    def used_columns(self) -> list[int]:
        return [condition.column for condition, _ in self.conditions.values()]

    def estimator(self, fit: int) -> OptimalTreeClassifier:
        shape, objective = self.shapes[fit], float(self.objectives[fit])
        n_tests, (backend, kernels, seconds) = int(self.trees.n_tests[fit]), self.origin
        scope = describe_scope(shape.problem, n_tests, self.has_every_cut, self.words)
        history = (Step(seconds, objective, objective),)
        result = Result(objective, objective, "optimal", scope, backend, kernels, seconds, history)
        model = OptimalTreeClassifier(**shape.variant.parameters)
        model._adopt(self.tree(fit), result)
        return model

    def tree(self, fit: int) -> Tree:
        """Its nodes are in the order that a single fit gives them."""
        tests, nodes, waiting = self.trees.tests[fit].tolist() + [-1] * (NODES - SPLITS), [], [0]
        while waiting:
            nodes.append(node := waiting.pop())
            waiting += (2 * node + 1, 2 * node + 2) if tests[node] >= 0 else ()
        number = {node: at for at, node in enumerate(nodes)}
        children = [(number.get(2 * at + 1, -1), number.get(2 * at + 2, -1)) for at in nodes]
        splits = {number[at]: self.conditions[tests[at]] for at in nodes if tests[at] >= 0}

        present = self.trees.counts[fit, 0].nonzero()[0]
        counts, rows = self.trees.counts[fit, nodes][:, present].astype(np.int64), None
        if fit in self.class_rows:
            counts, rows = counts.astype(np.float64), self.class_rows[fit][nodes][:, present]
        outcome = Classes.of(counts, self.classes[fit][present], rows)
        return build_tree(self.schema, splits, np.array(children), outcome, outcome.weights)

    def predict(self, rows: Rows) -> NDArray[Any]:
        """[fits, rows]"""
        chosen, first = self.chosen(rows), self.classes[0]
        if all(classes is first for classes in self.classes):
            return first.take(chosen)
        is_mixed = len({classes.dtype.kind for classes in self.classes}) > 1
        labels = list(map(np.take, self.classes, chosen))
        return np.array([each.astype(object) for each in labels] if is_mixed else labels)

    def chosen(self, rows: Rows) -> NDArray[np.uint8]:
        """[fits, rows]: each prediction as a position in that fit's `classes`."""
        out, columns = np.empty((len(self.shapes), rows.n_rows), np.uint8), self.schema.columns
        unlearnt = (at for at in set(self.used_columns) if not columns[at].has_missing)
        if any(is_missing(rows.values[column]).any() for column in unlearnt):
            # Where such a value goes is decided node by node, when the tree is built.
            for fit, into in enumerate(out):
                tree, present = self.tree(fit), self.trees.counts[fit, 0].nonzero()[0]
                into[:] = present[tree.by_class.chosen].take(tree.route(rows))
            return out

        used, tests = np.unique(self.trees.tests, return_inverse=True)
        answers = np.zeros((len(used), rows.n_rows), np.uint8)
        for into, test in zip(answers, used.tolist(), strict=True):
            if test >= 0:
                condition, is_negated = self.conditions[test]
                into[:] = condition.holds(rows.values[condition.column]) != is_negated
        tests, labels = tests.reshape(-1, SPLITS), _labels(self.trees.counts)
        step = max(1, _ROUTED_CELLS // rows.n_rows)
        for first in range(0, len(out), step):
            part = slice(first, first + step)
            below = labels[part, SPLITS:, None]
            for level in reversed(range(MAX_DEPTH)):
                yes = answers[tests[part, 2**level - 1 : 2 ** (level + 1) - 1]]
                below = below[:, ::2] ^ yes * (below[:, ::2] ^ below[:, 1::2])
            out[part] = below[:, 0]
        return out


def _labels(counts: NDArray[np.int32]) -> NDArray[np.uint8]:
    """[fits, nodes]. A place below a leaf predicts as that leaf does."""
    labels, is_node = counts.argmax(axis=2).astype(np.uint8), counts.sum(axis=2) > 0
    for level in range(1, MAX_DEPTH + 1):
        nodes = np.arange(2**level - 1, 2 ** (level + 1) - 1)
        labels[:, nodes] = np.where(
            is_node[:, nodes], labels[:, nodes], labels[:, (nodes - 1) // 2]
        )
    return labels


def _objectives(trees: Trees, shapes: list[Shape], origin: Origin) -> NDArray[np.float64]:
    """From the leaves' counts, which must bear out the optimum that the kernel found."""
    is_split = trees.tests >= 0
    wrong = trees.counts.sum(axis=2) - trees.counts.max(axis=2)
    wrong[:, :SPLITS][is_split] = 0
    errors, splits = wrong.sum(axis=1), is_split.sum(axis=1)
    limits = np.array([shape.limits for shape in shapes])
    if (errors * limits[:, ERROR] + splits * limits[:, SPLIT] != trees.cost).any():
        raise RuntimeError(
            f"The {origin.backend} back end's tree does not cost what the search computed, so it "
            "is withheld. This is a fault in gpuodt or in the hardware; please report it."
        )
    objectives = errors.astype(np.float64)
    for fit in np.flatnonzero(limits[:, SPLIT]).tolist():
        objectives[fit] = shapes[fit].prices.objective(int(errors[fit]), int(splits[fit]))
    return objectives


def count_rows(
    tests: NDArray[np.int32], answers: NDArray[np.uint8], labels: NDArray[np.uint8], n_classes: int
) -> NDArray[np.int32]:
    """[nodes, classes] for one tree, from some rows' packed answers and their labels."""
    counts, nodes = np.zeros(NODES * n_classes, np.int32), np.zeros(len(labels), np.intp)
    rows = np.arange(len(labels))
    for level in range(MAX_DEPTH + 1):
        counts += np.bincount(nodes * n_classes + labels[rows], minlength=len(counts))
        if level < MAX_DEPTH:
            asked = tests.take(nodes)
            rows, nodes, asked = (each.compress(asked >= 0) for each in (rows, nodes, asked))
            nodes = 2 * nodes + 1 + (answers[rows, asked >> 3] >> (asked & 7) & 1)
    return counts.reshape(NODES, n_classes)
