"""The best trees, and the steps that every query shares."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.methods.queries.below import SWEPT
from gpuodt.methods.queries.collectors import Best, Found
from gpuodt.methods.queries.conclusion import Answer, costed
from gpuodt.methods.queries.explorer import Explorer, Linear
from gpuodt.methods.queries.inquiry import Inquiry, Size, Stage
from gpuodt.methods.queries.metric_search import GRAIN, MetricSearch
from gpuodt.methods.queries.refinement import SCORE_NOISE, sharpen_additive, sharpen_metric
from gpuodt.methods.queries.subject import Subject
from gpuodt.methods.queries.trees import Keep
from gpuodt.objectives.own_losses import OwnObjective, TicksTooFine
from gpuodt.objectives.rounded import Rounded
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.precision import PRECISION, round_for

_RELAXED_SHARE = 0.4  # of the time, for a deep search without its rules

Maybe = TypeVar("Maybe", Answer, Answer | None)


def best_trees(
    subject: Subject, problem: Problem, options: SearchOptions, k: int = 1, within: float = math.inf
) -> Answer:
    def by_metric(level: float, inquiry: Inquiry) -> Answer:
        assert subject.metric
        least = min(GRAIN, max(PRECISION / 8 * level, SCORE_NOISE / 4))
        search = MetricSearch(inquiry, subject.metric, problem.split_penalty, k, within, least)
        inquiry.run(search.stage)
        return answer(inquiry, search.best.trees, search.tolerance())

    def by_sum(level: float, inquiry: Inquiry) -> Answer:
        best = Best(inquiry.meter, grain(inquiry), k, within)
        inquiry.best, inquiry.collectors = best, [best]
        inquiry.run(additive(inquiry, best), partial(additive, best=best) if k == 1 else None)
        return answer(inquiry, best.trees, tolerance(inquiry, best.trees))

    def ask(
        subject: Subject, rounded: Rounded | None, options: SearchOptions, level: float
    ) -> Answer:
        if subject.metric:
            unpenalised = replace(problem, split_penalty=0)
            return inquire(subject, unpenalised, options, partial(by_metric, level))
        return inquire(subject, problem, options, partial(by_sum, level), rounded, level)

    if subject.metric:
        return sharpen_metric(ask, subject, problem, options)
    return sharpen_additive(ask, subject, problem, options, k, within)


def inquire(
    subject: Subject,
    problem: Problem,
    options: SearchOptions,
    ask: Callable[[Inquiry], Maybe],
    rounded: Rounded | None = None,
    level: float = math.inf,
) -> Maybe:
    while True:
        with suppress(TicksTooFine), ExitStack() as stack:
            inquiry = Inquiry(subject, problem, options, stack, rounded, level)
            found = ask(inquiry)
            if found and isinstance(own := inquiry.rounded.objective, OwnObjective):
                own.confirm(costed(subject, found.trees[0], False, 0.0).leaves)
            return found
        rounded = rounded and round_for(rounded.objective, subject.prepared.bits, problem)


def is_exact(inquiry: Inquiry) -> bool:
    return not (inquiry.base.prices.rounds or any(term.penalty for term in inquiry.rules.terms))


def grain(inquiry: Inquiry) -> float:
    """The least gain that counts."""
    return inquiry.base.worth if is_exact(inquiry) else inquiry.rounding


def tolerance(inquiry: Inquiry, trees: list[Found]) -> float:
    """How much better than the first of these trees looks another may be."""
    if is_exact(inquiry) or not trees:
        return 0.0
    level = abs(trees[0].value - inquiry.base.prices.offset)
    return inquiry.rounding + inquiry.rounded.slack(level)


def additive(inquiry: Inquiry, best: Best) -> Stage:
    linear = Linear.of(inquiry.rules.terms)
    whole = Explorer(inquiry, linear, inquiry.size)
    prices = inquiry.base.prices
    floor = prices.as_objective(prices.least)[0]
    for term in inquiry.rules.terms:
        # The floor says something only about the tightest of limits.
        if term.signed and term.limit < inquiry.subject.prepared.bits.n_rows:
            floor = max(floor, float(inquiry.parity_floor(term)(np.array([term.limit]))[0]))
    inquiry.bound = lambda: max(floor, whole.certified)
    relaxed = False

    def stage(size: Size) -> None:
        nonlocal relaxed
        if size.depth > SWEPT and not relaxed and best.need() >= inquiry.bound():
            relaxed = True
            whole.relax(_RELAXED_SHARE)
        if best.need() < inquiry.bound():
            return
        explorer = whole if size == inquiry.size else Explorer(inquiry, linear, size)
        if explorer.coupled:
            explorer.price(best.need)
        keep = Keep(merges=best.k == 1) if explorer.coupled else Keep(cheapest=best.k)
        explorer.widen(lambda: best.need() if best.need() >= floor else -math.inf, keep)

    return stage


def answer(inquiry: Inquiry, trees: list[Found], slack: float) -> Answer:
    if not trees:
        named = inquiry.subject.requirements.describe()
        if inquiry.status == "interrupted":
            raise KeyboardInterrupt
        if inquiry.status == "optimal":
            raise infeasible(named)
        cause = {"time_limit": "Raise time_limit", "heuristic": "Raise memory_limit"}
        raise NoTreeFoundError(
            f"The search stopped before it found a tree that meets {named or 'the objective'}. "
            f"There may be one. {cause.get(inquiry.status, 'Try another back end')}, or ask less."
        )
    result = inquiry.result(trees[0].value, {"tolerance": slack} if slack else {})
    interrupted = inquiry.status == "interrupted"
    return Answer(trees, result, interrupted, inquiry.rules.free_labels, inquiry.rounded)


def infeasible(named: str) -> InfeasibleError:
    return InfeasibleError(
        f"No tree within the limits on size, and over the chosen tests, meets {named}. Loosen a "
        "constraint, or allow a larger tree."
    )
