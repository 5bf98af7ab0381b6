"""The examples of the methods' pages run."""

import ast
import re

import matplotlib
import pytest
from matplotlib import pyplot

from tests import ROOT


def examples(page, run_fits=True):
    """The names that a page's Python defines; without `run_fits`, only imports and functions."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    code = ast.parse("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)))
    if not run_fits:
        kinds = ast.FunctionDef | ast.Import | ast.ImportFrom
        code.body = [each for each in code.body if isinstance(each, kinds)]
    exec(compile(code, page, "exec"), names := {})
    return names


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def test_top_down():
    names = examples("top-down.md")
    assert (names["plain"].get_n_leaves(), names["ahead"].get_n_leaves()) == (64, 4)


def test_column_generation():
    result = examples("column-generation.md")["result"]
    assert result.lower_bound == result.objective < result.cart_objective


def test_constraint_programming():
    names = examples("constraint-programming.md")
    assert names["few"].result_.optimal
    assert len(names["few"].tree_.used_columns) <= 3
    assert names["rising"].result_.optimal
    assert names["bare"].result_.objective == names["rising"].result_.search_bound
