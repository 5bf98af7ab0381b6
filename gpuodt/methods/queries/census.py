"""Counts the trees of a graph, and finds any of them by its rank, without listing the others.

Counting goes up the graph, and gives each node its `Points`. A rank goes down again: among the
pairs that make a point it picks one, and what is left over is a rank on each side.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.queries.collectors import Found
from gpuodt.methods.queries.graph import Level
from gpuodt.methods.queries.joins import (
    Joiner,
    Merging,
    Pairs,
    Points,
    Splits,
    as_integers,
    by_pairs,
    spread,
    without_idle,
)
from gpuodt.methods.queries.places import Indices, Marks
from gpuodt.methods.queries.tree_set import Reached, Steer, TreeSet
from gpuodt.methods.queries.trees import Plans, codes
from gpuodt.objectives.leaves import Reals
from gpuodt.search import plan

_RANKS = 1 << 14  # that go down the graph together


class _Tallied(NamedTuple):
    """A level's points, and the splits that made them."""

    points: Points
    splits: Splits
    tests: Indices


class _Tally(NamedTuple):
    levels: list[_Tallied]
    caps: Reals
    roots: Indices  # the root's points that are in the set, in order
    values: Reals  # of those
    counts: NDArray[np.object_]


@dataclass(frozen=True)
class Census:
    """A `TreeSet` of the trees in a graph whose value is at most `reach`.

    Trees of one value rank by their leaves, then by their first test, and then by their subtrees.
    """

    levels: list[Level]
    joiner: Joiner
    values: Callable[[Reals], Reals]  # from the keys of whole trees
    reach: float
    limits: Reals  # on the magnitude of each key of a whole tree
    barred: Marks | None = None  # tests
    required: tuple[Marks, ...] = ()  # a tree asks one test of each

    @cached_property
    def count(self) -> int:
        return int(self._plain.counts.sum())

    def histogram(self) -> dict[float, int]:
        return _added_up(self._plain.values.tolist(), self._plain.counts)

    def by_size(self) -> dict[tuple[float, int], int]:
        tally = self._sized
        leaves = tally.levels[0].points.keys[tally.roots, -1].astype(np.intp)
        return _added_up(zip(tally.values.tolist(), leaves.tolist(), strict=True), tally.counts)

    def ranked(self, ranks: Sequence[int]) -> list[Found]:
        return self._found(self._sized, ranks)

    def numbered(self, numbers: Sequence[int]) -> list[Found]:
        return self._found(self._plain, numbers)

    def tests(self) -> Indices:
        return np.unique(np.concatenate([level.tests for level in self._plain.levels]))

    def avoiding(self, tests: Marks) -> TreeSet:
        return replace(self, barred=tests if self.barred is None else tests | self.barred)

    def using(self, tests: Marks) -> TreeSet:
        return replace(self, required=(*self.required, tests))

    def reached(self, steer: Steer | None) -> Iterator[Reached]:
        tally = self._plain
        # For each point: the share of all trees that hold one given subtree of it.
        shares = np.zeros(len(tally.levels[0].points.cost))
        shares[tally.roots] = 1 / self.count
        paths = np.empty((len(self.levels[0].idle), 0), np.int32)
        for depth, (points, splits, tests) in enumerate(tally.levels):
            leaves = np.flatnonzero((points.label >= 0) & (shares > 0))
            nodes = points.first.searchsorted(leaves, side="right") - 1
            yield paths[nodes], points.label[leaves], shares[leaves]
            if not len(targets := np.flatnonzero((points.label < 0) & (shares > 0))):
                return
            below = tally.levels[depth + 1].points
            counts, handed = below.counts.astype(np.float64), np.zeros(len(below.cost))
            literals = 2 * tests + np.array([[0], [1]])
            is_open = [steer(paths[splits.at], side) for side in literals] if steer else None
            for target, (split, *sides) in self._pairs_of(tally, depth, targets):
                for answer in (0, 1):
                    amounts = shares[targets[target]] * counts[sides[1 - answer]]
                    amounts *= is_open[answer][split] if is_open else 1
                    np.add.at(handed, sides[answer], amounts)
            longer = np.ones((len(below.first) - 1, depth + 1), np.int32)
            for nodes, side in zip((splits.no, splits.yes), literals, strict=True):
                longer[nodes] = np.column_stack([paths[splits.at], side])
            shares, paths = handed, longer

    @cached_property
    def _plain(self) -> _Tally:
        return self._tally(sized=False)

    @cached_property
    def _sized(self) -> _Tally:
        return self._tally(sized=True)

    def _tally(self, sized: bool) -> _Tally:
        """The graph's keys are followed by one for each requirement, and then by the leaves."""
        n_own, n_more = len(self.limits), len(self.required)
        rule = Merging.plain(width := n_own + n_more + sized, width)
        rule.caps[n_own : n_own + n_more] = 1
        tallied: list[_Tallied] = []
        for depth in reversed(range(len(self.levels))):
            idle, (at, labels, keys), splits, tests = self.levels[depth]
            if self.barred is not None:
                kept = np.flatnonzero(~self.barred[tests])
                splits, tests = splits.take(kept), tests[kept]
            if width > n_own:
                more = [marks[tests] for marks in self.required] + [np.zeros(len(tests))] * sized
                splits = splits._replace(keys=np.column_stack([splits.keys, *more]))
                keys = np.column_stack([keys, np.tile([0] * n_more + [1] * sized, (len(at), 1))])
            counts: NDArray[Any] = np.ones(len(at))
            if len(tests):
                rule.limits[:n_own] = np.inf if depth else self.limits
                nodes, sums, totals = self.joiner.count(tallied[-1].points, splits, idle, rule)
                if width > 1:  # so that a rank does not depend on the budget or the back end
                    order = np.lexsort([*sums.T[::-1], nodes])
                    nodes, sums, totals = nodes[order], sums[order], totals[order]
                labels = np.append(labels, np.full(len(nodes), -1))
                counts = np.append(np.ones(len(at), totals.dtype), totals)
                at, keys = np.append(at, nodes), np.concatenate([keys, sums])
            if (np.diff(at) < 1).any():
                order = by_pairs(at, keys[:, 0]).argsort(kind="stable")
                at, keys, labels, counts = at[order], keys[order], labels[order], counts[order]
            points = Points.of(len(idle), at, keys[:, 0], keys, labels, counts)
            tallied.append(_Tallied(points, splits, tests))
            self.joiner.check(sum(len(each.points.cost) for each in tallied), width)
        values = self.values(keys[:, :n_own])
        is_in = (values <= self.reach) & (values < np.inf)
        roots = np.flatnonzero(is_in & keys[:, n_own : n_own + n_more].all(axis=1))
        roots = roots[np.lexsort([keys[roots, -1], values[roots]])]
        return _Tally(tallied[::-1], rule.caps, roots, values[roots], as_integers(counts[roots]))

    def _found(self, tally: _Tally, ranks: Sequence[int]) -> list[Found]:
        ends = tally.counts.cumsum()
        found: list[Found] = []
        for first in range(0, len(ranks), _RANKS):
            wanted = np.array(ranks[first : first + _RANKS], object)
            at = ends.searchsorted(wanted, side="right")
            plans = self._plans(tally, 0, tally.roots[at], wanted - (ends - tally.counts)[at])
            found += map(Found, tally.values[at].tolist(), map(plan.leaves, plans), plans)
        return found

    def _plans(self, tally: _Tally, depth: int, point: Indices, rank: NDArray[Any]) -> Plans:
        """The subtrees with these ranks within these points."""
        labels = tally.levels[depth].points.label[point]
        plans, inner = codes(~labels), np.flatnonzero(labels < 0)
        if not len(inner):
            return plans
        targets, which = np.unique(point[inner], return_inverse=True)
        parts = [(target, *pairs) for target, pairs in self._pairs_of(tally, depth, targets)]
        table = np.concatenate(parts, axis=1)
        target, split, no, yes = table[:, np.lexsort(table[::-1])]
        counts = tally.levels[depth + 1].points.counts
        is_small = tally.levels[depth].points.counts[targets].sum() < 2**62
        n_no, n_yes, rank = (
            each.astype(np.int64) if is_small else as_integers(each)
            for each in (counts[no], counts[yes], rank[inner])
        )
        ends = (n_no * n_yes).cumsum()
        starts = ends - n_no * n_yes
        wanted = starts[target.searchsorted(which)] + rank
        at = ends.searchsorted(wanted, side="right")
        rest, both = wanted - starts[at], np.append(no[at], yes[at])
        below = self._plans(tally, depth + 1, both, np.append(rest // n_yes[at], rest % n_yes[at]))
        heads = codes(tally.levels[depth].tests[split[at]])
        plans[inner] = heads + below[: len(at)] + below[len(at) :]
        return plans

    def _pairs_of(
        self, tally: _Tally, depth: int, targets: Indices
    ) -> Iterator[tuple[Indices, Pairs]]:
        """The pairs that make these points, each with its position in `targets`."""
        (points, splits, _), below = tally.levels[depth], tally.levels[depth + 1].points
        nodes, up_to = points.first.searchsorted(targets, side="right") - 1, below.finder()
        starts, ends = splits.at.searchsorted([nodes, nodes + 1])
        for target, step in spread(ends - starts):
            split = starts[target] + step
            # Each point of the smaller side asks for a cost on the other.
            sides = np.stack([splits.no[split], splits.yes[split]])
            is_swapped = below.sizes(sides[0]) > below.sizes(sides[1])
            few, many = np.where(is_swapped, sides[::-1], sides)
            cost, price = points.cost[targets[target]], splits.keys[split, 0]
            rest, slack = cost - price, 4 * np.spacing(np.abs(cost) + price)
            least = below.cost.take(below.first[many], mode="clip")
            for at, place in spread(up_to(few, rest - least + slack) - below.first[few]):
                one = below.first[few[at]] + place
                wanted = rest[at] - below.cost[one]
                low, high = (up_to(many[at], wanted + sign * slack[at]) for sign in (-1, 1))
                for pair, offset in spread(high - low):
                    own, first, second = at[pair], one[pair], low[pair] + offset
                    no, yes = np.where(is_swapped[own], [second, first], [first, second])
                    keys = below.keys[no] + below.keys[yes] + splits.keys[split[own]]
                    fits = np.minimum(keys, tally.caps) == points.keys[targets[target[own]]]
                    found = own, no, yes
                    own, no, yes = without_idle(
                        tuple(each[fits.all(axis=1)] for each in found),  # type: ignore[arg-type]
                        below.label,
                        nodes[target],
                        self.levels[depth].idle,
                    )
                    yield target[own], (split[own], no, yes)


def _added_up(keys: Any, counts: NDArray[np.object_]) -> dict[Any, int]:
    totals: dict[Any, int] = {}
    for key, count in zip(keys, counts.tolist(), strict=True):
        totals[key] = totals.get(key, 0) + count
    return totals
