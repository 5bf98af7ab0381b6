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
from gpuodt.methods.queries.journal import Cut, Progress
from gpuodt.methods.queries.listing import Listener, Listing
from gpuodt.methods.queries.rules import Term
from gpuodt.methods.queries.trees import Keep, Trees
from gpuodt.methods.queries.windows import Window
from gpuodt.objectives.leaves import Reals

_MAX_PRICINGS = 40
# These three are shares of the objective's whole range.
_MAX_MULTIPLIER, _PRICED_ENOUGH, _FIRST_STEP = 1e3, 1e-4, 2e-4
_LIGHT_WORK = 30_000  # subtrees: after a listing of fewer, the step grows faster


class Linear(NamedTuple):
    row_costs: Reals | None  # [label, row]; None for the subject's objective and split penalty
    penalties: Reals  # for a unit of each term's amount

    @classmethod
    def of(cls, terms: list[Term]) -> Linear:
        """The subject's own objective."""
        return cls(None, np.array([term.penalty * term.scale for term in terms]))


class Explorer:
    def __init__(self, inquiry: Inquiry, linear: Linear, size: Size) -> None:
        self._inquiry, self._linear, self._size = inquiry, linear, size
        terms = inquiry.rules.terms
        self._limits = np.array([term.limit for term in terms])
        self._spans = np.array([term.span for term in terms], np.float64)
        self._signed = np.array([term.signed for term in terms], np.bool_)
        self._limited = np.isfinite(self._limits)
        self.coupled = bool((self._limited | (self._signed & (linear.penalties > 0))).any())
        # The kernels can put a price on a disparity only where each label has its own cost.
        self._is_priced = ~self._signed | inquiry.base.has_labels
        costs = linear.row_costs
        self._range = inquiry.range if costs is None else float(costs.max(axis=0).sum()) or 1.0
        fresh = Progress((linear.penalties * ~self._signed).tolist(), _FIRST_STEP * self._range)
        self._progress = inquiry.journal.progress(fresh, inquiry.n_tests, size, *linear)
        # Pairs of a window's width and a value: `certified` for the trees within that window.
        self._narrow: list[tuple[float, float]] = []
        limited = np.flatnonzero(self._limited & self._signed).tolist()
        self._window = Window(1 + limited[0], self._limits[limited[0]]) if limited else None

    @property
    def multipliers(self) -> Reals:
        return np.array(self._progress.multipliers, np.float64)

    @property
    def certified(self) -> float:
        """Every feasible tree of no greater value has been offered, or one as good in its place."""
        return self._progress.certified

    def certified_within(self, widths: Reals) -> Reals:
        """The same for the trees in windows of these widths."""
        levels = np.full(len(widths), self.certified)
        for width, level in self._narrow:
            levels[(widths <= width) & (levels < level)] = level
        return levels

    def listing(self) -> Listing:
        """At the best multipliers so far."""
        return self._inquiry.listing(self._linear.row_costs, self.multipliers)

    def cost_of(self, value: float) -> float:
        """The most that a feasible tree of this value costs in `listing`."""
        listing = self.listing()
        return (value + self._shift(listing)) / listing.pricer.worth

    def price(self, need: Callable[[], float], known: float = math.inf) -> None:
        """Kelley's cutting planes on the dual, until `need` is certified or they gain no more.

        `known` is the value of some feasible tree.
        """
        progress = self._progress
        if progress.is_priced:
            return
        is_shared = self.coupled and self._linear.row_costs is None
        cuts, multipliers = self._inquiry.journal.cuts if is_shared else [], self.multipliers
        if cuts:
            multipliers, _ = self._next(cuts)
        elif known < math.inf and not len(self._spans):
            cuts.append((known, np.empty(0)))
        for _ in range(_MAX_PRICINGS):
            listing = self._inquiry.listing(self._linear.row_costs, multipliers)
            if self.coupled and not cuts:
                self._cheapest(listing, Size(0, 0), multipliers, cuts)
            bound = self._cheapest(listing, self._size, multipliers, cuts)
            if bound > progress.dual:
                progress.dual, progress.multipliers, progress.done = bound, multipliers.tolist(), []
            if not self.coupled or self.certified >= need():
                break
            multipliers, hope = self._next(cuts)
            if hope - progress.dual <= _PRICED_ENOUGH * self._range:
                break
        progress.is_priced = True

    def widen(
        self, need: Callable[[], float], keep: Keep, window: Callable[[], Window] | None = None
    ) -> None:
        """List until `need` is certified, within any `window`. Without `price`, that is one go."""
        progress = self._progress
        while True:
            narrow = window() if window else None
            width = np.array([narrow.most if narrow else math.inf])
            if (proven := float(self.certified_within(width)[0])) >= need():
                return
            boundless = progress.step > self._range or progress.dual == -math.inf
            level = math.inf if boundless else progress.dual + progress.step
            work = self._list(level, need, keep, narrow) if level > proven else 0
            # A window keeps a listing from growing much with its level, so its steps stay long.
            progress.step *= 4 if work < _LIGHT_WORK else 2 if narrow else 1.4

    def relax(self, share: float) -> None:
        """Search without rules for a share of the time: that gives a bound, or the answer."""
        self._searched(self.listing(), self._size, self.multipliers, share)

    def _list(
        self, level: float, need: Callable[[], float], keep: Keep, narrow: Window | None
    ) -> int:
        """Returns the work that it took."""
        listing, progress = self.listing(), self._progress
        worth, shift = listing.pricer.worth, self._shift(listing)
        if min(level, need()) > progress.level or narrow:
            progress.done = []

        def budget() -> float:
            nonlocal level
            level = progress.level = min(level, need())
            return -math.inf if level <= self.certified else (level + shift) / worth

        listener = Listener(budget, self._inquiry.offer, narrow or self._window, progress.done)
        try:
            listing.run(*self._size, keep, listener)
        finally:
            settled = min(level, listing.settled * worth - shift)
            if narrow:
                self._narrow.append((narrow.most, settled))
            else:
                self._certify(settled)
        progress.done = []
        return listing.work

    def _shift(self, listing: Listing) -> float:
        """What a value lacks of the greatest cost that it may have, in the user's units."""
        slack, offset = self._inquiry.slack(listing), listing.pricer.prices.offset
        return self._conjugate(self.multipliers) + slack - offset

    def _certify(self, value: float) -> None:
        self._progress.certified = max(self.certified, value)

    def _cheapest(self, listing: Listing, size: Size, multipliers: Reals, cuts: list[Cut]) -> float:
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
            self._certify(bound - slack)
        return bound

    def _searched(
        self, listing: Listing, size: Size, multipliers: Reals, share: float
    ) -> list[Trees]:
        """The ordinary search's tree, if it obeys the rules."""
        (nodes, result), interrupted = self._inquiry.search(listing, size, share)
        bound = result.lower_bound - self._conjugate(multipliers) - self._inquiry.slack(listing)
        columns = listing.driver.space.data.column_of(nodes.test)
        found = listing.follow(np.where(nodes.test < 0, 0, columns), nodes.children, relabel=True)
        for trees in found:
            self._inquiry.offer(trees)
        self._certify(bound)
        if interrupted:
            raise KeyboardInterrupt
        if not result.optimal and (share == 1 or result.status != "time_limit"):
            raise Stopped(result.status)
        return found

    def _conjugate(self, multipliers: Reals) -> float:
        excess = np.maximum(np.abs(multipliers) - self._linear.penalties, 0)
        return float(excess[self._limited] @ self._limits[self._limited])

    def _next(self, cuts: list[Cut]) -> tuple[Reals, float]:
        """The multipliers that are best for the trees met so far, and the bound that they promise.

        The variables are the bound, the multipliers and their excesses over the penalties.
        """
        n, scale = len(self._spans), self._spans / self._range
        penalties = self._linear.penalties * scale
        most = (penalties + _MAX_MULTIPLIER * self._limited) * self._is_priced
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
