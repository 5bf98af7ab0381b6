"""What the text, the plot and a notebook say of each node."""

from __future__ import annotations

import numbers
from typing import NamedTuple

from gpuodt.tree.structure import Tree, Visit
from gpuodt.tree.wording import question


class Caption(NamedTuple):
    visit: Visit
    title: str  # a split's question, or a leaf's prediction
    detail: str
    is_leaf: bool


def captions(tree: Tree, max_depth: int | None = None) -> list[Caption]:
    """Describe the nodes down to `max_depth`, in the order of `Tree.walk`."""
    if max_depth is not None and not (isinstance(max_depth, numbers.Integral) and max_depth >= 0):
        raise ValueError(f"max_depth must be None or a whole number from 0, not {max_depth!r}.")
    outcome, leaves = tree.outcome, tree.leaves_below()
    described = []
    for visit in tree.walk(max_depth):
        condition, detail = tree.conditions[visit.node], outcome.size(visit.node)
        if condition is None:
            title, detail = outcome.title(visit.node), outcome.summary(visit.node)
        else:
            title = question(condition, tree.schema.columns[condition.column])
            if visit.depth == max_depth:
                detail += f", {leaves[visit.node]:,} leaves not shown"
        described.append(Caption(visit, title, detail, condition is None))
    return described
