"""Lists the trees that obey the rules and cost no more than a budget.

    trees(S, d, budget) = leaves(S), and for each test f whose bounds fit the budget,
        trees(S and not f, d-1, budget - bound of the other side) x trees(S and f, d-1, likewise)

Each step works on a whole batch of places. Where leaves are limited, a place has an exact number
of them, so that no tree is listed twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuodt.methods.queries.below import SWEPT, Below
from gpuodt.methods.queries.meter import Meter
from gpuodt.methods.queries.places import Cells, Indices, Places, Pricer
from gpuodt.methods.queries.trees import Keep, Plans, Trees, codes, ranks
from gpuodt.objectives.leaves import Reals
from gpuodt.search import plan
from gpuodt.search.driver import Driver

_PAIRS = 1 << 17  # trees that are put together at a time
_BRANCHES = 1 << 11
_TREE_BYTES = 400  # with the copies that sorting takes


class OutOfRoom(Exception):
    """More subtrees fit the budget than the memory."""


class Listener(NamedTuple):
    budget: Callable[[], float]  # it may fall as the listing goes on
    hear: Callable[[Trees], None]  # takes whole trees


class _Branches(NamedTuple):
    """Splits, each with a way to share the leaves. The last axis of every array is the branch."""

    at: Indices
    test: Indices
    sizes: Indices  # [answer, branch]
    lower: Reals  # [answer, branch]
    measures: Reals  # [measure, branch]: of the split itself
    price: Reals

    def take(self, which: Any) -> _Branches:
        return _Branches._make(column[..., which] for column in self)

    @property
    def least(self) -> Reals:
        return self.lower[0] + self.lower[1] + self.price


class Listing:
    def __init__(self, driver: Driver, pricer: Pricer, meter: Meter, rates: Reals) -> None:
        """`rates` are the costs of a unit of each measure at a split."""
        self.pricer, self.meter, self.rules, self.rates = pricer, meter, meter.rules, rates
        self.driver = driver
        self._below = Below(driver, pricer, self.rules.names_columns)
        self._room = driver.budget.memory.limit // (2 * _TREE_BYTES)
        # Less than the difference between any two costs that matters.
        self.grain = 1e-9 if rates.any() and not pricer.prices.rounds else 0.5
        self._keep = Keep()
        self.work = 0  # subtrees made by the last run
        self.settled = -np.inf  # the last run has listed all that cost less

    def run(self, depth: int, leaves: int, keep: Keep, listener: Listener) -> None:
        if keep.cheapest and keep.cheapest > 1:
            # Pairs of like leaves are dropped after their parts were kept, so keep some spare.
            keep = keep._replace(cheapest=keep.cheapest + depth + self.meter.n_labels)
        self._keep, self.work, self.settled = keep, 0, -np.inf
        sizes = np.arange(1, leaves + 1) if leaves and not leaves >> depth else np.zeros(1, np.intp)
        places, budget = Places.root(len(sizes)), np.full(len(sizes), listener.budget())
        listener.hear(self.leaves(Cells.own(places, np.flatnonzero(sizes <= 1)), budget[:1]))
        if depth:
            budget[:] = listener.budget()
            branches = self._branches(places, depth, sizes, budget, at_root=True)
            for wave in self._waves(np.arange(len(branches.at)), depth, 1):
                self.settled = float(branches.least[wave[0]])
                budget[:] = listener.budget()
                for trees in self._under(places, depth, branches.take(wave), budget):
                    listener.hear(trees)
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
                leaves = self.leaves(Cells.own(places, ends), np.full(len(ends), np.inf))
                if self.rules.free_labels and not relabel:
                    leaves = leaves.take(
                        np.flatnonzero(~leaves.label == found[level[ends]][leaves.place])
                    )
                leaves = Keep(cheapest=1)(leaves)
                if len(leaves.place) < len(ends):
                    return []
                found[level[ends]] = ~leaves.label.clip(min=0)
                cost, measures = cost + leaves.cost.sum(), measures + leaves.measures.sum(axis=0)
            splits = self.meter.at_splits(places, at, test).sum(axis=1)
            cost += len(at) * self.pricer.prices.split + float(self.rates @ splits)
            measures += splits
            level = children[level[at]].T.ravel()
            places = Places(Cells.below(places, at, test).paths)
        plans = np.array([plan.from_arrays(found, children)], object)
        one = np.ones(1, np.intp)
        n_leaves = one + len(found) // 2
        return [Trees(one - 1, np.array([cost]), measures[None], n_leaves, -one, plans.__getitem__)]

    def leaves(self, cells: Cells, budget: Reals) -> Trees:
        """`place` is the position among the cells."""
        errors = cells.pick(cells.places.read(self.pricer).errors)
        costs = errors * float(self.pricer.prices.error)
        if self.rules.free_labels:
            place, label = np.nonzero((costs <= budget).T)
        else:
            place = np.flatnonzero(costs.min(axis=0) <= budget)
            label = errors.argmin(axis=0)[place]
        if self.rules.leaves:
            kept = self.rules.allowed_leaves(cells.take(place), label)
            place, label = place[kept], label[kept]
        return Trees(
            place,
            costs[label, place],
            self.meter.at_leaves(cells.take(place), label),
            np.ones_like(place),
            label if self.pricer.has_labels else np.full_like(label, -1),
            lambda which: codes(~label[which]),
        )

    def _trees(self, paths: Any, depth: int, sizes: Indices, budget: Reals) -> Trees:
        step = self.driver.space.survey_size
        step = 2 if depth >= SWEPT else max(1, step // (1 + int(sizes.max()) // 2))
        parts = []
        for first in range(0, len(paths), step):
            part = slice(first, first + step)
            found = self._at(Places(paths[part]), depth, sizes[part], budget[part])
            parts.append(found._replace(place=found.place + first))
            self._check_room(parts)
        return Trees.join(parts)

    def _at(self, places: Places, depth: int, sizes: Indices, budget: Reals) -> Trees:
        self.driver.budget.poll()
        own = np.flatnonzero(sizes <= 1)
        found = self.leaves(Cells.own(places, own), budget[own])
        found = self._keep(found._replace(place=own[found.place]))
        budget = self._tighten(found, budget.copy())
        branches = self._branches(places, depth, sizes, budget)
        # Trying the likeliest first pays only if that lowers the budget, and the rest is dear.
        in_turn = self._keep.cheapest and (depth > 1 or self.rules.leaves)
        parts, pending = [found], 0
        for wave in self._waves(ranks(branches.at), depth, 1 if in_turn else len(branches.at)):
            for trees in self._under(places, depth, branches.take(wave), budget):
                parts.append(trees)
                pending += len(trees.place)
                if self._keep.cheapest or pending > max(_PAIRS, len(found.place)):
                    found = self._keep(Trees.join(parts))
                    parts, pending = [found], 0
                    self._check_room(parts)
                    self._tighten(found, budget)
        return self._keep(Trees.join(parts)) if pending else found

    def _tighten(self, kept: Trees, budget: Reals) -> Reals:
        if self._keep.cheapest:
            last = ranks(kept.place) == self._keep.cheapest - 1
            full = kept.place[last]
            budget[full] = np.minimum(budget[full], kept.cost[last] - self.grain)
        return budget

    def _branches(
        self, places: Places, depth: int, sizes: Indices, budget: Reals, at_root: bool = False
    ) -> _Branches:
        """Those that may fit the budget, by place and then the likeliest first."""
        *_, least, legal, distinct = places.read(self.pricer)
        stumps, split = least[0] + least[1], self.pricer.prices.split
        live = (legal if self.rules.names_columns else legal & distinct) & (sizes != 1)[:, None]
        if depth == 1:
            live &= stumps <= budget[:, None] - split
        elif not self.pricer.prices.least:
            live &= (budget >= split)[:, None]
        at, test = self.rules.allowed_splits(places, *np.nonzero(live))
        measures = self.meter.at_splits(places, at, test)
        sized = bool(sizes[0])
        lower = (
            self._below.sides(places, depth, sized, at, test) if len(at) else np.empty((1, 2, 0))
        )
        shares = np.zeros((2, len(at)), np.intp)
        branches = _Branches(at, test, shares, lower[-1], measures, split + self.rates @ measures)
        if sized:
            most = min(2 ** (depth - 1), int(sizes.max()))
            others = sizes[at, None] - np.arange(1, most + 1)
            which, no = np.nonzero((others >= 1) & (others <= most))
            shares = np.stack([no + 1, others[which, no]])
            bounds = lower[shares.clip(max=len(lower)) - 1, [[0], [1]], which]
            branches = branches.take(which)._replace(sizes=shares, lower=bounds)
        total, at = branches.least, branches.at
        fit = np.flatnonzero(self._fit(total, budget[at]))
        keys = [stumps[at[fit], branches.test[fit]], at[fit], total[fit]]
        return branches.take(fit[np.lexsort(keys if at_root else [keys[0], keys[2], keys[1]])])

    @staticmethod
    def _fit(least: Reals, budget: Reals) -> Any:
        return (least <= budget) & (least < np.inf)

    @staticmethod
    def _waves(rank: Indices, depth: int, first: int) -> Iterator[Indices]:
        """Branches in waves of growing rank, the first of them below `first`."""
        step = 1 if depth > SWEPT else _BRANCHES if depth > 1 else _PAIRS
        low, high, end = 0, first, rank.max(initial=-1)
        while low <= end:
            wave = np.flatnonzero((rank >= low) & (rank < high))
            yield from (wave[at : at + step] for at in range(0, len(wave), step))
            low, high = high, high * (4 if depth > 2 else 64)

    def _under(
        self, places: Places, depth: int, branches: _Branches, budget: Reals
    ) -> Iterator[Trees]:
        """The trees that begin with these branches."""
        self.driver.budget.poll()
        branches = branches.take(self._fit(branches.least, budget[branches.at]))
        if depth > SWEPT and len(branches.at):
            cells = Cells.below(places, branches.at, branches.test)
            most = budget[branches.at] - branches.price - branches.lower[::-1]
            lower = self._below.optima(cells, depth - 1, branches.sizes.ravel(), most.ravel())
            branches = branches._replace(lower=lower.reshape(2, -1))
            branches = branches.take(self._fit(branches.least, budget[branches.at]))
        if not len(branches.at):
            return
        cells = Cells.below(places, branches.at, branches.test)
        left = budget[branches.at] - branches.price
        budgets = (left - branches.lower[::-1]).ravel()
        if depth == 1:
            sides = self._keep(self.leaves(cells, budgets))
        else:
            sides = self._trees(cells.paths, depth - 1, branches.sizes.ravel(), budgets)
        for no, yes in self._pairs(sides, left):
            self.driver.budget.poll()
            yield self._combine(places, branches, sides, no, yes)

    def _pairs(self, sides: Trees, left: Reals) -> Iterator[tuple[Indices, Indices]]:
        """Each "no" subtree with those of its sibling that fit what is `left` for the two."""
        n_branches = len(left)
        branch = sides.place[: sides.place.searchsorted(n_branches)]
        first = sides.place.searchsorted(branch + n_branches)
        # Complex numbers sort by their real part first.
        keys, wanted = sides.place.astype(complex), (branch + n_branches).astype(complex)
        keys.imag, wanted.imag = sides.cost, left[branch] - sides.cost[: len(branch)]
        counts = keys.searchsorted(wanted, side="right") - first
        if self._keep.cheapest:
            counts = np.minimum(counts, self._keep.cheapest // (ranks(branch) + 1))
        ends = counts.cumsum()
        for start in range(0, int(counts.sum()), _PAIRS):
            pairs = np.arange(start, min(start + _PAIRS, ends[-1]))
            no = ends.searchsorted(pairs, side="right")
            yield no, pairs + (first + counts - ends)[no]

    def _combine(
        self, places: Places, branches: _Branches, sides: Trees, no: Indices, yes: Indices
    ) -> Trees:
        self.work += len(no)
        # Two like leaves say no more than their parent would, if it may be a leaf.
        idle = np.flatnonzero((sides.label[no] >= 0) & (sides.label[no] == sides.label[yes]))
        if len(idle):
            parents = Cells.own(places, branches.at[sides.place[no[idle]]])
            idle = idle[self.rules.allowed_leaves(parents, sides.label[no[idle]])]
            no, yes = np.delete(no, idle), np.delete(yes, idle)
        branch = sides.place[no]

        def plans(which: Indices) -> Plans:
            heads = codes(branches.test[branch[which]])
            return heads + sides.plans(no[which]) + sides.plans(yes[which])

        return Trees(
            branches.at[branch],
            sides.cost[no] + sides.cost[yes] + branches.price[branch],
            sides.measures.take(no, 0) + sides.measures.take(yes, 0) + branches.measures.T[branch],
            sides.leaves[no] + sides.leaves[yes],
            np.full_like(no, -1),
            plans,
        )

    def _check_room(self, parts: list[Trees]) -> None:
        if sum(len(part.place) for part in parts) > self._room:
            raise OutOfRoom
