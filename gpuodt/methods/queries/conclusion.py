"""From a tree that a query found to a solution, recounted and audited from the table's rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.queries.audit import Audit
from gpuodt.methods.queries.collectors import Found
from gpuodt.methods.queries.subject import Subject
from gpuodt.methods.queries.trees import as_nodes
from gpuodt.objectives.choices import Choices
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.rounded import Rounded
from gpuodt.search.precision import Costed
from gpuodt.search.recount import leaf_rows, restate, rows_by_node
from gpuodt.search.result import Nodes, Result, Solution

Members = Sequence[NDArray[np.intp]]


class Answer(NamedTuple):
    trees: list[Found]
    result: Result  # of the first tree
    interrupted: bool
    free_labels: bool  # the leaves' labels are part of the answer
    rounded: Rounded  # what was searched
    points: tuple[Reals, Reals] | None = None  # of a front


def costed(subject: Subject, found: Found, free_labels: bool, split_penalty: float) -> Costed:
    return _recount(subject, found, free_labels, split_penalty)[1]


def check_found(costs: Costed, found: Found, result: Result) -> None:
    """Refuse a tree that does not cost from its rows what it did in the search."""
    leaves, value = costs.leaves, costs.value
    if value == math.inf:
        raise ValueError("The objective forbids a leaf of every tree that was found.")
    size = max(abs(value), abs(result.history[0].objective), 1e8 * result.tolerance)
    if abs(value - found.value) > 1e-6 * size + 4 * result.tolerance * len(leaves):
        raise RuntimeError(
            f"The tree's objective is {value!r} from its rows, but was {found.value!r} in the "
            "search, so it is withheld. An objective of your own must give a leaf the same cost "
            "each time; otherwise this is a fault in gpuodt, and please report it."
        )


def solution_of(
    subject: Subject, found: Found, result: Result, free_labels: bool, split_penalty: float
) -> Solution:
    """`result` gives the bound and the status that hold for this tree."""
    nodes, costs, reached = _recount(subject, found, free_labels, split_penalty)
    check_found(costs, found, result)
    value = costs.value
    bound = value - result.gap if result.optimal else min(value, result.lower_bound)
    result = replace(result, details=result.details | ({"constraints": reached} if reached else {}))
    return Solution(nodes, restate(result, value, bound, result.status))


def audited(subject: Subject, solution: Solution) -> Solution:
    """For the ordinary search's solution, where that meets the constraints by itself."""
    nodes, result = solution
    members = rows_by_node(subject.prepared.bits, nodes)
    reached, _ = Audit(subject, nodes, members, np.zeros(len(members), np.intp)).report()
    details = result.details | ({"constraints": reached} if reached else {})
    return Solution(nodes, replace(result, details=details))


def _recount(
    subject: Subject, found: Found, free_labels: bool, split_penalty: float
) -> tuple[Nodes, Costed, list[dict[str, Any]]]:
    """The tree, its costs, and the values that it reaches under the constraints."""
    nodes, labels = as_nodes(found.plan, subject.prepared.bits)
    members = rows_by_node(subject.prepared.bits, nodes)
    sizes = np.array([[len(rows)] for rows in members])
    nodes = nodes._replace(counts=sizes, labels=labels if free_labels else None)
    reached, penalties = Audit(subject, nodes, members, labels).report()
    penalties += split_penalty * nodes.n_splits
    leaves = leaf_rows(nodes, members)
    if not (free_labels and subject.labelled and isinstance(subject.objective, Choices)):
        return nodes, Costed.of(subject.objective, leaves, penalties), reached
    predicted = np.empty(len(subject.labelled.numbers), np.intp)
    for rows, label in zip(leaves, labels[nodes.test < 0].tolist(), strict=True):
        predicted[rows] = label
    level = _loss(subject, predicted) + penalties
    return (
        nodes,
        Costed(leaves, [0.0] * len(leaves), level + subject.objective.offset, level),
        reached,
    )


def _loss(subject: Subject, predicted: NDArray[np.intp]) -> float:
    """Without the objective's offset."""
    labelled, objective = subject.labelled, subject.objective
    assert labelled
    assert isinstance(objective, Choices)
    if subject.metric is None:
        return float(objective.regrets()[predicted, np.arange(len(predicted))].sum())
    kinds = 2 * (labelled.numbers == subject.positive) + (predicted == subject.positive)
    _, fp, fn, _ = np.bincount(kinds, labelled.weights, 4).astype(np.float64)[:, None]
    return float(subject.metric_loss(fp, fn)[0])
