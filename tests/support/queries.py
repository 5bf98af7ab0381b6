"""Seeded queries on 0/1 tables, and their answers by enumerating all trees and leaf labels."""

import warnings
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from gpuodt import OptimalPolicyTree, OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt import constraints as c
from gpuodt.objectives import Metric
from tests.support.problems import random_table

# What a tree adds up to. Then come, for each fairness constraint, the favoured of both groups.
LEAVES, LOSS, FP, FN, PAID, FAVOURED = range(6)


class Listed(NamedTuple):
    value: float
    leaves: int
    columns: set
    predictions: np.ndarray


def g_mean(tp, fp, fn, tn):
    return np.sqrt(tp / (tp + fn) * tn / (tn + fp))


def worst_recall(tp, fp, fn, tn):
    """Its optimum often lies inside the convex hull."""
    return np.minimum(tp / (tp + fn), tn / (tn + fp))


def _f1(tp, fp, fn, tn):
    return tp / (tp + (fp + fn) / 2)


def _mcc(tp, fp, fn, tn):
    product = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return np.where(product > 1e-9, (tp * tn - fp * fn) / np.sqrt(product.clip(1e-9)), 0)


def no_lopsided_leaf(leaf):
    """Not monotone: a leaf may be refused where its parts are not."""
    return leaf.n_rows % 5 != 3 or sum(step.answer for step in leaf.path) == 2


def ones_need_a_yes(leaf):
    return leaf.prediction != 1 or any(step.answer and step.column != "x1" for step in leaf.path)


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    task: str
    parameters: dict
    weights: np.ndarray | None = None
    constraints: list = field(default_factory=list)
    cost: object = None  # of a leaf from a mask of its rows, in place of the task's

    def model(self, **more):
        kind = {"values": OptimalTreeRegressor, "rewards": OptimalPolicyTree}
        model = kind.get(self.task, OptimalTreeClassifier)
        return model(**self.parameters | {"constraints": self.constraints, "n_jobs": 1} | more)

    @property
    def data(self):
        return self.X, self.y, self.weights

    def of(self, kind):
        return [each for each in self.constraints if isinstance(each, kind)]

    @property
    def score(self):
        objective = self.parameters.get("objective")
        if isinstance(objective, Metric):
            return objective.score
        return {"f1": _f1, "mcc": _mcc}.get(str(objective))

    @property
    def w(self):
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def groups(self, fairness):
        counted = (self.y == 1) | isinstance(fairness, c.DemographicParity)
        return [counted & (self.X[:, fairness.column] == value) for value in (False, True)]


def random_case(seed, kinds, depths=(1, 2, 2, 3), metric=None, tasks=("classes",), coupled=False):
    """`kinds` of constraints are drawn from; coupled cases are small enough to keep all sums."""
    rng = np.random.default_rng(seed)
    depth, task = depths[seed % len(depths)], rng.choice(tasks)
    drawn = [kinds[at] for at in rng.integers(len(kinds), size=rng.integers(1, 4))] if kinds else []
    coupled = coupled or metric or {"parity", "opportunity", "mean"} & set(drawn)
    n_rows = rng.choice(
        [9, 14] if coupled and depth > 3 else [12, 25] if coupled else [14, 40, 130]
    )
    n_columns = rng.integers(3, 5 if coupled or depth > 3 else 7) + (depth > 4) * 2
    n_classes = 2 if coupled else rng.choice([2, 2, 3])
    X, y = random_table(rng, n_rows, n_columns, n_classes)
    X[:2], y[:2], y[2 : n_classes + 1] = [[False], [True]], 1, [0, 2][: n_classes - 1]
    parameters = {
        "max_depth": depth,
        "min_samples_leaf": int(rng.choice([1, 1, 2, 3])),
        "split_penalty": float(rng.choice([0, 0, 0.01, 0.05] if metric else [0, 0, 0.1, 1])),
        "max_leaf_nodes": int(rng.integers(2, 8)) if rng.random() < 0.25 else None,
    }
    weights = [None, None, rng.integers(1, 4, n_rows), rng.random(n_rows) + 0.1][rng.integers(4)]
    if metric:
        parameters["objective"] = metric
    elif task == "values":
        y = y + rng.normal(size=n_rows)
    elif task == "rewards":
        y = rng.normal(size=(n_rows, 3)) + np.eye(3)[y]
    elif rng.random() < 0.2:
        parameters["cost_matrix"] = rng.integers(1, 5, (n_classes,) * 2) * (1 - np.eye(n_classes))
    # One of each kind, and of both kinds of charge, keeps the enumeration simple.
    made = (_constraint(rng, kind, n_columns, metric) for kind in drawn)
    constraints = list({type(each): each for each in made}.values())
    return Case(X, y, task, parameters, weights, constraints)


