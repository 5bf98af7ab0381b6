"""Parsers of one tidied cell. Each gives None for text that it does not read.

A pattern decides whether the text is of the kind, since the libraries that convert it would also
take 1_000 for a number and "May" for a date.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

Parser = Callable[[str], Any]

_MAX_EXACT_DIGITS = 40
_TRUTH = {"true": True, "false": False}
_ANSWERS = _TRUTH | dict.fromkeys(("t", "yes", "y"), True) | dict.fromkeys(("f", "no", "n"), False)

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]m)?"
_THEN_CLOCK = rf"(?:(?:T|,?\s+){_CLOCK}(?:\s?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?))?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?")
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])\d\d?\1\d\d?{_THEN_CLOCK}", re.I)
_MONTH_NAMED = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?"
    rf"(?:{_DAY}[-/\s]?{_MONTH},?[-/\s]?(?:\d\d){{1,2}}|{_MONTH}\s+{_DAY},?\s\d{{4}}"
    rf"|{_MONTH}[-\s]\d{{4}}|\d{{4}}-{_MONTH}-\d\d?){_THEN_CLOCK}",
    re.I,
)
# 1.2.10 is more often a version than a date.
_IN_FIGURES = re.compile(
    rf"(\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d)({_THEN_CLOCK})", re.I
)
_TIME_OF_DAY = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d{1,6})?)?)\s?([ap]m)?", re.I)

# The orders of a date in figures that does not begin with a year of four digits.
DATE_FORMATS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%d.%m.%y"),
)


class Marks(NamedTuple):
    """Those in a number."""

    point: str = "."
    thousands: str = ""

    @property
    def example(self) -> str:
        return f"1{self.thousands}234{self.point}5"

    @classmethod
    def of(cls, example: str) -> Marks:
        """Those of the `example` in a `Column.spelling`."""
        thousands, rest = example.partition("1")[2].split("234")
        return cls(rest[0], thousands)


MARKS = tuple(
    Marks(point, thousands)
    for point in ".,"
    for thousands in ("", ",", ".", " ", "'")
    if point != thousands
)


@cache
def number(marks: Marks) -> Parser:
    """Whole numbers stay exact. A percentage is the number before its sign."""
    point, whole = re.escape(marks.point), "[0-9]+"
    group = {" ": r"\s", "'": "['\N{RIGHT SINGLE QUOTATION MARK}]"}.get(
        marks.thousands, re.escape(marks.thousands)
    )
    if group:
        whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    spelt = re.compile(
        rf"([+-]?(?:(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?"
        r"|(?ai:inf|infinity)))(?:\s?%)?"
    ).fullmatch

    def parse(text: str) -> int | float | None:
        if not (found := spelt(text.replace("\N{MINUS SIGN}", "-"))):
            return None
        digits = re.sub(group, "", found[1]) if group else found[1]
        if digits.lstrip("+-").isdigit() and len(digits) <= _MAX_EXACT_DIGITS:
            return int(digits)
        return float(digits.replace(",", "."))

    return parse


def boolean(text: str) -> bool | None:
    return _TRUTH.get(text.lower())


def answer(text: str) -> bool | None:
    """What may stand in a column that is known to be boolean."""
    if (value := number(Marks())(text)) is not None:
        return bool(value)
    return _ANSWERS.get(text.lower())


def time_of_day(text: str) -> dt.datetime | None:
    """On the first day of 1970."""
    if not (found := _TIME_OF_DAY.fullmatch(text)):
        return None
    hour = int(found[1])
    if found[3]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (found[3].lower() == "pm")
    return _attempt(dt.datetime.fromisoformat, f"1970-01-01 {hour:02}{found[2]}")


def is_iso(text: str) -> bool:
    return bool(_ISO.fullmatch(text))


def looks_like_date(text: str) -> bool | None:
    return any(each.fullmatch(text) for each in (_YEAR_FIRST, _IN_FIGURES, _MONTH_NAMED)) or None


def moment(text: str) -> dt.datetime | None:
    """A date, perhaps with a time, that can be read in only one way."""
    if is_iso(text):
        return _attempt(dt.datetime.fromisoformat, text)
    if _YEAR_FIRST.fullmatch(text) or _MONTH_NAMED.fullmatch(text):
        import pandas as pd

        return _attempt(pd.Timestamp, " ".join(text.split()))
    return None


def any_iso_moment(text: str) -> dt.datetime | None:
    """Also ISO 8601's rarer forms, such as 20240131, for a column that is known to hold times."""
    return moment(text) or _attempt(dt.datetime.fromisoformat, text)


def moment_in(date_format: str) -> Parser:
    """The format is that of the whole text, or of a date in figures that a time follows."""

    @lru_cache(maxsize=1 << 16)
    def strptime(text: str) -> Any:
        return _attempt(dt.datetime.strptime, text, date_format)

    def parse(text: str) -> dt.datetime | None:
        if (parts := _IN_FIGURES.fullmatch(text)) and (day := strptime(parts[1])):
            return moment(day.date().isoformat() + parts[2])
        # A workbook's own date cells arrive as ISO 8601, whatever its text cells hold.
        return strptime(text) or moment(text)

    return parse


def _attempt(convert: Callable[..., Any], *arguments: str) -> Any:
    try:
        return convert(*arguments)
    except (ValueError, OverflowError):
        return None
