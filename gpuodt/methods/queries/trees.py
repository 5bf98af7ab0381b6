"""Sets of subtrees as arrays, and which of them are worth keeping.

A tree is a `plan.Plan` whose negative codes are leaves: ~code is the leaf's label.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.methods.queries.places import Indices
from gpuodt.objectives.leaves import Reals
from gpuodt.search import plan
from gpuodt.search.result import Nodes

Plans = NDArray[np.object_]

OWN = 0  # the first measure: the cost of the leaves and splits. The others tell trees apart.


class Trees(NamedTuple):
    place: Indices
    cost: Reals  # with the terms at their prices
    measures: Reals  # [trees, measures]
    leaves: Indices
    label: Indices  # of a lone leaf that has one; otherwise -1
    plans: Callable[[Any], Plans]  # of some of the trees: most are dropped before they need one

    def take(self, which: Indices) -> Trees:
        columns: Any = (column.take(which, axis=0) for column in self[:5])
        return Trees._make((*columns, self.plans(which).__getitem__))

    @staticmethod
    def join(parts: Sequence[Trees]) -> Trees:
        if len(parts) == 1:
            return parts[0]
        columns: Any = map(np.concatenate, zip(*(part[:5] for part in parts), strict=True))
        ends = np.cumsum([len(part.place) for part in parts])

        def plans(which: Indices) -> Plans:
            found, source = np.empty(len(which), object), ends.searchsorted(which, side="right")
            for number, (part, end) in enumerate(zip(parts, ends, strict=True)):
                at = np.flatnonzero(source == number)
                found[at] = part.plans(which[at] - (end - len(part.place)))
            return found

        return Trees._make((*columns, plans))


class Keep(NamedTuple):
    """Which subtrees of a place can be part of an answer."""

    cheapest: int | None = None  # only so many, where trees are ranked by their cost
    one_of_equals: bool = False  # only the best of those with the same measures

    def __call__(self, trees: Trees) -> Trees:
        """They come back by place, and then by cost."""
        order = np.arange(len(trees.place))
        if self.one_of_equals:
            keys = [*trees.measures.T[1:], trees.place]
            order = np.lexsort([trees.leaves, trees.measures[:, OWN], *keys])
            is_first = np.arange(len(order)) == 0
            for key in keys:
                is_first[1:] |= np.diff(key[order]) != 0
            order = order[is_first]
        order = order[np.lexsort([key[order] for key in (trees.leaves, trees.cost, trees.place)])]
        if self.cheapest:
            order = order[ranks(trees.place[order]) < self.cheapest]
        return trees.take(order)


def ranks(groups: Indices) -> Indices:
    """Each item's position among its equals, in a sorted array."""
    return np.arange(len(groups)) - groups.searchsorted(groups)


def codes(values: NDArray[Any]) -> Plans:
    """A plan of one code for each value."""
    return np.ascontiguousarray(values, "<i4").view("V4").astype(object)


def as_nodes(tree: plan.Plan, data: Bitsets) -> tuple[Nodes, Indices]:
    """The nodes in the order that the search gives them, without counts, and each leaf's label."""
    _, found, children = plan.as_arrays(plan.unfold(tree))
    blank = np.zeros((len(found), 1), np.int64)
    return Nodes(data.sources(found.clip(min=0)), children, blank), np.where(found < 0, ~found, -1)
