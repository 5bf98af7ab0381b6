"""All the trees within a margin of the best, or within the widest margin that the limits allow."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpuodt.methods.queries import answers
from gpuodt.methods.queries.below import SWEPT
from gpuodt.methods.queries.census import Census
from gpuodt.methods.queries.collectors import Best, reach_of
from gpuodt.methods.queries.conclusion import Answer
from gpuodt.methods.queries.explorer import Explorer, Linear
from gpuodt.methods.queries.graph import grow
from gpuodt.methods.queries.inquiry import Inquiry
from gpuodt.methods.queries.joins import OutOfRoom
from gpuodt.methods.queries.places import Places
from gpuodt.methods.queries.refinement import is_doubtful
from gpuodt.methods.queries.subject import Subject
from gpuodt.objectives.leaves import Reals
from gpuodt.search.budget import OutOfTime
from gpuodt.search.options import Problem, SearchOptions

# Of the time that is left: for the whole margin at once, and then for all the narrower ones.
_WHOLE_SHARE, _NARROWER_SHARE = 0.5, 0.9
_FIRST_MARGIN = 1e-5  # for real costs, as a share of the objective's range
_MOST_FAILURES = 4


class Margin(NamedTuple):
    amount: float = math.inf
    share: Fraction | None = None  # of the best objective, in place of the amount

    def above(self, best: float) -> float:
        return self.amount if self.share is None else float(self.share * Fraction(abs(best)))


class NearOptimal(NamedTuple):
    census: Census
    answer: Answer  # without its trees
    margin: float  # for which the census is complete
    cut_short: str | None  # the limit that kept it from the margin or the number asked for


def near_optimal(
    subject: Subject, problem: Problem, options: SearchOptions, margin: Margin, enough: float
) -> NearOptimal | None:
    """A narrower margin will do if it holds `enough` trees.

    None if not even the best trees fit the limits, or the ticks are too coarse to rank them.
    """
    found: list[NearOptimal] = []

    def ask(inquiry: Inquiry) -> Answer | None:
        found.clear()
        search = _Search(inquiry)
        if (answer := search.best()) is None:
            return None
        inquiry.guard(lambda: search.widen(margin.above(answer.result.objective), enough))
        if inquiry.status == "interrupted":
            raise KeyboardInterrupt
        if search.widest:
            census, reached = search.widest
            census.joiner.poll = lambda: None  # later questions are on the caller's own time
            cause = search.cause if inquiry.status == "optimal" else inquiry.status
            found.append(NearOptimal(census, answer, reached, cause))
        return answer

    answers.inquire(subject, problem, options, ask)
    return found[0] if found else None


class _Search:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self._best = inquiry, math.inf
        self._explorer = Explorer(inquiry, Linear.of(inquiry.rules.terms), inquiry.size)
        self.widest: tuple[Census, float] | None = None
        self.cause: str | None = None

    def best(self) -> Answer | None:
        """None unless the best value is proven."""
        inquiry, rules, (depth, leaves) = self._inquiry, self._inquiry.rules, self._inquiry.size
        is_plain = rules.kernels_suffice and not (rules.terms or inquiry.base.prices.rounds)
        best = Best(inquiry.meter, answers.grain(inquiry))
        if is_plain and not leaves and 0 < depth <= SWEPT + 1:
            inquiry.guard(self._read_best)
        else:
            inquiry.best, inquiry.collectors = best, [best]
            inquiry.run(answers.additive(inquiry, best))
            self._best = best.value
        if inquiry.status == "interrupted":
            raise KeyboardInterrupt
        tolerance, offset = answers.tolerance(inquiry, best.trees), inquiry.subject.objective.offset
        is_proven = inquiry.status == "optimal" and self._best < math.inf
        if not is_proven or is_doubtful(self._best, offset, tolerance):
            return None
        result = inquiry.result(self._best, {"tolerance": tolerance} if tolerance else {})
        return Answer(best.trees, result, False, rules.free_labels, inquiry.rounded)

    def widen(self, asked: float, enough: float) -> None:
        inquiry, budget = self._inquiry, self._inquiry.budget
        if self._explorer.coupled:
            self._explorer.price(lambda: math.inf)
        if enough == math.inf and self._attempt(asked, budget.after(_WHOLE_SHARE)):
            return
        is_whole = answers.is_exact(inquiry)
        unit = inquiry.base.prices.unit if is_whole else _FIRST_MARGIN * inquiry.range
        margin, too_wide = 0.0, asked if enough == math.inf else None
        deadline, failures = budget.after(_NARROWER_SHARE), 0
        while margin != too_wide and failures < _MOST_FAILURES:
            if not self._attempt(margin, deadline):
                too_wide, failures = margin, failures + 1
            if not self.widest or (self.cause == "time_limit" and budget.seconds() >= deadline):
                return
            census, reached = self.widest
            if reached == asked or census.count >= enough:
                self.cause = None
                return
            margin = max(reached * (2 if 256 * census.count < enough else 1.25), reached + unit)
            margin = asked if margin > 2 * inquiry.range else min(margin, asked)
            if too_wide is not None and margin >= too_wide:
                margin = (reached + too_wide) / 2
            if is_whole and margin != asked:
                margin = unit * math.ceil(margin / unit)
            if too_wide is not None and margin > too_wide:
                return

    def _read_best(self) -> None:
        """Without rules, the bounds that the graph needs are the optima of the root's sides."""
        branching, depth = self._explorer.listing().branching, self._inquiry.size.depth
        root, sizes = Places.root(), np.zeros(1, np.intp)
        most = branching.own_leaves(root, sizes, np.array([np.inf]))[0].cost
        branches = branching.branches(root, depth, sizes, most)
        least = branching.solved(root, depth, branches, most, all_wanted=True).least
        self._best = float(self._inquiry.base.value(least.min(initial=most[0])))

    def _attempt(self, margin: float, deadline: float) -> bool:
        try:
            with self._inquiry.budget.until(deadline):
                census = self._census(reach_of(self._best, margin))
                _ = census.count
        except (OutOfTime, OutOfRoom) as stop:
            self._explorer.listing().driver.abandon()
            self.cause = "time_limit" if isinstance(stop, OutOfTime) else "memory_limit"
            return False
        self.widest = census, margin
        return True

    def _census(self, reach: float) -> Census:
        inquiry, explorer = self._inquiry, self._explorer
        meter, branching = inquiry.meter, explorer.listing().branching
        levels = grow(branching, *inquiry.size, explorer.cost_of(reach), explorer.coupled)
        limits = np.full(1 + meter.size * explorer.coupled, np.inf)
        if not explorer.coupled:
            value = inquiry.base.value
            return Census(levels, branching.joiner, lambda keys: value(keys[:, 0]), reach, limits)

        def values(keys: Reals) -> Reals:
            return meter.values(keys[:, 1:], np.ones(len(keys), np.intp))

        limits[1:][meter.terms] = [term.limit for term in inquiry.rules.terms]
        return Census(levels, branching.joiner, values, reach, limits)
