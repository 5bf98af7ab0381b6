"""A file's column of text, read by `gpuodt.data.text` and handed on with a type of its own."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from gpuodt.cli import hints
from gpuodt.data.notation import Notation, equal_intervals, folded, tidy
from gpuodt.data.schema import Column
from gpuodt.data.series import Series, as_text, factorize
from gpuodt.data.text import Doubt, read_as, read_text


class TextColumn:
    """Cells that differ only in what cannot be seen are one text, and an empty one is missing."""

    def __init__(self, cells: pd.Series, name: str, notation: Notation) -> None:
        self._name, self._notation = name, notation
        self._rows, self._cells = factorize(cells, name)
        missing = {"", *map(tidy, notation.missing)}
        self._tidied = [None if (text := tidy(cell)) in missing else text for cell in self._cells]
        self._text = _recoded(self._rows, _one_kind_of_space(self._tidied))

    def as_found(self, quietly: bool = False) -> Series:
        """In the kind that all the values have. `quietly` takes doubtful text for categories."""
        try:
            series = read_text(self._text, self._name, self._notation, in_file=True)
        except Doubt as doubt:
            if not quietly:
                hints.raise_or_warn(doubt, self._name)
            series = self._text
        if series.kind == "number":
            hints.check_points(self._text, self._name, self._notation)
        elif series.kind == "category" and not quietly:
            hints.check_spellings(series, self._name)
        return series

    def as_labels(self) -> pd.Series:
        """Numbers where that keeps them apart and as they were written, and otherwise text."""
        series = self.as_found(quietly=True)
        # Among grades, a dash or "none" is a class like any other.
        marks = {"-", "--", ".", "none"} & set(map(str.lower, map(str, self._text.levels or ())))
        if series.kind != "number" or series.spelling.endswith("%") or marks:
            hints.check_spellings(self._text, self._name)
            return self.as_text().astype(object)
        numbers = pd.Series(series.values)
        whole = (
            numbers.dtype.kind == "f" and (numbers.abs() < 2**53).all() and not (numbers % 1).any()
        )
        return numbers.astype("int64") if whole else numbers

    def as_numbers(self, part: str) -> pd.Series:
        """For a target, weight or time, whose caller refuses any other kind."""
        series = self.as_found(quietly=True)
        if series.kind == "category":
            try:
                series = read_as(self._text, Column(self._name, "number"), self._notation)
            except Doubt as doubt:
                found = hints.explained(doubt, self._name, part)
                raise ValueError(f"{found} It must be a finite number.") from None
        return pd.Series(series.values)

    def as_text(self) -> pd.Series:
        return typed(self._text)

    def as_fitted(self, fitted: Column) -> pd.Series:
        """In the kind that a model's column had."""
        if fitted.kind == "category":
            return self._known_categories(fitted)
        try:
            series = read_as(self._text, fitted, self._notation)
        except Doubt as doubt:
            raise hints.not_as_fitted(doubt, self._name, fitted) from None
        if series.kind == "number":
            hints.check_points(self._text, self._name, self._notation)
        return typed(series)

    def _known_categories(self, fitted: Column) -> pd.Series:
        """Each cell as the level that it spells most closely."""
        levels = list(map(as_text, fitted.levels))
        by_spelling = {each: level for level in levels for each in equal_intervals(level)}
        # A model fitted in Python may have levels with the very spaces that are tidied away.
        by_spelling |= {tidy(level): level for level in levels} | {level: level for level in levels}
        rivals = Counter(map(folded, levels))
        by_letters = {folded(level): level for level in levels if rivals[folded(level)] == 1}

        def meant(cell: str, text: str) -> str:
            closest = by_spelling.get(cell) or by_spelling.get(text)
            return closest or by_letters.get(folded(text), text)

        if levels and not isinstance(fitted.levels[0], str):
            column = self.as_fitted(Column(fitted.name, "number"))
        else:
            pairs = zip(self._cells, self._tidied, strict=True)
            column = typed(
                _recoded(self._rows, [text and meant(cell, text) for cell, text in pairs])
            )
        if not fitted.has_other:
            texts = map(as_text, column.dropna().unique().tolist())
            hints.check_unseen(self._name, [text for text in texts if text not in by_spelling])
        return column


def typed(series: Series) -> pd.Series:
    """A pandas column that the estimators read as this very series."""
    values = series.values
    if series.levels is not None:
        return pd.Series(pd.Categorical.from_codes(values, pd.Index(series.levels, dtype=object)))
    column = pd.Series(values)
    if series.kind == "boolean":
        return column.astype("boolean")
    if series.kind == "time":
        return column.dt.time
    if series.kind == "number" and series.spelling.endswith("%"):
        return column.map("{}%".format, na_action="ignore")
    return column.dt.tz_localize("UTC") if series.utc else column


def _recoded(rows: Any, texts: list[str | None]) -> Series:
    """The column that has `texts[at]` wherever `rows` has `at`."""
    codes, levels = factorize(np.array([*texts, None], object), "A column")
    return Series("category", codes[rows], levels, is_text=True)


def _one_kind_of_space(texts: list[str | None]) -> list[str | None]:
    """A text with no-break spaces becomes its twin with plain ones, if the column has that."""
    known = set(texts)
    plain = (text if not text or text.isascii() else " ".join(text.split()) for text in texts)
    return [twin if twin in known else text for text, twin in zip(texts, plain, strict=True)]
