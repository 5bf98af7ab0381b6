"""A table's rows, read as a saved model's training rows were."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from gpuodt.cli.names import listed
from gpuodt.cli.tables import ParquetTable, TextTable
from gpuodt.data.notation import folded
from gpuodt.data.schema import Schema
from gpuodt.tree import Tree


def read_model_columns(
    table: ParquetTable | TextTable, path: Path, trees: list[Tree], others: Collection[str]
) -> pd.DataFrame:
    """Only those that a tree asks about are read, or need be there.

    `others` are the table's columns that play another part, such as that of an identifier.
    """
    schema = trees[0].schema
    in_order = _names_in_order(table, path, schema, others)
    if table.n_empty_rows:
        warnings.warn(f"Empty rows get no prediction: {table.n_empty_rows:,} here.", stacklevel=1)

    columns = dict.fromkeys(schema.names, np.broadcast_to(np.nan, table.n_rows))
    used = sorted({column for tree in trees for column in tree.used_columns})
    is_blank = np.full(table.n_rows, len(used) > 1)
    for number in used:
        fitted = schema.columns[number]
        name = in_order[number] if in_order else table.find(fitted.name)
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


def _names_in_order(
    table: ParquetTable | TextTable, path: Path, schema: Schema, others: Collection[str]
) -> list[str] | None:
    """The table's columns that are the model's by position, or None if they go by name."""
    width = len(schema.names)
    if table.has_header and (schema.named or set(map(folded, table.names)) & set(schema.names)):
        return None
    if len(table.names) == width:
        return table.names
    if len(rest := [name for name in table.names if name not in others]) == width:
        return rest
    # A file that is laid out as the training file was has the same numbers for its columns.
    if not table.has_header and set(schema.names) <= set(table.names):
        return None
    lacking = "The model was fitted without names" if table.has_header else f"{path} has no header"
    raise ValueError(
        f"{lacking}, so the model needs exactly its {width:,} columns in order, or a header with "
        f"their names: {listed(schema.names, 4)}. It has {len(table.names):,}."
    )
