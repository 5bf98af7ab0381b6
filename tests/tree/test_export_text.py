"""The exports that people read: text, Graphviz, the notebook display and the plot."""

import itertools
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import sklearn
from matplotlib import pyplot

from gpuodt import OptimalTreeClassifier
from gpuodt.data.schema import Column, Condition, Schema
from gpuodt.tree.captions import captions
from gpuodt.tree.wording import question
from tests.fixtures.trees import NASTY, chain_model, grow, mixed_model, numeric_model


@pytest.fixture(autouse=True)
def _no_display():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def test_text():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1], [1, 1], [1, 1]], list("abccca")
    model = OptimalTreeClassifier(2, backend="numpy").fit(X, y)
    assert model.export_text() == (
        "x0 <= 0  (6 rows)\n"
        "|-- yes: x1 <= 0  (2 rows)\n"
        "|   |-- yes: predict a  (1 row, 0 errors)\n"
        "|   `-- no: predict b  (1 row, 0 errors)\n"
        "`-- no: predict c  (4 rows, 1 error)\n"
    )
    assert model.export_text(max_depth=0) == "x0 <= 0  (6 rows, 3 leaves not shown)\n"
    with pytest.raises(ValueError, match="max_depth"):
        model.export_text(max_depth=-1)


@pytest.mark.parametrize(
    ("column", "condition", "words"),
    [
        (Column("age", "number"), Condition(0, "<=", 37, missing=True), "age <= 37"),
        (Column("x", "number", (), True), Condition(0, "<=", 0.5, (), True), "x <= 0.5 or missing"),
        (Column("x", "number", (), True), Condition(0, "is missing", missing=True), "x is missing"),
        (Column("ok", "boolean"), Condition(0, "is true"), "ok is true"),
        (Column("t", "datetime"), Condition(0, "<=", "2024-01-31 00:00:00"), "t <= 2024-01-31"),
        (
            Column("job\n", "category", ("admin", "a, b", " c", "")),
            Condition(0, "in", codes=(0, 1, 2, 3)),
            "'job\\n' in {admin, 'a, b', ' c', ''}",
        ),
    ],
)
def test_wording(column, condition, words):
    assert question(condition, column) == words


def test_text_has_one_line_per_node_whatever_the_names():
    assert len(mixed_model(40, seed=0).export_text().splitlines()) == 81


def test_dot_labels_stay_inside_their_quotes():
    model = mixed_model(40, seed=0)
    quoted = r'"((?:[^"\\\n]|\\.)*)"'
    node = re.compile(rf'  (\d+) \[label={quoted}(?:, fillcolor="#\w+")?\];')
    labels = {int(m[1]): m[2] for m in map(node.fullmatch, model.to_dot().splitlines()) if m}
    for caption in captions(model.tree_):
        text = re.sub(r"\\(.)", lambda m: " " if m[1] == "n" else m[1], labels[caption.visit.node])
        assert "&" not in text.replace("&amp;", "")
        assert text.replace("&amp;", "&") == f"{caption.title} {caption.detail}"


def test_notebook_display_escapes_markup():
    model = mixed_model(40, seed=0)
    markup = model._repr_mimebundle_()["text/html"]
    assert markup == model._repr_html_()
    page = ElementTree.fromstring(markup.replace("&nbsp;", " "))
    assert {element.tag for element in page.iter()} == {
        "div",
        "p",
        "table",
        "tr",
        "td",
        "span",
        "b",
    }
    for row, caption in zip(page.iter("tr"), captions(model.tree_), strict=True):
        assert "".join(row[0].itertext()).endswith(caption.title)


def test_notebook_display_of_large_unfitted_and_plain_estimators():
    markup = numeric_model(2000, 3, seed=0)._repr_html_()
    assert markup.count("<tr>") <= 255
    assert "leaves not shown" in markup
    assert "OptimalTreeClassifier" in OptimalTreeClassifier()._repr_mimebundle_()["text/html"]
    with sklearn.config_context(display="text"):
        assert list(mixed_model(1, seed=0)._repr_mimebundle_()) == ["text/plain"]


def test_no_text_overlaps_or_leaves_a_crowded_plot():
    name = "a remarkably long name for one of the columns of a table, number "
    schema = Schema(
        tuple(Column(name * (1 + at % 3) + str(at), "number") for at in range(31)), True
    )
    splits = [Condition(at, "<=", 1234.5678) for at in range(31)]
    classes = [*NASTY, *(f"the class of number {at}" for at in range(20))]
    ax = grow(schema, splits, classes, np.random.default_rng(0)).plot()
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent().shrunk(1, 0.9) for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    page = ax.figure.bbox
    assert all(page.contains(*box.min) and page.contains(*box.max) for box in boxes)
    lines = [text.get_text() for text in ax.texts]
    assert sum("<= 1234.5678" in line for line in lines) == 31
    assert "$x^$" in lines


def test_plot_scales_to_given_axes():
    model, sizes = numeric_model(3, 2, seed=0), []
    for inches in (3, 6):
        _, ax = pyplot.subplots(figsize=(inches, inches))
        assert model.plot(ax) is ax
        sizes.append(ax.texts[0].get_fontsize())
    assert sizes[1] == pytest.approx(2 * sizes[0])


def test_a_tree_too_large_to_draw_names_the_way_out():
    model = chain_model(300, 0)
    with pytest.raises(ValueError, match="max_depth"):
        model.plot()
    assert not pyplot.get_fignums()
    assert any("298 leaves not shown" in text.get_text() for text in model.plot(max_depth=3).texts)
