"""`gpuodt predict`."""

from __future__ import annotations

import csv
import math
import re
import sys
import warnings
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuodt.cli import options
from gpuodt.cli.console import note, plain_messages
from gpuodt.cli.groups import with_groups
from gpuodt.cli.method import is_forest, trees_of
from gpuodt.cli.names import listed
from gpuodt.cli.outputs import check_outputs
from gpuodt.data.notation import folded

if TYPE_CHECKING:
    import pandas as pd

    from gpuodt.cli.tables import ParquetTable, TextTable
    from gpuodt.data.schema import Schema
    from gpuodt.tree import Tree

# What a spreadsheet would run. A lone sign and a signed number are harmless.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d*\Z)(\s*[=+\-@]|[\t\r])")


@with_groups
def predict(
    model: Annotated[Path, typer.Argument(help="A file from `gpuodt fit --out`.")],
    table: Annotated[Path, typer.Argument(help=options.FORMATS)],
    out: Annotated[Path | None, typer.Option(help="Write here, not to standard output.")] = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    details: Annotated[
        bool,
        typer.Option("--details", help="Add the leaf's centre, mean rewards or median survival."),
    ] = False,
    *,
    layout: options.Layout,
    notation: options.Notation,
) -> None:
    """Write a saved model's prediction for each row of a table, as CSV."""
    with plain_messages():
        from gpuodt.data.files import replace_atomically
        from gpuodt.estimators.persistence import load

        if out and out.suffix.lower() in (".gz", ".parquet", ".xlsx", ".json"):
            raise ValueError(f"Predictions are written as CSV, so {out} would be misnamed.")
        check_outputs([out], [model, table])
        trees = trees_of(fitted := load(model))
        if proba and trees[0].outcome.kind != "classes":
            raise ValueError(f"--proba is for a classifier, and {model} holds none. Try --details.")
        X = _read(table, trees, layout, notation)
        if is_forest(fitted):
            lines = _by_vote(fitted, X, proba or details)
        else:
            lines = _by_leaf(trees[0], X, proba or details)
        if out is None:
            csv.writer(sys.stdout, lineterminator="\n").writerows(lines)
            return
        with (
            replace_atomically(out) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as stream,
        ):
            csv.writer(stream, lineterminator="\n").writerows(lines)
        note(f"Wrote {len(X):,} predictions to {out}.")


def _read(
    path: Path, trees: list[Tree], layout: options.Layout, notation: options.Notation
) -> pd.DataFrame:
    """The model's columns. Only those that a tree asks about are read, or need be there."""
    import numpy as np
    import pandas as pd

    from gpuodt.cli.opening import open_table

    schema = trees[0].schema
    with open_table(path, schema.names, layout, notation) as table:
        by_position = _goes_by_position(table, path, schema)
        if table.n_empty_rows:
            warnings.warn(
                f"Empty rows get no prediction: {table.n_empty_rows:,} here.", stacklevel=1
            )

        columns = dict.fromkeys(schema.names, np.broadcast_to(np.nan, table.n_rows))
        used = sorted({column for tree in trees for column in tree.used_columns})
        is_blank = np.full(table.n_rows, len(used) > 1)
        for number in used:
            fitted = schema.columns[number]
            name = table.names[number] if by_position else table.find(fitted.name)
            columns[fitted.name] = values = table.like(name, fitted)
            is_blank &= values.isna().to_numpy()
            if values.isna().all():
                warnings.warn(
                    f"Column {name!r} is empty, so every row is predicted as one that lacks it.",
                    stacklevel=1,
                )
    if is_blank.any():
        warnings.warn(
            f"Data row {is_blank.argmax() + 1:,} ({is_blank.sum():,} in all) has no value that the "
            "model asks about, and still gets a prediction. Delete it if it holds units or notes.",
            stacklevel=1,
        )
    return pd.DataFrame(columns, copy=False)


def _goes_by_position(table: ParquetTable | TextTable, path: Path, schema: Schema) -> bool:
    """Whether the table's columns are the model's in order, whatever they are called."""
    width = len(schema.names)
    if table.has_header and (schema.named or set(map(folded, table.names)) & set(schema.names)):
        return False
    if len(table.names) == width:
        return True
    # A file that is laid out as the training file was has the same numbers for its columns.
    if not table.has_header and set(schema.names) <= set(table.names):
        return False
    lacking = "The model was fitted without names" if table.has_header else f"{path} has no header"
    raise ValueError(
        f"{lacking}, so the model needs exactly its {width:,} columns in order, or a header with "
        f"their names: {listed(schema.names, 4)}. It has {len(table.names):,}."
    )


def _by_vote(forest: Any, X: pd.DataFrame, details: bool) -> Iterable[list[Any]]:
    shares = forest.predict_proba(X)
    header = ["prediction", *(f"share of the vote for {label}" for label in forest.classes_)]
    labels, width = list(map(_as_cell, forest.classes_)), None if details else 1
    rows = zip(shares.argmax(axis=1).tolist(), shares, strict=True)
    return chain([header[:width]], ([labels[at], *row.tolist()][:width] for at, row in rows))


def _by_leaf(tree: Tree, X: pd.DataFrame, details: bool) -> Iterable[list[Any]]:
    header = list(tree.outcome.output_names)
    rows = [list(map(_as_cell, each)) for each in tree.predictions.reshape(tree.node_count, -1)]
    if details:
        names, numbers = tree.outcome.details()
        header += names
        for row, more in zip(rows, numbers.tolist(), strict=True):
            row += ["" if math.isnan(number) else str(number) for number in more]
    return chain([list(map(_as_cell, header))], (rows[leaf] for leaf in tree.apply(X).tolist()))


def _as_cell(label: Any) -> str:
    return f"'{label}" if isinstance(label, str) and _FORMULA.match(label) else str(label)
