"""From a table to a scored, shipped model: the options of `fit`, then `score` and `predict`."""

import csv
import decimal
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor, load
from gpuodt.cli.training import Data
from gpuodt.cli.validation import hold_out
from gpuodt.tree.wording import percent
from tests.cli.test_commands import gpuodt

SMALL = "--depth 2 --max-thresholds 4 --backend numpy --out m.json"
FIT = f"fit t.csv --target status --ignore loss {SMALL}"
REGRESS = f"fit t.csv --task regression --target loss --ignore status {SMALL}"
COLUMNS = ["sex", "late", "income"]


@pytest.fixture(autouse=True)
def loans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"sex": rng.choice(["f", "m"], 240), "late": rng.integers(0, 4, 240)})
    X["income"] = rng.integers(1, 4, 240) + (X["sex"] == "m")
    X["loss"] = (X["late"] % 3 - X["income"] + rng.normal(size=240)).round(2)
    X["status"] = np.where(X["loss"] > -0.5, "bad", "good")
    X.to_csv("t.csv", index=False)
    return X


def run(line, *more, code=0):
    done = gpuodt(*line.split(), *more)
    assert done.exit_code == code, done.output
    return done


def words(text):
    return " ".join(text.replace("│", "").split())


def expected_scores(model, X, y, weights=None):
    chances, is_last = model.predict_proba(X)[:, 1], y == model.classes_[1]
    on_labels = [metrics.accuracy_score, metrics.balanced_accuracy_score]
    on_chances = [metrics.roc_auc_score, metrics.brier_score_loss, metrics.log_loss]
    found = [each(y, model.predict(X), sample_weight=weights) for each in on_labels]
    found += [each(is_last, chances, sample_weight=weights) for each in on_chances]
    names = ["accuracy", "balanced_accuracy", "roc_auc", "brier_score", "log_loss"]
    return dict(zip(names, found, strict=True))


@pytest.mark.parametrize(("objective", "criterion"), [("brier", "gini"), ("log_loss", "entropy")])
def test_probabilities_are_reported_beside_carts(loans, objective, criterion):
    report = words(run(f"{FIT} --ignore sex --objective {objective} --shrinkage 5").stdout)
    model, X, y = load("m.json"), loans[COLUMNS[1:]], loans["status"]
    assert (model.objective, model.shrinkage) == (objective, 5)
    cart = DecisionTreeClassifier(criterion=criterion, max_depth=2).fit(X, y)
    key, name = ("brier_score", "Brier score") if objective == "brier" else ("log_loss", "log loss")
    for label, each in [("Error", model), ("CART", cart)]:
        assert f"{label}: {name} {expected_scores(each, X, y)[key]:.4g} on 240" in report


@pytest.mark.parametrize("weighted", [False, True])
def test_score_agrees_with_scikit_learn(loans, weighted):
    run(f"{FIT} --objective brier --shrinkage 5")
    new = loans[100:].assign(w=np.arange(140) % 3)
    new.assign(status=new["status"].str.upper())[new.columns[::-1]].to_csv("n.csv", index=False)
    line = "score m.json n.csv --label bad --fair sex" + " --weights w" * weighted
    found, model = json.loads(run(f"{line} --json --out leaves.csv").stdout), load("m.json")
    X, y, weights = new[COLUMNS], new["status"], new["w"] if weighted else None
    expected = expected_scores(model, X, y, weights)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    leaves = model.leaf_table(X, y, weights, label="bad")
    pd.testing.assert_frame_equal(pd.read_csv("leaves.csv", index_col=0), leaves, check_dtype=False)
    assert [each["rate"] for each in found["leaves"]] == leaves["rate"].tolist()
    counted = X[new["w"] > 0] if weighted else X
    rates = pd.Series(model.predict(counted) == "bad", counted.index).groupby(X["sex"]).mean()
    assert found["fairness"][0]["rates"] == pytest.approx(rates.tolist())
    text = run(line).stdout
    assert f"AUC {expected['roc_auc']:.4g}" in text
    assert all(rule in text for rule in leaves["rule"])


