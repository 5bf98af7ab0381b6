"""Open a table of any supported format, and find its header."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from gpuodt.cli.cells import Source, has_unstored_formulas, load_arff, load_sheets
from gpuodt.cli.console import note
from gpuodt.cli.delimited import load_delimited
from gpuodt.cli.header import check_header, find_header, first_rows, is_label_first
from gpuodt.cli.options import Layout
from gpuodt.cli.tables import ParquetTable, TextTable
from gpuodt.data.notation import Notation


@contextmanager
def open_table(
    path: Path, expected: Sequence[str], layout: Layout, notation: Notation
) -> Iterator[ParquetTable | TextTable]:
    """The header is the first row that holds the most of the `expected` names."""
    path.stat()  # for the operating system's own words on a wrong path
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".pq", ".arff") and layout.header is False:
        raise ValueError(f"{path} names its columns, so --no-header does not apply to it.")
    with _database(path) as db:
        table: ParquetTable | TextTable
        if suffix in (".parquet", ".pq"):
            table = ParquetTable(db, path)
        elif suffix == ".arff":
            table = TextTable(db, 0, load_arff(db, path, layout), notation)
            table.target = table.names[-1]
        elif suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            _choose_sheet(db, path, expected, layout, notation)
            source = Source(has_unstored_formulas=has_unstored_formulas(path))
            table = TextTable(db, _header_row(db, path, expected, layout, source), source, notation)
        else:
            source = load_delimited(db, path, layout, expected)
            is_dl85 = suffix == ".txt" and source.delimiter == " " and not source.titles
            if is_dl85 and not layout.header and is_label_first(first_rows(db)):
                if layout.header is None:
                    note(f"{path} is in DL8.5's format, so it is read as with --no-header.")
                table = TextTable(db, None, source, notation)
                table.target = table.names[0]
            else:
                row = _header_row(db, path, expected, layout, source)
                table = TextTable(db, row, source, notation)
        if not table.n_rows:
            raise ValueError(f"{path} has no rows below its header.")
        yield table


@contextmanager
def _database(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    # DuckDB is to download nothing, and to spill nothing into the working folder.
    with duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""}) as db:
        try:
            db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield db
        except (duckdb.Error, RuntimeError) as error:
            if str(error) == "Query interrupted":  # what DuckDB makes of Ctrl-C
                raise KeyboardInterrupt from None
            raise ValueError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error


def _header_row(
    db: duckdb.DuckDBPyConnection,
    path: Path,
    expected: Sequence[str],
    layout: Layout,
    source: Source,
) -> int | None:
    """None if there is no header. A title may go without a word, but not what could be data."""
    row, rows = None, first_rows(db)
    n_above = len(source.titles)
    if layout.header is not False:
        row, _ = find_header(rows, path, expected)
        if layout.header is None:
            check_header(rows, row, path, expected)
        n_above = sum(2 * len(list(filter(None, each))) > max(len(each), 2) for each in rows[:row])
    if n_above:
        place = "with fewer fields at the top" if row is None else "above the header"
        warnings.warn(f"Rows {place} are left out: {n_above:,} in {path}.", stacklevel=1)
    return row


def _choose_sheet(
    db: duckdb.DuckDBPyConnection,
    path: Path,
    expected: Sequence[str],
    layout: Layout,
    notation: Notation,
) -> None:
    """Leave the first sheet that holds the most expected names in `cells`."""
    best = None
    for _ in load_sheets(db, path, layout, notation.point):
        _, found = find_header(first_rows(db), path, expected)
        if best is None or found > best:
            best = found
            db.execute("CREATE OR REPLACE TABLE chosen AS FROM cells")
        if found == len(expected) or layout.header is False:
            break
    if best is None:
        raise ValueError(f"{path} is empty.")
    db.execute("DROP TABLE cells; ALTER TABLE chosen RENAME TO cells")
