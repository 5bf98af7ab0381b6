"""Close the gap between the best clustering and the lower bound.

Three means take turns, with budgets that grow: the tree-free problem gives bounds and starts, a
local search gives trees, and the tree's own formula gives both. Budgets are counted in conflicts
and moves, so a fit that ends within its time does not depend on the clock.
"""

from __future__ import annotations

import math
from contextlib import ExitStack, closing, nullcontext
from itertools import count
from typing import NamedTuple

import numpy as np

from gpuodt.errors import InfeasibleError
from gpuodt.methods.linked_clustering.draft import Clustering
from gpuodt.methods.linked_clustering.links import NO_PAIRS
from gpuodt.methods.linked_clustering.oracle import Oracle
from gpuodt.methods.linked_clustering.problem import Problem, Score
from gpuodt.methods.linked_clustering.sat import Sat
from gpuodt.methods.linked_clustering.starts import as_tree, by_halves, k_means
from gpuodt.methods.linked_clustering.walk import Walk
from gpuodt.search.budget import Budget

FIRST_CONFLICTS = 1000
SHORTCUTS = True  # off, a tree's own formula does all the work
_MOVE_ROWS = 300  # a move on so many rows takes about as long as a conflict
_GROWTH = 1.5


class Scored(NamedTuple):
    clustering: Clustering
    score: Score


