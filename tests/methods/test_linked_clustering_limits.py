"""What linked clustering returns, or says, when its time runs out at once."""

import numpy as np
import pytest

from gpuodt import ConstrainedTreeClustering, NoTreeFoundError
from gpuodt.methods.linked_clustering.search import Search
from gpuodt.search.budget import OutOfTime
from tests.support import naive_clustering as naive
from tests.support.clock import FakeClock

pytest.importorskip("pysat")

LINE = np.array([[20], [21], [40], [41], [60], [61]])


def out_of_time(*arguments):
    model = ConstrainedTreeClustering(*arguments, time_limit=0.5)
    model._clock = FakeClock()
    return model


@pytest.mark.parametrize(("n_clusters", "depth"), [(1, 3), (2, 1), (4, 2), (8, 3), (5, None)])
@pytest.mark.parametrize("seed", range(4))
def test_with_no_links_there_is_always_a_tree(n_clusters, depth, seed):
    # Heavy tails make k-means set single rows apart, which leaves a greedy tree too few leaves.
    X = np.random.default_rng(seed).standard_cauchy((60, 2))
    model = out_of_time(n_clusters, depth).fit(X)
    assert set(model.labels_) == set(range(n_clusters))
    assert (model.predict(X) == model.labels_).all()
    assert depth is None or model.get_depth() <= depth
    result = model.result_
    assert result.lower_bound <= result.objective
    assert result.optimal == (result.gap == 0)
    diameter, _ = naive.measure(naive.pair_distances(X), model.labels_)
    assert result.diameter == pytest.approx(diameter)


def test_the_most_rows_with_no_links():
    model = out_of_time(3).fit(np.random.default_rng(0).normal(size=(10_000, 2)))
    assert (model.result_.status, set(model.labels_)) == ("time_limit", {0, 1, 2})


@pytest.mark.parametrize(
    ("links", "cause"),
    [
        ([(0, 1), (1, 2), (2, 3)], "whether 2 clusters are enough for the cannot-links"),
        ([(0, 1)], "while the distances between 6 rows were sorted.*fewer rows"),
    ],
)
def test_the_message_names_the_step_that_was_cut_short(links, cause):
    with pytest.raises(NoTreeFoundError, match=cause):
        out_of_time().fit(LINE, cannot_link=links)


@pytest.mark.parametrize(
    ("depth", "cause"), [(2, "whether a tree of depth 2 honours"), (None, "though there is one")]
)
def test_the_message_of_a_search_that_found_nothing(depth, cause, monkeypatch):
    def stop(*_):
        raise OutOfTime

    monkeypatch.setattr(Search, "_find_any", stop)
    with pytest.raises(NoTreeFoundError, match=cause):
        ConstrainedTreeClustering(2, depth).fit(LINE, cannot_link=[(0, 1)])
