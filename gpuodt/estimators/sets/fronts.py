"""A classifier's two fronts."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from numbers import Real
from typing import Any

from gpuodt.constraints import Fairness
from gpuodt.estimators.fitting.optimal import Query
from gpuodt.estimators.sets.tree_sets import Front
from gpuodt.methods.queries import fronts
from gpuodt.methods.queries.conclusion import solution_of
from gpuodt.methods.queries.subject import Subject
from gpuodt.objectives.classes import Misclassification
from gpuodt.search.result import Result


def pareto_front(query: Query, positive: Any) -> Front:
    subject, problem = query.training.subject, query.problem
    if positive is None and subject.metric:
        positive = subject.metric.positive
    assert subject.labelled
    classes, numbers, weights, _ = subject.labelled
    mistakes = Misclassification(numbers, len(classes), weights)
    subject = replace(subject, metric=None, objective=mistakes)
    answer = fronts.error_front(subject, problem, query.options, positive)

    def model_of(at: int) -> Any:
        assert answer.points
        result = _of_a_point(answer.result, exact=True)
        model = query.model_of(solution_of(subject, answer.trees[at], result, True, 0.0))
        scope = f"{model.result_.scope}, with {answer.points[0][at]:,.10g} false positives"
        model.result_ = replace(model.result_, scope=scope)
        return model

    return Front(answer, ("false_positives", "false_negatives"), model_of)


def fairness_front(query: Query, step: Any) -> Front:
    subject, problem = query.training.subject, query.problem
    if isinstance(step, bool) or not (isinstance(step, Real) and 0 <= float(step) <= 1):
        raise ValueError(f"step must be a gap from 0 to 1. Got {step!r} instead.")
    listed = subject.requirements.constraints
    first = next((at for at, each in enumerate(listed) if isinstance(each, Fairness)), None)
    if first is None:
        raise ValueError(
            "fairness_front needs a DemographicParity or an EqualOpportunity among the constraints."
        )

    def with_limit(tolerance: float | None) -> Subject:
        requirements = copy.copy(subject.requirements)
        changed = replace(listed[first], tolerance=tolerance, penalty=None)
        requirements.constraints = (*listed[:first], changed, *listed[first + 1 :])
        return replace(subject, requirements=requirements)

    answer = fronts.fairness_front(with_limit(None), problem, query.options, float(step))

    def model_of(at: int) -> Any:
        assert answer.points
        # Rounded up, so that a fit with this tolerance admits the tree.
        limited = with_limit(min(math.ceil(answer.points[0][at] * 1e15 + 1) / 1e15, 1.0))
        result = _of_a_point(answer.result, exact=not step)
        solution = solution_of(limited, answer.trees[at], result, True, problem.split_penalty)
        own = query._replace(training=replace(query.training, subject=limited))
        return own.model_of(solution, constraints=list(limited.requirements.constraints))

    return Front(answer, ("gap", "objective"), model_of)


def _of_a_point(result: Result, exact: bool) -> Result:
    return (
        result
        if exact or not result.optimal
        else replace(result, status="heuristic", lower_bound=-math.inf)
    )