def test_score_of_three_classes_and_one_that_is_new(loans):
    grades = loans[COLUMNS].assign(grade=np.digitize(loans["loss"], [-2, -1]))
    model = OptimalTreeClassifier(1, shrinkage=1, backend="numpy")
    model.fit(loans[COLUMNS], grades["grade"]).save("m.json")
    grades.assign(other="x").to_csv("n.csv", index=False)
    found, chances = (
        json.loads(run("score m.json n.csv --json").stdout),
        model.predict_proba(loans[COLUMNS]),
    )
    auc = metrics.roc_auc_score(grades["grade"], chances, multi_class="ovr")
    brier = np.square(chances - np.eye(3)[grades["grade"]]).sum(axis=1).mean()
    assert (found["roc_auc"], found["brier_score"]) == pytest.approx((auc, brier))
    grades.replace({"grade": {2: 7}}).to_csv("n.csv", index=False)
    assert "Pass --target" in run("score m.json n.csv", code=1).stderr
    done = run("score m.json n.csv --json --target grade")
    assert "holds '7'" in done.stderr
    right = (model.predict(loans[COLUMNS]) == grades["grade"]) & (grades["grade"] < 2)
    assert [json.loads(done.stdout)[key] for key in ("accuracy", "log_loss")] == [
        right.mean(),
        None,
    ]


def test_score_of_a_regressor(loans):
    X, y = loans[COLUMNS], loans["loss"]
    model = OptimalTreeRegressor(1, backend="numpy").fit(X, y)
    model.save("m.json")
    found, predicted = (
        json.loads(run("score m.json t.csv --target loss --json").stdout),
        model.predict(X),
    )
    scorers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    assert [found[key] for key in ("rmse", "mae", "r2")] == pytest.approx(
        [each(y, predicted) for each in scorers]
    )


@pytest.mark.parametrize(
    ("task", "key"),
    [
        ("--task survival --event seen --time income", "concordance"),
        ("--task policy --reward income --reward loss", "mean_reward"),
        ("--target status --ignore loss --method forest --max-trees 3", "roc_auc"),
    ],
)
def test_other_models_are_scored_as_held_out_rows_are(loans, task, key):
    loans.assign(seen=loans.index % 2).to_csv("t.csv", index=False)
    held = json.loads(run(f"fit t.csv {task} {SMALL} --holdout --json").stdout)["holdout"]
    strata = Data(pd.read_csv("t.csv"), loans["status"])
    hold_out(strata, 0.25, 0, "forest" in task)[1].X.to_csv("n.csv", index=False)
    assert json.loads(run("score m.json n.csv --json").stdout) == held
    assert key in held
    assert run("score m.json n.csv").stdout.startswith("Rows:")


def test_held_out_rows_take_no_part_in_the_fit(loans):
    report = words(run(f"{FIT} --ignore sex --holdout 40% --seed 3 --objective brier").stdout)
    train, held = hold_out(Data(loans[COLUMNS[1:]], loans["status"]), 0.4, 3, True)
    assert sorted([*train.X.index, *held.X.index]) == list(range(240))
    assert (held.y == "bad").sum() == round(0.4 * (loans["status"] == "bad").sum())
    model = load("m.json")
    again = OptimalTreeClassifier(**model.get_params()).fit(train.X, train.y)
    assert again.export_text() == model.export_text()
    cart = DecisionTreeClassifier(max_depth=2).fit(train.X, train.y)
    for label, each in [("Score", model), ("CART", cart)]:
        assert f"{label}: AUC {expected_scores(each, held.X, held.y)['roc_auc']:.4g}" in report


@pytest.mark.parametrize("line", [f"{FIT} --scoring ROC-AUC", REGRESS])
def test_cross_validation_prints_options_that_give_its_tree(loans, line):
    loans.sort_values("income").to_csv("t.csv", index=False)
    chosen = words(run(f"{line} --cv 3").stdout).split("Chosen: ")[1].split(", by cross")[0]
    text = load("m.json").export_text()
    assert "income" in text  # folds in the file's order would each hold incomes that are new
    run(f"{line.split(' --scoring')[0]} {chosen}")
    assert load("m.json").export_text() == text


