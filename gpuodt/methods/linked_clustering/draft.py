"""A perfect tree over the ranks, as the solver and the local search see it."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np

from gpuodt.methods.linked_clustering.points import Ints


class Draft(NamedTuple):
    """Nodes are in heap order. A row goes left if its rank is at most the cut, which may be -1."""

    columns: Ints  # [nodes]
    cuts: Ints  # [nodes]
    clusters: Ints  # [leaves]

    def copy(self) -> Draft:
        return Draft(*(each.copy() for each in self))

    def leaves(self, ranks: Ints) -> Ints:
        """The leaf that each row reaches."""
        rows, nodes = np.arange(len(ranks)), np.zeros(len(ranks), np.intp)
        for _ in range(len(self.cuts).bit_length()):
            nodes = 2 * nodes + 1 + (ranks[rows, self.columns[nodes]] > self.cuts[nodes])
        return nodes - len(self.cuts)

    def labels(self, ranks: Ints) -> Ints:
        return self.clusters[self.leaves(ranks)]


class Clustering(NamedTuple):
    labels: Ints  # [rows]
    draft: Draft | None = None  # a tree that gives them


def greedy_tree(ranks: Ints, labels: Ints, depth: int | None) -> Any:
    """scikit-learn's tree for these labels. Ranks are small enough to be exact as float32."""
    from sklearn.tree import DecisionTreeClassifier

    model = DecisionTreeClassifier(criterion="entropy", max_depth=depth, random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        return model.fit(ranks, labels)


def greedy_draft(ranks: Ints, labels: Ints, depth: int) -> Draft:
    model, n_nodes = greedy_tree(ranks, labels, depth), 2**depth - 1
    tree, source = model.tree_, np.zeros(2 * n_nodes + 1, np.intp)
    columns, cuts = np.zeros(n_nodes, np.intp), np.full(n_nodes, -1)
    for node in range(n_nodes):
        at = below = source[node]
        if tree.children_left[at] >= 0:
            columns[node], cuts[node] = tree.feature[at], int(tree.threshold[at])
            below = tree.children_left[at], tree.children_right[at]
        source[2 * node + 1 : 2 * node + 3] = below
    return Draft(columns, cuts, model.classes_[tree.value[source[n_nodes:], 0].argmax(axis=1)])