class Search:
    """`best` and `lower_bound` are sound at every moment, so it may be stopped at any."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._problem, self._budget = problem, budget
        self._random = np.random.default_rng(0)
        self._oracles: dict[int | None, Oracle] = {}
        self._sats: list[Sat] = []
        self._solvers = ExitStack()
        self._free: Scored | None = None  # the best clustering of any shape
        self._hint: Clustering | None = None  # the last tree that the local search left
        self.best: Scored | None = None
        self.lower_bound = 0
        self.has_distances = False

    @property
    def is_done(self) -> bool:
        return self.best is not None and self.best.score.cost <= self.lower_bound

    @property
    def sizes(self) -> dict[str, int]:
        return {
            "n_variables": sum(each.n_variables for each in self._sats),
            "n_clauses": sum(each.n_clauses for each in self._sats),
        }

    def run(self) -> None:
        problem, depth = self._problem, self._problem.task.depth
        if problem.task.n_clusters == 1:
            labels = np.zeros(len(problem.points), np.intp)
            with self._budget.until(math.inf):
                self.lower_bound = problem.score(labels).cost
                self._offer(Clustering(labels))
            return
        with self._budget.until(math.inf):
            start = self._new_start()
            if not problem.uses_all(start.labels):
                start = by_halves(problem)
        # A start that will do is never lost to the clock, though it takes every distance to score.
        with self._budget.until(math.inf) if problem.admits(start.labels) else nullcontext():
            self.lower_bound = problem.least_cost()
            self.has_distances = True
            self._offer(start)
        with self._solvers:
            for turn in count():
                conflicts = int(FIRST_CONFLICTS * _GROWTH**turn)
                if depth is None:
                    self._ask(None, conflicts, start)
                elif turn == 0:
                    self._open(start, conflicts)
                else:
                    self._take_turn(start, conflicts)
                if self.is_done:
                    return
                start = self._new_start()
                if depth is None:
                    self._offer(start)

    def _new_start(self) -> Clustering:
        labels = k_means(self._problem, self._random)
        is_free = self._problem.task.depth is None
        return Clustering(labels) if is_free else as_tree(self._problem, labels)

    def _open(self, start: Clustering, conflicts: int) -> None:
        """Easy problems end here, before the local search has to be loaded."""
        self._find_any(self._problem.task.depth, conflicts, start)
        if self.best and SHORTCUTS:
            self._relax(conflicts)
            if self._free and not self.is_done:
                self._offer(as_tree(self._problem, self._free.clustering.labels))
        if self.best:
            self._ask(self._problem.task.depth, conflicts, start)

    def _take_turn(self, start: Clustering, conflicts: int) -> None:
        problem = self._problem
        if SHORTCUTS:
            moves = conflicts * _MOVE_ROWS // max(len(problem.points), _MOVE_ROWS) + 1
            self._walk(start, moves)
            if self.best:
                self._relax(conflicts)
                if self._free and not self.is_done:
                    self._walk(as_tree(problem, self._free.clustering.labels), moves, self._free)
                self._walk(self.best.clustering, moves)
        self._ask(problem.task.depth, conflicts, self._hint or start)

    def _oracle(self, depth: int | None) -> Oracle:
        if depth not in self._oracles:
            sat = self._solvers.enter_context(closing(Sat(self._problem.poll)))
            self._sats.append(sat)
            self._oracles[depth] = Oracle(self._problem, depth, sat)
        return self._oracles[depth]

    def _offer(self, clustering: Clustering) -> Score | None:
        if not self._problem.admits(clustering.labels):
            return None
        score = self._problem.score(clustering.labels)
        if self.best is None or score.cost < self.best.score.cost:
            self.best = Scored(clustering, score)
            self._budget.record(score.cost, self.lower_bound)
        return score

    def _rule_out(self, cost: int) -> None:
        assert self.best is not None
        self.lower_bound = max(self.lower_bound, cost + 1)
        self._budget.record(self.best.score.cost, self.lower_bound)

    def _find_any(self, depth: int | None, conflicts: int, start: Clustering) -> None:
        if self.best is None:
            answer = self._oracle(depth).decide(None, conflicts, start)
            if answer is False:
                raise InfeasibleError(_too_shallow(self._problem))
            if answer is not None:
                self._offer(answer)

    def _ask(self, depth: int | None, conflicts: int, start: Clustering) -> None:
        """Bisect the gap while answers come easily, and then ask only to beat the best."""
        self._find_any(depth, conflicts, start)
        is_easy = True
        while self.best and not self.is_done:
            highest = self.best.score.cost - 1
            cost = (self.lower_bound + highest) // 2 if is_easy else highest
            answer = self._oracle(depth).decide(cost, conflicts, self.best.clustering)
            if answer is False:
                self._rule_out(cost)
            elif answer is not None:
                self._offer(answer)
                if self._hint:
                    self._walk(answer, conflicts // 4 + 1)
            elif cost == highest:
                return
            else:
                is_easy = False

    def _relax(self, conflicts: int) -> None:
        """No tree beats the best clustering of any shape."""
        assert self.best is not None
        if self._free is None or self.best.score.cost < self._free.score.cost:
            self._free = self.best
        highest = self._free.score.cost - 1
        for _ in range(2):  # questions that may stay open
            while self.lower_bound <= highest:
                cost = (self.lower_bound + highest) // 2
                answer = self._oracle(None).decide(cost, conflicts, self._free.clustering)
                if answer is None:
                    highest = cost - 1
                    break
                if answer is False:
                    self._rule_out(cost)
                else:
                    self._free = Scored(answer, self._problem.score(answer.labels))
                    highest = self._free.score.cost - 1

    def _walk(self, start: Clustering, moves: int, model: Scored | None = None) -> None:
        """Lower the cost of a tree until so many moves bring nothing.

        The split is held at one level: that of the `model`, of the start, or any that may do.
        """
        if self.is_done:
            return
        problem, links = self._problem, self._problem.links.needed
        assert start.draft is not None
        walk = Walk(problem, start.draft, self._random)
        walk.require(links.must, same=True)
        walk.require(links.cannot, same=False)
        joined = model.score.joined if model else None
        walk.require(NO_PAIRS if joined is None else problem.joins(joined).rows, same=True)
        last, own = moves, np.inf
        while walk.mend(last) and (score := self._offer(walk.clustering)) and not self.is_done:
            assert self.best is not None
            if score.cost < own:
                own, last = score.cost, walk.moves + moves
            # Far from the best, it is quicker to go halfway than to pass every class.
            cost = int(max(self.best.score.cost - 1, (own + self.best.score.cost) // 2 - 1))
            levels = problem.levels_within(cost)
            if joined is None or joined < levels[0]:
                keeps = joined is None and score.joined >= levels[0] and self._random.integers(2)
                joined = score.joined if keeps else int(self._random.choice(levels))
                walk.require(problem.joins(joined).rows, same=True)
            walk.require(problem.too_wide(score, cost, joined).rows, same=False)
        self._hint = walk.clustering
        self._budget.work += walk.moves


def _too_shallow(problem: Problem) -> str:
    task, links = problem.task, problem.links
    what = "honours the links" if len(links.must) + len(links.cannot) else "fills them all"
    return (
        f"The depth is too small: with {task.n_clusters} clusters, no tree of depth {task.depth} "
        f"{what}, though a deeper one does. Raise max_depth."
    )
