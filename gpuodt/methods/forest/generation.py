"""The rounds: price a tree, weigh the trees again, and keep the bound."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuodt.data.bitsets import Bitsets
from gpuodt.methods.ending import Ending, Stopped
from gpuodt.methods.forest.lpboost import SoftMargin
from gpuodt.methods.forest.mdboost import MeanVariance
from gpuodt.methods.forest.pricing import Member, Priced, Pricing
from gpuodt.methods.forest.sample import Answer, Master, MasterFailed, Reals, Sample
from gpuodt.search import series
from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.progress import Standing
from gpuodt.search.result import Result

METHODS = ("lpboost", "mdboost")

TOLERANCE = 1e-7  # a gap or a reduced cost up to this is none

# A search may take this share of the time that is left, unless it finds no tree of use in it.
_ROUND_SHARE = 0.1

# For "auto". Near a hard margin, the lightest rows would count as much as the heaviest.
_LEAST_SHARE = 0.01
_MDBOOST_REGULARIZATION = 0.1


@dataclass(frozen=True)
class Options:
    method: str
    regularization: float | None  # None follows the errors of the first tree
    max_trees: int | None
    min_weight: float = 0.0  # the share of the training weight that every leaf holds


class Forest(NamedTuple):
    members: list[Member]  # the heaviest first
    weights: Reals  # above zero, with a sum of 1
    result: Result  # with an empty `scope`


def grow(
    bits: Bitsets, sample: Sample, problem: Problem, options: Options, search_options: SearchOptions
) -> Forest:
    """The best forest that the options allow. On Ctrl-C its status is "interrupted"."""
    pricing = Pricing(bits, sample, problem, options.min_weight)
    return _Rounds(pricing, sample, options, search_options).run()


class _Rounds:
    def __init__(
        self, pricing: Pricing, sample: Sample, options: Options, search_options: SearchOptions
    ) -> None:
        self._pricing, self._sample = pricing, sample
        self._options, self._search_options = options, search_options
        self._budget = Budget(search_options)
        self._budget.standing = self._standing
        self._members: list[Member] = []
        self._searches: list[Result] = []
        self._bound = 1.0  # on the value: no margin is greater
        self._best: Answer | None = None

    def run(self) -> Forest:
        try:
            status = Ending(self._budget, self._generate).status
        except MasterFailed as failure:
            message = f"HiGHS failed on the forest's master ({failure}). The forest so far is kept."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            status = "error"
        if self._best is None:
            raise KeyboardInterrupt  # nothing else ends the first search without a tree
        return self._forest(status)

    def _generate(self) -> str:
        sample = self._sample
        duals = sample.spread(sample.shares)
        priced = self._price(duals, _ROUND_SHARE)
        master = self._open_master(priced.member)
        self._centre = duals
        self._centre_bound = math.inf
        self._account(master, duals, priced)
        while not self._is_closed and len(self._members) != self._options.max_trees:
            master.add(priced.member.ballot)
            self._members.append(priced.member)
            answer = master.solve(self._poll)
            if self._best is None or answer.value > self._best.value + 1e-12:
                self._best = answer
            self._record()
            if (found := self._improving(master, answer)) is None:
                break
            priced = found
        if self._is_closed:
            return "optimal"
        return "heuristic" if all(each.optimal for each in self._searches) else "time_limit"

    def _open_master(self, first: Member) -> Master:
        """The first tree is a forest already, so that any stop from here on has one to keep."""
        sample, regularization = self._sample, self._options.regularization
        is_linear = self._options.method == "lpboost"
        if regularization is None:
            # At twice its errors the first tree's value is 0, so all that it gains is a margin.
            linear = min(max(2 * sample.error(first.ballot), _LEAST_SHARE), 1.0)
            regularization = linear if is_linear else _MDBOOST_REGULARIZATION
        self._regularization, self._first = regularization, first
        master = (SoftMargin if is_linear else MeanVariance)(sample, regularization)
        weights = np.ones(1)
        value = master.value(sample.margins([first.ballot], weights))
        self._best = Answer(weights, value, np.empty(0))
        return master

    def _improving(self, master: Master, answer: Answer) -> Priced | None:
        """A tree of positive reduced cost; None if there is none, or the gap has closed."""
        level = answer.value - master.allowance(answer.duals)  # the edge of the trees in use
        # The master's duals swing widely. Halfway to those of the best bound, gaps close sooner.
        smoothed = (self._centre + answer.duals) / 2
        attempts = (smoothed, _ROUND_SHARE), (answer.duals, _ROUND_SHARE), (answer.duals, 1.0)
        for duals, share in attempts:
            if self._is_closed:
                return None
            self._poll()
            priced = self._price(duals, share)
            self._account(master, duals, priced)
            ballot = priced.member.ballot
            if self._sample.edge(answer.duals, ballot) > level + TOLERANCE / 2 and not any(
                np.array_equal(ballot, each.ballot) for each in self._members
            ):
                return priced
            if duals is answer.duals and priced.result.optimal:
                return None
        raise OutOfTime

    def _price(self, duals: Reals, share: float) -> Priced:
        # The forest draws the progress line, between searches.
        search_options = replace(
            self._search_options, time_limit=self._budget.after(share), verbose=False
        )
        priced = self._pricing.price(duals, search_options)
        self._searches.append(priced.result)
        return priced

    def _account(self, master: Master, duals: Reals, priced: Priced) -> None:
        bound = priced.ceiling + master.allowance(duals)
        if bound < self._centre_bound:
            self._centre, self._centre_bound = duals, bound
        self._bound = min(self._bound, bound)
        self._record()
        if priced.result.status in ("interrupted", "error"):
            raise Stopped(priced.result.status)

    @property
    def _is_closed(self) -> bool:
        return self._best is not None and self._bound - self._best.value <= TOLERANCE

    def _record(self) -> None:
        assert self._best is not None
        self._budget.record(0.0 - self._best.value, 0.0 - max(self._bound, self._best.value))

    def _standing(self) -> Standing:
        share = len(self._members) / (self._options.max_trees or math.inf)
        subtrees = sum(each.subtrees for each in self._searches)
        return Standing(*self._budget.history[-1][1:], share, subtrees)

    def _poll(self) -> float:
        """The seconds that are left."""
        self._budget.poll()
        return max(self._budget.left(), 0)

    def _forest(self, status: str) -> Forest:
        assert self._best is not None
        weights, objective = self._best.weights, 0.0 - self._best.value
        members = self._members or [self._first]
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        if self._is_closed and status == "time_limit":
            status = "optimal"
        bound = objective if self._is_closed else -self._bound
        details = {
            "tolerance": TOLERANCE,
            "regularization": self._regularization,
            "n_rounds": len(self._searches),
            "n_generated": len(members),
        }
        result = series.total(self._searches, details=details)
        result = series.concluded(result, self._budget, objective, bound, status)
        return Forest([members[at] for at in order], weights[order], result)