@pytest.mark.parametrize("name", ["average_precision", "recall", "neg_brier_score"])
def test_a_scorer_of_one_class_is_about_the_label(loans, name):
    def best_score(line):
        fixed = "--depth 1 --min-leaf 1 --shrinkage 0 --cv 2 --json"
        return json.loads(run(f"{FIT} {fixed} --scoring {name} {line}").stdout)["cv"]["best_score"]

    of_text = best_score("--label bad")
    loans.assign(status=(loans["status"] == "bad").astype(int)).to_csv("t.csv", index=False)
    assert of_text == pytest.approx(best_score(""))


@pytest.mark.parametrize("more", ["--fair SEX --ignore sex", "--fair sex=M --fairness opportunity"])
def test_fair(loans, more):
    def disparity():
        rows = loans if "ignore" in more else loans[loans["status"] == "bad"]
        refused = pd.Series(load("m.json").predict(rows[COLUMNS]) == "bad", rows.index)
        return np.ptp(refused.groupby(rows["sex"]).mean())

    run(FIT)
    assert disparity() > 0.04
    report = words(run(f"{FIT} {more} --tolerance 4% --label bad").stdout)
    assert disparity() <= 0.04
    assert f"a disparity of {percent(disparity())}." in report
    assert 0 not in load("m.json").tree_.used_columns


@pytest.mark.parametrize(
    ("line", "direction", "sign"),
    [(f"{FIT} --label bad", "up", -1), (FIT, "-1", -1), (REGRESS, "up", 1)],
)
def test_monotone(line, direction, sign):
    def least_step():
        grid = pd.MultiIndex.from_product([["f", "m"], range(4), range(1, 5)], names=COLUMNS)
        model, X = load("m.json"), grid.to_frame(False)
        values = model.predict(X) if "regression" in line else model.predict_proba(X)[:, 1]
        return (sign * np.diff(values.reshape(2, 4, 4), axis=1)).min()

    line += " --depth 3" if line == REGRESS else " --depth 3 --objective brier"
    run(line)
    assert least_step() < 0
    report = words(run(f"{line} --monotone LATE={direction}").stdout)
    assert least_step() >= 0
    assert f"never {'falls' if direction == 'up' else 'rises'} as late grows" in report


@pytest.mark.parametrize(
    ("cut", "more", "advice"),
    [
        (-1.5, "", None),
        (-0.2, "", "Only 1"),
        (-0.2, "--objective balanced_accuracy", None),
        (-0.2, "--class-weight balanced", None),
        (0.8, "--json", "predicts good for every row, and counting errors"),
        (0.8, "--objective brier", "still rank them"),
    ],
)
def test_advice_on_the_objective(loans, cut, more, advice):
    loans.assign(status=np.where(loans["loss"] > cut, "bad", "good")).to_csv("t.csv", index=False)
    said = run(f"{FIT} {more}").stderr
    assert advice in said if advice else "Note:" not in said
    assert ("--objective brier" in said) == (advice is not None and "brier" not in more)


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        (f"{FIT} --cv 1", 2, "from 2"),
        (f"{FIT} --scoring roc_auc", 2, "goes with --cv"),
        (f"{FIT} --cv --scoring auc_roc", 1, "no scorer"),
        (f"{FIT} --cv --checkpoint c.npz", 2, "does not go with --cv"),
        (f"{FIT} --cv --method greedy", 2, "--cv goes with --method optimal"),
        (f"{FIT} --holdout 25", 2, "not a share"),
        (f"{FIT} --holdout 100%", 2, "both sides"),
        (f"{FIT} --holdout 0.001", 1, "leaves none"),
        (f"{FIT} --tolerance 0.1", 2, "goes with --fair"),
        (f"{FIT} --fair late", 1, "as in --fair 'late=0'"),
        (f"{FIT} --fair sex=x", 1, "no group 'x'"),
        (f"{FIT} --fair status", 1, "named twice"),
        (f"{FIT} --monotone late", 2, "COLUMN=up"),
        (f"{FIT} --label fine", 1, "no label 'fine'"),
        (f"{FIT} --label bad --objective f1", 1, "last class"),
        (f"{REGRESS} --fair sex", 2, "--task classification"),
        ("fit t.csv --task clustering --shrinkage 1", 2, "--task classification or regression"),
        ("fit t.csv --task clustering --holdout", 2, "something to predict"),
        ("show m.json --output leaf", 2, "--format sql"),
    ],
)
def test_mistakes_are_named(line, code, cause):
    assert cause in words(run(line, code=code).stderr)
    assert not Path("m.json").exists()


