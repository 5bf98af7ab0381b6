"""From a method's splits to the `Tree` that its user sees."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.grower import Grower, Split
from gpuodt.data.schema import Condition, Schema
from gpuodt.tree.outcomes import Outcome
from gpuodt.tree.structure import Tree

Node = TypeVar("Node")

_TIE = 1e-12  # relative, between the weights of two children that are not whole numbers


def number_nodes(
    root: Node,
    split_of: Callable[[Node], tuple[Split, Node, Node] | None],
    gain: Callable[[Node], float] = lambda _: 0.0,
    tie: float = 0.0,
) -> tuple[list[Node], dict[int, Split], NDArray[np.intp]]:
    """The nodes, the splits by node in the order that they were made, and the `Tree.children`.

    `split_of` gives a node's split with its child for yes and for no. Split s makes the nodes
    2s - 1 and 2s, so the first 2t - 1 nodes are a tree of t leaves. Splits are made best first,
    which without a `gain` is level by level.
    """
    nodes, splits = [root], {}

    def own_split(at: int) -> tuple[float, tuple[Split, Node, Node]] | None:
        return (gain(nodes[at]), found) if (found := split_of(nodes[at])) else None

    grower = Grower([0], lambda leaves: map(own_split, leaves), tie=tie)
    for at, (split, yes, no) in grower:
        splits[at] = split
        grower.new_leaves += len(nodes), len(nodes) + 1
        nodes += yes, no
    children = np.full((len(nodes), 2), -1, np.intp)
    children[list(splits)] = np.arange(1, len(nodes)).reshape(-1, 2)[:, ::-1]
    return nodes, splits, children


def build_tree(
    schema: Schema,
    splits: Mapping[int, tuple[Condition, bool]],
    children: NDArray[np.intp],
    outcome: Outcome,
    weights: NDArray[Any] | None,
) -> Tree:
    """Each split is a condition, and whether that negates the test by which `children` go.

    Where a column had no missing value to learn from, one goes to the child of greater weight, if
    the nodes have `weights`.
    """
    pairs, sizes = children.tolist(), [] if weights is None else weights.tolist()
    margin = 1 + _TIE if weights is not None and weights.dtype.kind == "f" else 1
    conditions: list[Condition | None] = [None] * len(pairs)
    for node, (condition, negated) in splits.items():
        if negated:
            pairs[node].reverse()
        no, yes = pairs[node]
        is_heavier = sizes and sizes[yes] > sizes[no] * margin
        if is_heavier and not schema.columns[condition.column].has_missing:
            condition = replace(condition, missing=True)
        conditions[node] = condition
    return Tree(schema, conditions, pairs, outcome)
