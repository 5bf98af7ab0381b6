"""Split a text file into the table `cells`, and lose no line of it."""

from __future__ import annotations

import csv
import itertools
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from gpuodt.cli.cells import Source, open_text
from gpuodt.cli.options import Layout
from gpuodt.data.notation import folded

MAX_LINE_BYTES = 2_000_000  # DuckDB's limit

_SAMPLE_LINES = 50
_NO_DELIMITER = "\x1f"
# Fixed, or a value that begins with an apostrophe or a hash could swallow its row.
_QUOTING = "quote = '\"', escape = '\"', comment = ''"


@dataclass(frozen=True)
class _Copy:
    """The file in UTF-8, since DuckDB needs a download for other encodings."""

    path: Path
    original: Path
    skipped: int

    def lines(self) -> Iterator[str]:
        with self.path.open(encoding="utf-8-sig", newline="\n") as stream:
            yield from stream

    def fault(self, line: int, text: str) -> ValueError:
        return ValueError(f"Line {line + self.skipped:,} of {self.original} {text}")


def load_delimited(
    db: duckdb.DuckDBPyConnection, path: Path, layout: Layout, expected: Sequence[str]
) -> Source:
    """Load fields that a character separates, or that are aligned with spaces."""
    with tempfile.TemporaryDirectory(prefix="gpuodt-") as folder:
        copy = _Copy(Path(folder, "table.csv"), path, layout.skip)
        with (
            open_text(path, layout) as source,
            copy.path.open("w", encoding="utf-8", newline="") as target,
        ):
            target.writelines(itertools.islice(source, layout.skip, layout.skip + 1))
            shutil.copyfileobj(source, target)
        n_lines = _count_lines(copy)
        head = list(itertools.islice(filter(str.strip, copy.lines()), _SAMPLE_LINES))
        if not head:
            raise ValueError(f"{path} is empty{' below the skipped lines' * bool(layout.skip)}.")
        given = layout.delimiter and layout.delimiter.replace("\\t", "\t")
        likeliest, is_aligned = given or max(",;\t|", key="".join(head).count), False
        try:
            if not given and _is_one_column(head, expected):
                delimiter, skip, width = _NO_DELIMITER, 0, 1
            else:
                delimiter, skip, width = _sniff(db, copy, given)
                if delimiter == "," and not given and (other := _outranking(head, width)):
                    delimiter, skip, width = _shape(copy, other)
                if is_aligned := _is_aligned(head, given, delimiter, width):
                    copy = _with_tabs(copy)
                    delimiter, skip, width = _shape(copy, "\t")
                elif width == 1:
                    _check_quotes(copy, likeliest)
            titles = list(filter(str.strip, itertools.islice(copy.lines(), skip)))
            _load(db, copy, delimiter, skip, width, n_lines - len(titles))
        except duckdb.InvalidInputException as error:
            _check_quotes(copy, likeliest)
            raise ValueError(
                f"{path} does not split into rows and columns. Pass --delimiter, --skip or "
                "--encoding."
            ) from error
    return Source(" " if is_aligned else delimiter, titles)


def _count_lines(copy: _Copy) -> int:
    """Those that are not blank."""
    count = 0
    with copy.path.open("rb") as stream:
        for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES), b""), 1):
            if len(line) == MAX_LINE_BYTES:
                raise copy.fault(
                    number, f"is too long: the limit is {MAX_LINE_BYTES:,} bytes. Is it a table?"
                )
            count += not line.isspace()
    return count


def _is_one_column(head: list[str], expected: Sequence[str]) -> bool:
    """A lone name above 12,5 or New York heads them, and is not the title of two columns."""
    first = folded(head[0])
    fields = (folded(field).strip('"') for line in head[1:] for field in re.split("[,;|\t]", line))
    names = set(map(folded, expected))
    return first.strip('"') in names and names.isdisjoint(fields)


def _sniff(db: duckdb.DuckDBPyConnection, copy: _Copy, given: str | None) -> tuple[str, int, int]:
    """The delimiter, the lines above the table, and its width."""
    known = [given] if given else []
    # A strict reading passes over titles, but takes a file with one faulty row for one column.
    for ignore_errors in (False, True):
        sniffed = f"""
            SELECT Delimiter, SkipRows, len(Columns)
            FROM sniff_csv(?, all_varchar = true, ignore_errors = {ignore_errors or bool(given)},
                           {"delim = ?," * len(known)} {_QUOTING})"""
        ((delimiter, skip, width),) = db.execute(sniffed, [str(copy.path), *known]).fetchall()
        if width > 1:
            break
    return delimiter, skip, width


def _width(line: str, delimiter: str) -> int:
    return re.sub('"[^"]*"', "", line).count(delimiter) + 1


def _outranking(head: list[str], comma_width: int) -> str | None:
    """The true delimiter, where DuckDB has split each row at its decimal commas."""
    for delimiter in ";\t":
        widths = [_width(line, delimiter) for line in head]
        start = next((at for at, width in enumerate(widths) if width > 1), len(head))
        has_comma_header = any(_width(line, ",") == comma_width for line in head[:start])
        if len(set(widths[start:])) == 1 and not has_comma_header:
            return delimiter
    return None


