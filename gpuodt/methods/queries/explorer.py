"""Meets the trees in rising order of a linear objective, under limits that couple the leaves.

For a term of amount m, with a limit and a penalty, and for any multiplier u,

    penalty * |m|  >=  u * m - limit * max(0, |u| - penalty)      whenever |m| <= limit.

With u * m in its place the objective adds up over leaves again, so the kernels bound it. `price`
looks for the multipliers with the best bound, and `widen` lists the trees in the gap that is left.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from gpuodt.methods.ending import Stopped
from gpuodt.methods.queries.below import SWEPT
from gpuodt.methods.queries.inquiry import Inquiry, Size
from gpuodt.methods.queries.listing import Listener, Listing
from gpuodt.methods.queries.trees import Keep, Trees
from gpuodt.objectives.leaves import Reals

_MAX_PRICINGS = 40
# These three are shares of the objective's whole range.
_MAX_MULTIPLIER, _PRICED_ENOUGH, _FIRST_WINDOW = 1e3, 1e-4, 2e-4
_LIGHT_WORK = 30_000  # subtrees: after a listing of fewer, the window grows faster


class Linear(NamedTuple):
    row_costs: Reals | None  # [label, row]; None for the subject's objective and split penalty
    penalties: Reals  # for a unit of each term's amount


class Explorer:
    def __init__(self, inquiry: Inquiry, linear: Linear, size: Size) -> None:
        self._inquiry, self._linear, self._size = inquiry, linear, size
        terms = inquiry.rules.terms
        self._limits = np.array([term.limit for term in terms])
        self._spans = np.array([term.span for term in terms], np.float64)
        self._signed = np.array([term.signed for term in terms], np.bool_)
        self._limited = np.isfinite(self._limits)
        self.coupled = bool((self._limited | (self._signed & (linear.penalties > 0))).any())
        self.multipliers = linear.penalties * ~self._signed
        costs = linear.row_costs
        self._range = inquiry.range if costs is None else float(costs.max(axis=0).sum()) or 1.0
        self._window = _FIRST_WINDOW * self._range
        self._dual = -math.inf
        # Every feasible tree of no greater value has been offered, or one as good in its place.
        self.certified = -math.inf

    def price(self, need: Callable[[], float], known: float = math.inf) -> None:
        """Kelley's cutting planes on the dual, until `need` is certified or they gain no more.

        `known` is the value of some feasible tree.
        """
        is_shared = self.coupled and self._linear.row_costs is None
        cuts, multipliers = self._inquiry.cuts if is_shared else [], self.multipliers
        if cuts:
            multipliers, _ = self._next(cuts)
        elif known < math.inf and not len(self._spans):
            cuts.append((known, np.empty(0)))
        for _ in range(_MAX_PRICINGS):
            listing = self._inquiry.listing(self._linear.row_costs, multipliers)
            if self.coupled and not cuts:
                self._cheapest(listing, Size(0, 0), multipliers, cuts)
            bound = self._cheapest(listing, self._size, multipliers, cuts)
            if bound > self._dual:
                self._dual, self.multipliers = bound, multipliers
            if not self.coupled or self.certified >= need():
                return
            multipliers, hope = self._next(cuts)
            if hope - self._dual <= _PRICED_ENOUGH * self._range:
                return

    def widen(self, need: Callable[[], float], keep: Keep) -> None:
        """List until `need` is certified. Without `price` first, that is one listing."""
        if self.certified >= need():
            return
        listing = self._inquiry.listing(self._linear.row_costs, self.multipliers)
        while self.certified < need():
            boundless = self._window > self._range or self._dual == -math.inf
            self._list(listing, math.inf if boundless else self._dual + self._window, need, keep)
            self._window *= 4 if listing.work < _LIGHT_WORK else 1.4

    def relax(self, share: float) -> None:
        """Search without rules for a share of the time: that gives a bound, or the answer."""
        listing = self._inquiry.listing(self._linear.row_costs, self.multipliers)
        self._searched(listing, self._size, self.multipliers, share)

    def _list(self, listing: Listing, level: float, need: Callable[[], float], keep: Keep) -> None:
        prices, worth = listing.pricer.prices, listing.pricer.worth
        shift = self._conjugate(self.multipliers) + self._inquiry.slack(listing) - prices.offset

        def budget() -> float:
            nonlocal level
            level = min(level, need())
            return -math.inf if level <= self.certified else (level + shift) / worth

        try:
            listing.run(*self._size, keep, Listener(budget, self._inquiry.offer))
        finally:
            settled = listing.settled * worth - shift
            self.certified = max(self.certified, min(level, settled))

    def _cheapest(
        self, listing: Listing, size: Size, multipliers: Reals, cuts: list[tuple[float, Reals]]
    ) -> float:
        """The dual bound from the cheapest tree at these multipliers. A new one joins `cuts`."""
        best: list[Trees] = []
        offset, worth = listing.pricer.prices.offset, listing.pricer.worth
        slack = self._inquiry.slack(listing)
        known = (own + float(multipliers @ amounts) for own, amounts in cuts)
        value = min(known, default=math.inf) - slack

        def hear(trees: Trees) -> None:
            self._inquiry.offer(trees)
            if len(trees.cost) and (not best or trees.cost.min() < best[0].cost[0]):
                best[:] = [trees.take(trees.cost.argmin(axis=0, keepdims=True))]

        def budget() -> float:
            return float(best[0].cost[0]) - listing.grain if best else (value - offset) / worth

        if size.depth > SWEPT and self._inquiry.rules.kernels_suffice:
            best += self._searched(listing, size, multipliers, 1.0)
        else:
            listing.run(*size, Keep(cheapest=1), Listener(budget, hear))
        if best:
            value = offset + worth * float(best[0].cost[0])
            amounts = best[0].measures[0, listing.meter.terms]
            cuts.append((value - float(multipliers @ amounts), amounts))
        bound = value - self._conjugate(multipliers)
        if size == self._size:
            self.certified = max(self.certified, bound - slack)
        return bound

    def _searched(
        self, listing: Listing, size: Size, multipliers: Reals, share: float
    ) -> list[Trees]:
        """The ordinary search's tree, if it obeys the rules."""
        (nodes, result), interrupted = self._inquiry.search(listing, size, share)
        bound = result.lower_bound - self._conjugate(multipliers) - self._inquiry.slack(listing)
        self.certified = max(self.certified, bound)
        columns = listing.driver.space.data.column_of(nodes.test)
        found = listing.follow(np.where(nodes.test < 0, 0, columns), nodes.children, relabel=True)
        for trees in found:
            self._inquiry.offer(trees)
        if interrupted:
            raise KeyboardInterrupt
        if not result.optimal and (share == 1 or result.status != "time_limit"):
            raise Stopped(result.status)
        return found

    def _conjugate(self, multipliers: Reals) -> float:
        excess = np.maximum(np.abs(multipliers) - self._linear.penalties, 0)
        return float(excess[self._limited] @ self._limits[self._limited])

    def _next(self, cuts: list[tuple[float, Reals]]) -> tuple[Reals, float]:
        """The multipliers that are best for the trees met so far, and the bound that they promise.

        The variables are the bound, the multipliers and their excesses over the penalties.
        """
        n, scale = len(self._spans), self._spans / self._range
        penalties = self._linear.penalties * scale
        most = penalties + _MAX_MULTIPLIER * self._limited
        least = np.where(self._signed, -most, penalties)
        eye, origin = np.eye(n), cuts[0][0]
        rows = [[1, *(-amounts / self._spans), *np.zeros(n)] for _, amounts in cuts]
        rows += [[0, *(sign * unit), *-unit] for sign in (1, -1) for unit in eye]
        solved = linprog(
            [-1, *np.zeros(n), *np.where(self._limited, self._limits / self._spans, 0)],
            rows,
            [*((value - origin) / self._range for value, _ in cuts), *penalties, *penalties],
            bounds=[(None, None), *zip(least, most, strict=True), *[(0, None)] * n],
        )
        if not solved.success:  # any multipliers give a true bound
            return self.multipliers, -math.inf
        multipliers = solved.x[1 : n + 1].clip(least, most) / scale
        return self._allowed(multipliers), origin - solved.fun * self._range

    def _allowed(self, multipliers: Reals) -> Reals:
        """The nearest multipliers that give a finite bound."""
        free = np.where(self._limited, np.inf, self._linear.penalties)
        return multipliers.clip(np.where(self._signed, -free, self._linear.penalties), free)
