"""Constraints, metrics, fronts and the k best trees, against enumeration."""

import itertools

import numpy as np
import pytest

from gpuodt import InfeasibleError
from gpuodt import constraints as c
from gpuodt.objectives import Metric
from tests.support import objectives, queries
from tests.support.queries import check_fit, random_case

ON_PATHS = [
    "path",
    "charge",
    "anonymity",
    "diversity",
    "forbidden",
    "root",
    "apart",
    "below",
    "own",
]
KINDS = [*ON_PATHS, "significance", "mean", "parity", "opportunity"]
METRICS = ["f1", "mcc", Metric(queries.g_mean), Metric(queries.worst_recall)]


def seeds(backend, count):
    """Each back end has seeds of its own. The emulator is slow, and gets fewer."""
    first = 1000 * ["numpy", "cpu", "cuda"].index(backend)
    return range(first, first + (count if backend != "cuda" else max(2, count // 5)))


@pytest.mark.parametrize("kind", KINDS)
def test_each_constraint(kind, backend):
    cases = [random_case(seed, [kind], (2, 3, 1, 4)) for seed in seeds(backend, 8)]
    assert sum(check_fit(case, backend=backend) for case in cases)


def test_mixes_of_constraints(backend):
    feasible = [check_fit(random_case(s, KINDS), backend=backend) for s in seeds(backend, 60)]
    assert any(feasible)
    assert backend == "cuda" or not all(feasible)


def test_constraints_on_regression_and_policies(backend):
    for seed in seeds(backend, 24):
        case = random_case(seed, [*ON_PATHS, "mean"], (2, 3), tasks=("values", "rewards"))
        check_fit(case, backend=backend)


@pytest.mark.parametrize("objective", ["brier", "log_loss"])
def test_constraints_on_a_score_of_the_shares(objective):
    for seed in range(16):
        case = random_case(seed, [*KINDS, "parity", "opportunity", "own"], (2, 3), coupled=True)
        case.parameters["objective"] = objective
        case.cost = objectives.impurity(objective, case.y, case.w)
        check_fit(case, backend="cpu")
        if seed % 4 == 0 and not case.of(c.Fairness):
            check_fairness_front(case, backend="cpu")


@pytest.mark.parametrize("kinds", [["apart", "below", "significance", "path"], ["parity"]])
def test_constraints_past_the_blocks(kinds):
    for seed in range(3):
        check_fit(random_case(seed, kinds, (5,)), backend="cpu")


def test_sweeps_in_parts_and_threads(tiny_batches):
    for seed in range(8):
        check_fit(random_case(seed, KINDS, (4, 3)), backend="cpu", n_jobs=2)


def test_listing_in_small_pieces(monkeypatch):
    from gpuodt.methods.queries import joins, listing

    monkeypatch.setattr(joins, "PAIRS", 3)
    monkeypatch.setattr(joins, "_ALLOWANCE", 1)
    monkeypatch.setattr(listing, "_BRANCHES", 2)
    monkeypatch.setattr(listing, "_HELD_FOR_EACH", 0)
    for seed in range(16):
        check_fit(random_case(seed, KINDS, (2, 3)), backend="cpu")


@pytest.mark.parametrize("metric", METRICS, ids=["f1", "mcc", "g_mean", "worst_recall"])
def test_metrics(metric, backend):
    for seed in seeds(backend, 10):
        case = random_case(seed, KINDS * (seed % 3 == 2), (2, 3, 1, 2, 4), metric)
        check_fit(case, backend=backend)


def check_best_trees(case, k, within, **parameters):
    values = np.sort(queries.objectives(case, queries.sums(case, listing=True)))
    values = values[values < np.inf]
    found = case.model(**parameters).best_trees(*case.data, k=k, within=within)
    if not len(values):
        with pytest.raises(InfeasibleError):
            list(found)
        return
    values = values[values <= values[0] + (np.inf if within is None else within + 1e-9)][:k]
    models = list(found)
    assert [model.result_.objective for model in models] == pytest.approx(values, abs=1e-7), case
    assert len({model.export_text() for model in models}) == len(models)
    assert found.cut_short is None
    for name, count in found.column_counts.items():
        assert count == sum(int(name[1:]) in model.tree_.used_columns for model in models)


# Under the constraints that name columns, tests that part a node's rows alike all count.
UNNAMED = ["anonymity", "diversity", "forbidden", "significance", "parity", "opportunity"]


def listed_case(seed):
    style = seed // 2 % 4
    if style == 3:
        return random_case(seed, [], (2,), METRICS[seed // 8 % 4])
    if style == 2:
        return random_case(seed, UNNAMED, (2,))
    return random_case(seed, [], (2, 3), tasks=("classes", "values", "rewards"), coupled=True)


def test_the_k_best(backend):
    for seed in seeds(backend, 24):
        k, within = [(5, None), (40, None), (60, 1.0)][seed % 3]
        check_best_trees(listed_case(seed), k, within, backend=backend)


def check_pareto_front(case, **parameters):
    case.parameters.pop("cost_matrix", None)
    found = queries.sums(case, mistakes=True)
    found = found[queries.objectives(case, found) < np.inf]
    if not len(found):
        return
    front = case.model(**parameters).pareto_front(*case.data)
    points = np.column_stack([front.false_positives, front.false_negatives])
    assert front.complete
    assert points == pytest.approx(queries.undominated(*found.T[[queries.FP, queries.FN]])), case
    for model, point in zip(front, points, strict=True):
        wrong = model.predict(case.X) != case.y
        assert [case.w @ (wrong & (case.y == label)) for label in (0, 1)] == pytest.approx(point)


def test_the_front_of_mistakes(backend, monkeypatch):
    for seed in seeds(backend, 10):
        monkeypatch.setattr("gpuodt.methods.queries.fronts._FEW_STUMPS", seed // 2 % 2 * 1e9)
        case = random_case(seed, KINDS * (seed % 3 == 2), (2, 3), coupled=True)
        check_pareto_front(case, backend=backend)


def check_fairness_front(case, **parameters):
    case.constraints = [c.DemographicParity(0), *case.constraints]
    found = queries.sums(case)
    expected = queries.undominated(queries.gaps(case, found)[0], queries.objectives(case, found))
    if not len(expected):
        return
    front = case.model(**parameters).fairness_front(*case.data)
    assert front.complete
    assert np.column_stack([front.gap, front.objective]) == pytest.approx(expected, abs=1e-8), case
    for model, gap in zip(front, front.gap, strict=True):
        rates = [model.predict(case.X)[case.X[:, 0] == value].mean() for value in (0, 1)]
        assert abs(rates[0] - rates[1]) == pytest.approx(gap)


def test_no_labelling_beats_the_floor_of_its_disparity():
    from gpuodt.methods.queries.parity import least_costs
    from gpuodt.methods.queries.rules import Term

    labellings = np.array(list(itertools.product(range(3), repeat=8)))
    for seed in range(6):
        rng = np.random.default_rng(seed)
        groups, costs = np.append([0, 1], rng.integers(3, size=6)), rng.random((3, 8))
        by_row = np.array([(groups == 1).sum(), -(groups == 0).sum(), 0.0])[groups]
        floor = least_costs(Term(0, 0, 1, 1, label=1, by_row=by_row), costs)
        amounts = np.abs((labellings == 1) @ by_row)
        totals, limits = costs[labellings, np.arange(8)].sum(axis=1), np.arange(12.0)
        best = np.array([totals[amounts <= limit].min() for limit in limits])
        assert (floor(limits) <= best).all()
        assert floor(limits)[0] == pytest.approx(best[0])


def test_the_front_of_fairness(backend, monkeypatch):
    monkeypatch.setattr("gpuodt.methods.queries.windows._FEW_PAIRS", 0)
    for seed in seeds(backend, 8):
        case = random_case(seed, ON_PATHS * (seed % 2), (2, 3, 2), coupled=True)
        check_fairness_front(case, backend=backend)
