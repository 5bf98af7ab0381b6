"""Every pair of features equals exhaustive search, or is refused with the table's reason."""

import re
import runpy
from contextlib import ExitStack
from functools import cache
from itertools import combinations

import numpy as np
import pytest

import gpuodt
from gpuodt import constraints as c
from gpuodt.objectives import Additive, Metric
from gpuodt.search import capabilities
from gpuodt.search.capabilities import Feature as F
from gpuodt.search.capabilities import obstacle
from tests import ROOT
from tests.methods import test_forest as forests
from tests.support import objectives, queries

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

_rng = np.random.default_rng(11)
X = np.column_stack([_rng.integers(2, size=(18, 2)), _rng.integers(4, size=18)]).astype(float)
TESTS = np.column_stack([X[:, :2] == 1, X[:, 2:] <= [0, 1, 2]])  # constraints name the first two
VALUES = X[:, 0] + X[:, 1] * (X[:, 2] > 1) + X[:, 2] / 3 + _rng.normal(0, 0.7, 18)
LABELS = (np.median(VALUES) + 0.2 < VALUES).astype(int)
REWARDS = np.column_stack([VALUES, np.full(18, VALUES.mean())])
TIMES, EVENTS = np.exp(VALUES), _rng.random(18) < 0.8
HAZARD = np.array([sum(1 / (t <= TIMES).sum() for t in TIMES[EVENTS] if t <= u) for u in TIMES])


def absolute_error(rows):
    return np.abs(VALUES[rows] - np.median(VALUES[rows])).sum()


def deviance(rows):
    seen = rows & EVENTS
    return -np.log(seen.sum() / HAZARD[rows].sum() * HAZARD[seen]).sum() if seen.any() else 0.0


def impurity(sums):
    """It equals the squared error of the labels."""
    return sums[..., 0] * sums[..., 1] / sums.sum(axis=-1)


TREE = gpuodt.OptimalTreeClassifier
# The estimator, its targets and its parameters; then the task and the leaf cost of the oracle.
OBJECTIVES = {
    F.ERRORS: (TREE, LABELS, {}, "classes", None),
    F.BALANCED: (TREE, LABELS, {"objective": "balanced_accuracy"}, "classes", None),
    F.BRIER: (TREE, LABELS, {"objective": "brier"}, "classes", None),
    F.LOG_LOSS: (TREE, LABELS, {"objective": "log_loss"}, "classes", None),
    F.F1: (TREE, LABELS, {"objective": "f1"}, "classes", None),
    F.MCC: (TREE, LABELS, {"objective": "mcc"}, "classes", None),
    F.METRIC: (TREE, LABELS, {"objective": Metric(queries.worst_recall)}, "classes", None),
    F.OWN: (TREE, LABELS, {"objective": Additive(np.eye(2)[LABELS], impurity)}, "values", None),
    F.SQUARED_ERROR: (gpuodt.OptimalTreeRegressor, VALUES, {}, "values", None),
    F.ABSOLUTE_ERROR: (
        *(gpuodt.OptimalTreeRegressor, VALUES, {"objective": "absolute_error"}),
        *("values", absolute_error),
    ),
    F.SURVIVAL: (gpuodt.OptimalSurvivalTree, np.c_[EVENTS, TIMES], {}, "values", deviance),
    F.REWARDS: (gpuodt.OptimalPolicyTree, REWARDS, {}, "rewards", None),
    F.FOREST: (gpuodt.OptimalForestClassifier, LABELS, {"max_estimators": None}, "classes", None),
}
# Those named by text are normalised into something that combines with everything.
CONSTRAINTS = {
    F.FAIRNESS: c.DemographicParity(0, 0.1, exclude=False),
    F.COLUMN_COSTS: c.ColumnCosts({0: 0.2, 1: 0.3}, max_path=0.4),
    F.L_DIVERSITY: c.LDiversity(1, 2),
    F.SIGNIFICANCE: c.Significance(0.1),
    F.FIXED_ROOT: c.FixedRoot(0),
    F.APART: c.Apart([0, 1]),
    F.ONLY_BELOW: c.OnlyBelow(1, 0),
    F.PREDICATE: c.Predicate(lambda leaf: leaf.n_rows % 4 != 3),
    "KAnonymity": c.KAnonymity(4),
    "ForbiddenColumns": c.ForbiddenColumns([0]),
}
LIMITS = {
    F.CLASS_WEIGHT: {"class_weight": {0: 1, 1: 2.3}},
    F.COST_MATRIX: {"cost_matrix": np.array([[0, 3], [1.7, 0]])},
    F.MIN_WEIGHT: {"min_weight_fraction_leaf": 0.21},
    F.MONOTONIC_CST: {"monotonic_cst": [0, 0, 0]},  # `test_monotone.py` has those that bind
    "sizes": {"min_samples_leaf": 2, "max_leaf_nodes": 3, "split_penalty": 0.03},
}
MEANS = {
    F.EXPERT: {"expert": {"block_depth": 1}},
    F.EVERY_THRESHOLD: {},
    F.CHECKPOINT: {"checkpoint": "search.npz"},
    F.CLIENT: {"client": (np.random.default_rng(0), 2)},
    F.CUDA: {"backend": "cuda"},
    F.DEVICES: {"devices": [0]},
}
QUERIES = [F.SIZE_FRONTIER, F.BEST_TREES, F.PARETO_FRONT, F.FAIRNESS_FRONT]
IN_THE_SEARCH = [F.MANY_CHOICES, F.SIMILARITY, F.RELAXATION, F.SUBTREE_SEARCH, F.LATTICE]
CHOSEN_BY_USERS = [*OBJECTIVES, *CONSTRAINTS, *LIMITS, *MEANS, *QUERIES]


