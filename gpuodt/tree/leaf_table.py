"""A data frame with a row for each leaf: its rule, its rows, and what happened to them."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from gpuodt.tree.outcomes import Classes, Values
from gpuodt.tree.outputs import position_of
from gpuodt.tree.rules import rules
from gpuodt.tree.structure import Tree

Reals = NDArray[np.float64]
Columns = dict[str, NDArray[Any]]  # each by node


class Sample(NamedTuple):
    """Rows that were sent down the tree."""

    leaves: NDArray[np.intp]
    # Positions in the tree's classes, or one past them for any other; or [rows, outputs].
    targets: NDArray[Any] | None
    weights: Reals | None


def leaf_table(tree: Tree, sample: Sample | None, label: Any, confidence: float) -> pd.DataFrame:
    """Without a `sample`, of the training rows."""
    if not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise ValueError(f"confidence must lie between 0 and 1, as 0.95 does. Got {confidence!r}.")
    outcome, worded = tree.outcome, rules(tree)
    leaves = np.array(list(worded))
    rows, weights = tree.rows, tree.weights if outcome.is_weighted else None
    if sample:
        rows = np.bincount(sample.leaves, None, tree.node_count)
        weights = sample.weights
        if weights is not None:
            weights = np.bincount(sample.leaves, weights, tree.node_count)
    columns: Columns = {"rows": rows, "share": rows / rows[leaves].sum()}
    if weights is not None:
        columns["weight"] = weights
    # A leaf without rows has no rate, which is what NaN says.
    with np.errstate(divide="ignore", invalid="ignore"):
        if isinstance(outcome, Classes):
            more, order = _classes(outcome, leaves, sample, label, confidence)
        elif isinstance(outcome, Values):
            more, order = _values(outcome, leaves, sample, label, confidence)
        elif label is not None:
            raise ValueError(f"label names a class or an output, and this tree has {outcome.kind}.")
        else:
            more, order = {"prediction": outcome.predictions}, leaves
    table = {name: values[order] for name, values in (columns | more).items()}
    index = pd.Index(order, name="leaf")
    return pd.DataFrame({"rule": [worded[leaf] for leaf in order.tolist()]} | table, index)


def _classes(
    outcome: Classes, leaves: NDArray[np.intp], sample: Sample | None, label: Any, confidence: float
) -> tuple[Columns, NDArray[np.intp]]:
    """The columns, and the leaves from the likeliest down."""
    nodes, width = np.arange(len(outcome.rows)), len(outcome.classes)
    if label is None:
        watched = np.array([outcome.watched(node) for node in nodes.tolist()])
    else:
        watched = np.full(len(nodes), position_of(label, outcome.classes, "classes"))
    chances = outcome.probabilities[nodes, watched]
    columns = {
        "prediction": outcome.predictions,
        "label": outcome.classes[watched],
        "probability": chances,
    }
    order = leaves[np.lexsort((-chances[leaves], watched[leaves]))]
    if sample is None:
        weighted = outcome.counts if outcome.is_weighted else None
        counts = outcome.class_rows if outcome.is_weighted else outcome.counts
    elif sample.targets is None:
        return columns, order
    else:
        cells = sample.leaves * (width + 1) + sample.targets
        counts, weighted = (
            np.bincount(cells, each, len(nodes) * (width + 1)).reshape(len(nodes), -1)
            for each in (None, sample.weights)
        )
        weighted = None if sample.weights is None else weighted
    # A weighted model that an earlier release stored does not know its rows by class.
    if counts is not None:
        cases, rows = counts[nodes, watched], counts.sum(axis=1)
        overall = counts[leaves].sum(axis=0) / rows[leaves].sum()
        low, high = _wilson(cases, rows, confidence)
        columns |= {"cases": cases, "rate": cases / rows, "low": low, "high": high}
        columns["lift"] = cases / rows / overall[watched]
    if weighted is not None:
        columns["weighted_rate"] = weighted[nodes, watched] / weighted.sum(axis=1)
    return columns, order


def _wilson(cases: NDArray[Any], rows: NDArray[Any], confidence: float) -> tuple[Reals, Reals]:
    """Wilson's score interval, which keeps a width where all rows are of one class."""
    z = special.ndtri((1 + confidence) / 2)
    centre = (cases + z * z / 2) / (rows + z * z)
    reach = z * np.sqrt(cases * ((rows - cases) / rows) + z * z / 4) / (rows + z * z)
    rate = cases / rows
    return np.clip(centre - reach, 0, rate), np.clip(centre + reach, rate, 1)


def _values(
    outcome: Values, leaves: NDArray[np.intp], sample: Sample | None, label: Any, confidence: float
) -> tuple[Columns, NDArray[np.intp]]:
    """The columns, and the leaves from the greatest prediction down."""
    at = len(outcome.names) - 1 if label is None else position_of(label, outcome.names, "outputs")
    columns = {"prediction": outcome.values[:, at]}
    if len(outcome.names) > 1:
        columns = {"label": np.full(len(outcome.rows), outcome.names[at], object)} | columns
    order = leaves[np.argsort(-outcome.values[leaves, at], kind="stable")]
    if sample and sample.targets is not None:
        moments = _moments(sample, sample.targets[:, at], len(outcome.rows))
    elif sample is None and outcome.measure == "squared_error":
        # The tree keeps one loss for all outputs, and nothing of how uneven its weights were.
        is_known = len(outcome.names) == 1 and not outcome.is_weighted
        variances = outcome.losses / outcome.weights if is_known else np.nan
        moments = outcome.weights, outcome.rows, outcome.observed[:, at], variances
    else:
        return columns, order
    weights, sizes, means, variances = moments
    reach = special.stdtrit(sizes - 1, (1 + confidence) / 2) * np.sqrt(variances / (sizes - 1))
    overall = np.nansum(means[leaves] * weights[leaves]) / weights[leaves].sum()
    # A ratio says nothing of a quantity that takes both signs.
    lift = means / (overall if not (means[leaves] < 0).any() else np.nan)
    return columns | {
        "mean": means,
        "low": means - reach,
        "high": means + reach,
        "lift": lift,
    }, order


def _moments(sample: Sample, y: Reals, n_nodes: int) -> tuple[Any, Any, Any, Any]:
    """By node: the weight, Kish's effective number of rows, the mean and the variance."""
    each = np.ones(len(y)) if sample.weights is None else sample.weights

    def total(values: Reals) -> Any:
        return np.bincount(sample.leaves, each * values, n_nodes)

    weights = total(np.ones(len(y)))
    # Sums are taken about one of the values, so that a large common offset costs no digits.
    means = y[0] + total(y - y[0]) / weights
    variances = total(np.square(y - means[sample.leaves])) / weights
    return weights, weights**2 / total(each), means, variances
