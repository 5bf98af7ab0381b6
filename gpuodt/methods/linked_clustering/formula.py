"""Number the variables, and stream the clauses to a solver or a file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.linked_clustering import clauses
from gpuodt.methods.linked_clustering.clauses import TreeVariables, block
from gpuodt.methods.linked_clustering.distances import Pairs
from gpuodt.methods.linked_clustering.draft import Clustering, Draft
from gpuodt.methods.linked_clustering.links import Links
from gpuodt.methods.linked_clustering.points import Ints, Poll
from gpuodt.methods.linked_clustering.problem import Problem

_BLOCK_LITERALS = 1 << 16


class Formula:
    """Rows in numbered clusters: those of a tree's leaves, or free ones if `depth` is None.

    A row has variables only once it is included, so a formula of some rows is a relaxation.
    """

    def __init__(
        self,
        sink: Callable[[Ints], None],
        poll: Poll,
        ranks: Ints,
        n_clusters: int,
        depth: int | None,
        rows: Ints,
    ) -> None:
        self._sink, self._poll, self._ranks = sink, poll, ranks
        self.n_variables = self.n_clauses = 0
        self.tree: TreeVariables | None = None
        n_rows, n_columns = ranks.shape
        self.included = np.zeros(n_rows, np.bool_)
        self.above = np.zeros((n_rows, n_clusters - 1), np.intp)
        self.above[rows] = self.new(len(rows), n_clusters - 1)
        if depth is not None:
            leaves = 2**depth
            self._orders = np.argsort(ranks.T, axis=1, kind="stable")
            self.tree = TreeVariables(
                self.new(leaves - 1, n_columns),
                np.zeros((n_rows, leaves - 1), np.intp),
                np.zeros((n_rows, leaves), np.intp),
                self.new(leaves, n_clusters - 1),
            )
            self.add(clauses.one_column_each(self.tree))
            self.add([clauses.unary(self.tree.above)])
        self._route(rows)

    def include(self, rows: Ints) -> None:
        if len(rows := np.unique(rows[~self.included[rows]])):
            self.above[rows] = self.new(len(rows), self.above.shape[1])
            self._route(rows)

    def _route(self, rows: Ints) -> None:
        is_old = self.included.copy()
        self.included[rows] = True
        if (tree := self.tree) is None:
            self.add([clauses.unary(self.above[rows])])
            return
        for variables in (tree.left, tree.reaches):
            variables[rows] = self.new(len(rows), variables.shape[1])
        for order, ranks, tests in zip(self._orders, self._ranks.T, tree.tests.T, strict=True):
            order = order[self.included[order]]
            self.add(clauses.thresholds(tree, order, ranks[order], ~is_old[order], tests))
        part = tree._replace(left=tree.left[rows], reaches=tree.reaches[rows])
        self.add(clauses.routing(part, self.above[rows]))

    def new(self, *shape: int) -> Ints:
        first = self.n_variables + 1
        self.n_variables += math.prod(shape)
        return np.arange(first, self.n_variables + 1).reshape(shape)

    def add(self, blocks: Iterable[Ints]) -> None:
        for rows in blocks:
            step = max(_BLOCK_LITERALS // rows.shape[1], 1)
            for first in range(0, len(rows), step):
                self._poll()
                self._sink(rows[first : first + step])
            self.n_clauses += len(rows)

    def add_pairs(self, kind: Callable[..., clauses.Blocks], pairs: Ints, *unless: Ints) -> None:
        self.include(pairs)
        step = max(_BLOCK_LITERALS // self.above.shape[1], 1)
        for first in range(0, len(pairs), step):
            self.add(kind(self.above, *(each[first : first + step] for each in (pairs, *unless))))

    def add_links(self, links: Links) -> None:
        self.add_pairs(clauses.same, links.must if self.tree else links.together)
        self.add_pairs(clauses.apart, links.cannot)

    def number_clusters(self, order: Ints) -> None:
        """By their first appearance among these rows."""
        seen = self.new(len(order), self.above.shape[1] - 1)
        self.add(clauses.first_appearance_short(self.above[order], seen))

    def use_every_cluster(self) -> None:
        self.include(np.arange(len(self.above)))
        inside = self.new(len(self.above), self.above.shape[1] + 1)
        self.add(clauses.every_cluster(self.above, inside))

    def decode(self, truth: NDArray[np.bool_]) -> Clustering:
        """A tree also places the rows that are not included. Its cuts lie midway for their sake."""
        if self.tree is None:
            return Clustering(truth[self.above].sum(axis=1))
        columns = truth[self.tree.tests].argmax(axis=1)
        left, ranks = truth[self.tree.left[self.included]], self._ranks[self.included][:, columns]
        low = np.where(left, ranks, -1).max(axis=0)
        high = np.where(left, self._ranks.max(axis=0)[columns] + 1, ranks).min(axis=0)
        draft = Draft(columns, (low + high - 1) // 2, truth[self.tree.above].sum(axis=1))
        return Clustering(draft.labels(self._ranks), draft)

    def literals_of(self, clustering: Clustering, order: Ints) -> Ints:
        """The inverse of `decode`, with the clusters numbered as they appear in `order`."""
        (labels, draft), steps = clustering, np.arange(self.above.shape[1])
        numbers = renumbering(labels[order], len(steps) + 1)
        values = [(self.above, numbers[labels, None] > steps)]
        if self.tree is not None and draft is not None:
            leaves = draft.leaves(self._ranks)
            values += [
                (self.tree.tests, draft.columns[:, None] == np.arange(self._ranks.shape[1])),
                (self.tree.left, self._ranks[:, draft.columns] <= draft.cuts),
                (self.tree.reaches, leaves[:, None] == np.arange(len(draft.clusters))),
                (self.tree.above, numbers[draft.clusters, None] > steps),
            ]
        literals = np.concatenate([np.where(true, each, -each).ravel() for each, true in values])
        return literals[literals != 0]


def renumbering(labels: Ints, n_clusters: int) -> Ints:
    """Each cluster's place in the order of first appearance."""
    first = np.full(n_clusters, len(labels))
    np.minimum.at(first, labels, np.arange(len(labels)))
    return first.argsort(kind="stable").argsort()