def name_of(feature):
    return getattr(feature, "name", feature).lower()


def request_of(features):
    """The estimator's class, targets and parameters."""
    objective = next((each for each in features if each in OBJECTIVES), F.ERRORS)
    kind, y, parameters, *_ = OBJECTIVES[objective]
    for each in features:
        parameters = parameters | (LIMITS | MEANS).get(each, {})
    if listed := [CONSTRAINTS[each] for each in features if each in CONSTRAINTS]:
        parameters = parameters | {"constraints": listed}
    return kind, y, parameters


def can_be_asked(features):
    kind, _, parameters = request_of(features)
    return (
        all(sum(each in group for each in features) < 2 for group in (OBJECTIVES, QUERIES))
        and parameters.keys() <= set(kind._get_param_names())
        and all(hasattr(kind, name_of(each)) for each in features if each in QUERIES)
    )


def with_implied(pair):
    return (*pair, F.FAIRNESS) if F.FAIRNESS_FRONT in pair and F.FAIRNESS not in pair else pair


PAIRS = list(filter(can_be_asked, map(with_implied, combinations(CHOSEN_BY_USERS, 2))))


@cache
def exhaustive(features, with_mistakes):
    """The problem for `queries`, and the sums of all its trees."""
    objective = next((each for each in features if each in OBJECTIVES), F.ERRORS)
    _, y, parameters = request_of(features)
    weights = np.array([1, 2.3])[LABELS] if F.CLASS_WEIGHT in features else None
    if objective is F.BALANCED:
        weights = 0.5 / np.bincount(LABELS)[LABELS]
    limits = {"max_depth": 2, "min_samples_leaf": 1, "split_penalty": 0, "max_leaf_nodes": None}
    task, cost = OBJECTIVES[objective][3:]
    if objective in (F.BRIER, F.LOG_LOSS) and not with_mistakes:
        w = np.ones(len(y)) if weights is None else weights
        cost = objectives.impurity(name_of(objective), y, w)
    listed = parameters.get("constraints", [])
    case = queries.Case(TESTS, y, task, limits | parameters, weights, listed, cost)
    return case, queries.sums(case, mistakes=with_mistakes)


def answer(model, y, query):
    """The least objective, or the points of a Pareto front."""
    if query is None:
        return model.fit(X, y).result_.objective
    found = getattr(model, name_of(query))(X, y, **{"k": 1} if query is F.BEST_TREES else {})
    if query is F.PARETO_FRONT:
        return np.c_[found.false_positives, found.false_negatives]
    if query is F.FAIRNESS_FRONT:
        return found.objective[found.gap <= CONSTRAINTS[F.FAIRNESS].tolerance].min(initial=np.inf)
    return (found.objectives if query is F.BEST_TREES else found.objective).min()