@pytest.mark.parametrize("objective", ["error", "brier"])
def test_the_model_remembers_the_label(objective):
    assert ("P(bad)" in run(f"{FIT} --label Bad --objective {objective}").stdout) == (
        objective == "brier"
    )
    assert "rates are of bad" in run("score m.json t.csv").stdout
    assert "rates are of good" in run("score m.json t.csv --label good").stdout
    done, model = run("show m.json --format sql --output probability"), load("m.json")
    assert (
        done.stdout.strip()
        == model.to_sql("probability", label="bad")
        != model.to_sql("probability")
    )
    assert "that of 'bad'" in done.stderr
    assert run("show m.json --format sql").stdout.strip() == model.to_sql()


def test_score_without_the_outcome(loans):
    run(FIT)
    loans.rename(columns={"status": "guess"}).to_csv("n.csv", index=False)
    assert "has no 'status'" in run("score m.json n.csv", code=1).stderr
    assert "Spell them alike" in run("score m.json n.csv --target sex", code=1).stderr


IDENTIFIERS = ["007", "12345678901234567890123", "1e5", "1.50", " a,b ", "NA", "", "é\nü", 'a"b']
IDENTIFIERS += ["2024-01-31", "TRUE", "+44 (20) 7946", "-Kx9_a", "@ann"]


def test_kept_columns_come_out_as_they_went_in(loans):
    run(f"{FIT} --objective brier")
    new = loans[:16].assign(Id=[*IDENTIFIERS, "=1+1", "@SUM(A1)"], code="0012")
    new.to_csv("n.csv", index=False)
    done, model = (
        run("predict m.json n.csv --keep id --keep code --keep late --leaf"),
        load("m.json"),
    )
    header, *rows = csv.reader(io.StringIO(done.stdout))
    assert header == ["Id", "code", "late", "prediction", "leaf"]
    kept = [*IDENTIFIERS, "'=1+1", "'@SUM(A1)"], ["0012"] * 16, new["late"]
    expected = zip(*kept, model.predict(new[COLUMNS]), model.apply(new[COLUMNS]), strict=True)
    assert rows == [list(map(str, row)) for row in expected]
    assert "after an apostrophe" in done.stderr
    new.rename(columns={"Id": "leaf"}).to_csv("n.csv", index=False)
    assert "two columns" in run("predict m.json n.csv --keep leaf --leaf", code=1).stderr


def test_kept_columns_of_parquet_and_beside_a_model_without_names(loans):
    pytest.importorskip("pyarrow")
    OptimalTreeRegressor(1, backend="numpy").fit([[0], [3]], [1, 2]).save("m.json")
    wide = [decimal.Decimal("123456789012345678901.50"), None]
    new = pd.DataFrame({"a": pd.array([2**63 - 1, None]), "late": [0, 3], "b": wide})
    new.to_parquet("n.parquet")
    lines = run("predict m.json n.parquet --keep a --keep b").stdout.splitlines()
    assert lines[1:] == [f"{2**63 - 1},{wide[0]},1.0", ",,2.0"]


def test_show_ships_probabilities_and_leaves(loans):
    run(f"{FIT} --objective brier --shrinkage 9")
    model = load("m.json")
    sql = run("show m.json --format sql --output probability --label BAD").stdout
    with closing(sqlite3.connect(":memory:")) as db:
        loans.to_sql("t", db)
        found = np.ravel(db.execute(f"SELECT {sql} FROM t").fetchall())
    assert found == pytest.approx(model.predict_proba(loans[COLUMNS])[:, 0])
    assert "that of 'good'" in run("show m.json --format python --output probability").stderr
    leaves = pd.read_csv(io.StringIO(run("show m.json --format leaves").stdout), index_col=0)
    pd.testing.assert_frame_equal(leaves, model.leaf_table(), check_dtype=False)
    pytest.importorskip("onnx")
    run("show m.json --onnx m.onnx")
    assert Path("m.onnx").read_bytes() == model.to_onnx().SerializeToString()