def _constraint(rng, kind, n_columns, metric):
    first, second, third = rng.permutation(n_columns)[:3].tolist()
    prices = (rng.integers(0, 4, n_columns) / 10).tolist()
    penalty = float(rng.choice([0.5, 3, 20])) / (20 if metric else 1)
    if kind in ("parity", "opportunity"):
        limits = {"tolerance": float(rng.choice([0, 0.02, 0.1, 0.25])), "penalty": penalty}
        limits = [limits, *({name: limits[name]} for name in ("tolerance",) * 3 + ("penalty",))]
        fairness = c.DemographicParity if kind == "parity" else c.EqualOpportunity
        return fairness(first, exclude=rng.random() < 0.3, **limits[rng.integers(5)])
    return {
        "path": c.ColumnCosts(prices, max_path=int(rng.integers(6)) / 10),
        "mean": c.ColumnCosts(prices, max_mean=int(rng.integers(8)) / 20),
        "charge": c.ColumnCosts(dict(enumerate(prices)), penalty=penalty),
        "anonymity": c.KAnonymity(int(rng.integers(1, 7))),
        "diversity": c.LDiversity(first, 2, exclude=rng.random() < 0.5),
        "significance": c.Significance(float(rng.choice([0.05, 0.3, 0.7]))),
        "forbidden": c.ForbiddenColumns([first, second][: rng.integers(1, 3)]),
        "root": c.FixedRoot(first),
        "apart": c.Apart([first, second, third][: rng.integers(2, 4)]),
        "below": c.OnlyBelow(first, second),
        "own": c.Predicate([no_lopsided_leaf, ones_need_a_yes][rng.integers(2)]),
    }[kind]


def sums(case, listing=False, mistakes=False):
    """A row for each different tree, or without `listing` for each different sum."""
    mistakes = mistakes or case.score is not None
    free = case.task == "classes" and bool(mistakes or case.of(c.Fairness | c.Predicate))
    limit = case.parameters["max_leaf_nodes"] or np.inf
    width = FAVOURED + 2 * len(case.of(c.Fairness))
    coupled = mistakes or case.of(c.Fairness | c.ColumnCosts)

    def trees(path, rows, depth):
        leaves = dict(_leaves(case, path, rows, free, mistakes))
        found = [np.array(list(leaves.values())).reshape(-1, width)]
        labels = list(leaves)
        for column in _columns(case, path, rows, listing) if depth else ():
            sides = [
                trees([*path, (column, side)], rows & (case.X[:, column] == side), depth - 1)
                for side in (False, True)
            ]
            (no, no_labels), (yes, yes_labels) = sides
            pairs = no[:, None] + yes[None]
            if not any(column == above for above, _ in path):
                pairs[..., PAID] += rows.sum() * sum(_prices(case)[column : column + 1])
            keep = pairs[..., LEAVES] <= limit
            for label in set(no_labels) & set(yes_labels) - {None} if listing else ():
                if _may_be_leaf(case, path, rows, label):
                    keep[no_labels.index(label), yes_labels.index(label)] = False
            found.append(pairs[keep])
        found = np.concatenate(found)
        if not listing:
            found = found[np.unique(found.round(9), axis=0, return_index=True)[1]]
        if not (listing or coupled):  # sorted, so each size begins with its least loss
            found = found[np.unique(found[:, LEAVES], return_index=True)[1]]
        return found, labels

    return trees([], np.ones(len(case.y), bool), case.parameters["max_depth"])[0]


