"""Makes a search on rounded costs into a proof about the real ones.

Ticks are a share of the dearest leaf, so one extreme value can make them coarser than the optimum.
The tree found then shows which costs are too high to matter. They are cut down, which keeps every
bound true, and the search runs again on finer ticks. `docs/precision.md` has the rules.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuodt.data.bitsets import MAX_TESTS, Bitsets, pack_groups
from gpuodt.data.ranks import Ranks
from gpuodt.objectives.by_rows import ByRows
from gpuodt.objectives.own import RowFunction
from gpuodt.objectives.own_losses import OwnObjective, TicksTooFine
from gpuodt.objectives.protocol import Leaves, Objective
from gpuodt.objectives.rounded import Rounded
from gpuodt.search import series
from gpuodt.search.budget import Budget
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.recount import check_recount, leaf_rows, restate, rows_by_node
from gpuodt.search.result import Nodes, Result, Solution

PRECISION = 1e-6  # "optimal" is within this share of the optimum

# Both give results in the search's own ticks, and an interrupted search's result says so.
Search = Callable[[Bitsets, Problem, SearchOptions], Solution]
SearchSizes = Callable[[Bitsets, Problem, SearchOptions], list[Solution]]

_GOAL = PRECISION / (1 + PRECISION)  # the same, as a share of the tree's own objective
UNSHOWN = 1e-9  # a finished search reports a relative gap below this as 0
_BLIND = 1e-2  # a stopped search on ticks this coarse may have found less than CART does
_CANCELLED, _CANCELLED_GAP = 1e-12, 1e-8  # shares of the regret, where rewards add up to 0
_BY_ROWS_SECONDS = 10.0  # estimated from the problem's size
_STOPS = ("interrupted", "error")


class Costed(NamedTuple):
    """A tree's costs from its rows, split penalties included."""

    leaves: Leaves
    costs: list[float]  # of the leaves
    value: float
    level: float  # the value less the objective's offset, with none of its digits lost to that

    @classmethod
    def of(cls, objective: Objective, leaves: Leaves, penalties: float) -> Costed:
        costs = list(map(objective.cost, leaves))
        value = math.fsum(costs) + penalties
        if not objective.offset:
            return cls(leaves, costs, value, value)
        return cls(leaves, costs, value, math.fsum(map(objective.regret, leaves)) + penalties)

    def is_proven(self, objective: Objective, gap: float) -> bool:
        """Whether to call it optimal, if no tree is better by more than `gap`."""
        if gap <= max(_GOAL * abs(self.value), objective.negligible):
            return True
        if objective.offset:
            return abs(self.value) <= _CANCELLED * self.level and gap <= _CANCELLED_GAP * self.level
        costs = list(map(abs, self.costs))
        # Penalties are no rounding of the data.
        return abs(self.value) <= 2 * math.fsum(costs) and all(
            cost <= objective.noise(rows) for cost, rows in zip(costs, self.leaves, strict=True)
        )

    def is_settled(self, objective: Objective, gap: float) -> bool:
        """Whether finer ticks are of no use. A huge reward that every tree earns hides no gap."""
        is_close = not objective.offset or gap <= max(_GOAL * self.level, objective.negligible)
        return is_close and self.is_proven(objective, gap)

    def pin(self, objective: Objective, gap: float) -> Objective | None:
        """`Objective.pinned`, for a tree that is within `gap` of the best."""
        return (
            objective.pinned(self.leaves, self.costs, gap) if gap > objective.negligible else None
        )

    def matches(self, other: Costed) -> bool:
        """Whether it is as good, as far as doubles can tell."""
        return self.level <= other.level + 1e-13 * abs(other.level)

    def verdict(self, objective: Objective, gap: float, status: str) -> tuple[str, float]:
        """The status and the lower bound, after a search that ended with `status`."""
        if status != "optimal":
            return status, self.value - gap
        if not self.is_proven(objective, gap):
            return "imprecise", self.value - gap
        is_shown = UNSHOWN * abs(self.value) < gap <= _GOAL * abs(self.value)
        return status, self.value - gap * is_shown