def check_forest(model, features):
    case, _ = exhaustive(features, False)
    fraction, w = model.min_weight_fraction_leaf, case.w
    ballots = forests.every_ballot(TESTS, 2, lambda rows: w @ rows > fraction * w.sum())
    result = model.fit(X, LABELS).result_
    columns = forests.margins(np.eye(2)[ballots], LABELS)
    best = forests.soft_margin(columns, w / w.sum(), result.regularization)
    assert result.objective == pytest.approx(-best, abs=1e-6)


@pytest.fixture
def means(features, monkeypatch, tmp_path):
    with ExitStack() as stack:
        monkeypatch.chdir(tmp_path)
        if F.EVERY_THRESHOLD in features:
            monkeypatch.setattr("gpuodt.data.selection.MAX_TESTS", 2)  # this table is past that
        if F.CLIENT in features:
            pytest.importorskip("distributed")
            from tests.support.cluster import ShuffledLink, send_everything

            monkeypatch.setattr("gpuodt.search.executors.dask.opening.Link", ShuffledLink)
            send_everything(monkeypatch)
        if F.CUDA in features:
            from tests.emulator import cuda_for_tests

            stack.enter_context(cuda_for_tests())
        yield


@pytest.mark.filterwarnings("ignore:The forest has no positive margin")
@pytest.mark.usefixtures("means")
@pytest.mark.parametrize("features", PAIRS, ids=lambda pair: "-".join(map(name_of, pair)))
def test_a_pair_is_exact_or_refused_with_its_reason(features):
    kind, y, parameters = request_of(features)
    model = kind(2, **{"max_thresholds": None, "backend": "cpu", "n_jobs": 1} | parameters)
    query = next((each for each in features if each in QUERIES), None)
    used = [e for e in features if isinstance(e, F) and not (query and e is F.CHECKPOINT)]
    reasons = [obstacle(wanted, [other]) for wanted in used for other in used]
    if any(reasons):
        with pytest.raises(ValueError, match="|".join(map(re.escape, filter(None, reasons)))):
            answer(model, y, query)
        return
    problem = tuple(each for each in features if each not in MEANS and each not in QUERIES)
    if F.FOREST in features:
        return check_forest(model, problem)
    case, sums = exhaustive(problem, query is F.PARETO_FRONT)
    values = queries.objectives(case, sums)
    expected = values.min(initial=np.inf)
    if query is F.PARETO_FRONT and expected < np.inf:
        expected = queries.undominated(*sums[values < np.inf][:, [queries.FP, queries.FN]].T)
    try:
        found = answer(model, y, query)
    except gpuodt.InfeasibleError:
        found = np.inf
    assert found == pytest.approx(expected, abs=1e-7)


def test_every_feature_has_an_example():
    assert set(F) <= {*IN_THE_SEARCH, *(each for pair in PAIRS for each in pair)}


@pytest.mark.parametrize("feature", [*OBJECTIVES, F.MIN_WEIGHT, F.MANY_CHOICES], ids=name_of)
@pytest.mark.filterwarnings("ignore:The forest has no positive margin")
def test_the_search_uses_the_bounds_that_the_table_allows(feature, monkeypatch):
    from gpuodt.search.frames.binary.space import BinarySpace

    seen, root = [], BinarySpace.root
    monkeypatch.setattr(BinarySpace, "root", lambda s: seen.append(s.bounds_off) or root(s))
    kind, y, parameters = request_of([feature])
    kind(1, backend="numpy", **parameters).fit(X, X[:, 2] if feature is F.MANY_CHOICES else y)
    unsound = {name_of(b) for b in (F.SIMILARITY, F.RELAXATION) if obstacle(b, [feature])}
    assert set(seen) == {frozenset(unsound)}


def test_no_feature_rules_itself_out():
    for feature in F:
        capabilities.check([feature])
        assert not obstacle(feature, [feature])


def test_the_manual_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "combinations.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run that script."