class Chain:
    """A variable for each distance class in use. Each implies those of the lower classes."""

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self.classes = self.variables = np.empty(0, np.intp)

    def __call__(self, classes: Any) -> Ints:
        at = self.classes.searchsorted(classes)
        known = at < len(self.classes)
        known[known] = self.classes[at[known]] == classes[known]
        if known.all():
            return self.variables[at]
        added, oldest = np.unique(classes[~known]), self._formula.n_variables
        at = self.classes.searchsorted(added)
        self.classes = np.insert(self.classes, at, added)
        self.variables = np.insert(self.variables, at, self._formula.new(len(added)))
        steps = block(-self.variables[1:], self.variables[:-1])
        self._formula.add([steps[np.abs(steps).max(axis=1) > oldest]])
        return self(classes)

    def holds(self, classes: Ints, truth: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether a model has each of these classes, or a higher one, true."""
        return classes <= self.classes[truth[self.variables]].max(initial=0)


class Objective:
    """The two chains that the soft clauses speak of, and the pair clauses that give them sense."""

    def __init__(self, formula: Formula, problem: Problem) -> None:
        self._formula, self._problem = formula, problem
        self._class_of = problem.distances.class_of
        self.may_share, self.must_share = Chain(formula), Chain(formula)

    def limit_diameter(self, pairs: Pairs) -> None:
        unless = self.may_share(self._class_of(pairs.lengths))
        self._formula.add_pairs(clauses.apart, pairs.rows, unless)

    def limit_split(self, pairs: Pairs) -> None:
        unless = -self.must_share(self._class_of(pairs.lengths))
        self._formula.add_pairs(clauses.same, pairs.rows, unless)

    def add_all_classes(self) -> None:
        task, classes = self._problem.task, np.arange(1, self._problem.distances.n_classes + 1)
        chains = [self.may_share] * task.by_diameter + [self.must_share] * task.by_split
        variables = [chain(classes) for chain in chains]
        if len(variables) == 2:
            self._formula.add([block(variables[0], -variables[1])])

    def add_all_pairs(self) -> None:
        for pairs in self._problem.distances.all_pairs():
            if self._problem.task.by_diameter:
                self.limit_diameter(pairs)
            if self._problem.task.by_split:
                self.limit_split(pairs)

    def at_most(self, cost: int) -> int:
        """A literal that holds the cost to this: each level of the split leaves a diameter."""
        problem, (switch,) = self._problem, self._formula.new(1)
        levels = problem.levels
        widest = problem.width(cost, levels)
        possible = widest >= (problem.least_width if problem.task.by_diameter else 0)
        if problem.task.by_split and (least := levels[possible][:1]).any():
            self._formula.add([block(-switch, self.must_share(least))])
        if problem.task.by_diameter:
            binds = possible & (widest < problem.distances.n_classes)
            if binds[-1]:
                self._formula.add([block(-switch, -self.may_share(widest[-1:] + 1))])
            binds = binds[:-1]
            higher = self.must_share(levels[1:][binds])
            self._formula.add([block(-switch, higher, -self.may_share(widest[:-1][binds] + 1))])
        return int(switch)
