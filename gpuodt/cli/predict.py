"""`gpuodt predict`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuodt.cli import options
from gpuodt.cli.console import note, plain_messages
from gpuodt.cli.groups import with_groups
from gpuodt.cli.method import is_forest, trees_of
from gpuodt.cli.outputs import check_outputs
from gpuodt.cli.spreadsheet import as_cell, carried, check_csv_name, write_csv

if TYPE_CHECKING:
    import pandas as pd

    from gpuodt.tree import Tree

_Lines = tuple[list[str], Iterable[list[Any]]]  # the header, and the rows


@with_groups
def predict(
    model: options.Model,
    table: Annotated[Path, typer.Argument(help=options.FORMATS)],
    out: Annotated[Path | None, typer.Option(help="Write here, not to standard output.")] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(help="Copy this column, such as an identifier. Repeatable.", metavar="COLUMN"),
    ] = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    details: Annotated[
        bool,
        typer.Option("--details", help="Add the leaf's centre, mean rewards or median survival."),
    ] = False,
    leaf: Annotated[bool, typer.Option("--leaf", help="Add the leaf's number.")] = False,
    *,
    layout: options.Layout,
    notation: options.Notation,
) -> None:
    """Write a saved model's prediction for each row of a table, as CSV."""
    with plain_messages():
        from gpuodt.cli.new_rows import read_model_columns
        from gpuodt.cli.opening import open_table
        from gpuodt.estimators.persistence import load

        check_csv_name(out, "Predictions")
        check_outputs([out], [model, table])
        trees = trees_of(fitted := load(model))
        if proba and trees[0].outcome.kind != "classes":
            raise ValueError(f"--proba is for a classifier, and {model} holds none. Try --details.")
        if leaf and is_forest(fitted):
            raise ValueError(f"--leaf is for one tree, and {model} holds a forest.")
        expected = [*trees[0].schema.names, *(keep or ())]
        with open_table(table, expected, layout, notation) as opened:
            names = dict.fromkeys(map(opened.find, keep or ()))
            kept = [carried(opened.as_written(name), name) for name in names]
            X = read_model_columns(opened, table, trees, names)
        if is_forest(fitted):
            header, rows = _by_vote(fitted, X, proba or details)
        else:
            header, rows = _by_leaf(trees[0], X, proba or details, leaf)
        header = [*names, *header]
        if twice := [name for name in names if Counter(header)[name] > 1]:
            raise ValueError(f"--keep {twice[0]!r} would give two columns that name. Rename it.")
        lines = ([*cells, *row] for *cells, row in zip(*kept, rows, strict=True))
        write_csv(chain([list(map(as_cell, header))], lines), out)
        if out:
            note(f"Wrote {len(X):,} predictions to {out}.")


def _by_vote(forest: Any, X: pd.DataFrame, details: bool) -> _Lines:
    shares = forest.predict_proba(X)
    header = ["prediction", *(f"share of the vote for {label}" for label in forest.classes_)]
    labels, width = list(map(as_cell, forest.classes_)), None if details else 1
    rows = zip(shares.argmax(axis=1).tolist(), shares, strict=True)
    return header[:width], ([labels[at], *row.tolist()][:width] for at, row in rows)


def _by_leaf(tree: Tree, X: pd.DataFrame, details: bool, numbered: bool) -> _Lines:
    header = list(tree.outcome.output_names)
    rows = [list(map(as_cell, each)) for each in tree.predictions.reshape(tree.node_count, -1)]
    if details:
        names, numbers = tree.outcome.details()
        header += names
        for row, more in zip(rows, numbers.tolist(), strict=True):
            row += map(as_cell, more)
    if numbered:
        header, rows = [*header, "leaf"], [[*row, str(at)] for at, row in enumerate(rows)]
    return header, (rows[leaf] for leaf in tree.apply(X).tolist())
