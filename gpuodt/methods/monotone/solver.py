"""From starting trees to a proof about the real costs of monotone trees."""

from __future__ import annotations

import math
import warnings
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt import search
from gpuodt.backends import choose_backend
from gpuodt.backends.cpu.monotone.isotonic import Order
from gpuodt.backends.protocol import BackendError
from gpuodt.data.bitsets import Bitsets
from gpuodt.methods.ending import Ending, Stopped
from gpuodt.methods.monotone.blocks import Blocks, Node, table_bytes
from gpuodt.methods.monotone.bounds import Bounds
from gpuodt.methods.monotone.order import MAX_LEAVES, Path, Splits, from_nodes, leaves_of, project
from gpuodt.methods.monotone.search import Best, Search
from gpuodt.objectives.choices import Choices
from gpuodt.objectives.impurity import Impurity
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.rounded import Rounded
from gpuodt.objectives.sums import Sums, least_sum
from gpuodt.search import series
from gpuodt.search.budget import Budget
from gpuodt.search.options import DEFAULT_MEMORY, Problem, SearchOptions
from gpuodt.search.precision import Costed, Retries, round_for
from gpuodt.search.recount import restate
from gpuodt.search.result import Nodes, Solution
from gpuodt.search.solver import unless_interrupted

_FREE_SHARE = 0.5  # of the time, for the search with no order
_BINDING = 0.05  # of the gain on one leaf
_TABLES = 3  # that the memory must hold
_NOISE = 1e-13  # relative, between two sums of the same costs
_FINISHED = ("optimal", "imprecise")


class Monotony(NamedTuple):
    """What must be monotone, for some bitsets from `pack_groups`."""

    order: Order
    targets: Reals  # [rows]: the value, or 1 for the second class and 0 for the first
    weights: Reals  # [rows]
    starts: list[Splits]  # trees that the answer must match, if they are within the limits

    def solve(self, data: Bitsets, problem: Problem, options: SearchOptions) -> Solution:
        """As `search.solve`. Where leaves choose a class, the nodes have their labels."""
        return unless_interrupted(_Proof(self, data, problem, options).solve())


class _Tree(NamedTuple):
    splits: Splits
    rows: dict[Path, NDArray[np.intp]]  # of every node, parents first
    predictions: dict[Path, float]  # of the leaves: a value, or a class
    costed: Costed  # with a leaf for all that predict alike


