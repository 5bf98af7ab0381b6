"""The rows on two columns, with the tree's cuts and the links."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.dates import date2num

from gpuodt.data.conforming import read_rows
from gpuodt.data.schema import DAY_ONE
from gpuodt.methods.linked_clustering.links import read_pairs
from gpuodt.methods.linked_clustering.points import Ints
from gpuodt.tree import Tree
from gpuodt.tree.palette import class_colours
from gpuodt.tree.wording import shown


def choose_columns(tree: Tree, given: Sequence[str | int] | None) -> list[int]:
    """By default the two that the tree asks about first. A table of one column gives one."""
    names = list(tree.schema.names)
    if given is None:
        asked = [each.column for each in tree.conditions if each is not None]
        return sorted(list(dict.fromkeys([*asked, *range(len(names))]))[:2])
    if isinstance(given, str | int) or len(given) != 2:
        raise ValueError(f"columns must be two column names or positions, not {given!r}.")
    for each in given:
        if each not in names and each not in range(len(names)):
            raise ValueError(f"There is no column {each!r}. The columns are {names[:20]}.")
    columns = [names.index(each) if isinstance(each, str) else int(each) for each in given]
    if columns[0] == columns[1]:
        raise ValueError(f"columns must be two different columns, not {given!r}.")
    return columns


def scatter(
    ax: Axes, tree: Tree, X: Any, columns: list[int], must_link: Any, cannot_link: Any
) -> None:
    owner = "ConstrainedTreeClustering"
    labels = tree.predictions[tree.apply(X, owner)]
    values = read_rows(tree.schema, X, columns, owner).values
    places = np.column_stack(
        [_numbers(values[column]) for column in columns] + [np.arange(len(labels))]
    )[:, :2]
    for name, pairs, colour, style in (
        ("must_link", must_link, "0.25", "solid"),
        ("cannot_link", cannot_link, "#b2182b", "dotted"),
    ):
        if len(pairs := read_pairs(pairs, name, len(labels))):
            lines = LineCollection(list(places[pairs]), colors=colour, linestyles=style)
            lines.set(label=name.replace("_", "-"), linewidth=0.9, zorder=1)
            lines.set_alpha(float(np.clip(5 / np.sqrt(len(pairs)), 0.15, 0.9)))
            ax.add_collection(lines)
    for cluster, colour in enumerate(class_colours(tree.predictions.max() + 1)):
        across, up = places[labels == cluster].T
        ax.scatter(across, up, s=14, color=colour, label=f"cluster {cluster}")
    box = np.array([ax.get_xlim(), ax.get_ylim()])
    ax.add_collection(
        LineCollection(list(_cuts(tree, columns, box)), colors="black", label="cut", zorder=3)
    )
    ax.set(xlim=box[0], ylim=box[1], ylabel="row")
    for axis, column in zip((ax.xaxis, ax.yaxis), columns, strict=False):
        axis.set_label_text(shown(tree.schema.names[column]), parse_math=False)
        if tree.schema.columns[column].kind in ("datetime", "time"):
            axis.axis_date()
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")


def _numbers(values: Any) -> Any:
    values = np.asarray(values)
    if values.dtype.kind == "U":
        values = np.asarray(DAY_ONE * ("-" not in str(values)) + str(values), "datetime64")
    return date2num(values) if values.dtype.kind == "M" else values.astype(np.float64)


def _cuts(tree: Tree, columns: list[int], whole: Any) -> Iterator[Ints]:
    """Each cut on a shown column, across the box that the shown cuts above it leave."""
    stack = [(0, whole)]
    while stack:
        node, box = stack.pop()
        if (condition := tree.conditions[node]) is None:
            continue
        low, high = box.copy(), box.copy()
        if condition.column in columns:
            axis, line = columns.index(condition.column), box.copy()
            at = 0.5 if condition.threshold is None else _numbers(condition.threshold)
            low[axis, 1] = high[axis, 0] = line[axis] = np.clip(at, *box[axis])
            yield line.T
        no, yes = tree.children[node]
        stack += (
            [(yes, low), (no, high)] if condition.operator == "<=" else [(no, low), (yes, high)]
        )