def round_for(
    objective: Objective, data: Bitsets, problem: Problem, level: float | None = None
) -> Rounded:
    """`level` is an incumbent's, where the first ticks proved too coarse for it."""
    leaves = min(data.n_rows // problem.min_leaf, problem.max_leaves or data.n_rows, data.n_stored)
    if problem.max_depth is not None:
        leaves = min(leaves, 1 << min(problem.max_depth, 32))
    allowance = None if level is None else PRECISION / 8 * abs(level)
    penalty = problem.split_penalty
    return Rounded(objective, data, problem.min_leaf, penalty, max(leaves - 1, 0), allowance)


def solve_precisely(
    search: Search, data: Bitsets, problem: Problem, options: SearchOptions
) -> Solution:
    """The solution in the objective's own units, with a true bound."""
    objective = problem.objective
    # Counted errors are exact. A search within a search only looks for a start, on the same ticks.
    if objective is None or isinstance(objective, Rounded):
        return search(data, problem, options)
    while True:
        with suppress(TicksTooFine):
            rounded = round_for(objective, data, problem)
            found = search(data, replace(problem, objective=rounded.searched), options)
            proof = _Proof(data, problem, rounded, found)
            break
    return proof.sharpen(search, options)


def solve_sizes_precisely(
    search_sizes: SearchSizes,
    search: Search,
    data: Bitsets,
    problem: Problem,
    options: SearchOptions,
) -> list[Solution]:
    """The same for each number of leaves. An interrupted solution ends the list."""
    objective = problem.objective
    if objective is None:
        return search_sizes(data, problem, options)

    def of_size(leaves: int, smaller: Solution | None) -> tuple[Solution, bool]:
        # Coarse ticks end the first list early. Its last tree then starts the larger sizes.
        limited, start = replace(problem, max_leaves=leaves), found[min(leaves, len(found)) - 1]
        proof = _Proof(data, limited, rounded.with_leaves(leaves), start)
        solution = proof.sharpen(search, options, at_any_time=False)
        return solution, proof.best.level <= largest.best.level

    while True:
        with suppress(TicksTooFine):
            rounded = round_for(objective, data, problem)
            found = search_sizes(data, replace(problem, objective=rounded.searched), options)
            largest = _Proof(data, problem, rounded, found[-1])
            return series.frontier(largest.sharpen(search, options), of_size)


class Retry(NamedTuple):
    rounded: Rounded
    data: Bitsets
    options: SearchOptions


class Retries:
    """Ever finer ticks on the same kernels, and then, if allowed, each leaf from its rows."""

    def __init__(
        self, first: Rounded, data: Bitsets, problem: Problem, by_rows: bool = True
    ) -> None:
        self._objective, self._data, self._problem = first.objective, data, problem
        self._last: Rounded | None = first
        self._may_change = by_rows and not isinstance(first.objective, OwnObjective)

    def next(self, best: Costed, options: SearchOptions) -> Retry | None:
        """None once no search would round much less, for a tree as good as this one."""
        data, problem, level = self._data, self._problem, best.level
        finer = round_for(self._objective.relaxed(level, best.leaves), data, problem, level)
        if self._last is None or finer.is_finer_than(self._last, level):
            self._last = finer
            if isinstance(finer.made, ByRows) and finer.made.deviations is None:
                options = replace(
                    options, backend=options.backend.replace("cuda", "cpu"), devices=None
                )
                return Retry(finer, data, replace(options, checkpoint=None, client=None))
            return Retry(finer, data, replace(options, checkpoint=_beside(options, finer, problem)))
        if not (self._may_change and _suits_rows(data, problem)):
            return None
        by_rows = RowFunction(self._objective.regret, nonnegative=True)
        self._objective = by_rows.bind(None, None, self._objective.guide)
        self._data, self._last, self._may_change = _as_bitsets(data), None, False
        return self.next(best, options)


class _Proof:
    """The best tree and the best bound of all the searches of one problem."""

    def __init__(self, data: Bitsets, problem: Problem, rounded: Rounded, found: Solution) -> None:
        self._data, self._problem, self._objective = data, problem, rounded.objective
        self._first, self._bound = rounded, -math.inf  # on the level
        self._results: list[Result] = []
        self._nodes, self.best = self._recount(rounded, found)
        if self.best.value == math.inf:
            raise ValueError(
                "The objective forbids a leaf of every tree"
                + ("." if found.result.optimal else " that was found in the time.")
            )
        self._on_result(rounded, found.result)

    def sharpen(self, search: Search, options: SearchOptions, at_any_time: bool = True) -> Solution:
        """Search again while that can narrow the gap. `at_any_time` allows it past the limit."""
        try:
            if not self._is_settled:
                if at_any_time or Budget(options).left() > 0:
                    self._retry(search, options)
                else:
                    self._status = "time_limit"
            if self._status == "optimal" and (pinned := self.best.pin(self._objective, self._gap)):
                self._fit_the_rest(search, pinned, options)
        except KeyboardInterrupt:
            self._status = "interrupted"
        return self._solution()

    @property
    def _gap(self) -> float:
        return max(self.best.level - self._bound, 0.0)

    @property
    def _is_settled(self) -> bool:
        if self._status in _STOPS or not (self._first.prices.rounds and self._gap):
            return True
        if self._status != "optimal":
            return self._slack <= _BLIND * abs(self.best.level)
        return self.best.is_settled(self._objective, self._gap)

    def _retry(self, search: Search, options: SearchOptions) -> None:
        retries = Retries(self._first, self._data, self._problem)
        while not self._is_settled and (retry := retries.next(self.best, options)):
            self._search(search, *retry)
            if self._status != "optimal":
                return

    def _fit_the_rest(self, search: Search, pinned: Objective, options: SearchOptions) -> None:
        """A cost that no tree avoids makes almost any tree optimal. Find the one that was meant."""
        data, problem = self._data, self._problem
        before = Costed.of(pinned, self.best.leaves, problem.split_penalty * self._nodes.n_splits)
        pinned = pinned.relaxed(before.level, before.leaves)
        if options.checkpoint:
            path = _beside(options, round_for(pinned, data, problem), problem)
            options = replace(options, checkpoint=path)
        nodes, result = solve_precisely(search, data, replace(problem, objective=pinned), options)
        leaves = leaf_rows(nodes, rows_by_node(data, nodes))
        costed = Costed.of(self._objective, leaves, problem.split_penalty * nodes.n_splits)
        if result.objective < before.level and costed.matches(self.best):
            self._nodes, self.best = nodes, costed
        if result.status in _STOPS:
            self._status = result.status
        self._results.append(replace(result, history=self._results[-1].history))

    def _search(
        self, search: Search, rounded: Rounded, data: Bitsets, options: SearchOptions
    ) -> None:
        while True:
            try:
                found = search(data, replace(self._problem, objective=rounded.searched), options)
                nodes, costed = self._recount(rounded, found)
                break
            except TicksTooFine:
                rounded = round_for(rounded.objective, data, self._problem)
        if costed.level < self.best.level:
            self._nodes, self.best = nodes, costed
        self._on_result(rounded, found.result)

    def _recount(self, rounded: Rounded, found: Solution) -> tuple[Nodes, Costed]:
        nodes, result = found
        members = rows_by_node(self._data, nodes)
        leaves, penalties = leaf_rows(nodes, members), self._problem.split_penalty * nodes.n_splits
        costed = seen = Costed.of(self._objective, leaves, penalties)
        if rounded.objective is not self._objective:
            seen = Costed.of(rounded.objective, leaves, penalties)
        try:
            rounded.objective.confirm(leaves)
        except TicksTooFine:
            if result.status != "interrupted":
                raise
        else:
            if seen.value < math.inf:
                check_recount(seen.value, result, rounded.slack(abs(seen.level)))
        return nodes._replace(counts=np.array([[len(rows)] for rows in members])), costed

    def _on_result(self, rounded: Rounded, result: Result) -> None:
        level, bound = self.best.level, result.lower_bound
        self._status, self._slack = result.status, rounded.slack(level)
        if not rounded.prices.rounds:
            self._bound = level - (result.objective - bound)
        else:
            if result.optimal and len(result.history) > 1:
                # A search ends once only rounding prices are left to gain. Its last step has what
                # it proved.
                bound = min(bound, result.history[-2].lower_bound)
            bound -= rounded.prices.offset + self._slack
            self._bound = max(self._bound, bound, rounded.floor(level))
        shift = self._objective.offset - rounded.objective.offset
        steps = [step._replace(objective=step.objective + shift) for step in result.history]
        steps = [step._replace(lower_bound=step.lower_bound + shift) for step in steps]
        self._results.append(replace(result, history=tuple(steps)))

    def _solution(self) -> Solution:
        results, gap, value = self._results, self._gap, self.best.value
        status, bound = self.best.verdict(self._objective, gap, self._status)
        result = results[0]
        if self._first.prices.rounds:
            tolerance = gap if self._status == "optimal" else min(gap, self._slack)
            result = replace(result, details=result.details | {"tolerance": tolerance})
        if len(results) > 1:
            searches = sum(each.details.get("searches", 1) for each in results)
            details, last = result.details | {"searches": searches}, results[-1]
            result = series.total(
                results, seconds=last.seconds, history=last.history, details=details
            )
        return Solution(self._nodes, restate(result, value, bound, status))


def _beside(options: SearchOptions, rounded: Rounded, problem: Problem) -> Path | None:
    if not options.checkpoint:
        return None
    loss = rounded.made
    tests = loss.data.first_cut if isinstance(loss.data, Ranks) else loss.data.columns
    limits = repr((replace(problem, objective=None), rounded.prices.split)).encode()
    return series.beside(options.checkpoint, loss.fingerprint() + tests.tobytes() + limits)


def _suits_rows(data: Bitsets, problem: Problem) -> bool:
    """Whether there are so few leaves that each can be costed in Python."""
    n_tests = data.n_cuts if isinstance(data, Ranks) else data.n_tests
    depth = min(n_tests if problem.max_depth is None else problem.max_depth, n_tests, 20)
    depth = min(depth, (problem.max_leaves or data.n_rows) - 1)
    leaves = sum(math.comb(n_tests, asked) << asked for asked in range(depth + 1))
    return n_tests <= MAX_TESTS and leaves * (4e-5 + 2e-8 * data.n_rows) <= _BY_ROWS_SECONDS


def _as_bitsets(data: Bitsets) -> Bitsets:
    """With the same numbers for the tests."""
    if not isinstance(data, Ranks):
        return data
    answers = np.array([data.answers(cut) for cut in range(1, data.n_cuts + 1)])
    return pack_groups(np.packbits(answers.T, axis=1, bitorder="little"), data.n_cuts)
