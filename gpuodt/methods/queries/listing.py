"""Meets the trees that obey the rules and cost no more than a budget.

It goes down the graph a batch of nodes at a time, and keeps of each node only the subtrees that
`Keep` asks for. The root's splits come in waves, so that the budget can fall on the way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuodt.methods.queries import joins
from gpuodt.methods.queries.below import SWEPT
from gpuodt.methods.queries.branching import Branches, Branching, Leaves, root_sizes
from gpuodt.methods.queries.joins import Merging, OutOfRoom, Pairs, Points, Splits
from gpuodt.methods.queries.places import Cells, Indices, Marks, Places
from gpuodt.methods.queries.trees import Keep, Plans, Trees, codes, ranks
from gpuodt.methods.queries.windows import Window, in_window
from gpuodt.objectives.leaves import Reals
from gpuodt.search import plan

_BRANCHES = 1 << 11
_TREE_BYTES = 400  # with its plan, and the copies that sorting takes
_LIGHT_WAVE = 1 << 18  # subtrees: after a wave of fewer, the next has more of the root's splits
_HELD_FOR_EACH = 8  # subtrees that a kept one may refer to, before it gets a plan of its own


class Listener(NamedTuple):
    budget: Callable[[], float]  # it may fall as the listing goes on
    hear: Callable[[Trees], None]  # takes whole trees
    window: Window | None = None  # the trees outside it are of no use
    # The root's splits that need no listing, as test and sizes. The finished ones are added.
    done: list[list[int]] | None = None


class _Sides(NamedTuple):
    trees: Trees  # of the children
    n_nodes: int
    splits: Splits

    def ordered(self) -> _Sides:
        order = joins.by_pairs(self.trees.place, self.trees.cost).argsort(kind="stable")
        return self._replace(trees=self.trees.take(order))

    def points(self, keys: Reals | None = None) -> Points:
        """The trees must be in order."""
        trees, n_trees = self.trees, len(self.trees.place)
        keys = np.empty((n_trees, 0)) if keys is None else keys
        return Points.of(self.n_nodes, trees.place, trees.cost, keys, trees.label, np.ones(n_trees))


class Listing:
    def __init__(self, branching: Branching) -> None:
        self.branching, self.driver, self.grain = branching, branching.driver, branching.grain
        self.pricer, self.meter, self.rules = branching.pricer, branching.meter, branching.rules
        self._keep = Keep()
        self._held = 0  # merged subtrees that the plans of others still refer to
        self.work = 0  # subtrees made by the last run
        self.settled = -np.inf  # the last run has listed all that cost less

    def run(self, depth: int, leaves: int, keep: Keep, listener: Listener) -> None:
        if keep.cheapest and keep.cheapest > 1:
            # Pairs of like leaves are dropped after their parts were kept, so keep some spare.
            keep = keep._replace(cheapest=keep.cheapest + depth + self.meter.n_labels)
        self._keep, self.work, self.settled = keep, 0, -np.inf
        sizes = root_sizes(depth, leaves)
        places, budget = Places.root(len(sizes)), np.full(len(sizes), listener.budget())
        lone, ends = self._own_leaves(places, sizes, budget)
        listener.hear(lone)
        if depth:
            budget[:] = listener.budget()
            branches = self._branches(places, depth, sizes, budget, at_root=True)
            names = np.vstack([branches.test, branches.sizes]).T
            done = set(map(tuple, listener.done or ()))
            if done:
                waiting = np.flatnonzero([tuple(name) not in done for name in names.tolist()])
                branches, names = branches.take(waiting), names[waiting]
            start, width, most = 0, 1, 1 if depth > SWEPT else _BRANCHES
            while start < len(branches.at):
                wave, before = slice(start, start + width), self.work
                self.settled, budget[:] = float(branches.least[start]), listener.budget()
                try:
                    self._hear(places, depth, branches.take(wave), budget, ends, listener)
                except OutOfRoom:
                    if width == 1:
                        raise
                    width = most = 1
                    continue
                if listener.done is not None:
                    listener.done.extend(names[wave].tolist())
                start += width
                if not keep.merges:
                    width = min(start * (3 if depth > 2 else 63), most)
                elif self.work - before < _LIGHT_WAVE:
                    width = min(4 * width, most)
        self.settled = np.inf

    def follow(self, found: Indices, children: Indices, relabel: bool) -> list[Trees]:
        """The tree with these codes, or nothing if it breaks a rule.

        With `relabel`, its leaves take their cheapest labels.
        """
        found, cost, measures = found.copy(), 0.0, np.zeros(self.meter.size)
        level, places = np.zeros(1, np.intp), Places.root()
        while len(level):
            ends, at = np.flatnonzero(found[level] <= 0), np.flatnonzero(found[level] > 0)
            test = found[level[at]]
            if len(self.rules.allowed_splits(places, at, test)[0]) < len(at):
                return []
            if len(ends):
                cells = Cells.own(places, ends)
                leaves = self.branching.leaves(cells, np.full(len(ends), np.inf))
                if self.rules.free_labels and not relabel:
                    leaves = leaves.take(~leaves.label == found[level[ends]][leaves.at])
                trees = Keep(cheapest=1)(self._as_trees(cells, leaves))
                if len(trees.place) < len(ends):
                    return []
                found[level[ends]] = ~trees.label
                cost, measures = cost + trees.cost.sum(), measures + trees.measures.sum(axis=0)
            splits = self.meter.at_splits(places, at, test).sum(axis=1)
            cost += len(at) * self.pricer.prices.split + float(self.branching.rates @ splits)
            measures += splits
            level = children[level[at]].T.ravel()
            places = Places(Cells.below(places, at, test).paths)
        plans = np.array([plan.from_arrays(found, children)], object)
        one = np.ones(1, np.intp)
        n_leaves = one + len(found) // 2
        return [Trees(one - 1, np.array([cost]), measures[None], n_leaves, -one, plans.__getitem__)]

    def _hear(
        self,
        places: Places,
        depth: int,
        branches: Branches,
        budget: Reals,
        ends: Marks,
        listener: Listener,
    ) -> None:
        """Hand on the whole trees that begin with these branches."""
        self._held = 0
        branches, sides = self._sides(places, depth, branches, budget)
        if sides is None:
            return
        if listener.window and self._keep.merges:
            narrow, wide = in_window(sides.trees, sides.splits, listener.window)
            for trees in self._combined(branches, sides, ends, narrow):
                listener.hear(trees)
            if not len(wide):
                return
            branches, sides = branches.take(wide), sides._replace(splits=sides.splits.take(wide))
        sides = sides.ordered() if self._keep.merges else sides
        found = joins.pairs(sides.points(), sides.splits, self._keep.cheapest)
        for trees in self._combined(branches, sides, ends, found):
            listener.hear(trees)

    def _trees(self, paths: Any, depth: int, sizes: Indices, budget: Reals) -> Trees:
        step = 2 if depth >= SWEPT else self.branching.batch_size(depth, sizes)
        at_nodes, parts = self._merged if self._keep.merges else self._listed, []
        for first in range(0, len(paths), step):
            self.driver.budget.poll()
            part = slice(first, first + step)
            found = at_nodes(Places(paths[part]), depth, sizes[part], budget[part])
            parts.append(found._replace(place=found.place + first) if first else found)
            self._check_room(parts)
        return Trees.join(parts)

    def _listed(self, places: Places, depth: int, sizes: Indices, budget: Reals) -> Trees:
        """Each subtree by itself, by node and then by cost."""
        found, ends = self._own_leaves(places, sizes, budget)
        found = self._keep(found)
        budget = self._tighten(found, budget.copy())
        branches = self._branches(places, depth, sizes, budget)
        # Trying the likeliest first pays only if that lowers the budget, and the rest is dear.
        in_turn = self._keep.cheapest and (depth > 1 or self.rules.leaves)
        parts, pending = [found], 0
        for wave in _waves(ranks(branches.at), depth, 1 if in_turn else len(branches.at)):
            live, sides = self._sides(places, depth, branches.take(wave), budget)
            if sides is None:
                continue
            pairs = joins.pairs(sides.points(), sides.splits, self._keep.cheapest)
            for trees in self._combined(live, sides, ends, pairs):
                parts.append(trees)
                pending += len(trees.place)
                if self._keep.cheapest or pending > max(joins.PAIRS, len(found.place)):
                    found = self._keep(Trees.join(parts))
                    parts, pending = [found], 0
                    self._check_room(parts)
                    self._tighten(found, budget)
        return self._keep(Trees.join(parts)) if pending else found

    def _merged(self, places: Places, depth: int, sizes: Indices, budget: Reals) -> Trees:
        """One subtree for each value of the measures, in no order."""
        lone, ends = self._own_leaves(places, sizes, budget)
        bounded = bool((budget < np.inf).any())
        branches = self.branching.branches(places, depth, sizes, budget, bounded)
        # The branches of one node stay together, so that its subtrees are merged at once.
        cuts = branches.at.searchsorted(branches.at[:: _BRANCHES if depth > 1 else joins.PAIRS])
        parts, held = [lone], self._held
        for start, end in pairwise([*np.unique(cuts).tolist(), len(branches.at)]):
            live, sides = self._sides(places, depth, branches.take(slice(start, end)), budget)
            if sides is None:
                continue
            sides = sides.ordered()
            keys, n_keys = self._keep.keys(sides.trees.measures, sides.trees.leaves)
            added, _ = self._keep.keys(live.measures.T, np.zeros(len(live.at)))
            splits, rule = sides.splits._replace(keys=added), Merging.plain(n_keys, keys.shape[1])
            merged = self.branching.joiner.merge(sides.points(keys), splits, ends, rule)
            found = self._keep.pruned(self._combine(live, sides.trees, merged.pairs))
            if self._held - held > _HELD_FOR_EACH * len(found.place):
                found, self._held = found.with_own_plans(), held
            held = self._held = self._held + len(found.place)
            parts.append(found)
            self._check_room(parts)
        return Trees.join(parts)

    def _own_leaves(self, places: Places, sizes: Indices, budget: Reals) -> tuple[Trees, Marks]:
        leaves, ends = self.branching.own_leaves(places, sizes, budget)
        return self._as_trees(Cells.own(places, np.arange(len(places))), leaves), ends

    def _as_trees(self, cells: Cells, leaves: Leaves) -> Trees:
        at, label = leaves.at, leaves.label.astype(np.intp, copy=False)
        measures = self.meter.at_leaves(cells.take(at), label)
        return Trees(at, leaves.cost, measures, np.ones_like(at), label, lambda i: codes(~label[i]))

    def _tighten(self, kept: Trees, budget: Reals) -> Reals:
        if self._keep.cheapest:
            last = ranks(kept.place) == self._keep.cheapest - 1
            full = kept.place[last]
            budget[full] = np.minimum(budget[full], kept.cost[last] - self.grain)
        return budget

    def _branches(
        self, places: Places, depth: int, sizes: Indices, budget: Reals, at_root: bool = False
    ) -> Branches:
        """By node, and then the likeliest first."""
        branches = self.branching.branches(places, depth, sizes, budget)
        least, at = places.read(self.pricer).least, branches.at
        stumps, total = least[0, at, branches.test] + least[1, at, branches.test], branches.least
        return branches.take(np.lexsort([stumps, at, total] if at_root else [stumps, total, at]))

    def _sides(
        self, places: Places, depth: int, branches: Branches, budget: Reals
    ) -> tuple[Branches, _Sides | None]:
        """The branches that still fit, and the subtrees of their children."""
        self.driver.budget.poll()
        branches = self.branching.solved(places, depth, branches, budget, self._keep.merges)
        if not (n_branches := len(branches.at)):
            return branches, None
        if depth == 1:
            cells = Cells.below(places, branches.at, branches.test)
            trees = self._as_trees(cells, self.branching.leaves(cells, branches.budgets(budget)))
            trees = trees if self._keep.merges else self._keep(trees)
            n_nodes, (no, yes) = 2 * n_branches, np.arange(2 * n_branches).reshape(2, -1)
        else:
            paths, sizes, most, (no, yes) = self.branching.children(places.paths, branches, budget)
            trees, n_nodes = self._trees(paths, depth - 1, sizes, most), len(paths)
        left = budget[branches.at] - branches.price
        splits = Splits(branches.at, no, yes, left, np.empty((n_branches, 0)))
        return branches, _Sides(trees, n_nodes, splits)

    def _combined(
        self, branches: Branches, sides: _Sides, ends: Marks, found: Iterator[Pairs]
    ) -> Iterator[Trees]:
        for pairs in found:
            self.driver.budget.poll()
            pairs = joins.without_idle(pairs, sides.trees.label, branches.at, ends)
            yield self._combine(branches, sides.trees, pairs)

    def _combine(self, branches: Branches, sides: Trees, pairs: Pairs) -> Trees:
        (branch, no, yes), tests, below = pairs, branches.test, sides.plans
        self.work += len(no)

        def plans(which: Indices) -> Plans:
            return codes(tests[branch[which]]) + below(no[which]) + below(yes[which])

        measures = sides.measures.take(no, 0)
        measures += sides.measures.take(yes, 0)
        measures += np.ascontiguousarray(branches.measures.T).take(branch, 0)
        return Trees(
            branches.at[branch],
            sides.cost[no] + sides.cost[yes] + branches.price[branch],
            measures,
            sides.leaves[no] + sides.leaves[yes],
            np.full_like(no, -1),
            plans,
        )

    def _check_room(self, parts: list[Trees]) -> None:
        if self._keep.merges:
            self.branching.joiner.check(self._held, self.meter.size)
        elif sum(len(part.place) for part in parts) * _TREE_BYTES > self.branching.joiner.room:
            raise OutOfRoom


def _waves(rank: Indices, depth: int, first: int) -> Iterator[Indices]:
    """Branches in waves of growing rank, the first of them below `first`."""
    step = 1 if depth > SWEPT else _BRANCHES if depth > 1 else joins.PAIRS
    low, high, end = 0, first, rank.max(initial=-1)
    while low <= end:
        wave = np.flatnonzero((rank >= low) & (rank < high))
        yield from (wave[at : at + step] for at in range(0, len(wave), step))
        low, high = high, high * (4 if depth > 2 else 64)
