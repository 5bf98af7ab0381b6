"""Each objective on data with sentinels, heavy tails and extreme weights, and its exact cost."""

from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np

from gpuodt.data.guide import Guide
from gpuodt.estimators.tasks.lifetimes import nelson_aalen
from gpuodt.objectives import Additive, RowFunction
from gpuodt.objectives.absolute import AbsoluteError
from gpuodt.objectives.classes import Misclassification
from gpuodt.objectives.impurity import IMPURITIES
from gpuodt.objectives.min_weight import with_min_weight
from gpuodt.objectives.rewards import Rewards
from gpuodt.objectives.squared import SquaredError
from gpuodt.objectives.survival import Hazards
from tests.support.objectives import Twins

SENTINELS = [9_999_999, 999_999_999, -999_999_999, 1e15, 1e40]

exact = np.vectorize(Fraction, [object])


def marked(rng, X):
    """A few rows, which a test or two may or may not part from the rest."""
    tests = X[:, rng.permutation(X.shape[1])[:2]].astype(bool)
    some = rng.permutation(len(X)) < rng.integers(1, 4)
    rows = [some, tests[:, 0], tests.all(axis=1), tests.all(axis=1)][rng.integers(4)]
    return np.flatnonzero(rows if rows.any() else some)


def extreme_values(rng, X, values):
    values, way = values.copy(), rng.integers(6)
    if way == 0:
        return values * np.abs(rng.standard_cauchy(values.shape)) ** 4
    for _ in range(0 if way == 1 else rng.integers(1, 3)):
        rows, column = marked(rng, X), rng.integers(values.shape[1])
        sentinel = rng.choice(SENTINELS, len(rows) if way == 2 else 1)
        values[rows, column] = sentinel + values[rows, column] * (way == 3)
    return values


def extreme_weights(rng, X):
    n, way = len(X), rng.integers(7)
    if way < 2:
        return None
    weights = [np.ones(n), rng.random(n) + 0.1][rng.integers(2)]
    if way == 2:
        return rng.lognormal(0, 15, n)
    if way > 3:
        weights[marked(rng, X)] *= rng.choice([1e9, 1e15, 1e15, 1e40, 1e-15, 1e-40])
    return weights


def extreme_twins(kind, rng, X, labels):
    """As `twins`, but the cost is a Fraction."""
    n, classes = len(labels), max(int(labels.max()) + 1, 2)
    weights = extreme_weights(rng, X)
    w = exact(np.ones(n) if weights is None else weights)
    noise = rng.choice([0, 0.01, 1])

    def targets(outputs):
        values = rng.normal(size=(classes, outputs))[labels] + noise * rng.normal(size=(n, outputs))
        return extreme_values(rng, X, values)

    def least(costs):
        weighted = exact(costs) * w[:, None]
        return lambda rows: weighted[rows].sum(axis=0).min()

    if kind in ("weights", "cost_matrix", "additive"):
        matrix = 1 - np.eye(classes)
        if kind != "weights":
            matrix = matrix * rng.uniform(0.5, 2, matrix.shape) + rng.choice([0, 0, 0.1])
            matrix[tuple(rng.permutation(classes)[:2])] = abs(rng.choice(SENTINELS))
        objective = Misclassification(labels.astype(np.uint8), classes, weights, matrix)
        if kind == "additive":
            costs = matrix[labels] * w.astype(float)[:, None]
            objective = with_min_weight(costs, np.ones(n), 0, objective.guide)
        return Twins(objective, least(matrix[labels]))
    if kind in IMPURITIES:
        if weights is None:
            weights = rng.choice([1, 1, 1e9, 1e15, 1e-40], classes)[labels]
        objective = IMPURITIES[kind](labels.astype(np.uint8), classes, weights)
        return Twins(objective, _impurity(kind, exact(np.eye(classes)[labels] * weights[:, None])))
    if kind == "policy":
        rewards = targets(rng.integers(2, 4))
        return Twins(Rewards(rewards, weights), least(-rewards))
    if kind == "survival":
        events, times = rng.random(n) < 0.7, targets(1)[:, 0]
        exposures = nelson_aalen(events, places := np.unique_inverse(times)[1], weights)[places]
        return Twins(Hazards(events, exposures, weights), _deviance(events, exact(exposures), w))
    y = targets(rng.integers(2, 4) if kind == "outputs" else 1)
    values = exact(y)
    if kind in ("squared", "outputs"):
        sums, squares = values * w[:, None], (values * values).sum(axis=1) * w

        def squared(rows):
            return squares[rows].sum() - (sums[rows].sum(axis=0) ** 2).sum() / w[rows].sum()

        return Twins(SquaredError(y, weights), squared)
    if kind == "absolute":

        def absolute(rows):
            rows = rows[y[rows, 0].argsort()]
            middle = rows[np.argmax(2 * w[rows].cumsum() >= w[rows].sum())]
            return w[rows] @ abs(values[rows, 0] - values[middle, 0])

        return Twins(AbsoluteError(y, weights), absolute)
    guide, nonnegative = Guide(None, y, None), bool(rng.integers(2))
    if kind == "signed_sums":
        own = Additive(y, lambda sums: np.maximum(sums[:, 0], sums[:, 0].clip(-1, 1) ** 3 - 1))
        return Twins(
            own.bind(y, None, guide),
            lambda rows: max(total := values[rows].sum(), min(max(total, -1), 1) ** 3 - 1),
        )
    assert kind == "rows"
    own = RowFunction(lambda rows: float(np.ptp(y[rows])) * len(rows), nonnegative=nonnegative)
    return Twins(own.bind(y, None, guide), lambda rows: np.ptp(values[rows]) * len(rows))


def log(number):
    with localcontext(prec=120):
        return Fraction((Decimal(number.numerator) / number.denominator).ln())


def _impurity(kind, by_class):
    def cost(rows):
        totals = [each for each in by_class[rows].sum(axis=0) if each]
        loss = (lambda share: 1 - share) if kind == "brier" else (lambda share: -log(share))
        return sum(each * loss(each / sum(totals)) for each in totals)

    return cost


def _deviance(events, exposures, w):
    alone = -w * events * np.array([log(each) if each else 0 for each in exposures])

    def deviance(rows):
        seen = w[rows] @ events[rows]
        if not seen:
            return 0
        cost = alone[rows].sum() - seen * log(seen / (w[rows] @ exposures[rows]))
        return cost if cost > 1e-70 else 0

    return deviance
