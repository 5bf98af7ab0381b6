"""The best tree under F1 or MCC, by ordinary searches with a price on each kind of mistake.

A tree is a point in the plane of false positives and false negatives. Both scores are greatest at
a vertex of any polygon: F1 is a ratio of linear functions, and the square of MCC is convex. So the
best tree is a vertex of the trees' convex hull, and is the cheapest under some pair of prices. Each
search also proves a line that no tree is below, and the corners of those lines bound the score.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuodt import search
from gpuodt.data.bitsets import Bitsets
from gpuodt.methods.ending import Ending, Stopped
from gpuodt.methods.queries.refinement import SCORE_NOISE
from gpuodt.methods.queries.subject import Subject
from gpuodt.objectives.classes import Misclassification
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.metrics import f1
from gpuodt.search import series
from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.precision import PRECISION, UNSHOWN
from gpuodt.search.recount import rows_by_node
from gpuodt.search.result import Nodes, Result, Solution
from gpuodt.search.solver import unless_interrupted

Solve = Callable[[Bitsets, Problem, SearchOptions], Solution]

_START_DEPTH = 2  # trees this shallow are quick, and suggest nearly the right prices
_STOPS = ("time_limit", "interrupted", "error")
_ROUNDING = 1e-12  # relative, between the costs of two points on one line


class _Tree(NamedTuple):
    loss: float  # without penalties
    point: Reals  # the weight of its false positives and false negatives
    nodes: Nodes


class _Vertex(NamedTuple):
    point: Reals
    prices: Reals  # under which no tree is cheaper


def best_on_hull(
    subject: Subject, problem: Problem, options: SearchOptions, solve: Solve = search.solve
) -> Solution:
    return unless_interrupted(_Hull(subject, problem, options, solve).solve())


class _Hull:
    def __init__(
        self, subject: Subject, problem: Problem, options: SearchOptions, solve: Solve
    ) -> None:
        self._solver = solve
        assert subject.labelled
        self._data, self._labelled = subject.prepared.bits, subject.labelled
        self._budget = Budget(options)
        self._problem, self._penalty = replace(problem, split_penalty=0), problem.split_penalty
        self._options = replace(options, verbose=False)  # the line is drawn between searches
        self._positive, self._loss = subject.positive, subject.metric_loss
        self._searches: list[Result] = []
        self._own_file_is_free = True
        leaf = Nodes(np.array([-1]), np.array([[-1, -1]]), np.array([[self._data.n_rows]]))
        self._trees = [self._tree(leaf, prices) for prices in np.eye(2)]
        self._is_start = True  # the searches are of shallower trees, and so bound nothing
        self._floor = 0.0  # under the loss of the sizes that are still open
        self._settled = math.inf  # a bound on the objective of the other sizes

    def solve(self) -> Solution:
        status = Ending(self._budget, self._from_shallower_trees).status
        if not self._searches:
            raise KeyboardInterrupt  # nothing else ends the first search without a result
        best = self._best()
        value, bound = self._standing()
        gap = value - bound
        if status == "optimal" and gap > max(PRECISION * value, SCORE_NOISE):
            status = "imprecise"
        if status in ("optimal", "time_limit") and gap <= max(UNSHOWN * value, SCORE_NOISE):
            status, bound = "optimal", value
        details = self._searches[-1].details | {"searches": len(self._searches)}
        details["tolerance"] = gap if status == "optimal" else 0.0
        result = series.total(self._searches, details=details)
        return Solution(best.nodes, series.concluded(result, self._budget, value, bound, status))

    def _from_shallower_trees(self) -> str:
        depth = self._problem.max_depth
        if depth is None or depth > 1:
            shallower = _START_DEPTH if depth is None else min(depth - 1, _START_DEPTH)
            self._optimise(replace(self._problem, max_depth=shallower))
        self._is_start = False
        self._by_falling_size()
        return "optimal"

    def _by_falling_size(self) -> None:
        """The best tree within a limit settles all sizes from that limit down to its own."""
        problem, penalty = self._problem, self._penalty
        while True:
            self._optimise(problem)
            leaves = 0
            if penalty:
                affordable = (self._value(self._best()) - self._floor) / penalty
                leaves = math.ceil(min(self._best_within(problem).nodes.n_splits, affordable))
            self._settled = min(self._settled, self._floor + penalty * leaves)
            if leaves < 2:
                self._floor = math.inf  # the lone leaves are known
                return
            problem = replace(problem, max_leaves=leaves)

    def _optimise(self, problem: Problem) -> None:
        (self._dinkelbach if self._loss.score is f1 else self._walk_edges)(problem)

    def _dinkelbach(self, problem: Problem) -> None:
        """F1 exceeds t exactly where t * FP + (2 - t) * FN is less than for a tree with F1 = t."""
        while True:
            best = self._best_within(problem)
            (fp, fn), positives = best.point, self._loss.positives
            tp = positives - fn or positives  # with none, go by the leaf that is always positive
            found, _ = self._search(problem, np.array([tp, tp + fp + fn]))
            if found.loss >= best.loss or not found.loss:
                return

    def _walk_edges(self, problem: Problem) -> None:
        """Search at the slope of the edge that may hide the best score, until none may hide one."""
        ends = [tree.point for tree in self._trees[:2]]
        edges = [tuple(map(_Vertex, ends, np.eye(2)))]
        share = 1.0  # of its cost, which each line is proven to
        while True:
            corners = [_apex(*edge) for edge in edges]
            losses = self._loss(*np.array([*corners, *ends]).T * share)
            self._raise_floor(losses.min())
            if not edges or losses[: len(edges)].min() >= self._best_within(problem).loss:
                return
            left, right = edges.pop(losses[: len(edges)].argmin())
            prices = np.abs(right.point - left.point)[::-1]
            prices /= prices.max()
            found, bound = self._search(problem, prices)
            cost = prices @ left.point
            if prices @ found.point < cost * (1 - _ROUNDING):
                cost, middle = prices @ found.point, _Vertex(found.point, prices)
                ends.append(found.point)
                for low, high in ((left, middle), (middle, right)):
                    if low.point[0] < high.point[0] and low.point[1] > high.point[1]:
                        edges.append((low, high))
            if bound < cost * (1 - 2 * _ROUNDING):
                share = min(share, bound / float(cost))

    def _search(self, problem: Problem, prices: Reals) -> tuple[_Tree, float]:
        """The cheapest tree, and a bound on its cost. The dearer mistake costs 1."""
        labelled, options, prices = self._labelled, self._options, prices / prices.max()
        costs = np.zeros((2, 2))
        costs[[1 - self._positive, self._positive], [self._positive, 1 - self._positive]] = prices
        if options.checkpoint and (self._is_start or not self._own_file_is_free):
            totals = self._loss.positives, self._loss.negatives, self._data.columns.shape
            subject = repr((problem, costs.tolist(), totals)).encode()
            options = replace(options, checkpoint=series.beside(options.checkpoint, subject))
        self._own_file_is_free &= self._is_start
        objective = Misclassification(labelled.numbers, 2, labelled.weights, costs)
        nodes, result = self._solve(replace(problem, objective=objective), options)
        self._trees.append(found := self._tree(nodes, prices))
        self._searches.append(result)
        bound = max(result.lower_bound, 0.0)
        self._raise_floor(self._loss(*np.diag(bound / prices)).min())
        self._budget.record(*self._standing())
        self._budget.work += result.subtrees
        if result.status in _STOPS:
            raise Stopped(result.status)
        with suppress(OutOfTime):  # a saved search may be finished, and then needs no time
            self._budget.poll()
        return found, bound

    def _solve(self, problem: Problem, options: SearchOptions) -> Solution:
        try:
            if options.checkpoint and options.checkpoint.exists():
                # A finished search is only read, which leaves the time to the one that is open.
                saved = search.solve(self._data, problem, replace(options, time_limit=0))
                if saved.result.status != "time_limit":
                    return saved
            return self._solver(self._data, problem, options)
        except search.Interrupted as stop:
            return stop.solution

    def _tree(self, nodes: Nodes, prices: Reals) -> _Tree:
        """Each leaf that has no label takes the cheaper one."""
        (_, numbers, weights, _), positive = self._labelled, self._positive
        labels, point = np.full(len(nodes.test), -1), np.zeros(2)
        for node, rows in enumerate(rows_by_node(self._data, nodes)):
            if nodes.test[node] < 0:
                kinds = numbers[rows] == positive
                at_stake = np.bincount(kinds, None if weights is None else weights[rows], 2)
                kind = int((prices * at_stake).argmin())
                if nodes.labels is not None:  # a constrained search chose them
                    kind = int(nodes.labels[node] != positive)
                labels[node] = 1 - positive if kind else positive
                point[kind] += at_stake[kind]
        return _Tree(float(self._loss(*point[:, None])[0]), point, nodes._replace(labels=labels))

    def _raise_floor(self, loss: float) -> None:
        if not self._is_start:
            self._floor = max(self._floor, float(loss))

    def _value(self, tree: _Tree) -> float:
        return tree.loss + self._penalty * tree.nodes.n_splits

    def _best(self) -> _Tree:
        return min(self._trees, key=lambda tree: (self._value(tree), tree.nodes.n_splits))

    def _best_within(self, problem: Problem) -> _Tree:
        limit = problem.max_leaves or math.inf
        trees = (tree for tree in self._trees if tree.nodes.n_splits < limit)
        return min(trees, key=lambda tree: (tree.loss, tree.nodes.n_splits))

    def _standing(self) -> tuple[float, float]:
        value = self._value(self._best())
        return value, min(value, self._settled, self._floor + self._penalty)


def _apex(left: _Vertex, right: _Vertex) -> Reals:
    """Where the two vertices' lines meet. Trees below their edge are in the triangle so made."""
    corner = np.array([left.point[0], right.point[1]])
    along = np.array([left.prices[1], -left.prices[0]])
    if (slope := right.prices @ along) >= 0:
        return corner
    apex = left.point + along * (right.prices @ (right.point - left.point) / slope)
    return np.clip(apex, corner, np.maximum(left.point, right.point))
