"""Read a column of text as the numbers, booleans or times that it spells.

This one reading serves tables in memory and files. A column has a kind only if every value in it
has, apart from marks for a missing value. Text that nearly has one, or that could be read in two
ways, raises a `Doubt`, which each caller words for its own users.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gpuodt.data import parsers
from gpuodt.data.notation import NO_VALUE, Notation
from gpuodt.data.parsers import MARKS, Marks, Parser
from gpuodt.data.schema import Column
from gpuodt.data.series import Series, from_distinct

# For `Column.spelling`.
ISO, OTHER_DATES = "2024-01-31", "31 January 2024"
CLOCK, OTHER_CLOCK = "13:40", "1:40 PM"
IRREGULAR = "~"

_SURELY, _PERHAPS = 0.9, 0.5  # shares of a column's rows
_SAMPLE = 2000  # the commonest values, on which such a share is taken
_NO_VALUE = frozenset(NO_VALUE)
_PADDED = re.compile(r"0[0-9]+")
_WHOLE = re.compile(r"[+-]?[0-9]+")
# What databases trim and cast as Python does: no odd space or sign, no inf, no 16-digit integer.
_REGULAR = re.compile(r"(?!.*[iI][nN][fF]| *[+-]?[0-9]{16})[ -~\N{EN DASH}\N{EM DASH}]*")
_ACCOUNTING = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-")
_MONEY = re.compile(r"-?[$£¥₹€]\s?-?\d[\d.,\s]*|-?\d[\d.,\s]*[$£¥₹€]")


class Doubt(ValueError):
    """A value that keeps a column from being read. Its text continues "holds VALUE in row N, "."""

    def __init__(
        self,
        misfit: tuple[int, str],
        remark: str,
        fixes: Sequence[Notation] = (),
        sure: bool = True,
    ) -> None:
        super().__init__(remark)
        self.row, self.value = misfit
        self.fixes = fixes  # each would have the value read
        self.sure = sure  # that the column was not meant as categories


class _Cells:
    """The distinct texts of a column, without the marks for a missing value."""

    def __init__(self, series: Series, name: str) -> None:
        self._name, self._rows, self._levels = name, series.values, series.levels or ()
        levels = [str(level).strip() for level in series.levels or ()]
        counts = np.bincount(series.values.astype(np.intp) + 1, minlength=len(levels) + 1)[1:]
        present = np.flatnonzero(counts).tolist()
        self._kept = [at for at in present if levels[at].lower() not in _NO_VALUE]
        self._counts, self._n_levels = counts[self._kept], len(levels)
        self.texts = [levels[at] for at in self._kept]
        self.has_marks = len(self._kept) < len(present)

    @cached_property
    def _codes(self) -> Any:
        codes = np.full(self._n_levels + 1, -1)
        codes[self._kept] = np.arange(len(self._kept))
        return codes[self._rows]

    @cached_property
    def _commonest(self) -> list[int]:
        return np.argsort(-self._counts, kind="stable")[:_SAMPLE].tolist()

    def read(self, parse: Parser) -> list[Any] | None:
        """The value of each text, if all have one."""
        values = []
        for text in self.texts:
            if (value := parse(text)) is None:
                return None
            values.append(value)
        return values

    def series(self, values: list[Any], spelling: str) -> Series:
        if spelling and not all(_REGULAR.fullmatch(str(level)) for level in self._levels):
            spelling = IRREGULAR + spelling
        return from_distinct(self._codes, values, self._name)._replace(spelling=spelling)

    def share(self, parse: Parser) -> float:
        counts = self._counts[self._commonest]
        fits = [parse(self.texts[at]) is not None for at in self._commonest]
        return float(counts @ fits / counts.sum())

    def first(self, flags: Iterable[bool]) -> tuple[int, str]:
        """The first row whose text is flagged, and that text."""
        row = int(np.array([*flags, False])[self._codes].argmax())
        return row, self.texts[self._codes[row]]

    def misfit(self, parse: Parser) -> tuple[int, str]:
        return self.first(parse(text) is None for text in self.texts)


def read_text(series: Series, name: str, notation: Notation, *, in_file: bool) -> Series:
    """A training column in the kind that all its values have, or else as it is.

    A table in memory has types, so there text of nothing but whole numbers or booleans was made
    text on purpose. In a text file it could not have been anything else.
    """
    cells = _Cells(series, name)
    if not cells.texts or any(map(_PADDED.fullmatch, cells.texts)):
        return series
    if not in_file and not cells.has_marks and all(map(_WHOLE.fullmatch, cells.texts)):
        return series
    if in_file and (values := cells.read(parsers.boolean)):
        return cells.series(values, "")
    found = _numbers(cells, notation) or _times_of_day(cells) or _moments(cells, notation)
    if found:
        return found
    if any(map(re.compile(r"\d").search, cells.texts)):
        _suspect(cells, notation)
    return series


def read_as(series: Series, column: Column, notation: Notation) -> Series:
    """Text in the kind of a column that is not one of categories."""
    cells = _Cells(series, column.name)
    if not cells.texts:
        return cells.series([], "")
    if column.kind == "boolean":
        if values := cells.read(parsers.answer):
            return cells.series(values, "")
        raise Doubt(cells.misfit(parsers.answer), "which is neither true nor false")
    if column.kind == "time":
        if found := _times_of_day(cells):
            return found
        raise Doubt(cells.misfit(parsers.time_of_day), "which is not a time of day such as 13:40")
    if column.kind == "number":
        if found := _numbers(cells, notation):
            return found
        raise _not_a_number(cells, _likeliest(cells, notation), "which is not a number")
    if found := _moments(cells, notation):
        return found
    if all(re.fullmatch(r"\d{5}([.,]\d+)?", text) for text in cells.texts):
        raise Doubt(
            cells.misfit(parsers.moment),
            "which looks like a spreadsheet's serial number for a date. Format the cells as dates",
        )
    if values := cells.read(parsers.any_iso_moment):
        return cells.series(values, OTHER_DATES)
    raise _not_a_date(cells, notation, "which is not a date such as ISO 8601's 2024-01-31")


def notation_of(column: Column) -> Notation:
    """That in which the training column was read."""
    if column.kind == "number" and column.spelling:
        marks = Marks.of(column.spelling)
        return Notation(marks.point, marks.thousands or None)
    spelling = column.spelling.removeprefix(IRREGULAR)
    return Notation(date_formats=[spelling] * spelling.startswith("%"))


def are_whole_numbers(levels: Iterable[Any]) -> bool:
    """Whether these are all texts of whole numbers, and not codes with leading zeros."""
    return all(
        isinstance(level, str) and _WHOLE.fullmatch(level.strip()) and not _PADDED.fullmatch(level)
        for level in levels
    )


def could_be_fractions(numbers: Any) -> bool:
    """Beside percentages, 0.5 may mean 0.5% or 50%."""
    sizes = np.abs(np.asarray(numbers, np.float64))
    return bool(not (sizes > 1).any() and ((sizes > 0) & (sizes < 1)).any())


def _allowed(notation: Notation) -> list[Marks]:
    """The plainest first."""
    if notation.thousands:
        return [Marks(notation.point), Marks(notation.point, notation.thousands)]
    return [marks for marks in MARKS if notation.decimal in (None, marks.point)]


def _numbers(cells: _Cells, notation: Notation) -> Series | None:
    readings = {}
    for marks in _allowed(notation):
        if values := cells.read(parsers.number(marks)):
            readings[marks] = values
            if marks == Marks():
                break
    if not readings:
        return None
    marks, values = _agreed(
        cells,
        readings,
        "whose marks could part decimals or thousands",
        lambda marks: Notation(marks.point, marks.thousands or None),
    )
    bare = [not text.endswith("%") for text in cells.texts]
    if not all(bare) and could_be_fractions([v for v, b in zip(values, bare, strict=True) if b]):
        raise Doubt(cells.first(bare), "which lacks the % of other values, and may be a fraction")
    return cells.series(values, marks.example + "%" * (not all(bare)))


def _times_of_day(cells: _Cells) -> Series | None:
    if not (values := cells.read(parsers.time_of_day)):
        return None
    is_iso = all(text[2] == ":" and text[-1].isdigit() for text in cells.texts)
    return cells.series(values, CLOCK if is_iso else OTHER_CLOCK)._replace(kind="time")


def _moments(cells: _Cells, notation: Notation) -> Series | None:
    for spelling in notation.date_formats:
        if values := cells.read(parsers.moment_in(spelling)):
            return _zoned_alike(cells, values, spelling)
    if values := cells.read(parsers.moment):
        spelling = ISO if all(map(parsers.is_iso, cells.texts)) else OTHER_DATES
        return _zoned_alike(cells, values, spelling)
    if not cells.read(parsers.looks_like_date):
        return None
    readings = {
        spelling: values
        for spelling in parsers.DATE_FORMATS
        if (values := cells.read(parsers.moment_in(spelling)))
    }
    if not readings:
        return None
    spelling, values = _agreed(
        cells,
        readings,
        "which could have the day or the month first",
        lambda spelling: Notation(date_formats=[spelling]),
    )
    return _zoned_alike(cells, values, spelling)


def _zoned_alike(cells: _Cells, values: list[Any], spelling: str) -> Series:
    odd = [(value.tzinfo is None) != (values[0].tzinfo is None) for value in values]
    if any(odd):
        raise Doubt(cells.first(odd), "so it mixes times with and without a time zone")
    return cells.series(values, spelling)


def _agreed(
    cells: _Cells, readings: dict[Any, list[Any]], remark: str, fix: Callable[[Any], Notation]
) -> tuple[Any, list[Any]]:
    """The first way to read the column and its values, if no other way gives other values."""
    different: list[tuple[Any, list[Any]]] = []
    for way, values in readings.items():
        if all(values != others for _, others in different):
            different.append((way, values))
    if len(different) > 1:
        flags = (a != b for a, b in zip(different[0][1], different[1][1], strict=True))
        raise Doubt(cells.first(flags), remark, [fix(way) for way, _ in different])
    return different[0]


def _likeliest(cells: _Cells, notation: Notation) -> Parser:
    return max(map(parsers.number, _allowed(notation)), key=cells.share)


def _suspect(cells: _Cells, notation: Notation) -> None:
    """Raise if text that is about to become categories looks like numbers or dates."""
    parse = _likeliest(cells, notation)
    share = cells.share(parse)
    if share > 0.1 and cells.read(lambda text: _ACCOUNTING.fullmatch(text) or parse(text)):
        raise Doubt(cells.misfit(parse), "which looks like a negative number. Write it as -12.5")
    if share > _PERHAPS:
        raise _not_a_number(cells, parse, "but is mostly numbers", share >= _SURELY)
    if cells.share(parsers.looks_like_date) >= _SURELY:
        raise _not_a_date(cells, notation, "which is unlike the dates in it")
    if cells.share(parsers.time_of_day) >= _SURELY:
        raise _stray(cells.misfit(parsers.time_of_day), "but is mostly times of day", sure=False)
    if cells.share(_MONEY.fullmatch) >= _SURELY:
        raise Doubt(cells.misfit(parse), "a number with a unit. Remove the unit")
    if cells.share(_likeliest(cells, Notation())) >= _SURELY:
        raise _not_a_number(cells, parse, "which looks like a number")


def _not_a_number(cells: _Cells, parse: Parser, remark: str, sure: bool = True) -> Doubt:
    misfit = cells.misfit(parse)
    if any(parsers.number(marks)(misfit[1]) is not None for marks in MARKS):
        return Doubt(misfit, "whose decimal or thousands mark is not the one expected", sure=sure)
    return _stray(misfit, remark, sure)


def _not_a_date(cells: _Cells, notation: Notation, remark: str) -> Doubt:
    spellings = (*notation.date_formats, *parsers.DATE_FORMATS)
    return _stray(cells.misfit(max(map(parsers.moment_in, spellings), key=cells.share)), remark)


def _stray(misfit: tuple[int, str], remark: str, sure: bool = True) -> Doubt:
    return Doubt(misfit, remark, [Notation(missing=[misfit[1]])], sure)
