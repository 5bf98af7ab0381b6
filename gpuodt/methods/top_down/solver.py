"""One top-down fit: a table goes in, and a tree and its steps come out."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from gpuodt.data.features import Test, without_copies
from gpuodt.data.labels import Labels
from gpuodt.data.schema import Condition, Schema
from gpuodt.data.table import Table
from gpuodt.data.tallies import Weighing
from gpuodt.methods.columns import follow_majority, read_features
from gpuodt.methods.top_down.cuts import Rows, Scanner
from gpuodt.methods.top_down.growth import Branch, Grower
from gpuodt.methods.top_down.impurity import Impurity, Reals
from gpuodt.methods.top_down.lookahead import Lookahead
from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Result, Step
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Classes

# Of the time limit. Spelling the tree and counting its rows again take the rest.
_GROWTH_SHARE = 0.9
_SCOPE = "no proof: the tree is grown top-down, and the bound is the trivial one"


@dataclass(frozen=True)
class Options:
    impurity: Impurity
    lookahead: int
    max_thresholds: int | str | None
    target_error: float | None  # a share of the weight
    min_share: float  # of the weight, in a leaf


def solve(
    X: Any,
    table: Table,
    labels: Labels,
    weights: Reals | None,
    problem: Problem,
    options: Options,
    search_options: SearchOptions,
) -> tuple[Tree, Result]:
    """Weights are positive. Ctrl-C during growth gives the status "interrupted"."""
    weighing = Weighing.of(weights)
    schema, features = read_features(X, table, weighing.copies)
    features = without_copies(features)
    least = problem.min_leaf, options.min_share
    scanner = Scanner(features, labels.numbers, weighing.weights, options.impurity, *least)
    # Growth counts in whole numbers, so that its sums are exact.
    unit = 1 if weights is None else float(weights.sum()) / scanner.weight
    budget, status = Budget(search_options), "heuristic"
    budget.time_limit *= _GROWTH_SHARE
    grower = Grower(scanner, budget.poll)
    lookahead = Lookahead(grower, options.lookahead, options.max_thresholds, search_options)
    depth = -1 if problem.max_depth is None else problem.max_depth
    root = grower.leaf(np.arange(table.shape[0]), depth)
    errors, target = root.errors, options.target_error

    def record(saved: int) -> bool:
        """Says whether the target error is still to be reached."""
        nonlocal errors
        errors -= saved
        budget.work = lookahead.subtrees or len(budget.history)
        budget.history.append(Step(budget.seconds(), float(errors * unit), 0.0))
        return target is None or errors / scanner.weight > target

    with closing(budget):
        try:
            limit = problem.max_leaves if record(0) else 1
            grower.grow([root], (limit or 0) - 1, lambda each: record(_saved(each)))
            if options.lookahead > 1:
                # The size at which plain growth met a target is the limit for lookahead.
                lookahead.improve(root, limit if target is None else root.cost()[1], record)
        except OutOfTime:
            status = "time_limit"
        except KeyboardInterrupt:
            status = "interrupted"

    order = grower.replay(root)
    tree = _tree(schema, scanner, root, order, labels, weights)
    leaves = np.flatnonzero(tree.children[:, 0] < 0).tolist()
    objective = float(sum(tree.by_class.errors(leaf) for leaf in leaves))
    gains = [grower.gain(branch) for branch in order]
    whole = float(scanner.potential(root.counts))
    details = {
        "errors": [left * unit for left in accumulate([root.errors, *(-_saved(b) for b in order)])],
        "impurities": [max(0.0, left) for left in accumulate([whole, *(-gain for gain in gains)])],
        "gains": gains,
    }
    seconds, last = budget.seconds(), lookahead.last
    history = budget.history
    if not history or history[-1].objective != objective:
        history.append(Step(seconds, objective, 0.0))
    backend, kernels = (last.backend, last.kernels) if last else ("numpy", "NumPy histograms")
    return tree, Result(
        objective,
        0.0,
        status,
        _SCOPE,
        backend,
        kernels,
        seconds,
        tuple(history),
        lookahead.subtrees,
        details=details,
    )


def _saved(branch: Branch) -> int:
    assert branch.split
    return branch.errors - branch.split[1].errors - branch.split[2].errors


def _tree(
    schema: Schema,
    scanner: Scanner,
    root: Branch,
    order: list[Branch],
    labels: Labels,
    weights: Reals | None,
) -> Tree:
    """Step s makes nodes 2s - 1 and 2s, so the first 2t - 1 nodes are the tree of t leaves."""
    branches = [root, *(child for each in order if each.split for child in each.split[1:])]
    number = {branch: at for at, branch in enumerate(branches)}
    conditions: list[Condition | None] = [None] * len(branches)
    children = np.full((len(branches), 2), -1)
    sizes = np.zeros(len(branches), np.int64)
    counts = np.zeros((len(branches), scanner.n_classes), np.int64 if weights is None else float)
    reached = {root: np.arange(len(labels.numbers))}
    for at, branch in enumerate(branches):
        rows = reached.pop(branch)
        sizes[at] = len(rows)
        counts[at] = np.bincount(
            labels.numbers[rows], None if weights is None else weights[rows], scanner.n_classes
        )
        if not branch.split:
            continue
        test, yes, no = branch.split
        answers = scanner.answers(test, rows)
        reached[yes], reached[no] = rows[answers], rows[~answers]
        condition, negated = _condition(scanner, test, rows)
        if negated:
            yes, no = no, yes
        sides = int(no.counts.sum()), int(yes.counts.sum())
        conditions[at] = follow_majority(schema, condition, *sides)
        children[at] = number[no], number[yes]
    chosen = [branch.counts.argmax() for branch in branches]  # whole numbers keep a tie a tie
    return Tree(schema, conditions, children, Classes.of(counts, labels.classes, sizes, chosen))


def _condition(scanner: Scanner, test: Test, rows: Rows) -> tuple[Condition, bool]:
    """A threshold lies near the middle between the two values of this node that it parts."""
    feature = scanner.features[at := scanner.place[test.column]]
    question = feature.question(test)
    if test.position >= 0:
        slots = scanner.slots(at).take(rows)
        low = slots[slots <= test.position]
        high = slots[(slots > test.position) & (slots < feature.n_values)]
        if len(low) and len(high):
            values = feature.distinct
            question = question._replace(low=values[low.max()], high=values[high.min()])
    return question.condition()