class _Proof:
    def __init__(
        self, monotony: Monotony, data: Bitsets, problem: Problem, options: SearchOptions
    ) -> None:
        assert problem.objective
        self._monotony, self._data, self._problem, self._options = monotony, data, problem, options
        self._objective, self._budget = problem.objective, Budget(options)
        depth = data.n_tests if problem.max_depth is None else min(problem.max_depth, data.n_tests)
        self._root = Node.of((), depth, problem.max_leaves or 0)
        needed = _TABLES * table_bytes(data) if self._root.depth > 1 else 0
        self._budget.memory.limit = options.memory_limit or max(DEFAULT_MEMORY, needed)
        if self._budget.memory.limit < needed:
            raise ValueError(
                f"memory_limit is {options.memory_limit:,} bytes, but monotonic_cst needs "
                f"{needed:,} for {data.n_tests:,} tests. Raise the limit, or use fewer tests."
            )
        self._best = self._recount({})
        self._bound, self._tolerance = -math.inf, 0.0  # on the level

    def solve(self) -> Solution:
        for start in self._monotony.starts:
            self._offer(start)
        nodes, result = self._without_order(self._data)
        self._offer(from_nodes(self._data, nodes), wins_ties=True)
        self._bound, self._tolerance = result.lower_bound - self._objective.offset, result.tolerance
        status, budget = result.status, self._budget
        is_in_order = self._best.costed.value <= result.objective + _NOISE * abs(result.objective)
        if status == "time_limit" or (status in _FINISHED and not is_in_order):
            self._record(math.inf, -math.inf)
            status = Ending(budget, self._prove).status
        best = self._best.costed
        gap = max(best.level - self._bound, 0.0)
        if status == "imprecise" or (status == "time_limit" and not gap):
            status = "optimal"  # the verdict goes by the gap
        status, bound = best.verdict(self._objective, gap, status)
        details = {"tolerance": min(gap, self._tolerance)} if self._tolerance else {}
        result = replace(result, subtrees=result.subtrees + budget.work, details=details)
        result = series.concluded(result, budget, best.value, bound, status)
        return Solution(self._nodes(), restate(result, best.value, bound, status))

    def _without_order(self, data: Bitsets) -> Solution:
        limit = self._budget.after(_FREE_SHARE)
        options = replace(self._options, time_limit=None if limit == math.inf else limit)
        try:
            return search.solve(data, self._problem, options)
        except search.Interrupted as stop:
            return stop.solution

    def _start_from_free_columns(self) -> None:
        """Where the order takes much of the trees' gain away, the best may not ask its columns."""
        data, leaf, level = self._data, self._recount({}).costed.level, self._best.costed.level
        if self._root.depth > 2 and level - self._bound > _BINDING * (leaf - self._bound):
            free = np.flatnonzero(self._monotony.order.rank[2::2] == 0)
            columns = data.columns[np.concatenate([[0], free + 1, [-1]])]
            found = self._without_order(replace(data, columns=columns, source=data.source[free]))
            self._offer(from_nodes(data, found.nodes))
            if found.result.status in ("interrupted", "error"):
                raise Stopped(found.result.status)

    def _prove(self) -> str:
        self._budget.poll()
        self._start_from_free_columns()
        rounded = round_for(self._objective, self._data, self._problem)
        retries = Retries(rounded, self._data, self._problem, by_rows=False)
        try:
            while True:
                self._search(rounded)
                best = self._best.costed
                is_settled = best.is_settled(self._objective, max(best.level - self._bound, 0.0))
                if is_settled or not (retry := retries.next(best, self._options)):
                    return "optimal"
                rounded = retry.rounded
        except BackendError as error:
            warnings.warn(f"{error} The best tree so far is kept.", RuntimeWarning, stacklevel=2)
            return "error"

    def _search(self, rounded: Rounded) -> None:
        """On one set of ticks. Whatever stops it, the best tree and the bound are kept."""
        problem, options, budget, loss = self._problem, self._options, self._budget, rounded.made
        order = self._monotony.order
        # The losses of class shares add up the first class.
        if isinstance(self._objective, Impurity) or self._labels_fall:
            order = order._replace(rank=-order.rank)
        blocks = Blocks(self._sums(rounded), order, problem, budget)
        # The kernels' bounds and the blocks' costs are each rounded, and each node gives way.
        most = min(self._root.leaves or self._data.n_stored, 2 ** min(self._root.depth, 32))
        slack = 2 * rounded.slack(self._best.costed.level) + 4 * most * blocks.gain
        self._tolerance = slack if rounded.prices.rounds else 0.0
        where = options.n_jobs, options.devices
        backend = choose_backend(options.backend, loss.data, problem.min_leaf, 3, *where, loss)
        with closing(backend), closing(blocks):
            bounds = Bounds(backend, loss, problem, budget)
            trees = Search(blocks, bounds, problem.split_penalty, budget)
            best = Best(trees.cost(self._best.splits), self._best.splits)
            budget.chore = lambda _: self._record(best.cost, min(best.lower, best.cost) - slack)
            try:
                trees.from_shallower_trees(self._root, best)
            finally:
                budget.chore = None
                self._offer(best.splits or {})
                level = self._best.costed.level
                is_exact = best.lower == math.inf and not rounded.prices.rounds
                lower = level if is_exact else min(best.lower, best.cost) - slack
                self._bound = max(self._bound, lower, rounded.floor(level))

    def _record(self, level: float, lower: float) -> None:
        level, offset = min(level, self._best.costed.level), self._objective.offset
        self._budget.record(level + offset, min(max(self._bound, lower), level) + offset)

    def _sums(self, rounded: Rounded) -> Sums:
        """Counted errors have none of their own. Theirs are exact."""
        if isinstance(rounded.made, Sums):
            return rounded.made
        assert isinstance(rounded.objective, Choices)
        return least_sum(self._data, rounded.objective.regrets(), 0.0)

    @cached_property
    def _labels_fall(self) -> bool:
        """Whether the costs make each class the dearer prediction for its own rows."""
        if not isinstance(self._objective, Choices):
            return False
        savings, is_second = _savings(self._objective, slice(None)), self._monotony.targets > 0
        return bool((savings[is_second] < 0).any() and (savings[~is_second] > 0).any())

    def _offer(self, splits: Splits, wins_ties: bool = False) -> None:
        most = min(self._root.leaves or MAX_LEAVES, MAX_LEAVES)
        if len(splits) < most and all(len(path) < self._root.depth for path in splits):
            tree, best = self._recount(splits), self._best.costed
            if tree.costed.matches(best) if wins_ties else tree.costed.level < best.level:
                self._best = tree

    def _recount(self, splits: Splits) -> _Tree:
        """From the rows, without the splits whose leaves all predict alike."""
        order, targets, weights, _ = self._monotony
        rows: dict[Path, NDArray[np.intp]] = {(): np.arange(self._data.n_rows)}
        for path in sorted(splits, key=len):
            yes, literal = self._data.answers_of(rows[path], splits[path]), 2 * splits[path]
            rows[*path, literal], rows[*path, literal + 1] = rows[path][~yes], rows[path][yes]
        leaves = leaves_of(splits)
        sizes = np.array([weights[rows[path]].sum() for path in leaves])
        means = np.array([_mean(targets[rows[path]], weights[rows[path]]) for path in leaves])
        values, pool_of = np.unique_inverse(project(order, leaves, means, sizes))
        by_pool: list[list[NDArray[np.intp]]] = [[] for _ in values]
        for path, pool in zip(leaves, pool_of.tolist(), strict=True):
            by_pool[pool].append(rows[path])
        pools = [np.sort(np.concatenate(each)) for each in by_pool]
        if isinstance(self._objective, Choices):
            # As the value rises the class changes at most once, whatever rounding does to a tie.
            is_second = [math.fsum(_savings(self._objective, each)) > 0 for each in pools]
            values = (np.minimum if self._labels_fall else np.maximum).accumulate(is_second)
        predictions = dict(zip(leaves, values[pool_of].tolist(), strict=True))

        kept, alike = dict(splits), dict(predictions)
        for path in sorted(splits, key=len, reverse=True):
            one, other = (alike.get((*path, 2 * splits[path] + answer)) for answer in (0, 1))
            if one is not None and one == other:
                alike[path] = one
                del kept[path]
        if len(kept) < len(splits):
            return self._recount(kept)
        penalties = self._problem.split_penalty * len(splits)
        return _Tree(splits, rows, predictions, Costed.of(self._objective, pools, penalties))

    def _nodes(self) -> Nodes:
        splits, rows, predictions, _ = self._best
        number = {path: at for at, path in enumerate(sorted(rows, key=lambda p: (len(p), p)))}
        children = [
            [
                number[*path, 2 * splits[path] + answer] if path in splits else -1
                for answer in (0, 1)
            ]
            for path in number
        ]
        labels = np.array([predictions.get(path, -1) for path in number], np.intp)
        return Nodes(
            self._data.sources([splits.get(path, 0) for path in number]),
            np.array(children, np.intp),
            np.array([[len(rows[path])] for path in number]),
            labels if isinstance(self._objective, Choices) else None,
        )


def _mean(values: Reals, weights: Reals) -> float:
    """Centred on the heaviest row, so that a large common offset costs no digits."""
    origin = values[weights.argmax()]
    return float(origin + weights @ (values - origin) / weights.sum())


def _savings(objective: Choices, rows: NDArray[np.intp] | slice) -> Reals:
    """What predicting the second class saves on each of these rows."""
    regrets = objective.regrets(rows)
    return regrets[0] - regrets[-1]
