"""Holds a query's answer to the real costs, and asks again where the ticks were too coarse.

The idea is that of `search.precision`. Here each rank of the answer has a bound of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from gpuodt.errors import NoTreeFoundError
from gpuodt.methods.queries.collectors import Found, reach_of
from gpuodt.methods.queries.conclusion import Answer, check_found, costed
from gpuodt.methods.queries.subject import Subject
from gpuodt.objectives.classes import Misclassification
from gpuodt.objectives.extremes import EPSILON
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.rounded import Rounded
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.precision import PRECISION, Costed, Retries
from gpuodt.search.recount import restate

SCORE_NOISE = 16 * EPSILON  # a score near 1 has no finer digits

# The last argument is the value that the ticks have to suit. It is infinite at first.
Ask = Callable[[Subject, Rounded | None, SearchOptions, float], Answer]


class _Ranked(NamedTuple):
    costs: Costed
    found: Found


def is_doubtful(value: float, offset: float, tolerance: float) -> bool:
    """Whether the ticks are too coarse for a tree of this value."""
    return 4 * tolerance > PRECISION * min(abs(value - offset), abs(value))


def sharpen_additive(
    ask: Ask, subject: Subject, problem: Problem, options: SearchOptions, k: int, within: float
) -> Answer:
    """For an objective that adds up over the leaves."""
    objective, first = subject.objective, ask(subject, None, options, math.inf)
    tolerance, offset = first.result.tolerance, objective.offset
    if not tolerance:
        return first

    def rank(answer: Answer, trees: list[Found]) -> list[_Ranked]:
        penalty = problem.split_penalty
        costs = (costed(subject, found, answer.free_labels, penalty) for found in trees)
        return [_Ranked(c, f._replace(value=c.value)) for c, f in zip(costs, trees, strict=True)]

    doubtful = list(takewhile(lambda tree: is_doubtful(tree.value, offset, tolerance), first.trees))
    doubtful = doubtful or first.trees[:1]
    ranked, rest = rank(first, doubtful), first.trees[len(doubtful) :]
    check_found(ranked[0].costs, doubtful[0], first.result)
    ranked.sort(key=_order)
    bounds = np.full(len(ranked), 0.0 if objective.nonnegative else -math.inf)  # by rank
    retries = Retries(first.rounded, subject.prepared.bits, problem, not subject.labelled)
    answer, needs_reach = first, not rest and within < math.inf and k > 1
    while True:
        bounds = _raised(bounds, answer, len(ranked))
        gaps = np.maximum([each.costs.level for each in ranked] - bounds, 0).tolist()
        open_ranks = [
            each.costs
            for each, gap in zip(ranked, gaps, strict=True)
            if not each.costs.is_settled(objective, gap)
        ]
        if not (open_ranks and answer.result.optimal):
            break
        target = open_ranks[-1]
        if needs_reach:  # coarse ticks may have left out trees that are within the margin
            level = max(target.level, ranked[0].costs.level + within)
            target, needs_reach = target._replace(level=level), False
        if (retry := retries.next(target, options)) is None:
            break
        try:
            answer = ask(subject, retry.rounded, retry.options, abs(target.level))
        except NoTreeFoundError:
            answer = answer._replace(result=replace(answer.result, status="time_limit"))
            break
        except KeyboardInterrupt:
            result = replace(answer.result, status="interrupted")
            answer = answer._replace(result=result, interrupted=True)
            break
        ranked = _merged(ranked, rank(answer, answer.trees), target.level)[: k - len(rest)]
        reach = reach_of(ranked[0].costs.level, within)
        ranked = [each for each in ranked if each.costs.level <= reach]

    if k == 1 and answer.result.optimal and (pinned := ranked[0].costs.pin(objective, gaps[0])):
        # A cost that no tree avoids has hidden the other rows. The time may not reach for them.
        with suppress(NoTreeFoundError):
            unsaved = replace(options, checkpoint=None)  # the file is for the real costs
            rested = sharpen_additive(
                ask, replace(subject, objective=pinned), problem, unsaved, 1, 0
            )
            (other,) = rank(rested, rested.trees)
            if rested.result.optimal and other.costs.matches(ranked[0].costs):
                ranked = [other]
            answer = answer._replace(interrupted=rested.interrupted)

    best = ranked[0].costs
    status, bound = best.verdict(objective, gaps[0], answer.result.status)
    is_ordered = all(e.costs.is_proven(objective, g) for e, g in zip(ranked, gaps, strict=True))
    result = restate(answer.result, best.value, bound, status)
    if result.optimal:
        details = result.details | {"tolerance": max(gaps[0], answer.result.tolerance * (k > 1))}
        result = replace(result, details=details, status="optimal" if is_ordered else "imprecise")
    return answer._replace(trees=[*(each.found for each in ranked), *rest], result=result)


def _order(each: _Ranked) -> tuple[float, int]:
    return each.costs.level, each.found.leaves


def _raised(bounds: Reals, answer: Answer, n_ranks: int) -> Reals:
    """The bounds on the level of each rank, with what this answer proves."""
    result = answer.result
    proven = [found.value for found in answer.trees] if result.optimal else [result.lower_bound]
    found = np.array(proven) - answer.rounded.objective.offset - result.tolerance
    ranks = np.arange(n_ranks)
    return np.maximum(bounds.take(ranks, mode="clip"), found.take(ranks, mode="clip"))


def _merged(old: list[_Ranked], new: list[_Ranked], level: float) -> list[_Ranked]:
    """Up to `level` the new trees stand for the old ones, whose labels may have been guesses."""
    level += PRECISION * abs(level)
    new = [each for each in new if each.costs.level <= level]
    above = [each for each in old if each.costs.level > level]
    kept = above if len(new) + len(above) >= len(old) else old
    return sorted({each.found.plan: each for each in kept + new}.values(), key=_order)


def sharpen_metric(ask: Ask, subject: Subject, problem: Problem, options: SearchOptions) -> Answer:
    """Mistakes so heavy that they alone lose to the last tree are made lighter."""
    answer = ask(subject, None, options, math.inf)
    while answer.result.tolerance:
        penalty, result = problem.split_penalty, answer.result
        trees = answer.trees
        if is_doubtful(result.objective, 0.0, result.tolerance):
            trees = [f._replace(value=costed(subject, f, True, penalty).value) for f in trees]
            trees.sort(key=lambda found: found[:2])
        value, least = trees[0].value, float(subject.metric_loss(np.zeros(1), np.zeros(1))[0])
        bound = min(max(result.lower_bound - result.tolerance, least), value)
        is_proven = value - bound <= max(PRECISION / 2 * abs(value), SCORE_NOISE)
        if result.optimal and not is_proven:
            unsaved = replace(options, checkpoint=None)  # the file is for the real weights
            finer = ask(_lightened(subject, trees[-1].value), None, unsaved, abs(value))
            if finer.result.tolerance < result.tolerance / 2:
                answer = finer
                continue
        status = "imprecise" if result.optimal and not is_proven else result.status
        bound = value if status == "optimal" and value - bound <= 1e-9 * abs(value) else bound
        return answer._replace(trees=trees, result=restate(result, value, bound, status))
    return answer


def _lightened(subject: Subject, value: float) -> Subject:
    labelled = subject.labelled
    assert labelled
    if (weights := labelled.weights) is None:
        return subject
    is_positive, loss = labelled.numbers == subject.positive, subject.metric_loss
    powers = np.arange(math.frexp(weights.max())[1] - math.frexp(weights.min())[1] + 3)
    caps = np.ldexp(weights.min(), powers)
    alone = loss(caps, 0 * caps), loss(0 * caps, caps)
    negative, positive = (2 * caps[each > value].min(initial=math.inf) for each in alone)
    capped = np.minimum(weights, np.where(is_positive, positive, negative))
    return replace(
        subject,
        objective=Misclassification(labelled.numbers, 2, capped),
        labelled=labelled._replace(weights=capped),
        removed=np.bincount(labelled.numbers, weights - capped, 2),
    )
