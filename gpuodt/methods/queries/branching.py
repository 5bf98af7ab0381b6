"""One step down the graph of trees: the leaves, splits and children of a batch of nodes.

    trees(S, d, budget) = leaves(S), and for each test f whose bounds fit the budget,
        trees(S and not f, d-1, budget - bound of the other side) x trees(S and f, d-1, likewise)

A node is the set of literals on its path, which is all that a rule about paths looks at. Paths that
ask the same things in another order share one node, with the greatest of their budgets. Where
leaves are limited, a node has an exact number of them, so that no tree is met twice.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.queries.below import SWEPT, Below
from gpuodt.methods.queries.joins import Joiner
from gpuodt.methods.queries.meter import Meter
from gpuodt.methods.queries.places import Cells, Indices, Marks, Places, Pricer, has_numba
from gpuodt.objectives.errors import Errors
from gpuodt.objectives.leaves import Reals
from gpuodt.search.driver import Driver


class Leaves(NamedTuple):
    at: Indices  # rising positions among the cells that were asked about
    label: Indices
    cost: Reals

    def take(self, which: Any) -> Leaves:
        return Leaves._make(column[which] for column in self)


class Branches(NamedTuple):
    """Splits, each with a way to share the leaves. The last axis of every array is the branch."""

    at: Indices
    test: Indices
    sizes: Indices  # [answer, branch]
    lower: Reals  # [answer, branch]
    measures: Reals  # [measure, branch]: of the split itself
    price: Reals

    def take(self, which: Any) -> Branches:
        if isinstance(which, slice):
            return Branches._make(column[..., which] for column in self)
        return Branches._make(column.take(which, axis=-1) for column in self)

    def fitting(self, budget: Reals) -> Branches:
        """`budget` is by node."""
        least = self.least
        fit = (least <= budget[self.at]) & (least < np.inf)
        return self if fit.all() else self.take(np.flatnonzero(fit))

    def budgets(self, budget: Reals) -> Reals:
        """The most that each "no" side may cost, and then each "yes" side."""
        return (budget[self.at] - self.price - self.lower[::-1]).ravel()

    @property
    def least(self) -> Reals:
        return self.lower[0] + self.lower[1] + self.price


class Children(NamedTuple):
    paths: NDArray[np.int32]
    sizes: Indices
    budget: Reals
    of_branch: Indices  # [answer, branch]


def root_sizes(depth: int, leaves: int) -> Indices:
    """The root is a node for each number of leaves, or with no limit one node of size 0."""
    return np.arange(1, leaves + 1) if leaves and not leaves >> depth else np.zeros(1, np.intp)


class Branching:
    def __init__(self, driver: Driver, pricer: Pricer, meter: Meter, rates: Reals) -> None:
        """`rates` are the costs of a unit of each measure at a split."""
        self.driver, self.pricer, self.meter, self.rates = driver, pricer, meter, rates
        self.rules, budget = meter.rules, driver.budget
        self.below = Below(driver, pricer, self.rules.names_columns)
        self.joiner = Joiner(has_numba(driver.space.backend), budget.poll, budget.memory.limit // 2)
        # Less than the difference between any two costs that matters.
        self.grain = 1e-9 if rates.any() and not pricer.prices.rounds else 0.5
        self._is_free = self.rules.free_labels and pricer.has_labels
        # Each leaf takes its cheapest label, and may always be.
        self._is_plain = pricer.has_labels and not (self._is_free or self.rules.leaves)

    def batch_size(self, depth: int, sizes: Indices) -> int:
        """How many nodes to take a step from together."""
        step = self.driver.space.survey_size // (1 + int(sizes.max(initial=0)) // 2)
        return max(1, min(step, self.below.tables_at_once) if depth == SWEPT else step)

    def leaves(self, cells: Cells, budget: Reals) -> Leaves:
        sheet = cells.places.read(self.pricer)
        costs = cells.pick(sheet.errors) * float(self.pricer.prices.error)
        if self._is_free:
            at, label = np.nonzero((costs <= budget).T)
            found = Leaves(at, label, costs[label, at])
        else:
            least, label = _cheapest(costs)
            label = label if sheet.chosen is None else cells.pick(sheet.chosen)
            at = np.flatnonzero(least <= budget)
            found = Leaves(at, label[at], least[at])
        if self.rules.leaves:
            found = found.take(self.rules.allowed_leaves(cells.take(found.at), found.label))
        return found

    def own_leaves(self, places: Places, sizes: Indices, budget: Reals) -> tuple[Leaves, Marks]:
        """The nodes' leaves, and [node, label]: whether two leaves of that label are idle there."""
        found = self.leaves(Cells.own(places, np.arange(len(places))), budget)
        ends = np.zeros((len(places), self.pricer.n_labels or self.meter.n_labels), np.bool_)
        ends[found.at, found.label] = self.pricer.has_labels
        return found.take(sizes[found.at] <= 1) if sizes.any() else found, ends

    def branches(
        self, places: Places, depth: int, sizes: Indices, budget: Reals, bounded: bool = True
    ) -> Branches:
        """Those that may fit the budget, by node and test. Without `bounded`, all of them."""
        sheet, prices = places.read(self.pricer), self.pricer.prices
        live = sheet.legal if self.rules.names_columns else sheet.legal & sheet.distinct
        may_split = sizes != 1
        if self._is_plain and isinstance(self.pricer.space.loss, Errors):
            may_split &= sheet.least[1, :, 0] > 0  # all leaves under a pure node have its label
        if not prices.least:
            may_split &= budget >= prices.split
        live = live & may_split[:, None]
        if depth == 1:
            live &= sheet.least[0] + sheet.least[1] <= (budget - prices.split)[:, None]
            if self._is_plain:
                _, labels = _cheapest(sheet.errors)
                live &= labels[0] != labels[1]
        at, test = np.divmod(np.flatnonzero(live), live.shape[1])
        at, test = self.rules.allowed_splits(places, at, test)
        measures, sized = self.meter.at_splits(places, at, test), bool(sizes[0])
        if bounded and len(at):
            lower = self.below.sides(places, depth, sized, at, test)
        else:
            lower = self.below.nothing(len(at))
        shares, price = np.zeros((2, len(at)), np.intp), prices.split + self.rates @ measures
        branches = Branches(at, test, shares, lower[-1], measures, price)
        if sized:
            most = min(2 ** (depth - 1), int(sizes.max()))
            others = sizes[at, None] - np.arange(1, most + 1)
            which, no = np.nonzero((others >= 1) & (others <= most))
            shares = np.stack([no + 1, others[which, no]])
            bounds = lower[shares.clip(max=len(lower)) - 1, [[0], [1]], which]
            branches = branches.take(which)._replace(sizes=shares, lower=bounds)
        return branches.fitting(budget)

    def solved(
        self, places: Places, depth: int, branches: Branches, budget: Reals, all_wanted: bool
    ) -> Branches:
        """Those that fit, once any sides that are too deep for a sweep's bounds have been solved.

        `all_wanted` says that a later step will need the bounds below most of them.
        """
        branches = branches.fitting(budget)
        if depth <= SWEPT or not len(branches.at):
            return branches
        paths, sizes, most, of_branch = self.children(places.paths, branches, budget)
        lower = self.below.optima(paths, depth - 1, sizes, most, all_wanted)
        return branches._replace(lower=lower[of_branch]).fitting(budget)

    def children(self, paths: NDArray[np.int32], branches: Branches, budget: Reals) -> Children:
        """`paths` and `budget` are those of the branches' nodes."""
        # Children of one node come together, so that a kernel can share the work on their path.
        sizes, budgets = branches.sizes.T.ravel(), branches.budgets(budget).reshape(2, -1).T.ravel()
        below = np.empty((len(branches.at), 2, paths.shape[1] + 1), np.int32)
        below[..., :-1] = paths[branches.at, None]
        below[..., -1] = 2 * branches.test[:, None] + (0, 1)
        below, number = below.reshape(-1, below.shape[2]), np.arange(len(sizes))
        if len(sizes) and (len(paths) > 1 or sizes.any()) and not self.rules.reads_order:
            names = _names(below, sizes, 2 * self.driver.space.data.n_tests + 2)
            order = names.argsort()
            names = names[order]
            is_new = np.append(True, names[1:] != names[:-1])
            starts, is_first = np.flatnonzero(is_new), np.zeros(len(order), np.bool_)
            first = np.minimum.reduceat(order, starts)
            is_first[first], budgets[first] = True, np.maximum.reduceat(budgets[order], starts)
            number[order] = (is_first.cumsum() - 1)[first][is_new.cumsum() - 1]
            below, sizes, budgets = below[is_first], sizes[is_first], budgets[is_first]
        return Children(below, sizes, budgets, np.ascontiguousarray(number.reshape(-1, 2).T))


