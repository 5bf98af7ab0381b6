"""Check a later table against the training columns, and encode it as they were."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.notation import equal_intervals, folded
from gpuodt.data.schema import OTHER, Column, Level, Rows, Schema
from gpuodt.data.series import Series, as_text
from gpuodt.data.table import Table, open_table
from gpuodt.data.text import Doubt, could_be_fractions, notation_of, read_as

_WORDS = {
    "number": "numeric",
    "boolean": "boolean",
    "category": "text",
    "datetime": "a time",
    "time": "a time of day",
}


def read_rows(
    schema: Schema, X: Any, wanted: Iterable[int], owner: str = "OptimalTreeClassifier"
) -> Rows:
    """Check a table against the schema, and encode the `wanted` columns. No others are read.

    As in scikit-learn, a table with names must have exactly the training names, in order, and one
    without is matched by position. `owner` is the estimator that errors speak of.
    """
    table = open_table(X)
    _check_columns(schema, table, owner)
    values = {}
    for number in map(int, wanted):
        if number not in values:
            column = schema.columns[number]
            values[number] = _conform(table.read(number, table.name(number)), column)
    return Rows(table.shape[0], values)


def _check_columns(schema: Schema, table: Table, owner: str) -> None:
    """The wording is scikit-learn's, which its checks and its users' code look for."""
    width = len(schema.columns)
    if schema.named and table.names and list(table.names) != schema.names:
        message = "The feature names should match those that were passed during fit.\n"
        unseen, absent = set(table.names) - set(schema.names), set(schema.names) - set(table.names)
        for names, what in (
            (unseen, "unseen at fit time"),
            (absent, "seen at fit time, yet now missing"),
        ):
            if names:
                lines = [*sorted(names)[:10], *["..."] * (len(names) > 10)]
                message += f"Feature names {what}:\n" + "".join(f"- {name}\n" for name in lines)
        if not unseen and not absent:
            message += "Feature names must be in the same order as they were in fit.\n"
        raise ValueError(message + "Select the training columns with X[model.feature_names_in_].")
    if table.shape[1] != width:
        odd = (
            f"{schema.columns[table.shape[1]].name!r} is missing"
            if table.shape[1] < width
            else f"{table.name(width)!r} is extra"
        )
        raise ValueError(
            f"X has {table.shape[1]} features, but {owner} is expecting {width} features as input. "
            f"By position, column {odd}."
        )


def _conform(series: Series, column: Column) -> NDArray[Any]:
    """Encode a later column as the training column was."""
    if column.kind == "category":
        return _as_category(series, column)
    if series.levels is not None:
        series = _spelt(series, column)
    is_time = column.kind in ("datetime", "time")
    if series.kind != column.kind and (is_time or series.kind == "datetime"):
        if not series.missing.all():
            raise _wrong_kind(series, column)
        return np.full(len(series.values), np.datetime64("NaT", "us") if is_time else np.nan)
    _check_percentages(series, column)
    if series.utc != column.utc and not series.missing.all():
        now, then = ("a", "none") if series.utc else ("no", "one")
        raise ValueError(
            f"Column {column.name!r} has {now} time zone, but had {then} when the tree was "
            "fitted. Localise it as the training column was."
        )
    return series.values


def _as_category(series: Series, column: Column) -> NDArray[np.float32]:
    if series.levels is None:
        # A reader of text files makes numbers of "1" and "2" when no row holds "3+".
        spelled_so = {as_text(level) for level in column.levels} & {"True", "False"}
        plausible = {
            "number": any(map(_is_number, column.levels)),
            "boolean": bool(spelled_so),
        }.get(series.kind, False)
        if not plausible and not series.missing.all() and column.levels:
            raise _wrong_kind(series, column)
        positions, levels = series.distinct()
    else:
        positions, levels = series.values, series.levels
    known = [as_text(level) for level in column.levels]
    code = {each: at for at, text in enumerate(known) for each in equal_intervals(text)}
    code |= {text: at for at, text in enumerate(known)}
    codes = [code.get(as_text(level), OTHER) for level in levels]
    if OTHER in codes and series.levels is not None:
        present = np.unique(positions[positions >= 0]).tolist()
        _check_spellings(column, known, (as_text(levels[at]) for at in present if codes[at] < 0))
    return np.array([*codes, np.nan], np.float32)[positions]


def _check_spellings(column: Column, known: list[str], unknown: Iterable[str]) -> None:
    by_spelling = {folded(text): text for text in known}
    for text in unknown:
        if (meant := by_spelling.get(folded(text))) is not None:
            warnings.warn(
                f"Column {column.name!r} holds {text!r}, which counts as another category than the "
                f"{meant!r} that the tree was fitted on. Correct it if they are one.",
                stacklevel=2,
            )
            return


def _spelt(series: Series, column: Column) -> Series:
    """Text or categories, where the training column held another kind."""
    levels = series.levels or []
    if not any(isinstance(level, str) for level in levels):
        return Series("number", np.array([*levels, np.nan], object)[series.values])
    try:
        return read_as(series, column, notation_of(column))
    except Doubt as doubt:
        found = f"text in row {doubt.row} ({doubt.value!r})"
        fault = f"holds {found}, but was {_WORDS[column.kind]} when the tree was fitted"
        if column.kind == "datetime":
            fault = f"held times when the tree was fitted, but holds {found}, {doubt}"
        raise ValueError(
            f"Column {column.name!r} {fault}. Convert it, or mark the value as missing."
        ) from None


def _check_percentages(series: Series, column: Column) -> None:
    has_sign = series.kind == "number" and series.spelling.endswith("%")
    if has_sign and not column.is_percentage:
        raise ValueError(
            f"Column {column.name!r} holds percentages, but held plain numbers when the tree was "
            "fitted, so 50% could mean 50 or 0.5. Write them as they were written then."
        )
    if column.is_percentage and not has_sign and could_be_fractions(series.values):
        raise ValueError(
            f"Column {column.name!r} held percentages when the tree was fitted, so 0.5 could mean "
            "0.5% or 50%. Write them with a % sign."
        )


def _is_number(level: Level) -> bool:
    try:
        float(level)
    except ValueError:
        return False
    return True


def _wrong_kind(series: Series, column: Column) -> ValueError:
    row = int(np.argmin(series.missing))
    shown = str(series.values[row])
    advice = "Convert it, or mark the value as missing"
    if (series.kind, column.kind) == ("number", "datetime"):
        advice = "If these are a spreadsheet's serial numbers or Unix times, convert them to dates"
    held = {"number": "a number", "boolean": "a boolean"}.get(series.kind, _WORDS[series.kind])
    return ValueError(
        f"Column {column.name!r} holds {held} in row {row} ({shown}), but was "
        f"{_WORDS[column.kind]} when the tree was fitted. {advice}."
    )
