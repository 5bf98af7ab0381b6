"""Find the header among the first rows of the table `cells`, or find that there is none."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import duckdb

from gpuodt.data import parsers
from gpuodt.data.notation import folded

_HEADER_WITHIN = 50  # rows


def first_rows(db: duckdb.DuckDBPyConnection) -> list[list[str]]:
    """Their cells, folded."""
    rows = db.execute(f"FROM cells ORDER BY rowid LIMIT {_HEADER_WITHIN}").fetchall()
    return [[folded(cell or "") for cell in row] for row in rows]


def find_header(rows: list[list[str]], path: Path, expected: Sequence[str]) -> tuple[int, int]:
    """The first row with the most expected names, or else the first full row; and their number."""
    wanted = set(map(folded, expected))
    names = [list(filter(None, row)) for row in rows]
    if not any(names):
        raise ValueError(f"{path} has no header in its first {_HEADER_WITHIN} rows.")
    # A title may be the very name that is looked for, but it fills few cells.
    widest = max(map(len, names))
    full = [row for row, cells in enumerate(names) if 2 * len(cells) > widest or row == 0]
    row = max(full, key=lambda at: (len(wanted & set(names[at])), 2 * len(names[at]) > widest))
    return row, len(wanted & set(names[row]))


def check_header(rows: list[list[str]], row: int, path: Path, expected: Sequence[str]) -> None:
    """Refuse to lose a row of data by taking it for the header."""
    header, others = rows[row], rows[:row] + rows[row + 1 :]
    if len(header) > 2 and header == list(map(str, range(len(header)))):
        return  # as pandas heads a table without names
    is_value = [
        bool(cell) and (_is_value(cell) or any(cell == other[at] for other in others))
        for at, cell in enumerate(header)
    ]
    wanted = set(map(folded, expected))
    if any(cell in wanted and not value for cell, value in zip(header, is_value, strict=True)):
        return
    if header in others and not any(map(_is_value, header)) and wanted & set(header):
        return  # files that were joined, each with its header
    # A name may recur as a value, as y does among y and n, so a tie takes a number to settle.
    if 2 * sum(is_value) + any(map(_is_value, header)) > len(list(filter(None, header))):
        raise ValueError(
            f"The first row of {path} holds values, and would be lost if taken for its header. "
            f"Pass --no-header, which names the columns 1 to {len(header):,}; or --header if these "
            "are their names."
        )


def is_label_first(rows: list[list[str]]) -> bool:
    """Whether these are the rows of DL8.5 and its successors: a class number, then numbers."""
    labels = [row[0] for row in rows]
    return (
        len(rows[0]) > 1
        and all(label.removeprefix("-").isdecimal() for label in labels)
        and 2 * len(set(labels)) <= max(len(labels), 4) + 2
        and all(parsers.number(parsers.Marks())(cell) is not None for row in rows for cell in row)
    )


def _is_value(cell: str) -> bool:
    is_number = any(parsers.number(marks)(cell) is not None for marks in parsers.MARKS)
    return is_number or bool(parsers.looks_like_date(cell) or parsers.time_of_day(cell))
