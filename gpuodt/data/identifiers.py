"""Tell the columns that name rows from those that describe them.

A tree that splits on an identifier learns how the table was sorted, and nothing about new rows.
"""

from __future__ import annotations

import re
from functools import lru_cache

import numpy as np

from gpuodt.data.series import Series

_NEARLY_ALL = 0.9
# With fewer rows than these, a real feature may well have no value twice.
_ROWS_IF_NAMED, _ROWS_OF_TEXT, _ROWS_OF_NUMBERS = 3, 10, 20

# Both match a name's words, in lower case and parted by spaces.
_IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid|identifier)|id .*|index|idx|key|no|nr|unnamed 0"
    r"|row( ?(id|no|num\w*|names?))?"
)
_SERIAL = re.compile(r".* (no|nr|number|key|code)")
_QUANTITY = re.compile(
    r"[txyz]|(.* )?(age|year|quarter|month|week|day|date|hour|minute|second|time|timestamp|period"
    r"|step|rank|dose|size|count)s?( .*)?"
)


class IdentifierWarning(UserWarning):
    """A column that was given to `fit` looks like an identifier."""


def is_named_as_identifier(name: str) -> bool:
    return _read_name(name)[0]


def identifies(series: Series, name: str, is_first: bool) -> str | None:
    """Why the column looks like an identifier, as a clause; or None if it does not."""
    if series.kind == "number":
        return _of_numbers(series, name, is_first)
    if series.kind != "category" or series.ordered:
        return None
    counts = np.bincount(series.values[series.values >= 0])
    least = _ROWS_IF_NAMED if is_named_as_identifier(name) else _ROWS_OF_TEXT
    return _nearly_unique(int(np.count_nonzero(counts)), int(counts.sum()), least)


def _of_numbers(series: Series, name: str, is_first: bool) -> str | None:
    values, (named, is_serial, is_quantity) = series.values, _read_name(name)
    if len(values) < _ROWS_IF_NAMED:
        return None
    if named or is_serial:
        known = values[values == values]
        with np.errstate(invalid="ignore"):
            if (known % 1 != 0).any():
                return None
        least = _ROWS_IF_NAMED if named else _ROWS_OF_NUMBERS
        return _nearly_unique(len(np.unique(known)), len(known), least)
    if len(values) < _ROWS_OF_NUMBERS or is_quantity:
        return None
    # Row numbers that were shuffled with their rows are told from ranks only by coming first.
    span = float(values[values.argmax()]) - float(values[values.argmin()]) if is_first else 0
    if span == len(values) - 1:
        values = np.sort(values)
    start = float(values[0])
    if float(values[-1]) - start != len(values) - 1 or not (np.diff(values) == 1).all():
        return None
    counts = start in (0, 1) or (start >= 1000 and start % 1 == 0 and not 1500 < start < 2100)
    return "it numbers the rows" if counts else None


def _nearly_unique(n_values: int, n_rows: int, least: int) -> str | None:
    if n_rows < least or n_values < _NEARLY_ALL * n_rows:
        return None
    return f"it has {n_values:,} different values in {n_rows:,} rows"


@lru_cache(maxsize=1024)
def _read_name(name: str) -> tuple[bool, ...]:
    """Whether it is that of an identifier, of a serial number, and of a quantity."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    return tuple(bool(kind.fullmatch(words)) for kind in (_IDENTIFIER, _SERIAL, _QUANTITY))
