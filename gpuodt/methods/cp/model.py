"""The paper's constraints, for any number of classes."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuodt.methods.cp.instance import Instance
from gpuodt.methods.cp.variables import Variables, path_to
from gpuodt.search.frames.binary.orders import fixed_merit


def build(
    sat: Any, instance: Instance, depth: int, complete: bool, free_predictions: bool
) -> tuple[Any, Variables]:
    """The model without its cover relation, and its objective, which is `errors[0]`.

    Side constraints need `free_predictions`: under them the best leaf may predict a minority, and
    the best tree may need a split that saves no error.
    """
    model = sat.CpModel()
    v = Variables(model, instance, depth)
    _shape(sat, model, v, complete)
    _counts(sat, model, v, instance)
    if free_predictions:
        _predictions(model, v)
    else:
        _majorities(model, v, instance.bits.n_rows, no_useless_split=not complete)
    _branching(sat, model, v, instance)
    return model, v


def _branching(sat: Any, model: Any, v: Variables, instance: Instance) -> None:
    """As in the paper: nodes from the top and yes before no, tests by information gain."""
    whole, yes = instance.survey([()])
    merit = fixed_merit("entropy", np.vstack([whole[0], yes[0]]).astype(np.int32))[1:]
    tests = np.argsort(-merit, kind="stable").tolist()
    nodes = sorted(v.decision_nodes, key=lambda node: [not yes for _, yes in path_to(node)])
    if choices := [v.splits[node][test] for node in nodes for test in tests]:
        model.add_decision_strategy(choices, sat.CHOOSE_FIRST, sat.SELECT_MAX_VALUE)


def _shape(sat: Any, model: Any, v: Variables, complete: bool) -> None:
    for node in v.decision_nodes:
        splits = v.splits[node]
        model.add_exactly_one([*splits, ~v.is_split[node]])
        numbers = list(range(1, len(splits) + 1))
        model.add(v.decision[node] == sat.LinearExpr.weighted_sum(splits, numbers))
        if complete:
            model.add_bool_or([v.is_split[node]])
        if node:
            model.add_implication(v.is_split[node], v.is_split[(node - 1) // 2])
        if node and 2 * node + 1 in v.bottom_nodes:  # the tests on a path are all different
            on_path = [v.splits[ancestor] for ancestor, _ in path_to(node)]
            for same_test in zip(*on_path, splits, strict=True):
                model.add_at_most_one(same_test)


def _counts(sat: Any, model: Any, v: Variables, instance: Instance) -> None:
    min_leaf, n_rows = instance.min_leaf, instance.bits.n_rows
    for count, total in zip(v.counts[0], instance.totals([()])[0].tolist(), strict=True):
        model.add(count == total)
    for rows, counts in zip(v.rows, v.counts, strict=True):
        model.add(rows == sum(counts))
        model.add_linear_expression_in_domain(
            rows, sat.Domain.from_intervals([[0, 0], [min_leaf, n_rows]])
        )
    for node in v.decision_nodes:
        yes, no, is_split = 2 * node + 1, 2 * node + 2, v.is_split[node]
        for whole, left, right in zip(v.counts[node], v.counts[yes], v.counts[no], strict=True):
            model.add(whole == left + right)
        model.add(v.errors[node] == v.errors[yes] + v.errors[no])
        model.add(v.rows[yes] == 0).only_enforce_if(~is_split)
        model.add(v.rows[yes] >= min_leaf).only_enforce_if(is_split)
        model.add(v.rows[no] >= min_leaf).only_enforce_if(is_split)
        model.add(v.rows[node] >= 2 * min_leaf).only_enforce_if(is_split)  # redundant
    model.add(v.rows[-1] >= min_leaf)  # redundant: the last bottom node is never empty


def _majorities(model: Any, v: Variables, n_rows: int, no_useless_split: bool) -> None:
    for node, counts in enumerate(v.counts):
        as_leaf = v.errors[node] if node in v.bottom_nodes else model.new_int_var(0, n_rows, "")
        model.add_min_equality(as_leaf, [sum(counts) - count for count in counts])
        if node in v.decision_nodes and no_useless_split:
            # The whole subtree is compared with the leaf: the split alone would lose an XOR.
            model.add(v.errors[node] < as_leaf).only_enforce_if(v.is_split[node])


def _predictions(model: Any, v: Variables) -> None:
    predicts, prediction = {}, {}
    for node in v.bottom_nodes:
        counts = v.counts[node]
        predicts[node] = [model.new_bool_var("") for _ in counts]
        prediction[node] = model.new_int_var(0, len(counts) - 1, f"prediction[{node}]")
        model.add_map_domain(prediction[node], predicts[node])
        model.add_exactly_one(predicts[node])
        for chosen, count in zip(predicts[node], counts, strict=True):
            model.add(v.errors[node] == sum(counts) - count).only_enforce_if(chosen)
    for node in reversed(v.decision_nodes):
        yes, no = 2 * node + 1, 2 * node + 2
        predicts[node], prediction[node] = predicts[no], prediction[no]
        for left, right in zip(predicts[yes], predicts[no], strict=True):
            model.add_bool_or([v.is_split[node], ~left, right])
    v.predicts = [predicts[node] for node in range(len(v.rows))]
    v.prediction = [prediction[node] for node in range(len(v.rows))]
