"""The table and the file of links that `gpuodt cluster` reads."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gpuodt.cli.columns import Choices, read_features
from gpuodt.cli.names import find, listed
from gpuodt.cli.opening import open_table
from gpuodt.cli.options import Layout, Notation
from gpuodt.data.notation import folded, tidy
from gpuodt.data.series import as_text

_HEADER = ("first", "second", "link")
_MUST, _CANNOT = "must_link", "cannot_link"
_KINDS = {
    **dict.fromkeys(("must", "mustlink", "ml", "same", "together"), _MUST),
    **dict.fromkeys(("cannot", "cannotlink", "cl", "different", "apart"), _CANNOT),
}


@dataclass(frozen=True)
class Rows:
    """A table, and what its user calls the rows: by a column of names, or else by number."""

    X: pd.DataFrame
    ids: list[str] | None
    first_number: int

    def in_own_terms(self, message: str) -> str:
        def spelt(found: re.Match[str]) -> str:
            row = int(found[1])
            if row >= len(self.X):
                return found[0]
            return f"row {self.ids[row]!r}" if self.ids else f"row {row + self.first_number}"

        return re.sub(r"(?<!')\brow (\d+)\b(?!')", spelt, message)


def read_rows(
    path: Path,
    id_column: str | None,
    first_number: int,
    choices: Choices,
    layout: Layout,
    notation: Notation,
) -> Rows:
    with open_table(path, [*choices.ignore, *filter(None, [id_column])], layout, notation) as table:
        taken, ids = [], None
        if id_column is not None:
            taken.append(name := table.find(id_column))
            ids = _checked_ids(_texts(table.text(name)), name)
        elif table.n_empty_rows:
            warnings.warn(
                f"Empty rows get no number: {table.n_empty_rows:,} in {path}.", stacklevel=1
            )
        X = read_features(table, path, choices, taken, "left to cluster by")
    return Rows(X, ids, first_number)


def _texts(column: pd.Series) -> list[str]:
    return ["" if pd.isna(cell) else tidy(as_text(cell)) for cell in column.astype(object)]


def _checked_ids(ids: list[str], name: str) -> list[str]:
    if "" in ids:
        raise ValueError(f"The --id column {name!r} is empty in data row {ids.index('') + 1:,}.")
    if (again := pd.Series(ids).duplicated()).any():
        raise ValueError(
            f"The --id column {name!r} holds {ids[again.argmax()]!r} twice. Each row needs a name "
            "of its own."
        )
    return ids


def _kind(word: str) -> str | None:
    return _KINDS.get(re.sub(r"[\s_-]", "", word.casefold()))


def read_links(path: Path, rows: Rows, layout: Layout) -> dict[str, list[tuple[int, int]]]:
    """The arguments for `fit`. Of the table's layout, only the encoding applies to this file."""
    own = Layout(encoding=layout.encoding, header=True)
    with open_table(path, _HEADER, own, Notation()) as table:
        names = table.names
        if set(_HEADER) <= set(map(folded, names)):
            names = [find(name, names) for name in _HEADER]
        if len(names) != len(_HEADER) or _kind(names[-1]):
            raise ValueError(
                f"{path} needs the header {','.join(_HEADER)} and then a line for each link, such "
                f"as 1,7,must or 2,9,cannot. It begins with {listed(table.names)}."
            )
        lines = list(zip(*(_texts(table.text(name)) for name in names), strict=True))
    numbers = range(rows.first_number, rows.first_number + len(rows.X))
    positions = {name: at for at, name in enumerate(rows.ids or map(str, numbers))}
    links: dict[str, list[tuple[int, int]]] = {_MUST: [], _CANNOT: []}
    for number, (*ends, word) in enumerate(lines, 1):
        where = f"Link {number:,} of {path}"
        if (kind := _kind(word)) is None:
            raise ValueError(f"{where} is of the kind {word!r}. Write must or cannot.")
        if not rows.ids:
            ends = [re.sub(r"^0*(\d+)(\.0*)?$", r"\1", end) for end in ends]
        for end in ends:
            if end not in positions:
                way_out = (
                    "the --id column does not hold that"
                    if rows.ids
                    else f"the rows below the header count from {numbers[0]} to {numbers[-1]}. "
                    "To name them otherwise, pass --count-from or --id"
                )
                raise ValueError(f"{where} names the row {end!r}, but {way_out}.")
        if ends[0] == ends[1]:
            raise ValueError(f"{where} links the row {ends[0]!r} to itself. Remove it.")
        links[kind].append((positions[ends[0]], positions[ends[1]]))
    return links
