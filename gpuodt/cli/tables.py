"""An open table, which hands out its columns by name."""

from __future__ import annotations

import glob
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd

from gpuodt.cli import body
from gpuodt.cli.cells import Source
from gpuodt.cli.names import find
from gpuodt.cli.values import TextColumn, typed
from gpuodt.data.notation import Notation, tidy
from gpuodt.data.schema import Column
from gpuodt.data.series import Series, from_pandas
from gpuodt.data.text import Doubt, read_text

_PARQUET = "FROM read_parquet(?, hive_partitioning = false)"


class ParquetTable:
    """Its columns have types already."""

    n_empty_rows, has_header, target = 0, True, None

    def __init__(self, db: duckdb.DuckDBPyConnection, path: Path) -> None:
        self._db, self._pattern = db, glob.escape(str(path.absolute()))
        try:
            self._frame = db.execute(_PARQUET, [self._pattern]).df()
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

    def as_written(self, name: str) -> list[str]:
        """Straight from the file, since a frame would round decimals and the widest integers."""
        cell = f"coalesce(#{self._frame.columns.get_loc(name) + 1}::VARCHAR, '')"
        return _texts(self._db.execute(f"SELECT {cell} {_PARQUET}", [self._pattern]))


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
        self.n_rows, self.n_empty_rows = body.take_body(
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

    def as_written(self, name: str) -> list[str]:
        return _texts(self._db.execute(f"SELECT coalesce(c{self._position(name)}, '') FROM body"))


def _texts(result: duckdb.DuckDBPyConnection) -> list[str]:
    return [text for (text,) in result.fetchall()]
