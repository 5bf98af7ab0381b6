"""Each objective beside a slow, obvious twin of its leaf cost, on seeded random data."""

from typing import NamedTuple

import numpy as np

from gpuodt.data.guide import Guide
from gpuodt.objectives import Additive, RowFunction
from gpuodt.objectives.absolute import AbsoluteError
from gpuodt.objectives.classes import Misclassification
from gpuodt.objectives.impurity import IMPURITIES
from gpuodt.objectives.rewards import Rewards
from gpuodt.objectives.squared import SquaredError
from gpuodt.objectives.sums import Sums
from gpuodt.objectives.survival import Hazards

IN_KERNELS = ["weights", "cost_matrix", "policy", "squared", "outputs", "survival", *IMPURITIES]
ON_HOST = ["absolute", "additive", "rows"]


class Twins(NamedTuple):
    objective: object
    cost: object  # of an array of row numbers


def random_weights(rng, n_rows):
    return [
        None,
        rng.integers(1, 5, n_rows) * rng.choice([1, 0.1]),
        rng.random(n_rows) + 0.01,
        rng.lognormal(0, 3, n_rows),
    ][rng.integers(4)]


def impurity(kind, labels, w):
    """A leaf's Brier score or log loss, row by row."""

    def cost(rows):
        indicators = np.eye(labels.max() + 1)[labels[rows]]
        shares = w[rows] @ indicators / w[rows].sum()
        if kind == "brier":
            return w[rows] @ np.square(shares - indicators).sum(axis=1)
        return -w[rows] @ np.log(shares[labels[rows]])

    return cost


def twins(kind, rng, labels):
    """`labels` are class numbers that follow the tests; other targets are made from them."""
    n, classes = len(labels), int(labels.max()) + 1
    weights = random_weights(rng, n)
    w = np.ones(n) if weights is None else weights
    noise = rng.choice([0, 0.3, 1])

    def targets(outputs):
        values = rng.normal(size=(classes, outputs))[labels] + noise * rng.normal(size=(n, outputs))
        return values.round(rng.choice([0, 1, 15]))

    def least(costs):
        return lambda rows: min(w[rows] @ column for column in costs[rows].T)

    if kind in ("weights", "cost_matrix"):
        matrix = None
        if kind == "cost_matrix":
            matrix = (rng.random((classes, classes)) * 4).round(rng.choice([0, 15]))
            matrix *= 1 - np.eye(classes) * rng.integers(2)
        costs = (1 - np.eye(classes) if matrix is None else matrix)[labels]
        return Twins(
            Misclassification(labels.astype(np.uint8), classes, weights, matrix), least(costs)
        )
    if kind in IMPURITIES:
        if rng.random() < 0.3:
            weights = w = rng.lognormal(0, 2, classes)[labels] * rng.integers(
                1, rng.choice([2, 4]), n
            )
        objective = IMPURITIES[kind](labels.astype(np.uint8), classes, weights)
        return Twins(objective, impurity(kind, labels, w))
    if kind == "policy":
        rewards = targets(rng.integers(1, 5))
        return Twins(Rewards(rewards, weights), least(-rewards))
    if kind in ("squared", "outputs"):
        y = targets(1 if kind == "squared" else rng.integers(2, 5))

        def squared(rows):
            mean = np.average(y[rows], axis=0, weights=w[rows])
            return (w[rows, None] * (y[rows] - mean) ** 2).sum()

        return Twins(SquaredError(y, weights), squared)
    if kind == "survival":
        events = rng.random(n) < rng.choice([0.1, 0.7, 1])
        exposures = np.exp(targets(1)[:, 0]) * (events | (rng.random(n) < 0.9))

        def deviance(rows):
            e, h = events[rows], exposures[rows]
            expected = h * (w[rows] @ e) / (w[rows] @ h) if e.any() else 0 * h
            return w[rows] @ (expected - e) - w[rows][e] @ np.log(expected[e])

        return Twins(Hazards(events, exposures, weights), deviance)
    y = targets(1)[:, 0]
    if kind == "absolute":
        return Twins(
            AbsoluteError(y, weights),
            lambda rows: (w[rows] @ np.abs(y[rows, None] - y[rows])).min(),
        )

    # Neither bounded below by 0, nor ever lowered by a split, nor monotone in the rows.
    def wavy(sums):
        return 3 * np.sin(sums[..., 0]) + np.sqrt(sums[..., 1]) - 2

    guide, statistics = Guide(None, y[:, None], None), np.column_stack([y, np.ones(n)])
    if kind == "additive":
        w = np.ones(n) if weights is None else w / w.max()
        own = Additive(statistics, wavy).bind(y, w, guide)
        return Twins(own, lambda rows: wavy(w[rows] @ statistics[rows]))
    assert kind == "rows"

    def cost(rows):
        return float(np.ptp(y[rows]) - np.cos(rows[0] + rows[-1]))

    return Twins(RowFunction(cost).bind(y, None, guide), cost)


def packed(X, objective):
    X = np.asarray(X, bool)
    return objective.pack(np.packbits(X, axis=1, bitorder="little"), X.shape[1])


def random_sums(kind, rng, X, labels, min_leaf):
    """For IN_KERNELS. Whole weights of errors make no `Sums`, and are redrawn."""
    while True:
        objective = twins(kind if len(set(labels)) > 1 else "policy", rng, labels).objective
        loss = objective.loss(packed(X, objective), min_leaf)
        if isinstance(loss, Sums):
            return loss