def every_tree(case):
    """Each different tree, from the best up."""
    free = case.task == "classes" and bool(case.score or case.of(c.Fairness | c.Predicate))
    limit = case.parameters["max_leaf_nodes"] or np.inf
    is_named = any(_prices(case)) or case.of(c.FixedRoot | c.Apart | c.OnlyBelow | c.Predicate)

    def trees(path, rows, depth):
        leaves = _leaves(case, path, rows, free, case.score is not None)
        found = [(np.array(own, float), set(), rows * (k or 0), k) for k, own in leaves]
        for column in _columns(case, path, rows, not is_named) if depth else ():
            sides = [
                trees([*path, (column, side)], rows & (case.X[:, column] == side), depth - 1)
                for side in (False, True)
            ]
            paid = sum(_prices(case)[column : column + 1]) * all(column != at for at, _ in path)
            for no, yes in product(*sides):
                total = no[0] + yes[0]
                total[PAID] += rows.sum() * paid
                is_idle = no[3] == yes[3] is not None and _may_be_leaf(case, path, rows, no[3])
                if total[LEAVES] <= limit and not is_idle:
                    found.append((total, no[1] | yes[1] | {column}, no[2] + yes[2], None))
        return found

    found = trees([], np.ones(len(case.y), bool), case.parameters["max_depth"])
    values = objectives(case, np.array([tree[0] for tree in found])) if found else []
    listed = [
        Listed(value, int(tree[0][LEAVES]), tree[1], tree[2])
        for value, tree in zip(values, found, strict=True)
    ]
    return sorted((tree for tree in listed if tree.value < np.inf), key=lambda tree: tree.value)


def _prices(case):
    for each in case.of(c.ColumnCosts):
        return list(each.prices.values() if isinstance(each.prices, dict) else each.prices)
    return []


def _leaves(case, path, rows, free, mistakes):
    y, w = case.y[rows], case.w[rows]
    if case.cost and case.task == "classes":  # a score of the shares, so no label is free
        costs = case.parameters.get("cost_matrix", 1 - np.eye(case.y.max() + 1))
        losses = {int((w @ costs[y]).round(9).argmin()): case.cost(rows)}
    elif case.cost:
        losses = {None: case.cost(rows)}
    elif case.task == "values":
        losses = {None: w @ (y - np.average(y, weights=w)) ** 2}
    elif case.task == "rewards":
        losses = dict(enumerate(-w @ y))
    else:
        costs = case.parameters.get("cost_matrix", 1 - np.eye(case.y.max() + 1))
        losses = dict(enumerate(w @ costs[y]))
    for label in losses if free else [min(losses, key=lambda label: round(losses[label], 9))]:
        if _may_be_leaf(case, path, rows, label):
            wrong = [losses[label] * mistakes * (label == said) for said in (1, 0)]
            groups = [group for each in case.of(c.Fairness) for group in case.groups(each)]
            favoured = [(group & rows).sum() * (label == 1) for group in groups]
            yield label, [1, losses[label], *wrong, 0, *favoured]


def _may_be_leaf(case, path, rows, label):
    steps = tuple(c.Step(f"x{column}", None, answer) for column, answer in path)
    leaf = c.Leaf(steps, rows.sum(), None, label if case.task == "classes" else None, None)
    return (
        all(rows.sum() >= each.k for each in case.of(c.KAnonymity))
        and all(len(set(case.X[rows, e.column])) >= e.distinct for e in case.of(c.LDiversity))
        and all(each.function(leaf) for each in case.of(c.Predicate))
        and case.w @ rows >= case.parameters.get("min_weight_fraction_leaf", 0) * case.w.sum()
        and bool(path or not case.of(c.FixedRoot))
    )


