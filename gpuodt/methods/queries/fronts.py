"""The fronts between two objectives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuodt.methods.queries import answers
from gpuodt.methods.queries.collectors import Staircase
from gpuodt.methods.queries.conclusion import Answer
from gpuodt.methods.queries.explorer import Explorer, Linear
from gpuodt.methods.queries.inquiry import Inquiry, Size, Stage
from gpuodt.methods.queries.metric_search import Mistakes
from gpuodt.methods.queries.plane import Blend, Boxes, Plane
from gpuodt.methods.queries.subject import Subject
from gpuodt.methods.queries.trees import Keep, Trees
from gpuodt.methods.queries.windows import Window
from gpuodt.objectives.leaves import Reals
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.precision import PRECISION

_LIGHT_ROWS = 0.1  # the quantile of the rows' costs that a front has to resolve
_FEW_STUMPS = 2e7  # under all the root's splits: so few are quicker to try than to bound
# A blend costs a search, and one that is a little off its edge only widens a listing. So there are
# only this many for each doubling of the mistakes' ratio, and this many prices of a disparity.
_BLENDS_A_DOUBLING, _PRICES = 4, 16


def error_front(
    subject: Subject, problem: Problem, options: SearchOptions, positive: Any
) -> Answer:
    """Between false positives and false negatives."""

    def ask(inquiry: Inquiry) -> Answer:
        assert subject.labelled
        mistakes = Mistakes(inquiry, subject.labelled.positive_of_two(positive, "pareto_front"))
        steps, ends = (mistakes.unit,) * 2, (mistakes.negatives, mistakes.positives)
        keep, n_tests = Keep(merges=True, undominated=True), subject.prepared.bits.n_tests
        boxes, terms = _boxes(mistakes.known, steps, ends, 0.0), inquiry.rules.terms

        def snap(slope: float) -> float:
            return float(2 ** (round(_BLENDS_A_DOUBLING * math.log2(slope)) / _BLENDS_A_DOUBLING))

        def stage(size: Size) -> None:
            if terms or size.depth > 3 or (2 * n_tests) ** size.depth > 2 * _FEW_STUMPS:
                return _cover(inquiry, size, mistakes.plane(size, snap), boxes, keep)
            return Explorer(inquiry, Linear.of(terms), size).widen(lambda: math.inf, keep)

        return _front(inquiry, mistakes.known, stage)

    return answers.inquire(subject, replace(problem, split_penalty=0), options, ask)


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
        most = 2 * inquiry.range  # no split adds to the cost of a leaf that picks its own label
        if inquiry.base.has_labels:
            most = float(subject.labelled.row_costs().max(axis=0).sum())
        most += sum(term.penalty * term.scale * term.span for term in terms)
        most += problem.split_penalty * min(2**inquiry.size.depth, subject.prepared.bits.n_rows)
        steps = max(step, fair.scale), answers.grain(inquiry)
        corners, floor = _boxes(known, steps, (1.0, most), least), inquiry.parity_floor(fair)

        def boxes() -> Boxes:
            found = corners()
            return found.take(found.y >= floor(found.x / fair.scale + 0.5))

        def stage(size: Size) -> None:
            def explore(blend: Blend) -> Explorer:
                penalties = np.array([blend[0] if term is fair else term.penalty for term in terms])
                return Explorer(inquiry, Linear(None, penalties * [t.scale for t in terms]), size)

            # No price above that which ends the disparity gives a better bound. The boxes beyond
            # its edge are thin, and a window on the disparity finds what is in them.
            fairest = explore((2 * (most - least + 1) / steps[0], 1.0))
            fairest.price(lambda: math.inf)
            top = abs(float(fairest.multipliers[number])) / fair.scale

            def snap(slope: float) -> float:
                return top if slope >= top else round(_PRICES * slope / top) / _PRICES * top

            def window(x: float) -> Window:
                return Window(1 + number, x / fair.scale + 0.5)

            plane = Plane(known, explore, (top, 1.0), snap, window)
            _cover(inquiry, size, plane, boxes, Keep(merges=True))

        return _front(inquiry, known, stage)

    return answers.inquire(subject, problem, options, ask)


def _boxes(
    known: Staircase, steps: tuple[float, ...], ends: tuple[float, float], least_y: float
) -> Callable[[], Boxes]:
    """Where a point could be missing: below each inner corner of the staircase."""

    def boxes() -> Boxes:
        x, y = np.append(known.x - steps[0], ends[0]), np.append(ends[1], known.y - steps[1])
        return Boxes(x, x, y).take((x > -1e-9 * steps[0]) & (y > least_y - steps[1] / 2))

    return boxes


def _cover(
    inquiry: Inquiry, size: Size, plane: Plane, boxes: Callable[[], Boxes], keep: Keep
) -> None:
    # Shallower fronts are only a start, so their hulls will do.
    plane.cover(boxes, None)
    if size == inquiry.size:
        plane.cover(boxes, keep)


def _front(inquiry: Inquiry, known: Staircase, stage: Stage) -> Answer:
    inquiry.collectors = [known]
    inquiry.run(stage)
    tolerance = answers.tolerance(inquiry, known.trees)
    if tolerance and inquiry.status == "optimal":
        # A front runs up to the dearest mistakes, so no cost can be cut down for finer ticks.
        assert inquiry.subject.labelled
        worst_costs = np.ptp(inquiry.subject.labelled.row_costs(), axis=0)
        worst_costs = worst_costs[worst_costs > 0] if worst_costs.any() else np.ones(1)
        ordinary = len(worst_costs) * np.quantile(worst_costs, _LIGHT_ROWS)
        if tolerance > PRECISION * max(ordinary, min(tree.value for tree in known.trees)):
            inquiry.status = "imprecise"
    return answers.answer(inquiry, known.trees, tolerance)._replace(points=(known.x, known.y))
