"""Open a table of any supported format, and hand out its columns by name."""

from __future__ import annotations

import glob
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd

from gpuodt.cli import body
from gpuodt.cli.cells import Source, has_unstored_formulas, load_arff, load_sheets
from gpuodt.cli.console import note
from gpuodt.cli.delimited import load_delimited
from gpuodt.cli.header import check_header, find_header, first_rows, is_label_first
from gpuodt.cli.names import find
from gpuodt.cli.options import Layout
from gpuodt.cli.values import TextColumn, typed
from gpuodt.data.notation import Notation, tidy
from gpuodt.data.schema import Column
from gpuodt.data.series import Series, from_pandas
from gpuodt.data.text import Doubt, read_text


class ParquetTable:
    """Its columns have types already."""

    n_gaps, has_header, target = 0, True, None

    def __init__(self, db: duckdb.DuckDBPyConnection, path: Path) -> None:
        try:
            query = "FROM read_parquet(?, hive_partitioning = false)"
            self._frame = db.execute(query, [glob.escape(str(path.absolute()))]).df()
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise ValueError(f"{path} is not a Parquet file, or is damaged: {cause}") from error
        # pandas stores an index that has no name under one of these.
        self.names = [name for name in self._frame if not name.startswith("__index_level_")]
        self.n_rows = len(self._frame)

    def find(self, name: str) -> str:
        return find(name, self.names)

    def labels(self, name: str) -> pd.Series:
        column = self._frame[name]
        if column.dtype == object and not column.map(pd.api.types.is_scalar).all():
            raise ValueError(f"Column {name!r} holds lists or records. Leave it out with --ignore.")
        return column

    def feature(self, name: str, quietly: bool = False) -> tuple[pd.Series, Series]:
        """The column for the estimator, which reads its text; and what that will make of it."""
        series = from_pandas(column := self.labels(name), name)
        if series.is_text:
            with suppress(Doubt):
                series = read_text(series, name, Notation(), in_file=False)
        return column, series

    def numbers(self, name: str, part: str) -> pd.Series:
        column, series = self.feature(name)
        return pd.Series(series.values) if series.spelling else column

    def text(self, name: str) -> pd.Series:
        return self.labels(name).astype("category")

    def like(self, name: str, fitted: Column) -> pd.Series:
        return self.labels(name)


class TextTable:
    """The rows of `cells` below the header, but for empty ones."""

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        header_row: int | None,
        source: Source,
        notation: Notation,
    ) -> None:
        self._db, self._source = db, source
        self.has_header = header_row is not None
        self.target: str | None = None  # where the format has a usual place for it
        (header,) = db.execute("FROM cells WHERE rowid = ?", [header_row or 0]).fetchall()
        width = len(header)
        self.n_rows, self.n_gaps = body.take_body(
            db, -1 if header_row is None else header_row, width
        )

        self._empty = body.empty_columns(db, width)
        if header_row is None:
            # A delimiter at the end of each line starts no column.
            used = max(set(range(width)) - set(self._empty), default=0) + 1
            header = tuple(str(at + 1) if at < used else "" for at in range(width))
        header = tuple(tidy(name or "") for name in header)
        for name, count in Counter(header).items():
            if name and count > 1:
                raise ValueError(
                    f"The header has {count} columns named {name!r}. Rename them, or pass "
                    "--no-header if it is a row of data."
                )
        self._positions = {name: at for at, name in enumerate(header) if name}
        self.names = list(self._positions)
        for at in sorted(set(range(width)) - {*self._positions.values(), *self._empty}):
            warnings.warn(f"Column {at + 1} has no name, and is left out.", stacklevel=1)

        # One column of 12,5 shows what 1,250 means in another.
        if source.delimiter and not (notation.decimal or notation.thousands):
            mark = body.decimal_mark(db, width)
            notation = replace(notation, decimal=None if mark == source.delimiter else mark)
        self._notation = notation
        is_plain = notation.point == "." and not notation.missing
        self._plain = body.plain_numbers(db, width) if is_plain else set()

    def find(self, name: str) -> str:
        """The name of the column that is meant."""
        try:
            return find(name, self.names)
        except ValueError as error:
            if self.has_header and "Did you mean" not in str(error) and self._source.delimiter:
                raise ValueError(f"{error} If the file has no header, pass --no-header.") from None
            raise

    def _column(self, name: str) -> TextColumn:
        cells = self._db.execute(f"SELECT c{self._position(name)} AS cell FROM body").df()["cell"]
        return TextColumn(cells, name, self._notation)

    def _position(self, name: str) -> int:
        if (at := self._positions[name]) in self._empty and self._source.has_unstored_formulas:
            raise ValueError(
                f"Column {name!r} has no values, and the workbook has formulas whose values were "
                "never stored. Open it in a spreadsheet and save it, or --ignore the column."
            )
        return at

    def _plain_numbers(self, name: str) -> pd.Series | None:
        if (at := self._position(name)) not in self._plain:
            return None
        return self._db.execute(f"SELECT nullif(c{at}, '')::DOUBLE AS x FROM body").df()["x"]

    def feature(self, name: str, quietly: bool = False) -> tuple[pd.Series, Series]:
        """The column for the estimator, and as it was read. See `TextColumn.as_found`."""
        if self._position(name) in self._empty:
            warnings.warn(f"Column {name!r} is empty, so no rule can use it.", stacklevel=1)
        column = self.text(name) if name in self._source.nominal else self._plain_numbers(name)
        if column is not None:
            return column, from_pandas(column, name)
        series = self._column(name).as_found(quietly)
        return typed(series), series

    def numbers(self, name: str, part: str) -> pd.Series:
        column = self._plain_numbers(name)
        return self._column(name).as_numbers(part) if column is None else column

    def labels(self, name: str) -> pd.Series:
        return self._column(name).as_labels()

    def text(self, name: str) -> pd.Series:
        return self._column(name).as_text()

    def like(self, name: str, fitted: Column) -> pd.Series:
        column = self._plain_numbers(name) if fitted.kind == "number" else None
        return self._column(name).as_fitted(fitted) if column is None else column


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
        row = find_header(rows, path, expected).row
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
        found = find_header(first_rows(db), path, expected).n_expected
        if best is None or found > best:
            best = found
            db.execute("CREATE OR REPLACE TABLE chosen AS FROM cells")
        if found == len(expected) or layout.header is False:
            break
    if best is None:
        raise ValueError(f"{path} is empty.")
    db.execute("DROP TABLE cells; ALTER TABLE chosen RENAME TO cells")
