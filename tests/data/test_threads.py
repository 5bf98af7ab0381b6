import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt.data import answers, bitsets, histograms, prepare, threads


@pytest.mark.parametrize("kind", [OptimalTreeClassifier, OptimalTreeRegressor])
@pytest.mark.parametrize("max_thresholds", [6, None])
def test_threads_prepare_a_long_table_as_one_does(kind, max_thresholds, monkeypatch):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((3000, 3)) < 0.02, np.nan, rng.normal(size=(3000, 3)).round(2))
    X = pd.DataFrame(values, columns=list("abc"), copy=False).assign(
        d=rng.choice(list("pqr"), 3000)
    )
    y = (np.nansum(values, axis=1) + (X["d"] == "p") + rng.normal(size=3000) > 0) * 1

    names, pool = set(), threads.ThreadPoolExecutor

    def noting(count, prefix):
        return pool(count, prefix, lambda: names.add(threading.current_thread().name))

    monkeypatch.setattr(threads, "ThreadPoolExecutor", noting)
    monkeypatch.setattr(threads, "_LONG_ROWS", 1)
    monkeypatch.setattr(prepare, "_LONGEST_COPY", 1)
    monkeypatch.setattr(histograms, "_MAX_CELLS", 2000)
    for module in (answers, bitsets):
        monkeypatch.setattr(module, "_CHUNK_ROWS", 448)
    alone = kind(2, max_thresholds=max_thresholds, n_jobs=1).fit(X, y)
    assert not names
    shared = kind(2, max_thresholds=max_thresholds, n_jobs=3).fit(X, y)
    assert 1 < len(names) <= 3

    assert shared.export_text() == alone.export_text()
    assert_array_equal(shared.predict(X), alone.predict(X))