def _shape(copy: _Copy, delimiter: str) -> tuple[str, int, int]:
    """As `_sniff`, for a known delimiter: the table begins at the first line of its usual width."""
    numbered = (each for each in enumerate(copy.lines()) if each[1].strip())
    widths = {at: _width(line, delimiter) for at, line in itertools.islice(numbered, _SAMPLE_LINES)}
    ((width, _),) = Counter(widths.values()).most_common(1)
    return delimiter, min(at for at in widths if widths[at] == width), width


def _split_at_spaces(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    spaced = line.replace("\t", " ").strip()
    return next(csv.reader([spaced], delimiter=" ", skipinitialspace=True))


def _is_aligned(head: list[str], given: str | None, delimiter: str, width: int) -> bool:
    """Whether runs of spaces and tabs part the columns better than the delimiter does."""
    if given not in (None, " ") or (width > 1 and delimiter not in " \t"):
        return False
    widths = Counter(len(_split_at_spaces(line)) for line in head)
    ((commonest, count),) = widths.most_common(1)
    if width == 1:
        return commonest > 1 and 2 * count > len(head)
    if len(widths) > 1:
        return False  # a single delimiter may stand on either side of an empty field
    is_uneven = len({line.count(delimiter) for line in head}) > 1
    return is_uneven or all(re.search(r"\S  +\S", line) for line in head)


def _with_tabs(copy: _Copy) -> _Copy:
    tabbed = _Copy(copy.path.with_suffix(".tsv"), copy.original, copy.skipped)
    with tabbed.path.open("w", encoding="utf-8", newline="") as target:
        writer = csv.writer(target, delimiter="\t", lineterminator="\n")
        writer.writerows(map(_split_at_spaces, copy.lines()))
    return tabbed


def _load(
    db: duckdb.DuckDBPyConnection, copy: _Copy, delimiter: str, skip: int, width: int, n_lines: int
) -> None:
    # In a table of one column, "" is a row without a value, and a blank line may be none.
    db.execute(
        f"""CREATE TABLE cells AS
            FROM read_csv(?, delim = ?, skip = ?, columns = ?, header = false, auto_detect = false,
                          store_rejects = true, allow_quoted_nulls = {width > 1}, {_QUOTING})""",
        [str(copy.path), delimiter, skip, {f"c{at}": "VARCHAR" for at in range(width)}],
    )
    ((n_rows,),) = db.execute(f"SELECT count({'*' if width > 1 else 'c0'}) FROM cells").fetchall()
    faults = "SELECT line, error_type, trim(csv_line, e' \\t\\n') AS text FROM reject_errors"
    fault = db.execute(f"{faults} WHERE text <> '' ORDER BY line LIMIT 1").fetchone()
    if fault or n_rows < n_lines:
        _check_quotes(copy, delimiter, skip, width)
    if fault:
        line, kind, text = fault
        amount = {"TOO MANY COLUMNS": "more", "MISSING COLUMNS": "fewer"}.get(kind)
        cause = f"has {amount} fields than the {width}" if amount else "is quoted unlike those"
        raise copy.fault(
            line,
            f"{cause} above it: {text[:80]!r}. Correct it, or pass --skip "
            f"{line + copy.skipped - 1} if it is the header, or --delimiter if that is not "
            f"{delimiter!r}.",
        )


def _check_quotes(copy: _Copy, delimiter: str, skip: int = 0, width: int | None = None) -> None:
    """Find the line of a stray quotation mark, which would join the rows below it into a cell."""
    if len(delimiter) != 1:
        return
    advice = 'Remove it, or write it as "" inside a quoted cell.'
    joined, n_long = [], 0
    for first, lines, is_whole in _records(copy.lines(), delimiter, skip):
        if not is_whole and (len(lines) > 1 or lines[0].count('"') % 2):
            raise copy.fault(first, f"has a quotation mark that is never closed. {advice}")
        if len(lines) > 1:
            n_long += 1
            if all(line.count(delimiter) + 1 == width for line in lines if line.strip()):
                joined.append((first, len(lines)))
    # Where some cells have line breaks of their own, others may look like rows by chance.
    if joined and (len(joined) == n_long or max(count for _, count in joined) > 2):
        first, count = max(joined, key=lambda each: each[1])
        raise copy.fault(
            first, f"has a quotation mark that joins {count:,} rows into one cell. {advice}"
        )


def _records(
    lines: Iterable[str], delimiter: str, skip: int
) -> Iterator[tuple[int, list[str], bool]]:
    """Each record's first line number, its lines, and whether its quotation marks pair up."""
    taken: list[str] = []

    def noted() -> Iterator[str]:
        for line in itertools.islice(lines, skip, None):
            taken.append(line)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    reader = csv.reader(noted(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        first, is_whole = skip + reader.line_num + 1, True
        try:
            if next(reader, None) is None:
                return
        except csv.Error:
            is_whole = False
        yield first, taken.copy(), is_whole
        taken.clear()
