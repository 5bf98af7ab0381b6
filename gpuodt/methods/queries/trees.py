"""Sets of subtrees as arrays, and which of them are worth keeping.

A tree is a `plan.Plan` whose negative codes are leaves: ~code is the leaf's label.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.methods.queries.joins import by_pairs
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
    label: Indices  # of a lone leaf; otherwise -1
    plans: Callable[[Any], Plans]  # of some of the trees: most are dropped before they need one

    def take(self, which: Indices) -> Trees:
        columns: Any = (column.take(which, axis=0) for column in self[:5])
        plans = self.plans
        return Trees._make((*columns, lambda some: plans(which[some])))

    def with_own_plans(self) -> Trees:
        """So that the subtrees that these were made of can go."""
        return self._replace(plans=self.plans(np.arange(len(self.place))).__getitem__)

    @staticmethod
    def join(parts: Sequence[Trees]) -> Trees:
        if len(parts) == 1:
            return parts[0]
        columns: Any = map(np.concatenate, zip(*(part[:5] for part in parts), strict=True))
        starts = np.cumsum([0, *(len(part.place) for part in parts)])
        makers = [part.plans for part in parts]

        def plans(which: Indices) -> Plans:
            found, source = np.empty(len(which), object), starts.searchsorted(which, "right") - 1
            for number in np.unique(source).tolist():
                at = np.flatnonzero(source == number)
                found[at] = makers[number](which[at] - starts[number])
            return found

        return Trees._make((*columns, plans))


class Keep(NamedTuple):
    """Which subtrees of a place can be part of an answer."""

    cheapest: int | None = None  # only so many, where trees are ranked by their cost
    merges: bool = False  # only the best of those with the same measures
    # With `merges`: nor one that another beats in the last two measures, and equals in the rest.
    undominated: bool = False

    def __call__(self, trees: Trees) -> Trees:
        """The `cheapest`, by place and then by cost."""
        order = np.lexsort([trees.leaves, trees.cost, trees.place])
        if self.cheapest:
            order = order[ranks(trees.place[order]) < self.cheapest]
        return trees.take(order).with_own_plans()

    def keys(self, measures: Reals, leaves: NDArray[Any]) -> tuple[Reals, int]:
        """For `Merging`: the keys, and how many of them tell subtrees apart."""
        keys = np.empty((len(leaves), measures.shape[1] + (not self.undominated)))
        keys[:, : measures.shape[1] - 1], keys[:, -1] = measures[:, 1:], leaves
        if not self.undominated:
            keys[:, -2] = measures[:, OWN]
        return keys, keys.shape[1] - 2

    def pruned(self, merged: Trees) -> Trees:
        if not self.undominated:
            return merged
        *others, x, y = merged.measures.T[1:]
        order = np.lexsort([x, *others, merged.place])
        groups = np.column_stack([merged.place, *others])[order]
        group = np.append(0, (groups[1:] != groups[:-1]).any(axis=1).cumsum())[: len(order)]
        lowest = np.minimum.accumulate(by_pairs(-group, y[order]))
        return merged.take(order[np.append(True, lowest[1:] != lowest[:-1])[: len(order)]])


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
