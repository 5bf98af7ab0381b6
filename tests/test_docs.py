"""The Python examples of the manual run, and its links, paths and tests exist."""

import re

import matplotlib
import pytest
from matplotlib import pyplot

from tests import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TOPICS = ["data", "estimators", "long-searches", "constraints", "queries"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in TOPICS)])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    text = (ROOT / page).read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), names)
    pyplot.close("all")
    assert names["model"].result_.lower_bound <= names["model"].result_.objective


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([\w./-]+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_paths_and_tests_that_the_manual_names_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    paths = set(re.findall(r"[` ]((?:gpuodt|tests|benchmarks|kernels|\.ci)/[\w./-]*\w)", text))
    paths -= {"benchmarks/out/gpu.md"}  # written by a benchmark
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
    sources = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("tests/**/test_*.py"))
    names = re.findall(r"`(test_\w+)`", text)
    assert names
    assert [name for name in names if f"def {name}(" not in sources] == []
