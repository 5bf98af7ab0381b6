"""Each estimator on a raw table, beside a plain twin of its leaf cost and an exhaustive search."""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

import gpuodt
from gpuodt.objectives import Additive

KINDS = [
    *("weights", "class_weight", "costs", "balanced", "squared", "outputs", "absolute", "own"),
    *("clusters", "policy", "survival"),
]


class Case(NamedTuple):
    model: object
    X: pd.DataFrame
    y: object
    weights: np.ndarray
    cost: object  # of a leaf, from a mask of the rows
    loss: object  # of the predictions for X, or None if they alone do not give it

    def fit(self, **parameters):
        return self.model.set_params(**parameters).fit(self.X, self.y, sample_weight=self.weights)


def case(kind, seed, n=36, whole=False):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.choice([-1, 0.5, 2, 3, np.nan], n),
            "job": rng.choice(["admin", "chef", "driver"], n),
            "member": rng.random(n) < 0.5,
        }
    )
    w = rng.integers(0, 4, n) * (1.0 if whole else rng.random(n))
    signal = X["size"].fillna(1).to_numpy() * X.member.to_numpy() + (X.job == "chef").to_numpy()
    values = signal[:, None] * [1, -1, 0] + rng.normal(size=(n, 3))
    numbers = values.argmax(axis=1)
    labels, wrong = np.array(["a", "b", "c"])[numbers], 1 - np.eye(3)

    def made(name, y, cost, loss=None, **parameters):
        model = getattr(gpuodt, name)(2, max_thresholds=None, backend="numpy", **parameters)
        return Case(model, X, y, w, cost, loss)

    def choice(name, y, costs, answers, **parameters):
        def loss(predicted):
            return w @ costs[np.arange(n), [answers.index(each) for each in predicted]]

        return made(name, y, lambda rows: (w[rows] @ costs[rows]).min(), loss, **parameters)

    def classifier(matrix, **parameters):
        return choice("OptimalTreeClassifier", labels, matrix[numbers], list("abc"), **parameters)

    def squared(points):
        return lambda r: (w[r] @ (points[r] - w[r] @ points[r] / w[r].sum()) ** 2).sum()

    if kind == "weights":
        return classifier(wrong)
    if kind == "class_weight":
        return classifier(wrong * [[1], [2.5], [1]], class_weight={"b": 2.5})
    if kind == "costs":
        matrix = wrong * rng.integers(1, 9, (3, 3)) + 0.25
        return classifier(matrix, cost_matrix=matrix)
    if kind == "balanced":
        totals = np.bincount(numbers, w)
        return classifier(wrong / (3 * totals[:, None]), objective="balanced_accuracy")
    if kind == "policy":
        names = ["call", "=mail", "wait"]
        return choice("OptimalPolicyTree", pd.DataFrame(values, columns=names), -values, names)
    if kind == "clusters":
        known = X["size"].notna()
        size = X["size"].fillna(np.average(X["size"][known], weights=w[known]))
        return made("OptimalTreeClustering", None, squared(np.stack([size, X.member], axis=1)))
    if kind == "survival":
        events, times = rng.random(n) < 0.7, np.exp(values[:, 0]).round(1)
        steps = [(t, w @ (events & (times == t)) / (w @ (times >= t))) for t in set(times[w > 0])]
        hazard = np.array([sum(step for t, step in steps if t <= time) for time in times])

        def deviance(rows):
            seen = rows & events
            ratio = w[seen].sum() / (w[rows] @ hazard[rows]) if seen.any() else 1
            return -w[seen] @ np.log(ratio * hazard[seen])

        y = np.array(list(zip(events, times, strict=True)), [("seen", bool), ("days", float)])
        return made("OptimalSurvivalTree", y, deviance)
    y = values if kind == "outputs" else values[:, 0]
    if kind == "absolute":
        return made(
            "OptimalTreeRegressor",
            y,
            lambda rows: (w[rows] @ abs(y[rows, None] - y[rows])).min(),
            lambda predicted: w @ abs(y - predicted),
            objective="absolute_error",
        )
    own = {"objective": Additive(_moments, _spread, _mean)} if kind == "own" else {}
    return made("OptimalTreeRegressor", y, squared(y), lambda p: (w @ (y - p) ** 2).sum(), **own)


def _moments(y):
    return np.stack([y**0, y, y**2], axis=1)


def _spread(sums):
    return sums[:, 2] - sums[:, 1] ** 2 / sums[:, 0]


def _mean(sums):
    return sums[:, 1] / sums[:, 0]


def optimum(case, depth, min_leaf=1, penalty=0, max_leaves=None):
    """Over every cut, with missing values on either side, and every set of categories."""
    size, job = case.X["size"].to_numpy(), case.X.job
    tests = [(size <= cut) | (np.isnan(size) & side) for cut in (-9, -1, 0.5, 2) for side in (0, 1)]
    tests += [job.isin(some).to_numpy() for some in combinations(set(job), 1)]
    tests = [test.astype(bool) for test in [*tests, case.X.member.to_numpy()]]

    @cache
    def best(packed, depth, leaves):
        rows = np.frombuffer(packed, bool)
        cost = case.cost(rows)
        for test in tests if depth else []:
            yes, no = rows & test, rows & ~test
            for n in range(1, leaves) if min(yes.sum(), no.sum()) >= min_leaf else []:
                below = best(yes.tobytes(), depth - 1, n) + best(
                    no.tobytes(), depth - 1, leaves - n
                )
                cost = min(cost, below + penalty)
        return cost

    return best((case.weights > 0).tobytes(), depth, max_leaves or 2**depth)