def _columns(case, path, rows, listing):
    """The columns that may split here. A listing takes one of those that part the rows alike."""
    above, seen = [column for column, _ in path], set()
    barred = {each.column for each in case.of(c.Fairness | c.LDiversity) if each.exclude}
    barred.update(*(each.columns for each in case.of(c.ForbiddenColumns)))
    for column, values in enumerate(case.X[rows].T):
        with_it = {*above, column}
        paid = sum(Fraction(str(p)) for at, p in enumerate(_prices(case)) if at in with_it)
        if (
            column in barred
            or min(values.sum(), (~values).sum()) < case.parameters["min_samples_leaf"]
            or (listing and (values ^ values[0]).tobytes() in seen)
            or any(not path and column != each.column for each in case.of(c.FixedRoot))
            or any(len(with_it & set(each.columns)) > 1 for each in case.of(c.Apart))
            or any(e.column == column and e.ancestor not in above for e in case.of(c.OnlyBelow))
            or any(paid > Fraction(str(e.max_path)) for e in case.of(c.ColumnCosts) if _caps(e))
            or any(_p_value(values, case.y[rows]) > e.level for e in case.of(c.Significance))
        ):
            continue
        seen.add((values ^ values[0]).tobytes())
        yield column


def _caps(costs):
    return costs.max_path is not None


def _p_value(values, y):
    seen = np.array([[((values == v) & (y == k)).sum() for k in set(y)] for v in (0, 1)])
    expected = np.outer(seen.sum(1), seen.sum(0)) / len(y)
    return chi2.sf(((seen - expected) ** 2 / expected).sum(), len(seen.T) - 1) if np.ptp(y) else 1


def gaps(case, found):
    """[constraint, tree]"""
    sizes = [group.sum() for each in case.of(c.Fairness) for group in case.groups(each)]
    rates = (found[:, FAVOURED:] / np.array(sizes)).T
    return np.abs(rates[::2] - rates[1::2])


def objectives(case, found):
    """Infinite where a limit on the whole tree is broken."""
    values = found[:, LOSS].copy()
    if case.score:
        positives, negatives = (case.w[case.y == label].sum() for label in (1, 0))
        fp, fn = found[:, FP], found[:, FN]
        rest = [np.where(n > 1e-9, n, 0) for n in (positives - fn, negatives - fp)]
        values = 1 - case.score(rest[0], fp, fn, rest[1])
    values += case.parameters["split_penalty"] * (found[:, LEAVES] - 1)
    amounts = zip(case.of(c.Fairness), gaps(case, found), strict=True)
    terms = [(gap, each.tolerance, each.penalty) for each, gap in amounts]
    terms += [(found[:, PAID] / len(case.y), e.max_mean, e.penalty) for e in case.of(c.ColumnCosts)]
    for amount, limit, penalty in terms:
        values += (penalty or 0) * amount
        values[amount > (np.inf if limit is None else limit + 1e-12)] = np.inf
    return values


def optimum(case):
    return objectives(case, sums(case)).min(initial=np.inf)


def undominated(x, y):
    points = sorted(set(zip(x.round(9).tolist(), y.round(9).tolist(), strict=True)))
    front = []
    for point in points:
        if point[1] < (front[-1][1] if front else np.inf):
            front.append(point)
    return np.array(front).reshape(-1, 2)


def check_fit(case, **parameters):
    """Whether the case was feasible."""
    from gpuodt import InfeasibleError

    expected = optimum(case)
    try:
        with warnings.catch_warnings(action="error"):
            result = case.model(**parameters).fit(*case.data).result_
    except InfeasibleError:
        assert expected == np.inf, case
        return False
    assert result.optimal, case
    assert abs(result.objective - expected) < 1e-7, (result.objective, expected, case)
    return True
