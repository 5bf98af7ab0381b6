"""The tree as one SQL `CASE` expression, or a list of them if it has several outputs.

There is one `WHEN` per leaf, "yes" branches first. A row that fails every `WHEN` under a "yes"
branch belongs to the "no" branch, so a `WHEN` lists only the conditions that its leaf answers with
yes. Nothing is negated, which keeps NULL simple, and nothing is nested, which databases limit.
"""

from __future__ import annotations

import datetime
import decimal
import math
from collections import Counter
from typing import Any

from numpy.typing import NDArray

from gpuodt.data.notation import NO_VALUE
from gpuodt.data.parsers import Marks
from gpuodt.data.schema import Column, Condition, Level
from gpuodt.tree.exportable import check_exportable
from gpuodt.tree.labels import plain_label
from gpuodt.tree.outputs import choose_output
from gpuodt.tree.sql_times import not_after
from gpuodt.tree.structure import Tree

_MAX_TERMS = 900  # SQLite and DuckDB stop at an expression depth of 1,000

# Booleans that were categories have text for levels, which each database spells in its own way.
_BOOLEAN_SPELLINGS: dict[Level, tuple[str, ...]] = {
    "True": ("True", "true", "1"),
    "False": ("False", "false", "0"),
}


def to_sql(tree: Tree, output: str = "prediction", label: Any = None) -> str:
    predictions = choose_output(tree, output, label).values
    _check_names(tree)
    if predictions.ndim == 1:
        return _case(tree, predictions)
    names = [_quoted(name or f"y{at}", '"') for at, name in enumerate(tree.outcome.output_names)]
    outputs = zip(predictions.T, names, strict=True)
    return ",\n".join(f"{_case(tree, values)} AS {name}" for values, name in outputs)


def _case(tree: Tree, predictions: NDArray[Any]) -> str:
    columns = tree.schema.columns
    tests = [_test(each, columns[each.column]) if each else None for each in tree.conditions]
    path: list[str | None] = []
    lines = []
    for node, depth, parent, answer in tree.walk():
        if depth:
            path[depth - 1 :] = [tests[parent] if answer else None]
        if tests[node] is not None:
            continue
        terms = [term for term in path if term]
        if len(terms) > _MAX_TERMS:
            raise ValueError(
                f"A leaf of this tree needs {len(terms):,} conditions, and databases refuse much "
                f"more than {_MAX_TERMS} in one expression. Use to_python(), or lower max_depth."
            )
        label = _literal(plain_label(predictions[node]))
        if terms or not depth:
            joined = "\n   AND ".join(terms) or "1 = 1"
            lines.append(f"  WHEN {joined}\n  THEN {label}")
        else:
            lines.append(f"  ELSE {label}")
    return "\n".join(["CASE", *lines, "END"])


def _check_names(tree: Tree) -> None:
    spellings = Counter(name.lower() for name in tree.schema.names)
    for column in tree.used_columns:
        name = tree.schema.columns[column].name
        if spellings[name.lower()] > 1:
            raise ValueError(
                f"Column {name!r} differs from another only in letter case, which SQLite and "
                "DuckDB ignore. Rename one of them and fit again."
            )
        if not name:
            raise ValueError("SQL has no empty column names. Name the column and fit again.")


def _test(condition: Condition, column: Column) -> str:
    check_exportable(condition, column, as_sql=True)
    name = _quoted(column.name, '"')
    if column.spelling or column.kind == "time":
        return _test_of_text(name, condition, column)
    missing = f"{name} IS NULL"
    if column.kind == "number":
        # DuckDB and PostgreSQL keep NaN apart from NULL, and order it above every number.
        missing += f" OR CAST({name} AS DOUBLE PRECISION) = 'NaN'"
    if condition.operator == "is missing":
        return f"({missing})"
    if condition.operator == "is true":
        test = f"{name} <> FALSE"
    elif condition.operator == "in":
        test = _one_of(name, condition, column)
    elif column.kind == "datetime":
        test = not_after(name, str(condition.threshold), column.utc)
    else:
        test = _at_most(name, condition.threshold)
    return f"({test} OR {missing})" if condition.missing else test


def _test_of_text(name: str, condition: Condition, column: Column) -> str:
    """For numbers or times that were read from text. `CASE` keeps the marks from the cast."""
    text = f"TRIM(CAST({name} AS TEXT))"
    missing = f"{name} IS NULL OR LOWER({text}) IN ({', '.join(map(_literal, NO_VALUE))})"
    if condition.operator == "is missing":
        return f"({missing})"
    if column.kind == "number":
        if column.is_percentage:
            text = f"TRIM(REPLACE({text}, '%', ''))"
        if Marks.of(column.spelling).point == ",":
            text = f"REPLACE({text}, ',', '.')"
        test = _at_most(f"CAST({text} AS DOUBLE PRECISION)", condition.threshold)
    elif column.kind == "time":
        # With all six decimals, the cut sorts after every spelling of its own instant.
        whole, _, decimals = str(condition.threshold).partition(".")
        test = f"{text} <= '{whole}.{decimals:0<6}'"
    else:
        test = not_after(text, str(condition.threshold), zoned=False)
    return f"CASE WHEN {missing}\n     THEN {_literal(condition.missing)} ELSE {test} END"


def _one_of(name: str, condition: Condition, column: Column) -> str:
    members = condition.spellings(column)
    if set(column.levels) <= _BOOLEAN_SPELLINGS.keys():
        name = f"CAST({name} AS TEXT)"
        members = tuple(text for each in members for text in _BOOLEAN_SPELLINGS[each])
    return f"{name} IN ({', '.join(map(_literal, members))})"


def _at_most(name: str, threshold: Any) -> str:
    if isinstance(threshold, int) and 2**24 < abs(threshold) < 2**53:
        # Beside a 32-bit float column, an integer literal would be rounded to 24 bits.
        return f"{name} <= {threshold}e0"
    if isinstance(threshold, int) and float(threshold) > threshold:
        # Beside a column of doubles the literal is rounded up, and that double must answer no.
        return f"({name} <= {threshold} AND {name} < {int(float(threshold))})"
    return f"{name} <= {_literal(threshold)}"


def _literal(value: Any) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | decimal.Decimal):
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        # The exponent makes it a double; without one it is a decimal, which rounds differently.
        return str(value) if "e" in str(value) else f"{value}e0"
    if isinstance(value, str | datetime.date):
        return _quoted(str(value), "'")
    raise ValueError(f"SQL has no portable way to write {value!r}. Fit with text labels.")


def _quoted(text: str, quote: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}. Remove it and fit again.")
    return quote + text.replace(quote, quote * 2) + quote
