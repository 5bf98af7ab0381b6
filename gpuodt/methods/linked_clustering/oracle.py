"""Is there a clustering of at most this cost? One incremental SAT solver answers every time."""

from __future__ import annotations

from typing import Literal

import numpy as np

from gpuodt.methods.linked_clustering import clauses
from gpuodt.methods.linked_clustering.draft import Clustering
from gpuodt.methods.linked_clustering.formula import Formula, Objective
from gpuodt.methods.linked_clustering.points import Ints
from gpuodt.methods.linked_clustering.problem import Problem
from gpuodt.methods.linked_clustering.sat import Sat

Answer = Clustering | Literal[False] | None  # one that is cheap enough, there is none, or unknown

_MIN_BATCH = 8  # pairs
# Checking a model takes about as long as a conflict for each so many variables.
_ROUND_VARIABLES = 150


class Oracle:
    """With smart pairs, a pair and its rows enter the formula only when a model breaks it.

    The formula is always part of the full encoding, so "none" is a proof. A model counts only
    after it was checked on all rows and pairs.
    """

    def __init__(self, problem: Problem, depth: int | None, sat: Sat) -> None:
        self._problem, self._sat = problem, sat
        task, distances = problem.task, problem.distances
        self._is_lazy = task.smart_pairs and depth is not None
        # Rows far apart tend to need a cluster each, which then fixes the clusters' numbers.
        self._order = distances.far_apart(min(2 * task.n_clusters, len(distances.rows)))[0]
        rows = self._order if self._is_lazy else distances.rows
        self.formula = Formula(
            sat.add, problem.poll, problem.points.ranks, task.n_clusters, depth, rows
        )
        self.formula.number_clusters(self._order)
        self._objective = Objective(self.formula, problem)
        self._switches: dict[int, int] = {}
        self._links = problem.links.needed if task.smart_pairs else problem.links
        self._webs = np.zeros(len(distances.rows), np.intp)
        entangled = problem.links.by_entanglement()
        self._webs[entangled] = np.arange(len(entangled))
        self._pairs = np.concatenate([self._links.must, self._links.cannot])
        self._is_must = np.arange(len(self._pairs)) < len(self._links.must)
        self._is_added = np.zeros(len(self._pairs), np.bool_)
        if not self._is_lazy:
            self.formula.add_links(self._links)
            self.formula.use_every_cluster()
        if not task.smart_pairs:
            self._objective.add_all_classes()
            self._objective.add_all_pairs()
        elif depth is None and task.by_split:
            self._objective.limit_split(problem.merges[0])

    def decide(self, cost: int | None, conflicts: int, near: Clustering | None) -> Answer:
        """`cost` is None to ask for any clustering. The search sets out from `near`."""
        problem, formula, sat = self._problem, self.formula, self._sat
        if cost is not None and cost not in self._switches:
            self._switches[cost] = self._objective.at_most(cost)
        assumptions = [] if cost is None else [self._switches[cost]]
        last = sat.conflicts + conflicts
        while sat.conflicts < last:
            if near is not None:
                sat.prefer(formula.literals_of(near, self._order))
            if not (answer := sat.solve(last - sat.conflicts, assumptions)):
                return False if answer is False else None
            last -= formula.n_variables // _ROUND_VARIABLES + 1
            truth = sat.truth(formula.n_variables)
            found = formula.decode(truth)
            near = found if formula.tree else None
            joined = 0
            if cost is not None:
                levels = problem.levels[problem.levels > 0]
                joined = int(levels[self._objective.must_share.holds(levels, truth)].max(initial=0))
            if self._add_broken_links(found.labels):
                continue
            if cost is not None and self._add_broken_pairs(found.labels, cost, joined):
                continue
            if problem.uses_all(found.labels):
                return found
            formula.use_every_cluster()
        return None

    @property
    def _batch(self) -> int:
        return max(_MIN_BATCH, int(self.formula.included.sum()) // (8 if self._is_lazy else 1))

    def _add_broken_links(self, labels: Ints) -> bool:
        """The links of the largest web come first: they are the most for the fewest rows."""
        broken = self._pairs[
            (labels[self._pairs[:, 0]] == labels[self._pairs[:, 1]]) != self._is_must
        ]
        if len(broken):
            first = np.argsort(self._webs[broken].max(axis=1), kind="stable")[: self._batch]
            self._add_links(broken[first])
        return len(broken) > 0

    def _add_links(self, rows: Ints) -> None:
        """Include these rows, and every link between two rows that are included."""
        self.formula.include(rows)
        added = self.formula.included[self._pairs].all(axis=1) & ~self._is_added
        self._is_added |= added
        self.formula.add_pairs(clauses.same, self._pairs[added & self._is_must])
        self.formula.add_pairs(clauses.apart, self._pairs[added & ~self._is_must])

    def _add_broken_pairs(self, labels: Ints, cost: int, joined: int) -> bool:
        problem, batch = self._problem, slice(self._batch)
        joins = problem.joins(joined)
        cut = joins.take(labels[joins.rows[:, 0]] != labels[joins.rows[:, 1]]).take(batch)
        wide = problem.too_wide(problem.score(labels), cost, joined).take(batch)
        self.formula.include(np.concatenate([cut.rows, wide.rows]))
        self._objective.limit_split(cut)
        self._objective.limit_diameter(wide)
        return bool(len(cut.rows) or len(wide.rows))
