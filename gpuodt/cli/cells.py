"""Load a file or a worksheet into the DuckDB table `cells`, as text.

Its columns are c0, c1, ..., and `rowid` keeps the order of the file. Title rows and the header
are rows like any other.
"""

from __future__ import annotations

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import duckdb
import pandas as pd

from gpuodt.cli.names import find
from gpuodt.cli.options import Layout

# The library reads no dates, so they are handed to it as text.
_ARFF_DATE = re.compile(r"""(?im)^(\s*@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*$""")
_UNSTORED_FORMULA = re.compile(rb"(</f>|<f\b[^>]*/>)(<v ?/>|<v></v>)?</c>")


class Source(NamedTuple):
    """What loading has shown of a file, beyond its cells."""

    delimiter: str | None = None  # a space for columns that are aligned with any number of them
    titles: Sequence[str] = ()  # the lines above the cells that have another number of fields
    nominal: Sequence[str] = ()  # the columns that the file declares to be categories
    has_unstored_formulas: bool = False


@contextmanager
def open_text(path: Path, layout: Layout) -> Iterator[TextIO]:
    """Open a text file, which may be compressed with gzip."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=layout.encoding) as stream:
            yield stream
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {layout.encoding} text. Pass its --encoding: Excel on Windows often "
            "writes cp1252, or utf-16 for 'Unicode text'. Other formats need their extension: "
            ".gz, .parquet or .xlsx."
        ) from error
    except LookupError as error:
        raise ValueError(f"--encoding {layout.encoding!r} is not a known encoding.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}.") from error


def load_arff(db: duckdb.DuckDBPyConnection, path: Path, layout: Layout) -> Source:
    """Load Weka's format. SciPy's reader would refuse strings, sparse rows and accents."""
    from sklearn.externals import _arff

    with open_text(path, layout) as stream:
        text = _ARFF_DATE.sub(r"\1string", stream.read().removeprefix("\ufeff"))
    # Weka parts a keyword from what follows it by any space, and cuts no fraction off an integer.
    text = re.sub(r"(?im)^[ \t]*(@\w+)[ \t]+", r"\1 ", text)
    text = re.sub(r"(?im)^(@attribute .*\s)integer\b[^'\"{}\n]*$", r"\1numeric", text)
    try:
        content = _arff.load(io.StringIO(text))
    except _arff.ArffException as error:
        raise ValueError(f"{path} is not an ARFF file that can be read: {error}") from error
    attributes = content["attributes"]
    _load_rows(db, [[name for name, _ in attributes], *content["data"]], ".")
    return Source(nominal=[name for name, kind in attributes if isinstance(kind, list)])


def load_sheets(
    db: duckdb.DuckDBPyConnection, path: Path, layout: Layout, point: str
) -> Iterator[str]:
    """Load each worksheet that may be meant in turn, and yield its name."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as source:
            book = CalamineWorkbook.from_filelike(source)
        names = (
            [find(layout.sheet, book.sheet_names, "sheet")] if layout.sheet else book.sheet_names
        )
        for name in names:
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)[layout.skip :]
            if rows and rows[0]:
                _load_rows(db, rows, point)
                yield name
    except CalamineError as error:
        raise ValueError(f"{path} is not a workbook, or is damaged or locked: {error}.") from error


def has_unstored_formulas(path: Path) -> bool:
    """Whether a program wrote formulas without their values. They read as empty cells."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as book:
        sheets = (name for name in book.namelist() if name.startswith("xl/worksheets/"))
        return any(_UNSTORED_FORMULA.search(book.read(name)) for name in sheets)


def _load_rows(db: duckdb.DuckDBPyConnection, rows: list[list[Any]], point: str) -> None:
    text = [[_as_text(cell, point) for cell in row] for row in rows]
    db.register("given", pd.DataFrame(text, dtype=object).add_prefix("c"))
    db.execute("CREATE OR REPLACE TABLE cells AS SELECT COLUMNS(*)::VARCHAR FROM given")


def _as_text(cell: Any, point: str) -> str:
    """A typed cell as a clean CSV file would spell it."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", point)
    return "" if cell is None else str(cell)
