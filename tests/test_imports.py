"""No module imports itself by way of others, even inside a function or only for types.

import-linter checks the layers. Its contract against circles compares sibling packages, so it
misses a circle through a package's own `__init__.py`.
"""

from graphlib import CycleError, TopologicalSorter

import pytest

grimp = pytest.importorskip("grimp")


def circle_in(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imported = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imported).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_there_is_no_import_circle():
    assert " -> ".join(circle_in("gpuodt")) == ""


@pytest.mark.parametrize("other", ["planted", "planted.inner.other"])
@pytest.mark.parametrize("place", ["", "if TYPE_CHECKING:\n    ", "def later():\n    "])
def test_a_planted_circle_is_found(other, place, tmp_path, monkeypatch):
    (tmp_path / "planted/inner").mkdir(parents=True)
    for file in ("__init__.py", "inner/__init__.py", "inner/other.py"):
        (tmp_path / "planted" / file).write_text("import planted.one\n")
    (tmp_path / "planted/one.py").write_text(f"{place}import {other}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(circle_in("planted")) == {"planted.one", other}
