"""The `__init__` that is written from an estimator's fields."""

import pickle

import pytest
from sklearn.base import clone

from gpuodt import GreedyTreeClassifier, OptimalTreeRegressor


def test_dask_tells_apart_two_fits_with_equal_parameters():
    dask = pytest.importorskip("dask")
    one, other = (GreedyTreeClassifier().fit([[0], [1]], y) for y in ([0, 1], [1, 0]))
    assert dask.base.tokenize(one) != dask.base.tokenize(other)
    assert dask.compute(dask.delayed(1), one)[1].predict([[1]]).tolist() == [1]


def test_a_pickle_that_predates_a_parameter_has_its_default():
    model = OptimalTreeRegressor(2)
    del model.strategy
    assert clone(pickle.loads(pickle.dumps(model))).strategy == "auto"


def test_a_subclass_may_write_its_own_init():
    class Stump(OptimalTreeRegressor):
        def __init__(self, split_penalty=0):
            super().__init__(1, split_penalty=split_penalty)

    assert (clone(Stump(2)).get_params(), Stump().max_depth) == ({"split_penalty": 2}, 1)