def _cheapest(costs: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The least of [label, ...], and the first label that has it. `argmin` is slow on this axis."""
    least, label = costs[0], np.zeros(costs.shape[1:], np.intp if len(costs) != 2 else np.int8)
    if len(costs) == 2:
        return np.minimum(least, costs[1]), (costs[1] < least).view(np.int8)
    for number, cost in enumerate(costs[1:], 1):
        label[cost < least] = number
        least = np.minimum(least, cost)
    return least, label


def _names(paths: NDArray[np.int32], sizes: Indices, n_literals: int) -> NDArray[Any]:
    """Values that are equal for the same literals, in whatever order, with the same size."""
    n_sizes, length = int(sizes.max()) + 1, paths.shape[1]
    if n_sizes * n_literals**length >= 2**63:
        rows = np.column_stack([np.sort(paths, axis=1), sizes]).astype(">i4")
        return rows.view(f"S{4 * length + 4}").ravel()
    # Sorting whole columns against each other is far quicker than sorting each short row.
    columns = list(paths.T)
    for last in range(1, length):
        for at in range(last, 0, -1):
            pair = columns[at - 1 : at + 1]
            columns[at - 1 : at + 1] = np.minimum(*pair), np.maximum(*pair)
    names = sizes.astype(np.int64)
    for column in columns:
        names = names * n_literals + column
    return names
