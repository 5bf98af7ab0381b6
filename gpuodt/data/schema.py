"""What the columns of a table are, and the yes/no conditions that a tree asks of them.

A column's values are encoded as a 1-D array, which may be a strided view of the user's table:

| Kind       | Encoding                                             | Missing |
|------------|------------------------------------------------------|---------|
| "number"   | any real dtype, never rounded                        | NaN     |
| "boolean"  | the same; zero is false                              | NaN     |
| "category" | float32 positions in `Column.levels`, or `OTHER`     | NaN     |
| "datetime" | datetime64[us], or [ns] if a value needs it          | NaT     |
| "time"     | the same, on the first day of 1970                   | NaT     |

Integers past 2**53 beside missing values fit no NumPy dtype, and come as an object array.
A date is its midnight.
"""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.notation import equal_intervals

Kind = Literal["number", "boolean", "category", "datetime", "time"]
Operator = Literal["<=", "in", "is missing", "is true"]
Level = str | int | float

OTHER = -1  # a category that is not among `Column.levels`
DAY_ONE = "1970-01-01 "  # on which times of day are encoded


@dataclass(frozen=True)
class Column:
    """One column of the training table.

    Attributes
    ----------
    name : str
        "x0", "x1", ... when the table had no names.
    kind : "number", "boolean", "category", "datetime" or "time"
        The last is a time of day.
    levels : tuple
        The categories that a condition may list: all text, or all finite numbers.
    has_missing : bool
        Whether a training row lacked a value. If none did, `Condition.missing` was not learned
        and need not be shown to a reader, though exports must still follow it.
    utc : bool
        Whether the times had a time zone. They, and their thresholds, are then in UTC.
    ordered : bool
        Whether `levels` ascend. The search then parts them only into lower and higher ones.
    has_other : bool
        Whether training rows held categories that were too rare to be among `levels`.
    spelling : str
        How the values were written, if they were read from text: an example such as "1234.5",
        "1.234,5", "1234.5%", "2024-01-31" or "13:40", or a date format such as "%d/%m/%Y". It
        begins with "~" if some text had characters that a database would not trim or cast.
    """

    name: str
    kind: Kind
    levels: tuple[Level, ...] = ()
    has_missing: bool = False
    utc: bool = False
    ordered: bool = False
    has_other: bool = False
    spelling: str = ""

    @property
    def is_percentage(self) -> bool:
        """Whether 12.5 stands for 12.5%."""
        return self.kind == "number" and self.spelling.endswith("%")


@dataclass(frozen=True)
class Condition:
    """A yes/no question on one column.

    Attributes
    ----------
    column : int
        The position in `Schema.columns`.
    operator : "<=", "in", "is missing" or "is true"
    threshold : int, float, str or None
        For "<=". A finite number, compared exactly: float32 values are widened and integers are
        not rounded, as in Python. Infinite values are ordinary ones. For times, the text
        "YYYY-MM-DD HH:MM:SS", with six or nine decimals if they are needed. A time of day has no
        date.
    codes : tuple of int
        For "in": ascending positions in `Column.levels`. Every category that is not listed
        answers no, so one that was unseen in training does too.
    missing : bool
        The answer for a missing value (None, NaN, NaT, NA, NULL). True for "is missing".
    """

    column: int
    operator: Operator
    threshold: int | float | str | None = None
    codes: tuple[int, ...] = ()
    missing: bool = False

    def holds(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """The answers for encoded values: an array from `read_rows`, or any rows of it."""
        if self.operator == "is missing":
            return is_missing(values)
        if self.operator == "in":
            answers = np.isin(values, self.codes)
        elif self.operator == "is true":
            answers = (values > 0) | (values < 0)
        else:
            limit = _comparable(self.threshold, values.dtype)
            # Every comparison with a missing value is false.
            with np.errstate(invalid="ignore"):
                return ~(values > limit) if self.missing else values <= limit
        return answers | is_missing(values) if self.missing else answers

    def members(self, column: Column) -> tuple[Level, ...]:
        """The categories that "in" lists."""
        return tuple(column.levels[code] for code in self.codes)

    def spellings(self, column: Column) -> tuple[Level, ...]:
        """The same, and any other way to write them that is not a category of its own."""
        members = self.members(column)
        others = (each for member in members for each in equal_intervals(str(member)))
        return (*members, *dict.fromkeys(each for each in others if each not in column.levels))

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        return asdict(self) | {"codes": list(self.codes)}


class Rows(NamedTuple):
    """Some columns of a table, encoded."""

    n_rows: int
    values: dict[int, NDArray[Any]]  # by column number


@dataclass(frozen=True)
class Schema:
    """The columns of the training table, and whether it had names for them."""

    columns: tuple[Column, ...]
    named: bool

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


def is_missing(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the missing ones among encoded values of any kind."""
    return np.asarray(values != values)


def _comparable(threshold: Any, dtype: np.dtype[Any]) -> Any:
    """The threshold in a form that NumPy compares with `dtype` without rounding either side."""
    if dtype.kind == "M":
        moment, _, decimals = (threshold if "-" in threshold else DAY_ONE + threshold).partition(
            "."
        )
        nanoseconds = int(np.datetime64(moment, "s").astype(np.int64)) * 10**9
        nanoseconds += int(decimals.ljust(9, "0"))
        if np.datetime_data(dtype)[0] == "ns":
            return np.datetime64(min(max(nanoseconds, 1 - 2**63), 2**63 - 1), "ns")
        return np.datetime64(nanoseconds // 1000, "us")
    if dtype.kind == "O":
        return threshold
    if dtype.kind in "iu":
        return math.floor(threshold)
    nearest = float(threshold)
    return np.float64(nearest if nearest <= threshold else math.nextafter(nearest, -math.inf))
