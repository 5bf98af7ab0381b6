"""One top-down fit: a table goes in, and a tree and its steps come out."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from gpuodt.data.features import Test, informative
from gpuodt.data.labels import Labels
from gpuodt.data.prepare import read_features
from gpuodt.data.schema import Condition, Schema
from gpuodt.data.table import Table
from gpuodt.data.tallies import Weighing
from gpuodt.methods.ending import Ending
from gpuodt.methods.top_down.cuts import TIE, Rows, Scanner
from gpuodt.methods.top_down.growth import Branch, Growth
from gpuodt.methods.top_down.impurity import Impurity, Reals
from gpuodt.methods.top_down.lookahead import Lookahead
from gpuodt.search.budget import Budget
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Result, Step
from gpuodt.tree import Tree
from gpuodt.tree.building import build_tree, number_nodes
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
    features = informative(features)
    minimums = problem.min_leaf, options.min_share
    scanner = Scanner(features, labels.numbers, weighing.weights, options.impurity, *minimums)
    # Growth counts in whole numbers, so that its sums are exact.
    unit = 1 if weights is None else float(weights.sum()) / scanner.weight
    budget = Budget(search_options)
    budget.time_limit *= _GROWTH_SHARE
    growth = Growth(scanner, budget.poll)
    lookahead = Lookahead(growth, options.lookahead, options.max_thresholds, search_options)
    depth = -1 if problem.max_depth is None else problem.max_depth
    root = growth.leaf(np.arange(table.shape[0]), depth)
    errors, target = root.errors, options.target_error

    def record(saved: int) -> bool:
        """Says whether the target error is still to be reached."""
        nonlocal errors
        errors -= saved
        budget.work = lookahead.subtrees or len(budget.history)
        budget.history.append(Step(budget.seconds(), float(errors * unit), 0.0))
        return target is None or errors / scanner.weight > target

    def grow() -> None:
        limit = problem.max_leaves if record(0) else 1
        growth.grow([root], (limit or 0) - 1, lambda each: record(_saved(each)))
        if options.lookahead > 1:
            # The size at which plain growth met a target is the limit for lookahead.
            lookahead.improve(root, limit if target is None else root.cost()[1], record)

    ending = Ending(budget, grow)
    tree, order = _tree(schema, growth, root, labels, weights)
    leaves = np.flatnonzero(tree.children[:, 0] < 0).tolist()
    objective = float(sum(tree.by_class.errors(leaf) for leaf in leaves))
    gains = [growth.gain(branch) for branch in order]
    whole = float(scanner.potential(root.counts))
    details = {
        "errors": [left * unit for left in accumulate([root.errors, *(-_saved(b) for b in order)])],
        "impurities": [max(0.0, left) for left in accumulate([whole, *(-gain for gain in gains)])],
        "gains": gains,
    }
    last = lookahead.last
    engine = (last.backend, last.kernels) if last else ("numpy", "NumPy histograms")
    return tree, ending.result(objective, None, _SCOPE, engine, details, lookahead.subtrees)


def _saved(branch: Branch) -> int:
    assert branch.split
    return branch.errors - branch.split[1].errors - branch.split[2].errors


def _tree(
    schema: Schema, growth: Growth, root: Branch, labels: Labels, weights: Reals | None
) -> tuple[Tree, list[Branch]]:
    """The tree, counted afresh in the user's weights, and its splits in best-first order."""
    scanner, splits = growth.scanner, {}
    branches, tests, children = number_nodes(root, lambda each: each.split, growth.gain, TIE)
    sizes = np.zeros((len(branches), scanner.n_classes), np.int64)
    counts = np.zeros((len(branches), scanner.n_classes), np.int64 if weights is None else float)
    reached = {0: np.arange(len(labels.numbers))}
    for at, (no, yes) in enumerate(children.tolist()):
        rows = reached.pop(at)
        sizes[at] = np.bincount(labels.numbers[rows], None, scanner.n_classes)
        counts[at] = np.bincount(
            labels.numbers[rows], None if weights is None else weights[rows], scanner.n_classes
        )
        if at in tests:
            answers = scanner.answers(tests[at], rows)
            reached[yes], reached[no] = rows[answers], rows[~answers]
            splits[at] = _condition(scanner, tests[at], rows)
    whole = np.array([branch.counts for branch in branches])  # whole numbers keep a tie a tie
    outcome = Classes.of(counts, labels.classes, sizes, whole.argmax(axis=1))
    tree = build_tree(schema, splits, children, outcome, whole.sum(axis=1))
    return tree, [branches[at] for at in tests]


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
