"""`gpuodt alternatives`, held to the trees that `best_trees` lists one by one."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from tests.cli.test_risk_scores import run, words

LINE = "alternatives t.csv --target y --depth 2 --backend numpy"


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 3, (120, 3)), columns=["key", "twin", "noise"])
    X["other twin"] = np.where(rng.random(120) < 0.1, X["noise"], X["twin"])
    y = (X["key"] + X["twin"] + (rng.random(120) < 0.1) > 2).astype(int)
    X.assign(y=y).to_csv("t.csv", index=False)
    return X, y


def columns_of(model):
    return set(model.feature_names_in_[model.tree_.used_columns])


@pytest.mark.parametrize("without", [None, "twin"])
def test_it_prints_what_the_listed_trees_have(table, without):
    every = list(OptimalTreeClassifier(2, backend="numpy").best_trees(*table, within=6))
    kept = [each for each in every if without not in columns_of(each)]
    assert 1 < len(kept) < len(every) + (without is None)
    line = f"{LINE} --within 6 --trees 1" + " --without TWIN" * bool(without)
    found = json.loads(run(f"{line} --json").stdout)
    assert (found["count"], found["count_with_any_column"]) == (len(kept), len(every))
    assert dict(found["histogram"]) == Counter(each.result_.objective for each in kept)
    assert dict(found["sizes"]) == Counter(each.get_n_leaves() for each in kept)
    uses = Counter(name for each in kept for name in columns_of(each))
    assert +Counter(found["column_counts"]) == uses
    assert set(found["needed_columns"]) == set.intersection(*map(columns_of, kept)) >= {"key"}
    text = run(f"{line} --plot set.svg").stdout
    assert f"Trees: {len(every)} within 6 of the best" in words(text)
    assert f"{len(kept)} 100% key" in words(text)
    best = [each for each in kept if each.result_.objective == kept[0].result_.objective]
    assert text.endswith(tuple(each.export_text() for each in best))
    assert "<svg" in Path("set.svg").read_text(encoding="utf-8")


def test_no_good_tree_does_without_a_needed_column():
    text = run(f"{LINE} --within 6 --without key --trees 3").stdout
    assert "Without: key: 0 of them" in words(text)
    assert "no column 'kee'" in run(f"{LINE} --without kee", code=1).stderr


def test_a_mistake_is_named_as_it_was_typed():
    assert "Error: --within must be" in run(f"{LINE} --within -1", code=1).stderr
    refused = run(f"{LINE} --monotone key=up", code=1).stderr
    assert "gpuodt alternatives cannot be used with --monotone" in refused


def test_many_objectives_are_shown_in_bands_that_lose_no_tree(table):
    every = OptimalTreeRegressor(2, backend="numpy").best_trees(*table, within="150%")
    text = run(f"{LINE} --task regression --within 150%").stdout
    bands = [line.split() for line in text.split("\n\n")[1].splitlines()[1:]]
    assert len(bands) <= 12 < len(every.histogram)
    assert sum(int(band[-2].replace(",", "")) for band in bands) == every.count
