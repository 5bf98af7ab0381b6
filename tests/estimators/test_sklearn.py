"""The estimators as parts of scikit-learn."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from gpuodt import (
    OptimalForestClassifier,
    OptimalTreeClassifier,
    OptimalTreeClassifierCV,
    OptimalTreeClustering,
    OptimalTreeRegressor,
    OptimalTreeRegressorCV,
)


@pytest.fixture(scope="module")
def cancer():
    return load_breast_cancer(return_X_y=True, as_frame=True)


def small_tree():
    return OptimalTreeClassifier(2, max_thresholds=4, backend="numpy")


@parametrize_with_checks(
    [
        OptimalTreeClassifier(),
        OptimalTreeClassifierCV(2, cv=2, max_thresholds=8, backend="numpy"),
        OptimalTreeRegressor(),
        OptimalTreeRegressorCV(2, cv=2, min_samples_leaf=1, max_thresholds=8, backend="numpy"),
        OptimalTreeClustering(),
        OptimalForestClassifier(2, max_estimators=10, backend="numpy"),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("OptimalTreeClassifier", small_tree())


def test_a_grid_search_over_a_pipeline_runs_in_two_processes(cancer):
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), small_tree())
    grid = {"optimaltreeclassifier__max_depth": [0, 2]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, error_score="raise").fit(*cancer)
    assert search.best_params_ == {"optimaltreeclassifier__max_depth": 2}
    assert search.best_estimator_[-1].feature_names_in_.tolist() == list(cancer[0])


def test_roc_auc(cancer):
    assert cross_val_score(small_tree(), *cancer, cv=3, scoring="roc_auc").min() > 0.85


def test_calibration(cancer):
    X, y = cancer
    shares = CalibratedClassifierCV(small_tree(), cv=3).fit(X, y).predict_proba(X)
    assert shares[y == 1, 1].mean() - shares[y == 0, 1].mean() > 0.5


def test_permutation_importance_is_for_the_used_columns(cancer):
    model = small_tree().fit(*cancer)
    importances = permutation_importance(model, *cancer, n_repeats=2, random_state=0)
    assert np.flatnonzero(importances.importances_mean).tolist() == model.tree_.used_columns


def test_a_clone_is_unfitted_and_a_pickle_is_not(cancer):
    model = small_tree().fit(*cancer)
    assert not hasattr(clone(model), "tree_")
    restored = pickle.loads(pickle.dumps(model))
    assert restored.result_ == model.result_
    assert (restored.predict_proba(cancer[0]) == model.predict_proba(cancer[0])).all()


def test_importing_and_fitting_an_array_load_no_heavy_module():
    program = """
import sys, numpy, sklearn
before = set(sys.modules)
import gpuodt
gpuodt.OptimalTreeClassifier(backend="numpy").fit(numpy.eye(4) * 3, [0, 1, 0, 1])
print(*set(sys.modules) - before)
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    loaded = set(run.stdout.split())
    assert "gpuodt.data.prepare" in loaded
    heavy = "sklearn.tree sklearn.model_selection pandas narwhals matplotlib rich numba cupy"
    assert not loaded & set(heavy.split())
