"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import math
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuodt.data.files import replace_atomically

if TYPE_CHECKING:
    import pandas as pd

# What a spreadsheet would run. A lone sign and a signed number are harmless.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d*\Z)(\s*[=+\-@]|[\t\r])")
# Telephone numbers, handles and random keys begin like formulas, but can call nothing.
_INERT = re.compile(r" *[+\-@][\w .:/+\-@]*|\+[\d ()\-]+")


def check_csv_name(path: Path | None, what: str) -> None:
    if path and path.suffix.lower() in (".gz", ".parquet", ".xlsx", ".json"):
        raise ValueError(f"{what} are written as CSV, so {path} would be misnamed.")


def as_cell(value: Any) -> str:
    if isinstance(value, float) and math.isnan(value):
        return ""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else str(value)


def carried(cells: list[str], name: str) -> list[str]:
    """The cells as they were written, but for any that a spreadsheet would run."""
    formulas = {cell for cell in cells if _FORMULA.match(cell) and not _INERT.fullmatch(cell)}
    if formulas:
        warnings.warn(
            f"Column {name!r} holds text such as {min(formulas)!r}, which a spreadsheet would run "
            "as a formula. It is written after an apostrophe.",
            stacklevel=1,
        )
    return [f"'{cell}" if cell in formulas else cell for cell in cells]


def frame_lines(frame: pd.DataFrame) -> list[list[str]]:
    rows = frame.reset_index().to_dict("split")
    return [list(map(as_cell, row)) for row in [rows["columns"], *rows["data"]]]


def write_csv(lines: Iterable[list[Any]], path: Path | None) -> None:
    """Without a path, to standard output."""
    if path is None:
        csv.writer(sys.stdout, lineterminator="\n").writerows(lines)
        return
    with (
        replace_atomically(path) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as stream,
    ):
        csv.writer(stream, lineterminator="\n").writerows(lines)
