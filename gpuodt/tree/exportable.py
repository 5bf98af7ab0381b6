"""Which conditions an export can ask of a column as the training table held it."""

from __future__ import annotations

from gpuodt.data.parsers import Marks
from gpuodt.data.schema import Column, Condition
from gpuodt.data.text import CLOCK, IRREGULAR, ISO


def check_microseconds(condition: Condition, column: Column, export: str) -> None:
    if len(str(condition.threshold).partition(".")[2]) > 6 and column.kind != "number":
        raise ValueError(
            f"This tree cuts column {column.name!r} within a microsecond, at "
            f"{condition.threshold}, and {export} has no such times. Round them and fit again."
        )


def check_exportable(condition: Condition, column: Column, *, as_sql: bool) -> None:
    export, spelling = "SQL" if as_sql else "the exported Python", column.spelling
    check_microseconds(condition, column, export)
    if not spelling:
        return
    if column.kind == "number":
        is_plain = not Marks.of(spelling).thousands
    else:
        is_plain = spelling.removeprefix(IRREGULAR) in (ISO, CLOCK)
    if not is_plain or (as_sql and (spelling.startswith(IRREGULAR) or column.utc)):
        kind = "numbers" if column.kind == "number" else "times"
        raise ValueError(
            f"Column {column.name!r} held {kind} as text, in a spelling that {export} would not "
            f"read as the model does. Convert the column to {kind} and fit again."
        )
