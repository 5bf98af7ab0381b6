"""The rows of data: the DuckDB table `body`, and what holds for all its columns at once."""

from __future__ import annotations

import re
import warnings

import duckdb

from gpuodt.data.notation import folded

_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum):?|gesamt|summe|totale|totaal")
_SAMPLE_ROWS = 1000


def take_body(db: duckdb.DuckDBPyConnection, header_row: int, width: int) -> tuple[int, int]:
    """Move the rows below the header out of `cells`. Returns their number, and the empty ones'."""
    db.execute(r"CREATE MACRO blank(cell) AS regexp_full_match(coalesce(cell, ''), '[\s\pZ]*')")
    below = f"FROM cells WHERE rowid > {header_row}"
    is_data = f"NOT blank(concat({_cells(width)}))"
    if width == 1:
        # A row's only value may be missing, and the rows below it must keep their places.
        is_data = f"rowid <= (SELECT max(rowid) {below} AND (c0 = '' OR {is_data})) ORDER BY 1"
    ((n_rows, last),) = db.execute(
        f"""CREATE TABLE body AS SELECT rowid AS place, * {below} AND {is_data};
            SELECT count(*), coalesce(max(place), 0) FROM body"""
    ).fetchall()
    # A workbook ends at its last cell with content, which may be an error that reads as ''.
    ((last_cell,),) = db.execute(f"SELECT max(rowid) {below} AND c0 = ''").fetchall()
    n_headers = _drop_headers(db, header_row, width) if width > 1 else 0
    db.execute("DROP TABLE cells")
    if width == 1 and db.execute("FROM body WHERE c0 ISNULL LIMIT 1").fetchone():
        warnings.warn("A blank line is read as a row whose value is missing.", stacklevel=1)
    n_empty_rows = max(last, last_cell or 0) - header_row - n_rows
    n_rows -= n_headers
    return n_rows - (n_rows > 2 and _drop_totals(db)), n_empty_rows


def _drop_headers(db: duckdb.DuckDBPyConnection, header_row: int, width: int) -> int:
    """Files that were joined end to end each bring their header."""
    if not (header := db.execute("FROM cells WHERE rowid = ?", [header_row]).fetchone()):
        return 0
    same = " AND ".join(f"c{at} IS NOT DISTINCT FROM ?" for at in range(width))
    ((count,),) = db.execute(f"DELETE FROM body WHERE {same}", header).fetchall()
    if count:
        warnings.warn(f"Rows that repeat the header are left out: {count:,} here.", stacklevel=1)
    return int(count)


def _drop_totals(db: duckdb.DuckDBPyConnection) -> bool:
    """Remove a closing row of totals. "Total" alone might be a category, so more must speak."""
    ((last, *cells),) = db.execute(
        "FROM body WHERE place = (SELECT max(place) FROM body)"
    ).fetchall()
    texts = [folded(cell or "") for cell in cells]
    at = next((at for at, text in enumerate(texts) if text), 0)
    above = f"FROM body WHERE place < {last}"
    if not _TOTAL.fullmatch(texts[at]):
        return False
    if db.execute(f"{above} AND c{at} = ? LIMIT 1", [cells[at]]).fetchone():
        return False

    def is_sum(column: int) -> bool:
        number = f"TRY_CAST(replace(c{column}, ',', '.') AS DOUBLE)"
        query = f"SELECT sum({number}) FILTER (place < {last}), last({number} ORDER BY place)"
        ((total, stated),) = db.execute(f"{query} FROM body").fetchall()
        return bool(total and stated and abs(total - stated) <= 1e-3 * abs(total))

    found = f"The last row begins with {cells[at].strip()!r}"
    if 2 * texts.count("") < len(texts) and not any(map(is_sum, range(len(texts)))):
        warnings.warn(f"{found}, but is read as data. Delete it if it holds totals.", stacklevel=1)
        return False
    warnings.warn(f"{found}, and is left out as a row of totals.", stacklevel=1)
    db.execute("DELETE FROM body WHERE place = ?", [last])
    return True


def empty_columns(db: duckdb.DuckDBPyConnection, width: int) -> list[int]:
    tests = ", ".join(f"blank(max(c{at})) AND blank(min(c{at}))" for at in range(width))
    (suspects,) = db.execute(f"SELECT {tests} FROM body").fetchall()
    return [
        at
        for at, is_suspect in enumerate(suspects)
        if is_suspect and not db.execute(f"FROM body WHERE NOT blank(c{at}) LIMIT 1").fetchone()
    ]


def decimal_mark(db: duckdb.DuckDBPyConnection, width: int) -> str | None:
    """The one that some number must have, unless another number must have the other."""
    proof = r"-?(\d+M(\d\d?|\d{4,})|(0|\d{4,})M\d+|\d{1,3}(G\d{3})+M\d+) ?%?"
    comma, point = (proof.replace("M", m).replace("G", g) for m, g in ((",", "[.]"), ("[.]", ",")))
    ((has_commas, has_points),) = db.execute(
        f"""SELECT bool_or(regexp_full_match(cell, ?)), bool_or(regexp_full_match(cell, ?))
            FROM (SELECT trim(unnest([{_cells(width)}])) AS cell
                  FROM (FROM body LIMIT {_SAMPLE_ROWS}))""",
        [comma, point],
    ).fetchall()
    return None if bool(has_commas) == bool(has_points) else "," if has_commas else "."


def plain_numbers(db: duckdb.DuckDBPyConnection, width: int) -> set[int]:
    """The columns that a bare cast reads as `TextColumn` would, at a fraction of its cost.

    That leaves out DuckDB's 1_000, integers that a double rounds, codes with leading zeros, and
    what `hints.check_points` doubts.
    """
    others = db.execute(
        f"""SELECT place
            FROM (SELECT unnest([{_cells(width)}]) AS cell, unnest(range({width})) AS place
                  FROM body)
            WHERE cell <> ''
            GROUP BY place
            HAVING bool_or((abs(TRY_CAST(cell AS DOUBLE)) < {2**53}) IS NOT TRUE)
                OR bool_or(contains(cell, '_'))
                OR bool_or(NOT contains(cell, '.') AND trim(cell, ' ') LIKE '0_%')
                OR bool_and(CASE WHEN contains(cell, '.') THEN rtrim(cell, ' ') LIKE '%.___' END)"""
    )
    return set(range(width)) - {place for (place,) in others.fetchall()}


def _cells(width: int) -> str:
    return ", ".join(f"c{at}" for at in range(width))
