"""The user's own objectives, and the others that are costed on the host."""

import math

import numpy as np
import pytest

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor, load
from gpuodt.estimators.fitting.training import open_rows, prepare_task
from gpuodt.estimators.tasks.classification import classification_task
from gpuodt.estimators.tasks.min_weight import impose_min_weight
from gpuodt.objectives import Additive, RowFunction
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.tasks import case, optimum

RNG = np.random.default_rng(0)
X, Y = RNG.random((60, 7)) < 0.5, RNG.normal(size=60)
COUNTS = np.column_stack([np.ones(60), Y])


def both_forms(cost, **options):
    """From a function of arrays of a leaf's rows and its sum of Y."""
    return [
        Additive(COUNTS, lambda sums: cost(*sums.T), **options),
        RowFunction(lambda rows: cost(np.float64(len(rows)), Y[rows].sum()), **options),
    ]


def fit(objective, depth=3, **parameters):
    return OptimalTreeRegressor(depth, objective=objective, **parameters).fit(X, Y)


def gain(n, total):
    return -total * total / n


class Broken(Exception):
    pass


@pytest.mark.parametrize("form", range(2))
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_an_exception_reaches_the_caller_and_leaves_the_earlier_fit(form, n_jobs):
    def cost(n, total):
        if np.any(n < 4):  # only deep in the search
            raise Broken
        return gain(n, total)

    model = fit("squared_error", 5, n_jobs=n_jobs)
    tree = model.tree_
    with pytest.raises(Broken):
        model.set_params(objective=both_forms(cost)[form]).fit(X, Y)
    assert model.tree_ is tree
    assert model.set_params(min_samples_leaf=4).fit(X, Y).result_.optimal


@pytest.mark.parametrize(
    ("cost", "nonnegative", "cause"),
    [
        (lambda n, total: np.where(n < 4, np.nan, 1.0 * n), False, "gave NaN"),
        (lambda n, total: np.where(n < 4, -np.inf, 1.0 * n), False, "gave -inf"),
        (lambda n, total: None, False, "one number for each leaf"),
        (lambda n, total: n * np.inf, False, "forbids a leaf of every tree"),
        (gain, True, "declared nonnegative"),
    ],
)
def test_a_wrong_cost_is_named(cost, nonnegative, cause):
    for objective in both_forms(cost, nonnegative=nonnegative):
        with pytest.raises(ValueError, match=cause):
            fit(objective)


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        (Additive(COUNTS[1:], np.sum), "one row for each"),
        (Additive(COUNTS * np.nan, np.sum), "finite numbers"),
        (Additive(COUNTS, 3), "must be a function"),
    ],
)
def test_a_wrong_definition_is_named(objective, cause):
    with pytest.raises(ValueError, match=cause):
        fit(objective)


def test_a_cost_that_changes_is_caught():
    rng = np.random.default_rng(0)
    with pytest.raises(RuntimeError, match="same cost each time"):
        fit(lambda rows: rng.random() * len(rows) ** 2)


@pytest.mark.parametrize("objective", ["absolute_error", *both_forms(gain)])
def test_the_host_serves_auto_and_cuda_is_refused(objective):
    assert fit(objective).result_.backend == "cpu"
    with pytest.raises(ValueError, match="cannot be used with the CUDA back end"):
        fit(objective, backend="cuda")


@pytest.mark.parametrize("objective", both_forms(gain))
def test_a_checkpoint_is_refused(objective, tmp_path):
    with pytest.raises(ValueError, match="cannot be used with a checkpoint"):
        fit(objective, checkpoint=tmp_path / "search.npz")


@pytest.mark.parametrize("objective", both_forms(gain))
def test_an_undeclared_bound_is_minus_infinity_also_in_the_file(objective, tmp_path):
    model = OptimalTreeRegressor(6, objective=objective, time_limit=3)
    model._clock = FakeClock()
    result = model.fit(X, Y).result_
    assert (result.status, result.lower_bound, result.gap) == ("time_limit", -math.inf, math.inf)
    model.save(tmp_path / "model.json")
    assert "Infinity" not in (tmp_path / "model.json").read_text()
    assert load(tmp_path / "model.json").result_ == result


@pytest.mark.parametrize("form", range(2))
@pytest.mark.parametrize(
    "cost",
    [
        # The optimum needs leaves far dearer, or far cheaper, than those of any one split.
        lambda n, total: np.where(n > 12, np.where(n > 59, np.inf, 1e9 * n), 1e7 + total**2),
        lambda n, total: np.where(n > 59, np.inf, np.where(n > 30, 1e9 * (40 + total), total**2)),
        lambda n, total: np.where(n < 12, -1e9 * total, total),
        lambda n, total: np.where(total < 0, 1e30, np.sin(n)) * (n < 60),
    ],
)
def test_costs_of_very_different_sizes(cost, form):
    for depth in (1, 3):
        result = fit(both_forms(cost)[form], depth, min_samples_leaf=2).result_
        best = naive.least_cost(X, lambda r: float(cost(len(r), Y[r].sum())), depth, 2, 0, None)
        assert result.optimal
        assert result.objective == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("kind", ["weights", "costs", "balanced"])
@pytest.mark.parametrize("fraction", [0.1, 0.3])
def test_a_least_weight_in_each_leaf(kind, fraction):
    each = case(kind, 4)
    weights = each.weights
    if kind == "balanced":
        weights = weights / np.array([weights[each.y == label].sum() for label in each.y])

    class Floored(OptimalTreeClassifier):
        def _prepare(self, X, y, sample_weight, settings):
            task = classification_task(self, y, sample_weight, len(X))
            impose_min_weight(task, fraction)
            return prepare_task(*open_rows(X), task, settings)

    def cost(rows):
        return each.cost(rows) if weights @ rows >= fraction * weights.sum() else np.inf

    model = each._replace(model=Floored(**each.model.get_params())).fit(max_depth=3)
    assert model.result_.objective == pytest.approx(optimum(each._replace(cost=cost), 3))
