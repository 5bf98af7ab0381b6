"""From a clustering to a fitted tree, in which several leaves may share a cluster."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gpuodt.data.features import Test
from gpuodt.data.schema import Condition
from gpuodt.methods.linked_clustering.draft import Clustering, greedy_tree
from gpuodt.methods.linked_clustering.formula import renumbering
from gpuodt.methods.linked_clustering.points import Ints, Points, as_reals
from gpuodt.tree import Tree
from gpuodt.tree.building import build_tree, number_nodes
from gpuodt.tree.document import tree_from_json, tree_to_json
from gpuodt.tree.fields import field, require
from gpuodt.tree.outcomes import Clusters
from gpuodt.tree.outcomes.base import Shading

_LARGEST = 1e140  # whose squares can still be summed

_Reached = tuple[int, Ints]  # a node and its rows


@dataclass(frozen=True, eq=False)
class SharedClusters(Clusters):
    """A node's `values` are the mean of its own rows."""

    @property
    def centres(self) -> Any:
        members = self.numbers == np.arange(self.numbers.max() + 1)[:, None]
        weights = members * self.weights
        return weights / weights.sum(axis=1, keepdims=True) @ self.values

    def title(self, node: int) -> str:
        return f"cluster {self.numbers[node]}"

    def shading(self) -> Shading:
        clusters = np.arange(self.numbers.max() + 1)
        shares = (self.numbers[:, None] == clusters).astype(np.float64)
        tints = np.where(self.numbers < 0, len(clusters), self.numbers)
        return Shading([f"cluster {number}" for number in clusters], shares, tints)

    def details(self) -> tuple[list[str], Any]:
        return super().details()[0], self.centres[self.numbers]


def _with(tree: Tree, kind: type[Clusters], leaf_numbers: Any) -> Tree:
    numbers = np.full(tree.node_count, -1, np.int64)
    numbers[tree.children[:, 0] < 0] = leaf_numbers
    parts = {each.name: getattr(tree.outcome, each.name) for each in fields(Clusters)}
    outcome = replace(kind(**parts), numbers=numbers)
    return Tree(tree.schema, tree.conditions, tree.children, outcome)


def to_json(tree: Tree) -> dict[str, Any]:
    """A tree of clusters that are one leaf each, and what those join into."""
    return {
        "tree": tree_to_json(_with(tree, Clusters, np.arange(tree.n_leaves))),
        "clusters": tree.predictions[tree.children[:, 0] < 0].tolist(),
    }


def from_json(state: dict[str, Any]) -> Tree:
    tree, clusters = tree_from_json(field(state, "tree", dict)), field(state, "clusters", list)
    require(isinstance(tree.outcome, Clusters), "the tree does not hold clusters")
    require(
        len(clusters) == tree.n_leaves
        and all(type(each) is int for each in clusters)
        and set(clusters) == set(range(len(set(clusters)))),
        "'clusters' does not give each leaf one of the clusters 0, 1, 2 and so on",
    )
    leaves = tree.predictions[tree.children[:, 0] < 0]
    return _with(tree, SharedClusters, np.array(clusters)[leaves])


def build(points: Points, clustering: Clustering) -> tuple[Tree, Ints]:
    """The tree without idle splits, and the labels, numbered by first appearance."""
    labels, draft = clustering
    labels = renumbering(labels, int(labels.max()) + 1)[labels]
    if draft is None:
        grown = greedy_tree(points.ranks, labels, None).tree_
        columns, cuts = grown.feature, grown.threshold
        below = np.column_stack([grown.children_left, grown.children_right])
    else:
        columns, cuts = draft.columns, draft.cuts
        below = 2 * np.arange(len(cuts))[:, None] + [1, 2]

    def split_of(reached: _Reached) -> tuple[tuple[Condition, bool], _Reached, _Reached] | None:
        node, rows = reached
        if (labels[rows] == labels[rows[0]]).all():
            return None
        while (left := points.ranks[rows, columns[node]] <= cuts[node]).all() or not left.any():
            node = below[node, int(not left.any())]
        feature, ranks = points.features[columns[node]], points.ranks[rows, columns[node]]
        question = feature.question(Test(feature.number, int(ranks[left].max())))
        question = question._replace(high=feature.distinct[ranks[~left].min()])
        return question.condition(), (below[node, 0], rows[left]), (below[node, 1], rows[~left])

    nodes, splits, children = number_nodes((0, np.arange(len(points))), split_of)
    members = [rows for _, rows in nodes]
    numbers = [-1 if at in splits else labels[rows[0]] for at, rows in enumerate(members)]
    outcome = _outcome(points, members, numbers)
    return build_tree(points.schema, splits, children, outcome, None), labels


def _outcome(points: Points, members: list[Ints], numbers: list[int]) -> SharedClusters:
    measured = [each for each in points.features if each.values.dtype.kind != "M"]
    measured = measured or points.features
    values = np.column_stack([as_reals(each.values) for each in measured])
    values = values.clip(-_LARGEST, _LARGEST)
    sizes = np.array([len(rows) for rows in members], np.int64)
    return SharedClusters(
        sizes,
        sizes.astype(np.float64),
        np.array([values[rows].mean(axis=0) for rows in members]),
        [each.column.name for each in measured],
        np.array([values[rows].var(axis=0).sum() for rows in members]) * sizes,
        np.array(numbers, np.int64),
    )
