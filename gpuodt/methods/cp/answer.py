"""A solution of the model, and its way from the search and to a `Tree`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuodt.data.schema import Condition
from gpuodt.methods.cp.instance import Instance
from gpuodt.methods.cp.variables import Variables, path_to
from gpuodt.search.result import Nodes
from gpuodt.tree import Tree
from gpuodt.tree.building import build_tree, number_nodes
from gpuodt.tree.outcomes import Classes


class Answer(NamedTuple):
    errors: int
    splits: dict[int, int]  # the test of each node that has one
    predictions: list[int]  # by node; empty where leaves predict their majority

    @classmethod
    def of_solver(cls, solver: Any, v: Variables) -> Answer:
        splits = {node: solver.value(d) - 1 for node, d in enumerate(v.decision) if solver.value(d)}
        return cls(solver.value(v.errors[0]), splits, list(map(solver.value, v.prediction)))

    @classmethod
    def of_search(cls, nodes: Nodes, instance: Instance) -> Answer:
        columns = (instance.literals // 2).tolist()
        splits, places = {}, {0: 0}
        for node in np.flatnonzero(nodes.test >= 0).tolist():
            column = int(np.searchsorted(instance.bits.source, nodes.test[node])) + 1
            test = splits[places[node]] = columns.index(column)
            for answer, child in enumerate(nodes.children[node].tolist()):
                places[child] = 2 * places[node] + (
                    1 if answer == instance.literals[test] % 2 else 2
                )
        return cls(nodes.errors, splits, [])

    def hint(self, model: Any, v: Variables) -> None:
        model.clear_hints()
        for node, splits in enumerate(v.splits):
            for test, asked in enumerate(splits):
                model.add_hint(asked, self.splits.get(node) == test)
        for node in v.bottom_nodes if self.predictions else ():
            model.add_hint(v.prediction[node], self.predictions[node])

    @property
    def has_idle_split(self) -> bool:
        """Whether two sibling leaves are made to predict the same."""
        return bool(self.predictions) and any(
            self.predictions[2 * node + 1] == self.predictions[2 * node + 2]
            for node in self.splits
            if not {2 * node + 1, 2 * node + 2} & self.splits.keys()
        )

    def tree(self, instance: Instance) -> Tree:
        """Counted afresh from the bitsets, and never pruned: a side constraint may need a split."""

        def split_of(node: int) -> tuple[tuple[Condition, bool], int, int] | None:
            if node not in self.splits:
                return None
            return (instance.tests[self.splits[node]], False), 2 * node + 1, 2 * node + 2

        nodes, splits, children = number_nodes(0, split_of)
        paths = (((self.splits[above], yes) for above, yes in path_to(node)) for node in nodes)
        counts = instance.totals([instance.itemset(path) for path in paths])
        chosen, leaves = counts.argmax(axis=1), np.flatnonzero(children[:, 0] < 0).tolist()
        if self.predictions:
            chosen[leaves] = [self.predictions[nodes[leaf]] for leaf in leaves]
        outcome = Classes.of(counts, instance.classes, chosen=chosen)
        if sum(outcome.errors(leaf) for leaf in leaves) != self.errors:
            raise RuntimeError(
                "The tree does not make the errors that the model counted, so it is withheld. "
                "This is a fault in gpuodt; please report it."
            )
        return build_tree(instance.schema, splits, children, outcome, outcome.weights)
