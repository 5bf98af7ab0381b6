"""The training table by column, and the way from a choice of splits to a `Tree`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.features import Feature, Test, informative
from gpuodt.data.labels import Labels
from gpuodt.data.prepare import ClassTarget, read_features
from gpuodt.data.schema import Condition, Schema
from gpuodt.data.table import open_table
from gpuodt.tree import Tree
from gpuodt.tree.building import build_tree, number_nodes
from gpuodt.tree.outcomes import Classes

Splits = dict[int, Test]  # a tree, by node; a node that is absent is a leaf
Reached = tuple[int, NDArray[np.intp]]  # a node and its rows


@dataclass(frozen=True)
class Training:
    schema: Schema
    features: dict[int, Feature]  # those that vary, by column
    labels: Labels

    @classmethod
    def read(cls, X: Any, y: Any) -> Training:
        table = open_table(X)
        labels = ClassTarget.read(y, table.shape[0]).labels
        schema, every = read_features(X, table)
        return cls(schema, {feature.number: feature for feature in informative(every)}, labels)

    @property
    def n_rows(self) -> int:
        return len(self.labels.numbers)

    @property
    def n_classes(self) -> int:
        return len(self.labels.classes)

    def counts(self, rows: NDArray[np.intp]) -> NDArray[np.int64]:
        return np.bincount(self.labels.numbers.take(rows), minlength=self.n_classes)

    def condition(self, test: Test) -> Condition:
        return self.features[test.column].question(test).condition()[0]

    def goes_left(self, test: Test, rows: Any) -> NDArray[np.bool_]:
        """Which rows answer yes to `condition(test)`. For booleans it negates the test."""
        feature = self.features[test.column]
        answers = feature.answers(test, rows)
        return ~answers if feature.column.kind == "boolean" and test.position >= 0 else answers

    def errors(self, splits: Splits) -> int:
        return self._prune(splits, 0, np.arange(self.n_rows), 0)[0]

    def tree(self, splits: Splits) -> Tree:
        """Counted afresh from the table, without the splits that change no error."""
        kept = self._prune(splits, 0, every := np.arange(self.n_rows), 0)[1]

        def split_of(reached: Reached) -> tuple[tuple[Condition, bool], Reached, Reached] | None:
            if (node := reached[0]) not in kept:
                return None
            # The right child is numbered first, as the "yes" of a test that the condition negates.
            left, right = self.children(reached, kept[node])
            return (self.condition(kept[node]), True), right, left

        nodes, conditions, children = number_nodes((0, every), split_of)
        outcome = Classes.of([self.counts(rows) for _, rows in nodes], self.labels.classes)
        return build_tree(self.schema, conditions, children, outcome, outcome.weights)

    def children(self, reached: Reached, test: Test) -> tuple[Reached, Reached]:
        node, rows = reached
        left = self.goes_left(test, rows)
        return (2 * node + 1, rows.compress(left)), (2 * node + 2, rows.compress(~left))

    def _prune(
        self, splits: Splits, node: int, rows: NDArray[np.intp], place: int
    ) -> tuple[int, Splits]:
        """The errors below `node`, and the splits that lower them, moved up to the node `place`."""
        errors = len(rows) - int(self.counts(rows).max())
        if node not in splits or not errors:
            return errors, {}
        left, right = self.children((node, rows), splits[node])
        if not len(left[1]) or not len(right[1]):
            return self._prune(splits, *(left if len(left[1]) else right), place)
        one, yes = self._prune(splits, *left, 2 * place + 1)
        other, no = self._prune(splits, *right, 2 * place + 2)
        if one + other < errors:
            return one + other, {place: splits[node]} | yes | no
        return errors, {}
