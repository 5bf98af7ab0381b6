"""The queries: the best trees, and the fronts between two objectives."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.methods.queries.below import SWEPT
from gpuodt.methods.queries.collectors import Best, Found, Staircase
from gpuodt.methods.queries.conclusion import Answer as Answer
from gpuodt.methods.queries.conclusion import costed
from gpuodt.methods.queries.explorer import Explorer, Linear
from gpuodt.methods.queries.inquiry import Inquiry, Size, Stage
from gpuodt.methods.queries.metric_search import GRAIN, MetricSearch, Mistakes
from gpuodt.methods.queries.plane import Blend, Boxes, Plane
from gpuodt.methods.queries.refinement import SCORE_NOISE, sharpen_additive, sharpen_metric
from gpuodt.methods.queries.subject import Subject
from gpuodt.methods.queries.trees import Keep, Trees
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.own_losses import OwnObjective, TicksTooFine
from gpuodt.objectives.rounded import Rounded
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.precision import PRECISION, round_for

_RELAXED_SHARE = 0.4  # of the time, for a deep search without its rules
_LIGHT_ROWS = 0.1  # the quantile of the rows' costs that a front has to resolve


def best_trees(
    subject: Subject, problem: Problem, options: SearchOptions, k: int = 1, within: float = math.inf
) -> Answer:
    def by_metric(level: float, inquiry: Inquiry) -> Answer:
        assert subject.metric
        grain = min(GRAIN, max(PRECISION / 8 * level, SCORE_NOISE / 4))
        search = MetricSearch(inquiry, subject.metric, problem.split_penalty, k, within, grain)
        inquiry.run(search.stage)
        return _answer(inquiry, search.best.trees, search.tolerance())

    def by_sum(level: float, inquiry: Inquiry) -> Answer:
        best = Best(inquiry.meter, _grain(inquiry), k, within)
        inquiry.best, inquiry.collectors = best, [best]
        inquiry.run(_additive(inquiry, best), partial(_additive, best=best) if k == 1 else None)
        return _answer(inquiry, best.trees, _tolerance(inquiry, best.trees))

    def ask(
        subject: Subject, rounded: Rounded | None, options: SearchOptions, level: float
    ) -> Answer:
        if subject.metric:
            unpenalised = replace(problem, split_penalty=0)
            return _inquire(subject, unpenalised, options, partial(by_metric, level))
        return _inquire(subject, problem, options, partial(by_sum, level), rounded, level)

    if subject.metric:
        return sharpen_metric(ask, subject, problem, options)
    return sharpen_additive(ask, subject, problem, options, k, within)


def error_front(
    subject: Subject, problem: Problem, options: SearchOptions, positive: Any
) -> Answer:
    """Between false positives and false negatives."""

    def ask(inquiry: Inquiry) -> Answer:
        assert subject.labelled
        mistakes = Mistakes(inquiry, subject.labelled.positive_of_two(positive, "pareto_front"))
        steps, ends = (mistakes.unit,) * 2, (mistakes.negatives, mistakes.positives)
        return _front(inquiry, mistakes.known, mistakes.plane, steps, ends, 0.0)

    return _inquire(subject, replace(problem, split_penalty=0), options, ask)


def fairness_front(
    subject: Subject, problem: Problem, options: SearchOptions, step: float
) -> Answer:
    """Between the objective and the first disparity, which has no limit or penalty."""

    def ask(inquiry: Inquiry) -> Answer:
        terms = inquiry.rules.terms
        number = next(at for at, term in enumerate(terms) if term.signed)
        fair = terms[number]
        assert subject.labelled

        def axes(trees: Trees, values: Reals) -> tuple[Reals, Reals]:
            return np.abs(trees.measures[:, 1 + number]) * fair.scale, values

        known, least = Staircase(inquiry.meter, axes), inquiry.base.prices.offset
        most = float(subject.labelled.row_costs().max(axis=0).sum())
        most += sum(term.penalty * term.scale * term.span for term in terms)
        most += problem.split_penalty * min(2**inquiry.size.depth, subject.prepared.bits.n_rows)
        steps = max(step, fair.scale), _grain(inquiry)

        def plane(size: Size) -> Plane:
            def explore(blend: Blend) -> Explorer:
                penalties = np.array([blend[0] if term is fair else term.penalty for term in terms])
                return Explorer(inquiry, Linear(None, penalties * [t.scale for t in terms]), size)

            return Plane(known, explore, (2 * (most - least + 1) / steps[0], 1.0))

        return _front(inquiry, known, plane, steps, (1.0, most), least)

    return _inquire(subject, problem, options, ask)


def _inquire(
    subject: Subject,
    problem: Problem,
    options: SearchOptions,
    ask: Callable[[Inquiry], Answer],
    rounded: Rounded | None = None,
    level: float = math.inf,
) -> Answer:
    while True:
        with suppress(TicksTooFine), ExitStack() as stack:
            inquiry = Inquiry(subject, problem, options, stack, rounded, level)
            answer = ask(inquiry)
            if isinstance(own := inquiry.rounded.objective, OwnObjective):
                own.confirm(costed(subject, answer.trees[0], False, 0.0).leaves)
            return answer
        rounded = rounded and round_for(rounded.objective, subject.prepared.bits, problem)


def _is_exact(inquiry: Inquiry) -> bool:
    return not (inquiry.base.prices.rounds or any(term.penalty for term in inquiry.rules.terms))


def _grain(inquiry: Inquiry) -> float:
    """The least gain that counts."""
    return inquiry.base.worth if _is_exact(inquiry) else inquiry.rounding


def _tolerance(inquiry: Inquiry, trees: list[Found]) -> float:
    """How much better than the first of these trees looks another may be."""
    if _is_exact(inquiry) or not trees:
        return 0.0
    level = abs(trees[0].value - inquiry.base.prices.offset)
    return inquiry.rounding + inquiry.rounded.slack(level)


def _additive(inquiry: Inquiry, best: Best) -> Stage:
    linear = Linear(None, np.array([term.penalty * term.scale for term in inquiry.rules.terms]))
    whole = Explorer(inquiry, linear, inquiry.size)
    prices = inquiry.base.prices
    floor = prices.as_objective(prices.least)[0]
    inquiry.bound = lambda: max(floor, whole.certified)
    relaxed = False

    def stage(size: Size) -> None:
        nonlocal relaxed
        if size.depth > SWEPT and not relaxed:
            relaxed = True
            whole.relax(_RELAXED_SHARE)
        if best.need() < inquiry.bound():
            return
        explorer = whole if size == inquiry.size else Explorer(inquiry, linear, size)
        if explorer.coupled:
            explorer.price(best.need)
        keep = Keep(one_of_equals=best.k == 1) if explorer.coupled else Keep(cheapest=best.k)
        explorer.widen(best.need, keep)

    return stage


def _front(
    inquiry: Inquiry,
    known: Staircase,
    plane: Callable[[Size], Plane],
    steps: tuple[float, ...],
    ends: tuple[float, float],
    least_y: float,
) -> Answer:
    def boxes() -> Boxes:
        x, y = np.append(known.x - steps[0], ends[0]), np.append(ends[1], known.y - steps[1])
        return Boxes(x, x, y).take((x > -1e-9 * steps[0]) & (y > least_y - steps[1] / 2))

    def stage(size: Size) -> None:
        # Shallower fronts are only a start, so their hulls will do.
        searched = plane(size)
        searched.cover(boxes, None)
        if size == inquiry.size:
            searched.cover(boxes, Keep(one_of_equals=True))

    inquiry.collectors = [known]
    inquiry.run(stage)
    tolerance = _tolerance(inquiry, known.trees)
    if tolerance and inquiry.status == "optimal":
        # A front runs up to the dearest mistakes, so no cost can be cut down for finer ticks.
        assert inquiry.subject.labelled
        worst_costs = np.ptp(inquiry.subject.labelled.row_costs(), axis=0)
        worst_costs = worst_costs[worst_costs > 0] if worst_costs.any() else np.ones(1)
        ordinary = len(worst_costs) * np.quantile(worst_costs, _LIGHT_ROWS)
        if tolerance > PRECISION * max(ordinary, min(tree.value for tree in known.trees)):
            inquiry.status = "imprecise"
    return _answer(inquiry, known.trees, tolerance)._replace(points=(known.x, known.y))


def _answer(inquiry: Inquiry, trees: list[Found], tolerance: float) -> Answer:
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
    result = inquiry.result(trees[0].value, {"tolerance": tolerance} if tolerance else {})
    interrupted = inquiry.status == "interrupted"
    return Answer(trees, result, interrupted, inquiry.rules.free_labels, inquiry.rounded)


def infeasible(named: str) -> InfeasibleError:
    return InfeasibleError(
        f"No tree within the limits on size, and over the chosen tests, meets {named}. Loosen a "
        "constraint, or allow a larger tree."
    )
